"""The delta loss, and the warm-up that applies it to the projector and then to the decoder's first layers.

The paper's head reads the mean of the tokens' deltas. On a real background that says little, because an object that
moves from one token to another leaves the mean unchanged. So the projector is fitted to the deltas' first spatial
moments. The decoder is slow to learn those from the next-token loss alone, so the head reads its hidden state at the
token that closes the clip.
"""

from dataclasses import dataclass
from math import isqrt
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import trange

from .adapter import PROJECTOR
from .chat import Chat
from .features import Clips
from .forgetting import Rehearsal

# The projector's output gets three channels: how much of the object a token holds, and its x and y in the token.
CHANNELS = 3
# A channel's typical delta, as a fraction of a token's norm.
CHANNEL_STRENGTH = 0.3
# A typical displacement, as a fraction of the norm of the decoder's hidden state.
HEAD_STRENGTH = 0.5
# The ridge penalty, and the penalty on what a still background puts into the channels, which the decoder would have to
# cancel. These and the learning rate were chosen on an eighth of the tuning sweeps.
RIDGE_PENALTY = 1.5
BACKGROUND_PENALTY = 0.1
# The head reads the hidden state after this many layers.
HEAD_LAYER = 2
# The decoder's warm-up. The preservation loss keeps the hidden states of still photos unchanged.
LEARNING_RATE = 1e-2
BATCH_SIZE = 6
PRESERVATION_WEIGHT = 3.0


def cell_centres(count: int) -> Tensor:
    """The x and y of the cells of a square grid, as [2, count], in fractions of the picture from its centre."""
    side = isqrt(count)
    axis = (torch.arange(side) + 0.5) / side - 0.5
    return torch.stack([axis.repeat(side), axis.repeat_interleave(side)])


def token_mean_deltas(tokens: Tensor) -> Tensor:
    """The paper's δ, from [..., frames, tokens, width]."""
    return tokens.mean(-2).diff(dim=-2)


def fit_salience(clips: Clips) -> Tensor:
    """Ridge regression for the linear function of a patch's features whose first moment follows the object."""
    patches = clips.features.shape[2]
    moments = torch.stack([cell_centres(patches) @ sweep.float() / patches for sweep in clips.features]).double()
    std = moments.diff(dim=1).flatten(0, 2).std(0)
    deltas = moments.diff(dim=1).mean(1).flatten(0, 1) / std
    still = (moments.mean(1) - moments.mean((0, 1))).flatten(0, 1) / std
    gram = (deltas.T @ deltas + BACKGROUND_PENALTY * still.T @ still) / len(deltas)
    gram = gram + RIDGE_PENALTY * torch.eye(len(std))
    weights: Tensor = torch.linalg.solve(gram, deltas.T @ clips.steps.flatten().double() / len(deltas))
    return (weights / std).float()


