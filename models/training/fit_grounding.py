"""Fits models/grounding.toml to the candidates in the output of `egosense eval tasks --json`."""

import argparse
import json
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

# Where each weight is pulled to, for the features that few tasks exercise.
START = {
    "serves": {
        "bias": 4.0,
        "likelihood": 0.7,
        "prior": -0.2,
        "named": 1.0,
        "unlisted": 0.0,
        "purpose": -5.0,
        "landmark": -4.0,
        "rival": -1.0,
        "displaced": -1.0,
    },
    "shows": {"logit": 0.7, "faint": 1.0, "margin": 0.3, "size": 0.0},
}
PULL = 1.0
# The outlines miss many things that would serve, so one task in fifty is taken to be mislabelled.
MISLABELLED = 0.02
# Of 0.3 to 0.6, this got the most training tasks right under cross-validation.
THRESHOLD = 0.4


def iou(a: list[float], b: list[float]) -> float:
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def read_tasks(tasks: Path, results: Path) -> list[tuple[Tensor, Tensor]]:
    """For each task, its candidates' features; and which are right, with `not_found` as one more."""
    rows, found = [json.loads(line) for line in (tasks / "queries.jsonl").read_text().splitlines()], []
    for record in map(json.loads, results.read_text().splitlines()):
        if candidates := record.get("result", {}).get("plan", {}).get("candidates"):
            boxes = [box for target in rows[record["line"] - 1]["targets"] for box in target["boxes"]]
            right = [any(iou(box, one["box"]) >= 0.5 for box in boxes) for one in candidates] + [not boxes]
            features = [[one[part][key] for part in START for key in START[part]] for one in candidates]
            if any(right):
                found.append((torch.tensor([*features, [0.0] * len(features[0])]), torch.tensor(right)))
    return found


def fit(tasks: list[tuple[Tensor, Tensor]]) -> list[float]:
    """The weights under which a softmax over each task's candidates gives the right ones the most."""
    features, right = (pad_sequence(list(part), batch_first=True) for part in zip(*tasks, strict=True))
    padding = pad_sequence([torch.zeros(len(one)) for _, one in tasks], batch_first=True, padding_value=-1e4)
    start = torch.tensor([value for part in START.values() for value in part.values()])
    weights = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([weights], 0.03)
    for _ in range(2000):
        shares = ((features @ weights + padding).softmax(1) * right).sum(1)
        optimiser.zero_grad()
        torch.autograd.backward(PULL * (weights - start).square().sum() - (shares + MISLABELLED).log().sum())
        optimiser.step()
    return weights.tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="the folder that make_tasks.py wrote")
    parser.add_argument("results", type=Path, help="what `egosense eval tasks --json` printed for it")
    args = parser.parse_args()
    weights = iter(fit(read_tasks(args.tasks, args.results)))
    print("# Written by training/fit_grounding.py. src/query/score.rs explains each weight.")
    print(f"threshold = {THRESHOLD}")
    for part, keys in START.items():
        print(f"\n[{part}]")
        for key in keys:
            print(f"{key} = {next(weights):.3f}")


if __name__ == "__main__":
    main()
