"""Trains the reader. The same seed and data give the same file on one machine."""

import argparse
import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional
from tqdm import trange

from . import corpus
from .markup import Query
from .network import IGNORED, OF_QUERY, Reader, targets

BATCH, RATE, WARM_UP = 32, 1.5e-3, 0.05
# So many batches are drawn at once and sorted by length, which leaves little padding.
POOL = 24
# It keeps the second-best reading's probability meaningful.
SMOOTHING = 0.02
# The loss of a word counts this much beside that of a query's form.
WORD_WEIGHT = 0.4
# While one file is taught: its queries in a step, and the weight on reading all others as before.
TAUGHT, KEEPING = 8, 10.0


def batches(queries: Iterator[Query], rng: random.Random) -> Iterator[list[Query]]:
    while True:
        pool = sorted(islice(queries, BATCH * POOL), key=lambda query: len(query.text))
        yield from (pool[BATCH * at : BATCH * (at + 1)] for at in rng.sample(range(POOL), POOL))


def loss(reader: Reader, queries: list[Query]) -> Tensor:
    tokens = reader.tokenize([query.text for query in queries])
    logits, total = reader(tokens), torch.zeros(())
    for name, wanted in targets(queries, tokens).items():
        found = logits[name].flatten(0, -2)
        one = functional.cross_entropy(
            found, wanted.flatten(), ignore_index=IGNORED, reduction="sum", label_smoothing=SMOOTHING
        )
        total = total + one * (1 if name in OF_QUERY else WORD_WEIGHT)
    return total / len(queries)


def drift(reader: Reader, before: Reader, queries: list[Query]) -> Tensor:
    """The KL divergence of every head from what it said `before`, on labelled words and unlabelled alike."""
    tokens = reader.tokenize([query.text for query in queries])
    with torch.no_grad():
        kept = before(tokens)
    total = torch.zeros(())
    for name, logits in reader(tokens).items():
        one = functional.kl_div(logits.log_softmax(-1), kept[name].softmax(-1), reduction="none").sum(-1)
        total = total + (one.sum() if name in OF_QUERY else WORD_WEIGHT * (one * tokens["attention_mask"]).sum())
    return total / len(queries)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reader", description=__doc__)
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    parser.add_argument("--data", type=Path, help="a folder with train/instructions.jsonl and instructions/")
    parser.add_argument("--start", type=Path, help="go on from this file, as after adding queries")
    parser.add_argument("--teach", choices=corpus.SHARES, help="learn this source alone, and keep the other readings")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--rate", type=float, default=RATE, help="the peak learning rate; lower it for a short run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bf16", action="store_true", help="mixed precision, for a CPU that has bfloat16")
    args = parser.parse_args()
    if args.teach and not args.start:
        parser.error("--teach needs --start")
    torch.manual_seed(args.seed)
    rng, reader = random.Random(args.seed), Reader()
    if args.start:
        reader.load(args.start)
    # Dropout would count as drift.
    before = Reader().load(args.start).eval() if args.teach else None
    reader.train(before is None)
    taught = corpus.draws(args.data, rng, args.teach)
    supply, tuned = batches(corpus.draws(args.data, rng), rng), list(reader.tuned.values())
    optimiser = torch.optim.AdamW(tuned, args.rate, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (WARM_UP * args.steps), 1 - step / args.steps)
    )
    bar, mean = trange(args.steps, mininterval=30), 0.0
    for _ in bar:
        with torch.autocast("cpu", torch.bfloat16, args.bf16):
            if before is None:
                value = loss(reader, next(supply))
            else:
                value = loss(reader, list(islice(taught, TAUGHT))) + KEEPING * drift(reader, before, next(supply))
        torch.autograd.backward(value)
        torch.nn.utils.clip_grad_norm_(tuned, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        mean += 0.02 * (value.item() - mean)
        bar.set_postfix(loss=f"{mean:.3f}", refresh=False)
    reader.save(args.out)


if __name__ == "__main__":
    main()
