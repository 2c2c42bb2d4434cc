"""Where in the model the direction is, and where it is lost."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .chat import Chat
from .features import Clips
from .sweeps import DIRECTIONS
from .wordings import SCORING_WORDING

RIDGE, BATCH = 0.1, 8
# Ways to make one vector of a clip's [clips, frames, width].
POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "single frame": lambda x: x[:, x.shape[1] // 2],
    "mean": lambda x: x.mean(1),
    "stack": lambda x: x.flatten(1),
    "delta": lambda x: x.diff(dim=1).mean(1),
}


def percent(right: Tensor) -> float:
    return round(100 * right.float().mean().item(), 1)


def ridge(x: Tensor, y: Tensor) -> Tensor:
    """The linear map from the rows of x to those of y."""
    gram = x.double() @ x.double().T
    penalty = RIDGE * gram.diag().mean().clamp(min=1e-9)
    shares: Tensor = torch.linalg.solve(gram + penalty * torch.eye(len(x)), y.double())
    return (x.double().T @ shares).float()


def probe(known: Tensor, known_labels: Tensor, asked: Tensor, asked_labels: Tensor) -> float:
    """The accuracy of a linear probe that is fitted to other clips."""
    mean, spread = known.mean(0), known.std(0) + 1e-6
    weights = ridge((known - mean) / spread, functional.one_hot(known_labels, 4) - 0.25)
    return percent(((asked - mean) / spread @ weights).argmax(1) == asked_labels)


def both_ways(sweeps: Tensor) -> Tensor:
    return torch.stack([sweeps, sweeps.flip(1)], 1).flatten(0, 1)


@torch.no_grad()
def vision_probes(chat: Chat, known: Clips, asked: Clips) -> dict[str, dict[str, float]]:
    """For each layer of the encoder and for the projector, each pooling's probe on the mean over tokens."""

    def layers(clips: Clips) -> dict[str, Tensor]:
        projected = torch.stack([chat.project(sweep.float()).mean(1) for sweep in clips.features])
        found = {f"encoder {index}": layer for index, layer in enumerate(clips.layers.unbind(2))}
        return {name: both_ways(layer) for name, layer in (found | {"projector": projected}).items()}

    first, second = layers(known), layers(asked)
    return {
        name: {
            way: probe(pool(x), known.labels(), pool(second[name]), asked.labels()) for way, pool in POOLINGS.items()
        }
        for name, x in first.items()
    }


@torch.no_grad()
def states(chat: Chat, clips: Clips) -> Tensor:
    """The decoder's state where the reply begins, as [clips, layers, width]. The last layer's is normalised."""
    found = []
    for batch in torch.arange(len(clips)).split(BATCH):
        out = chat.run([chat.prompt(chat.project(clips.clip(int(index))), SCORING_WORDING) for index in batch])
        found.append(torch.stack([layer[:, -1] for layer in out.hidden_states[1:]], 1))
    return torch.cat(found)


@torch.no_grad()
def answers_right(chat: Chat, found: Tensor, labels: Tensor) -> Tensor:
    """An answer is right only if the likeliest token of all is the right word."""
    words = [str(chat.tokenizer.decode(token)).strip().lower() for token in chat.logits(found[:, -1]).argmax(1)]
    return torch.tensor([word == DIRECTIONS[label] for word, label in zip(words, labels.tolist(), strict=True)])


def interval(by_clip: Tensor) -> dict[str, float]:
    """The mean in per cent, and half its 95% interval. A sweep's two clips are one sample, as they err together."""
    by_sweep = 100 * by_clip.float().view(-1, 2).mean(1)
    margin = 1.96 * by_sweep.std().item() / len(by_sweep) ** 0.5
    return {"percent": round(by_sweep.mean().item(), 1), "margin": round(margin, 1), "of": len(by_clip)}


@torch.no_grad()
def logit_lens(chat: Chat, found: Tensor, labels: Tensor) -> list[float]:
    """The accuracy if each layer had to answer. The last is the model's own."""
    normed = torch.cat([chat.model.model.text_model.norm(found[:, :-1]), found[:, -1:]], 1)
    return [percent(chat.direction_scores(layer).argmax(1) == labels) for layer in normed.unbind(1)]


def decoder_probes(found: Tensor, labels: Tensor) -> list[float]:
    """For each layer, a probe that is fitted to all sweeps but a quarter of them, in turn."""
    folds = torch.arange(len(labels)) // 4 % 4

    def held_out(x: Tensor) -> float:
        each = [probe(x[folds != k], labels[folds != k], x[folds == k], labels[folds == k]) for k in folds.unique()]
        return round(sum(each) / len(each), 1)

    return [held_out(layer) for layer in found.unbind(1)]


def concept_vectors(found: Tensor, labels: Tensor) -> Tensor:
    """Each direction's mean state at the last layer, less the mean over all directions."""
    means = torch.stack([found[labels == label, -1].mean(0) for label in range(4)])
    return means - means.mean(0)


def compare_concepts(vectors: Tensor, reference: Tensor) -> dict[str, float]:
    cosine = functional.cosine_similarity(vectors, reference).mean().item()
    return {"cosine": round(cosine, 2), "length": round(vectors.norm(dim=1).mean().item(), 2)}
