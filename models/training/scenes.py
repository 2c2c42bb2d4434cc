"""Synthetic scenes with known optical flow: cut-outs that move over a photo, with a poor camera's noise and blur."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Scenes are rendered this many times larger, so that interpolation blur does not reveal the sub-pixel position.
OVERSAMPLE = 2
MIN_CUTOUT_PX = 48


@dataclass
class Library:
    """RGB photos, and the outlined objects in them as RGBA."""

    photos: list[Array]
    cutouts: list[Array]

    @classmethod
    def load(cls, folder: Path, held_out: bool) -> "Library":
        """Reads images/ and outlines/. Every eighth photo is held out for validation."""
        library = cls([], [])
        for index, path in enumerate(sorted((folder / "images").glob("*.jpg"))):
            if (index % 8 == 0) != held_out:
                continue
            bgr = cv2.imread(str(path))
            if bgr is None:
                raise SystemExit(f"{path} is not a picture")
            photo = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
            library.photos.append(photo)
            outlines = folder / "outlines" / f"{path.stem}.txt"
            for line in outlines.read_text().splitlines() if outlines.exists() else []:
                points = np.array(line.split()[1:], float).reshape(-1, 2) * photo.shape[1::-1]
                polygon = points.astype(np.int32)
                x, y, width, height = cv2.boundingRect(polygon)
                if min(width, height) >= MIN_CUTOUT_PX:
                    alpha = np.zeros(photo.shape[:2], np.uint8)
                    cv2.fillPoly(alpha, [polygon], (255,))
                    library.cutouts.append(np.dstack([photo, alpha])[y : y + height, x : x + width].copy())
        if not library.cutouts:
            raise SystemExit(f"{folder} needs images/*.jpg with outlines/*.txt")
        return library


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@dataclass
class Layer:
    """A picture, its position at step 0, and its flow in output pixels per step."""

    picture: Array
    centre: Array
    zoom: Array
    flow: Array


class Scene:
    """A background with layers over it. Positions are in output pixels from the centre."""

    def __init__(self, library: Library, rng: np.random.Generator, size: int) -> None:
        self.library = library
        self.rng = rng
        self.size = size
        axis = (np.arange(size * OVERSAMPLE, dtype=np.float32) + 0.5) / OVERSAMPLE - size / 2
        self.grid = np.dstack(np.meshgrid(axis, axis))
        self.layers: list[Layer] = []
        # The runtime resizes frames to a square, so most of what the projector sees has a distorted aspect ratio.
        self.aspect_scale = np.array([rng.choice([0.56, 0.75, 1.0, 1.4], p=[0.45, 0.35, 0.1, 0.1]), 1.0])
        self.gain = log_uniform(rng, 0.25, 1.2) if rng.random() < 0.4 else 1.0
        self.haze = rng.uniform(0, 0.7) if rng.random() < 0.3 else 0.0
        self.flicker = 0.1 if rng.random() < 0.25 else 0.005
        self.noise = log_uniform(rng, 0.3, 5.0)
        self.blur = log_uniform(rng, 0.5, 2.0) if rng.random() < 0.35 else 0.0
        self.exposure = rng.uniform(0.2, 0.9) if rng.random() < 0.3 else 0.0
        self.jpeg_quality = int(rng.integers(45, 95)) if rng.random() < 0.6 else 0

    def similarity(self, shift: Array, zoom: float, rotation: float, centre: Array) -> Array:
        """The flow of a similarity transform: a shift, with a zoom and a rotation about `centre`."""
        matrix = np.array([[zoom, -rotation], [rotation, zoom]])
        return np.asarray(cv2.transform(self.grid, np.column_stack([matrix, shift - matrix @ centre])))

    def inverse_depth(self) -> Array:
        """A smooth inverse depth of around 1, which gives a translating camera its parallax."""
        coarse = self.rng.uniform(0.6, 1.4, (3, 3)).astype(np.float32)
        return np.asarray(cv2.resize(coarse, self.grid.shape[:2], interpolation=cv2.INTER_CUBIC))[..., None]

    def add_background(self, flow: Array) -> None:
        photo = self.library.photos[self.rng.integers(len(self.library.photos))]
        if self.rng.random() < 0.5:
            photo = np.ascontiguousarray(photo[:, ::-1])
        zoom = self.aspect_scale * log_uniform(self.rng, 0.55, 1.5)
        slack = np.maximum(np.array(photo.shape[1::-1]) * zoom - self.size, 0) / 2
        self.layers.append(Layer(photo, self.rng.uniform(-slack, slack), zoom, flow))

    def add_cutout(self, centre: Array, extent: float, flow: Array) -> None:
        cutout = self.library.cutouts[self.rng.integers(len(self.library.cutouts))]
        self.layers.append(Layer(cutout, centre, self.aspect_scale * extent / max(cutout.shape[:2]), flow))

    def _draw(self, layer: Layer, step: float) -> Array:
        origin = np.array(layer.picture.shape[1::-1]) / 2 - layer.centre / layer.zoom
        sample_grid = cv2.transform(
            cv2.scaleAdd(layer.flow, -step, self.grid), np.column_stack([np.diag(1 / layer.zoom), origin])
        )
        xs, ys = cv2.split(sample_grid)
        border = cv2.BORDER_REFLECT if layer is self.layers[0] else cv2.BORDER_CONSTANT
        return np.asarray(cv2.remap(layer.picture, xs, ys, cv2.INTER_LINEAR, borderMode=border))

    def _downsample(self, picture: Array) -> Array:
        return np.asarray(cv2.resize(picture, (self.size, self.size), interpolation=cv2.INTER_AREA))

    def _compose(self, step: float) -> Array:
        canvas = self._draw(self.layers[0], step)
        for layer in self.layers[1:]:
            drawn = self._draw(layer, step)
            cv2.copyTo(cv2.cvtColor(drawn, cv2.COLOR_RGBA2RGB), (drawn[..., 3] > 127).view(np.uint8), canvas)
        return self._downsample(canvas).astype(np.float32)

    def frame(self, step: float) -> Array:
        """What the camera records at `step`, as RGB bytes."""
        moments = [-0.33, 0.0, 0.33] if self.exposure else [0.0]
        image = np.mean([self._compose(step + self.exposure * moment) for moment in moments], axis=0)
        if self.blur:
            image = cv2.GaussianBlur(image, (0, 0), self.blur)
        image = (image * (1 - self.haze) + 150 * self.haze) * self.gain * (1 + self.flicker * self.rng.normal())
        image += self.noise * self.rng.standard_normal(image.shape, dtype=np.float32)
        picture = np.clip(image + 0.5, 0, 255).astype(np.uint8)
        if self.jpeg_quality:
            encoded = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])[1]
            return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))
        return np.asarray(picture)

    def box(self, layer: Layer, step: float) -> list[float]:
        """A cut-out's bounding box at `step`, in fractions of the picture."""
        x, y, width, height = cv2.boundingRect((self._draw(layer, step)[..., 3] > 127).view(np.uint8))
        return [edge / len(self.grid) for edge in (x, y, x + width, y + height)]

    def flow(self) -> Array:
        """The ground-truth flow from step -1 to step 0."""
        flow = self.layers[0].flow.copy()
        for layer in self.layers[1:]:
            cv2.copyTo(layer.flow, (self._draw(layer, -1)[..., 3] > 127).view(np.uint8), flow)
        return self._downsample(flow)


