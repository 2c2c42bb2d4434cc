"""ROS 2's wire formats, written and read by `rosbags`. No ROS is installed."""

import json
import math
import queue
import struct

import numpy as np
import pytest
import zenoh
import zenoh.ext
from PIL import Image

from ros_types import (
    STORE,
    Robot,
    camera_info,
    compressed,
    compressed_video,
    full,
    image,
    make,
    packets,
    pose,
    serialise,
)
from support import (
    BINARY,
    PATIENCE,
    Router,
    Running,
    call,
    client,
    egosense,
    every,
    full_case,
    iou,
    jpeg,
    placed,
    records,
    refusal,
    run,
    wait_for,
)

OWN = "egosense/r2_d2"


class Graph:
    """What a ROS node does on zenoh, in one dialect."""

    def __init__(self, session, dialect):
        self.session, self.dialect, self.tokens = session, dialect, []

    def typed(self, name):
        digest = STORE.hash_rihs01(full(name)) if self.dialect == "rmw" else "TypeHashNotSupported"
        return f"{full(name).split('/')[0]}::msg::dds_::{name}_/{digest}"

    def key(self, topic, name):
        return topic if self.dialect == "bridge" else f"7/{topic}/{self.typed(name)}"

    def put(self, topic, message):
        self.session.put(self.key(topic, type(message).__name__.split("__")[-1]), serialise(message))

    def advertise(self, topic, name, domain=7):
        """The token of a publisher."""
        if self.dialect == "bridge":
            about = "/".join(text.replace("/", "§") for text in (topic, full(name)))
            keys = ["@/b71d9e/@ros2_lv", f"@/b71d9e/@ros2_lv/MP/{about}/:1:0:0,10"]
        else:
            about = f"%{topic.replace('/', '%')}/{self.typed(name)}/::,10:,:,:,,"
            keys = [f"@ros2_lv/{domain}/abc/0/1/MP/%/%/driver/{about}"]
        self.tokens += [self.session.liveliness().declare_token(key) for key in keys]

    def latch(self, topic, name, message):
        """It is sent once, and kept for those who come later, as `rmw_zenoh` and the bridge keep it."""
        cache = zenoh.ext.CacheConfig(max_samples=1)
        self.tokens.append(zenoh.ext.declare_advanced_publisher(self.session, self.key(topic, name), cache=cache))
        self.tokens[-1].put(serialise(message))

    def watch(self):
        """The tokens that are declared, each as its chunks."""
        tokens = queue.Queue()
        for key in ("@ros2_lv/7/**", "@/*/@ros2_lv/**"):
            self.session.liveliness().declare_subscriber(
                key, lambda token: tokens.put(str(token.key_expr).split("/")), history=True
            )
        return tokens

    def subscribe(self, topic, name):
        """Gives a function that waits for a message, and checks its bytes and its attachment."""
        samples, numbers = queue.Queue(), [0]
        self.session.declare_subscriber(self.key(f"{OWN}/{topic}", name), samples.put)

        def read():
            sample = samples.get(timeout=PATIENCE)
            message = STORE.deserialize_cdr(bytes(sample.payload), full(name))
            assert bytes(STORE.serialize_cdr(message, full(name))) == bytes(sample.payload)
            if self.dialect != "bridge":
                number, stamp, length, _ = struct.unpack("<qqB16s", bytes(sample.attachment))
                assert number > numbers[-1] and stamp > 1e18 and length == 16
                numbers.append(number)
            return message

        return read


