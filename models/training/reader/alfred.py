"""Labels ALFRED's training instructions by rule, which is possible because their vocabulary and phrasing are narrow.

A row that the rules are unsure of is left out, and so is an uncertain word within a row.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from .markup import UNKNOWN, Piece, Query

NOUNS = set(
    """table sink microwave counter countertop slice fridge refrigerator knife knives door tomato tomatoes apple potato
    potatoes cabinet bread shelf shelves toilet lettuce plate mug pan desk lamp cup coffee bowl stove soap water egg
    box boxes bottle drawer pot spoon card key credit chair glass glasses sponge kitchen dresser paper remote stand bed
    trash phone pencil fork bin can couch pen tub bar head light candle towel spray rag salt piece spatula roll clock
    maker loaf cd wall book kettle floor watch watches cell shaker cloth wine island newspaper tank butter statue pillow
    toaster laptop tv sofa burner alarm garbage basin vase cupboard tissue nightstand rack cushion holder night faucet
    cabbage tea ladle hand cardboard bathtub container machine dispenser computer lotion bath oven pepper frying ottoman
    bathroom control dining safe racket racquet television lid seat disc disk unit tray fruit tennis freezer plunger
    window plant dish dishes scoop skillet vegetable armchair arm dishwasher basketball vanity smartphone tube ring
    cleaner bat recycling basket pump martini bedside bench grinder stool goblet sauce dog chest watering cart bookshelf
    jar pear cellphone teapot mirror baseball recycle tap ice cream mill shower wastebasket chain figurine trashcan
    fireplace ball magazine kiwi teakettle bureau candlestick sculpture washcloth trophy napkin bucket butterknife onion
    platter hanger set chunk""".split()
)
# These are verbs or words of place, unless a determiner, an attribute or another noun comes before.
ALSO_VERBS = set("slice microwave stand head spray set hand water light roll tap can control watch scoop".split())
PORTIONS = set("slice piece loaf head bar roll bottle box boxes set cup glass bowl mug pot chunk".split())
ATTRIBUTES = set(
    """black white green blue yellow red brown purple gray grey gold golden silver pink orange clear copper bronze
    dark small large big tall short little long smaller wooden wood metal plastic round square striped plaid empty
    full dirty clean cold hot warm wet cool heated chilled cooked sliced cooled cleaned washed rinsed microwaved warmed
    cut filled left right top bottom middle upper lower leftmost rightmost closest nearest furthest farthest first
    second""".split()
)
DETERMINERS = set("a an the your some one that this another".split())
NUMBERS = {"two", "three", "both"}
# After a determiner, these name no thing.
NO_THINGS = set(
    """left right side top front back edge corner end middle center room few couple second seconds moment bit bottom
    inside other step rear minute far way little""".split()
)
RELATIONS = {
    "left_of": "left of|left from",
    "right_of": "right of|right from",
    "in_front_of": "front of",
    "next_to": "next to|near|beside|by|between|closest to|nearest|close to",
    "behind": "behind",
    "above": "above",
    "below": "under|below|beneath|underneath",
    "in": "in|into|inside|out of",
    "on": "on|onto|off|from|atop",
    "at": "at|to|towards|toward|face|facing|of|past",
}
PLACING = r"put|place|set|drop|throw|leave|hang|lay|putting|placing|return|toss"
CARRYING = r"move|take|bring|carry|transfer"
APPLIANCES = {
    "HeatObject": {"microwave", "oven"},
    "CoolObject": {"fridge", "refrigerator", "freezer"},
    "CleanObject": {"sink", "basin", "faucet", "tap"},
    "SliceObject": {"knife", "butterknife"},
}
ROOMS = {"kitchen", "bathroom"}


@dataclass
class Phrase:
    """A noun phrase: where its attributes start, where its name starts and ends, and the words since the last one."""

    opening: int
    start: int
    end: int
    name: list[str]
    lead: str

    @property
    def relation(self) -> str | None:
        # A particle belongs to its verb, and an earlier clause's prepositions to that clause.
        lead = re.sub(r"\b(turn|switch|turning) (on|off)\b", "turn", self.lead)
        lead = re.split(rf"[,.]|\b(?:then|pick|grab|get|open|close|{PLACING}|{CARRYING})\b", lead)[-1]
        return next((name for name, words in RELATIONS.items() if re.search(rf"\b({words})\b", lead)), None)

    def follows(self, verbs: str) -> bool:
        return bool(re.search(rf"\b({verbs})( up| on| off| the| a)*$", self.lead))


def is_noun(word: str) -> bool:
    return word in NOUNS or word.removesuffix("s") in NOUNS


def noun_phrases(words: list[str]) -> list[Phrase]:
    phrases: list[Phrase] = []
    index = 0
    while index < len(words):
        before = words[index - 1] if index else ""
        is_verb = words[index] in ALSO_VERBS and before not in DETERMINERS | ATTRIBUTES - {"left", "right"} | NUMBERS
        is_modifier = words[index] in ("side", "end", "wash") and before in DETERMINERS | ATTRIBUTES
        starts_compound = is_modifier and is_noun("".join(words[index + 1 : index + 2]))
        if (not is_noun(words[index]) or is_verb) and not starts_compound:
            index += 1
            continue
        end = index + 1
        while end < len(words):
            joins = words[end] == "of" and words[end - 1].removesuffix("s") in PORTIONS
            rest = next((k for k in range(end + 1, len(words)) if words[k] not in DETERMINERS | ATTRIBUTES), end)
            if joins and is_noun(words[rest]):
                end = rest + 1
            elif is_noun(words[end]) and words[end + 1 : end + 2] not in (["the"], ["it"]):
                end += 1
            else:
                break
        done = phrases[-1].end if phrases else 0
        opening = index
        while opening > max(done, 1) and words[opening - 1] in ATTRIBUTES:
            opening -= 1
        phrases.append(Phrase(opening, index, end, words[index:end], " ".join(words[done:opening])))
        index = end
    return phrases


def roles(phrases: list[Phrase], words: list[str], action: str, things: list[str]) -> list[tuple[str, ...]] | None:
    """Each phrase's kind and values."""
    appliances = APPLIANCES.get(action, set())
    if things[1:] in (["desklamp"], ["floorlamp"]):
        appliances = {"lamp", "light"}
    places = action in ("PutObject", "Task") and not appliances

    def may_be_target(phrase: Phrase) -> bool:
        if action == "GotoLocation":
            return phrase.relation == "at" and all(other.relation != "at" for other in phrases[1:])
        is_opened = phrase.follows("open|close|shut") or phrase.name[-1] in ("door", "doors", "water")
        return phrase.relation is None and not is_opened and not appliances & set(phrase.name)

    named = [phrase for phrase in phrases if things[0] in "".join(phrase.name) and action != "GotoLocation"]
    if not (target := next(iter(named + [phrase for phrase in phrases if may_be_target(phrase)]), None)):
        return None
    assigned: list[tuple[str, ...]] = []
    mentioned: set[str] = set()
    for phrase in phrases:
        preceding_text = " ".join(words[: phrase.opening])
        relation = phrase.relation
        is_source = re.search(r"\b(from|off|out of|that|which|sitting)\b", phrase.lead)
        follows_placing = re.search(rf"\b({PLACING})\b", preceding_text)
        is_goal = follows_placing or re.search(r"\b(to|into|onto)( the| a)?$", phrase.lead)
        is_first = not {"D"} & {label[0] for label in assigned}
        if phrase is target:
            assigned.append(("T",))
        elif phrase.name[-1] in mentioned or (phrase.name[-1] in ("door", "doors", "water", "slices") and assigned):
            assigned.append(("",))
        elif appliances & set(phrase.name) and not (is_source and action != "SliceObject"):
            assigned.append(("U",))
        elif phrase.follows("open"):
            assigned.append(("D",) if places and len(phrase.name) == 1 and phrase.name != ["door"] else ("L", "in"))
        elif places and relation and is_goal and is_first and not is_source and ("T",) in assigned:
            assigned.append(("D",))
        elif relation:
            assigned.append(("L", "at" if phrase.name[-1] in ROOMS else relation))
        elif phrase.lead in ("and", "and a", "and the") and assigned[-1:] in ([("T",)], [("L", "next_to")]):
            assigned.append(assigned[-1])
        else:
            assigned.append((UNKNOWN,))
        mentioned |= {phrase.name[-1], phrase.name[0]}
    return assigned


