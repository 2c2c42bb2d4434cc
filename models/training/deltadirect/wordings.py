"""Prompt templates that ask for a direction, with their replies. The scoring prompt is never used in tuning."""

import random

from .sweeps import DIRECTIONS

SCORING_WORDING = "What is the direction in which the item travels? Say left, right, up or down."
QUESTIONS = [
    "Which way does the {} move?",
    "In which direction is the {} going?",
    "Where does the {} in this video go?",
    "Which way did the {} go?",
    "Give the direction of the {}'s motion.",
    "How does the {} move?",
]
NOUNS = ["object", "thing", "shape", "figure", "subject"]
LISTS = ["{}, {}, {} or {}?", "Answer {}, {}, {} or {}.", "Choose from {}, {}, {}, {}."]
LETTERS = "ABCD"


def exchange(rng: random.Random) -> tuple[str, list[str]]:
    """A random question, and the reply for each of DIRECTIONS. The options are shuffled."""
    question = rng.choice(QUESTIONS).format(rng.choice(NOUNS))
    order = rng.sample(DIRECTIONS, len(DIRECTIONS))
    words = [f" {direction.capitalize()}." for direction in DIRECTIONS]
    match rng.choices(["word", "sentence", "listed", "lettered"], [3, 2, 4, 1])[0]:
        case "word":
            return question, words
        case "sentence":
            return f"{question} Use a sentence.", [f" It moves {direction}." for direction in DIRECTIONS]
        case "listed":
            options = rng.choice(LISTS).format(*order)
            return f"{question} {options[0].upper()}{options[1:]}", words
        case _:
            options = " ".join(f"{letter}. {direction}" for letter, direction in zip(LETTERS, order, strict=True))
            return f"{question} {options}", [
                f" {way.capitalize()} ({LETTERS[order.index(way)]})." for way in DIRECTIONS
            ]