def nanoseconds(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


@pytest.mark.parametrize("dialect", ["rmw", "humble", "bridge"])
def test_frames_and_a_task_go_in_and_a_twist_and_detections_come_out(dialect, coffee):
    photo = np.array(Image.open(coffee))
    options = ("--detect", "cup", "--model", "smolvlm2-256m")
    with (
        Router() as router,
        Running("ros:/eye/image", *options, name="r2.d2", router=router.endpoint, env={"ROS_DOMAIN_ID": "7"}) as robot,
        client(router.endpoint) as session,
    ):
        graph = Graph(session, dialect)
        twists, detections = graph.subscribe("twist", "TwistStamped"), graph.subscribe("detections", "Detection2DArray")
        results, alerts = graph.subscribe("result", "String"), graph.subscribe("alerts", "String")
        tracked, declared = graph.subscribe("tracked_objects", "Detection2DArray"), graph.watch()

        def send(count):
            # The camera goes right and down, on a simulator's clock.
            stamp, view = 10**9 + count * 10**8, photo[min(count, 40) :, 2 * min(count, 40) :][:360, :480]
            picture = compressed(stamp, jpeg(view)) if dialect == "humble" else image(stamp, view[..., ::-1], "bgr8")
            graph.put("eye/image", picture)

        robot.next("status", lambda status: "no ROS peer is seen" in (status["ros_fault"] or ""))
        kind = "CompressedImage" if dialect == "humble" else "Image"
        graph.advertise("eye/image", kind)
        # The subscription takes on the publisher's dialect and type.
        about = full(kind).replace("/", "§") if dialect == "bridge" else graph.typed(kind)
        wait_for(declared, lambda token: "MS" in token and about in "/".join(token))
        robot.next("status", lambda status: status["ros_fault"] is None)
        with every(0.1, send):
            twist = [twists() for _ in range(5)][-1]
            assert (twist.twist.angular.y, twist.twist.angular.z) == pytest.approx((10 / 480, -20 / 480), abs=0.008)
            assert twist.header.frame_id == "camera_link" and nanoseconds(twist) % 10**8 == 0
            robot.seen()
            graph.put(f"{OWN}/task", make("String", '{"text": "Wash the cup", "id": "é"}'))
            answer, (found,) = json.loads(results().data), detections().detections
            robot.ask("Tell me when you see a cup")
            assert json.loads(alerts().data)["objects"][0]["label"] == "cup"
            with robot.session() as asker:
                watch = call(asker, "query", {"text": "Find the spoon", "watch": True}, "r2.d2")["watch"]
            followed = next(one for one in iter(tracked, None) if len(one.detections) > 1)
            names = {one.results[0].hypothesis.class_id: one for one in followed.detections}
            assert names["spoon"].id == f"watch-{watch}" and followed.header.frame_id == "optical"
            assert names["cup"].bbox.size_x == pytest.approx(found.bbox.size_x, rel=0.3)
            for _ in range(2):
                results(), detections()
        assert (answer["id"], found.results[0].hypothesis.class_id) == ("é", "cup")
        x0, y0, x1, y1 = np.multiply(answer["objects"][0]["best"]["box"], [480, 360] * 2)
        centre = found.bbox.center.position
        assert (centre.x, centre.y, found.bbox.size_x) == pytest.approx(
            ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0), abs=0.1
        )
        assert found.header.frame_id == "optical" and nanoseconds(found) < 10**12 and nanoseconds(found) % 10**8 == 0

        session.put(graph.key(f"{OWN}/task", "String"), b"\0\1\0\0\xff\xff\xff\xff")
        assert "std_msgs/String" in json.loads(results().data)["text"]
        graph.put(f"{OWN}/task", make("String", "Bring me the umbrella"))
        assert detections().detections == []

        # On a busy machine, a client that subscribes to the tokens is now and then given none when it asks.
        with client(router.endpoint) as newcomer:
            tokens = [str(reply.ok.key_expr).split("/") for reply in newcomer.liveliness().get("@ros2_lv/7/**")]
        tokens = [token for token in tokens if token[2] != "abc"]
        if dialect == "bridge":
            assert tokens == []
            return
        assert [token[5:] for token in tokens if len(token) == 9] == [["NN", "%", "%egosense", "r2_d2"]]
        listed = {(token[5], token[9], "/".join(token[10:12])) for token in tokens if len(token) == 13}
        assert listed >= {
            ("MP", "%egosense%r2_d2%twist", graph.typed("TwistStamped")),
            ("MS", "%eye%image", graph.typed(kind)),
        }
        assert len({token[4] for token in tokens}) == len(tokens) and all(
            token[12].count(":") == 5 for token in tokens if token[9:]
        )


