"""Trains the purpose head: a linear map from the decoder's state after a task into the detector's space of names.

It has no weights of its own for any name, so it also scores names that it was not trained on.
"""

import argparse
import random
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from tqdm import trange
from transformers import AutoModelForImageTextToText, AutoTokenizer, OwlViTModel

MODELS = Path(__file__).resolve().parents[1]
# Tasks that name their object. They keep the head from favouring the names of purposes.txt over the rest.
NAMING = [
    "Bring me the {}",
    "Where is my {}?",
    "Clean the {}",
    "Check the {} for damage",
    "Go to the {}",
    "Could you move the {} out of the way",
    "Show me the {} in the kitchen",
    "I'm looking for a {}",
    "Wipe the dust off the {}",
    "Take the {} away",
]
PULL, BATCH, FOLDS = 2.0, 16, 5


def read_names() -> list[str]:
    lines = [line for line in (MODELS / "names.txt").read_text().splitlines() if not line.startswith("#")]
    return [name.strip() for line in lines for name in line.split(",") if name.strip()]


def read_purposes() -> list[tuple[str, list[str]]]:
    lines = Path(__file__).with_name("purposes.txt").read_text().splitlines()
    entries = [line.split(": ", 1) for line in lines if not line.startswith("#")]
    return [(task, names.replace("+", "|").split("|")) for names, tasks in entries for task in tasks.split("; ")]


@torch.no_grad()
def embed_names(names: list[str], repository: str) -> Tensor:
    model: Any = OwlViTModel.from_pretrained(repository)
    captions = [f"a photo of a {name}" for name in names]
    tokens = AutoTokenizer.from_pretrained(repository)(captions, padding=True, return_tensors="pt")
    return torch.nn.functional.normalize(model.text_projection(model.text_model(**tokens).pooler_output))


@torch.no_grad()
def read_tasks(model: Any, tokenizer: Any, tasks: list[str]) -> Tensor:
    """The last state after each task. A batch is one sequence, in which each task sees the examples and itself."""
    examples = tokenizer.encode((MODELS / "prompts/needs.txt").read_text().rstrip(), add_special_tokens=False)
    cache, states = model(torch.tensor([examples]), use_cache=True).past_key_values, []
    for first in trange(0, len(tasks), BATCH, mininterval=10):
        texts = [f" {task}\nObject needed:" for task in tasks[first : first + BATCH]]
        tokens = tokenizer(texts, add_special_tokens=False).input_ids
        lengths = torch.tensor([len(one) for one in tokens])
        owner, place = torch.repeat_interleave(lengths), torch.cat([torch.arange(len(one)) for one in tokens])
        own = (owner[:, None] == owner) & (place[:, None] >= place)
        mask = torch.cat([own.new_ones(len(own), len(examples)), own], 1)[None, None]
        ids, places = torch.tensor([sum(tokens, [])]), place[None] + len(examples)
        out = model(ids, position_ids=places, attention_mask=mask, past_key_values=cache)
        cache.crop(-len(own))
        states.append(out.last_hidden_state[0, lengths.cumsum(0) - 1])
    return torch.cat(states)


def whitening(rows: Tensor) -> Tensor:
    """A matrix that halfway evens out the spread of centred `rows`, and leaves them about 1 long."""
    centred = rows - rows.mean(0)
    _, spread, axes = torch.linalg.svd(centred, full_matrices=False)
    matrix = axes.T / (spread + spread.mean()).sqrt()
    return torch.as_tensor(matrix / (centred @ matrix).norm(dim=1).mean())


def fit(states: Tensor, openings: Tensor, names: Tensor, wanted: Tensor) -> dict[str, Tensor]:
    """`openings` is [tasks, names, 2]: the log-probability of each name's first token, after the task and by habit."""
    into, out = whitening(states), 10 * whitening(names)
    x, y = (states - states.mean(0)) @ into, names @ out
    matrix, mix = torch.zeros(x.shape[1], y.shape[1], requires_grad=True), torch.tensor([0.7, -0.3], requires_grad=True)
    optimiser = torch.optim.LBFGS([matrix, mix], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        shares = (x @ matrix @ y.T + openings @ mix).log_softmax(1)
        total = PULL * matrix.square().sum() - (shares * wanted / wanted.sum(1, keepdim=True)).sum()
        torch.autograd.backward(total)
        return total

    optimiser.step(loss)
    weight = (into @ matrix.detach() @ out.T).T.contiguous().half()
    return {"map.weight": weight, "map.bias": -weight.float() @ states.mean(0), "mix": mix.detach()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-500M-Video-Instruct")
    parser.add_argument("--detector", default="google/owlvit-base-patch32")
    args = parser.parse_args()
    names, purposes, rng = read_names(), read_purposes(), random.Random(0)
    rows = purposes + [(rng.choice(NAMING).format(name), [name]) for name in names]
    wanted = torch.tensor([[float(name in serving) for name in names] for _, serving in rows])

    model: Any = AutoModelForImageTextToText.from_pretrained(args.model, dtype=torch.float32).requires_grad_(False)
    tokenizer, vague = AutoTokenizer.from_pretrained(args.model), (MODELS / "prompts/vague.txt").read_text()
    states = read_tasks(model.model.text_model, tokenizer, [task for task, _ in rows] + vague.splitlines())
    first = [tokenizer.encode(f" {name}", add_special_tokens=False)[0] for name in names]
    now, habit = model.lm_head(states).log_softmax(1)[:, first].split(len(rows))
    states, openings = states[: len(rows)], torch.stack([now, habit.mean(0).expand_as(now)], 2)
    embeddings = embed_names(names, args.detector)

    held = torch.tensor([index < len(purposes) and rng.random() < 1 / FOLDS for index in range(len(rows))])
    head = fit(states[~held], openings[~held], embeddings, wanted[~held])
    mapped = states[held] @ head["map.weight"].float().T + head["map.bias"]
    for name, scores in {"decoder": now[held], "head": mapped @ embeddings.T + openings[held] @ head["mix"]}.items():
        right = wanted[held].gather(1, scores.argmax(1, keepdim=True))
        print(f"{name}: the best name serves {right.sum():.0f} of {len(right)} held-out purposes")
    save_file(fit(states, openings, embeddings, wanted), args.out, {"detector": args.detector})


if __name__ == "__main__":
    main()
