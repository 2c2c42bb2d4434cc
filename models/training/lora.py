"""LoRA on a linear layer. Both the reader and the Video-LLM's adapters are fine-tuned with it."""

from typing import Any

import torch
from torch import Tensor, nn


class Lora(nn.Module):
    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        self.lora_a = nn.Parameter(torch.randn(rank, base.in_features) / base.in_features**0.5)
        self.lora_b = nn.Parameter(torch.zeros(base.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        return torch.as_tensor(self.base(x) + x @ self.lora_a.T @ self.lora_b.T)


def add_lora(model: Any, name: str, rank: int) -> dict[str, Tensor]:
    """Wraps the linear layer `name` in a LoRA, and returns the new tensors under their names in an adapter file."""
    lora = Lora(model.get_submodule(name), rank)
    model.set_submodule(name, lora)
    return {f"{name}.weight.lora_a": lora.lora_a, f"{name}.weight.lora_b": lora.lora_b}
