"""Both directions through the real `zenoh-plugin-ros2dds`, with Eclipse's Cyclone DDS on the other side."""

import json
import os

import numpy as np
import pytest
from cyclonedds.core import InstanceState, Policy, Qos, ReadCondition, SampleState, ViewState, WaitSet
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.idl import make_idl_struct, types
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic
from cyclonedds.util import duration
from PIL import Image
from rosbags.interfaces import Nodetype

from ros_types import STORE, Robot, compressed, full, image, make, pose, serialise
from support import PATIENCE, Process, Running, every, free_port, jpeg, placed

pytestmark = pytest.mark.skipif(
    not os.environ.get("EGOSENSE_BRIDGE"), reason="only in tests/run --full, or with EGOSENSE_BRIDGE"
)

LOOPBACK = """<CycloneDDS><Domain>
<General><Interfaces><NetworkInterface address="127.0.0.1"/></Interfaces>
<AllowMulticast>false</AllowMulticast></General>
<Discovery><ParticipantIndex>auto</ParticipantIndex><Peers><Peer address="127.0.0.1"/></Peers></Discovery>
</Domain></CycloneDDS>"""
DOMAIN = 77
RELIABLE = Qos(Policy.Reliability.Reliable(duration(seconds=1)), Policy.History.KeepLast(10))
LATCHED = Qos(Policy.Durability.TransientLocal, base=RELIABLE)
SENSOR = Qos(Policy.Reliability.BestEffort)


def idl(name):
    """The DDS type of a ROS message."""

    def annotation(node, about):
        if node == Nodetype.BASE:
            return {"string": str, "bool": bool, "char": types.uint8}.get(about[0]) or getattr(types, about[0])
        if node == Nodetype.NAME:
            return idl(about)
        item = annotation(*about[0])
        return types.array[item, about[1]] if node == Nodetype.ARRAY else types.sequence[item]

    fields = {field: annotation(*about) for field, about in STORE.fielddefs[name][1]}
    return make_idl_struct(name.split("/")[-1], name.replace("/msg/", "::msg::dds_::") + "_", fields)


class Peer:
    """A DDS participant. The bridge knows only of the readers and writers that it lists as a ROS node's."""

    def __init__(self, domain=DOMAIN):
        self.domain = Domain(domain, LOOPBACK)
        self.participant = DomainParticipant(domain)
        self.readers, self.writers = [], []

    def writer(self, topic, name, qos=RELIABLE, prefix="rt/"):
        kind = idl(full(name))
        writer = DataWriter(self.participant, Topic(self.participant, f"{prefix}{topic}", kind), qos)
        self.writers.append(writer)
        return lambda message: writer.write(kind.deserialize(serialise(message)))

    def reader(self, topic, name):
        own = Topic(self.participant, f"rt/egosense/robot/{topic}", idl(full(name)))
        reader, waits = DataReader(self.participant, own, RELIABLE), WaitSet(self.participant)
        self.readers.append(reader)
        waits.attach(ReadCondition(reader, SampleState.Any | ViewState.Any | InstanceState.Alive))

        def read():
            assert waits.wait(duration(seconds=PATIENCE)), f"nothing came on {topic}"
            return reader.take_one()

        return read

    def announce(self):
        """Lists those that it has so far."""
        (own,), readers, writers = (
            [make("Gid", np.frombuffer(entity.guid.bytes, np.uint8)) for entity in entities]
            for entities in ([self.participant], self.readers, self.writers)
        )
        node = make("NodeEntitiesInfo", "/", "planner", readers, writers)
        self.writer("ros_discovery_info", "ParticipantEntitiesInfo", LATCHED, "")(
            make("ParticipantEntitiesInfo", own, [node])
        )


def start_bridge(endpoint, domain):
    settings = {"mode": "router", "listen": {"endpoints": [endpoint]}, "scouting": {"multicast": {"enabled": False}}}
    settings["plugins"] = {"ros2dds": {"domain": domain, "ros_automatic_discovery_range": "SYSTEM_DEFAULT"}}
    env = {"CYCLONEDDS_URI": LOOPBACK, "RUST_LOG": "off"}
    return Process(os.environ["EGOSENSE_BRIDGE"], json.dumps(settings), env=env)


def test_a_bridge_with_nothing_behind_it_is_no_peer():
    endpoint = f"tcp/127.0.0.1:{free_port()}"
    with start_bridge(endpoint, DOMAIN + 1), Running("--ros", "--model", "smolvlm2-256m", router=endpoint) as robot:
        robot.next("status", lambda status: "behind the bridge" in (status["ros_fault"] or ""))
        _peer = Peer(DOMAIN + 1)
        robot.next("status", lambda status: status["ros_fault"] is None)


def test_frames_poses_and_a_task_come_from_dds_and_results_go_to_it(coffee):
    endpoint, file, peer = f"tcp/127.0.0.1:{free_port()}", jpeg(Image.open(coffee)), Peer()
    mount, info = peer.writer("tf_static", "TFMessage", LATCHED), peer.writer("eye/camera_info", "CameraInfo", LATCHED)
    mount(Robot.MOUNT), info(Robot.INFO)
    results, detections = peer.reader("result", "String"), peer.reader("detections", "Detection2DArray")
    twists, places = peer.reader("twist", "TwistStamped"), peer.reader("place", "PoseStamped")
    task = peer.writer("egosense/robot/task", "String")
    peer.announce()

    def send(count):
        stamp = 10**9 + count * 10**8
        frames(compressed(stamp, file)), depths(image(stamp, Robot.DEPTH, "16UC1"))
        poses(pose("Odometry", stamp, *Robot.BASE))

    with start_bridge(endpoint, DOMAIN) as bridge:
        bridge.next("listening")
        with Running("ros:/eye/image", "--ros-depth", "/eye/depth", "--ros-pose", "/odom", router=endpoint) as robot:
            robot.next("status", lambda status: status["ready"] and status["ros_fault"] is None)
            # These start late, are of no node, and have types that their names do not suggest.
            frames, depths = peer.writer("eye/image", "CompressedImage"), peer.writer("eye/depth", "Image", SENSOR)
            poses = peer.writer("odom", "Odometry")
            with every(0.1, send):
                assert twists().twist.angular.z == pytest.approx(0, abs=0.01)
                cup = placed(robot)
                task(make("String", '{"text": "Hand me the spoon", "id": "dds"}'))
                answer = next(one for one in iter(lambda: json.loads(results().data), None) if one["id"] == "dds")
    assert answer["objects"][0]["label"] == "spoon"
    assert detections().detections[0].results[0].hypothesis.class_id == "cup"
    sent = places().pose.position
    assert np.array([cup["place"]["point"], [sent.x, sent.y, sent.z]]) == pytest.approx(
        np.array([Robot.expect(cup)[1]] * 2), abs=0.02
    )
