"""Tunes LoRAs on the projector and the decoder: next-token loss, plus the delta loss.

Some steps also rehearse another question. Without that the model says a direction to everything.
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
from .harm import Rehearsal
from .wordings import exchange

# The projector is wide, so each of its weights needs a far smaller step.
RATES = {"decoder": 1e-3, "projector": 1e-6}
# Every so-manyth step rehearses, with this weight beside 1 for each clip.
REHEARSAL_STEPS, REHEARSAL = 4, 2.0
CHECKPOINT_STEPS = 100
# The last stage's rate, and its rehearsals in a step.
DISTILLING_RATE, DISTILLED = 2e-4, 3
# The warm-up has this many steps for each of the tuning's, and five of them take as long as one. Without the delta
# loss, that time goes to more tuning.
WARM_UP_STEPS, WARM_UP_COST = 1.5, 0.2


def sweep_losses(chat: Chat, clips: Clips, sweep: int, head: Head | None, rng: random.Random) -> Tensor:
    """The next-token and the delta loss. The sweep goes both ways, so only its order can lower them."""
    tokens = chat.project(clips.clip(2 * sweep))
    question, replies = exchange(rng)
    replies = replies[2 * int(clips.axes[sweep]) :][:2]
    prompts = [chat.prompt(way, question, reply) for way, reply in zip((tokens, tokens.flip(0)), replies, strict=True)]
    out, states, wanted = chat.run(prompts), [], []
    for state, prompt, reply in zip(out.last_hidden_state, prompts, replies, strict=True):
        said = chat.tokenizer.encode(f"{reply}<end_of_utterance>", add_special_tokens=False)
        states.append(state[len(prompt) - len(said) : len(prompt)])
        wanted += said
    next_token = functional.cross_entropy(chat.logits(torch.cat(states)), torch.tensor(wanted), reduction="sum") / 2
    if head is None:
        return torch.stack([next_token, torch.tensor(0.0)])
    closing = out.hidden_states[HEAD_LAYER][:, len(chat.pictures(tokens)) - 1]
    return torch.stack([next_token, head.loss(closing, torch.tensor([sweep]))])


def rehearsal_loss(chat: Chat, rehearsals: list[Rehearsal]) -> Tensor:
    """The summed cross-entropy with the untuned model's first words."""
    prompts = [chat.prompt(chat.project(features.float()), question) for features, question, _ in rehearsals]
    states = chat.run(prompts).last_hidden_state
    last = torch.stack([state[len(prompt) - 1] for state, prompt in zip(states, prompts, strict=True)])
    return functional.cross_entropy(chat.logits(last), torch.stack([one[2] for one in rehearsals]), reduction="sum")


def tune(
    model: Any, clips: Clips, rehearsals: list[Rehearsal], delta_loss: bool, steps: int, checkpoint: Path
) -> dict[str, Tensor]:
    """Gives the adapter's tensors. It goes on from `checkpoint`, if that exists. `model` is left tuned."""
    decoder = add_loras(model, attention_layers(model))
    projector = add_loras(model, [PROJECTOR])
    chat, directions = Chat(model), reserve_channels(model, clips)
    head = make_head(chat, clips, directions) if delta_loss else None
    warm_up_steps = round(WARM_UP_STEPS * steps)
    if head is None:
        steps += round(WARM_UP_COST * warm_up_steps)
    elif not checkpoint.exists():
        warm_up(chat, clips, head, rehearsals, warm_up_steps)
    groups = {"decoder": decoder, "projector": projector}
    tuned = decoder | projector
    optimiser = torch.optim.Adam([{"params": list(group.values())} for group in groups.values()], fused=True)
    rates = [RATES[name] for name in groups]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rates, steps, pct_start=0.05, cycle_momentum=False)
    if checkpoint.exists():
        values, *states = torch.load(checkpoint)
        for name, value in values.items():
            tuned[name].data.copy_(value)
        optimiser.load_state_dict(states[0])
        schedule.load_state_dict(states[1])

    recent, sweeps = torch.zeros(2), len(clips.axes)
    for step in (bar := trange(schedule.last_epoch, steps, desc=checkpoint.stem, mininterval=30)):
        # What a step draws follows from its number, so a run that is resumed gives the same adapter.
        rng = random.Random(step)
        sweep = random.Random(step // sweeps).sample(range(sweeps), sweeps)[step % sweeps]
        loss = (losses := sweep_losses(chat, clips, sweep, head, rng)).sum()
        if step % REHEARSAL_STEPS == 0:
            loss = loss + REHEARSAL * rehearsal_loss(chat, [rng.choice(rehearsals)])
        torch.autograd.backward(loss)
        for group in groups.values():
            nn.utils.clip_grad_norm_(list(group.values()), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        recent += 0.03 * (losses.detach() - recent)
        bar.set_postfix(next_token=recent[0].item(), delta=recent[1].item(), refresh=False)
        if step % CHECKPOINT_STEPS == 0:
            save([tuned, optimiser.state_dict(), schedule.state_dict()], checkpoint)
    return tuned


def distil(
    model: Any, tensors: dict[str, Tensor], clips: Clips, rehearsals: list[Rehearsal], steps: int
) -> dict[str, Tensor]:
    """Goes on from an adapter's `tensors` at a low rate, mostly on rehearsals, to undo its drift on other questions."""
    decoder = add_loras(model, attention_layers(model))
    tuned = decoder | add_loras(model, [PROJECTOR])
    for name, value in tuned.items():
        value.data.copy_(tensors[name])
        value.requires_grad_(name in decoder)
    chat, rng = Chat(model), random.Random(0)
    optimiser = torch.optim.Adam(list(decoder.values()), DISTILLING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, steps)
    for _ in trange(steps, desc="distilling", mininterval=30):
        loss = sweep_losses(chat, clips, rng.randrange(len(clips.axes)), None, rng).sum()
        loss = loss + REHEARSAL * rehearsal_loss(chat, rng.sample(rehearsals, DISTILLED))
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(list(decoder.values()), 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    return tuned
