"""One scene, saved in the ways that people save video. The camera goes right, and a cat goes up."""

import base64
import itertools
import struct
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

from support import BINARY, Running, egosense, ffmpeg, iou, refusal, run, serving

CAMERA, CAT = [2 * 30 / 360, 0], [0, -4 * 30 / 360]
SIDEWAYS = "-vf transpose=cclock"


@pytest.fixture(scope="module")
def scene(coffee, cat, media):
    layers = "[1]scale=120:-2[cat];[0][cat]overlay=200:220-4*n,crop=360:300:40+2*n:50,format=yuv420p"
    inputs = [part for path in (coffee, cat) for part in ("-loop", "1", "-framerate", "30", "-i", path)]
    ffmpeg(*inputs, "-filter_complex", layers, "-t", "1", "-crf", "10", media / "scene.mp4")
    return media / "scene.mp4"


def check(path, *flags, speed=1.0):
    *motions, summary = egosense("motion", path, *flags)
    assert (summary["camera"]["direction"], summary["object"]["direction"], motions[0]["t"]) == ("right", "up", 0)
    middle = [motion for motion in motions if 0.35 < motion["t"] * speed < 0.85]
    assert np.median([motion["camera"]["velocity"] for motion in middle], 0) / speed == pytest.approx(CAMERA, abs=0.025)
    assert np.median([motion["object"]["velocity"] for motion in middle], 0) / speed == pytest.approx(CAT, abs=0.07)

    def overlap(motion):
        x, y = 160 - 60 * speed * motion["t"], 170 - 120 * speed * motion["t"]
        return iou(motion["object"]["box"] or [0, 0, 0, 0], [x / 360, y / 300, (x + 120) / 360, (y + 80) / 300])

    assert np.median([overlap(motion) for motion in middle]) > 0.55


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("h264.mp4", "-c copy"),
        ("h264.avi", "-bf 0"),
        ("h264.ts", "-output_ts_offset 90000"),
        ("late.mkv", "-output_ts_offset 3600"),
        ("h265.mov", "-c:v libx265 -crf 20"),
        ("ten bits.mkv", "-c:v libx265 -crf 20 -pix_fmt yuv420p10le"),
        ("vp9.webm", "-c:v libvpx-vp9 -deadline realtime -b:v 2M"),
        ("av1.mkv", "-c:v libaom-av1 -cpu-used 8 -crf 20"),
        ("av1.mp4", "-c:v libaom-av1 -cpu-used 8 -crf 20 -pix_fmt yuv420p10le"),
        ("mjpeg.mov", "-c:v mjpeg -q:v 3"),
        ("full range.mp4", "-pix_fmt yuvj420p"),
        ("grey.mp4", "-pix_fmt gray"),
        ("odd.mkv", "-vf scale=361:301 -pix_fmt yuv444p"),
        ("wide pixels.mp4", "-vf scale=180:300,setsar=2"),
        ("uneven.mkv", "-vf select=lt(mod(n\\,7)\\,3)+eq(mod(n\\,7)\\,4) -fps_mode vfr"),
        ("five a second.mp4", "-vf select=not(mod(n\\,6)) -fps_mode vfr"),
        ("sound first.mkv", "-f lavfi -i sine=duration=1 -map 1 -map 0"),
        ("long sound.mp4", "-f lavfi -i sine=duration=10"),
        ("long sound.mov", "-f lavfi -i sine=duration=10 -movflags +faststart"),
        ("long sound.webm", "-f lavfi -i sine=duration=10 -deadline realtime -b:v 2M"),
        ("long sound.ogv", "-f lavfi -i sine=duration=10 -q:v 9"),
        ("alpha.webm", "-c:v libvpx-vp9 -deadline realtime -b:v 2M -pix_fmt yuva420p"),
        ("says alpha.webm", "-c:v libvpx-vp9 -deadline realtime -b:v 2M -metadata:s:v alpha_mode=1"),
        ("uneven.gif", "-vf select=lt(mod(n\\,5)\\,3),split[a][b];[a]palettegen[p];[b][p]paletteuse -fps_mode vfr"),
        ("animated.png", "-f apng"),
        ("animated.webp", "-lossless 1 -compression_level 0"),
    ],
)
def test_the_same_directions_speeds_and_box(name, options, scene, tmp_path):
    ffmpeg("-i", scene, *options.split(), tmp_path / name)
    check(tmp_path / name)


@pytest.mark.parametrize("options", ["-f mjpeg", "-f mpjpeg"])
def test_raw_mjpeg_goes_at_the_rate_that_is_given(options, scene, tmp_path):
    ffmpeg("-i", scene, "-q:v", "3", *options.split(), tmp_path / "raw.mjpeg")
    check(tmp_path / "raw.mjpeg", "--fps", "15", speed=0.5)


def test_avif_frames_in_a_folder(scene, tmp_path):
    ffmpeg("-i", scene, tmp_path / "%d.png")
    for path in tmp_path.glob("*.png"):
        Image.open(path).save(path.with_suffix(".AVIF"), "AVIF", quality=90, speed=10)
        path.unlink()
    check(tmp_path)


