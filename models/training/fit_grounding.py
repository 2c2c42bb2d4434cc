"""Fits models/grounding.toml to the candidates in the output of `egosense eval tasks --json`."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# Where each weight is pulled to, for the features that few tasks exercise.
START = {
    "serves": {
        "bias": 3.0,
        "likelihood": 0.8,
        "prior": -0.3,
        "named": 1.5,
        "unlisted": -1.0,
        "purpose": -1.5,
        "landmark": -3.0,
        "rival": -1.0,
    },
    "shows": {"bias": 2.5, "logit": 0.9, "margin": 0.6, "size": 0.0},
}
PULL = 0.5
# A wrong object is the worst fault, so it costs this much more than a needless `not_found`.
WRONG_COST = 0.5


def iou(a: list[float], b: list[float]) -> float:
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def read_candidates(tasks: Path, results: Path) -> list[dict[str, Any]]:
    """Each candidate, with its task's line and whether its box is one that the task needs."""
    rows = [json.loads(line) for line in (tasks / "queries.jsonl").read_text().splitlines()]
    candidates = []
    for record in map(json.loads, results.read_text().splitlines()):
        for candidate in record.get("result", {}).get("plan", {}).get("candidates", []):
            boxes = [box for target in rows[record["line"] - 1]["targets"] for box in target["boxes"]]
            right = any(iou(box, candidate["box"]) >= 0.5 for box in boxes)
            candidates.append(candidate | {"line": record["line"], "right": right})
    return candidates


def fit(candidates: list[dict[str, Any]]) -> tuple[dict[str, Tensor], list[float]]:
    """The weights of the two logistic factors, and each candidate's score."""
    features = {part: torch.tensor([[c[part][key] for key in START[part]] for c in candidates]) for part in START}
    starts = {part: torch.tensor(list(START[part].values())) for part in START}
    weights = {part: start.clone().requires_grad_() for part, start in starts.items()}
    right = torch.tensor([float(candidate["right"]) for candidate in candidates])
    optimiser = torch.optim.Adam(weights.values(), 0.03)
    for _ in range(3000):
        scores = torch.stack([(features[part] @ weights[part]).sigmoid() for part in START]).prod(0)
        loss = torch.nn.functional.binary_cross_entropy(scores, right, reduction="sum")
        optimiser.zero_grad()
        (loss + PULL * sum((weights[part] - starts[part]).square().sum() for part in START)).backward()
        optimiser.step()
    return weights, scores.tolist()


def best_threshold(candidates: list[dict[str, Any]], scores: list[float]) -> float:
    tops = {c["line"]: (score, c["right"]) for score, c in sorted(zip(scores, candidates, strict=True), key=lambda p: p[0])}

    def gain(threshold: float) -> float:
        return sum(1 if right else -WRONG_COST for score, right in tops.values() if score >= threshold)

    return max((step / 100 for step in range(5, 80)), key=gain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path, help="the folder that make_tasks.py wrote")
    parser.add_argument("results", type=Path, help="what `egosense eval tasks --json` printed for it")
    args = parser.parse_args()
    candidates = read_candidates(args.tasks, args.results)
    weights, scores = fit(candidates)
    print("# Written by training/fit_grounding.py. src/query/score.rs explains each weight.")
    print(f"threshold = {best_threshold(candidates, scores)}")
    for part, values in weights.items():
        print(f"\n[{part}]")
        for key, value in zip(START[part], values.tolist(), strict=True):
            print(f"{key} = {value:.3f}")


if __name__ == "__main__":
    main()
