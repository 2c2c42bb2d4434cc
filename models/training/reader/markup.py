"""The reader's labels, and a parser for the markup of queries/README.md. As a script, it checks the files given."""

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
REQUIRED_GROUP = {"L": "relation", "S": "order", "E": "order", "M": "order", "V": "way", "K": "comparison"}
REQUIRED_GROUP |= {"N": "ordinal", "Y": "choice"}
OPTIONAL_GROUPS = {kind: ["reference"] for kind in THINGS} | {kind: ["mark"] for kind in "AQCVN"}
OPTIONAL_GROUPS |= {"T": ["reference", "mark"], "M": ["way", "mark"]}
# The kind of the words that rules could not label. They are left out of the loss.
UNKNOWN = "?"

PIECE = re.compile(r"\[([^\[\]=]+)=([A-Z])((?: \w+)*)\]|([{}<>])|([^\[\]{}<>]+)")
ALTERNATIVES = re.compile(r"\(([^()]*\|[^()]*)\)")


@dataclass(frozen=True)
class Piece:
    """Some text, with the labels that all its words share."""

    text: str
    kind: str = ""
    values: tuple[str, ...] = ()
    # The type of the enclosing clause ("need", "time" or none), and that clause's number in the query.
    clause: str = ""
    clause_number: int = 0

    def with_text(self, text: str) -> "Piece":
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
    """One line of a file of queries. Its macros and alternatives expand at random into a query."""

    form: str
    tense: str
    line: str
    macros: dict[str, list[str]] = field(default_factory=dict)

    def sample(self, rng: random.Random) -> Query:
        line = self.line
        while (match := re.search(r"\$([a-z_]+)", line)) and match[1] in self.macros:
            line = line[: match.start()] + choose(rng.choice(self.macros[match[1]]), rng) + line[match.end() :]
        if match:
            raise ValueError(f"{match[0]} is not defined")
        return Query(self.form, self.tense, parse(" ".join(choose(line, rng).split())))


def choose(line: str, rng: random.Random) -> str:
    return ALTERNATIVES.sub(lambda match: rng.choice(match[1].split("|")), line)


def groups_of(kind: str) -> list[str]:
    return OPTIONAL_GROUPS.get(kind, []) + ([REQUIRED_GROUP[kind]] if kind in REQUIRED_GROUP else [])


def check_span(kind: str, values: tuple[str, ...]) -> None:
    if kind not in KINDS:
        raise ValueError(f"there is no kind {kind}")
    used = [group for value in values for group in groups_of(kind) if value in GROUPS[group]]
    if len(set(used)) != len(values):
        raise ValueError(f"{kind} cannot have the values {' '.join(values)}")
    if kind in REQUIRED_GROUP and REQUIRED_GROUP[kind] not in used:
        raise ValueError(f"{kind} needs one of: {' '.join(GROUPS[REQUIRED_GROUP[kind]])}")


def parse(line: str) -> list[Piece]:
    pieces: list[Piece] = []
    clause = ""
    number = 0
    offset = 0
    while offset < len(line):
        if not (match := PIECE.match(line, offset)):
            raise ValueError(f"bad markup at {line[offset:]!r}")
        words, kind, values, bracket, plain = match.groups()
        if bracket:
            opened = "need" if bracket in "{}" else "time"
            if clause != ("" if bracket in "{<" else opened):
                raise ValueError(f"{bracket} is out of place")
            if clause:
                clause = ""
            else:
                clause = opened
                number += 1
        elif plain:
            pieces.append(Piece(plain, clause=clause, clause_number=number))
        else:
            check_span(kind, tuple(values.split()))
            pieces.append(Piece(words, kind, tuple(values.split()), clause, number))
        offset = match.end()
    if clause or "|" in line:
        raise ValueError("a clause or an alternative is not closed")
    return pieces


def read(path: Path) -> list[Pattern]:
    patterns: list[Pattern] = []
    macros: dict[str, list[str]] = {}
    form = ""
    tense = "none"
    for line in map(str.strip, path.read_text().splitlines()):
        if line.startswith("##"):
            form, tense = [*line[2:].split(), "none"][:2]
        elif match := re.fullmatch(r"\$([a-z_]+) = (.*)", line):
            macros = macros | {match[1]: re.split(r"\|(?![^()]*\))", match[2])}
        elif line and not line.startswith("#"):
            patterns.append(Pattern(form, tense, line, macros))
    return patterns


def errors_in(path: Path) -> list[str]:
    errors = []
    rng = random.Random(0)
    for pattern in read(path):
        try:
            if pattern.form not in FORMS or pattern.tense not in TENSES:
                raise ValueError(f"there is no heading {pattern.form} {pattern.tense}")
            for _ in range(12):
                pattern.sample(rng)
        except ValueError as error:
            errors.append(f"{path.name}: {error}: {pattern.line}")
    return errors


if __name__ == "__main__":
    sys.exit("\n".join(error for name in sys.argv[1:] for error in errors_in(Path(name))) or None)
