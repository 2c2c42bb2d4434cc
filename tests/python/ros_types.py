"""ROS 2's types in `rosbags`, whose CDR and type hashes owe nothing to ours. It lacks vision_msgs and Foxglove's."""

import math
import re
import subprocess

import numpy as np
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

VISION = {
    "Point2D": "float64 x\nfloat64 y",
    "Pose2D": "vision_msgs/Point2D position\nfloat64 theta",
    "BoundingBox2D": "vision_msgs/Pose2D center\nfloat64 size_x\nfloat64 size_y",
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose",
    "Detection2D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox2D bbox\nstring id",
    "Detection2DArray": "std_msgs/Header header\nDetection2D[] detections",
}
STORE = get_typestore(Stores.ROS2_JAZZY)
for name, fields in VISION.items():
    STORE.register(get_types_from_msg(fields, f"vision_msgs/msg/{name}"))
VIDEO = "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
STORE.register(get_types_from_msg(VIDEO, "foxglove_msgs/msg/CompressedVideo"))
# Quaternions: a quarter turn to the left, and an optical frame in its camera's body.
LEFT = (0, 0, math.sqrt(0.5), math.sqrt(0.5))
OPTICAL = (-0.5, 0.5, -0.5, 0.5)


def full(name):
    (found,) = (known for known in STORE.types if known.endswith(f"/msg/{name}"))
    return found


def make(name, *fields):
    return STORE.types[full(name)](*fields)


def header(stamp_ns, frame):
    return make("Header", make("Time", *divmod(stamp_ns, 10**9)), frame)


def serialise(message):
    return bytes(STORE.serialize_cdr(message, message.__msgtype__))


def encode(name, *fields):
    return serialise(make(name, *fields))


def image(stamp, pixels, encoding="rgb8", frame="optical"):
    """Its rows are padded."""
    rows = np.pad(np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, 8)))
    return make("Image", header(stamp, frame), *pixels.shape[:2], encoding, 0, rows.shape[1], rows.ravel())


def compressed(stamp, file, kind="jpeg"):
    return make("CompressedImage", header(stamp, "optical"), kind, np.frombuffer(file, np.uint8))


def compressed_video(stamp, packet, kind):
    return make("CompressedVideo", header(stamp, "").stamp, "optical", np.frombuffer(packet, np.uint8), kind)


def packets(views, codec, options="bframes=0"):
    """The access units of `h264` or `h265`, with a keyframe every five."""
    size = "{1}x{0}".format(*views[0].shape)
    encoder = f"-c:v libx{codec[1:]} -x{codec[1:]}-params aud=1:keyint=5:repeat-headers=1:{options}"
    command = f"ffmpeg -f rawvideo -pix_fmt rgb24 -s {size} -i - {encoder} -crf 15 -pix_fmt yuv420p"
    command += f" -f {'hevc' if codec == 'h265' else codec} -"
    stream = subprocess.run(command.split(), input=np.array(views).tobytes(), capture_output=True, check=True).stdout
    return re.split(b"(?=\0\0\0\1" + (b"\x09)" if codec == "h264" else b"\x46\1)"), stream)[1:]


def camera_info(stamp, width, height, focal):
    k = np.array([focal, 0, (width - 1) / 2, 0, focal, (height - 1) / 2, 0, 0, 1], float)
    rest = np.eye(3).ravel(), np.zeros(12), 0, 0, make("RegionOfInterest", 0, 0, 0, 0, False)
    return make("CameraInfo", header(stamp, "optical"), height, width, "plumb_bob", np.zeros(5), k, *rest)


def transforms(stamp, *links):
    """Each link is a parent, a child, a translation and a quaternion."""

    def one(parent, child, shift, turn):
        transform = make("Transform", make("Vector3", *shift), make("Quaternion", *turn))
        return make("TransformStamped", header(stamp, parent), child, transform)

    return make("TFMessage", [one(*link) for link in links])


def pose(name, stamp, point, turn, child="base_link"):
    """A `PoseStamped`, a `PoseWithCovarianceStamped` or an `Odometry`, in the map."""
    plain = make("Pose", make("Point", *point), make("Quaternion", *turn))
    if name == "PoseStamped":
        return make(name, header(stamp, "map"), plain)
    uncertain = make("PoseWithCovariance", plain, np.eye(6).ravel())
    if name == "PoseWithCovarianceStamped":
        return make(name, header(stamp, "map"), uncertain)
    still = make("Twist", *[make("Vector3", 0, 0, 0)] * 2)
    return make(name, header(stamp, "map"), child, uncertain, make("TwistWithCovariance", still, np.zeros(36)))


class Robot:
    """It stands at (10, 20) and faces along y. Its camera is 0.3 m ahead and 1 m up, and sees all things 2 m away."""

    BASE = (10, 20, 0), LEFT
    MOUNT = transforms(
        0, ("base_link", "camera_link", (0.3, 0, 1), (0, 0, 0, 1)), ("camera_link", "optical", (0, 0, 0), OPTICAL)
    )
    INFO = camera_info(0, 600, 400, 500)
    DEPTH = np.full((100, 150), 2000, np.uint16)

    @staticmethod
    def tf(stamp):
        return transforms(stamp, ("map", "odom", (10, 0, 0), (0, 0, 0, 1)), ("odom", "base_link", (0, 20, 0), LEFT))

    @staticmethod
    def expect(found):
        """The position and the place of an object of an answer."""
        x0, y0, x1, y1 = found["best"]["box"]
        right, down = (x0 + x1 - 1) / 2 * 600 / 500 * 2, (y0 + y1 - 1) / 2 * 400 / 500 * 2
        return [right, down, 2], [10 + right, 22.3, 1 - down]
