"""Calibrates a vision tower for static INT8 quantisation in TensorRT, which needs fixed activation scales.

For the input of each linear layer it finds a centre and a range for each channel. The range is found as in SmoothQuant.
It then quantises the layers that disturb the network's output least for their size, as many as keep the output's error
within a tolerance. The others stay in f16.

With --smooth it also writes a mean and a divisor for each channel, for the CPU's dynamic per-token quantisation.
"""

import argparse
import bisect
import tomllib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import AutoImageProcessor, AutoModel, AutoModelForImageTextToText, OwlViTForObjectDetection

# The grid search: SmoothQuant's migration strength, which is how much of each channel's magnitude moves into the
# weights, and the fraction of the largest activation that is kept unclipped.
MIGRATION_STRENGTHS = (0.5, 0.7, 0.9)
CLIP_FRACTIONS = (1.0, 0.7)
# The migration strength for the CPU is low, because its Hadamard rotation does most of the work.
CPU_MIGRATION_STRENGTH = 0.25
# A fraction of the median that is added to each channel's magnitude, so that a dead channel is not magnified.
MAGNITUDE_FLOOR = 0.3
TOKENS_PER_PICTURE = 32
HELD_OUT_PICTURES = 2
Network = Callable[[Tensor], Tensor]


@dataclass
class Group:
    """Linear layers that share an input, with its centres and ranges, and the quantisation error per weight."""

    layers: dict[str, nn.Linear]
    ranges: Tensor
    error: float
    smoothing: Tensor


@dataclass
class Sample:
    """One picture's data for a group: its input's statistics, some tokens, and the output's gradient at each."""

    minimum: Tensor
    maximum: Tensor
    mean: Tensor
    variance: Tensor
    tokens: Tensor
    gradients: Tensor


def load(manifest: dict[str, Any]) -> tuple[nn.Module, Network]:
    """Returns the model, and the function from pixels to the output that the runtime uses."""
    repository = manifest["repository"]
    model: Any
    if manifest["family"] == "owlvit":
        model = OwlViTForObjectDetection.from_pretrained(repository)
        return model, lambda pixels: nn.functional.normalize(
            model.class_head.dense0(model.image_embedder(pixels)[0]), dim=-1
        )
    if manifest["family"] == "smolvlm":
        model = AutoModelForImageTextToText.from_pretrained(repository, dtype=torch.float32)
        return model, lambda pixels: model.model.connector(model.model.vision_model(pixels).last_hidden_state)
    model = AutoModel.from_pretrained(repository)
    return model, lambda pixels: model.vision_model(pixels).pooler_output


def fake_quantised(layer: nn.Linear, ranges: Tensor) -> Network:
    """The layer with fake INT8 quantisation, as `smoothed_product` in src/compute/graph/linear.rs builds it."""
    centres, half_ranges = ranges
    weight = layer.weight * half_ranges
    scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
    weight = (weight / scales).round() * scales
    bias = layer(centres)

    def forward(x: Tensor) -> Tensor:
        levels = (127 * (x - centres) / half_ranges).round().clamp(-128, 127)
        return nn.functional.linear(levels / 127, weight, bias)

    return forward


def cpu_smoothing(weights: Tensor, samples: list[Sample]) -> Tensor:
    means = torch.stack([sample.mean for sample in samples])
    std = (torch.stack([sample.variance for sample in samples]).mean(0) + means.var(0)).sqrt()
    std = std + MAGNITUDE_FLOOR * std.median()
    weight_norms = weights.norm(dim=0)
    weight_norms = weight_norms + MAGNITUDE_FLOOR * weight_norms.median()
    return torch.stack([means.mean(0), (std / weight_norms) ** CPU_MIGRATION_STRENGTH])


def fit(layers: dict[str, nn.Linear], samples: list[Sample]) -> Group:
    minimum = torch.stack([sample.minimum for sample in samples]).amin(0)
    maximum = torch.stack([sample.maximum for sample in samples]).amax(0)
    tokens = torch.cat([sample.tokens for sample in samples])
    gradients = torch.cat([sample.gradients for sample in samples])
    weights = torch.cat([layer.weight for layer in layers.values()])
    exact = torch.cat([layer(tokens) for layer in layers.values()], 1)
    peaks = ((maximum - minimum) / 2).clamp(min=1e-2)
    groups = []
    for strength in MIGRATION_STRENGTHS:
        smoothing = peaks**strength / weights.norm(dim=0).clamp(min=1e-4) ** (1 - strength)
        for clip in CLIP_FRACTIONS:
            ranges = torch.stack([(maximum + minimum) / 2, clip * smoothing * (peaks / smoothing).max()]).half().float()
            quantised = torch.cat([fake_quantised(layer, ranges)(tokens) for layer in layers.values()], 1)
            error = float(((quantised - exact) * gradients).square().sum()) / weights.numel()
            groups.append(Group(layers, ranges, error, cpu_smoothing(weights, samples)))
    return min(groups, key=lambda group: group.error)


