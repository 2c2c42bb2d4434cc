"""Scores OpenCV's DIS flow with a RANSAC camera fit on a folder that `egosense eval motion` scores."""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# Frames are scaled to this width, and the flow is sampled at every STRIDE pixels.
WIDTH = 320
STRIDE = 4
# In pixels a frame: the least speed that counts as motion, and the least that sets a mover apart from the camera's fit.
MIN_SPEED = 0.2
MIN_RESIDUAL = 0.5
# A blob of fewer flow samples is not a mover.
MIN_BLOB_SIZE = 12
PRESETS = {"medium": cv2.DISOPTICAL_FLOW_PRESET_MEDIUM, "ultrafast": cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST}
# The names of each motion component's negative and positive directions.
DIRECTIONS = [("left", "right"), ("up", "down"), ("backward", "forward"), ("anticlockwise", "clockwise")]


def read_frames(path: Path) -> Iterator[Array]:
    """Yields the frames of a video, or of a folder of images."""
    if path.is_dir():
        for file in sorted(path.iterdir()):
            picture = cv2.imread(str(file))
            if picture is not None:
                yield picture
    else:
        video = cv2.VideoCapture(str(path))
        while True:
            has_frame, picture = video.read()
            if not has_frame:
                break
            yield picture


def grey(picture: Array) -> Array:
    size = (WIDTH, WIDTH * picture.shape[0] // picture.shape[1])
    return np.asarray(cv2.resize(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), size, interpolation=cv2.INTER_AREA))


def estimate_motion(dis: Any, before: Array, after: Array) -> Array:
    """Returns the camera's pan in x and y, zoom and roll, then the largest mover's shift in x and y, all in pixels."""
    flow = dis.calc(before, after, None)[::STRIDE, ::STRIDE]
    rows, columns = flow.shape[:2]
    grid = STRIDE * np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))).astype(np.float32)
    grid -= grid.mean((0, 1))
    points = grid.reshape(-1, 2)

    affine = cv2.estimateAffine2D(points, points + flow.reshape(-1, 2), ransacReprojThreshold=MIN_RESIDUAL)[0]
    (xx, xy, shift_x), (yx, yy, shift_y) = affine - np.eye(2, 3)
    rms_radius = np.sqrt(np.square(points).sum(1).mean())
    zoom = rms_radius * (xx + yy) / 2
    roll = rms_radius * (xy - yx) / 2

    residual = flow + grid - cv2.transform(grid, affine)
    speed = np.linalg.norm(residual, axis=2)
    is_moving = speed > max(MIN_RESIDUAL, 0.4 * np.percentile(speed, 99))
    count, labels = cv2.connectedComponents(is_moving.view(np.uint8))
    blobs = [residual[labels == label] for label in range(1, count)]
    largest = max(blobs, key=lambda blob: np.linalg.norm(blob.sum(0)), default=np.zeros((0, 2)))
    mover_shift = largest.mean(0) if len(largest) >= MIN_BLOB_SIZE else np.zeros(2)
    return np.array([-shift_x, -shift_y, zoom, roll, *mover_shift])


def direction_name(components: Array) -> str:
    strongest = int(np.abs(components).argmax())
    if abs(components[strongest]) < MIN_SPEED:
        return "still"
    negative, positive = DIRECTIONS[strongest]
    return positive if components[strongest] > 0 else negative


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder with labels.jsonl")
    parser.add_argument("--preset", choices=PRESETS, default="medium")
    args = parser.parse_args()
    folder = args.folder
    dis = cv2.DISOpticalFlow.create(PRESETS[args.preset])
    # Counts the clips by kind, and by whether they were right.
    tally = Counter[tuple[str, bool]]()
    for row in map(json.loads, (folder / "labels.jsonl").read_text().splitlines()):
        pairs = pairwise(map(grey, read_frames(folder / row["video"])))
        mean = np.mean([estimate_motion(dis, *pair) for pair in pairs], 0)
        camera = direction_name(mean[:4])
        mover = direction_name(mean[4:])
        label = row["label"]
        if row["subject"] == "object":
            tally["object direction", mover == label] += 1
            if "group" in row:
                tally[row["group"], mover == label] += 1
        elif label == "still":
            tally["still", camera == mover == "still"] += 1
        else:
            kind = "camera roll" if "clockwise" in label else "camera direction"
            tally[kind, camera == label] += 1
            tally["no mover with the camera", mover == "still"] += 1
    for kind in sorted({kind for kind, _ in tally}):
        right = tally[kind, True]
        count = right + tally[kind, False]
        print(f"{kind:<44} {right:>4} of {count:<4} {100 * right / count:5.1f}%")


if __name__ == "__main__":
    main()
