"""Trains a motion projector and its head for a SmolVLM2 model, on generated scenes only."""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from tqdm import trange

import motion_net as net
from scenes import Library, training_pair

SIZE = 268  # 64 x 64 tokens
CROP = 140  # the projector is local, so it learns as well from small pictures
COMPONENTS = 128
CUT_SHARE = 0.04
# Fixed, so that the noise on a blank wall gives a short token and texture gives one of length 1.
GAIN = 12.0


def batch(library: Library, rng: np.random.Generator, size: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Normalised frames before and after, and each cell's flow in tokens as [B, H, H, 2]."""
    pairs = [training_pair(library, rng, size) for _ in range(count)]
    before, after, flow = (torch.from_numpy(np.stack(part)) for part in zip(*pairs, strict=True))
    first = (net.PATCH + net.STRIDE) // 2
    centres = slice(first, size - first + 1, 2 * net.STRIDE)
    return (
        before.permute(0, 3, 1, 2) / 127.5 - 1,
        after.permute(0, 3, 1, 2) / 127.5 - 1,
        flow[:, centres, centres] / net.STRIDE,
    )


def patch_embedding(repository: str) -> tuple[Tensor, Tensor]:
    """The encoder's first layer, as a matrix and a bias."""
    with safe_open(hf_hub_download(repository, "model.safetensors"), "pt") as weights:
        name = "model.vision_model.embeddings.patch_embedding"
        return weights.get_tensor(f"{name}.weight").flatten(1), weights.get_tensor(f"{name}.bias")


class Projector(nn.Module):
    """Linear(768, 32) on the encoder's patch embedding, learned in a whitened basis."""

    def __init__(self, repository: str, frames: Tensor) -> None:
        super().__init__()
        self.embed, self.embed_bias = patch_embedding(repository)
        features = functional.unfold(frames, net.PATCH, stride=12).transpose(1, 2).flatten(0, 1) @ self.embed.T
        self.mean = features.mean(0) + self.embed_bias
        variance, vectors = torch.linalg.eigh(torch.cov(features.T))
        self.basis = (vectors / variance.clamp(min=1e-8).sqrt()).flip(1)[:, :COMPONENTS].T
        self.mix = nn.Parameter(0.1 * torch.randn(net.CHANNELS, COMPONENTS) / (1 + torch.arange(COMPONENTS) / 30))
        self.offset = nn.Parameter(torch.zeros(net.CHANNELS))

    def linear(self) -> tuple[Tensor, Tensor]:
        weight = GAIN * self.mix / self.mix.norm() @ self.basis
        return weight, self.offset - weight @ self.mean

    def forward(self, pixels: Tensor) -> Tensor:
        weight, bias = self.linear()
        folded = (weight @ self.embed).view(net.CHANNELS, 3, net.PATCH, net.PATCH)
        return net.project(pixels, folded, weight @ self.embed_bias + bias)


def schedule(parameters: list[nn.Parameter], rate: float, steps: int) -> torch.optim.lr_scheduler.OneCycleLR:
    return torch.optim.lr_scheduler.OneCycleLR(torch.optim.Adam(parameters), rate, steps, pct_start=0.1)


def descend(plan: torch.optim.lr_scheduler.OneCycleLR, loss: Tensor) -> None:
    plan.optimizer.zero_grad()
    torch.autograd.backward(loss)
    nn.utils.clip_grad_norm_(plan.optimizer.param_groups[0]["params"], 1.0)
    plan.optimizer.step()
    plan.step()


def train_projector(projector: Projector, library: Library, rng: np.random.Generator, steps: int) -> None:
    """Makes the true displacement the best match, and the deltas point at it: a per-token displacement loss."""
    log_sharpness = nn.Parameter(torch.tensor(2.5))
    plan = schedule([*projector.parameters(), log_sharpness], 0.01, steps)
    for _ in (bar := trange(steps, desc="projector", mininterval=10)):
        before, after, flow = batch(library, rng, CROP, 4)
        first, second = projector(before), projector(after)
        axis = 2 * torch.arange(float(flow.shape[1]))
        target = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1) + flow
        seen = ((flow.abs() <= net.RADIUS) & (target >= 0) & (target <= axis[-1])).all(-1)
        near = (net.displacements() - flow[..., None, :]).abs().amax(-1) < 0.8
        belief = (-log_sharpness.exp() * net.pool(net.match(first, second))).softmax(-1)
        matching = -((belief * near).sum(-1) + 1e-3).log()[seen].mean()
        refined = net.refine(first, second, flow.round())[:, :2].permute(0, 2, 3, 1)
        displacement = 0.5 * ((refined - flow).square().sum(-1) + 0.02**2).log()[seen].mean()
        descend(plan, 0.5 * matching + displacement)
        bar.set_postfix(matching=matching.item(), displacement=displacement.item(), refresh=False)


