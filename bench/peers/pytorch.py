"""PyTorch and `transformers`. The Video-LLM is in f32 or bf16, whichever multiplies matrices faster here."""

import copy
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoModelForImageTextToText, AutoTokenizer, OwlViTForObjectDetection

from motion_net import Head, evidence, project

from .workload import PROMPT, REPLY_TOKENS, Array, time_call

MODELS = Path(__file__).resolve().parents[2] / "models"
Step = Callable[[Array], object]


def manifest(name: str) -> dict[str, Any]:
    return tomllib.loads((MODELS / f"{name}.toml").read_text())


def preprocess(i420: Array, size: int) -> Tensor:
    """Converts a frame to RGB in [-1, 1]. It resizes channels-last uint8, PyTorch's fastest anti-aliased path."""
    rgb = torch.from_numpy(cv2.cvtColor(i420, cv2.COLOR_YUV2RGB_I420))[None].permute(0, 3, 1, 2)
    return torch.as_tensor(torch.nn.functional.interpolate(rgb, size, mode="bilinear", antialias=True) / 127.5 - 1)


def quantised_linear(codes: Tensor) -> Callable[[], object]:
    """Returns a call that multiplies a square int8 matrix by itself with oneDNN."""
    weights = torch.ops.onednn.qlinear_prepack(codes, None)
    inputs = codes.to(torch.uint8)
    scales = torch.ones(len(codes))
    zero_points = torch.zeros(len(codes), dtype=torch.long)
    return lambda: torch.ops.onednn.qlinear_pointwise(
        inputs, 1.0, 0, weights, scales, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
    )


def peak_rate(amount: float, implementations: list[Callable[[], object]]) -> float:
    """`amount` a second, in the fastest of eight runs of each implementation."""
    return amount / min(time_call(run) for run in implementations for _ in range(8))


def machine_limits() -> dict[str, float]:
    """Measures the memory bandwidth in bytes a second, and the peak operations a second in f32 and int8."""
    large = torch.ones(100_000_000)
    square = torch.randn(1024, 1024)
    codes = square.to(torch.int8)
    # This selects oneDNN, since MKL does not use the widest instructions on an AMD processor.
    blocked = square.to_mkldnn()
    matmuls: dict[str, list[Callable[[], object]]] = {
        "f32": [lambda: torch.nn.functional.linear(blocked, blocked)],
        # `_int_mm` falls back to a plain loop on a processor without VNNI.
        "int8": [lambda: torch._int_mm(codes, codes.T), quantised_linear(codes)],
    }
    limits = {"bytes": peak_rate(4 * len(large), [large.sum])}
    all_threads = torch.get_num_threads()
    for suffix, threads in [("", all_threads), (", one thread", 1)]:
        torch.set_num_threads(threads)
        for precision, implementations in matmuls.items():
            limits[precision + suffix] = peak_rate(2 * 1024**3, implementations)
    torch.set_num_threads(all_threads)
    return limits


def matmul_seconds(dtype: torch.dtype) -> float:
    matrix = torch.randn(512, 768, dtype=dtype)
    return min(time_call(lambda: matrix @ matrix.T) for _ in range(5))


def detector() -> Step:
    """OWL-ViT's image tower and heads in bf16, with each box's best logit over as many names as we list."""
    detector_manifest = manifest("owlvit-base-patch32")
    model: Any = OwlViTForObjectDetection.from_pretrained(detector_manifest["repository"], dtype=torch.bfloat16)
    config = detector_manifest["preprocess"]
    count = len(re.findall(r"[^,\n]+", re.sub(r"#.*", "", (MODELS / "names.txt").read_text())))
    names = torch.randn(1, count, model.config.text_config.hidden_size, dtype=torch.bfloat16)
    mean = torch.tensor(config["mean"]).view(3, 1, 1)
    std = torch.tensor(config["std"]).view(3, 1, 1)

    def step(frame: Array) -> tuple[Tensor, Tensor]:
        picture = ((preprocess(frame, config["size"]) + 1) / 2 - mean) / std
        grid = model.image_embedder(picture.bfloat16())[0]
        patches = grid.flatten(1, 2)
        return model.box_predictor(patches, grid), model.class_predictor(patches, names)[0].amax(-1)

    return step


