"""Carries a trained motion projector over to another SmolVLM2 model, in seconds.

The projector and the patch embedding under it are both linear, so the new projector is solved for.
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from train_motion import patch_embedding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("head", type=Path, help="what train_motion.py wrote")
    parser.add_argument("out", type=Path, help="the .safetensors file to write")
    parser.add_argument("--trained-for", default="HuggingFaceTB/SmolVLM2-500M-Video-Instruct")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    args = parser.parse_args()
    tensors = load_file(args.head)
    (old, old_bias), (new, new_bias) = patch_embedding(args.trained_for), patch_embedding(args.model)
    folded = tensors["projector.weight"] @ old
    weight = (folded.double() @ torch.linalg.pinv(new.double(), rtol=1e-5)).float()
    miss = float((weight @ new - folded).norm() / folded.norm())
    if miss > 0.01:
        raise SystemExit(f"{args.model} loses {miss:.0%} of what the projector reads; train one with train_motion.py")
    bias = tensors["projector.weight"] @ old_bias + tensors["projector.bias"] - weight @ new_bias
    save_file(tensors | {"projector.weight": weight.contiguous(), "projector.bias": bias}, args.out)
    print(f"the two projectors differ by {miss:.1e}")


if __name__ == "__main__":
    main()
