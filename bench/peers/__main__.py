"""Runs egosense and its peers in turn, and prints the medians. docs/performance.md has the method."""

import argparse
import json
import os
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import torch
import transformers
from huggingface_hub import hf_hub_download

from dis_motion import estimate_motion

from .convert import convert
from .driver import GENERATED_TOKENS, PROMPT_TOKENS, Driver
from .llama import Llama
from .plot import plot
from .pytorch import PyTorch, Step, detector, machine_limits
from .roofline import utilisation
from .workload import HEIGHT, TASKS, WIDTH, Array, ffmpeg, make_stream, raw_frames, sample_frames, time_call

ROOT = Path(__file__).resolve().parents[2]
BUILD_FOLDER = ROOT / "target" / os.environ.get("EGOSENSE_TEST_PROFILE", "release")
JOBS = ["motion", "vision", "decoder", "tasks", "kernels"]
THREADS = len(os.sched_getaffinity(0))
# The samples in seconds, keyed by job, implementation and setting.
Times = defaultdict[tuple[str, str, str], list[float]]
MOTION = "frame to motion"
DETECT = "detect a keyframe"
ENCODE = "encode a keyframe"
QUERY = "task on a stream"
PREFILL = "prompt of 256 tokens"
GENERATE = "each token written"
# The jobs that are also stages of `egosense bench`.
STAGES = {DETECT: "detect", ENCODE: "encode", PREFILL: "first token", GENERATE: "next token"}


