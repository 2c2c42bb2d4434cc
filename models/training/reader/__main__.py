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
from .network import IGNORE_INDEX, QUERY_HEADS, Reader, targets

BATCH_SIZE = 32
LEARNING_RATE = 1.5e-3
WARM_UP_FRACTION = 0.05
# Length bucketing: this many batches are drawn at once and sorted by length, which leaves little padding.
BATCHES_PER_POOL = 24
# Label smoothing keeps the second-best reading's probability meaningful.
LABEL_SMOOTHING = 0.02
# The weight of each word's loss, relative to that of the query's form.
WORD_WEIGHT = 0.4
# With --teach: the new queries in each step, and the weight of the KL penalty that keeps other readings unchanged.
TEACH_BATCH_SIZE = 8
KL_WEIGHT = 10.0


def batches(queries: Iterator[Query], rng: random.Random) -> Iterator[list[Query]]:
    while True:
        pool = sorted(islice(queries, BATCH_SIZE * BATCHES_PER_POOL), key=lambda query: len(query.text))
        for index in rng.sample(range(BATCHES_PER_POOL), BATCHES_PER_POOL):
            yield pool[BATCH_SIZE * index : BATCH_SIZE * (index + 1)]


def loss(reader: Reader, queries: list[Query]) -> Tensor:
    tokens = reader.tokenize([query.text for query in queries])
    logits = reader(tokens)
    total = torch.zeros(())
    for name, target in targets(queries, tokens).items():
        flat_logits = logits[name].flatten(0, -2)
        head_loss = functional.cross_entropy(
            flat_logits, target.flatten(), ignore_index=IGNORE_INDEX, reduction="sum", label_smoothing=LABEL_SMOOTHING
        )
        total = total + head_loss * (1 if name in QUERY_HEADS else WORD_WEIGHT)
    return total / len(queries)


def drift(reader: Reader, reference: Reader, queries: list[Query]) -> Tensor:
    """The KL divergence of every head from the `reference` model's, on labelled and unlabelled words alike."""
    tokens = reader.tokenize([query.text for query in queries])
    with torch.no_grad():
        reference_logits = reference(tokens)
    total = torch.zeros(())
    for name, logits in reader(tokens).items():
        reference_probs = reference_logits[name].softmax(-1)
        kl = functional.kl_div(logits.log_softmax(-1), reference_probs, reduction="none").sum(-1)
        total = total + (kl.sum() if name in QUERY_HEADS else WORD_WEIGHT * (kl * tokens["attention_mask"]).sum())
    return total / len(queries)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reader", description=__doc__)
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    parser.add_argument("--data", type=Path, help="a folder with train/instructions.jsonl and instructions/")
    parser.add_argument("--start", type=Path, help="go on from this file, as after adding queries")
    parser.add_argument(
        "--teach", choices=corpus.SOURCE_WEIGHTS, help="learn this source alone, and keep the other readings"
    )
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument(
        "--rate", type=float, default=LEARNING_RATE, help="the peak learning rate; lower it for a short run"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bf16", action="store_true", help="mixed precision, for a CPU that has bfloat16")
    args = parser.parse_args()
    if args.teach and not args.start:
        parser.error("--teach needs --start")
    torch.manual_seed(args.seed)
    rng = random.Random(args.seed)
    reader = Reader()
    if args.start:
        reader.load(args.start)
    # Dropout would count as drift.
    reference = Reader().load(args.start).eval() if args.teach else None
    reader.train(reference is None)
    new_queries = corpus.sample_queries(args.data, rng, args.teach)
    training_batches = batches(corpus.sample_queries(args.data, rng), rng)
    tuned = list(reader.tuned.values())
    optimiser = torch.optim.AdamW(tuned, args.rate, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (WARM_UP_FRACTION * args.steps), 1 - step / args.steps)
    )
    bar = trange(args.steps, mininterval=30)
    mean_loss = 0.0
    for _ in bar:
        with torch.autocast("cpu", torch.bfloat16, args.bf16):
            if reference is None:
                step_loss = loss(reader, next(training_batches))
            else:
                new_loss = loss(reader, list(islice(new_queries, TEACH_BATCH_SIZE)))
                step_loss = new_loss + KL_WEIGHT * drift(reader, reference, next(training_batches))
        torch.autograd.backward(step_loss)
        torch.nn.utils.clip_grad_norm_(tuned, 1.0)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        mean_loss += 0.02 * (step_loss.item() - mean_loss)
        bar.set_postfix(loss=f"{mean_loss:.3f}", refresh=False)
    reader.save(args.out)


if __name__ == "__main__":
    main()
