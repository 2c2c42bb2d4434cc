"""The frozen encoder's features, cached on disk in shards so that an interrupted run loses little."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm
from transformers import AutoModelForImageTextToText

from scenes import Array, Library

from .sweeps import DOMAINS, Sampling, make_sweep

SHARD_SWEEPS = 32


def load_model(repository: str) -> Any:
    return AutoModelForImageTextToText.from_pretrained(repository, dtype=torch.float32).requires_grad_(False)


def save(value: Any, path: Path) -> None:
    """Writes atomically, through a temporary file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(value, path.with_suffix(".partial"))
    path.with_suffix(".partial").rename(path)


def cached(path: Path, compute: Callable[[], Any]) -> Any:
    if not path.exists():
        save(compute(), path)
    return torch.load(path)


@dataclass
class Clips:
    """Clips 2n and 2n + 1 are sweep n, forwards and backwards."""

    features: Tensor  # [sweeps, frames, patches, width], from the encoder's last layer
    layers: Tensor  # [sweeps, frames, layers, width], each layer's mean over patches
    axes: Tensor
    steps: Tensor  # [sweeps, 2], the displacement from one frame to the next

    def __len__(self) -> int:
        return 2 * len(self.axes)

    def clip(self, index: int) -> Tensor:
        features = self.features[index // 2].float()
        return features.flip(0) if index % 2 else features

    def labels(self) -> Tensor:
        """Each clip's index in DIRECTIONS."""
        return (2 * self.axes[:, None] + torch.arange(2)).flatten()

    @classmethod
    def join(cls, parts: list["Clips"]) -> "Clips":
        return cls(*(torch.cat(field) for field in zip(*(vars(part).values() for part in parts), strict=True)))


@torch.no_grad()
def encode(model: Any, frames: Array) -> tuple[Tensor, Tensor]:
    """Encodes RGB bytes [frames, size, size, 3]. Returns the last layer's features, and every layer's mean."""
    out = model.model.vision_model(torch.from_numpy(frames).permute(0, 3, 1, 2) / 127.5 - 1, output_hidden_states=True)
    return out.last_hidden_state.half(), torch.stack([layer.mean(1) for layer in out.hidden_states], 1)


class Features:
    """Generates and encodes clips. Held-out ones share no photo, cut-out or shape with the others."""

    def __init__(self, model: Any, photos: Path, work: Path, sampling: Sampling, seed: int) -> None:
        self.model = model
        self.sampling = sampling
        self.seed = seed
        self.libraries = {held_out: Library.load(photos, held_out) for held_out in (False, True)}
        self.folder = work / f"{Path(model.name_or_path).name}-{sampling.frames}x{sampling.size}-{seed}"

    def shard(self, domain: str, held_out: bool, start: int, count: int) -> Clips:
        key = [DOMAINS.index(domain), int(held_out), start, count]

        def compute() -> list[Tensor]:
            rng = np.random.default_rng([self.seed, *key])
            library = self.libraries[held_out]
            sweeps = [make_sweep(library, rng, self.sampling, domain, index % 2, held_out) for index in range(count)]
            encoded = [encode(self.model, sweep.frames) for sweep in sweeps]
            features, layers = (torch.stack(part) for part in zip(*encoded, strict=True))
            axes = torch.tensor([sweep.axis for sweep in sweeps])
            steps = torch.tensor(np.array([sweep.step for sweep in sweeps]), dtype=torch.float32)
            return [features, layers, axes, steps]

        return Clips(*cached(self.folder / f"{'-'.join(map(str, key))}.pt", compute))

    def clips(self, domain: str, held_out: bool, sweeps: int) -> Clips:
        starts = tqdm(range(0, sweeps, SHARD_SWEEPS), desc=domain, mininterval=10)
        return Clips.join([self.shard(domain, held_out, start, min(SHARD_SWEEPS, sweeps - start)) for start in starts])