def dis_step(preset: int) -> Step:
    """OpenCV's DIS optical flow on the luma plane at a quarter of its size, with the baseline's camera fit."""
    flow = cv2.DISOpticalFlow.create(preset)
    previous: Array | None = None

    def step(i420: Array) -> None:
        nonlocal previous
        current = cv2.resize(i420[:HEIGHT], None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
        estimate_motion(flow, current if previous is None else previous, current)
        previous = current

    return step


def time_frames(step: Step, frames: Array) -> list[float]:
    return [time_call(partial(step, frame)) for frame in frames]


def time_motion(args: argparse.Namespace, ours: Driver, pytorch: PyTorch, times: Times) -> None:
    """Times I420 to motion. The first two frames of each turn are the warm-up."""
    file = args.work / "frames.yuv"
    frames = raw_frames(args.video, file, 30)
    steps = {
        ("PyTorch, same layers", "eager"): pytorch.same_layers(compiled=False),
        ("PyTorch, whole encoder", "eager"): pytorch.whole_encoder(),
        ("OpenCV DIS, medium", "320 pixels"): dis_step(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM),
        ("OpenCV DIS, ultrafast", "320 pixels"): dis_step(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST),
    }
    if not args.quick:
        steps["PyTorch, same layers", "compiled"] = pytorch.same_layers(compiled=True)
    for _ in range(args.rounds):
        times[MOTION, "egosense", "1 thread"] += ours.run("motion", file=file, width=WIDTH, height=HEIGHT)[2:]
        for (name, setting), step in steps.items():
            for threads in sorted({1, THREADS}):
                torch.set_num_threads(threads)
                cv2.setNumThreads(threads)
                # The whole encoder is slow, so it gets fewer frames.
                chosen = frames[:6] if "whole" in name else frames
                times[MOTION, name, f"{setting}, threads: {threads}"] += time_frames(step, chosen)[2:]


def time_vision(args: argparse.Namespace, ours: Driver, pytorch: PyTorch, times: Times) -> None:
    """Times I420 to boxes, and I420 to tokens. The first frame of each turn is the warm-up."""
    file = args.work / "keyframes.yuv"
    frames = raw_frames(args.video, file, 2 if args.quick else 4)
    steps = {DETECT: detector(), ENCODE: pytorch.encoder()}
    for _ in range(args.rounds):
        for job, step in steps.items():
            times[job, "egosense", "8 bits"] += ours.run(STAGES[job], file=file, width=WIDTH, height=HEIGHT)[1:]
            times[job, "PyTorch", "bf16, eager"] += time_frames(step, frames)[1:]


def time_decoders(args: argparse.Namespace, ours: Driver, llama: Llama, times: Times) -> str:
    """Times prefill and token generation, and returns llama.cpp's build."""
    for _ in range(args.rounds):
        first_token, *next_tokens = ours.run("decoder")
        theirs = llama.bench(PROMPT_TOKENS, GENERATED_TOKENS)
        times[PREFILL, "egosense", "8 bits"].append(first_token)
        times[GENERATE, "egosense", "8 bits"].append(sum(next_tokens) / len(next_tokens))
        times[PREFILL, "llama.cpp", "Q8_0"].append(PROMPT_TOKENS / theirs.prefill_tokens_per_second)
        times[GENERATE, "llama.cpp", "Q8_0"].append(1 / theirs.tokens_per_second)
    return theirs.build


def time_queries(
    args: argparse.Namespace, ours: Driver, pytorch: PyTorch, llama: Llama, times: Times
) -> dict[str, Any]:
    """Times tasks. A peer's first two prefill the frames. The later ones reuse the KV cache, and are listed apart."""
    frames = sample_frames(args.video, args.frames, 512)
    ingestion = ours.run("watch", video=args.video)
    replies = defaultdict[str, list[str]](list)
    kv_cache: Any = None
    prompt_tokens = 0

    def ask(name: str, setting: str, answer: Callable[[], str]) -> None:
        implementation = name.split(",")[0]
        elapsed = time_call(lambda: replies[implementation].append(answer()))
        times[QUERY, name, setting].append(elapsed)

    def from_pytorch(task: str, cached: bool) -> str:
        nonlocal kv_cache
        if not cached:
            kv_cache = pytorch.prefill(frames)
        return pytorch.answer(kv_cache, task)

    def from_llama(task: str, cached: bool) -> str:
        nonlocal prompt_tokens
        reply, prompt_tokens = llama.answer(frames, task, cached)
        return reply

    def from_egosense(task: str) -> str:
        return str(ours.run("ask", text=task)["text"])

    with llama.serving(args.work / "llama.log"):
        # Warm up both peers.
        pytorch.answer(pytorch.prefill(frames[:1]), TASKS[0])
        llama.answer(frames[:1], TASKS[0], cached=False)
        for index, task in enumerate(TASKS):
            cached = index > 1
            suffix = ", frames cached" if cached else ""
            ask("egosense", "", partial(from_egosense, task))
            ask(f"transformers{suffix}", str(pytorch.dtype), partial(from_pytorch, task, cached))
            ask(f"llama.cpp{suffix}", "Q8_0", partial(from_llama, task, cached))
    times[QUERY, "egosense, with ingestion", ""].append(ingestion["seconds"] + times[QUERY, "egosense", ""][0])
    return {"keyframes": ingestion["keyframes"], "llama.cpp's prompt tokens": prompt_tokens, "replies": replies}


def time_growth(args: argparse.Namespace, ours: Driver) -> dict[int, float]:
    """Maps the number of keyframes in memory to the median task's seconds, at one view a second and at ten."""
    medians = {}
    for rate in (1, 10):
        folder = args.work / f"views at {rate}"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        # Each view is rotated, so that none is merged with another.
        filters = f"fps={rate},scale=480:-2,rotate=n*2.4"
        ffmpeg("-i", args.video, "-vf", filters, "-frames:v", str(args.views * rate), folder / "%d.jpg")
        keyframes = ours.run("watch", video=folder)["keyframes"]
        samples = [time_call(partial(ours.run, "ask", text=task)) for task in TASKS * 3]
        # The first pass over the tasks is the warm-up.
        medians[keyframes] = median(samples[len(TASKS) :])
    return medians


def fastest_rows(times: Times) -> list[dict[str, Any]]:
    """One row for each job and implementation, with the setting whose median is lowest."""
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for (job, name, setting), samples in sorted(times.items(), key=lambda item: median(item[1])):
        row = {"job": job, "name": name, "setting": setting, "samples": len(samples), "seconds": median(samples)}
        rows.setdefault((job, name), row)
    return sorted(rows.values(), key=lambda row: [MOTION, DETECT, ENCODE, QUERY, PREFILL, GENERATE].index(row["job"]))


def job_names(text: str) -> set[str]:
    names = set(text.split(","))
    if unknown := names.difference(JOBS):
        raise argparse.ArgumentTypeError(f"no job is named {min(unknown)!r}; there are {', '.join(JOBS)}")
    return names


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the converted weights, peers.json and peers.svg")
    parser.add_argument("--jobs", type=job_names, default=set(JOBS), help=f"some of {','.join(JOBS)} [default: all]")
    parser.add_argument(
        "--llama", type=Path, help="the folder with llama-bench and llama-server [default: bench/build-llama's]"
    )
    parser.add_argument("--duration", type=int, default=30, help="seconds of `egosense bench`, which ends every run")
    parser.add_argument("--video", type=Path, help="the stream [default: 60 s that pan along sample photos]")
    parser.add_argument("--model", default="smolvlm2-500m", choices=["smolvlm2-500m", "smolvlm2-256m"])
    parser.add_argument("--frames", type=int, default=8, help="frames of the stream that a peer answers from")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--views", type=int, default=0, help="also time tasks on this many views, and on ten times that"
    )
    parser.add_argument(
        "--quick", action="store_true", help="no torch.compile, and a 1 s stream: it only shows that all runs"
    )
    return parser.parse_args()


