"""Writes labelled H.264 clips of generated scenes, for `egosense eval motion`. Needs ffmpeg."""

import argparse
import json
import subprocess
from pathlib import Path

import cv2
import numpy as np

from scenes import Array, Library, Scene, log_uniform

SIZE, FRAMES, FPS = 320, 14, 30
SHIFTS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
TURNS = {"forward": (1, 0), "backward": (-1, 0), "clockwise": (0, -1), "anticlockwise": (0, 1)}
KINDS = ["still", "camera", "travel", "turn", "object", "object", "both", "followed"]


def shift(rng: np.random.Generator, direction: str, low: float, high: float) -> Array:
    """Pixels a frame that way, give or take 20 degrees."""
    x, y = SHIFTS[direction]
    return log_uniform(rng, low, high) * (np.array([x, y]) + rng.uniform(-0.35, 0.35) * np.array([y, x]))


def compose(scene: Scene, kind: str) -> dict[str, str]:
    """Fills the scene, and gives its labels."""
    rng, origin = scene.rng, np.zeros(2)
    direction = str(rng.choice(list(SHIFTS)))
    camera, own = np.zeros_like(scene.grid), shift(rng, direction, 0.7, 9)
    labels = {"subject": "camera", "label": direction, "camera": "moving"}
    if kind == "still":
        labels |= {"label": "still", "camera": "static"}
    elif kind in ("camera", "travel"):
        camera = scene.similarity(-own, 0, 0, origin) * (scene.nearness() if kind == "travel" else 1)
    elif kind == "turn":
        labels["label"] = str(rng.choice(list(TURNS)))
        zoom, turn = log_uniform(rng, 0.004, 0.02) * np.array(TURNS[labels["label"]])
        camera = scene.similarity(origin, zoom, turn, rng.uniform(-30, 30, 2)) * (scene.nearness() if zoom else 1)
    else:
        labels |= {"subject": "object", "camera": "static" if kind == "object" else "moving"}
        if kind == "both":
            camera = scene.similarity(rng.normal(size=2) * np.linalg.norm(own) / 2, 0, 0, origin)
        elif kind == "followed":
            camera = scene.similarity(-own * rng.uniform(0.7, 1.1), 0, 0, origin)
    scene.add_background(camera)
    if labels["subject"] == "object":
        centre = rng.uniform(-0.25, 0.25, 2) * SIZE
        scene.add_cutout(centre, log_uniform(rng, 50, 280), camera + scene.similarity(own, 0, 0, centre))
    elif kind == "travel":
        # Something that stands nearer than the rest, and does not move.
        scene.add_cutout(rng.uniform(-0.4, 0.4, 2) * SIZE, log_uniform(rng, 80, 200), camera * rng.uniform(1, 1.3))
    return labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with images/*.jpg and outlines/*.txt")
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("--clips", type=int, default=160)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    library, rng = Library.load(args.photos, held_out=True), np.random.default_rng(args.seed)
    args.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for index in range(args.clips):
        scene, kind = Scene(library, rng, SIZE), KINDS[index % len(KINDS)]
        scene.squeeze, scene.quality = np.ones(2), 0
        rows.append({"video": f"{index:03}-{kind}.mp4", **compose(scene, kind)})
        frames = b"".join(scene.frame(step - FRAMES / 2).tobytes() for step in range(FRAMES))
        source = f"-f rawvideo -pix_fmt rgb24 -s {SIZE}x{SIZE} -r {FPS} -i -"
        command = f"ffmpeg -v error -y {source} -pix_fmt yuv420p -preset veryfast -crf 25".split()
        subprocess.run([*command, str(args.out / rows[-1]["video"])], input=frames, check=True)
    (args.out / "labels.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
