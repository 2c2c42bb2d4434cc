"""Finds where the model encodes the direction and where it loses it: linear probes, logit lens and concept vectors."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .chat import Chat
from .features import Clips
from .sweeps import DIRECTIONS
from .wordings import SCORING_WORDING

RIDGE_PENALTY = 0.1
BATCH_SIZE = 8
# Temporal poolings, which reduce [clips, frames, width] to one vector for each clip.
POOLINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "single frame": lambda x: x[:, x.shape[1] // 2],
    "mean": lambda x: x.mean(1),
    "stack": lambda x: x.flatten(1),
    "delta": lambda x: x.diff(dim=1).mean(1),
}


def percent(correct: Tensor) -> float:
    return round(100 * correct.float().mean().item(), 1)


def ridge(x: Tensor, y: Tensor) -> Tensor:
    """Ridge regression from the rows of x to those of y, solved in the dual form."""
    gram = x.double() @ x.double().T
    penalty = RIDGE_PENALTY * gram.diag().mean().clamp(min=1e-9)
    dual_weights: Tensor = torch.linalg.solve(gram + penalty * torch.eye(len(x)), y.double())
    return (x.double().T @ dual_weights).float()


def probe(train: Tensor, train_labels: Tensor, test: Tensor, test_labels: Tensor) -> float:
    """The test accuracy of a linear probe that is fitted to the training clips."""
    mean = train.mean(0)
    std = train.std(0) + 1e-6
    weights = ridge((train - mean) / std, functional.one_hot(train_labels, 4) - 0.25)
    return percent(((test - mean) / std @ weights).argmax(1) == test_labels)


def with_reversed(sweeps: Tensor) -> Tensor:
    return torch.stack([sweeps, sweeps.flip(1)], 1).flatten(0, 1)


@torch.no_grad()
def vision_probes(chat: Chat, train: Clips, test: Clips) -> dict[str, dict[str, float]]:
    """The accuracy of a probe on the mean over tokens, for each pooling, at each encoder layer and the projector."""

    def layers(clips: Clips) -> dict[str, Tensor]:
        projected = torch.stack([chat.project(sweep.float()).mean(1) for sweep in clips.features])
        encoded = {f"encoder {index}": layer for index, layer in enumerate(clips.layers.unbind(2))}
        return {name: with_reversed(layer) for name, layer in (encoded | {"projector": projected}).items()}

    train_layers = layers(train)
    test_layers = layers(test)
    return {
        name: {
            pooling: probe(pool(x), train.labels(), pool(test_layers[name]), test.labels())
            for pooling, pool in POOLINGS.items()
        }
        for name, x in train_layers.items()
    }


@torch.no_grad()
def hidden_states(chat: Chat, clips: Clips) -> Tensor:
    """The decoder's hidden states where the reply begins, as [clips, layers, width]. The last is normalised."""
    hidden = []
    for batch in torch.arange(len(clips)).split(BATCH_SIZE):
        out = chat.run([chat.prompt(chat.project(clips.clip(int(index))), SCORING_WORDING) for index in batch])
        hidden.append(torch.stack([layer[:, -1] for layer in out.hidden_states[1:]], 1))
    return torch.cat(hidden)


@torch.no_grad()
def answers_correct(chat: Chat, hidden: Tensor, labels: Tensor) -> Tensor:
    """Whether each answer is correct, which it is only if the top token of the whole vocabulary is the right word."""
    words = [str(chat.tokenizer.decode(token)).strip().lower() for token in chat.logits(hidden[:, -1]).argmax(1)]
    return torch.tensor([word == DIRECTIONS[label] for word, label in zip(words, labels.tolist(), strict=True)])


def confidence_interval(by_clip: Tensor) -> dict[str, float]:
    """The mean in per cent, and half its 95% interval. A sweep's two clips are one sample, as they err together."""
    by_sweep = 100 * by_clip.float().view(-1, 2).mean(1)
    margin = 1.96 * by_sweep.std().item() / len(by_sweep) ** 0.5
    return {"percent": round(by_sweep.mean().item(), 1), "margin": round(margin, 1), "of": len(by_clip)}


@torch.no_grad()
def logit_lens(chat: Chat, hidden: Tensor, labels: Tensor) -> list[float]:
    """The accuracy if each layer had to answer. The last is the model's own."""
    normed = torch.cat([chat.model.model.text_model.norm(hidden[:, :-1]), hidden[:, -1:]], 1)
    return [percent(chat.direction_scores(layer).argmax(1) == labels) for layer in normed.unbind(1)]


def decoder_probes(hidden: Tensor, labels: Tensor) -> list[float]:
    """The accuracy of a probe at each decoder layer, by four-fold cross-validation over sweeps."""
    folds = torch.arange(len(labels)) // 4 % 4

    def held_out(x: Tensor) -> float:
        each = [probe(x[folds != k], labels[folds != k], x[folds == k], labels[folds == k]) for k in folds.unique()]
        return round(sum(each) / len(each), 1)

    return [held_out(layer) for layer in hidden.unbind(1)]


def concept_vectors(hidden: Tensor, labels: Tensor) -> Tensor:
    """Each direction's mean hidden state at the last layer, minus the mean over all directions."""
    means = torch.stack([hidden[labels == label, -1].mean(0) for label in range(4)])
    return means - means.mean(0)


def compare_concepts(vectors: Tensor, reference: Tensor) -> dict[str, float]:
    cosine = functional.cosine_similarity(vectors, reference).mean().item()
    return {"cosine": round(cosine, 2), "length": round(vectors.norm(dim=1).mean().item(), 2)}
