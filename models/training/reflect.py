"""Alternating self-reflection training (MSR-ViR), which writes an adapter for `egosense --adapter`.

Each round first fine-tunes the answerer (the Video-LLM) on the frames that the parser's preferred plan finds. The
parser (the reader) then learns by DPO to prefer, of two plans for a question, the one whose frames give the answerer
the lower loss. The answerer is tuned through a LoRA on the decoder, and the parser through the reader's output layer.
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
from reader.network import IGNORE_INDEX, SHIPPED, Reader, targets

# The picture size, as in the Video-LLMs' manifests.
SIZE = 512
# The margin around a crop on each side, as a fraction of its box.
CROP_MARGIN = 0.2
LEARNING_RATE = 1e-4
DPO_BETA = 2.0
# The loss of a plan that found no frames to show the answerer. It equals that of a confident wrong answer.
NO_GROUNDING_LOSS = 4.0
# Two plans whose losses are closer than this are not used as a preference pair.
MIN_LOSS_GAP = 0.1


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


class FrameTokens:
    """A cache of the visual tokens of video frames and their crops."""

    def __init__(self, chat: Chat) -> None:
        self.chat = chat
        self.cache: dict[str, Tensor] = {}

    @torch.no_grad()
    def tokens(self, video: Path, t: float, region: list[float] | None = None) -> Tensor:
        if (key := f"{video} {t} {region}") not in self.cache:
            capture = cv2.VideoCapture(str(video))
            capture.set(cv2.CAP_PROP_POS_MSEC, 1000 * t)
            found, picture = capture.read()
            if not found:
                raise SystemExit(f"{video} has no frame at {t} s that OpenCV can read")
            if region:
                x0, y0, x1, y1 = region
                height, width = picture.shape[:2]
                dx, dy = CROP_MARGIN * (x1 - x0), CROP_MARGIN * (y1 - y0)
                rows = slice(max(0, int((y0 - dy) * height)), int((y1 + dy) * height) + 1)
                picture = picture[rows, max(0, int((x0 - dx) * width)) : int((x1 + dx) * width) + 1]
            pixels = cv2.cvtColor(cv2.resize(picture, (SIZE, SIZE)), cv2.COLOR_BGR2RGB)
            self.cache[key] = self.chat.project(encode(self.chat.model, pixels[None])[0].float())[0]
        return self.cache[key]


def as_query(reading: dict[str, Any]) -> Query:
    """Converts a reading from the runtime's JSON into the labelled form that the reader is trained on."""
    letters = {name: letter for letter, name in KINDS.items()}
    text = reading["text"].encode()
    pieces = []
    offset = 0
    for span in reading["spans"]:
        pieces += [Piece(text[offset : span["bytes"][0]].decode()), Piece(span["text"], letters[span["kind"]])]
        offset = span["bytes"][1]
    return Query(reading["form"], reading["tense"] or "none", [*pieces, Piece(text[offset:].decode())])


def read_cases(folder: Path, results: Path, frames: FrameTokens) -> list[Case]:
    lines = (folder / "questions.jsonl").read_text(encoding="utf-8-sig").split("\n")
    cases = []
    records = [record for record in map(json.loads, results.read_text().splitlines()) if "result" in record]
    for record in tqdm(records, desc="frames", mininterval=10):
        row = json.loads(lines[record["line"] - 1])
        plans = []
        for tried in record["result"]["plan"].get("tried", []):
            video = folder / row["video"]
            times = tried["keyframes"] if tried["prompt"] else []
            tokens = [frames.tokens(video, t) for t in times]
            tokens += [frames.tokens(video, times[0], tried["region"])] if tried["region"] else []
            pictures = torch.stack(tokens) if times else None
            plans.append(Plan(as_query(tried["reading"]), tried["prior"], tried["prompt"], pictures))
        if any(plan.prompt for plan in plans):
            cases.append(Case(row["answers"][0], plans))
    return cases


def answer_loss(chat: Chat, case: Case, plan: Plan) -> Tensor:
    if plan.pictures is None or plan.prompt is None:
        return torch.tensor(NO_GROUNDING_LOSS)
    reply = f" {case.answer[:1].upper()}{case.answer[1:]}"
    target = torch.tensor(chat.tokenizer.encode(reply, add_special_tokens=False))
    states = chat.read(plan.pictures, plan.prompt, reply).last_hidden_state[0, -len(target) - 1 : -1]
    return functional.cross_entropy(chat.logits(states), target)


def plan_scores(reader: Reader, case: Case) -> Tensor:
    """The reader's log-probability of each plan's reading: its form, and the kind of each word."""
    readings = [plan.reading for plan in case.plans]
    tokens = reader.tokenize([reading.text for reading in readings])
    logits = reader(tokens)
    target = targets(readings, tokens)
    forms = functional.cross_entropy(logits["form"], target["form"], reduction="none")
    kinds = functional.cross_entropy(logits["kind"].mT, target["kind"], ignore_index=IGNORE_INDEX, reduction="none")
    return -forms - kinds.sum(1)


def reflect(model: Any, reader: Reader, cases: list[Case], rounds: int) -> dict[str, Tensor]:
    chat = Chat(model)
    rng = random.Random(0)
    with torch.no_grad():
        references = [plan_scores(reader, case) for case in cases]
    latest = list(references)
    reader.requires_grad_(False).head.requires_grad_()
    tensors = add_loras(model, attention_layers(model)) | dict(reader.head.named_parameters("reader.head"))
    optimiser = torch.optim.Adam(tensors.values(), LEARNING_RATE)

    def step(loss: Tensor) -> None:
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(list(tensors.values()), 1.0)
        optimiser.step()
        optimiser.zero_grad()

    for round_number in range(1, rounds + 1):
        order = rng.sample(range(len(cases)), len(cases))
        losses = []
        pairs = 0
        for index in tqdm(order, desc=f"answerer {round_number}", mininterval=10):
            case = cases[index]
            # The runtime's priors already include the untuned parser's scores, so only the change is added.
            ranks = torch.tensor([plan.prior for plan in case.plans]).log() + latest[index] - references[index]
            if (loss := answer_loss(chat, case, case.plans[int(ranks.argmax())])).requires_grad:
                step(loss)
                losses.append(loss.item())
        for index in tqdm(order, desc=f"parser {round_number}", mininterval=10):
            with torch.no_grad():
                plan_losses = torch.stack([answer_loss(chat, cases[index], plan) for plan in cases[index].plans])
            if plan_losses.max() - plan_losses.min() >= MIN_LOSS_GAP:
                scores = plan_scores(reader, cases[index])
                log_ratios = scores - references[index]
                chosen = log_ratios[plan_losses.argmin()]
                rejected = log_ratios[plan_losses.argmax()]
                step(-functional.logsigmoid(DPO_BETA * (chosen - rejected)))
                latest[index] = scores.detach()
                pairs += 1
        print(f"round {round_number}: answerer's loss {sum(losses) / max(len(losses), 1):.3f}; {pairs} pairs of plans")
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
    if not (cases := read_cases(args.questions, args.results, FrameTokens(Chat(model)))):
        raise SystemExit(f"no plan in {args.results} put a question to the Video-LLM")
    reader = Reader().load(args.reader).eval()
    # The id is a hash of the output layer, which tuning changes. The runtime compares it with the untuned reader's.
    untuned_id = reader.id
    write(reflect(model, reader, cases, args.rounds), args.out, model, reader=untuned_id)


if __name__ == "__main__":
    main()