def sample_inputs(model: Any, clips: Clips) -> Tensor:
    """The projector's input for some of the sweeps: [sweeps, frames, tokens, width]."""
    connector = model.model.connector
    subset = clips.features[:: max(1, len(clips.axes) // 128)]
    return torch.stack([connector.pixel_shuffle(sweep.float(), connector.scale_factor) for sweep in subset])


@torch.no_grad()
def reserve_channels(model: Any, clips: Clips) -> Tensor:
    """Points the LoRAs at the directions that the projector's output uses least, which changes no answer yet.

    Returns the two directions that are reserved for the displacement.
    """
    projector = model.get_submodule(PROJECTOR)
    tokens = projector.base(sample_inputs(model, clips)).flatten(0, 2)
    channels, displacement = torch.linalg.eigh(tokens.T @ tokens).eigenvectors.T[: CHANNELS + 2].split(CHANNELS)
    projector.lora_a[:CHANNELS] = 0
    projector.lora_b[:, :CHANNELS] = CHANNEL_STRENGTH * tokens.norm(dim=1).median() * channels.T
    for index, layer in enumerate(model.model.text_model.layers):
        # The layer's RMSNorm scales each dimension first, which the LoRA undoes.
        gain = layer.input_layernorm.weight
        rows = (channels if index < HEAD_LAYER else displacement) * gain / (gain**2 + 0.1 * gain.square().mean())
        for lora in (layer.self_attn.k_proj, layer.self_attn.v_proj):
            lora.lora_a[: len(rows)] = nn.functional.normalize(rows)
    return torch.as_tensor(displacement)


@dataclass
class Head:
    """A fixed linear read-out of the displacement. The targets have a mean length of 1, like the paper's."""

    weight: Tensor
    origin: Tensor
    targets: Tensor  # [sweeps, 2]

    def loss(self, states: Tensor, sweeps: Tensor) -> Tensor:
        """`states` are the closing token's hidden states, for each of `sweeps` forwards and then for each backwards."""
        targets = torch.cat([self.targets[sweeps], -self.targets[sweeps]])
        return ((states - self.origin) @ self.weight.T - targets).square().mean()


def bidirectional_prompts(chat: Chat, tokens: Tensor) -> Tensor:
    """The prompts up to the closing token, for [sweeps, frames, tokens, width] forwards and then backwards."""
    return torch.stack([chat.pictures(clip) for clip in torch.cat([tokens, tokens.flip(1)])])


@torch.no_grad()
def make_head(chat: Chat, clips: Clips, directions: Tensor) -> Head:
    tokens = torch.stack([chat.project(sweep.float()) for sweep in clips.features[:32]])
    states = chat.early_states(bidirectional_prompts(chat, tokens), HEAD_LAYER)[:, -1]
    weight = directions / (HEAD_STRENGTH * states.norm(dim=1).mean())
    return Head(weight, states.mean(0), clips.steps / clips.steps.norm(dim=1).mean())


@torch.no_grad()
def warm_up_projector(model: Any, clips: Clips) -> None:
    within = cell_centres(model.model.connector.scale_factor**2)
    rows = (torch.cat([torch.ones_like(within[:1]), within])[..., None] * fit_salience(clips)).flatten(1)
    std = (sample_inputs(model, clips) @ rows.T).diff(dim=1).flatten(0, 2).std(0)
    model.get_submodule(PROJECTOR).lora_a[:CHANNELS] = rows / std[:, None]


def warm_up_decoder(chat: Chat, clips: Clips, head: Head, photos: list[tuple[Tensor, Tensor]], steps: int) -> None:
    """`photos` holds prompts, with the hidden states to preserve. Only the layers below the head are run."""
    with torch.no_grad():
        tokens = torch.stack([chat.project(sweep.float()) for sweep in clips.features])
    layers = chat.model.model.text_model.layers[:HEAD_LAYER]
    tuned = [value for value in layers.parameters() if value.requires_grad]
    optimiser = torch.optim.Adam(tuned)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps, pct_start=0.1, cycle_momentum=False)
    for step in (bar := trange(steps, desc="warm-up", mininterval=30)):
        sweeps = torch.randint(len(tokens), (BATCH_SIZE,))
        delta = head.loss(chat.early_states(bidirectional_prompts(chat, tokens[sweeps]), HEAD_LAYER)[:, -1], sweeps)
        prompt, reference = photos[step % len(photos)]
        drift = (chat.early_states(prompt, HEAD_LAYER) - reference).square().sum(-1) / reference.square().sum(-1)
        torch.autograd.backward(delta + PRESERVATION_WEIGHT * drift.mean())
        nn.utils.clip_grad_norm_(tuned, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        bar.set_postfix(delta=delta.item(), refresh=False)


def warm_up(chat: Chat, clips: Clips, head: Head, rehearsals: list[Rehearsal], steps: int) -> None:
    warm_up_projector(chat.model, clips)
    with torch.no_grad():
        prompts = [chat.prompt(chat.project(features.float()), question)[None] for features, question, _ in rehearsals]
        photos = [(prompt, chat.early_states(prompt, HEAD_LAYER)) for prompt in prompts]
    warm_up_decoder(chat, clips, head, photos, steps)
