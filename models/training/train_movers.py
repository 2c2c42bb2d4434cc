"""Trains the mover classifier (src/motion/classifier.rs) on the candidates in the clips of make_clips.py."""

import argparse
import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from make_clips import FRAMES

HIDDEN_UNITS = 48
STEPS = 1500
WEIGHT_DECAY = 0.05


def is_mover(movers: list[dict[str, Any]], frame: int, box: list[float], velocity: list[float]) -> float | None:
    """A candidate's label: 1 if it overlaps a mover and goes its way, None if it is a small part of one, or else 0."""
    label: float | None = 0.0
    for mover in movers:
        true = np.average(mover["boxes"], 0, [FRAMES - frame - 0.5, frame + 0.5])
        sides = np.minimum(true[2:], box[2:]) - np.maximum(true[:2], box[:2])
        intersection = sides.clip(0).prod()
        box_area, true_area = ((b[2] - b[0]) * (b[3] - b[1]) + 1e-9 for b in (box, true))
        shift = np.array(mover["shift"] or velocity)
        agrees = shift @ velocity >= 0.7 * np.linalg.norm(shift) * np.linalg.norm(velocity)
        if agrees and intersection > 0.3 * box_area:
            if intersection > 0.1 * true_area:
                return 1.0
            label = None
    return label


def examples(folder: Path, egosense: str) -> tuple[Tensor, Tensor, Tensor]:
    """Each candidate's features, label and clip number, parsed from egosense's trace log.

    The features come in the order of `MoverFeatures::to_array` in src/motion/features.rs.
    """
    rows = [json.loads(line) for line in (folder / "labels.jsonl").read_text().splitlines()]
    log = folder / "candidates.log"
    with log.open("w") as out:
        command = [egosense, "motion", *(folder / row["video"] for row in rows)]
        env = os.environ | {"EGOSENSE_LOG": "egosense::motion=trace"}
        subprocess.run(command, stdout=out, stderr=out, env=env, check=True)
    found = []
    clip = 0
    frame = 1
    for line in log.read_text().splitlines():
        if " candidate " in line:
            box, velocity, features = json.loads(line.split(" candidate ")[1])
            if (label := is_mover(rows[clip]["movers"], frame, box, velocity)) is not None:
                found.append((features, label, clip))
        elif " read frame " in line:
            frame = frame + 1 if frame + 1 < FRAMES else 1
            clip += frame == 1
    features, labels, clips = (torch.tensor(part) for part in zip(*found, strict=True))
    return features, labels, clips


def fit(features: Tensor, labels: Tensor) -> nn.Sequential:
    """Trains the classifier on standardised features, and folds the standardisation into its first layer."""
    mean = features.mean(0)
    std = features.std(0) + 1e-6
    hidden = nn.Linear(features.shape[1], HIDDEN_UNITS)
    out = nn.Linear(HIDDEN_UNITS, 1)
    net = nn.Sequential(hidden, nn.ReLU(), out)
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=WEIGHT_DECAY)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, STEPS)
    for _ in range(STEPS):
        batch = torch.randint(len(labels), (1024,))
        # Generated scenes are tidier than real ones, so input noise keeps it from relying on exact values.
        inputs = (features[batch] - mean) / std + 0.15 * torch.randn(len(batch), len(mean))
        optimiser.zero_grad()
        torch.autograd.backward(nn.functional.binary_cross_entropy_with_logits(net(inputs)[:, 0], labels[batch]))
        optimiser.step()
        scheduler.step()
    with torch.no_grad():
        hidden.weight /= std
        hidden.bias.sub_(hidden.weight @ mean)
    return net.requires_grad_(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="the folder that make_clips.py wrote")
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    parser.add_argument("--egosense", default="egosense", help="the binary")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    features, labels, clips = examples(args.clips, args.egosense)
    held_out = clips % 5 == 0
    probabilities = fit(features[~held_out], labels[~held_out])(features[held_out])[:, 0].sigmoid()
    print(f"{len(labels)} candidates, {labels.mean():.0%} of them movers. In every fifth clip, held out:")
    for low in torch.arange(0, 1, 0.2):
        within = labels[held_out][(probabilities >= low) & (probabilities < low + 0.2001)]
        print(f"  given {low:.1f} to {low + 0.2:.1f}: {within.mean():.0%} of {len(within)} are movers")
    hidden, _, out = fit(features, labels)
    save_file(hidden.state_dict(prefix="hidden.") | out.state_dict(prefix="out."), args.out)


if __name__ == "__main__":
    main()
