"""The reader's training data, and its held-out split."""

import json
import random
import zlib
from collections.abc import Iterator
from pathlib import Path

from . import alfred, markup
from .augment import Augmenter
from .markup import UNKNOWN, Pattern, Piece, Query

HERE = Path(__file__).parent
# Each source's sampling weight. The names after the first three are files in queries/.
SOURCE_WEIGHTS = {
    "alfred": 10,
    "openeqa": 5,
    "tasks": 9,
    "commands": 6,
    "errands": 7,
    "chores": 12,
    "instructions": 6,
    "purposes": 6,
    "exclusions": 3,
    "contrasts": 7,
    "preferences": 12,
    "questions": 5,
    "rooms": 5,
    "everyday": 5,
    "times": 2,
    "motion": 13,
    "movements": 7,
    "talk": 6,
    "chatter": 10,
    "short": 2,
    "pitfalls": 3,
    "appliances": 8,
    "parts": 7,
    "passes": 4,
}
# One name in this many is held out of training.
HELD_OUT_EVERY = 10


def names(held_out: bool) -> list[str]:
    lines = (HERE.parents[1] / "names.txt").read_text().splitlines() + (HERE / "nouns.txt").read_text().splitlines()
    found = {name.strip() for line in lines if not line.startswith("#") for name in line.split(",")} - {""}
    return sorted(name for name in found if (zlib.crc32(name.encode()) % HELD_OUT_EVERY == 0) == held_out)


def openeqa(data: Path, held_out: bool) -> list[Query]:
    """OpenEQA's questions under the labels of openeqa.tsv, which holds none of their text. Every third is held out."""
    rows = [json.loads(line) for line in (data / "instructions/questions.jsonl").read_text().splitlines()]
    queries = []
    for line in (HERE / "openeqa.tsv").read_text().splitlines():
        if line.startswith("#") or (int(line.split("\t")[0]) % 3 == 0) != held_out:
            continue
        number, form, tense, *marks = line.split("\t")
        text = " ".join(rows[int(number) - 1]["text"].split())
        for offset, mark in reversed([mark.split(":", 1) for mark in marks]):
            text = text[: int(offset)] + mark + text[int(offset) :]
        queries.append(Query(form, tense, markup.parse(text) if marks else [Piece(text)]))
    return queries


def tasks() -> list[Query]:
    """The purpose head's tasks for one thing. Each is a need as a whole, and its words have no labels."""
    entries = [line.split(": ", 1) for line in (HERE.parent / "purposes.txt").read_text().splitlines()]
    lists = [entry[1] for entry in entries if len(entry) == 2 and not {"#", "+"} & {*entry[0]}]
    texts = [text for texts in lists for text in texts.split("; ")]
    return [Query("find", "none", [Piece(text, UNKNOWN, clause="need", clause_number=1)]) for text in texts]


def sample_queries(data: Path | None, rng: random.Random, only: str | None = None) -> Iterator[Query]:
    """An endless stream of augmented queries, from all sources or `only` one. With no `data`, only ours are used."""
    sources: dict[str, list[Pattern] | list[Query]] = {
        path.stem: markup.read(path) for path in sorted(HERE.glob("queries/*.txt"))
    }
    sources["tasks"] = tasks()
    if data:
        sources |= {"alfred": alfred.read(data / "train/instructions.jsonl"), "openeqa": openeqa(data, False)}

    def sample(source: Pattern | Query) -> Query:
        return source.sample(rng) if isinstance(source, Pattern) else source

    augmenter = Augmenter(names(False), [sample(one) for one in [*sources["commands"], *sources["purposes"]]], rng)
    weights = [SOURCE_WEIGHTS[name] * (only in (None, name)) for name in sources]
    while True:
        (source,) = rng.choices(list(sources.values()), weights)
        yield augmenter.augment(sample(source[rng.randrange(len(source))]))
