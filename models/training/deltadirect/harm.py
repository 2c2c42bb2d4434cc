"""Other questions, which an adapter must not spoil: some to rehearse while tuning, and some to score."""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import torch
from torch import Tensor

from make_tasks import read_boxes

from .chat import Chat
from .diagnosis import percent
from .features import encode

SIZE, NAMES = 512, 4
# Which of the photos, by their number, serve each purpose.
USES: dict[str, Callable[[int], bool]] = {
    "scoring": lambda number: number % 8 == 0 and number < 192,
    "tuning": lambda number: number % 4 == 2 and number < 96,
    "distilling": lambda number: number % 8 != 0 and number < 192,
}
OPEN_QUESTIONS = ["What is in the picture?", "Describe the scene.", "What colour is the largest thing?"]
Case = tuple[Tensor, list[tuple[str, bool]]]
# Features, a question, and the untuned model's probabilities for the first word of its reply.
Rehearsal = tuple[Tensor, str, Tensor]


def cases(model: Any, photos: Path, use: str) -> list[Case]:
    """For each photo, its features; and its largest things, and others that it lacks."""
    classes, rng, found = json.loads((photos / "classes.json").read_text()), random.Random(0), []
    paths = sorted((photos / "images").glob("*.jpg"))
    for path in (path for number, path in enumerate(paths) if USES[use](number)):
        boxes, picture = read_boxes(photos / "outlines" / f"{path.stem}.txt", classes), cv2.imread(str(path))
        areas = {name: max((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in all_) for name, all_ in boxes.items()}
        present = sorted(areas, key=areas.__getitem__)[-NAMES:]
        lacking = sorted(set(classes.values()) - set(boxes))
        absent = rng.sample(lacking, min(NAMES, len(lacking)))
        if picture is not None and present:
            pixels = cv2.cvtColor(cv2.resize(picture, (SIZE, SIZE), interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2RGB)
            found.append((encode(model, pixels[None])[0], [(name, name in present) for name in present + absent]))
    return found


def presence(name: str) -> str:
    return f"Is there a {name} in the picture?\nAnswer yes or no."


@torch.no_grad()
def rehearsals(chat: Chat, all_cases: list[Case]) -> list[Rehearsal]:
    found = []
    for index, (features, questions) in enumerate(all_cases):
        names = [name for name, _ in questions[-NAMES - 2 : -NAMES + 2]]
        for question in [*map(presence, names), OPEN_QUESTIONS[index % len(OPEN_QUESTIONS)]]:
            state = chat.read(chat.project(features.float()), question).last_hidden_state[0, -1]
            found.append((features, question, chat.logits(state).softmax(0)))
    return found


@torch.no_grad()
def score(chat: Chat, all_cases: list[Case]) -> dict[str, float]:
    """An answer is right only if the likeliest token of all is the right word."""
    right = []
    for features, questions in all_cases:
        for name, truth in questions:
            out = chat.read(chat.project(features.float()), presence(name))
            word = chat.tokenizer.decode(chat.logits(out.last_hidden_state[0, -1]).argmax())
            right.append(str(word).strip().lower() == ("yes" if truth else "no"))
    return {"percent": percent(torch.tensor(right)), "of": len(right)}
