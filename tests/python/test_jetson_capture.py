"""CSI cameras, NVMM buffers and pinned frames, with the stand-ins of tests/host_jetson for NVIDIA's libraries."""

import io
import signal
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from emulation import SMALL
from support import BINARY, PATIENCE, ROOT, Process, ffmpeg, free_port, full_case, run, serve_rtsp
from test_recording import frames

CAMERA = ("csi://0", "--resolution", "320x240", "--fps", "30")
PIPELINE = "gst:nvarguscamerasrc ! video/x-raw(memory:NVMM),width=320,height=240 ! nvvidconv ! video/x-raw"
# The pool's 24 slots: for packed NV12, and for the stand-in's surfaces with their padding.
PACKED_POOL = 24 * 320 * 240 * 3 // 2
SURFACE_POOL = 24 * ((128 << 10) + 512 * 120)
COPYING = "frames are copied out of NVMM"


def build(name, library, *flags):
    library.parent.mkdir(exist_ok=True)
    run("g++", "-std=c++20", "-O1", "-shared", "-fPIC", ROOT / "tests/host_jetson" / name, *flags, "-o", library)
    return library.parent


@pytest.fixture(scope="module")
def elements(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elements")
    flags = run("pkg-config", "--cflags", "--libs", "gstreamer-video-1.0").stdout.split()
    plugins = build("elements.cpp", folder / "plugins/libgststandins.so", *flags)
    return {"GST_PLUGIN_PATH": plugins, "GST_REGISTRY": folder / "registry.bin"}


@pytest.fixture(scope="module")
def gpu(emulated, tmp_path_factory):
    """The emulated GPU with EGL images, and NVIDIA's buffer library."""
    folder = tmp_path_factory.mktemp("libraries")
    driver = build(
        "egl.cpp", folder / "egl/libcuda.so", "-Wl,--no-as-needed", emulated["LD_LIBRARY_PATH"] / "libcuda.so"
    )
    buffers = build("nvbufsurface.cpp", folder / "buffers/libnvbufsurface.so.1.0.0")
    return emulated | {"LD_LIBRARY_PATH": f"{driver}:{buffers}"}


class Jetson:
    """Runs commands beside the stand-ins, and reads what those logged."""

    def __init__(self, folder, elements):
        self.folder = folder
        self.env = elements | {
            "STAND_IN_LOG": folder / "log",
            "STAND_IN_PAN": folder / "pan",
            "EGOSENSE_BACKEND": "cpu",
        }
        (folder / "log").touch()
        (folder / "pan").touch()

    def command(self, name, *args):
        port = ("--listen", f"tcp/127.0.0.1:{free_port()}") if name in ("run", "stream") else ()
        return (BINARY, name, *args, *port, *SMALL, "--json")

    @contextmanager
    def start(self, *args, env=None):
        with open(self.folder / "stderr", "w") as stderr:
            with Process(*self.command(*args), env=self.env | (env or {}), stderr=stderr) as process:
                yield process

    def fail(self, *args, env=None):
        done = run(*self.command(*args), env=self.env | (env or {}), check=False, timeout=PATIENCE)
        assert done.returncode == 2, done.stderr
        assert all(line.startswith("{") for line in done.stdout.splitlines())
        return done.stderr

    def stderr(self):
        return (self.folder / "stderr").read_text()

    def events(self):
        return (self.folder / "log").read_text().splitlines()

    def sessions(self):
        return [event for event in self.events() if event in ("start", "stop")]

    def pinned(self):
        return [int(event.split()[1]) for event in self.events() if event.startswith("pin ")]

    def pools(self):
        """The sizes of the pools of frames, among the pinned allocations."""
        return [size for size in self.pinned() if size in (PACKED_POOL, SURFACE_POOL)]


@pytest.fixture
def jetson(elements, tmp_path):
    return Jetson(tmp_path, elements)


def take_frames(runtime, count):
    for _ in range(count):
        runtime.next("motion")


def check_recorded_picture(path):
    """The camera's blocks, with its U of 112 and V of 160 in JPEG's full range."""
    picture = np.array(Image.open(io.BytesIO(frames(path)[-1][1].data)).convert("YCbCr"))
    assert picture[..., 1:].mean((0, 1)) == pytest.approx([110, 164], abs=3)
    luma = picture[..., 0].astype(int)
    assert luma.std() > 30 and np.abs(luma[3::9] - luma[4::9]).mean() < 5


@pytest.mark.parametrize(
    ("command", "source", "record", "how", "code"),
    [
        ("run", CAMERA, "motion", signal.SIGTERM, 0),
        ("stream", CAMERA, "link", signal.SIGINT, 0),
        ("motion", (PIPELINE,), "motion", signal.SIGINT, 130),
    ],
)
def test_argus_is_started_once_and_closed_and_prints_only_to_stderr(command, source, record, how, code, jetson):
    with jetson.start(command, *source) as process:
        process.next(record, lambda _: "out of NVMM" in jetson.events())
        process.process.send_signal(how)
        assert process.process.wait(PATIENCE) == code
        # Reading stops short of this end mark at any line that is not JSON.
        assert all(isinstance(item, dict) for item in iter(lambda: process.records.get(timeout=PATIENCE), None))
    assert jetson.sessions() == ["start", "stop"]
    assert "GST_ARGUS: Creating output stream" in jetson.stderr() and "GST_ARGUS: Done Success" in jetson.stderr()


def test_a_camera_goes_on_when_another_is_missing_and_is_closed_at_the_end(jetson):
    with jetson.start("run", "--camera", "front=csi://0", "--camera", "back=csi://1") as runtime:
        down = runtime.next("status", lambda status: status["fault"])
        assert down["state"] == "reconnecting"
        assert "csi://1 is missing: Argus has no camera of that number" in down["fault"]
        take_frames(runtime.skip(), 10)
        assert runtime.stop() == 0
    assert jetson.sessions() == ["start", "stop"]


@pytest.mark.parametrize(
    ("fault", "fps", "words"),
    [
        ("no camera", "30", "is missing: Argus finds no camera at all"),
        ("busy", "30", "is busy: another program has it open"),
        ("no daemon", "30", "cannot reach nvargus-daemon"),
        ("", "120", "has no mode that is this fast"),
        ("unheard of", "30", "check that the camera is connected, is not in use"),
    ],
)
def test_a_camera_that_does_not_start_is_named_with_the_cause(fault, fps, words, jetson):
    lines = jetson.fail("stream", "csi://0", "--fps", fps, env={"STAND_IN_JETSON": fault}).splitlines()
    assert any(line.startswith("egosense: csi://0 ") and words in line for line in lines), lines
    assert any("Error generated" in line for line in lines), "Argus's own words were lost"


@pytest.mark.full
@pytest.mark.parametrize(("fault", "shift"), [("", -6), ("no display", 6)])
def test_the_kernels_read_an_nvmm_buffer_in_place_or_else_a_pinned_copy(fault, shift, jetson, gpu, tmp_path):
    """The camera pans right. Only at the surface's CUDA address is its picture mirrored."""
    with jetson.start("run", *CAMERA, env=gpu | {"STAND_IN_KERNELS": "1", "STAND_IN_JETSON": fault}) as runtime:
        last = runtime.next("motion")
        (tmp_path / "pan").write_text("123456")
        pixels = 0
        for _ in range(4):
            motion = runtime.next("motion")
            pixels = 320 * motion["camera"]["velocity"][0] * (motion["t"] - last["t"])
            last = motion
            if abs(pixels) > 1:
                break
    assert pixels == pytest.approx(shift, abs=1)


def test_each_nvmm_buffer_is_registered_once_and_kept_frames_do_not_starve_the_camera(jetson, gpu, tmp_path):
    with jetson.start("run", *CAMERA, "--record", tmp_path / "run.mcap", env=gpu) as runtime:
        take_frames(runtime, 30)
        assert runtime.stop() == 0
    events = jetson.events()
    assert 1 < events.count("register") <= 8 and events.count("sync") >= 30
    assert not {"out of NVMM", "starved", "destroyed while mapped"} & {*events}
    assert jetson.sessions() == ["start", "stop"] and COPYING not in jetson.stderr()
    assert jetson.pools() == [SURFACE_POOL]
    check_recorded_picture(tmp_path / "run.mcap")


@pytest.mark.parametrize(
    ("fault", "cause", "starts"),
    [
        ("no library", "libnvbufsurface", 1),
        ("planes apart", "laid out for CUDA", 2),
        full_case("block linear", "not pitch-linear", 2),
        full_case("no display", "NvBufSurfaceMapEglImage failed", 2),
        full_case("no rows", "Internal data stream error", 2),
        full_case("silent", "sent no frame", 2),
    ],
)
def test_without_usable_nvmm_it_warns_once_and_copies_into_pinned_frames(fault, cause, starts, jetson, gpu, tmp_path):
    env = gpu | {"STAND_IN_JETSON": fault}
    if fault == "no library":
        env["LD_LIBRARY_PATH"] = env["LD_LIBRARY_PATH"].split(":")[0]
    with jetson.start("run", *CAMERA, "--record", tmp_path / "run.mcap", env=env) as runtime:
        take_frames(runtime, 5)
        assert runtime.stop() == 0
    (warning,) = (line for line in jetson.stderr().splitlines() if COPYING in line)
    events = jetson.events()
    assert cause in warning and jetson.sessions() == ["start", "stop"] * starts
    assert events.count("unregister") == events.count("register") and "destroyed while mapped" not in events
    assert jetson.pools() == [PACKED_POOL]
    check_recorded_picture(tmp_path / "run.mcap")


def test_a_turned_nvmm_frame_goes_into_the_pool(jetson, gpu, tmp_path):
    with jetson.start("run", *CAMERA, "--mirror", "--record", tmp_path / "run.mcap", env=gpu) as runtime:
        take_frames(runtime, 5)
        assert runtime.stop() == 0
    assert "register" in jetson.events() and jetson.pools() == [PACKED_POOL]
    check_recorded_picture(tmp_path / "run.mcap")


def test_a_pool_that_is_full_does_not_grow_and_loses_no_frame(jetson, gpu, tmp_path):
    """It holds four of these. The feed takes three, and the recorder falls behind."""
    source = "gst:videotestsrc pattern=red is-live=true ! video/x-raw,format=NV12,width=4096,height=2720"
    env = gpu | {"EGOSENSE_LOG": "egosense::compute::cuda::frames=debug"}
    with jetson.start("run", source, "--record", tmp_path / "run.mcap", env=env) as runtime:
        runtime.next("motion", lambda _: "no room" in jetson.stderr())
        take_frames(runtime, 2)
        assert runtime.stop() == 0
    assert jetson.pinned().count(4 * 4096 * 2720 * 3 // 2) == 1
    corners = [Image.open(io.BytesIO(frame.data)).getpixel((4095, 2719)) for _, frame in frames(tmp_path / "run.mcap")]
    assert len(corners) > 2 and np.abs(np.array(corners) - [255, 0, 0]).max() < 8


def test_rtsp_stays_in_nvmm_and_its_buffers_are_let_go_at_a_reconnect(jetson, gpu, tmp_path):
    clip = tmp_path / "clip.mp4"
    ffmpeg("-f", "lavfi", "-i", "testsrc2=size=320x240:duration=60", "-g", "5", "-preset", "ultrafast", clip)
    port = free_port()
    server = serve_rtsp(port, clip)
    try:
        with jetson.start("run", f"rtsp://127.0.0.1:{port}/live", "--hardware-decoding", env=gpu) as runtime:
            take_frames(runtime, 10)
            server.kill()
            runtime.next("status", lambda status: status["state"] == "reconnecting")
            registered = jetson.events().count("register")
            server = serve_rtsp(port, clip)
            runtime.next("motion", lambda _: jetson.events().count("unregister") == registered)
    finally:
        server.kill()
    events = jetson.events()
    assert 0 < registered < events.count("register") and COPYING not in jetson.stderr()
    assert not {"out of NVMM", "starved", "destroyed while mapped"} & {*events}