def test_heic_has_the_photos_own_boxes(coffee, tmp_path):
    run("heif-enc", "-q", "80", "-o", tmp_path / "photo.heic", coffee)
    cups = [
        egosense("ask", "Find the cup", "--source", path)[0]["objects"][0] for path in (tmp_path / "photo.heic", coffee)
    ]
    assert iou(*(cup["best"]["box"] for cup in cups)) > 0.9
    (tmp_path / "cut.heic").write_bytes((tmp_path / "photo.heic").read_bytes()[:900])
    assert "cannot be decoded" in refusal("motion", tmp_path / "cut.heic", code=2)


def test_a_gif_that_is_cut_ends_and_a_format_that_is_not_read_is_named(scene, tmp_path):
    ffmpeg("-i", scene, tmp_path / "whole.gif")
    whole = (tmp_path / "whole.gif").read_bytes()
    (tmp_path / "cut.gif").write_bytes(whole[: len(whole) // 2])
    assert "cut short after" in refusal("motion", tmp_path / "cut.gif", code=2)
    (tmp_path / "walk.svo2").write_bytes(bytes(range(256)) * 50)
    assert "is a ZED recording; export it" in refusal("motion", tmp_path / "walk.svo2", code=2)


def test_an_http_camera_is_read_and_a_page_is_not(scene, tmp_path):
    ffmpeg("-i", scene, "-q:v", "3", tmp_path / "%02d.jpg")
    files, done = [path.read_bytes() for path in sorted(tmp_path.glob("*.jpg"))], threading.Event()

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:secret").decode()
            self.send_response(200 if is_known else 401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            if self.path == "/" or not is_known:
                self.send_header("Content-Length", 600)
                self.end_headers()
                self.wfile.write(b"<html>" * 100)
                return
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError):
                for file in itertools.takewhile(lambda _: not done.wait(0.1), itertools.cycle(files)):
                    self.wfile.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + file + b"\r\n")

    with serving(Camera) as port:
        with Running(f"http://me:secret@127.0.0.1:{port}/video", "--model", "smolvlm2-256m") as robot:
            speeds = [robot.next("motion")["camera"]["velocity"][0] for _ in range(20)]
            assert robot.next("status")["source"] == f"http://127.0.0.1:{port}/video"
        done.set()
        assert np.median(speeds) == pytest.approx(20 / 360, rel=0.3)
        assert "is not a stream of MJPEG" in refusal("motion", f"http://me:secret@127.0.0.1:{port}/", code=2)


@pytest.mark.full
def test_240_frames_a_second(scene, tmp_path):
    ffmpeg("-i", scene, "-vf", "minterpolate=240", "-crf", "10", tmp_path / "fast.mp4")
    check(tmp_path / "fast.mp4")


@pytest.mark.parametrize("name", ["art.mp4", "art.mkv", "art first.mkv", "art first.mov"])
def test_cover_art_is_not_the_video(name, scene, cat, tmp_path):
    Image.open(cat).save(tmp_path / "cover.jpg")
    if name == "art.mkv":
        art = ["-attach", tmp_path / "cover.jpg", "-metadata:s:t", "mimetype=image/jpeg"]
    else:
        art = ["-i", tmp_path / "cover.jpg", "-map", "1", "-map", "0"]
        art += [] if name == "art first.mov" else ["-disposition:v:0", "attached_pic"]
    ffmpeg("-i", scene, *art, "-c", "copy", tmp_path / name)
    check(tmp_path / name)


@pytest.mark.parametrize(("turn", "tag"), [("transpose=clock", 90), ("hflip,vflip", 180), ("transpose=cclock", 270)])
def test_a_rotation_tag_with_wide_pixels(turn, tag, scene, tmp_path):
    ffmpeg("-i", scene, "-vf", f"scale=240:300,setsar=3/2,{turn}", tmp_path / "stored.mp4")
    ffmpeg("-i", tmp_path / "stored.mp4", "-c", "copy", "-metadata:s:v", f"rotate={tag}", tmp_path / "tagged.mov")
    check(tmp_path / "tagged.mov")


def test_a_folder_of_sideways_photos(scene, tmp_path):
    ffmpeg("-i", scene, *SIDEWAYS.split(), tmp_path / "%d.png")
    (tmp_path / "frames").mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    for path in tmp_path.glob("*.png"):
        Image.open(path).save(tmp_path / f"frames/{path.stem}.JPG", exif=exif, quality=92)
    check(tmp_path / "frames")


def test_a_picture_past_the_limit_is_refused_from_its_header(coffee, tmp_path):
    data = bytearray(coffee.read_bytes())
    data[16:24] = struct.pack(">II", 17000, 15000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    capped = ("prlimit", "--data=300000000")
    assert "17000x15000 is past the limit of 16384" in refusal("motion", tmp_path / "huge.png", code=2, under=capped)


@pytest.mark.full
def test_a_file_ten_times_as_long_takes_no_more_memory(scene, tmp_path):
    peaks = []
    for loops in (3, 30):
        ffmpeg("-stream_loop", str(loops - 1), "-i", scene, "-c", "copy", tmp_path / "long.mp4")
        done = run("/usr/bin/time", "-f", "%M", BINARY, "motion", tmp_path / "long.mp4")
        peaks.append(int(done.stderr.split()[-1]))
    assert peaks[1] < 1.05 * peaks[0]
