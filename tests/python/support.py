"""Starts the product, and waits on it."""

import io
import itertools
import json
import os
import queue
import resource
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.server import ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
import zenoh
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / "target"
# tests/run names the Cargo profile that it built.
BUILT = TARGET / os.environ.get("EGOSENSE_TEST_PROFILE", "release")
BINARY = BUILT / "egosense"
EXAMPLES = BUILT / "examples"
PATIENCE = 300


def full_case(*values, **options):
    """A case of a parametrised test that only `--full` runs."""
    return pytest.param(*values, marks=pytest.mark.full, **options)


def run(*command, env=None, cwd=None, check=True, timeout=1800):
    environment = {**os.environ, "EGOSENSE_BACKEND": "cpu", **{key: str(value) for key, value in (env or {}).items()}}
    done = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=timeout)
    assert not check or done.returncode == 0, done.stderr[-4000:] + done.stdout[-2000:]
    return done


def cargo(command, *args, cwd=ROOT, env=None):
    """Builds without optimisation, apart from what is under test. It returns the target folder."""
    target = TARGET / "variants"
    env = {"CARGO_TARGET_DIR": target, "CARGO_PROFILE_DEV_DEBUG": "false", "CARGO_INCREMENTAL": "0", **(env or {})}
    run("cargo", command, "--locked", *args, cwd=cwd, env=env, timeout=3600)
    return target


def records(done, kind=None):
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    return [line for line in lines if kind in (None, line["type"])]


def egosense(*args, kind=None, under=(), **options):
    return records(run(*under, BINARY, *args, "--json", **options), kind)


def probe(*args, **options):
    return json.loads(run(EXAMPLES / "probe", *args, **options).stdout)


def refusal(*args, code, under=(), **options):
    """The one sentence with which a command fails."""
    options["env"] = {"EGOSENSE_LOG": "egosense=warn", **options.get("env", {})}
    done = run(*under, BINARY, *args, check=False, **{"timeout": PATIENCE, **options})
    assert (done.returncode, len(done.stderr.splitlines())) == (code, 1), done.stderr
    return done.stderr


def ffmpeg(*args):
    run("ffmpeg", "-v", "error", "-y", *args)


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "memory.sqlite")) as database:
        return database.execute(statement).fetchall()


def cosine(a, b):
    a, b = (np.asarray(x, dtype=float).ravel() for x in (a, b))
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def paste(background, photo, centre, width, angle=0):
    """`background` with `photo` over it, `width` pixels wide and turned clockwise by `angle` degrees."""
    below = background if isinstance(background, np.ndarray) else np.array(Image.open(background))
    above = np.array(Image.open(photo).convert("RGBA").reduce(2))
    middle = np.array(above.shape[1::-1]) / 2
    place = cv2.getRotationMatrix2D(tuple(middle), -angle, width / above.shape[1])
    place[:, 2] += np.array(centre) - middle
    layer = cv2.warpAffine(above, place, below.shape[1::-1])
    return (below * (1 - layer[..., 3:] / 255) + layer[..., :3]).clip(0, 255).astype(np.uint8)


def write_frames(folder, frames):
    """Saves the frames as numbered photos, which egosense reads as a video."""
    folder.mkdir(exist_ok=True)
    for index, frame in enumerate(frames):
        Image.fromarray(frame.clip(0, 255).astype(np.uint8)).save(folder / f"{index}.jpg", quality=92)
    return folder


def free_port():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


def wait_for(source, wanted):
    """The first item of a queue for which `wanted` holds."""
    deadline = time.monotonic() + PATIENCE
    while True:
        item = source.get(timeout=max(0, deadline - time.monotonic()))
        assert item is not None, "the process ended"
        if wanted(item):
            return item


def client(endpoint, **settings):
    settings |= {"mode": "client", "connect": {"endpoints": [endpoint]}, "scouting": {"multicast": {"enabled": False}}}
    return zenoh.open(zenoh.Config.from_json5(json.dumps(settings)))


