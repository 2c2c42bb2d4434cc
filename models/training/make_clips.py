"""Writes labelled H.264 clips of generated scenes with depth, for train_movers.py. Needs ffmpeg."""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import trange

from scenes import Array, Layer, Library, Scene, log_uniform

SIZE = 288
FRAMES = 7
FPS = 30
SHIFTS = {"left": (-1, 0), "right": (1, 0), "up": (0, -1), "down": (0, 1)}
TURNS = {"forward": (1, 0), "backward": (-1, 0), "clockwise": (0, -1), "anticlockwise": (0, 1)}
KINDS = ["still", "pan", "turn", "followed", "spin", *2 * ["object", "both"], *3 * ["travel"]]


def heading(rng: np.random.Generator, direction: str) -> Array:
    """A step of about one pixel in `direction`, give or take 20 degrees."""
    x, y = SHIFTS[direction]
    return np.asarray(np.array([x, y]) + rng.uniform(-0.35, 0.35) * np.array([y, x]))


def smooth_noise(scene: Scene, cells: int, channels: int) -> Array:
    """Smooth noise between about -1 and 1."""
    coarse = scene.rng.uniform(-1, 1, (cells, cells, channels)).astype(np.float32)
    return np.atleast_3d(cv2.resize(coarse, scene.grid.shape[:2], interpolation=cv2.INTER_CUBIC))


def room_inverse_depth(scene: Scene) -> Array:
    """The inverse depth of a far wall, with a floor or side walls that come nearer."""
    inverse_depth = 1 + 0.15 * smooth_noise(scene, 3, 1)
    for _ in range(scene.rng.integers(0, 4)):
        angle = scene.rng.choice([0, 0.5, 0.5, 1]) * np.pi + scene.rng.normal(0, 0.3)
        along = scene.grid @ np.array([[np.cos(angle)], [np.sin(angle)]], np.float32) / SIZE
        inverse_depth = np.maximum(inverse_depth, 1 + scene.rng.uniform(1, 5) * (along - scene.rng.uniform(-0.2, 0.3)))
    return np.asarray(inverse_depth)


def add_room(scene: Scene, pan: Array, roll: float, slide: Array, advance: float) -> Array:
    """Adds a static room, seen through a lens with a field of view of 45 to 110 degrees, and returns its optical flow.

    The camera rotates by `pan` and `roll`, and translates by `slide` and `advance`, as measured at the median depth.
    """
    rng = scene.rng
    origin = np.zeros(2)
    rays = scene.grid * np.tan(np.radians(rng.uniform(22, 55))) / (SIZE / 2)
    barrel = 1 - rng.choice([0, rng.uniform(0, 0.4)]) * np.square(scene.grid / SIZE * 2).sum(-1, keepdims=True) / 2
    turning = barrel * (scene.similarity(-pan, 0, roll, origin) - rays * (rays @ pan)[..., None])
    inverse_depth = room_inverse_depth(scene)
    travel = barrel * scene.similarity(-slide, advance, 0, origin) / np.median(inverse_depth)
    scene.add_background((turning + travel * inverse_depth).astype(np.float32))
    for nearer in sorted(log_uniform(rng, 1.1, 2.6) for _ in range(rng.integers(0, 5))):
        place = rng.uniform(-0.5, 0.5, 2) * SIZE
        x, y = ((place + SIZE / 2) * len(inverse_depth) / SIZE).astype(int)
        flow = turning + travel * nearer * inverse_depth[y, x] * (1 + 0.15 * smooth_noise(scene, 3, 1))
        scene.add_cutout(place, log_uniform(rng, 50, 260), flow.astype(np.float32))
    return scene.layers[0].flow


def add_body(scene: Scene) -> None:
    """Adds something at the edge of the picture that is fixed to the camera, like a gripper, a bonnet or a caption."""
    for _ in range(scene.rng.integers(1, 3)):
        place = scene.rng.permutation([scene.rng.uniform(-0.5, 0.5), scene.rng.choice([-0.45, 0.45, 0.45])])
        scene.add_cutout(place * SIZE, log_uniform(scene.rng, 60, 200), np.zeros_like(scene.grid))


def blob(rng: np.random.Generator) -> Array:
    """A polygon of one colour, as RGBA."""
    picture = np.zeros((200, 200, 4), np.uint8)
    hull = cv2.convexHull(rng.integers(0, 200, (rng.integers(6, 30), 2), np.int32))
    cv2.fillPoly(picture, [hull], (*rng.integers(0, 256, 3).tolist(), 255))
    return picture