def random_shift(rng: np.random.Generator, low: float, high: float) -> Array:
    angle = rng.uniform(0, 2 * np.pi)
    return np.asarray(log_uniform(rng, low, high) * np.array([np.cos(angle), np.sin(angle)]))


def training_pair(library: Library, rng: np.random.Generator, size: int) -> tuple[Array, Array, Array]:
    """Two consecutive frames, and the flow between them in pixels."""
    scene = Scene(library, rng, size)
    camera = np.zeros_like(scene.grid)
    if rng.random() < 0.75:
        shift = random_shift(rng, 0.2, 22)
        spread = log_uniform(rng, 0.001, 0.04)
        camera = scene.similarity(shift, spread * rng.normal(), spread * rng.normal(), np.zeros(2))
        if rng.random() < 0.4:
            camera = camera * scene.inverse_depth()
    scene.add_background(camera)
    for _ in range(rng.integers(0, 4)):
        centre = rng.uniform(-0.4, 0.4, 2) * size
        spread = log_uniform(rng, 0.002, 0.05)
        mover = scene.similarity(random_shift(rng, 0.3, 20), spread * rng.normal(), spread * rng.normal(), centre)
        scene.add_cutout(centre, log_uniform(rng, 35, 190), mover + camera if rng.random() < 0.6 else mover)
    return scene.frame(-1), scene.frame(0), scene.flow()
