"""The frozen encoder's features, computed once and kept."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import trange
from transformers import AutoModelForImageTextToText

from scenes import Array, Library

from .sweeps import DOMAINS, make_sweep


def load_model(repository: str) -> Any:
    return AutoModelForImageTextToText.from_pretrained(repository, dtype=torch.float32).requires_grad_(False)


@dataclass
class Clips:
    """Clips 2n and 2n + 1 are sweep n, forwards and backwards."""

    features: Tensor  # [sweeps, frames, patches, width], from the encoder's last layer
    layers: Tensor  # [sweeps, frames, layers, width], each layer's mean over patches
    axes: Tensor
    steps: Tensor

    def __len__(self) -> int:
        return 2 * len(self.axes)

    def clip(self, index: int) -> Tensor:
        features = self.features[index // 2].float()
        return features.flip(0) if index % 2 else features

    def labels(self) -> Tensor:
        """Each clip's place in DIRECTIONS."""
        return (2 * self.axes[:, None] + torch.arange(2)).flatten()


@torch.no_grad()
def encode(model: Any, frames: Array) -> tuple[Tensor, Tensor]:
    """RGB bytes [frames, size, size, 3] to the last layer's features, and every layer's mean."""
    out = model.model.vision_model(torch.from_numpy(frames).permute(0, 3, 1, 2) / 127.5 - 1, output_hidden_states=True)
    return out.last_hidden_state.half(), torch.stack([layer.mean(1) for layer in out.hidden_states], 1)


def cached(model: Any, photos: Path, work: Path, domain: str, held_out: bool, sweeps: int, seed: int) -> Clips:
    """A domain's clips. Held-out ones share no photo, cut-out or shape with the others."""
    name = f"{model.name_or_path.split('/')[-1]}-{DOMAINS.index(domain)}-{held_out}-{sweeps}-{seed}.pt"
    if not (path := work / name).exists():
        library, rng = Library.load(photos, held_out), np.random.default_rng([seed, DOMAINS.index(domain), held_out])
        made = [make_sweep(library, rng, domain, index % 2, held_out) for index in range(sweeps)]
        encoded = [encode(model, made[index].frames) for index in trange(sweeps, desc=domain, mininterval=10)]
        features, layers = (torch.stack(part) for part in zip(*encoded, strict=True))
        axes, steps = torch.tensor([one.axis for one in made]), torch.tensor([one.step for one in made])
        work.mkdir(parents=True, exist_ok=True)
        torch.save([features, layers, axes, steps], path.with_suffix(".partial"))
        path.with_suffix(".partial").rename(path)
    return Clips(*torch.load(path))
