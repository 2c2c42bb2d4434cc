"""Tunes DeltaDirect adapters and reports on them, or fits the paper's head. Run it from models/training."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

from . import diagnosis, harm
from .chat import Chat
from .features import Clips, cached, load_model
from .sweeps import DOMAINS
from .tuning import UNIT_STEPS, merge, token_mean_deltas, tune

# The weight of the delta loss, by adapter.
ADAPTERS = {"without-delta-loss": 0.0, "deltadirect": 1.0}


@torch.no_grad()
def fit_head(chat: Chat, clips: Clips, out: Path) -> None:
    """Linear(D, 2) from the untuned projector's δ to the displacement, by ridge regression."""
    deltas = torch.stack([token_mean_deltas(chat.project(sweep.float())) for sweep in clips.features])
    moved = (UNIT_STEPS[2 * clips.axes] * clips.steps[:, None])[:, None].expand(-1, deltas.shape[1], -1)
    known = 3 * len(deltas) // 4
    guessed = deltas[known:] @ diagnosis.ridge(deltas[:known].flatten(0, 1), moved[:known].flatten(0, 1))
    right = (guessed @ UNIT_STEPS.T).argmax(-1) == 2 * clips.axes[known:, None]
    weight = diagnosis.ridge(deltas.flatten(0, 1), moved.flatten(0, 1)).T.contiguous()
    save_file({"weight": weight, "accuracy": right.float().mean()[None]}, out)
    print(f"right on {diagnosis.percent(right)}% of {right.numel()} held-out pairs of frames")


def report(chat: Chat, known: Clips, asked: dict[str, Clips], cases: list[harm.Case]) -> dict[str, Any]:
    states = {domain: diagnosis.states(chat, clips) for domain, clips in asked.items()}
    labels = {domain: clips.labels() for domain, clips in asked.items()}
    lens = {domain: diagnosis.logit_lens(chat, states[domain], labels[domain]) for domain in asked}
    concepts = {domain: diagnosis.concept_vectors(states[domain], labels[domain]) for domain in asked}
    return {
        "direction": {domain: layers[-1] for domain, layers in lens.items()},
        "other questions": harm.score(chat, cases),
        "vision probes": {domain: diagnosis.vision_probes(chat, known, clips) for domain, clips in asked.items()},
        "decoder probes": {domain: diagnosis.decoder_probes(states[domain], labels[domain]) for domain in asked},
        "logit lens": lens,
        "concept vectors": {name: diagnosis.compare_concepts(v, concepts[DOMAINS[0]]) for name, v in concepts.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m deltadirect", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder with images/, outlines/ and classes.json")
    parser.add_argument(
        "work", type=Path, help="gets the features, the adapters and report.json; what is there is kept"
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    parser.add_argument("--head", type=Path, help="only fit the paper's head, and write it here")
    parser.add_argument("--only", choices=ADAPTERS, help="only tune this adapter")
    parser.add_argument("--sweeps", type=int, default=48, help="to tune on; each is two clips")
    parser.add_argument("--scored", type=int, default=10, help="held-out sweeps in each domain")
    parser.add_argument("--domains", type=int, default=len(DOMAINS), help="how many to score")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    model = load_model(args.model)
    known = cached(model, args.photos, args.work, DOMAINS[0], False, args.sweeps, args.seed)
    if args.head:
        return fit_head(Chat(model), known, args.head)

    missing = [
        name for name in ADAPTERS if args.only in (None, name) and not (args.work / f"{name}.safetensors").exists()
    ]
    others = harm.cases(model, args.photos, held_out=False) if missing else []
    for name in missing:
        torch.manual_seed(args.seed)
        tune(load_model(args.model), known, others, ADAPTERS[name], args.steps, args.work / f"{name}.safetensors")
    if args.only:
        return
    scored = DOMAINS[: args.domains]
    asked = {domain: cached(model, args.photos, args.work, domain, True, args.scored, args.seed) for domain in scored}
    cases = harm.cases(model, args.photos, held_out=True)
    reports = {}
    for name in ["untuned", *ADAPTERS]:
        tuned = model if name == "untuned" else merge(load_model(args.model), args.work / f"{name}.safetensors")
        reports[name] = report(Chat(tuned), known, asked, cases)
        print(name, reports[name]["direction"], "other questions:", reports[name]["other questions"], flush=True)
    (args.work / "report.json").write_text(json.dumps(reports, indent=1))


if __name__ == "__main__":
    main()
