"""ROS bags, written by `rosbags` and by the `mcap` package. In each the camera goes right at one speed."""

import dataclasses
import io
import json
import struct

import numpy as np
import pytest
import yaml
from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.wrappers_pb2 import BytesValue
from mcap.writer import CompressionType, Writer
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from ros_types import (
    STORE,
    Robot,
    camera_info,
    compressed,
    compressed_video,
    image,
    make,
    packets,
    pose,
    serialise,
    transforms,
)
from support import BINARY, egosense, jpeg, records, refusal, run

STEP, SPEED, COUNT = 10**8, 40 / 360, 12
STAMPS = [1_700_000_000 * 10**9 + count * STEP for count in range(COUNT)]
NOETIC = get_typestore(Stores.ROS1_NOETIC)
NOETIC.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))


@pytest.fixture(scope="module")
def views(coffee):
    photo = np.array(Image.open(coffee))
    return [photo[:300, 4 * count :][:, :360] for count in range(COUNT)]


def pan(views, message=lambda stamp, view: compressed(stamp, jpeg(view)), topic="/camera/image", stamps=STAMPS):
    """Each row is a time of logging, a topic and a message."""
    return [(time, topic, message(stamp, view)) for time, stamp, view in zip(STAMPS, stamps, views, strict=True)]


def in_order(rows):
    return sorted(rows, key=lambda row: row[0])


def mcap(path, rows, **options):
    with open(path, "wb") as file:
        writer, channels = Writer(file, **options), {}
        writer.start("ros2")
        for time, topic, message in in_order(rows):
            if topic not in channels:
                schema = writer.register_schema(message.__msgtype__, "ros2msg", b"")
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic], time, serialise(message), time)
        writer.finish()
    return path


def write(writer, rows, store, to_bytes):
    with writer:
        connections = {}
        for time, topic, message in in_order(rows):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            writer.write(connections[topic], time, to_bytes(message))


def ros2(path, rows, storage="SQLITE3", compression=None):
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    write(writer, rows, STORE, serialise)
    return path


