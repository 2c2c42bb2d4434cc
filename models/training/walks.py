"""Renders a video of a walk past outlined photos, with pans, zooms, roll, motion blur and a second visit."""

import random
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

Boxes = dict[str, list[list[float]]]

WIDTH = 512
HEIGHT = 384
FPS = 8
# The seconds from one viewpoint to the next.
LEG_S = 1.25
# Motion blur: the renders that are averaged into a frame, and the fraction of the frame interval that they span.
BLUR_SAMPLES = 4
SHUTTER_FRACTION = 0.06
# An object counts as visible while this fraction of its box is in the picture.
MIN_VISIBLE_FRACTION = 0.2


class Walk:
    """The photos hang side by side on a wall, and the camera passes along it and turns back."""

    PHOTOS = 3

    def __init__(self, photos: dict[Path, Boxes], rng: random.Random) -> None:
        pictures = [Image.open(photo).convert("RGB") for photo in photos]
        pictures = [picture.resize((picture.width * HEIGHT // picture.height, HEIGHT)) for picture in pictures]
        self.wall = Image.new("RGB", (sum(picture.width for picture in pictures), HEIGHT))
        # The boxes in fractions of their own photos, and in pixels of the wall.
        self.boxes_in_photos: Boxes = {}
        self.boxes: Boxes = {}
        centres = []
        left = 0
        for picture, boxes in zip(pictures, photos.values(), strict=True):
            self.wall.paste(picture, (left, 0))
            for name, photo_boxes in boxes.items():
                self.boxes_in_photos.setdefault(name, []).extend(photo_boxes)
                on_wall = np.array(photo_boxes) * (picture.size * 2) + (left, 0, left, 0)
                self.boxes.setdefault(name, []).extend(on_wall.tolist())
            centres.append(left + picture.width / 2)
            left += picture.width
        # Each viewpoint is the centre's x and y, the zoom and the roll.
        views = [[x + rng.uniform(-40, 40), HEIGHT / 2, rng.uniform(0.9, 1.1), rng.gauss(0, 0.04)] for x in centres]
        closer = [centres[-2] + rng.uniform(-80, 80), HEIGHT * rng.uniform(0.4, 0.6), rng.uniform(1.3, 1.6), 0.0]
        self.views = np.array([*views, closer])
        self.times = np.arange(0, LEG_S * (len(self.views) - 1) + 0.01, 1 / FPS)

    def to_wall(self, t: float) -> Any:
        """The affine map from the picture to the wall. The camera slows at each viewpoint."""
        legs = t / LEG_S - 0.8 * np.sin(2 * np.pi * t / LEG_S) / (2 * np.pi)
        x, y, zoom, roll = (np.interp(legs, range(len(self.views)), column) for column in self.views.T)
        rotation = np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]]) / zoom
        return np.column_stack([rotation, (x, y) - rotation @ (WIDTH / 2, HEIGHT / 2)])

    def picture(self, t: float) -> Any:
        affine = self.to_wall(t).ravel().tolist()
        view = self.wall.transform((WIDTH, HEIGHT), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
        return np.asarray(view, dtype=np.float32)

    def write_video(self, path: Path) -> None:
        moments = np.linspace(-0.5, 0.5, BLUR_SAMPLES) * SHUTTER_FRACTION / FPS
        frames = [np.mean([self.picture(t + moment) for moment in moments], 0).astype(np.uint8) for t in self.times]
        source = f"-f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -r {FPS} -i -".split()
        command = ["ffmpeg", "-v", "error", "-y", *source, "-crf", "24", "-pix_fmt", "yuv420p", str(path)]
        subprocess.run(command, input=np.stack(frames).tobytes(), check=True)

    def frames(self, names: list[str]) -> list[dict[str, Any]]:
        """Each frame's time, and the boxes in that frame of the objects with these names."""
        frames = []
        for t in self.times:
            to_picture = np.linalg.inv(np.vstack([self.to_wall(t), (0, 0, 1)]))[:2]
            boxes = []
            for x0, y0, x1, y1 in (box for name in names for box in self.boxes.get(name, [])):
                corners = (to_picture @ [[x0, x1, x0, x1], [y0, y0, y1, y1], [1, 1, 1, 1]]).T / (WIDTH, HEIGHT)
                whole = np.array([corners.min(0), corners.max(0)])
                visible = whole.clip(0, 1)
                if np.prod(visible[1] - visible[0]) > MIN_VISIBLE_FRACTION * np.prod(whole[1] - whole[0]):
                    boxes.append(visible.ravel().round(4).tolist())
            frames.append({"t": float(t), "boxes": boxes})
        return frames
