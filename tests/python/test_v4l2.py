"""A real V4L2 driver: the kernel's `vivid`, in a virtual machine."""

import io
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from PIL import Image

from support import BINARY, ROOT, run

pytestmark = pytest.mark.skipif(
    not os.environ.get("EGOSENSE_TEST_EMULATED"), reason="only in tests/run --full, or with EGOSENSE_TEST_EMULATED"
)

# vivid's 75% bars, from the left.
BARS = np.array([[1, 1, 1], [1, 1, 0], [0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 0], [0, 0, 1], [0, 0, 0]]) * 191
SCRIPT = """
export GST_PLUGIN_SYSTEM_PATH=/mnt/plugins GST_REGISTRY_FORK=no
start() {
  name=$1; shift
  coproc exec $egosense stream "$@" --listen tcp/127.0.0.1:7447 --record $name.mcap --json 2>$name.log
  stream=$COPROC_PID
}
await() { timeout 60 grep -m "$1" "$2" <&"${COPROC[0]}" >>$name.jsonl; }
finish() { await 3 running; kill $stream; wait $stream; echo $? >$name.exit; }

$egosense cameras --json >cameras.jsonl
start chosen /dev/video0 --resolution 640x360; finish
start nv12 /dev/video1 --resolution 360x288 --camera-format nv12; finish
start yuyv /dev/video1 --resolution 360x288 --camera-format yuyv --rotate 180; finish
start uyvy /dev/video1 --resolution 360x288 --camera-format uyvy; finish
$egosense stream /dev/video0 --camera-format mjpeg 2>mjpeg.log
start unplugged /dev/video1 --resolution 360x288; await 2 running
v4l2-ctl -d 1 -c disconnect=1; await 1 'outages":1'; finish
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    (folder / "plugins").mkdir()
    # Emulation is slow, so GStreamer is spared its search through all the others.
    plugins = Path(run("pkg-config", "--variable=pluginsdir", "gstreamer-1.0").stdout.strip())
    for name in ("coreelements", "app", "jpeg", "videoconvert*", "videoscale"):
        for plugin in plugins.glob(f"libgst{name}.so"):
            (folder / "plugins" / plugin.name).symlink_to(plugin)
    (folder / "script").write_text(f"egosense={BINARY}\n{SCRIPT}")
    print(run(ROOT / "tests/tools/vivid", folder, timeout=900).stdout, (folder / "log").read_text())
    return folder


def frames(path):
    with open(path, "rb") as file:
        found = make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages(["/egosense/frames"])
        return [(message.log_time / 1e9, picture) for _, _, message, picture in found]


def test_cameras_are_listed_with_their_formats(guest):
    first, second = map(json.loads, (guest / "cameras.jsonl").read_text().splitlines())
    assert (first["source"], first["driver"], second["source"]) == ("/dev/video0", "vivid", "/dev/video1")
    assert "1280x720" in next(offer["sizes"] for offer in first["formats"] if offer["format"] == "YUYV")
    assert "does not offer MJPEG" in (guest / "mjpeg.log").read_text()


@pytest.mark.parametrize(
    ("name", "mode", "bars"),
    [
        ("chosen", "NV12 640x360 in rows of 640", BARS),
        ("nv12", "NV12 360x288 in rows of 384", BARS),
        ("uyvy", "UYVY 360x288 in rows of 768", BARS),
        ("yuyv", "YUYV 360x288 in rows of 768", BARS[::-1]),
    ],
)
def test_the_picture_is_whole_in_every_format_and_with_padded_rows(guest, name, mode, bars):
    assert mode in (guest / f"{name}.log").read_text() and (guest / f"{name}.exit").read_text() == "0\n"
    picture = Image.open(io.BytesIO(frames(guest / f"{name}.mcap")[-1][1].data))
    assert re.search(rf" {picture.width}x{picture.height} ", mode)
    # The driver writes its counters in one corner.
    rows = np.array(picture)[: picture.height // 8] if name == "yuyv" else np.array(picture)[-picture.height // 8 :]
    assert np.abs(rows[:, (np.arange(8) * 2 + 1) * picture.width // 16] - bars).max() < 12


def test_times_are_the_drivers(guest):
    found = frames(guest / "nv12.mcap")
    stamps = np.array([picture.header.stamp.sec + picture.header.stamp.nanosec / 1e9 for _, picture in found])
    # However late the emulated guest reads a frame, its time is on the driver's grid of 25 a second.
    steps = np.diff([time for time, _ in found]) * 25
    assert len(steps) > 5 and np.median(np.abs(steps - steps.round())) < 0.01
    assert np.median(np.abs(np.diff(stamps) * 25 - steps)) < 0.02


def test_a_camera_that_is_unplugged_is_reported_and_picked_up_again(guest):
    links = [json.loads(line) for line in (guest / "unplugged.jsonl").read_text().splitlines()]
    assert [(link["state"], link["outages"]) for link in (links[0], links[-1])] == [("running", 0), ("running", 1)]
    assert re.search(
        r"(?s)/dev/video1 stopped giving frames.*the source is back", (guest / "unplugged.log").read_text()
    )
