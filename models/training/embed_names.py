"""Precomputes the verifier's text embeddings of the built-in names and synonyms, so that no device has to."""

import argparse
import re
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

MODELS = Path(__file__).resolve().parents[1]
BATCH_SIZE = 32


def read_names() -> list[str]:
    lines = [line for file in ("names.txt", "synonyms.txt") for line in (MODELS / file).read_text().splitlines()]
    names = [name.strip() for line in lines if not line.startswith("#") for name in re.split("[,:]", line)]
    return sorted(set(names) - {""})


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    parser.add_argument("--model", default="google/siglip2-base-patch16-224")
    args = parser.parse_args()
    tower: Any = AutoModel.from_pretrained(args.model).text_model
    names = read_names()
    length = tower.config.max_position_embeddings
    captions = [f"a photo of a {name}" for name in names]
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    tokens = tokenizer(captions, padding="max_length", max_length=length, return_tensors="pt")["input_ids"]
    embeddings = torch.cat([tower(batch).pooler_output for batch in tqdm(tokens.split(BATCH_SIZE))])
    tensors = {"embeddings": torch.nn.functional.normalize(embeddings).half()}
    save_file(tensors, args.out, {"names": ",".join(names)})


if __name__ == "__main__":
    main()
