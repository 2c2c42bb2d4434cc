"""Generates sweeps: a few frames in which one object crosses a still background. Each way makes one clip."""

from dataclasses import dataclass

import cv2
import numpy as np

from scenes import Array, Library

DIRECTIONS = ["right", "left", "down", "up"]
DOMAINS = ["shape, plain", "cut-out, plain", "shape, real", "cut-out, real"]
# Frames are drawn at this width, and then resized to a square as the runtime does.
WIDTH = 384
ASPECTS = [1.0, 4 / 3, 16 / 9]
# The object's longer side, as a fraction of the picture's height.
SIZE_RANGE = (0.2, 0.42)
# How far the object goes, as a fraction of the picture.
TRAVEL_RANGE = (0.15, 0.6)
# The path leaves its axis by up to this slope.
MAX_SLOPE = 0.2


@dataclass(frozen=True)
class Sampling:
    """How many frames of a clip the model is shown, and their side in pixels."""

    frames: int = 2
    size: int = 192


@dataclass
class Sweep:
    """The object moves right (axis 0) or down (axis 1) by `step` a frame, in fractions of the picture's size."""

    frames: Array
    axis: int
    step: Array


def shape(rng: np.random.Generator, held_out: bool) -> Array:
    """A regular polygon as RGBA. Those with an odd number of corners are held out."""
    corners = rng.choice([3, 5, 7] if held_out else [4, 6, 40])
    angles = 2 * np.pi * (np.arange(corners) / corners + rng.random())
    picture = np.zeros((128, 128, 4), np.uint8)
    points = (64 + 63 * np.column_stack([np.cos(angles), np.sin(angles)])).astype(np.int32)
    cv2.fillPoly(picture, [points], (*rng.integers(0, 256, 3).tolist(), 255))
    return picture


def plain_background(rng: np.random.Generator, sprite: Array, extent: tuple[int, int]) -> Array:
    """A tinted grey that contrasts with the object."""
    is_bright = sprite[sprite[..., 3] > 0][:, :3].mean() > 127
    colour = rng.integers(0, 50) + rng.integers(0, 30, 3) + (0 if is_bright else 175)
    return np.full((*extent[::-1], 3), colour, np.uint8)


def real_background(rng: np.random.Generator, library: Library, extent: tuple[int, int]) -> Array:
    photo = library.photos[rng.integers(len(library.photos))]
    crop_size = (np.array(photo.shape[:2]) * rng.uniform(0.5, 1.0)).astype(int)
    top, left = rng.integers(0, photo.shape[:2] - crop_size + 1)
    crop = photo[top : top + crop_size[0], left : left + crop_size[1]][:, :: rng.choice([1, -1])]
    return np.asarray(cv2.resize(crop, extent, interpolation=cv2.INTER_AREA))


def make_sweep(
    library: Library, rng: np.random.Generator, sampling: Sampling, domain: str, axis: int, held_out: bool
) -> Sweep:
    extent = (WIDTH, int(WIDTH / rng.choice(ASPECTS)))
    sprite = shape(rng, held_out) if "shape" in domain else library.cutouts[rng.integers(len(library.cutouts))]
    background = real_background(rng, library, extent) if "real" in domain else plain_background(rng, sprite, extent)
    scale = rng.uniform(*SIZE_RANGE) * extent[1] / max(sprite.shape[:2])
    sprite = cv2.resize(sprite[:, :: rng.choice([1, -1])], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    travel = rng.uniform(*TRAVEL_RANGE) * np.roll([1, rng.uniform(-MAX_SLOPE, MAX_SLOPE)], axis)
    middle = 0.5 + rng.uniform(-1, 1, 2) * (0.36 - abs(travel) / 2)
    frames = []
    for progress in np.linspace(-0.5, 0.5, sampling.frames):
        x, y = (middle + travel * progress) * extent - np.array(sprite.shape[1::-1]) / 2
        layer = cv2.warpAffine(sprite, np.array([[1, 0, x], [0, 1, y]]), extent)
        alpha = layer[..., 3:] / np.float32(255)
        drawn = background * (1 - alpha) + layer[..., :3] * alpha
        small = cv2.resize(drawn, (sampling.size, sampling.size), interpolation=cv2.INTER_AREA)
        frames.append(np.clip(small + rng.normal(0.5, 0.7, small.shape), 0, 255).astype(np.uint8))
    return Sweep(np.stack(frames), axis, travel / (sampling.frames - 1))