def open_llama(args: argparse.Namespace, pytorch: PyTorch) -> Llama:
    programs = args.llama or Path(subprocess.check_output(ROOT / "bench/build-llama", text=True).strip())
    weights = Path(hf_hub_download(pytorch.manifest["repository"], "model.safetensors", local_files_only=True)).parent
    return Llama(programs, convert(weights, args.work), THREADS)


def print_result(result: dict[str, Any]) -> None:
    ours = {row["job"]: row["seconds"] for row in result["rows"] if row["name"] == "egosense"}
    for row in result["rows"]:
        time = f"{1e3 * row['seconds']:>10.1f} ms{row['seconds'] / ours[row['job']]:>8.2f} times ours"
        print(f"{row['job']:<22}{row['name']:<30}{time}, of {row['samples']:<4}{row['setting']}")
    for kernel in result["kernels"]:
        bandwidth = kernel["bytes"] / kernel["seconds"] / result["limits"]["bytes"]
        speedup = kernel["plain"] / kernel["seconds"]
        print(f"{kernel['name']:<32}{speedup:>6.1f} times its reference; {bandwidth:.0%} of bandwidth")
    print("limits, in 10^9 a second:", {name: round(limit / 1e9, 1) for name, limit in result["limits"].items()})
    times = {row["stage"]: row["p50_ms"] for row in result["bench"]["stages"]}
    for stage, (share, limit) in result["shares"].items():
        alone = f"; alone, {result['shares alone'][stage].share:.0%}" if stage in result["shares alone"] else ""
        print(f"{stage:<14}{times[stage]:>8.1f} ms in the runtime, {share:>4.0%} of the limit on {limit}{alone}")


def main() -> None:
    args = parse_arguments()
    times = Times(list)
    args.work = args.work / args.model
    args.work.mkdir(parents=True, exist_ok=True)
    if not args.video:
        args.video = args.work / "stream.mp4"
        make_stream(args.video, 60 if ("tasks" in args.jobs or args.views) and not args.quick else 1)
    torch.set_grad_enabled(False)
    pytorch = PyTorch(args.model)
    llama = open_llama(args, pytorch) if args.jobs & {"decoder", "tasks"} else None
    # Measured before the driver starts, as that keeps the cores busy while it loads.
    machine = machine_limits()
    ours = Driver(BUILD_FOLDER / "examples/driver", args.model)
    versions = {"OpenCV": cv2.__version__, "PyTorch": torch.__version__, "transformers": transformers.__version__}
    result: dict[str, Any] = {"v": 1, "versions": versions, "limits": machine}

    if "motion" in args.jobs:
        time_motion(args, ours, pytorch, times)
    if "vision" in args.jobs:
        time_vision(args, ours, pytorch, times)
    if llama and "decoder" in args.jobs:
        versions["llama.cpp"] = time_decoders(args, ours, llama, times)
    if llama and "tasks" in args.jobs:
        result |= time_queries(args, ours, pytorch, llama, times)
    rows = fastest_rows(times)
    alone = {STAGES[row["job"]]: row["seconds"] for row in rows if row["job"] in STAGES and row["name"] == "egosense"}
    result |= {
        "rows": rows,
        "shares alone": utilisation(alone, pytorch.model.config, machine),
        "kernels": ours.run("kernels") if "kernels" in args.jobs else [],
        "growth": time_growth(args, ours) if args.views else {},
    }
    ours.close()
    (args.work / "peers.json").write_text(json.dumps(result, indent=1))
    (args.work / "peers.svg").write_text(plot(rows))

    command: list[Any] = [BUILD_FOLDER / "egosense", "bench", "--json", "--backend", "cpu", "--model", args.model]
    report = json.loads(subprocess.check_output([*command, "--duration", "1" if args.quick else str(args.duration)]))
    running = {row["stage"]: row["p50_ms"] / 1e3 for row in report["stages"]}
    result |= {"bench": report, "shares": utilisation(running, pytorch.model.config, machine)}
    (args.work / "peers.json").write_text(json.dumps(result, indent=1))
    print_result(result)


if __name__ == "__main__":
    main()
