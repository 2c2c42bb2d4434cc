"""Guards against forgetting, with questions that are not about motion: some to rehearse, and some to score."""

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

SIZE = 512
NAMES_PER_PHOTO = 4
# The splits of the photos, by their index.
SPLITS: dict[str, Callable[[int], bool]] = {
    "scoring": lambda number: number % 8 == 0 and number < 192,
    "tuning": lambda number: number % 4 == 2 and number < 96,
    "distilling": lambda number: number % 8 != 0 and number < 192,
}
OPEN_QUESTIONS = ["What is in the picture?", "Describe the scene.", "What colour is the largest thing?"]
Case = tuple[Tensor, list[tuple[str, bool]]]
# A photo's features, a question, and the untuned model's distribution over the first token of its reply.
Rehearsal = tuple[Tensor, str, Tensor]


def cases(model: Any, photos: Path, split: str) -> list[Case]:
    """For each photo: its features, and the names of its largest objects and of some absent ones, with the truth."""
    classes = json.loads((photos / "classes.json").read_text())
    rng = random.Random(0)
    results = []
    paths = sorted((photos / "images").glob("*.jpg"))
    for path in (path for number, path in enumerate(paths) if SPLITS[split](number)):
        boxes = read_boxes(photos / "outlines" / f"{path.stem}.txt", classes)
        picture = cv2.imread(str(path))
        areas = {name: max((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in instances) for name, instances in boxes.items()}
        present = sorted(areas, key=areas.__getitem__)[-NAMES_PER_PHOTO:]
        lacking = sorted(set(classes.values()) - set(boxes))
        absent = rng.sample(lacking, min(NAMES_PER_PHOTO, len(lacking)))
        if picture is not None and present:
            pixels = cv2.cvtColor(cv2.resize(picture, (SIZE, SIZE), interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2RGB)
            results.append((encode(model, pixels[None])[0], [(name, name in present) for name in present + absent]))
    return results


def presence_question(name: str) -> str:
    return f"Is there a {name} in the picture?\nAnswer yes or no."


@torch.no_grad()
def rehearsals(chat: Chat, all_cases: list[Case]) -> list[Rehearsal]:
    results = []
    for index, (features, questions) in enumerate(all_cases):
        names = [name for name, _ in questions[-NAMES_PER_PHOTO - 2 : -NAMES_PER_PHOTO + 2]]
        for question in [*map(presence_question, names), OPEN_QUESTIONS[index % len(OPEN_QUESTIONS)]]:
            state = chat.read(chat.project(features.float()), question).last_hidden_state[0, -1]
            results.append((features, question, chat.logits(state).softmax(0)))
    return results


@torch.no_grad()
def score(chat: Chat, all_cases: list[Case]) -> dict[str, float]:
    """Accuracy on the presence questions. An answer is correct only if the top token is the correct word."""
    correct = []
    for features, questions in all_cases:
        for name, truth in questions:
            out = chat.read(chat.project(features.float()), presence_question(name))
            word = chat.tokenizer.decode(chat.logits(out.last_hidden_state[0, -1]).argmax())
            correct.append(str(word).strip().lower() == ("yes" if truth else "no"))
    return {"percent": percent(torch.tensor(correct)), "of": len(correct)}