@torch.no_grad()
def measure(projector: Projector, library: Library, rng: np.random.Generator, count: int) -> tuple[Tensor, Tensor]:
    """The kernels' evidence and the true flow for `count` pairs, a few of them cuts between scenes."""
    cells, flows = [], []
    for _ in trange(count, desc="evidence", mininterval=10):
        before, after, flow = batch(library, rng, SIZE, 1)
        if rng.random() < CUT_SHARE:
            after, flow = batch(library, rng, SIZE, 1)[1], 5 * torch.randn_like(flow)
        cells.append(net.evidence(projector(before), projector(after)))
        flows.append(flow.permute(0, 3, 1, 2))
    return torch.cat(cells), torch.cat(flows)


def mirror(cells: Tensor, flow: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """The same examples with x (axis 0) or y (axis 1) reversed."""
    cells, flow = cells.flip(3 - axis), flow.flip(3 - axis)
    cells[:, [axis, 3]] *= -1
    flow[:, axis] *= -1
    return cells, flow


def train_head(cells: Tensor, flows: Tensor, steps: int) -> net.Head:
    head = net.Head()
    plan = schedule(list(head.parameters()), 0.004, steps)
    for _ in (bar := trange(steps, desc="head", mininterval=10)):
        pick = torch.randint(len(cells), (8,))
        given, flow = cells[pick], flows[pick]
        for axis in (0, 1):
            if torch.rand(()) < 0.5:
                given, flow = mirror(given, flow, axis)
        out = head(given)
        error = ((out[:, :2] - flow).square().sum(1) + 0.01**2).sqrt()
        # The square root keeps hopeless cells from drowning the rest; the second term is a Laplace likelihood.
        loss = 4 * (error + 0.02).sqrt().mean() + 0.25 * (error.detach() * (-out[:, 2]).exp() + out[:, 2]).mean()
        descend(plan, loss)
        bar.set_postfix(loss=loss.item(), refresh=False)
    return head


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with images/*.jpg and outlines/*.txt")
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-500M-Video-Instruct")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the steps and the examples")
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    rng = np.random.default_rng(args.seed)
    library = Library.load(args.photos, held_out=False)

    projector = Projector(args.model, batch(library, rng, CROP, 400)[0])
    train_projector(projector, library, rng, round(1500 * args.scale))
    head = train_head(*measure(projector, library, rng, round(2500 * args.scale)), round(4000 * args.scale))
    weight, bias = projector.linear()
    tensors = {"projector.weight": weight, "projector.bias": bias, **head.state_dict(prefix="head.")}
    save_file({name: value.detach().contiguous() for name, value in tensors.items()}, args.out)

    cells, flows = measure(projector, Library.load(args.photos, held_out=True), rng, round(200 * args.scale))
    for name, found in (("kernels alone", cells), ("with the head", head(cells).detach())):
        error = (found[:, :2] - flows).norm(dim=1) * net.STRIDE
        print(f"{name}: median error {error.median():.3f} px, {(error < 1).float().mean():.1%} within 1 px")


if __name__ == "__main__":
    main()