class Process:
    """A program that prints JSON Lines until it is killed."""

    def __init__(self, *command, env=None, **options):
        env = {**os.environ, **(env or {})}
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env, **options)
        self.records = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self.records.put(json.loads(line))
        self.records.put(None)

    def next(self, kind, wanted=lambda _: True):
        return wait_for(self.records, lambda record: record["type"] == kind and wanted(record))

    def skip(self):
        """Passes over what it has printed so far."""
        for _ in range(self.records.qsize()):
            assert self.records.get() is not None, "the process ended"
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


class Running(Process):
    """`egosense run --json` on a loopback port of its own, or behind `router`."""

    def __init__(self, *args, name="robot", router=None, endpoint=None, under=(), **options):
        self.endpoint = router or endpoint or f"tcp/127.0.0.1:{free_port()}"
        place = ("--connect" if router else "--listen", self.endpoint)
        super().__init__(*under, BINARY, "run", *args, "--name", name, *place, "--backend", "cpu", "--json", **options)

    def ask(self, *args):
        return egosense("ask", *args, "--connect", self.endpoint)[0]

    def session(self):
        return client(self.endpoint)

    def ready(self):
        self.next("status", lambda status: status["ready"])
        return self

    def seen(self):
        """Waits until a keyframe is in memory."""
        self.next("status", lambda status: status["keyframes"])
        return self


class Router(Process):
    """Zenoh's own router, in a process of its own."""

    def __init__(self, endpoint=None, **settings):
        self.endpoint = endpoint or f"tcp/127.0.0.1:{free_port()}"
        settings |= {"mode": "router", "listen": {"endpoints": [self.endpoint]}}
        settings["scouting"] = {"multicast": {"enabled": False}}
        super().__init__(sys.executable, ROOT / "tests/tools/router.py", json.dumps(settings))
        self.next("listening")


def check_rust_client(program, runtime):
    """A build of examples/client.rs finds the built-in scene's ball, and prints five of its boxes."""
    printed = run(program, "Pick up the ball", runtime.endpoint).stdout.splitlines()
    assert "ball" in printed[0] and len(printed) == 6, printed


def placed(robot):
    """The cup, once it has a place in the map."""
    robot.seen().next("status", lambda _: "place" in robot.ask("Wash the cup")["objects"][0])
    return robot.ask("Wash the cup")["objects"][0]


@contextmanager
def serving(handler):
    """An HTTP server on loopback. It gives its port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def serve_rtsp(port, clip):
    # Debian's own Python, which has GStreamer's bindings.
    command = ["/usr/bin/python3", ROOT / "tests/tools/rtsp_server.py", str(port), clip]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert server.stdout.readline() == "listening\n"
    return server


def kill_after(process, seconds):
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    process.kill()
    process.wait()


def disk_of(size):
    """For `preexec_fn`: writing past `size` bytes of any file fails, as on a full disk."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    return limit


def metrics(port):
    """Each sample's value, by its name and its labels' values."""
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=PATIENCE) as response:
        families = text_string_to_metric_families(response.read().decode())
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def jpeg(picture, kind="JPEG"):
    file = io.BytesIO()
    Image.fromarray(np.asarray(picture)).save(file, kind, quality=92)
    return file.getvalue()


@contextmanager
def every(seconds, action):
    """Calls `action` with a count, at a camera's pace, for as long as the block lasts."""
    done = threading.Event()

    def repeat():
        for count in itertools.count():
            action(count)
            if done.wait(seconds):
                return

    with ThreadPoolExecutor() as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
    repeating.result()


def subscribe(session, topic, name="robot"):
    messages = queue.Queue()
    session.declare_subscriber(
        f"egosense/{name}/{topic}", lambda sample: messages.put(json.loads(bytes(sample.payload)))
    )
    return messages


def call(session, topic, payload, name="robot"):
    """A runtime's reply; or its words, if it refuses."""
    payload = payload if isinstance(payload, str | bytes | None) else json.dumps(payload)
    (reply,) = session.get(f"egosense/{name}/{topic}", payload=payload, timeout=PATIENCE)
    return json.loads(bytes(reply.ok.payload)) if reply.ok else reply.err.payload.to_string()
