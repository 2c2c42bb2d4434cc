"""Fits models/grounding.toml to the candidates in the output of `egosense eval tasks --json`."""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

# Where each weight is pulled to, for the features that few tasks exercise.
START = {
    "serves": {"bias": 4.0, "likelihood": 0.2, "prior": 0.0, "suits": 0.7},
    # A name that the query gives has no other features. The runtime scores it by the line `asked`.
    "named": {"bias": 3.0},
    "shows": {"logit": 0.7, "faint": 1.0, "margin": 0.3, "size": 0.0},
}
NAMED = len(START["serves"])
SHOWS = slice(NAMED + 1, None)
PULL = 1.0
# The outlines miss many things that would serve, so one task in fifty is taken to be mislabelled.
MISLABELLED = 0.02
THRESHOLDS = [0.25, 0.3, 0.35, 0.4, 0.45, 0.5]


@dataclass
class Task:
    kind: str
    features: Tensor
    # Which candidates are right, and which have the same box as which.
    right: Tensor
    same: Tensor
    # By candidate: whether its box shows its name, where that is an outlined class; and the Video-LLM's log-odds.
    shown: dict[int, bool]
    checks: dict[int, float]

    def log_odds(self, weights: Tensor) -> Tensor:
        """Each candidate's, with those of the other names for its box."""
        return (self.same.float() @ (self.features @ weights).exp()).log()

    @property
    def is_named(self) -> bool:
        return bool(self.features[0, NAMED])

    def winner(self, weights: Tensor) -> int:
        return int((self.log_odds(weights) + 1e-3 * self.features @ weights).argmax())


def iou(a: list[float], b: list[float]) -> float:
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def read_task(row: dict[str, Any], plan: dict[str, Any]) -> Task:
    def is_on(one: dict[str, Any], boxes: list[list[float]]) -> bool:
        return any(iou(box, one["box"]) >= 0.5 for box in boxes)

    def features(one: dict[str, Any]) -> list[float]:
        parts = one | {"named": {"bias": float("serves" not in one)}}
        return [parts.get(part, {}).get(key, 0.0) for part in START for key in START[part]]

    found, outlined = plan["candidates"], row["outlined"]
    wanted = [box for target in row["targets"] for box in target["boxes"]]
    said = {check["name"]: check["log_odds"] for check in plan.get("checks", [])}
    return Task(
        row["kind"],
        torch.tensor([features(one) for one in found]),
        torch.tensor([is_on(one, wanted) for one in found]),
        torch.tensor([[one["box"] == other["box"] for other in found] for one in found]),
        {at: is_on(one, outlined[one["name"]]) for at, one in enumerate(found) if one["name"] in outlined},
        {at: said[one["name"]] for at, one in enumerate(found) if one["name"] in said},
    )


def fit(tasks: list[Task]) -> Tensor:
    """The weights under which a softmax over each task's candidates and `not_found` gives the right ones the most."""
    tasks = [task for task in tasks if task.right.any() or task.kind == "none"]
    features = pad_sequence([functional.pad(task.features, (0, 0, 1, 0)) for task in tasks], batch_first=True)
    right = pad_sequence([torch.cat([~task.right.any()[None], task.right]) for task in tasks], batch_first=True)
    padding = pad_sequence([torch.zeros(len(task.right) + 1) for task in tasks], batch_first=True, padding_value=-1e4)
    start = torch.tensor([value for part in START.values() for value in part.values()])
    weights = start.clone().requires_grad_()
    optimiser = torch.optim.Adam([weights], 0.03)
    for _ in range(1500):
        shares = ((features @ weights + padding).softmax(1) * right).sum(1)
        optimiser.zero_grad()
        torch.autograd.backward(PULL * (weights - start).square().sum() - (shares + MISLABELLED).log().sum())
        optimiser.step()
    return weights.detach()


def fit_line(rows: list[tuple[float, float, bool]]) -> Tensor:
    """The scale and bias of x that, added to an offset, give the log-odds of being right. A row holds those three."""
    x, offset, right = torch.tensor(rows).T
    line = torch.zeros(2, requires_grad=True)
    optimiser = torch.optim.Adam([line], 0.03)
    for _ in range(1500):
        optimiser.zero_grad()
        torch.autograd.backward(functional.binary_cross_entropy_with_logits(line[0] * x + line[1] + offset, right))
        optimiser.step()
    return line.detach()


def calibrate(tasks: list[Task], weights: Tensor) -> tuple[dict[str, Tensor], float]:
    """The lines of src/query/score.rs, and the threshold that serves the kinds of task best on average."""
    winners = [(task, task.winner(weights)) for task in tasks]
    purposes = [(task, at) for task, at in winners if not task.is_named]
    winner = fit_line([(float(task.log_odds(weights)[at]), 0, bool(task.right[at])) for task, at in purposes])
    boxes = [(task.features[at], shown) for task in tasks for at, shown in task.shown.items()]
    alone = fit_line([(float(one[SHOWS] @ weights[SHOWS]), 0, shown) for one, shown in boxes])
    asked = fit_line([(float(one[SHOWS] @ weights[SHOWS]), 0, shown) for one, shown in boxes if one[NAMED]])
    scored = [(task, at, float(winner[0] * task.log_odds(weights)[at] + winner[1])) for task, at in purposes]
    named = [(task, task.features[0, SHOWS] @ weights[SHOWS]) for task in tasks if task.is_named]
    scored += [(task, 0, float(asked[0] * shows + asked[1])) for task, shows in named]
    check = fit_line([(task.checks[at], odds, bool(task.right[at])) for task, at, odds in scored if at in task.checks])

    def shares(threshold: float, checked: bool) -> dict[str, float]:
        right: dict[str, list[bool]] = {"explicit": [], "implicit": [], "none": []}
        for task, at, odds in scored:
            odds += float(check[0] * task.checks[at] + check[1]) if checked and at in task.checks else 0
            found = bool(torch.tensor(odds).sigmoid() >= threshold)
            right.get(task.kind, []).append(not found if task.kind == "none" else found and bool(task.right[at]))
        return {kind: round(sum(all_of) / len(all_of), 3) for kind, all_of in right.items()}

    for threshold in THRESHOLDS:
        print(f"{threshold}: {shares(threshold, True)}; with no check {shares(threshold, False)}", file=sys.stderr)
    best = max(THRESHOLDS, key=lambda threshold: sum(shares(threshold, True).values()))
    return {"winner": winner, "alone": alone, "asked": asked, "check": check}, best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="the folder that make_tasks.py wrote")
    parser.add_argument("results", type=Path, help="what `egosense eval tasks --json` printed for it")
    args = parser.parse_args()
    rows = [json.loads(line) for line in (args.tasks / "queries.jsonl").read_text().splitlines()]
    records = [record for record in map(json.loads, args.results.read_text().splitlines()) if "result" in record]
    plans = [(rows[record["line"] - 1], record["result"]["plan"]) for record in records]
    tasks = [read_task(row, plan) for row, plan in plans if plan.get("candidates") and len(plan["steps"]) == 1]
    weights = fit(tasks)
    lines, threshold = calibrate(tasks, weights)
    print("# Written by training/fit_grounding.py. src/query/score.rs explains each weight.")
    print(f"threshold = {threshold}")
    values = iter(weights.tolist())
    for part, keys in START.items():
        entries = [f"{key} = {next(values):.3f}" for key in keys]
        if part != "named":
            print(f"\n[{part}]", *entries, sep="\n")
    for part, (scale, bias) in lines.items():
        print(f"\n[{part}]\nscale = {scale:.3f}\nbias = {bias:.3f}")


if __name__ == "__main__":
    main()
