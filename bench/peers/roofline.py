"""A roofline model: how close each stage comes to the machine's peak compute or memory bandwidth."""

from typing import Any, NamedTuple

from .driver import PROMPT_TOKENS


class Cost(NamedTuple):
    operations: float
    # The key of the machine's peak rate for these operations, in what `pytorch.machine_limits` returns.
    precision: str
    bytes_read: float


class Utilisation(NamedTuple):
    share: float
    # The key of the limit that binds the stage: a precision, or "bytes".
    limit: str


def vit_base_operations(tokens: int, patch: int) -> float:
    """The operations of a ViT-B (12 layers, 768 wide): linear layers, attention and the patch embedding."""
    return 2 * tokens * (12 * (12 * 768**2 + 2 * tokens * 768) + 3 * patch**2 * 768)


def stage_costs(config: Any) -> dict[str, Cost]:
    """The cost of each stage of `egosense bench`, given the Video-LLM's `transformers` configuration."""
    text = config.text_config
    width = text.hidden_size
    kv_width = text.num_key_value_heads * text.head_dim
    layer_weights = text.num_hidden_layers * width * (2 * width + 2 * kv_width + 3 * text.intermediate_size)
    all_weights = layer_weights + text.vocab_size * width
    return {
        "preprocess": Cost(0, "f32, one thread", 1280 * 720 * 1.5),
        # Each pixel is two bytes, so it takes two int8 products.
        "project": Cost(2 * 2 * 64**2 * 32 * 3 * 16**2, "int8, one thread", 4 * 3 * 268**2),
        "deltas": Cost(2 * 64**2 * 32 * 13**2, "f32, one thread", 4 * 64**2 * 32),
        "head": Cost(2 * 32**2 * 32 * (9 * (11 + 3 * 32) + 26), "f32, one thread", 0),
        "detect": Cost(vit_base_operations(tokens=577, patch=32), "int8", 90e6),
        "encode": Cost(vit_base_operations(tokens=1024, patch=16), "int8", 100e6),
        "first token": Cost(2 * PROMPT_TOKENS * layer_weights, "int8", all_weights),
        "next token": Cost(2 * all_weights, "int8", all_weights),
    }


def utilisation(times: dict[str, float], config: Any, limits: dict[str, float]) -> dict[str, Utilisation]:
    """Each timed stage's share of whichever limit binds it. `times` are in seconds."""
    result = {}
    for stage, cost in stage_costs(config).items():
        if stage in times:
            compute_bound = (cost.operations / limits[cost.precision], cost.precision)
            memory_bound = (cost.bytes_read / limits["bytes"], "bytes")
            min_seconds, limit = max(compute_bound, memory_bound)
            result[stage] = Utilisation(min_seconds / times[stage], limit)
    return result
