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
COMPONENTS = 128  # the principal components of the patch embedding that are kept
CUT_FRACTION = 0.04  # of the head's examples, which are cuts between unrelated scenes
# The gain is fixed, so that noise on a blank wall gives a token of small norm and texture gives one of norm 1.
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


def make_scheduler(
    parameters: list[nn.Parameter], learning_rate: float, steps: int
) -> torch.optim.lr_scheduler.OneCycleLR:
    return torch.optim.lr_scheduler.OneCycleLR(torch.optim.Adam(parameters), learning_rate, steps, pct_start=0.1)


def optimiser_step(scheduler: torch.optim.lr_scheduler.OneCycleLR, loss: Tensor) -> None:
    scheduler.optimizer.zero_grad()
    torch.autograd.backward(loss)
    nn.utils.clip_grad_norm_(scheduler.optimizer.param_groups[0]["params"], 1.0)
    scheduler.optimizer.step()
    scheduler.step()


def train_projector(projector: Projector, library: Library, rng: np.random.Generator, steps: int) -> None:
    """Trains with a matching loss on the cost volume, and a per-token displacement loss on the refined flow."""
    log_inverse_temperature = nn.Parameter(torch.tensor(2.5))
    scheduler = make_scheduler([*projector.parameters(), log_inverse_temperature], 0.01, steps)
    for _ in (bar := trange(steps, desc="projector", mininterval=10)):
        before, after, flow = batch(library, rng, CROP, 4)
        first = projector(before)
        second = projector(after)
        axis = 2 * torch.arange(float(flow.shape[1]))
        target = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1) + flow
        valid = ((flow.abs() <= net.RADIUS) & (target >= 0) & (target <= axis[-1])).all(-1)
        near = (net.displacements() - flow[..., None, :]).abs().amax(-1) < 0.8
        probabilities = (-log_inverse_temperature.exp() * net.pool(net.match(first, second))).softmax(-1)
        matching = -((probabilities * near).sum(-1) + 1e-3).log()[valid].mean()
        refined = net.refine(first, second, flow.round())[:, :2].permute(0, 2, 3, 1)
        displacement = 0.5 * ((refined - flow).square().sum(-1) + 0.02**2).log()[valid].mean()
        optimiser_step(scheduler, 0.5 * matching + displacement)
        bar.set_postfix(matching=matching.item(), displacement=displacement.item(), refresh=False)


@torch.no_grad()
def head_examples(
    projector: Projector, library: Library, rng: np.random.Generator, count: int
) -> tuple[Tensor, Tensor]:
    """The head's inputs and the true flow for `count` pairs of frames, a few of which are cuts between scenes."""
    cells = []
    flows = []
    for _ in trange(count, desc="evidence", mininterval=10):
        before, after, flow = batch(library, rng, SIZE, 1)
        if rng.random() < CUT_FRACTION:
            after = batch(library, rng, SIZE, 1)[1]
            flow = 5 * torch.randn_like(flow)
        cells.append(net.evidence(projector(before), projector(after)))
        flows.append(flow.permute(0, 3, 1, 2))
    return torch.cat(cells), torch.cat(flows)


def mirror(cells: Tensor, flow: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Flips the examples horizontally (axis 0) or vertically (axis 1)."""
    cells = cells.flip(3 - axis)
    flow = flow.flip(3 - axis)
    cells[:, [axis, 3]] *= -1
    flow[:, axis] *= -1
    return cells, flow


def train_head(cells: Tensor, flows: Tensor, steps: int) -> net.Head:
    head = net.Head()
    scheduler = make_scheduler(list(head.parameters()), 0.004, steps)
    for _ in (bar := trange(steps, desc="head", mininterval=10)):
        indices = torch.randint(len(cells), (8,))
        inputs = cells[indices]
        flow = flows[indices]
        for axis in (0, 1):
            if torch.rand(()) < 0.5:
                inputs, flow = mirror(inputs, flow, axis)
        out = head(inputs)
        error = ((out[:, :2] - flow).square().sum(1) + 0.01**2).sqrt()
        # The square root keeps outliers from dominating. The second term is a Laplace negative log-likelihood.
        loss = 4 * (error + 0.02).sqrt().mean() + 0.25 * (error.detach() * (-out[:, 2]).exp() + out[:, 2]).mean()
        optimiser_step(scheduler, loss)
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
    head = train_head(*head_examples(projector, library, rng, round(2500 * args.scale)), round(4000 * args.scale))
    weight, bias = projector.linear()
    tensors = {"projector.weight": weight, "projector.bias": bias, **head.state_dict(prefix="head.")}
    save_file({name: value.detach().contiguous() for name, value in tensors.items()}, args.out)

    cells, flows = head_examples(projector, Library.load(args.photos, held_out=True), rng, round(200 * args.scale))
    for name, predicted in (("kernels alone", cells), ("with the head", head(cells).detach())):
        error = (predicted[:, :2] - flows).norm(dim=1) * net.STRIDE
        print(f"{name}: median error {error.median():.3f} px, {(error < 1).float().mean():.1%} within 1 px")


if __name__ == "__main__":
    main()
