"""Faults, on real processes. EGOSENSE_ROUNDS=100 repeats the random ones, and EGOSENSE_SEED varies them."""

import json
import os
import random
import resource
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest
from PIL import Image

from support import (
    BINARY,
    PATIENCE,
    Process,
    Running,
    call,
    disk_of,
    egosense,
    every,
    ffmpeg,
    free_port,
    jpeg,
    kill_after,
    metrics,
    records,
    refusal,
    run,
    serve_rtsp,
    wait_for,
    write_frames,
)

ROUNDS = int(os.environ.get("EGOSENSE_ROUNDS", 3))
H264 = ("-c:v", "libx264", "-pix_fmt", "yuv420p", "-preset", "ultrafast", "-threads", "1", "-g", "15", "-f", "mpegts")
SMALL = ("--model", "smolvlm2-256m")


@pytest.fixture
def chance():
    return random.Random(os.environ.get("EGOSENSE_SEED", "0"))


def stored(folder):
    with closing(sqlite3.connect(folder / "memory.sqlite")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return database.execute("SELECT count(*) FROM keyframes").fetchone()[0]


@pytest.fixture(scope="module")
def slides(coffee, cat, media):
    """Every frame is a new view, and soon most are known ones, which are saved as fast as they come."""
    photos = [np.array(Image.open(path).resize((320, 240))) for path in (cat, coffee)]
    return write_frames(media / "slides", photos + [photo[::-1] for photo in photos])


@pytest.mark.full
def test_a_kill_at_any_moment_loses_no_keyframe_that_was_counted_and_no_flushed_frame(slides, chance, tmp_path):
    (tmp_path / "recordings").mkdir()
    options = ("--loop", "--fps", "10", "--memory", tmp_path, "--record", tmp_path / "recordings", *SMALL)
    counted = 0
    for _ in range(ROUNDS):
        with Running(slides, *options) as runtime:
            first = runtime.next("status", lambda status: status["ready"])
            assert runtime.next("status")["keyframes"] >= counted
            counted = runtime.next("status", lambda status, first=first: status["keyframes"] > first["keyframes"])[
                "keyframes"
            ]
            kill_after(runtime.process, chance.uniform(0, 1.5))
        with Running(slides, *options) as early:
            early.next("status")
            kill_after(early.process, chance.uniform(0, 1))
    assert stored(tmp_path) >= counted
    assert egosense("ask", "Feed the cat", "--memory", tmp_path, *SMALL)[0]["status"] == "found"
    done = run(BINARY, "motion", *(tmp_path / "recordings").iterdir(), "--json", check=False)
    assert len(records(done, "summary")) >= ROUNDS and "damaged" not in done.stderr


def test_a_full_disk_is_reported_and_what_was_seen_meanwhile_is_saved_later(tour, tmp_path):
    with Running(tour, "--memory", tmp_path, preexec_fn=disk_of(60_000)) as runtime:
        runtime.next("status", lambda status: status["memory_fault"] and status["state"] == "ended")
        assert runtime.ask("Feed the cat")["status"] == "found"
        resource.prlimit(runtime.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        counted = runtime.skip().next("status", lambda status: not status["memory_fault"])["keyframes"]
    assert stored(tmp_path) == counted >= 2


@pytest.mark.full
def test_a_cache_outlasts_kills_a_full_disk_and_two_makers_at_once(pan, own_cache, chance):
    command, env = [BINARY, "motion", pan, "--json"], {**os.environ, **own_cache, "EGOSENSE_BACKEND": "cpu"}
    full = subprocess.run(command, env=env, preexec_fn=disk_of(1000), capture_output=True, text=True)
    assert full.returncode == 1 and "File too large" in full.stderr
    for _ in range(3 * ROUNDS):
        run("rm", "-rf", own_cache["EGOSENSE_CACHE"] / "graphs")
        process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        next(line for line in process.stderr if "compiling" in line)
        kill_after(process, chance.uniform(0, 0.03))
        with ThreadPoolExecutor() as pool:
            both = list(pool.map(lambda _: egosense("motion", pan, env=own_cache)[-1], range(2)))
        assert both[0] == both[1] and both[0]["camera"]["direction"] == "right"


def test_a_stalled_camera_is_reported_and_memory_answers_meanwhile(pan, tmp_path):
    port = free_port()
    ffmpeg("-stream_loop", "99", "-i", pan, "-g", "15", "-bf", "0", "-preset", "ultrafast", tmp_path / "long.mp4")
    server = serve_rtsp(port, tmp_path / "long.mp4")
    try:
        with Running(f"rtsp://me:hunter2@127.0.0.1:{port}/live", stderr=subprocess.PIPE) as runtime:
            runtime.seen()
            server.send_signal(signal.SIGSTOP)
            down = runtime.next("status", lambda status: status["state"] == "reconnecting")
            (cup,) = runtime.ask("Wash the cup")["objects"]
            assert cup["in_view"] is None
            server.send_signal(signal.SIGCONT)
            runtime.skip().next("motion", lambda motion: motion["camera"]["direction"] == "right")
        assert "hunter2" not in json.dumps(down) + runtime.process.stderr.read()
    finally:
        server.kill()


def test_cameras_that_are_down_or_cut_short_take_no_other_with_them(pan, tmp_path):
    port, clip, cut = free_port(), tmp_path / "long.mp4", tmp_path / "cut.mkv"
    ffmpeg("-stream_loop", "29", "-i", pan, "-g", "15", "-bf", "0", "-preset", "ultrafast", clip)
    ffmpeg("-i", pan, "-g", "5", cut)
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    sources = {"a": pan, "b": f"rtsp://127.0.0.1:{port}/live", "c": "/dev/video99", "d": cut}
    with Running(*(f"--camera={label}={source}" for label, source in sources.items()), *SMALL) as runtime:
        for label, state, cause in [
            ("b", "reconnecting", "rtsp"),
            ("c", "reconnecting", "exist"),
            ("d", "ended", "cut"),
        ]:
            down = runtime.next("status", lambda one, name=f"robot-{label}": one["name"] == name and one["fault"])
            assert down["state"] == state and cause in down["fault"]
        assert runtime.ask("Wash the cup", "--name", "robot-a")["status"] == "found"
        server = serve_rtsp(port, clip)
        try:
            runtime.next("motion", lambda one: one["name"] == "robot-b" and one["camera"]["direction"] == "right")
        finally:
            server.kill()


@contextmanager
def sending(port, pattern):
    """A camera that serves one of ffmpeg's patterns over TCP, to one client."""
    address = f"tcp://127.0.0.1:{port}?listen=1"
    with Process("ffmpeg", "-v", "error", "-nostdin", "-re", "-f", "lavfi", "-i", pattern, *H264, address):
        yield


def test_a_pipelines_sender_may_start_late_come_back_freeze_and_go_black():
    port, web = free_port(), free_port()
    source = f"gst:tcpclientsrc host=127.0.0.1 port={port}"
    assert "failed" in refusal("run", source, "--listen", f"tcp/127.0.0.1:{free_port()}", code=2)
    assert "nonesuch" in refusal("run", "gst:nonesuch", "--wait-for-source", "--listen", "tcp/127.0.0.1:0", code=2)
    with Running(source, "--wait-for-source", "--web", str(web), *SMALL) as runtime:
        for pattern, words in [("testsrc", None), ("smptebars", "is frozen"), ("color", "only black")]:
            runtime.next("status", lambda status: status["state"] == "reconnecting")
            with sending(port, pattern):
                status = runtime.next("status", lambda status: status["state"] == "running")
                if words:
                    status = runtime.next("status", lambda status: status["fault"])
                    assert metrics(web)["egosense_source_fault", "robot"] == 1
                assert status["state"] == "running" and (words in status["fault"] if words else not status["fault"])


@pytest.mark.parametrize("command", ["run", "stream"])
def test_output_that_cannot_be_written_is_an_error_unless_its_reader_has_left(command):
    words = [BINARY, command, "--listen", f"tcp/127.0.0.1:{free_port()}", "--json", *SMALL]
    with open("/dev/full", "w") as full:
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True, timeout=PATIENCE)
    assert done.returncode == 1 and "standard output: No space left" in done.stderr
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.wait(PATIENCE) == 0


def test_a_corrupt_stretch_and_a_change_of_resolution(pan, chance, tmp_path):
    ffmpeg("-i", pan, "-g", "10", "-bf", "0", tmp_path / "a.ts")
    ffmpeg("-i", pan, "-vf", "reverse,scale=640:360,setsar=1", "-bf", "0", "-output_ts_offset", "2", tmp_path / "b.ts")
    for _ in range(ROUNDS):
        data = bytearray((tmp_path / "a.ts").read_bytes())
        start = chance.randrange(len(data) // 3, len(data) // 2)
        data[start : start + 3000] = chance.randbytes(3000)
        (tmp_path / "both.ts").write_bytes(data + (tmp_path / "b.ts").read_bytes())
        motions = egosense("motion", tmp_path / "both.ts", kind="motion")
        ways = [motion["camera"]["direction"] for motion in motions]
        assert ways[1:10] + ways[-70:-62] == ["right"] * 17 and ways[-55:] == ["left"] * 55
        assert all(np.diff([motion["t"] for motion in motions]) > 0)


def test_a_cameras_clock_that_jumps_changes_neither_time_nor_speed(coffee):
    photo = np.array(Image.open(coffee))

    def send(count):
        t = 5000 + count / 10 + [0, 86400, -3600][count // 12 % 3]
        session.put("eye", jpeg(photo[:300, 2 * (count % 100) :][:, :360]), attachment=json.dumps({"t": t}))

    with Running("zenoh:eye", *SMALL) as runtime:
        runtime.next("status", lambda status: status["ready"])
        with runtime.session() as session, every(0.1, send):
            motions = [runtime.next("motion") for _ in range(40)]
    assert all(0 < step < 60 for step in np.diff([motion["t"] for motion in motions]))
    speeds = [motion["camera"]["velocity"][0] for motion in motions if motion["camera"]["direction"] != "unknown"]
    assert len(speeds) > 25 and speeds == pytest.approx([20 / 360] * len(speeds), abs=0.02)


@pytest.fixture(scope="module")
def runtime():
    with Running("demo:", "--loop", *SMALL) as running:
        yield running.seen()


def test_a_subscriber_that_never_reads_holds_nothing_back(runtime):
    with Process(BINARY, "echo", "--connect", runtime.endpoint, "--json") as stuck, runtime.session() as session:
        stuck.next("motion")
        stuck.process.send_signal(signal.SIGSTOP)
        # Enough to fill its socket many times over.
        for _ in range(300):
            session.put("egosense/robot/event", bytes(100_000))
        assert call(session, "query", "Pick up the ball")["status"] == "found"
        frames = [runtime.skip().next("motion")["frame"]] + [runtime.next("motion")["frame"] for _ in range(150)]
    assert np.median(np.diff(frames)) == 1


def test_of_a_hundred_queries_at_once_the_excess_is_told_busy_first_and_motion_goes_on(runtime):
    with runtime.session() as session:
        before = runtime.skip().next("motion")["frame"]
        asked = [
            session.get("egosense/robot/query", payload=f"Fetch ball number {n}", timeout=PATIENCE) for n in range(100)
        ]
        answers = [json.loads(bytes(replies.recv().ok.payload)) for replies in asked]
    busy, served = ([one for one in answers if (one["status"] == "busy") == wanted] for wanted in (True, False))
    assert 16 <= len(served) < 25 and max(one["latency_ms"] for one in busy) < min(one["latency_ms"] for one in served)
    during = [record["frame"] for record in list(runtime.records.queue) if record["type"] == "motion"]
    # A fast machine answers them all within a few frames.
    last, frames = max([before + 15, *during]), [before]
    while frames[-1] < last:
        frames.append(runtime.next("motion")["frame"])
    assert len(frames[1:]) > 0.8 * (last - before)


def test_a_query_whose_client_left_is_cancelled():
    # With no camera yet, a query waits for a first frame.
    with Running("zenoh:nobody", *SMALL) as runtime:
        runtime.next("status")
        with Process(BINARY, "ask", "Fetch the ball", "--connect", runtime.endpoint, "--json"):
            runtime.next("status", lambda status: status["waiting"] == 1)
        record = wait_for(runtime.records, lambda record: record["type"] == "answer" or not record["waiting"])
        assert (record["type"], record.get("cancelled")) == ("status", 1)
