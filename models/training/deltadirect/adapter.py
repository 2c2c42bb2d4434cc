"""LoRA adapters for the Video-LLM: adding them to a model, saving them and merging them."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from lora import add_lora

PROJECTOR = "model.connector.modality_projection.proj"
RANK = 8


def attention_layers(model: Any) -> list[str]:
    layers = range(len(model.model.text_model.layers))
    return [f"model.text_model.layers.{index}.self_attn.{part}_proj" for index in layers for part in "qkvo"]


def add_loras(model: Any, layers: list[str]) -> dict[str, Tensor]:
    """Adds a LoRA to each of these linear layers, and returns the tensors under their names in an adapter file."""
    return {key: value for name in layers for key, value in add_lora(model, name, RANK).items()}


def write(tensors: dict[str, Tensor], path: Path, model: Any, **metadata: str) -> None:
    in_f16 = {name: value.detach().half().contiguous() for name, value in tensors.items()}
    save_file(in_f16, path, {"version": "1", "repository": model.name_or_path, **metadata})


@torch.no_grad()
def merge(model: Any, adapter: Path) -> Any:
    """Merges an adapter into the weights, as the runtime does."""
    tensors = {name: value.float() for name, value in load_file(adapter).items()}
    for name, value in tensors.items():
        if name.endswith(".lora_a"):
            name = name.removesuffix(".lora_a")
            model.get_parameter(name).add_(tensors[f"{name}.lora_b"] @ value)
        elif not name.endswith(".lora_b"):
            model.get_parameter(name).copy_(value)
    return model
