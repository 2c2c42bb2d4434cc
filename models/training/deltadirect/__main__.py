"""Tunes DeltaDirect adapters and reports on them, or fits the paper's head. Run it from models/training."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from . import adapter, diagnosis, forgetting
from .chat import Chat
from .deltas import token_mean_deltas
from .features import Clips, Features, cached, load_model
from .sweeps import DOMAINS, Sampling
from .tuning import distil, tune

# Whether each adapter is tuned with the delta loss.
ADAPTERS = {"without-delta-loss": False, "deltadirect": True}
# Each domain's eighths of the tuning sweeps. Real backgrounds take the most to learn.
DOMAIN_EIGHTHS = [1, 1, 2, 4]
# Distillation takes one step for this many steps of tuning.
STEPS_PER_DISTILLATION_STEP = 6
# The paper's head is fitted at the size that src/eval/baselines/paper_head.rs runs it at.
HEAD_SAMPLING = Sampling(frames=8, size=256)
HEAD_SWEEPS = 48
UNIT_STEPS = torch.tensor([[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]])


@torch.no_grad()
def fit_head(chat: Chat, clips: Clips, out: Path) -> None:
    """Linear(D, 2) from the untuned projector's δ to the displacement, by ridge regression."""
    deltas = torch.stack([token_mean_deltas(chat.project(sweep.float())) for sweep in clips.features])
    displacements = clips.steps[:, None].expand(-1, deltas.shape[1], -1)
    split = 3 * len(deltas) // 4
    predicted = deltas[split:] @ diagnosis.ridge(deltas[:split].flatten(0, 1), displacements[:split].flatten(0, 1))
    correct = (predicted @ UNIT_STEPS.T).argmax(-1) == 2 * clips.axes[split:, None]
    weight = diagnosis.ridge(deltas.flatten(0, 1), displacements.flatten(0, 1)).T.contiguous()
    save_file({"weight": weight, "accuracy": correct.float().mean()[None]}, out)
    print(f"right on {diagnosis.percent(correct)}% of {correct.numel()} held-out pairs of frames")


def report(
    chat: Chat, train: Clips, test: dict[str, Clips], cases: list[forgetting.Case]
) -> tuple[dict[str, Any], Tensor]:
    """Returns one model's part of the report, and whether it answered each clip correctly."""
    states = {domain: diagnosis.hidden_states(chat, clips) for domain, clips in test.items()}
    labels = {domain: clips.labels() for domain, clips in test.items()}
    correct = {domain: diagnosis.answers_correct(chat, states[domain], labels[domain]) for domain in test}
    correct["mean"] = torch.cat(list(correct.values()))
    concepts = {domain: diagnosis.concept_vectors(states[domain], labels[domain]) for domain in test}
    return {
        "direction": {domain: diagnosis.confidence_interval(found) for domain, found in correct.items()},
        "other questions": forgetting.score(chat, cases),
        "vision probes": {domain: diagnosis.vision_probes(chat, train, clips) for domain, clips in test.items()},
        "decoder probes": {domain: diagnosis.decoder_probes(states[domain], labels[domain]) for domain in test},
        "logit lens": {domain: diagnosis.logit_lens(chat, states[domain], labels[domain]) for domain in test},
        "concept vectors": {name: diagnosis.compare_concepts(v, concepts[DOMAINS[0]]) for name, v in concepts.items()},
    }, correct["mean"]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m deltadirect", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with images/, outlines/ and classes.json")
    parser.add_argument("work", type=Path, help="gets features, checkpoints, adapters and report.json, and is resumed")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    parser.add_argument("--head", type=Path, help="only fit the paper's head, and write it here")
    parser.add_argument("--only", choices=ADAPTERS, help="only tune this adapter")
    parser.add_argument("--sweeps", type=int, default=1024, help="to tune on; each is two clips")
    parser.add_argument("--scored", type=int, default=64, help="held-out sweeps in each domain")
    parser.add_argument("--domains", type=int, default=len(DOMAINS), help="how many to score")
    parser.add_argument("--steps", type=int, default=1024)
    parser.add_argument("--frames", type=int, default=Sampling.frames, choices=range(2, 17), help="in a clip")
    parser.add_argument("--size", type=int, default=Sampling.size, choices=range(128, 513, 64), help="a frame's side")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    args = arguments()
    model = load_model(args.model)
    if args.head:
        features = Features(model, args.photos, args.work, HEAD_SAMPLING, args.seed)
        return fit_head(Chat(model), features.clips(DOMAINS[0], False, HEAD_SWEEPS), args.head)

    features = Features(model, args.photos, args.work, Sampling(args.frames, args.size), args.seed)
    counts = [-(-args.sweeps * eighths // 8) for eighths in DOMAIN_EIGHTHS]
    train = [features.clips(domain, False, count) for domain, count in zip(DOMAINS, counts, strict=True)]
    paths = {name: args.work / f"{name}.safetensors" for name in ADAPTERS}

    def rehearsals(split: str) -> list[forgetting.Rehearsal]:
        found: list[forgetting.Rehearsal] = cached(
            features.folder / f"rehearsals-{split}.pt",
            lambda: forgetting.rehearsals(Chat(model), forgetting.cases(model, args.photos, split)),
        )
        return found

    for name in (name for name in ADAPTERS if args.only in (None, name) and not paths[name].exists()):
        clips = Clips.join(train)
        checkpoint = features.folder / f"{name}-{args.sweeps}-{args.steps}.pt"
        if not (tuned_path := checkpoint.with_suffix(".safetensors")).exists():
            rehearsed = rehearsals("tuning")
            torch.manual_seed(args.seed)
            tensors = tune(load_model(args.model), clips, rehearsed, ADAPTERS[name], args.steps, checkpoint)
            adapter.write(tensors, tuned_path, model)
        steps = -(-args.steps // STEPS_PER_DISTILLATION_STEP)
        tensors = distil(load_model(args.model), load_file(tuned_path), clips, rehearsals("distilling"), steps)
        adapter.write(tensors, paths[name], model, clip_frames=str(args.frames), clip_size=str(args.size))
    if args.only:
        return

    test = {domain: features.clips(domain, True, args.scored) for domain in DOMAINS[: args.domains]}
    cases = cached(features.folder / "cases.pt", lambda: forgetting.cases(model, args.photos, "scoring"))
    reports = {}
    correct = {}
    for name in ["untuned", *ADAPTERS]:
        tuned = model if name == "untuned" else adapter.merge(load_model(args.model), paths[name])
        reports[name], correct[name] = report(Chat(tuned), train[0], test, cases)
        print(name, reports[name]["direction"], "other questions:", reports[name]["other questions"], flush=True)
    gain = diagnosis.confidence_interval(correct["deltadirect"].float() - correct["without-delta-loss"].float())
    reports["deltadirect"]["gain from the delta loss"] = gain
    print("gain from the delta loss:", gain)
    (args.work / "report.json").write_text(json.dumps(reports, indent=1))


if __name__ == "__main__":
    main()
