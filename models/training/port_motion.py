"""Ports a trained motion projector to another SmolVLM2 model, in seconds.

The projector and the patch embedding under it are both linear, so the new projector is a least-squares solution.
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
    old_weight, old_bias = patch_embedding(args.trained_for)
    new_weight, new_bias = patch_embedding(args.model)
    folded = tensors["projector.weight"] @ old_weight
    weight = (folded.double() @ torch.linalg.pinv(new_weight.double(), rtol=1e-5)).float()
    error = float((weight @ new_weight - folded).norm() / folded.norm())
    if error > 0.01:
        raise SystemExit(f"{args.model} loses {error:.0%} of what the projector reads; train one with train_motion.py")
    bias = tensors["projector.weight"] @ old_bias + tensors["projector.bias"] - weight @ new_bias
    save_file(tensors | {"projector.weight": weight.contiguous(), "projector.bias": bias}, args.out)
    print(f"the two projectors differ by {error:.1e}")


if __name__ == "__main__":
    main()
