"""Models with no manifest, names of the user's own, and scores that are fitted again.

OWLv2 and SmolVLM2-2.2B are held to `transformers` at a small size with random weights.
"""

import json
import shutil
import sqlite3
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants, hf_hub_download
from PIL import Image

from support import BINARY, cosine, egosense, probe, refusal, run

VIDEO_LLM = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
DETECTOR = "google/owlvit-base-patch32"
TOWER = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}

torch.set_grad_enabled(False)


@pytest.fixture(scope="module")
def owlv2(media):
    torch.manual_seed(0)
    vision = TOWER | {"image_size": 320, "patch_size": 16}
    config = transformers.Owlv2Config(text_config=TOWER, vision_config=vision, projection_dim=64)
    model = transformers.Owlv2ForObjectDetection(config).eval()
    # The heads start so large that every box would be empty or the whole picture.
    for layer in (*model.box_head.modules(), *model.class_head.modules()):
        if isinstance(layer, torch.nn.Linear):
            layer.reset_parameters()
    folder = media / "hub/someone/small-owlv2/resolve/main"
    model.save_pretrained(folder)
    processor = transformers.Owlv2ImageProcessor(size={"height": 320, "width": 320})
    processor.save_pretrained(folder)
    for file in ("vocab.json", "merges.txt"):
        shutil.copy(hf_hub_download(DETECTOR, file), folder)
    return folder, model, processor


def test_owlv2_matches_transformers(owlv2, coffee):
    folder, model, processor = owlv2
    texts = ["a photo of a cup", "a spoon"]
    tokens = transformers.AutoTokenizer.from_pretrained(DETECTOR)(texts, padding=True, return_tensors="pt")
    out = model(**tokens, **processor(Image.open(coffee), return_tensors="pt"))
    centre, size = out.pred_boxes[0].split(2, 1)
    # The picture was padded to a square below.
    boxes = (torch.cat([centre - size / 2, centre + size / 2], 1) * torch.tensor([1, 1.5, 1, 1.5])).clamp(0, 1)

    ours = probe("detector", coffee, *texts, "--exact", "--detector", folder)
    assert cosine(ours["texts"], out.text_embeds) >= 0.999
    assert cosine(np.array(ours["logits"]) - np.mean(ours["logits"]), out.logits - out.logits.mean()) >= 0.99
    assert np.abs(np.array(ours["boxes"]) - boxes.numpy()).mean() < 0.002


def test_a_video_llm_of_the_2_2b_kind_matches_transformers(coffee, tmp_path):
    """Its patches leave a margin, its pixel shuffle is by 3, its heads share no keys, and its weights are in shards."""
    torch.manual_seed(0)
    text = TOWER | {"model_type": "llama", "vocab_size": 49280, "rope_theta": 130000.0, "initializer_range": 0.1}
    vision = TOWER | {"image_size": 132, "patch_size": 14}
    config = transformers.SmolVLMConfig(text_config=text, vision_config=vision, scale_factor=3, image_token_id=49190)
    model = transformers.SmolVLMForConditionalGeneration(config).eval()
    model.save_pretrained(tmp_path, max_shard_size="13MB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    sizes = {"size": {"longest_edge": 528}, "max_image_size": {"longest_edge": 132}}
    processor = transformers.AutoProcessor.from_pretrained(VIDEO_LLM, do_image_splitting=False, **sizes).image_processor
    processor.save_pretrained(tmp_path)
    shutil.copy(hf_hub_download(VIDEO_LLM, "tokenizer.json"), tmp_path)

    ours = probe("video-llm", coffee, "Describe this picture.", "--model", tmp_path, "--exact")
    ids = torch.tensor([[config.image_token_id if token is None else token for token in ours["prompt"]]])
    out = model(input_ids=ids, pixel_values=processor([[Image.open(coffee)]], return_tensors="pt")["pixel_values"])
    after = out.logits[0, -1].log_softmax(0)
    assert cosine(ours["tokens"], out.image_hidden_states) >= 0.999
    assert cosine(np.array(ours["next"]) - np.mean(ours["next"]), after - after.mean()) >= 0.999
    # It has no motion head, so the default model's serves.
    assert egosense("motion", coffee, "--model", tmp_path, kind="summary")[0]["frames"] == 1
    assert "where owlvit or owlv2 is needed" in refusal(
        "ask", "cup", "--source", coffee, "--detector", tmp_path, code=2
    )


class Hub(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("x-repo-commit", "abc123")
        super().end_headers()

    def log_message(self, *_):
        pass


def test_a_hub_name_is_fetched_and_another_detectors_memory_is_detected_again(owlv2, media, cat, tmp_path):
    (tmp_path / "hub").mkdir()
    for known in Path(constants.HF_HUB_CACHE).glob("models--*"):
        (tmp_path / "hub" / known.name).symlink_to(known)
    other = ("--detector", "someone/small-owlv2")
    ask = ("ask", "Feed the cat", "--memory", tmp_path / "memory")
    env = {"HF_HUB_CACHE": tmp_path / "hub"}
    assert "run `egosense models`" in refusal(*ask, "--source", cat, *other, env=env, code=1)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Hub, directory=media / "hub")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        run(BINARY, "models", *other, env=env | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"})
        server.shutdown()

    def embedding_bytes():
        with closing(sqlite3.connect(tmp_path / "memory/memory.sqlite")) as database:
            return database.execute("SELECT length(embeddings) * 28 / length(boxes) FROM sights").fetchall()

    egosense(*ask, "--source", cat, *other, "--without", "check", env=env)
    assert embedding_bytes() == [(2 * 64,)]
    assert egosense(*ask)[0]["objects"][0]["score"] > 0.5 and embedding_bytes() == [(2 * 512,)]


def test_a_users_names_are_listed(coffee, tmp_path):
    (tmp_path / "names.txt").write_bytes("\ufeff# Ours\r\nEspresso  Cup, demitasse spoon\r\ncup\r\n".encode())
    (answer,) = egosense("ask", "What do you see?", "--source", coffee, "--names", tmp_path / "names.txt")
    assert {"espresso cup", "demitasse spoon"} & {found["label"] for found in answer["objects"]}
    (tmp_path / "names.txt").write_text("# None yet\n")
    assert "lists none" in refusal("ask", "cup", "--source", coffee, "--names", tmp_path / "names.txt", code=2)


def test_scores_are_fitted_to_a_users_labels_with_no_rebuild(coffee, tmp_path):
    # These labels deny the cup, so the fitted scores must doubt it.
    rows = [{"image": str(coffee), "query": "Find the cup", "kind": "none", "targets": []}] * 20
    (tmp_path / "queries.jsonl").write_text("\n".join(map(json.dumps, rows)))
    results = egosense("eval", "fit", tmp_path, tmp_path / "scores.toml")
    assert results[0]["result"]["status"] == "found"
    ask = ("ask", "Find the cup", "--source", coffee, "--scores", tmp_path / "scores.toml")
    assert egosense(*ask)[0]["status"] == "not_found"
    assert "exists already" in refusal("eval", "fit", tmp_path, tmp_path / "scores.toml", code=2)
    (tmp_path / "scores.toml").write_text((tmp_path / "scores.toml").read_text().replace("version = 1", "version = 2"))
    assert "version 2" in refusal(*ask, code=2)
