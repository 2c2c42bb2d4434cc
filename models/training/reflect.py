"""Alternating self-reflection: writes an adapter for `egosense --adapter`.

Each round tunes the answerer on the groundings of the plans that the parser prefers. Then, of two plans for a
question, the parser learns by DPO to prefer the one whose grounding gives the answerer the lower loss. The answerer is
tuned by a LoRA on the decoder, and the parser by the reader's output layer.
"""

import argparse
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from deltadirect.adapter import add_loras, attention_layers, write
from deltadirect.chat import Chat
from deltadirect.features import encode, load_model
from reader.markup import KINDS, Piece, Query
from reader.network import IGNORED, SHIPPED, Reader, targets

# These are as in src/query/video_llm.rs and the manifests.
SIZE, SURROUNDINGS = 512, 0.2
RATE, BETA = 1e-4, 2.0
# A plan that found nothing to show the answerer has this loss, which is that of a confident wrong answer.
NO_GROUNDING = 4.0
# Two plans whose losses are closer than this teach the parser nothing.
LEAST_GAP = 0.1


@dataclass
class Plan:
    reading: Query
    prior: float
    prompt: str | None
    pictures: Tensor | None


@dataclass
class Case:
    answer: str
    plans: list[Plan]


class Frames:
    """The projector's tokens for frames and crops of videos, each computed once."""

    def __init__(self, chat: Chat) -> None:
        self.chat = chat
        self.known: dict[str, Tensor] = {}

    @torch.no_grad()
    def tokens(self, video: Path, t: float, region: list[float] | None = None) -> Tensor:
        if (key := f"{video} {t} {region}") not in self.known:
            capture = cv2.VideoCapture(str(video))
            capture.set(cv2.CAP_PROP_POS_MSEC, 1000 * t)
            found, picture = capture.read()
            if not found:
                raise SystemExit(f"{video} has no frame at {t} s that OpenCV can read")
            if region:
                (x0, y0, x1, y1), (height, width) = region, picture.shape[:2]
                dx, dy = SURROUNDINGS * (x1 - x0), SURROUNDINGS * (y1 - y0)
                rows = slice(max(0, int((y0 - dy) * height)), int((y1 + dy) * height) + 1)
                picture = picture[rows, max(0, int((x0 - dx) * width)) : int((x1 + dx) * width) + 1]
            pixels = cv2.cvtColor(cv2.resize(picture, (SIZE, SIZE)), cv2.COLOR_BGR2RGB)
            self.known[key] = self.chat.project(encode(self.chat.model, pixels[None])[0].float())[0]
        return self.known[key]


def as_query(reading: dict[str, Any]) -> Query:
    """A reading as the runtime lists it, in the form that the reader is trained on."""
    letters = {name: letter for letter, name in KINDS.items()}
    text, pieces, at = reading["text"].encode(), [], 0
    for span in reading["spans"]:
        pieces += [Piece(text[at : span["bytes"][0]].decode()), Piece(span["text"], letters[span["kind"]])]
        at = span["bytes"][1]
    return Query(reading["form"], reading["tense"] or "none", [*pieces, Piece(text[at:].decode())])


def read_cases(folder: Path, results: Path, frames: Frames) -> list[Case]:
    lines, cases = (folder / "questions.jsonl").read_text(encoding="utf-8-sig").split("\n"), []
    records = [record for record in map(json.loads, results.read_text().splitlines()) if "result" in record]
    for record in tqdm(records, desc="frames", mininterval=10):
        row, plans = json.loads(lines[record["line"] - 1]), []
        for tried in record["result"]["plan"].get("tried", []):
            video, times = folder / row["video"], tried["keyframes"] if tried["prompt"] else []
            tokens = [frames.tokens(video, t) for t in times]
            tokens += [frames.tokens(video, times[0], tried["region"])] if tried["region"] else []
            pictures = torch.stack(tokens) if times else None
            plans.append(Plan(as_query(tried["reading"]), tried["prior"], tried["prompt"], pictures))
        if any(plan.prompt for plan in plans):
            cases.append(Case(row["answers"][0], plans))
    return cases


