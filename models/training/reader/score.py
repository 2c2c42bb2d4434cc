"""Scores the reader, through `egosense parse`, on wording that it was not trained on."""

import argparse
import json
import random
import re
import statistics
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import corpus, markup
from .markup import KINDS, THINGS, Query

Reading = dict[str, Any]

INTENTS = {
    "find": "find",
    "count": "count",
    "list": "list",
    "verify": "exists verify",
    "question": "identify question when",
    "motion": "motion_check motion_ask",
    "alert": "alert",
    "command": "stop forget setting",
    "none": "greeting thanks remark help offtopic move foreign",
}
INTENT_OF = {form: intent for intent, forms in INTENTS.items() for form in forms.split()}
# The kinds of span that each held-out file tests. A query is correct if its intent and all such spans are.
SCORED_KINDS = {"talk": "", "exclusions": "TXA", "roles": "TUDLX", "motion": "TCVKNGY"}


@dataclass
class Case:
    text: str
    expected: object
    predicted: Callable[[Reading], object]


def slot(kind: str, text: str, values: list[str]) -> str | None:
    """The part of a span that reaches the plan. A thing is matched by its last word, so "the [wine] glass" misses."""
    if kind == "A":
        return f"not {text.lower()}" if "not" in values else None
    if kind in THINGS:
        is_named = not {"any", "it", "what"} & {*values}
        return f"{kind} {text.lower().split()[-1]}" if is_named else None
    return " ".join([kind, *sorted(set(values) - {"than"})])


def labelled(query: Query, kinds: str) -> Case:
    letters = {name: letter for letter, name in KINDS.items()}

    def slots(spans: list[tuple[str, str, list[str]]]) -> list[str]:
        return sorted(filter(None, (slot(*span) for span in spans if span[0] and span[0] in kinds)))

    def predicted(reading: Reading) -> object:
        spans = reading["plan"]["reading"]["spans"]
        return reading["intent"], slots([(letters[span["kind"]], span["text"], span["values"]) for span in spans])

    spans = [(piece.kind, piece.text, list(piece.values)) for piece in query.pieces]
    return Case(query.text, (INTENT_OF[query.form], slots(spans)), predicted)


def renamed(query: Query, names: list[str], rng: random.Random) -> Query:
    def is_named(piece: markup.Piece) -> bool:
        is_thing = bool(piece.kind) and piece.kind in THINGS and piece.clause != "need"
        return is_thing and not {"any", "it", "other", "what", "person", "at"} & {*piece.values}

    pieces = [piece.with_text(rng.choice(names)) if is_named(piece) else piece for piece in query.pieces]
    return Query(query.form, query.tense, pieces)


def alfred_cases(data: Path) -> Iterator[Case]:
    """ALFRED's steps that act on a thing, list at most two, and name the first by its class."""

    def letters_only(words: str) -> str:
        return re.sub("[^a-z]", "", words.lower())

    def first_target(reading: Reading, name: str) -> str:
        targets = [thing for thing in reading["things"] if thing["role"] == "target"]
        words = "".join(" ".join([*thing["attributes"], thing["name"]]) for thing in targets[:1])
        return name if name in letters_only(words) else words

    def case(text: str, name: str) -> Case:
        return Case(text, name, lambda reading: first_target(reading, name))

    for row in map(json.loads, (data / "instructions/steps.jsonl").read_text().splitlines()):
        if row["action"] != "GotoLocation" and 1 <= len(row["things"]) <= 2:
            if (name := letters_only(row["things"][0])) in letters_only(row["text"]):
                yield case(" ".join(row["text"].split()), name)


def test_sets(folder: Path, data: Path | None) -> dict[str, list[Case]]:
    rng = random.Random(0)
    names = corpus.names(held_out=True)
    cases = {}
    if data:
        cases["ALFRED, first target"] = list(alfred_cases(data))
        cases["OpenEQA, intent"] = [labelled(query, "") for query in corpus.openeqa(data, held_out=True)]
    for name, kinds in SCORED_KINDS.items():
        queries = [pattern.sample(rng) for pattern in markup.read(folder / f"{name}.txt")]
        cases[name] = [labelled(query, kinds) for query in queries]
        if kinds:
            cases[f"{name}, held-out nouns"] = [labelled(renamed(query, names, rng), kinds) for query in queries]
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m reader.score", description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with instructions/steps.jsonl and questions.jsonl")
    parser.add_argument("--queries", type=Path, default=corpus.HERE / "held_out", help="a folder like held_out")
    parser.add_argument("--program", default="egosense")
    parser.add_argument("--misses", action="store_true", help="print each miss")
    args = parser.parse_args()
    latencies: list[float] = []
    for name, cases in test_sets(args.queries, args.data).items():
        texts = "".join(f"{case.text}\n" for case in cases)
        result = subprocess.run(
            [args.program, "parse", "--json"], input=texts, stdout=subprocess.PIPE, text=True, check=True
        )
        verdicts: Counter[bool] = Counter()
        for case, reading in zip(cases, map(json.loads, result.stdout.splitlines()), strict=True):
            latencies.append(reading["latency_ms"])
            is_correct = case.predicted(reading) == case.expected
            verdicts[is_correct] += 1
            if args.misses and not is_correct:
                print(f"  {case.text}\n    wanted {case.expected}, found {case.predicted(reading)}")
        print(f"{name}: {verdicts[True]} of {len(cases)} ({verdicts[True] / len(cases):.1%})")
    percentiles = statistics.quantiles(latencies, n=100)
    print(f"a reading: {percentiles[49]:.1f} ms at the median, {percentiles[98]:.1f} ms at the 99th percentile")


if __name__ == "__main__":
    main()
