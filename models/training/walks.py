"""Films a walk past outlined photos, with pans, zooms, roll, motion blur and a second visit."""

import random
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

Boxes = dict[str, list[list[float]]]

WIDTH, HEIGHT, FPS = 512, 384, 8
# From one viewpoint to the next.
LEG_S = 1.25
# Pictures that are averaged into a frame, and the share of its time that they span.
EXPOSURES, SHUTTER = 4, 0.06
# A thing counts as shown while this share of its box is in the picture.
SHOWING = 0.2


class Walk:
    """The photos hang side by side on a wall, and the camera passes along it and turns back."""

    PHOTOS = 3

    def __init__(self, photos: dict[Path, Boxes], rng: random.Random) -> None:
        pictures = [Image.open(photo).convert("RGB") for photo in photos]
        pictures = [picture.resize((picture.width * HEIGHT // picture.height, HEIGHT)) for picture in pictures]
        self.wall = Image.new("RGB", (sum(picture.width for picture in pictures), HEIGHT))
        # In fractions of their own photos, and in pixels of the wall.
        self.boxes_in_photos: Boxes = {}
        self.boxes: Boxes = {}
        centres = []
        left = 0
        for picture, boxes in zip(pictures, photos.values(), strict=True):
            self.wall.paste(picture, (left, 0))
            for name, some in boxes.items():
                self.boxes_in_photos.setdefault(name, []).extend(some)
                on_wall = np.array(some) * (picture.size * 2) + (left, 0, left, 0)
                self.boxes.setdefault(name, []).extend(on_wall.tolist())
            centres.append(left + picture.width / 2)
            left += picture.width
        # The middle of the view, its zoom and its roll.
        views = [[x + rng.uniform(-40, 40), HEIGHT / 2, rng.uniform(0.9, 1.1), rng.gauss(0, 0.04)] for x in centres]
        closer = [centres[-2] + rng.uniform(-80, 80), HEIGHT * rng.uniform(0.4, 0.6), rng.uniform(1.3, 1.6), 0.0]
        self.views = np.array([*views, closer])
        self.times = np.arange(0, LEG_S * (len(self.views) - 1) + 0.01, 1 / FPS)

    def to_wall(self, t: float) -> Any:
        """The affine map from the picture to the wall. The camera slows at each viewpoint."""
        legs = t / LEG_S - 0.8 * np.sin(2 * np.pi * t / LEG_S) / (2 * np.pi)
        x, y, zoom, roll = (np.interp(legs, range(len(self.views)), column) for column in self.views.T)
        turn = np.array([[np.cos(roll), -np.sin(roll)], [np.sin(roll), np.cos(roll)]]) / zoom
        return np.column_stack([turn, (x, y) - turn @ (WIDTH / 2, HEIGHT / 2)])

    def picture(self, t: float) -> Any:
        place = self.to_wall(t).ravel().tolist()
        seen = self.wall.transform((WIDTH, HEIGHT), Image.Transform.AFFINE, place, Image.Resampling.BILINEAR)
        return np.asarray(seen, dtype=np.float32)

    def film(self, path: Path) -> None:
        moments = np.linspace(-0.5, 0.5, EXPOSURES) * SHUTTER / FPS
        frames = [np.mean([self.picture(t + moment) for moment in moments], 0).astype(np.uint8) for t in self.times]
        source = f"-f rawvideo -pix_fmt rgb24 -s {WIDTH}x{HEIGHT} -r {FPS} -i -".split()
        command = ["ffmpeg", "-v", "error", "-y", *source, "-crf", "24", "-pix_fmt", "yuv420p", str(path)]
        subprocess.run(command, input=np.stack(frames).tobytes(), check=True)

    def frames(self, names: list[str]) -> list[dict[str, Any]]:
        """Each frame's time, and the boxes in it of the things with these names."""
        found = []
        for t in self.times:
            to_picture = np.linalg.inv(np.vstack([self.to_wall(t), (0, 0, 1)]))[:2]
            boxes = []
            for x0, y0, x1, y1 in (box for name in names for box in self.boxes.get(name, [])):
                corners = (to_picture @ [[x0, x1, x0, x1], [y0, y0, y1, y1], [1, 1, 1, 1]]).T / (WIDTH, HEIGHT)
                whole = np.array([corners.min(0), corners.max(0)])
                shown = whole.clip(0, 1)
                if np.prod(shown[1] - shown[0]) > SHOWING * np.prod(whole[1] - whole[0]):
                    boxes.append(shown.ravel().round(4).tolist())
            found.append({"t": float(t), "boxes": boxes})
        return found