def test_depth_gives_a_position_and_poses_a_place_that_outlasts_moving_and_a_restart(cat, coffee, tmp_path):
    # The camera is on its side, so each picture is sent turned and the runtime turns it back.
    views = [np.rot90(Image.open(path).resize((480, 320))).copy() for path in (coffee, cat)]
    now = {"view": 0}

    def send(count):
        stamp, moved = 10**9 + count * 10**8, now["view"]
        graph.put("eye/image", image(stamp, views[moved]))
        graph.put("eye/depth", image(stamp + 10**6, np.full((240, 160), np.nan if moved else 2, np.float32), "32FC1"))
        graph.put("eye/camera_info", camera_info(stamp, 320, 480, 400))
        # It stands at (10, 20, 1) and faces along y, until it drives off and turns round.
        turn = (0, 0, math.sqrt(0.5) * (-1 if moved else 1), math.sqrt(0.5))
        graph.put("eye/pose", pose("PoseStamped", stamp, (10 + 5 * moved, 20, 1), turn))

    options = (
        "--ros-depth",
        "/eye/depth",
        "--ros-pose",
        "/eye/pose",
        "--ros-domain",
        "7",
        "--rotate",
        "90",
        "--memory",
        tmp_path,
    )
    with (
        Router() as router,
        Running("ros:eye/image", *options, name="r2_d2", router=router.endpoint) as robot,
        client(router.endpoint) as session,
    ):
        graph = Graph(session, "rmw")
        positions, places = graph.subscribe("position", "PoseStamped"), graph.subscribe("place", "PoseStamped")
        detections = graph.subscribe("detections", "Detection2DArray")
        robot.next("status", lambda status: status["ready"])
        with every(0.1, send):
            wait_for(
                robot.records,
                lambda status: status.get("keyframes") and "place" in robot.ask("Wash the cup")["objects"][0],
            )
            now["view"], before = 1, robot.skip().next("status")["keyframes"]
            robot.next("status", lambda status: status["keyframes"] > before and not status["pending"])
            (cup,), (pet,) = (robot.ask(task)["objects"] for task in ("Wash the cup", "Feed the cat"))
        assert "position" not in pet and "place" not in pet

        x0, y0, x1, y1 = cup["best"]["box"]
        right, down = ((y0 + y1) / 2 - 0.5) * 320 / 400 * 2, (0.5 - (x0 + x1) / 2) * 480 / 400 * 2
        assert cup["position"]["point"] == pytest.approx([right, down, 2], abs=0.01) and abs(right) > 0.1
        assert cup["place"]["point"] == pytest.approx([10 + right, 22, 1 - down], abs=0.01)
        for read, key, frame in [(positions, "position", "optical"), (places, "place", "map")]:
            sent = read()
            assert sent.header.frame_id == frame
            assert [getattr(sent.pose.position, axis) for axis in "xyz"] == pytest.approx(cup[key]["point"], abs=0.01)
        box = detections().detections[0].bbox
        x, y = box.center.position.x / 320, box.center.position.y / 480
        assert (
            iou(
                [x - box.size_x / 640, y - box.size_y / 960, x + box.size_x / 640, y + box.size_y / 960],
                [y0, 1 - x1, y1, 1 - x0],
            )
            > 0.99
        )
    (later,) = egosense("ask", "Wash the cup", "--memory", tmp_path)[0]["objects"]
    assert later["place"]["point"] == pytest.approx(cup["place"]["point"])


