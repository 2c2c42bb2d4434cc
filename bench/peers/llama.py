"""llama.cpp: its own benchmark for the decoder, and its server on loopback for queries."""

import base64
import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2

from .workload import PROMPT, REPLY_TOKENS, Array


class BenchResult(NamedTuple):
    prefill_tokens_per_second: float
    tokens_per_second: float
    build: str


class Llama:
    def __init__(self, programs: Path, files: tuple[Path, Path], threads: int) -> None:
        self.programs = programs
        self.decoder, self.encoder = files
        self.threads = str(threads)
        self.port = 0
        self.media_marker = ""

    def bench(self, prompt_tokens: int, generated_tokens: int) -> BenchResult:
        """Runs `llama-bench` with and without flash attention, and keeps the faster rates."""
        command: list[Any] = [self.programs / "llama-bench", "-m", self.decoder, "-t", self.threads, "-fa", "0,1"]

        def run(sizes: str) -> Any:
            done = subprocess.run([*command, *sizes.split(), "-r", "1", "-o", "json"], capture_output=True, check=True)
            return json.loads(done.stdout)

        prefill = run(f"-p {prompt_tokens} -n 0")
        generation = run(f"-p 0 -n {generated_tokens} -d {prompt_tokens}")
        return BenchResult(
            prefill_tokens_per_second=max(row["avg_ts"] for row in prefill),
            tokens_per_second=max(row["avg_ts"] for row in generation),
            build=generation[0]["build_commit"],
        )

    def _call(self, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}/{path}", data, {"Content-Type": "application/json"}
        )
        with opener_without_proxy.open(request, timeout=3600) as response:
            return json.load(response)

    def _wait_until_ready(self, server: subprocess.Popen[bytes], log: Path) -> None:
        while not self.media_marker:
            try:
                self.media_marker = self._call("props").get("media_marker", "<__media__>")
            except OSError:
                if server.poll() is not None:
                    raise SystemExit(f"llama-server ended with {server.returncode}; see {log}") from None
                time.sleep(0.2)

    @contextmanager
    def serving(self, log: Path) -> Iterator[None]:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        command: list[Any] = [self.programs / "llama-server", "-m", self.decoder, "--mmproj", self.encoder]
        command += ["-t", self.threads, "--host", "127.0.0.1", "--port", str(self.port)]
        command += "-c 8192 -np 1 --cache-ram 0 --chat-template chatml".split()
        with log.open("w") as log_file, subprocess.Popen(command, stdout=log_file, stderr=log_file) as server:
            try:
                self._wait_until_ready(server, log)
                yield
            finally:
                server.kill()

    def answer(self, frames: Array, task: str, cached: bool) -> tuple[str, int]:
        """Returns the reply and the prompt's length in tokens. With `cached` it reuses the frames' KV cache."""
        pictures = [base64.b64encode(cv2.imencode(".bmp", frame[..., ::-1])[1].tobytes()).decode() for frame in frames]
        text = f"<|im_start|>User:{self.media_marker * len(frames)}{PROMPT.format(task)}<end_of_utterance>\nAssistant:"
        body = {"n_predict": REPLY_TOKENS, "temperature": 0, "cache_prompt": cached}
        reply = self._call("completion", body | {"prompt": {"prompt_string": text, "multimodal_data": pictures}})
        return reply["content"].strip(), reply["tokens_evaluated"]