class PyTorch:
    def __init__(self, name: str) -> None:
        self.manifest = manifest(name)
        self.model: Any = AutoModelForImageTextToText.from_pretrained(self.manifest["repository"], dtype=torch.float32)
        self.tokenizer: Any = AutoTokenizer.from_pretrained(self.manifest["repository"])
        self.motion_weights = load_file(MODELS / self.manifest["motion"]["head"])
        self.embedding = copy.deepcopy(self.model.model.vision_model.embeddings.patch_embedding)
        self.dtype = min(torch.float32, torch.bfloat16, key=matmul_seconds)
        self.model.to(self.dtype)

    def same_layers(self, compiled: bool) -> Step:
        """Our folded projector, deltas and head. It stops at the flow field, so it does less than we do."""
        weights = self.motion_weights
        size = self.manifest["motion"]["size"]
        head = Head()
        head.load_state_dict({name.removeprefix("head."): value for name, value in weights.items() if "head." in name})
        weight = torch.tensordot(weights["projector.weight"], self.embedding.weight, 1)
        bias = weights["projector.weight"] @ self.embedding.bias + weights["projector.bias"]

        def step(picture: Tensor, before: Tensor) -> tuple[Tensor, Tensor]:
            tokens = project(picture, weight, bias)
            return tokens, head(evidence(before, tokens))

        run = torch.compile(step) if compiled else step
        previous_tokens = project(torch.zeros(1, 3, size, size), weight, bias)

        def step_frame(frame: Array) -> None:
            nonlocal previous_tokens
            previous_tokens, _flow = run(preprocess(frame, size), previous_tokens)

        return step_frame

    def whole_encoder(self) -> Step:
        """The encoder and the projector at 256 pixels, which the DeltaDirect paper's head reads."""
        inner = self.model.model
        return lambda frame: inner.connector(
            inner.vision_model(preprocess(frame, 256).to(self.dtype)).last_hidden_state
        )

    def encoder(self) -> Step:
        """The encoder and the projector on a keyframe, in bf16."""
        inner = self.model.model
        size = self.manifest["preprocess"]["size"]
        tower = copy.deepcopy(inner.vision_model).bfloat16()
        connector = copy.deepcopy(inner.connector).bfloat16()
        return lambda frame: connector(tower(preprocess(frame, size).bfloat16()).last_hidden_state)

    def _embed(self, text: str) -> Tensor:
        tokens = torch.tensor(self.tokenizer.encode(text, add_special_tokens=False))
        return torch.as_tensor(self.model.get_input_embeddings()(tokens))

    def prefill(self, frames: Array) -> Any:
        """Encodes the frames, and returns the decoder's KV cache after them."""
        inner = self.model.model
        parts = [self._embed("<|im_start|>User:")]
        for frame in torch.from_numpy(frames).permute(0, 3, 1, 2):
            tokens = inner.connector(inner.vision_model((frame[None] / 127.5 - 1).to(self.dtype)).last_hidden_state)[0]
            parts += [
                self._embed("<fake_token_around_image><global-img>"),
                tokens,
                self._embed("<fake_token_around_image>"),
            ]
        return inner.text_model(inputs_embeds=torch.cat(parts)[None], use_cache=True).past_key_values

    def answer(self, cache: Any, task: str) -> str:
        """Decodes a reply greedily, and then crops the KV cache back to the frames."""
        prefix_length = cache.get_seq_length()
        generated: list[int] = []
        embeddings = self._embed(f"{PROMPT.format(task)}<end_of_utterance>\nAssistant:")
        while (
            len(generated) < REPLY_TOKENS
            and self.tokenizer.convert_tokens_to_ids("<end_of_utterance>") not in generated
        ):
            state = self.model.model.text_model(inputs_embeds=embeddings[None], past_key_values=cache).last_hidden_state
            generated.append(int(self.model.lm_head(state[0, -1]).argmax()))
            embeddings = self.model.get_input_embeddings()(torch.tensor(generated[-1:]))
        cache.crop(prefix_length - cache.get_seq_length())
        return str(self.tokenizer.decode(generated, skip_special_tokens=True)).strip()
