"""Eight frames in which one thing crosses a still background. Played both ways, a sweep is two clips."""

from dataclasses import dataclass

import cv2
import numpy as np

from scenes import Array, Library

FRAMES, SIZE = 8, 256
DIRECTIONS = ["right", "left", "down", "up"]
DOMAINS = ["shape, plain", "cut-out, plain", "shape, real", "cut-out, real"]


@dataclass
class Sweep:
    """It goes right (axis 0) or down (axis 1), by `step` picture widths a frame."""

    frames: Array
    axis: int
    step: float


def shape(rng: np.random.Generator, held_out: bool) -> Array:
    """A regular polygon as RGBA. Those with an odd number of corners are held out."""
    corners = rng.choice([3, 5, 7] if held_out else [4, 6, 40])
    angles = 2 * np.pi * (np.arange(corners) / corners + rng.random())
    picture = np.zeros((128, 128, 4), np.uint8)
    points = (64 + 63 * np.column_stack([np.cos(angles), np.sin(angles)])).astype(np.int32)
    cv2.fillPoly(picture, [points], (*rng.integers(0, 256, 3).tolist(), 255))
    return picture


def make_sweep(library: Library, rng: np.random.Generator, domain: str, axis: int, held_out: bool) -> Sweep:
    thing = shape(rng, held_out) if "shape" in domain else library.cutouts[rng.integers(len(library.cutouts))]
    if "real" in domain:
        photo = library.photos[rng.integers(len(library.photos))]
        background = cv2.resize(photo, (SIZE, SIZE), interpolation=cv2.INTER_AREA)
    else:
        # A grey that the thing stands out from.
        dark = thing[thing[..., 3] > 0][:, :3].mean() > 127
        background = np.full((SIZE, SIZE, 3), rng.integers(0, 60) + (0 if dark else 195), np.uint8)
    scale = rng.uniform(45, 80) / max(thing.shape[:2])
    thing = cv2.resize(thing, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    step, along = rng.uniform(0.03, 0.08), np.eye(2)[axis]
    middle = SIZE * (0.5 + rng.uniform(-1, 1, 2) * (0.36 - along * step * FRAMES / 2))
    frames = []
    for index in range(FRAMES):
        x, y = middle + along * step * SIZE * (index - (FRAMES - 1) / 2) - np.array(thing.shape[1::-1]) / 2
        layer = cv2.warpAffine(thing, np.array([[1, 0, x], [0, 1, y]]), (SIZE, SIZE))
        cover = layer[..., 3:] / 255
        frames.append((background * (1 - cover) + layer[..., :3] * cover).astype(np.uint8))
    return Sweep(np.stack(frames), axis, step)