def label(text: str, action: str, things: list[str]) -> Query | None:
    text = " ".join(text.split())
    tokens = list(re.finditer(r"[\w']+|[^\w\s]", text))
    words = [token[0].lower() for token in tokens]
    phrases = noun_phrases(words)
    inside = {index for phrase in phrases for index in range(phrase.opening, phrase.end)}
    unknown_nouns = [
        index for index in range(1, len(words)) if words[index - 1] in ("a", "an", "the") and index not in inside
    ]
    if not things or any(words[index] not in NO_THINGS and index + 1 not in inside for index in unknown_nouns):
        return None
    if not phrases:
        return Query("move", "none", [Piece(text)]) if action == "GotoLocation" else None
    if not (labels := roles(phrases, words, action, things)):
        return None

    # Maps each span's first word to the word after the span, and the span's label.
    spans: dict[int, tuple[int, tuple[str, ...]]] = {}
    for index in unknown_nouns:
        is_a_side = (
            words[index] in ATTRIBUTES
            and words[index - 2] in ("on", "at", "in")
            and "of" not in words[index : index + 3]
        )
        if words[index] not in NO_THINGS or is_a_side:
            spans[index] = (index + 1, (UNKNOWN,))
    for phrase, assigned in zip(phrases, labels, strict=True):
        if assigned[0]:
            spans[phrase.start] = (phrase.end, assigned)
            spans |= {index: (index + 1, ("A",)) for index in range(phrase.opening, phrase.start)}
            if phrase.opening and words[phrase.opening - 1] in NUMBERS:
                spans[phrase.opening - 1] = (phrase.opening, ("Q",))
    # Whether these need a tool that they do not name is left to the written queries.
    clause = UNKNOWN if action in APPLIANCES and ("U",) not in labels else ""
    pieces = []
    done = 0
    for start, (end, assigned) in sorted(spans.items()):
        first, last = tokens[start].start(), tokens[end - 1].end()
        pieces += [Piece(text[done:first], clause=clause), Piece(text[first:last], assigned[0], assigned[1:], clause)]
        done = last
    return Query("find", "none", [*pieces, Piece(text[done:], clause=clause)])


def read(path: Path) -> list[Query]:
    rows = map(json.loads, path.read_text().splitlines())
    return [query for row in rows if (query := label(row["text"], row["action"], row["things"]))]
