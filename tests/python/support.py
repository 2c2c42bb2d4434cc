"""Starts the product, and waits on it."""

import json
import os
import queue
import socket
import subprocess
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / "target"
BINARY = TARGET / "release/egosense"
EXAMPLES = TARGET / "release/examples"
PATIENCE = 300


def run(*command, env=None, cwd=None, check=True, timeout=1800):
    environment = {**os.environ, "EGOSENSE_BACKEND": "cpu", **{key: str(value) for key, value in (env or {}).items()}}
    done = subprocess.run(command, env=environment, cwd=cwd, capture_output=True, text=True, timeout=timeout)
    assert not check or done.returncode == 0, done.stderr[-4000:] + done.stdout[-2000:]
    return done


def records(done, kind=None):
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    return [line for line in lines if kind in (None, line["type"])]


def egosense(*args, kind=None, **options):
    return records(run(BINARY, *args, "--json", **options), kind)


def probe(*args, **options):
    return json.loads(run(EXAMPLES / "probe", *args, **options).stdout)


def refusal(*args, code, **options):
    """The one sentence with which a command fails."""
    options["env"] = {"EGOSENSE_LOG": "warn", **options.get("env", {})}
    done = run(BINARY, *args, check=False, **{"timeout": PATIENCE, **options})
    assert (done.returncode, len(done.stderr.splitlines())) == (code, 1), done.stderr
    return done.stderr


def ffmpeg(*args):
    run("ffmpeg", "-v", "error", "-y", *args)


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


class Running:
    """`egosense run --json` on a loopback port of its own."""

    def __init__(self, *args, name="robot"):
        self.endpoint = f"tcp/127.0.0.1:{free_port()}"
        command = [BINARY, "run", *args, "--name", name, "--listen", self.endpoint, "--backend", "cpu", "--json"]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.records = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self.records.put(json.loads(line))
        self.records.put(None)

    def next(self, kind, wanted=lambda _: True):
        return wait_for(self.records, lambda record: record["type"] == kind and wanted(record))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
