"""A soak test: runs egosense under queries and reconnects, and fails if its resource use or latency grows.

target/venv/bin/python bench/soak.py [MINUTES] [--egosense PROGRAM]
"""

import argparse
import itertools
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

from PIL import Image
from skimage import data as photos

ROOT = Path(__file__).resolve().parents[1]
QUERIES = ["Feed the cat", "Get me something to drink", "Which way did the camera go?", "Where did I last see the cup?"]
QUERIES += ["Bring me the umbrella", "What is next to the spoon?", "Hand me the sppon", "Is there a flag?"]
QUERY_INTERVAL_S = 5
RECONNECT_INTERVAL_S = 60
FPS = 15
# The highest allowed ratio of the last quarter's median to the second's. The first quarter is the warm-up.
MAX_GROWTH = {"memory_mb": 1.05, "threads": 1.1, "files": 1.1, "motion_ms": 1.25, "query_ms": 1.5}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def make_clip(folder: Path) -> Path:
    """Writes a clip that rests on each photo for eight seconds, and pans to the next in one."""
    strip = Image.new("RGB", (640 * 5, 360))
    for index, photo in enumerate([photos.chelsea(), photos.coffee(), photos.astronaut(), photos.rocket()] * 2):
        strip.paste(Image.fromarray(photo).resize((640, 360)), (640 * index, 0))
    strip.save(folder / "strip.png")
    view = "crop=640:360:640*mod(floor(t/9)+max(mod(t\\,9)-8\\,0)\\,4):0,format=yuv420p"
    source = [
        "-loop",
        "1",
        "-framerate",
        str(FPS),
        "-i",
        str(folder / "strip.png"),
        "-t",
        str(2 * RECONNECT_INTERVAL_S),
    ]
    encoding = ["-vf", view, "-g", "15", "-bf", "0", "-preset", "ultrafast", str(folder / "clip.mp4")]
    subprocess.run(["ffmpeg", "-v", "error", *source, *encoding], check=True)
    return folder / "clip.mp4"


def start_rtsp_server(port: int, clip: Path) -> subprocess.Popen[str]:
    command = ["/usr/bin/python3", str(ROOT / "tests/tools/rtsp_server.py"), str(port), str(clip)]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert server.stdout and server.stdout.readline()
    return server


def resource_use(pid: int) -> dict[str, float]:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return {"memory_mb": int(status["VmRSS"].split()[0]) / 1e3, "threads": int(status["Threads"]), "files": files}


def soak(egosense: Path, minutes: float, folder: Path) -> tuple[list[dict[str, float]], list[float]]:
    """Returns a sample for each query, and the seconds from each restart of the camera to the next motion message."""
    clip = make_clip(folder)
    camera_port = free_port()
    web_port = free_port()
    endpoint = f"tcp/127.0.0.1:{free_port()}"
    server = start_rtsp_server(camera_port, clip)
    options = ["--listen", endpoint, "--web", str(web_port), "--memory", str(folder), "--memory-budget", "8", "--json"]
    runtime = subprocess.Popen(
        [egosense, "run", f"rtsp://127.0.0.1:{camera_port}/live", *options], stdout=subprocess.PIPE
    )
    latencies: list[float] = []
    has_motion = threading.Event()
    is_down = threading.Event()

    def read_messages() -> None:
        for record in map(json.loads, runtime.stdout or ()):
            if record["type"] == "motion":
                latencies.append(record["latency_ms"])
                has_motion.set()
            elif record["type"] == "status" and record["state"] == "reconnecting":
                is_down.set()

    threading.Thread(target=read_messages, daemon=True).start()
    opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    samples: list[dict[str, float]] = []
    recovery_times: list[float] = []
    try:
        assert has_motion.wait(60)
        start = time.monotonic()
        for count, query in enumerate(itertools.cycle(QUERIES), 1):
            time.sleep(max(0, start + count * QUERY_INTERVAL_S - time.monotonic()))
            if time.monotonic() > start + 60 * minutes:
                break
            asked = subprocess.run([egosense, "ask", query, "--connect", endpoint, "--json"], stdout=subprocess.PIPE)
            asked.check_returncode()
            opener_without_proxy.open(f"http://127.0.0.1:{web_port}/cameras/0/picture").read()
            samples.append(resource_use(runtime.pid) | {"query_ms": json.loads(asked.stdout)["latency_ms"]})
            samples[-1]["motion_ms"] = statistics.median(latencies[-FPS * QUERY_INTERVAL_S :])
            if count * QUERY_INTERVAL_S % RECONNECT_INTERVAL_S == 0:
                print(f"{(time.monotonic() - start) / 60:.0f} min: {samples[-1]}", file=sys.stderr)
                is_down.clear()
                server.kill()
                server.wait()
                assert is_down.wait(60)
                has_motion.clear()
                server = start_rtsp_server(camera_port, clip)
                restarted_at = time.monotonic()
                assert has_motion.wait(60)
                recovery_times.append(time.monotonic() - restarted_at)
    finally:
        server.kill()
        runtime.kill()
    return samples, recovery_times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", type=float, nargs="?", default=60)
    parser.add_argument("--egosense", type=Path, default=ROOT / "target/release/egosense")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        samples, recovery_times = soak(args.egosense, args.minutes, Path(folder))
    quarter = len(samples) // 4
    faults = []
    for name, max_growth in MAX_GROWTH.items():
        early = statistics.median(sample[name] for sample in samples[quarter : 2 * quarter])
        late = statistics.median(sample[name] for sample in samples[-quarter:])
        print(f"{name:<10}{early:9.1f}{late:9.1f}")
        if late > max_growth * early:
            faults.append(f"{name} grew")
    slowest = max(recovery_times, default=0.0)
    print(f"{len(samples)} queries; {len(recovery_times)} reconnects, the slowest in {slowest:.1f} s")
    if not recovery_times:
        faults.append("no reconnect was measured; run it for longer")
    if slowest > 5:
        faults.append("a reconnect took over 5 s")
    sys.exit("; ".join(faults) or None)


if __name__ == "__main__":
    main()