@pytest.mark.parametrize(
    ("kind", "dialect"),
    [("TFMessage", "humble"), full_case("Odometry", "rmw"), full_case("PoseWithCovarianceStamped", "bridge")],
)
def test_a_place_comes_from_the_robots_own_pose_and_what_was_latched_before_the_start(kind, dialect, coffee):
    file = jpeg(Image.open(coffee))
    options = ["--ros-depth", "/eye/depth", "--ros-domain", "7", "--model", "smolvlm2-256m"]
    options += [] if kind == "TFMessage" else ["--ros-pose", "/pose"]
    options += ["--ros-pose-frame", "base_link"] if kind.startswith("Pose") else []

    def send(count):
        stamp = 10**9 + count * 10**8
        graph.put("eye/image/compressed", compressed(stamp, file))
        graph.put("eye/depth", image(stamp, Robot.DEPTH, "16UC1"))
        graph.put(*("tf", Robot.tf(stamp)) if kind == "TFMessage" else ("pose", pose(kind, stamp, *Robot.BASE)))

    with Router() as router, client(router.endpoint, timestamping={"enabled": True}) as session:
        graph = Graph(session, dialect)
        graph.latch("tf_static", "TFMessage", Robot.MOUNT)
        graph.latch("eye/camera_info", "CameraInfo", Robot.INFO)
        with Running("ros:/eye/image/compressed", *options, router=router.endpoint) as robot, every(0.1, send):
            robot.next("motion", lambda motion: motion["camera"].get("angular_velocity"))
            cup = placed(robot)
    assert (cup["position"]["frame"], cup["place"]["frame"]) == ("optical", "map")
    assert np.array([cup["position"]["point"], cup["place"]["point"]]) == pytest.approx(
        np.array(Robot.expect(cup)), abs=0.02
    )


@pytest.mark.parametrize("codec", ["h264", full_case("h265")])
def test_video_is_decoded_from_its_next_keyframe_on(codec, coffee):
    photo = np.array(Image.open(coffee))
    units = packets([photo[:300, 4 * count :][:, :360] for count in range(50)], codec)

    def send(count):
        stamp, unit = 10**9 + count * 10**8, units[(count + 2) % 50]
        graph.put("eye", compressed(stamp, unit, codec) if codec == "h265" else compressed_video(stamp, unit, codec))

    with (
        Router() as router,
        Running("ros:/eye", "--ros-domain", "7", "--model", "smolvlm2-256m", router=router.endpoint) as robot,
        client(router.endpoint) as session,
    ):
        graph = Graph(session, "rmw")
        robot.next("status")
        with every(0.1, send):
            motions = [robot.next("motion") for _ in range(12)]
    assert np.median([motion["camera"]["velocity"][0] for motion in motions]) == pytest.approx(40 / 360, rel=0.1)
    assert all(motion["sender_ns"] % 10**8 == 0 for motion in motions)


def test_status_and_doctor_say_why_nothing_would_arrive():
    def doctor(*flags):
        done = run(BINARY, "doctor", "--json", "--connect", router.endpoint, *flags, env={"ROS_DOMAIN_ID": "7"})
        return next(check for check in records(done) if check["name"] == "ROS 2")

    def says(words):
        return robot.next("status", lambda status: words in (status["ros_fault"] or ""))

    options = "--ros", "rmw", "--ros-domain", "7", "--ros-depth", "/depth", "--ros-pose", "/pose"
    with (
        Router() as router,
        Running("ros:/eye", *options, "--model", "smolvlm2-256m", router=router.endpoint) as robot,
        client(router.endpoint) as session,
    ):
        says("no ROS peer is seen;")
        assert "no ROS peer is seen;" in doctor()["detail"]
        graph = Graph(session, "humble")
        graph.advertise("rosout", "Log", domain=3)
        says("some are in 3")
        graph.advertise("rosout", "Log")
        says("no ROS peer speaks the rmw dialect, but humble")
        assert doctor()["ok"] and not doctor("--ros", "bridge")["ok"]
        graph.advertise("pose", "TwistStamped")
        says("/pose carries TwistStamped")


def test_flags_that_cannot_work_are_refused():
    assert "needs exactly one ros:TOPIC" in refusal("run", "--ros-depth", "/depth", code=2)
    assert "need --ros-depth" in refusal("run", "ros:/eye", "--ros-pose", "/pose", code=2)
    with Router() as router:
        assert "not a ROS topic" in refusal("run", "ros:/eye/*", "--connect", router.endpoint, code=2)
