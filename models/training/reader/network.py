"""The reader in PyTorch: MiniLM with LoRA, and one linear head over its tokens. See src/nets/reader.rs."""

import hashlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import AutoModel, AutoTokenizer

from lora import add_lora

from .markup import FORMS, GROUPS, KINDS, TENSES, UNKNOWN, Query, groups_of

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
SHIPPED = Path(__file__).resolve().parents[2] / "heads/reader-minilm-l6.safetensors"
RANK = 32
IGNORE_INDEX = -100
# The head's columns. The first two are read from the mean over the tokens, and the rest from each word's first token.
HEADS = {
    "form": FORMS,
    "tense": TENSES,
    "kind": ["none", *KINDS.values()],
    "span": ["continues", "begins"],
    "clause": ["none", "need", "time"],
    "step": ["continues", "begins"],
} | {group: ["none", *values] for group, values in GROUPS.items()}
QUERY_HEADS = ("form", "tense")


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokenizer = AutoTokenizer.from_pretrained(REPOSITORY)
        self.bert: Any = AutoModel.from_pretrained(REPOSITORY, attention_probs_dropout_prob=0.0).requires_grad_(False)
        self.head = nn.Linear(self.bert.config.hidden_size, sum(map(len, HEADS.values())))
        # The trainable tensors, by their names in an adapter file.
        self.tuned: dict[str, Tensor] = dict(self.head.named_parameters("reader.head"))
        for name, module in list(self.bert.encoder.named_modules(prefix="encoder")):
            if isinstance(module, nn.Linear):
                self.tuned |= add_lora(self.bert, name, RANK)
            elif isinstance(module, nn.LayerNorm):
                self.tuned |= {f"{name}.{part}": value.requires_grad_() for part, value in module.named_parameters()}

    def tokenize(self, texts: list[str]) -> Any:
        return self.tokenizer(texts, padding=True, return_offsets_mapping=True, return_tensors="pt")

    def forward(self, tokens: Any) -> dict[str, Tensor]:
        """Each head's logits."""
        mask = tokens["attention_mask"]
        logits = self.head(self.bert(tokens["input_ids"], mask).last_hidden_state)
        heads = dict(zip(HEADS, logits.split([len(labels) for labels in HEADS.values()], -1), strict=True))
        return heads | {
            name: (heads[name] * mask[..., None]).sum(1) / mask.sum(1, keepdim=True) for name in QUERY_HEADS
        }

    @property
    def id(self) -> str:
        """Identifies this training run, so that an adapter's output layer is not used with another run's reader."""
        return hashlib.sha256(self.head.weight.detach().half().numpy().tobytes()).hexdigest()[:16]

    def save(self, path: Path) -> None:
        tensors = {name: value.detach().half().contiguous() for name, value in self.tuned.items()}
        metadata = {"version": "1", "repository": REPOSITORY, "labels": json.dumps([*HEADS.items()]), "reader": self.id}
        save_file(tensors, path, metadata)

    @torch.no_grad()
    def load(self, path: Path) -> "Reader":
        for name, value in load_file(path).items():
            self.tuned[name].copy_(value)
        return self


def targets(queries: list[Query], tokens: Any) -> dict[str, Tensor]:
    """Each head's target labels."""
    length = tokens["input_ids"].shape[1]
    word_targets = {name: [[IGNORE_INDEX] * length for _ in queries] for name in HEADS if name not in QUERY_HEADS}
    for row, query in enumerate(queries):
        owners = [number for number, piece in enumerate(query.pieces) for _ in piece.text]
        words = tokens.word_ids(row)
        starts = tokens["offset_mapping"][row, :, 0].tolist()
        last_owner = -1
        last_clause = ("", 0)
        for token in (token for token in range(1, length) if words[token] not in (None, words[token - 1])):
            owner = owners[starts[token]]
            piece = query.pieces[owner]
            labels = {}
            if piece.kind != UNKNOWN:
                labels["kind"] = KINDS.get(piece.kind, "none")
            if piece.kind in KINDS:
                labels["span"] = "continues" if owner == last_owner else "begins"
                for group in groups_of(piece.kind):
                    labels[group] = next((value for value in piece.values if value in GROUPS[group]), "none")
            if piece.clause != UNKNOWN:
                labels["clause"] = piece.clause or "none"
            if piece.clause == "need":
                labels["step"] = "continues" if (piece.clause, piece.clause_number) == last_clause else "begins"
            for name, label in labels.items():
                word_targets[name][row][token] = HEADS[name].index(label)
            last_owner = owner
            last_clause = (piece.clause, piece.clause_number)
    return {name: torch.tensor(labels) for name, labels in word_targets.items()} | {
        "form": torch.tensor([FORMS.index(query.form) for query in queries]),
        "tense": torch.tensor([TENSES.index(query.tense) for query in queries]),
    }