def answer_loss(chat: Chat, case: Case, plan: Plan) -> Tensor:
    if plan.pictures is None or plan.prompt is None:
        return torch.tensor(NO_GROUNDING)
    reply = f" {case.answer[:1].upper()}{case.answer[1:]}"
    wanted = torch.tensor(chat.tokenizer.encode(reply, add_special_tokens=False))
    states = chat.read(plan.pictures, plan.prompt, reply).last_hidden_state[0, -len(wanted) - 1 : -1]
    return functional.cross_entropy(chat.logits(states), wanted)


def plan_scores(reader: Reader, case: Case) -> Tensor:
    """The reader's log-probability of each plan's reading: its form, and the kind of each word."""
    readings = [plan.reading for plan in case.plans]
    tokens = reader.tokenize([reading.text for reading in readings])
    logits, wanted = reader(tokens), targets(readings, tokens)
    forms = functional.cross_entropy(logits["form"], wanted["form"], reduction="none")
    kinds = functional.cross_entropy(logits["kind"].mT, wanted["kind"], ignore_index=IGNORED, reduction="none")
    return -forms - kinds.sum(1)


def reflect(model: Any, reader: Reader, cases: list[Case], rounds: int) -> dict[str, Tensor]:
    chat, rng = Chat(model), random.Random(0)
    with torch.no_grad():
        references = [plan_scores(reader, case) for case in cases]
    latest = list(references)
    reader.requires_grad_(False).head.requires_grad_()
    tensors = add_loras(model, attention_layers(model)) | dict(reader.head.named_parameters("reader.head"))
    optimiser = torch.optim.Adam(tensors.values(), RATE)

    def step(loss: Tensor) -> None:
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(list(tensors.values()), 1.0)
        optimiser.step()
        optimiser.zero_grad()

    for number in range(1, rounds + 1):
        order, losses, pairs = rng.sample(range(len(cases)), len(cases)), [], 0
        for index in tqdm(order, desc=f"answerer {number}", mininterval=10):
            case = cases[index]
            # The runtime's priors hold the untuned parser's scores already.
            ranks = torch.tensor([plan.prior for plan in case.plans]).log() + latest[index] - references[index]
            if (loss := answer_loss(chat, case, case.plans[int(ranks.argmax())])).requires_grad:
                step(loss)
                losses.append(loss.item())
        for index in tqdm(order, desc=f"parser {number}", mininterval=10):
            with torch.no_grad():
                judged = torch.stack([answer_loss(chat, cases[index], plan) for plan in cases[index].plans])
            if judged.max() - judged.min() >= LEAST_GAP:
                gains = (scores := plan_scores(reader, cases[index])) - references[index]
                step(-functional.logsigmoid(BETA * (gains[judged.argmin()] - gains[judged.argmax()])))
                latest[index], pairs = scores.detach(), pairs + 1
        print(f"round {number}: answerer's loss {sum(losses) / max(len(losses), 1):.3f}; {pairs} pairs of plans")
    return tensors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path, help="a folder with questions.jsonl")
    parser.add_argument("results", type=Path, help="what `egosense eval grounded --every-plan --json` printed for it")
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-500M-Video-Instruct")
    parser.add_argument("--reader", type=Path, default=SHIPPED, help="the reader_head that the results came from")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    torch.manual_seed(0)
    model = load_model(args.model)
    if not (cases := read_cases(args.questions, args.results, Frames(Chat(model)))):
        raise SystemExit(f"no plan in {args.results} put a question to the Video-LLM")
    reader = Reader().load(args.reader).eval()
    write(reflect(model, reader, cases, args.rounds), args.out, model, reader=reader.id)


if __name__ == "__main__":
    main()
