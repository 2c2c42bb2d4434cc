"""The labels, and the markup of queries/README.md. Run on files, it checks them."""

import random
import re
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

FORMS = (
    "find identify count list exists verify question when motion_check motion_ask alert stop forget setting "
    "greeting thanks remark help offtopic move foreign"
).split()
TENSES = "none now past first last".split()
KINDS = {
    "T": "target",
    "U": "tool",
    "D": "destination",
    "L": "landmark",
    "X": "excluded",
    "P": "purpose",
    "A": "attribute",
    "Q": "quantity",
    "R": "recent",
    "S": "sighting",
    "E": "action",
    "M": "movement",
    "C": "camera",
    "V": "way",
    "K": "comparison",
    "N": "ordinal",
    "G": "negation",
    "B": "unmeasured",
    "Y": "choice",
}
THINGS = "TUDLXPS"
# A span has at most one value from each group.
GROUPS = {
    "relation": "on in next_to left_of right_of above below behind in_front_of at".split(),
    "reference": "any it other person what".split(),
    "order": "after before during".split(),
    "way": (
        "left right up down nearer farther forward backward clockwise anticlockwise horizontal vertical zoom spin still"
    ).split(),
    "comparison": "faster slower more less same_speed same_distance speed distance".split(),
    "ordinal": "first second third last".split(),
    "choice": "yes no both neither".split(),
    "mark": "not all than prior camera".split(),
}
NEEDS = {"L": "relation", "S": "order", "E": "order", "M": "order", "V": "way", "K": "comparison"}
NEEDS |= {"N": "ordinal", "Y": "choice"}
MAY_HAVE = {kind: ["reference"] for kind in THINGS} | {kind: ["mark"] for kind in "AQCVN"}
MAY_HAVE |= {"T": ["reference", "mark"], "M": ["way", "mark"]}
# Words that a program could not label. They are left out of the loss.
UNKNOWN = "?"

PIECE = re.compile(r"\[([^\[\]=]+)=([A-Z])((?: \w+)*)\]|([{}<>])|([^\[\]{}<>]+)")
ALTERNATIVES = re.compile(r"\(([^()]*\|[^()]*)\)")


@dataclass(frozen=True)
class Piece:
    """Some text, with the labels that all its words share."""

    text: str
    kind: str = ""
    values: tuple[str, ...] = ()
    # "need", "time" or nothing, and which such clause of the query it is.
    clause: str = ""
    clause_number: int = 0

    def saying(self, text: str) -> "Piece":
        return replace(self, text=text)


@dataclass
class Query:
    form: str
    tense: str
    pieces: list[Piece]

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)


@dataclass
class Pattern:
    """A line of a file."""

    form: str
    tense: str
    line: str
    macros: dict[str, list[str]] = field(default_factory=dict)

    def draw(self, rng: random.Random) -> Query:
        line = self.line
        while (found := re.search(r"\$([a-z_]+)", line)) and found[1] in self.macros:
            line = line[: found.start()] + choose(rng.choice(self.macros[found[1]]), rng) + line[found.end() :]
        if found:
            raise ValueError(f"{found[0]} is not defined")
        return Query(self.form, self.tense, parse(" ".join(choose(line, rng).split())))


def choose(line: str, rng: random.Random) -> str:
    return ALTERNATIVES.sub(lambda found: rng.choice(found[1].split("|")), line)


def groups_of(kind: str) -> list[str]:
    return MAY_HAVE.get(kind, []) + ([NEEDS[kind]] if kind in NEEDS else [])


def check_span(kind: str, values: tuple[str, ...]) -> None:
    if kind not in KINDS:
        raise ValueError(f"there is no kind {kind}")
    used = [group for value in values for group in groups_of(kind) if value in GROUPS[group]]
    if len(set(used)) != len(values):
        raise ValueError(f"{kind} cannot have the values {' '.join(values)}")
    if kind in NEEDS and NEEDS[kind] not in used:
        raise ValueError(f"{kind} needs one of: {' '.join(GROUPS[NEEDS[kind]])}")


def parse(line: str) -> list[Piece]:
    pieces: list[Piece] = []
    clause, number, at = "", 0, 0
    while at < len(line):
        if not (found := PIECE.match(line, at)):
            raise ValueError(f"bad markup at {line[at:]!r}")
        words, kind, values, bracket, plain = found.groups()
        if bracket:
            opened = "need" if bracket in "{}" else "time"
            if clause != ("" if bracket in "{<" else opened):
                raise ValueError(f"{bracket} is out of place")
            clause, number = ("", number) if clause else (opened, number + 1)
        elif plain:
            pieces.append(Piece(plain, clause=clause, clause_number=number))
        else:
            check_span(kind, tuple(values.split()))
            pieces.append(Piece(words, kind, tuple(values.split()), clause, number))
        at = found.end()
    if clause or "|" in line:
        raise ValueError("a clause or an alternative is not closed")
    return pieces


def read(path: Path) -> list[Pattern]:
    patterns: list[Pattern] = []
    macros: dict[str, list[str]] = {}
    form, tense = "", "none"
    for line in map(str.strip, path.read_text().splitlines()):
        if line.startswith("##"):
            form, tense = [*line[2:].split(), "none"][:2]
        elif found := re.fullmatch(r"\$([a-z_]+) = (.*)", line):
            macros = macros | {found[1]: re.split(r"\|(?![^()]*\))", found[2])}
        elif line and not line.startswith("#"):
            patterns.append(Pattern(form, tense, line, macros))
    return patterns


def faults(path: Path) -> list[str]:
    found, rng = [], random.Random(0)
    for pattern in read(path):
        try:
            if pattern.form not in FORMS or pattern.tense not in TENSES:
                raise ValueError(f"there is no heading {pattern.form} {pattern.tense}")
            for _ in range(12):
                pattern.draw(rng)
        except ValueError as error:
            found.append(f"{path.name}: {error}: {pattern.line}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(fault for name in sys.argv[1:] for fault in faults(Path(name))) or None)
