"""Trains the purpose head, which scores how well each object name serves a task.

The head is a linear map from the decoder's hidden state after the task into the detector's text embedding space. It has
no per-name weights, so it also scores names that it was not trained on.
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
NAMING_TEMPLATES = [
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
L2_PENALTY = 2.0
BATCH_SIZE = 16
HELD_OUT_FRACTION = 0.2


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
def hidden_states(model: Any, tokenizer: Any, tasks: list[str]) -> Tensor:
    """The last hidden state after each task.

    The few-shot examples are prefilled once into a KV cache. Each batch is packed into one sequence, with a mask that
    lets each task attend only to the examples and to itself.
    """
    examples = tokenizer.encode((MODELS / "prompts/needs.txt").read_text().rstrip(), add_special_tokens=False)
    kv_cache = model(torch.tensor([examples]), use_cache=True).past_key_values
    states = []
    for first in trange(0, len(tasks), BATCH_SIZE, mininterval=10):
        texts = [f" {task}\nObject needed:" for task in tasks[first : first + BATCH_SIZE]]
        tokens = tokenizer(texts, add_special_tokens=False).input_ids
        lengths = torch.tensor([len(one) for one in tokens])
        owner = torch.repeat_interleave(lengths)
        position = torch.cat([torch.arange(len(one)) for one in tokens])
        causal_mask = (owner[:, None] == owner) & (position[:, None] >= position)
        mask = torch.cat([causal_mask.new_ones(len(causal_mask), len(examples)), causal_mask], 1)[None, None]
        ids = torch.tensor([sum(tokens, [])])
        position_ids = position[None] + len(examples)
        out = model(ids, position_ids=position_ids, attention_mask=mask, past_key_values=kv_cache)
        kv_cache.crop(-len(causal_mask))
        states.append(out.last_hidden_state[0, lengths.cumsum(0) - 1])
    return torch.cat(states)


def whitening(rows: Tensor) -> Tensor:
    """A matrix that partly whitens the centred `rows`, and scales them to a mean norm of 1."""
    centred = rows - rows.mean(0)
    _, singular_values, axes = torch.linalg.svd(centred, full_matrices=False)
    matrix = axes.T / (singular_values + singular_values.mean()).sqrt()
    return torch.as_tensor(matrix / (centred @ matrix).norm(dim=1).mean())


def fit(states: Tensor, first_tokens: Tensor, names: Tensor, targets: Tensor) -> dict[str, Tensor]:
    """Fits the head. `first_tokens` is [tasks, names, 2]: each name's first token's log-probability, and its prior."""
    state_whitening = whitening(states)
    name_whitening = 10 * whitening(names)
    x = (states - states.mean(0)) @ state_whitening
    y = names @ name_whitening
    matrix = torch.zeros(x.shape[1], y.shape[1], requires_grad=True)
    mix = torch.tensor([0.7, -0.3], requires_grad=True)
    optimiser = torch.optim.LBFGS([matrix, mix], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        log_probs = (x @ matrix @ y.T + first_tokens @ mix).log_softmax(1)
        total = L2_PENALTY * matrix.square().sum() - (log_probs * targets / targets.sum(1, keepdim=True)).sum()
        torch.autograd.backward(total)
        return total

    optimiser.step(loss)
    weight = (state_whitening @ matrix.detach() @ name_whitening.T).T.contiguous().half()
    return {"map.weight": weight, "map.bias": -weight.float() @ states.mean(0), "mix": mix.detach()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-500M-Video-Instruct")
    parser.add_argument("--detector", default="google/owlvit-base-patch32")
    args = parser.parse_args()
    names = read_names()
    purposes = read_purposes()
    rng = random.Random(0)
    rows = purposes + [(rng.choice(NAMING_TEMPLATES).format(name), [name]) for name in names]
    targets = torch.tensor([[float(name in serving) for name in names] for _, serving in rows])

    model: Any = AutoModelForImageTextToText.from_pretrained(args.model, dtype=torch.float32).requires_grad_(False)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    vague = (MODELS / "prompts/vague.txt").read_text()
    states = hidden_states(model.model.text_model, tokenizer, [task for task, _ in rows] + vague.splitlines())
    first = [tokenizer.encode(f" {name}", add_special_tokens=False)[0] for name in names]
    after_task, prior = model.lm_head(states).log_softmax(1)[:, first].split(len(rows))
    states = states[: len(rows)]
    first_tokens = torch.stack([after_task, prior.mean(0).expand_as(after_task)], 2)
    embeddings = embed_names(names, args.detector)

    held_out = torch.tensor([index < len(purposes) and rng.random() < HELD_OUT_FRACTION for index in range(len(rows))])
    head = fit(states[~held_out], first_tokens[~held_out], embeddings, targets[~held_out])
    mapped = states[held_out] @ head["map.weight"].float().T + head["map.bias"]
    head_scores = mapped @ embeddings.T + first_tokens[held_out] @ head["mix"]
    for name, scores in {"decoder": after_task[held_out], "head": head_scores}.items():
        correct = targets[held_out].gather(1, scores.argmax(1, keepdim=True))
        print(f"{name}: the best name serves {correct.sum():.0f} of {len(correct)} held-out purposes")
    save_file(fit(states, first_tokens, embeddings, targets), args.out, {"detector": args.detector})


if __name__ == "__main__":
    main()