def sample(tokens: Tensor, gradients: Tensor) -> Sample:
    """Importance sampling: tokens are drawn by their squared gradient, and the gradients are reweighted to match."""
    probabilities = gradients.square().sum(1) + 1e-20
    probabilities /= probabilities.sum()
    drawn = torch.multinomial(probabilities, TOKENS_PER_PICTURE, replacement=True)
    weighted = gradients[drawn] / probabilities[drawn, None].sqrt()
    return Sample(tokens.amin(0), tokens.amax(0), tokens.mean(0), tokens.var(0), tokens[drawn], weighted)


def calibrate(model: nn.Module, network: Network, pictures: list[Tensor]) -> list[Group]:
    """Calibrates the groups of the vision tower's blocks, and sorts them with the least error first."""
    shared = defaultdict[str, dict[str, nn.Linear]](dict)
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear) and "vision_model.encoder" in name:
            shared[name.replace("k_proj", "q_proj").replace("v_proj", "q_proj")][name] = layer
    activations: dict[nn.Module, tuple[Tensor, Tensor]] = {}
    hooks = [
        layer.register_forward_hook(lambda layer, inputs, output: activations.update({layer: (inputs[0], output)}))
        for layers in shared.values()
        for layer in layers.values()
    ]
    samples = defaultdict[str, list[Sample]](list)
    model.requires_grad_(False)
    for pixels in pictures:
        with torch.enable_grad():
            out = network(pixels.clone().requires_grad_())
            layer_gradients = torch.autograd.grad(
                out, [output for _, output in activations.values()], torch.randn_like(out)
            )
        gradients = dict(zip(activations, layer_gradients, strict=True))
        for name, layers in shared.items():
            joined = torch.cat([gradients[layer][0] for layer in layers.values()], 1)
            samples[name].append(sample(activations[layers[name]][0][0].detach(), joined))
    for hook in hooks:
        hook.remove()
    return sorted((fit(shared[name], samples[name]) for name in shared), key=lambda group: group.error)


def output_error(network: Network, groups: list[Group], pictures: list[Tensor], exact: Tensor) -> float:
    layers: list[tuple[Any, Tensor]] = [(layer, group.ranges) for group in groups for layer in group.layers.values()]
    for layer, ranges in layers:
        layer.forward = fake_quantised(layer, ranges)
    quantised = torch.cat([network(pixels) for pixels in pictures])
    for layer, _ in layers:
        del layer.forward
    return float((quantised - exact).norm() / exact.norm())


def crop(photo: Image.Image) -> Image.Image:
    side = min(photo.size) * (0.1 + 0.5 * float(torch.rand(())))
    x, y = ((extent - side) * float(torch.rand(())) for extent in photo.size)
    return photo.crop((x, y, x + side, y + side))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="of a Video-LLM, a detector or a verifier")
    parser.add_argument("photos", type=Path, help="a folder of photos like those that the robot will see")
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    parser.add_argument("--count", type=int, default=18, help="how many of the photos to use")
    parser.add_argument("--tolerance", type=float, default=0.04, help="the output's error, over its size")
    parser.add_argument(
        "--smooth", action="store_true", help="for the CPU too; it pays for OWL-ViT, and not for SigLIP"
    )
    parser.add_argument("--crops", action="store_true", help="use random crops of the photos, as a verifier sees")
    args = parser.parse_args()
    torch.manual_seed(0)
    manifest = tomllib.loads(args.manifest.read_text())
    model, network = load(manifest)
    processor = AutoImageProcessor.from_pretrained(manifest["repository"], do_image_splitting=False)
    paths = sorted(args.photos.iterdir())
    paths = paths[:: max(1, len(paths) // args.count)][: args.count]
    if len(paths) <= HELD_OUT_PICTURES:
        raise SystemExit(f"{args.photos} needs more than {HELD_OUT_PICTURES} photos")
    photos = [Image.open(path).convert("RGB") for path in paths]
    photos = [crop(photo) for photo in photos for _ in range(2)] if args.crops else photos
    pictures = [processor([photo], return_tensors="pt").pixel_values for photo in photos]
    pictures = [pixels.flatten(0, -4) for pixels in pictures]

    groups = calibrate(model, network, pictures[HELD_OUT_PICTURES:])
    exact = torch.cat([network(pixels) for pixels in pictures[:HELD_OUT_PICTURES]])

    def error_with(count: int) -> float:
        return output_error(network, groups[:count], pictures[:HELD_OUT_PICTURES], exact)

    count = bisect.bisect(range(1, len(groups) + 1), args.tolerance, key=error_with)
    tensors = {f"{name}.ranges": group.ranges.half().clone() for group in groups[:count] for name in group.layers}
    if args.smooth:
        tensors |= {f"{name}.smoothing": group.smoothing.half() for group in groups for name in group.layers}
    save_file(tensors, args.out)
    sizes = [sum(layer.weight.numel() for layer in group.layers.values()) for group in groups]
    print(f"{sum(sizes[:count]) / sum(sizes):.0%} of the weights in 8 bits, with an error of {error_with(count):.3f}")


if __name__ == "__main__":
    main()
