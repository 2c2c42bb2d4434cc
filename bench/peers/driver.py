"""Runs egosense's jobs in a bench/driver.rs process."""

import json
import subprocess
from pathlib import Path
from typing import Any

# As in src/bench/decoder.rs.
PROMPT_TOKENS = 256
GENERATED_TOKENS = 32


class Driver:
    def __init__(self, program: Path, model: str) -> None:
        command: list[Any] = [program, "--model", model, "--backend", "cpu"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def run(self, job: str, **fields: object) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps({"job": job} | fields, default=str), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"the driver failed at {job}")
        return json.loads(line)

    def close(self) -> None:
        self.process.communicate()
