"""Converts SmolVLM2 to llama.cpp's two GGUF files, in Q8_0, which is its nearest match to our int8 quantisation."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from safetensors import safe_open

Array = np.typing.NDArray[Any]


def add_tensor(writer: gguf.GGUFWriter, name: str, tensor: Array) -> None:
    is_matrix = tensor.ndim == 2 and "position_embd" not in name
    kind = gguf.GGMLQuantizationType.Q8_0 if is_matrix else gguf.GGMLQuantizationType.F32
    writer.add_tensor(name, gguf.quants.quantize(np.ascontiguousarray(tensor), kind), raw_dtype=kind)


def describe_decoder(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    token_ids = tokenizer["model"]["vocab"] | special
    tokens = sorted(token_ids, key=token_ids.__getitem__)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(special["<|im_start|>"])
    writer.add_eos_token_id(special["<end_of_utterance>"])
    writer.add_add_bos_token(False)


def describe_encoder(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    """No tile size is set, so a frame is one image of 64 tokens, as it is for the other implementations."""
    vision = config["vision_config"]
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(4 * vision["hidden_size"])
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_block_count(12)
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_use_gelu(True)


def convert(weights: Path, out: Path) -> tuple[Path, Path]:
    """Returns the decoder's and the encoder's GGUF files in `out`, and writes them first if they are missing."""
    paths = out / "decoder.gguf", out / "encoder.gguf"
    if all(path.exists() for path in paths):
        return paths
    config = json.loads((weights / "config.json").read_text())
    tokenizer = json.loads((weights / "tokenizer.json").read_text())
    text = config["text_config"]
    partial = [path.with_suffix(".partial") for path in paths]
    decoder = gguf.GGUFWriter(partial[0], "llama")
    encoder = gguf.GGUFWriter(partial[1], "clip")
    describe_decoder(decoder, text, tokenizer)
    describe_encoder(encoder, config)
    decoder_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 64)
    encoder_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 64)
    with safe_open(weights / "model.safetensors", "np") as file:
        for name in file.keys():
            tensor = file.get_tensor(name)
            is_vision = "vision_model" in name or "connector" in name
            if not is_vision and name.endswith(("q_proj.weight", "k_proj.weight")):
                # llama.cpp's RoPE rotates adjacent channels together, where `transformers` pairs a head's two halves.
                halves = tensor.reshape(-1, 2, text["head_dim"] // 2, tensor.shape[1])
                tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
            name_map = encoder_names if is_vision else decoder_names
            gguf_name = name_map.get_name(name.replace("text_model.", ""), (".weight", ".bias"))
            assert gguf_name, f"llama.cpp has no name for {name}"
            add_tensor(encoder if is_vision else decoder, gguf_name, tensor)
    for writer, written, path in zip((decoder, encoder), partial, paths, strict=True):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        written.rename(path)
    return paths