def add_mover(scene: Scene, camera: Array, shift: Array, spins: bool, max_offset: float) -> dict[str, Any]:
    rng = scene.rng
    centre = rng.uniform(-max_offset, max_offset, 2) * SIZE
    extent = log_uniform(rng, 30, 230)
    zoom, turn = rng.normal(0, 0.6, 2) * np.linalg.norm(shift) / extent
    if spins:
        shift = 0.1 * shift
        extent = max(extent, 60)
        zoom, turn = rng.permutation([0, rng.choice([-1, 1]) * log_uniform(rng, 0.02, 0.12)]) * [0.4, 1]
    deformation = rng.choice([0, 0.5]) * np.linalg.norm(shift) * smooth_noise(scene, 8, 2)
    flow = (camera + scene.similarity(shift, zoom, turn, centre) + deformation).astype(np.float32)
    scene.add_cutout(centre, extent, flow)
    if rng.random() < 0.15:
        scene.layers[-1] = Layer(blob(rng), centre, np.full(2, extent / 300), flow)
    boxes = [scene.box(scene.layers[-1], step) for step in (-FRAMES / 2, FRAMES / 2)]
    return {"boxes": boxes, "shift": None if spins else shift.tolist()}


def compose(scene: Scene, kind: str) -> dict[str, Any]:
    """Fills the scene with a clip of this kind, and returns its labels."""
    rng = scene.rng
    zero = np.zeros(2)
    label = str(rng.choice(list(SHIFTS)))
    step = log_uniform(rng, 0.6, 10) * heading(rng, label)
    travelled = rng.uniform(0.2, 1)
    sway = rng.normal(0, 0.15, (4, 2)) * np.linalg.norm(step)
    pan = sway[0]
    slide = sway[1]
    roll, advance = sway[2] / 150
    if kind in ("still", "object") or (kind == "spin" and rng.random() < 0.6):
        pan = slide = zero
        roll = advance = 0
    elif kind == "pan":
        pan = step
    elif kind == "travel":
        pan = pan + (1 - travelled) * step
        slide = slide + travelled * step
    elif kind == "turn":
        label = str(rng.choice(list(TURNS), p=[0.4, 0.3, 0.15, 0.15]))
        advance, roll = np.linalg.norm(step) / 200 * np.array(TURNS[label])
        pan = pan / 2
        slide = slide / 2
    elif kind == "both":
        pan = rng.normal(0, 0.5, 2) * np.linalg.norm(step)
    elif kind == "followed":
        pan = step * rng.uniform(0.6, 1.2)
        slide = slide / 2
    camera = add_room(scene, pan, roll, slide, advance)
    if kind == "object" and rng.random() < 0.15:
        scene.layers = [Layer(rng.integers(0, 256, (1, 1, 3), np.uint8), zero, np.full(2, 100.0), camera)]
    if kind in ("still", "pan", "travel", "turn"):
        if rng.random() < 0.2:
            add_body(scene)
        return {"subject": "camera", "label": "still" if kind == "still" else label, "movers": []}
    others = [0.4 * np.linalg.norm(step) * rng.normal(size=2)] if rng.random() < 0.15 else []
    max_offset = 0.2 if kind == "followed" else 0.4
    movers = [add_mover(scene, camera, shift, kind == "spin", max_offset) for shift in [*others, step]]
    return {"subject": "object", "label": "still" if kind == "spin" else label, "movers": movers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with images/*.jpg and outlines/*.txt")
    parser.add_argument("out", type=Path, help="the folder to write")
    parser.add_argument("--clips", type=int, default=1200)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    cv2.setNumThreads(1)
    library = Library.load(args.photos, held_out=False)
    rng = np.random.default_rng(args.seed)
    args.out.mkdir(parents=True, exist_ok=True)
    with (args.out / "labels.jsonl").open("w", buffering=1) as labels:
        for index in trange(args.clips, mininterval=10):
            scene = Scene(library, rng, SIZE)
            kind = KINDS[index % len(KINDS)]
            scene.jpeg_quality = 0
            scene.exposure = scene.exposure if rng.random() < 0.4 else 0
            row = {"video": f"{index:04}-{kind}.mp4", **compose(scene, kind)}
            steps = np.arange(FRAMES) - (FRAMES - 1) / 2 + rng.normal(0, rng.choice([0, 0.15]), FRAMES)
            frames = b"".join(scene.frame(step).tobytes() for step in steps)
            source = f"-f rawvideo -pix_fmt rgb24 -s {SIZE}x{SIZE} -r {FPS} -i -"
            encoding = f"-pix_fmt yuv420p -preset veryfast -threads 1 -crf {rng.integers(14, 27)}"
            command = [*f"ffmpeg -v error -y {source} {encoding}".split(), str(args.out / row["video"])]
            subprocess.run(command, input=frames, check=True)
            print(json.dumps(row), file=labels)


if __name__ == "__main__":
    main()
