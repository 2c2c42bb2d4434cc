"""Data augmentation for labelled queries: other names, politeness, typos, and speech with no punctuation."""

import random
import re
import string
from dataclasses import replace

from .markup import FORMS, THINGS, Piece, Query

COLOURS = "red orange yellow green blue purple pink brown black white grey gray silver gold beige navy teal".split()
ADJECTIVES = (
    "big small large little tall tiny wooden metal plastic leather striped round square empty dirty old new".split()
    + "shiny broken folded heavy spare ceramic fluffy".split()
)
PEOPLE = (
    "Sarah Tom Priya Miguel Anna John Wei Fatima Olga Daniel Emma Kenji Marco Aisha Lucas Grace Omar Sophie Ivan Bob "
    "Mary Alex Chloe Raj Nina Peter Laura Diego Hannah Yusuf Mark Julia Sam Elena Victor"
).split()
ROBOTS = "robot|robot|buddy|mate|assistant|computer|Jarvis|Robbie|Pepper|Rosie|my friend".split("|")
OPENINGS = (
    "hey|hi|ok|okay|um|uh|so|well|right|sorry|excuse me|hello|alright|listen|thanks|good morning|oh|and|hmm|"
    "quick one|one more thing|great|actually|sorry to bother you"
).split("|")
REQUESTS = (
    "please|please|can you|could you|could you please|would you|can you please|will you|I need you to|kindly|"
    "I want you to|I'd like you to|would you be so kind as to|go and|try to|let's|now|just|you should|go ahead and"
).split("|")
CLOSINGS = "please|please|thanks|thank you|thank you so much|if you can|if you don't mind|cheers|will you".split("|")
COMMAND_CLOSINGS = "for me|for me please|quickly|when you get a chance|as soon as possible|carefully|for us".split("|")
JOINS = [" and ", " and then ", ", then ", ". Then ", ". After that ", " then ", " and also ", "; "]
# A command that starts with one of these can follow "could you".
VERBS = set("get bring take fetch grab find put pick place go move carry hand give open close turn look pass".split())
QUERY_FORMS = FORMS[: FORMS.index("stop")]
# The probability of each augmentation.
P_RENAME = 0.55
P_RECOLOUR = 0.6
P_ADD_ATTRIBUTE = 0.07
P_JOIN = 0.07
P_OPENING = 0.1
P_ADDRESS = 0.08
P_REQUEST = 0.25
P_CLOSING = 0.1
P_TYPO = 0.12
P_DROP_ARTICLES = 0.05
P_DROP_PUNCTUATION = 0.4


def mistype(word: str, rng: random.Random) -> str:
    index = rng.randrange(1, len(word) - 1)
    letter = rng.choice(string.ascii_lowercase)
    head = word[:index]
    tail = word[index:]
    return head + rng.choice([tail[1:], tail[1] + tail[0] + tail[2:], tail[0] + tail, letter + tail[1:]])


def is_command(query: Query) -> bool:
    return query.form in ("find", "move") and query.text.split()[0].lower() in VERBS


class Augmenter:
    def __init__(self, names: list[str], commands: list[Query], rng: random.Random) -> None:
        self.names = names
        self.rng = rng
        self.commands = [
            query for query in commands if is_command(query) and query.form == "find" and len(query.text) < 60
        ]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def rename(self, piece: Piece, before: str) -> list[Piece]:
        if "person" in piece.values:
            return [piece.with_text(self.rng.choice(PEOPLE))]
        if piece.kind == "A" and piece.text in COLOURS and self.chance(P_RECOLOUR):
            return [piece.with_text(self.rng.choice(COLOURS))]
        is_named = piece.kind and piece.kind in THINGS and not {"any", "it", "other", "what"} & {*piece.values}
        # Whether a task needs a tool, and whether a place is a room, depend on the name.
        if not is_named or piece.clause == "need" or "at" in piece.values or not self.chance(P_RENAME):
            return [piece]
        name = self.rng.choice(self.names)
        renamed = piece.with_text(name + "s" if piece.text.endswith("s") and not name.endswith("s") else name)
        if before.endswith(("the ", "my ")) and self.chance(P_ADD_ATTRIBUTE):
            attribute = replace(piece, text=self.rng.choice(COLOURS + ADJECTIVES), kind="A", values=())
            return [attribute, replace(piece, text=" ", kind="", values=()), renamed]
        return [renamed]

    def add_politeness(self, query: Query, pieces: list[Piece]) -> list[Piece]:
        choose = self.rng.choice
        comma = self.rng.choice([", ", " "])
        name = choose(choose([ROBOTS, PEOPLE]))
        opening = f"{choose(OPENINGS)}{comma}" * self.chance(P_OPENING) + f"{name}{comma}" * self.chance(P_ADDRESS)
        opening += f"{choose(REQUESTS)} " * (is_command(query) and self.chance(P_REQUEST))
        closing = choose([*CLOSINGS, *COMMAND_CLOSINGS * is_command(query), name])
        if query.form not in QUERY_FORMS or not self.chance(P_CLOSING):
            return [Piece(opening), *pieces]
        return [Piece(opening), *pieces[:-1], pieces[-1].with_text(pieces[-1].text.rstrip(".")), Piece(comma + closing)]

    def add_noise(self, pieces: list[Piece]) -> list[Piece]:
        words = [
            (index, word) for index, piece in enumerate(pieces) for word in re.findall(r"[A-Za-z]{3,}", piece.text)
        ]
        if len(words) > 2 and self.chance(P_TYPO):
            index, word = self.rng.choice(words)
            pieces[index] = pieces[index].with_text(pieces[index].text.replace(word, mistype(word, self.rng), 1))
        if self.chance(P_DROP_ARTICLES):
            pieces = [piece.with_text(re.sub(r"\bthe ", "", piece.text)) for piece in pieces]
        has_options = re.search(r"\b[Bb][.):]", "".join(piece.text for piece in pieces))
        if self.chance(P_DROP_PUNCTUATION) and not has_options:
            apostrophe = self.rng.choice(["'", "'", ""])
            return [piece.with_text(re.sub(r"[,.;:!?]", "", piece.text).replace("'", apostrophe)) for piece in pieces]
        return pieces

    def augment(self, query: Query) -> Query:
        pieces = query.pieces
        if query.form == "find" and query.tense == "none" and is_command(query) and self.chance(P_JOIN):
            more = [replace(one, clause_number=one.clause_number + 9) for one in self.rng.choice(self.commands).pieces]
            pieces = [*pieces[:-1], pieces[-1].with_text(pieces[-1].text.rstrip(".?!")), Piece(self.rng.choice(JOINS))]
            pieces += more
        befores = ["", *(piece.text for piece in pieces)]
        pieces = [new for piece, before in zip(pieces, befores, strict=False) for new in self.rename(piece, before)]
        if query.form != "foreign":
            pieces = self.add_politeness(query, pieces)
        if pieces[-1].text[-1:] not in ".?!" and self.chance(0.5):
            is_question = re.match(r"(?i)(wh|how|is |are |was |were |do |does |did |can |could |have )", query.text)
            pieces.append(Piece("?" if is_question else self.rng.choice("...!")))
        return Query(query.form, query.tense, self.add_noise(pieces))
