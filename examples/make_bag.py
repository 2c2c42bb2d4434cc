"""Writes the small ROS 2 bag that docs/tutorial.md uses: colour, aligned depth, CameraInfo and TF.

A robot slides to its right along a flat wall that shows two of scikit-image's sample photos: a cup and a spoon
(Rachel Michetti, CC0), and then a cat (Stefan van der Walt, CC0). The cup is out of view when the bag ends.

pip install rosbags scikit-image
python examples/make_bag.py kitchen_bag
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from skimage import data, transform

WIDTH = 600
HEIGHT = 400
FOCAL_PX = 500.0
WALL_DISTANCE_M = 0.6
CAMERA_HEIGHT_M = 0.9
STEP_PX = 12
FRAME_INTERVAL_NS = 100_000_000
START_NS = 1_700_000_000 * 10**9
OPTICAL_FRAME = "camera_color_optical_frame"
# The quaternion of an optical frame (z forward, x right) in a body frame (x forward, y left).
BODY_TO_OPTICAL = (-0.5, 0.5, -0.5, 0.5)

TYPES = get_typestore(Stores.ROS2_JAZZY)


def message(type_name: str, /, *values: Any, **fields: Any) -> Any:
    package, name = type_name.split("/")
    return TYPES.types[f"{package}/msg/{name}"](*values, **fields)


def header(stamp_ns: int, frame_id: str) -> Any:
    return message("std_msgs/Header", message("builtin_interfaces/Time", *divmod(stamp_ns, 10**9)), frame_id)


def image(stamp_ns: int, pixels: NDArray[Any], encoding: str) -> Any:
    return message(
        "sensor_msgs/Image",
        header=header(stamp_ns, OPTICAL_FRAME),
        height=HEIGHT,
        width=WIDTH,
        encoding=encoding,
        is_bigendian=0,
        step=pixels[0].nbytes,
        data=np.frombuffer(pixels.tobytes(), np.uint8),
    )


def camera_info(stamp_ns: int) -> Any:
    intrinsics = np.array([[FOCAL_PX, 0, (WIDTH - 1) / 2], [0, FOCAL_PX, (HEIGHT - 1) / 2], [0, 0, 1]])
    return message(
        "sensor_msgs/CameraInfo",
        header=header(stamp_ns, OPTICAL_FRAME),
        height=HEIGHT,
        width=WIDTH,
        distortion_model="plumb_bob",
        d=np.zeros(5),
        k=intrinsics.ravel(),
        r=np.eye(3).ravel(),
        p=np.pad(intrinsics, ((0, 0), (0, 1))).ravel(),
        binning_x=0,
        binning_y=0,
        roi=message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )


def tf(stamp_ns: int, parent: str, child: str, translation: tuple[float, ...], rotation: tuple[float, ...]) -> Any:
    vector = message("geometry_msgs/Vector3", *translation)
    pose = message("geometry_msgs/Transform", vector, message("geometry_msgs/Quaternion", *rotation))
    stamped = message("geometry_msgs/TransformStamped", header(stamp_ns, parent), child, pose)
    return message("tf2_msgs/TFMessage", [stamped])


def recording() -> Iterator[tuple[int, str, Any]]:
    """Yields each message, after its time and its topic."""
    cat = transform.resize(data.chelsea(), (HEIGHT, WIDTH), preserve_range=True).astype(np.uint8)
    wall = np.hstack([data.coffee(), cat])
    depth_mm = np.full((HEIGHT, WIDTH), round(WALL_DISTANCE_M * 1000), np.uint16)

    yield START_NS, "/tf_static", tf(START_NS, "base_link", OPTICAL_FRAME, (0, 0, CAMERA_HEIGHT_M), BODY_TO_OPTICAL)
    for index, left_px in enumerate(range(0, WIDTH + 1, STEP_PX)):
        stamp_ns = START_NS + index * FRAME_INTERVAL_NS
        travelled_m = left_px * WALL_DISTANCE_M / FOCAL_PX
        yield stamp_ns, "/tf", tf(stamp_ns, "map", "base_link", (2.0, 1.0 - travelled_m, 0), (0, 0, 0, 1))
        yield stamp_ns, "/camera/color/camera_info", camera_info(stamp_ns)
        yield stamp_ns, "/camera/aligned_depth_to_color/image_raw", image(stamp_ns, depth_mm, "16UC1")
        yield stamp_ns, "/camera/color/image_raw", image(stamp_ns, wall[:, left_px : left_px + WIDTH], "rgb8")


def main(folder: str = "kitchen_bag") -> None:
    if Path(folder).exists():
        sys.exit(f"{folder} already exists.")
    with Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        connections = {}
        for stamp_ns, topic, content in recording():
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, content.__msgtype__, typestore=TYPES)
            writer.write(connections[topic], stamp_ns, TYPES.serialize_cdr(content, content.__msgtype__))


if __name__ == "__main__":
    main(*sys.argv[1:])
