"""The workload that every implementation is given: a video, its frames, and tasks."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import cv2
import numpy as np

Array = np.typing.NDArray[Any]
WIDTH, HEIGHT = 1280, 720
FPS = 30
TASKS = [
    "I need something to drink from",
    "Feed the cat",
    "Find something to ride to work on",
    "Get what I need to stir the coffee",
    "Get what I need to clean the floor",
]
# A peer's prompt. It asks for less than egosense gives: no box, and no time.
PROMPT = "Task: {}\nWhich object in the video does the task need? Answer with its name."
REPLY_TOKENS = 8


def time_call(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def ffmpeg(*arguments: str | Path) -> None:
    subprocess.run(["ffmpeg", "-v", "error", "-y", *arguments], check=True)


def make_stream(path: Path, seconds: int) -> None:
    """Writes a slow pan along scikit-image's sample photos, side by side."""
    from skimage import data

    photos = [data.coffee(), data.stereo_motorcycle()[0], data.chelsea(), data.astronaut(), data.rocket()]
    strip = np.hstack([cv2.resize(photo, (WIDTH, HEIGHT)) for photo in photos * 2])[..., ::-1]
    cv2.imwrite(str(path.with_suffix(".bmp")), strip)
    window = f"loop=-1:1,setpts=N/{FPS}/TB,crop={WIDTH}:{HEIGHT}:6*n:0"
    arguments = ["-r", str(FPS), "-t", str(seconds), "-preset", "ultrafast"]
    ffmpeg("-i", path.with_suffix(".bmp"), "-vf", f"format=yuv420p,{window}", *arguments, path)


def raw_frames(video: Path, path: Path, count: int) -> Array:
    """The first frames at 720p in I420, as a camera gives them. They are also written to `path`."""
    ffmpeg(
        "-i", video, "-frames:v", str(count), "-s", f"{WIDTH}x{HEIGHT}", "-pix_fmt", "yuv420p", "-f", "rawvideo", path
    )
    return np.fromfile(path, np.uint8).reshape(-1, HEIGHT * 3 // 2, WIDTH)


def sample_frames(video: Path, count: int, size: int) -> Array:
    """RGB frames sampled evenly through the video, and resized to the Video-LLM's input size."""
    capture = cv2.VideoCapture(str(video))
    frames = []
    for number in np.linspace(0, capture.get(cv2.CAP_PROP_FRAME_COUNT) - 1, count):
        capture.set(cv2.CAP_PROP_POS_FRAMES, int(number))
        frames.append(cv2.resize(capture.read()[1], (size, size), interpolation=cv2.INTER_AREA)[..., ::-1])
    return np.stack(frames)
