"""The tuning tool at a tiny scale, and its adapter in the runtime."""

import json
import sys

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import AutoProcessor

from deltadirect import diagnosis
from deltadirect.features import load_model
from deltadirect.tuning import PROJECTOR, add_loras, merge
from support import ROOT, cosine, full_case, probe, refusal, run

SMALL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


@pytest.fixture(scope="module")
def work(photos, media):
    small = ("--sweeps", "2", "--scored", "3", "--domains", "1", "--steps", "3")
    run(sys.executable, "-m", "deltadirect", photos, media / "tuning", *small, cwd=ROOT / "models/training")
    return media / "tuning"


@pytest.fixture(scope="module", params=["random", full_case("tuned")])
def adapter(request, media):
    if request.param == "tuned":
        return request.getfixturevalue("work") / "deltadirect.safetensors"
    torch.manual_seed(0)
    model = load_model(SMALL)
    tensors = add_loras(model) | {PROJECTOR: model.get_parameter(PROJECTOR)}
    moved = {name: value.detach() + 0.01 * torch.randn_like(value) for name, value in tensors.items()}
    save_file(moved, media / "random.safetensors", {"version": "1", "repository": SMALL})
    return media / "random.safetensors"


@pytest.mark.full
def test_the_report_covers_each_model_and_each_layer(work):
    report = json.loads((work / "report.json").read_text())
    assert list(report) == ["untuned", "without-delta-loss", "deltadirect"]
    assert [len(report["deltadirect"][part]["shape, plain"]) for part in ("vision probes", "logit lens")] == [14, 30]
    # A clip and its reverse have the same mean, so that probe can at most tell the axis.
    assert report["untuned"]["vision probes"]["shape, plain"]["projector"]["mean"] <= 50
    first, second = (load_file(work / f"{name}.safetensors") for name in list(report)[1:])
    assert any(not torch.equal(first[key], second[key]) for key in first), "the delta loss changed nothing"


def test_a_probe_finds_what_is_there_and_nothing_else():
    torch.manual_seed(0)
    labels, noise = torch.arange(400) % 4, torch.randn(400, 30)
    marked = noise + 6 * torch.nn.functional.one_hot(labels, 30)
    found = [diagnosis.probe(x[:200], labels[:200], x[200:], labels[200:]) for x in (marked, noise)]
    assert found[0] > 95 and found[1] < 35


@torch.no_grad()
def test_the_runtime_merges_an_adapter_as_pytorch_does(adapter, coffee):
    processor = AutoProcessor.from_pretrained(SMALL, do_image_splitting=False)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Which way does it move?"}]}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    inputs = processor(text=text, images=[Image.open(coffee)], return_tensors="pt")
    untuned, tuned = (
        m(**inputs).logits[0, -1].log_softmax(0) for m in (load_model(SMALL), merge(load_model(SMALL), adapter))
    )
    ours = probe(
        "video-llm", coffee, "Which way does it move?", "--model", "smolvlm2-256m", "--exact", "--adapter", adapter
    )
    assert cosine(torch.tensor(ours["next"]) - untuned, tuned - untuned) >= 0.99


def test_an_adapter_for_something_else_is_refused(adapter, coffee, tmp_path):
    command = ("ask", "Find the cup", "--source", coffee, "--adapter")
    assert f"it was tuned for {SMALL}" in refusal(*command, adapter, code=1)
    save_file({"stray.lora_a": torch.ones(1, 1)}, tmp_path / "odd", {"version": "1", "repository": SMALL})
    assert "stray.lora_a" in refusal(*command, tmp_path / "odd", "--model", "smolvlm2-256m", code=1)
    assert "is not a file" in refusal(*command, tmp_path / "absent", code=2)
