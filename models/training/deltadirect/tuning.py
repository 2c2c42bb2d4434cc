"""Fine-tunes LoRAs on the projector and the decoder, with the next-token loss plus the delta loss.

Some steps also rehearse a question that is not about motion. Without that, the model answers everything with a
direction.
"""

import random
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import trange

from .adapter import PROJECTOR, add_loras, attention_layers
from .chat import Chat
from .deltas import HEAD_LAYER, Head, make_head, reserve_channels, warm_up
from .features import Clips, save
from .forgetting import Rehearsal
from .wordings import exchange

# The projector is wide, so it needs a far lower learning rate.
LEARNING_RATES = {"decoder": 1e-3, "projector": 1e-6}
# One step in this many adds a rehearsal loss, whose weight is relative to that of one clip.
REHEARSAL_INTERVAL = 4
REHEARSAL_WEIGHT = 2.0
CHECKPOINT_INTERVAL = 100
DISTILLATION_LEARNING_RATE = 2e-4
REHEARSALS_PER_DISTILLATION_STEP = 3
# The warm-up's steps for each step of tuning.
WARM_UP_RATIO = 1.5
# The time of a warm-up step, relative to a step of tuning. Without the delta loss, that time goes to more tuning.
WARM_UP_COST = 0.2


def sweep_losses(chat: Chat, clips: Clips, sweep: int, head: Head | None, rng: random.Random) -> Tensor:
    """The next-token loss and the delta loss. The sweep is played both ways, so only frame order can lower them."""
    tokens = chat.project(clips.clip(2 * sweep))
    question, replies = exchange(rng)
    replies = replies[2 * int(clips.axes[sweep]) :][:2]
    prompts = [chat.prompt(way, question, reply) for way, reply in zip((tokens, tokens.flip(0)), replies, strict=True)]
    out = chat.run(prompts)
    states = []
    targets = []
    for state, prompt, reply in zip(out.last_hidden_state, prompts, replies, strict=True):
        reply_tokens = chat.tokenizer.encode(f"{reply}<end_of_utterance>", add_special_tokens=False)
        states.append(state[len(prompt) - len(reply_tokens) : len(prompt)])
        targets += reply_tokens
    next_token = functional.cross_entropy(chat.logits(torch.cat(states)), torch.tensor(targets), reduction="sum") / 2
    if head is None:
        return torch.stack([next_token, torch.tensor(0.0)])
    closing = out.hidden_states[HEAD_LAYER][:, len(chat.pictures(tokens)) - 1]
    return torch.stack([next_token, head.loss(closing, torch.tensor([sweep]))])


def rehearsal_loss(chat: Chat, rehearsals: list[Rehearsal]) -> Tensor:
    """The summed cross-entropy with the untuned model's distributions over the first token."""
    prompts = [chat.prompt(chat.project(features.float()), question) for features, question, _ in rehearsals]
    states = chat.run(prompts).last_hidden_state
    last = torch.stack([state[len(prompt) - 1] for state, prompt in zip(states, prompts, strict=True)])
    return functional.cross_entropy(chat.logits(last), torch.stack([one[2] for one in rehearsals]), reduction="sum")


def tune(
    model: Any, clips: Clips, rehearsals: list[Rehearsal], delta_loss: bool, steps: int, checkpoint: Path
) -> dict[str, Tensor]:
    """Tunes `model` in place, and returns the adapter's tensors. It resumes from `checkpoint` if that exists."""
    decoder = add_loras(model, attention_layers(model))
    projector = add_loras(model, [PROJECTOR])
    chat = Chat(model)
    directions = reserve_channels(model, clips)
    head = make_head(chat, clips, directions) if delta_loss else None
    warm_up_steps = round(WARM_UP_RATIO * steps)
    if head is None:
        steps += round(WARM_UP_COST * warm_up_steps)
    elif not checkpoint.exists():
        warm_up(chat, clips, head, rehearsals, warm_up_steps)
    groups = {"decoder": decoder, "projector": projector}
    tuned = decoder | projector
    optimiser = torch.optim.Adam([{"params": list(group.values())} for group in groups.values()], fused=True)
    rates = [LEARNING_RATES[name] for name in groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, steps, pct_start=0.05, cycle_momentum=False)
    if checkpoint.exists():
        values, optimiser_state, schedule_state = torch.load(checkpoint)
        for name, value in values.items():
            tuned[name].data.copy_(value)
        optimiser.load_state_dict(optimiser_state)
        schedule.load_state_dict(schedule_state)

    mean_losses = torch.zeros(2)
    sweeps = len(clips.axes)
    for step in (bar := trange(schedule.last_epoch, steps, desc=checkpoint.stem, mininterval=30)):
        # Each step is seeded by its number, so a resumed run gives the same adapter.
        rng = random.Random(step)
        sweep = random.Random(step // sweeps).sample(range(sweeps), sweeps)[step % sweeps]
        losses = sweep_losses(chat, clips, sweep, head, rng)
        loss = losses.sum()
        if step % REHEARSAL_INTERVAL == 0:
            loss = loss + REHEARSAL_WEIGHT * rehearsal_loss(chat, [rng.choice(rehearsals)])
        torch.autograd.backward(loss)
        for group in groups.values():
            nn.utils.clip_grad_norm_(list(group.values()), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        mean_losses += 0.03 * (losses.detach() - mean_losses)
        bar.set_postfix(next_token=mean_losses[0].item(), delta=mean_losses[1].item(), refresh=False)
        if step % CHECKPOINT_INTERVAL == 0:
            save([tuned, optimiser.state_dict(), schedule.state_dict()], checkpoint)
    return tuned


def distil(
    model: Any, tensors: dict[str, Tensor], clips: Clips, rehearsals: list[Rehearsal], steps: int
) -> dict[str, Tensor]:
    """Continues from an adapter's `tensors` at a low learning rate, mostly on rehearsals, to undo its forgetting."""
    decoder = add_loras(model, attention_layers(model))
    tuned = decoder | add_loras(model, [PROJECTOR])
    for name, value in tuned.items():
        value.data.copy_(tensors[name])
        value.requires_grad_(name in decoder)
    chat = Chat(model)
    rng = random.Random(0)
    optimiser = torch.optim.Adam(list(decoder.values()), DISTILLATION_LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, steps)
    for _ in trange(steps, desc="distilling", mininterval=30):
        loss = sweep_losses(chat, clips, rng.randrange(len(clips.axes)), None, rng).sum()
        loss = loss + REHEARSAL_WEIGHT * rehearsal_loss(chat, rng.sample(rehearsals, REHEARSALS_PER_DISTILLATION_STEP))
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(list(decoder.values()), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return tuned