def as_ros1(value):
    if isinstance(value, list):
        return [as_ros1(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    fields = NOETIC.fielddefs[value.__msgtype__][1]
    return NOETIC.types[value.__msgtype__](*(as_ros1(getattr(value, name.lower(), 7)) for name, _ in fields))


def ros1(path, rows, compression=None):
    writer = rosbag1.Writer(path)
    writer.chunk_threshold = 50_000
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    write(writer, rows, NOETIC, lambda message: NOETIC.serialize_ros1(as_ros1(message), message.__msgtype__))
    return path


def check(path, *flags, speed=SPEED, frames=COUNT):
    """It gives the log."""
    done = run(BINARY, "motion", path, *flags, "--json")
    *motions, summary = records(done)
    assert summary["frames"] == frames
    assert np.median([motion["camera"]["velocity"][0] for motion in motions]) == pytest.approx(speed, rel=0.08)
    assert motions[-1]["t"] == pytest.approx((frames - 1) * STEP / 1e9, abs=0.001)
    return done.stderr


def test_the_labelled_files(data):
    folder = data / "robot-files"
    for row in map(json.loads, (folder / "expected.jsonl").read_text().splitlines()):
        *motions, summary = egosense("motion", folder / row["file"], *row["flags"])
        speed = np.median([motion["camera"]["velocity"][0] for motion in motions])
        assert (summary["camera"]["direction"], summary["frames"]) == (row["camera"], row["frames"]), row
        assert speed == pytest.approx(row["speed"], rel=0.15), row


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
@pytest.mark.parametrize("compression", [None, "FILE", "MESSAGE"])
def test_a_folder_or_its_file_opens_and_is_left_as_it_was(storage, compression, views, tmp_path):
    bag = ros2(tmp_path / "my bag é", pan(views), storage, compression)
    before = sorted(bag.iterdir())
    check(bag)
    check(next(path for path in before if path.name != "metadata.yaml"))
    assert sorted(bag.iterdir()) == before


def test_a_split_bag_plays_in_order_with_or_without_its_list_and_a_missing_part_is_named(views, tmp_path):
    names = [f"walk_{index}.mcap" for index in range(COUNT)]
    for name, row in zip(names, pan(views), strict=True):
        mcap(tmp_path / name, [row], compression=CompressionType.LZ4)
    check(tmp_path)
    listing = {"rosbag2_bagfile_information": {"relative_file_paths": [f"walk/{name}" for name in names]}}
    (tmp_path / "metadata.yaml").write_text(yaml.safe_dump(listing))
    check(tmp_path / "metadata.yaml")
    (tmp_path / names[9]).unlink()
    assert "after 9 frames (its part walk_9.mcap is missing" in refusal("motion", tmp_path, code=2)


@pytest.mark.parametrize("compression", [None, "BZ2", "LZ4"])
def test_a_ros1_bag_opens_whole_or_never_closed_and_one_that_is_cut_says_so(compression, views, tmp_path):
    bag = ros1(
        tmp_path / "walk.bag",
        pan(views, image if compression else lambda *row: compressed(row[0], jpeg(row[1]))),
        compression,
    )
    check(bag)
    whole = bag.read_bytes()
    bag.write_bytes(whole[: len(whole) // 2])
    assert "is damaged after" in refusal("motion", bag, code=2)
    at = whole.index(b"index_pos=") + 10
    bag.write_bytes(whole[:at] + bytes(8) + whole[at + 8 : len(whole) // 2])
    done = run(BINARY, "motion", bag, "--json")
    assert "never closed" in done.stderr and 3 <= records(done)[-1]["frames"] < COUNT


def test_a_database_that_is_cut_gives_what_it_has(views, tmp_path):
    (file,) = ros2(tmp_path / "bag", pan(views)).glob("*.db3")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert "is damaged after" in refusal("motion", file, code=2)


def test_speeds_follow_the_stamps_unless_those_stand_still(views, tmp_path):
    from_zero = pan(views, stamps=[count * STEP for count in range(COUNT)])
    bursts = [(count // 4 * 10**10 + count, topic, message) for count, (_, topic, message) in enumerate(from_zero)]
    assert "WARN" not in check(mcap(tmp_path / "bursts.mcap", bursts))
    ticks = pan(views, stamps=[STAMPS[count // 3 * 3] for count in range(COUNT)])
    assert "WARN" not in check(mcap(tmp_path / "slow ticks.mcap", ticks))
    set_late = pan(views, stamps=[0, *STAMPS[1:]])
    assert "WARN" not in check(mcap(tmp_path / "clock set.mcap", set_late))
    for stuck in (0, STAMPS[0]):
        assert "do not advance" in check(mcap(tmp_path / "stuck.mcap", pan(views, stamps=[stuck] * COUNT)))


def test_colour_is_chosen_and_said_and_another_topic_can_be_named(views, tmp_path):
    rows = pan(views, lambda stamp, _: image(stamp, Robot.DEPTH, "16UC1", "other"), "/a")
    rows += pan(views[::-1], lambda stamp, view: compressed(stamp, jpeg(view[..., 1])), "/b")
    rows += pan(views[::-1], image, "/debug/image")
    bag = mcap(tmp_path / "bag.mcap", rows + [(time + 5 * STEP, *rest) for time, *rest in pan(views, image, "/d")])
    log = check(bag)
    assert log.count("are from /d (rgb8); --topic chooses another: /a (16UC1), /b (jpeg)") == 1
    assert "the depth on /a has another frame_id" in log
    check(bag, "--topic", "b", speed=-SPEED)
    assert "has no pictures on /e, but on /a (16UC1), /b" in refusal("motion", bag, "--topic", "/e", code=2)
    assert "has only depth, on /a" in refusal("motion", mcap(tmp_path / "depth.mcap", rows[:COUNT]), code=2)
    talk = mcap(tmp_path / "talk.mcap", [(0, "/chatter", make("String", "hello"))])
    assert "only /chatter (std_msgs/msg/String)" in refusal("motion", talk, code=2)


def test_a_bad_picture_is_left_out_and_a_topic_of_them_is_refused(views, tmp_path):
    rows = pan(views)
    rows[5] = (*rows[5][:2], compressed(STAMPS[5], b""))
    done = run(BINARY, "motion", mcap(tmp_path / "bag.mcap", rows), "--json")
    assert records(done)[-1]["frames"] == COUNT - 1 and "left out: it is empty" in done.stderr
    bag = mcap(tmp_path / "theora.mcap", pan(views, lambda stamp, _: compressed(stamp, bytes(99), "theora")))
    assert 'it says that it is "theora"' in refusal("motion", bag, code=2)


def test_ten_bits_in_a_png_are_bright_enough_to_find_things_in(coffee, tmp_path):
    file = jpeg(np.array(Image.open(coffee).convert("L"), np.uint16) * 4, "PNG")
    bag = mcap(tmp_path / "bag.mcap", [(0, "/eye", compressed(0, file, "mono16; png compressed "))])
    egosense("ask", "Find the cup", "--source", bag, "--save", tmp_path / "seen.png")
    assert np.array(Image.open(tmp_path / "seen.png")).mean() > 60


def mosaic(view):
    """GRBG."""
    rows, columns = np.indices(view.shape[:2])
    return view[rows, columns, np.array([[1, 0], [2, 1]])[rows % 2, columns % 2]]


@pytest.mark.parametrize(
    "message",
    [
        lambda stamp, view: image(stamp, mosaic(view), "bayer_grbg8"),
        lambda stamp, view: compressed(stamp, jpeg(mosaic(view), "PNG"), "bayer_grbg8; png compressed "),
        lambda stamp, view: image(stamp, view[..., 1].astype(np.uint16) * 4, "mono16"),
    ],
    ids=["bayer", "compressed bayer", "ten bits"],
)
def test_a_sensors_own_pixels(message, views, tmp_path):
    check(mcap(tmp_path / "bag.mcap", pan(views, message)))


@pytest.mark.parametrize("codec", ["h264", "h265"])
@pytest.mark.parametrize("message", [compressed, compressed_video])
def test_video_keeps_its_stamps_and_starts_at_a_keyframe(codec, message, views, tmp_path):
    rows = pan(packets(views, codec, "bframes=0:open-gop=0"), lambda stamp, packet: message(stamp, packet, codec))
    check(mcap(tmp_path / "whole.mcap", rows))
    check(mcap(tmp_path / "late.mcap", rows[2:]), frames=COUNT - 5)


def test_video_that_is_only_noise_ends(tmp_path):
    noise = [b"\0\0\0\1" + np.random.default_rng(seed).bytes(500) for seed in range(COUNT)]
    bag = mcap(tmp_path / "bag.mcap", pan(noise, lambda stamp, packet: compressed(stamp, packet, "h264")))
    assert "picture" in refusal("motion", bag, code=2)


@pytest.mark.parametrize("kind", ["Image", "Video"])
def test_foxgloves_protobuf(kind, views, tmp_path):
    def field(tag, data):
        # A Protobuf string of bytes is field 1 of its wrapper.
        return bytes([tag << 3 | 2]) + BytesValue(value=data).SerializeToString()[1:]

    with open(tmp_path / "log.mcap", "wb") as file:
        writer = Writer(file)
        writer.start()
        schema = writer.register_schema(f"foxglove.Compressed{kind}", "protobuf", b"")
        channel = writer.register_channel("/eye", "protobuf", schema)
        for stamp, data in zip(STAMPS, packets(views, "h264") if kind == "Video" else map(jpeg, views), strict=True):
            time = Timestamp(seconds=stamp // 10**9, nanos=stamp % 10**9).SerializeToString()
            fields = [time, b"eye", data, b"h264"] if kind == "Video" else [time, data, b"jpeg", b"eye"]
            writer.add_message(channel, 0, b"".join(field(*one) for one in enumerate(fields, 1)), 0)
        writer.finish()
    check(tmp_path / "log.mcap")


def test_camera_info_is_the_calibration_unless_it_is_of_another_shape(views, tmp_path):
    def turn(*size, roi=(0, 0, 0, 0)):
        info = dataclasses.replace(camera_info(0, *size), roi=make("RegionOfInterest", *roi, False))
        bag = mcap(tmp_path / "bag.mcap", [*pan(views), (STAMPS[3], "/camera/camera_info", info)])
        return [motion["camera"].get("angular_velocity") for motion in egosense("motion", bag, kind="motion")][1:]

    assert np.median(turn(720, 600, 2000), 0)[0] == pytest.approx(40 / 1000, rel=0.1)
    assert np.median(turn(720, 600, 2000, roi=(180, 150, 300, 360)), 0)[0] == pytest.approx(40 / 2000, rel=0.1)
    assert not any(turn(720, 300, 2000))


def compressed_depth(stamp):
    file = io.BytesIO()
    Image.fromarray(np.full((100, 150), 10100 / 2 - 1009, np.uint16)).save(file, "PNG")
    return compressed(stamp, struct.pack("<iff", 0, 10100, -1009) + file.getvalue(), "32FC1; compressedDepth png")


@pytest.mark.parametrize("kind", ["ros2", "ros1"])
def test_depth_camera_info_and_poses_give_a_place_though_they_are_logged_late(kind, coffee, tmp_path):
    rows = pan([np.array(Image.open(coffee))] * COUNT)
    rows += [(STAMPS[1], "/tf_static", Robot.MOUNT), (STAMPS[2], "/camera/camera_info", Robot.INFO)]
    for stamp in STAMPS:
        late = stamp + 3 * STEP
        if kind == "ros2":
            rows += [(late, "/range", image(stamp, Robot.DEPTH, "16UC1")), (late, "/tf", Robot.tf(stamp))]
            rows += [(stamp, "/confidence", image(stamp, Robot.DEPTH * 2, "16UC1"))]
            rows += [(late + 1, "/other/tf", transforms(stamp, ("odom", "base_link", (0, 0, 0), (0, 0, 0, 1))))]
        else:
            rows += [(late, "/range", compressed_depth(stamp)), (late, "/odom", pose("Odometry", stamp, *Robot.BASE))]
    source = (
        [ros2(tmp_path / "bag", rows)] if kind == "ros2" else [ros1(tmp_path / "a.bag", rows), "--ros-pose", "odom"]
    )
    (cup,) = egosense("ask", "Wash the cup", "--source", *source)[0]["objects"]
    assert (cup["position"]["frame"], cup["place"]["frame"]) == ("optical", "map")
    assert np.array([cup["position"]["point"], cup["place"]["point"]]) == pytest.approx(
        np.array(Robot.expect(cup)), abs=0.02
    )
