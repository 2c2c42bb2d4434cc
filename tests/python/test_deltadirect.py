"""The tuning tool at a tiny scale, and its adapter in the runtime."""

import json
import sys

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import AutoProcessor

from deltadirect import diagnosis
from deltadirect.adapter import merge
from deltadirect.features import load_model
from support import ROOT, cosine, egosense, full_case, probe, refusal, run

SMALL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
SHIPPED = ROOT / "models/heads/deltadirect-smolvlm2-256m.safetensors"


def tune(photos, work, *flags):
    small = ("--sweeps", "2", "--scored", "4", "--domains", "1", "--steps", "4")
    run(sys.executable, "-m", "deltadirect", photos, work, *small, *flags, cwd=ROOT / "models/training")


@pytest.fixture(scope="module")
def work(photos, media):
    tune(photos, media / "tuning")
    return media / "tuning"


@pytest.fixture(scope="module", params=["as released", full_case("shipped"), full_case("tuned")])
def adapter(request, media):
    if request.param != "as released":
        return SHIPPED if request.param == "shipped" else request.getfixturevalue("work") / "deltadirect.safetensors"
    # The first release wrote f32, and the whole projector.
    torch.manual_seed(0)
    projector = "model.connector.modality_projection.proj.weight"
    tensors = {name: value.float() for name, value in load_file(SHIPPED).items() if not name.startswith(projector)}
    weight = load_model(SMALL).get_parameter(projector)
    tensors[projector] = weight + 0.01 * torch.randn_like(weight)
    save_file(tensors, media / "released.safetensors", {"version": "1", "repository": SMALL})
    return media / "released.safetensors"


@pytest.mark.full
def test_the_report_covers_each_model_and_each_layer(work):
    report = json.loads((work / "report.json").read_text())
    assert list(report) == ["untuned", "without-delta-loss", "deltadirect"]
    assert [len(report["deltadirect"][part]["shape, plain"]) for part in ("vision probes", "logit lens")] == [14, 30]
    # A clip and its reverse have the same mean, so that probe can at most tell the axis.
    assert report["untuned"]["vision probes"]["shape, plain"]["projector"]["mean"] <= 50
    first, second = (load_file(work / f"{name}.safetensors") for name in list(report)[1:])
    assert any(not torch.equal(first[key], second[key]) for key in first), "the delta loss changed nothing"


@pytest.mark.full
def test_a_run_that_is_resumed_gives_the_same_adapter(photos, work):
    whole = {name: value.clone() for name, value in load_file(work / "deltadirect.safetensors").items()}
    for finished in list(work.rglob("deltadirect*.safetensors")):
        finished.unlink()
    tune(photos, work, "--only", "deltadirect")
    torch.testing.assert_close(load_file(work / "deltadirect.safetensors"), whole)


def test_the_built_in_adapter_has_learnt_direction(photos, tmp_path):
    egosense("eval", "generate", "directions", photos, tmp_path / "set", "--count", "4")
    rows = (tmp_path / "set/labels.jsonl").read_text().splitlines()
    (tmp_path / "set/labels.jsonl").write_text("\n".join(rows[:4]))
    flags = ("--ask", "--unmeasured", "--model", "smolvlm2-256m", "--adapter", "deltadirect")
    *judged, _ = egosense("eval", "motion", tmp_path / "set", *flags)
    assert sum(one["right"] for one in judged) >= 3 and judged[0]["result"]["plan"]["frames"] == 2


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
    save_file({}, tmp_path / "sized", {"version": "1", "repository": SMALL, "clip_size": "100"})
    assert "clip_size is 100" in refusal(
        *command, tmp_path / "sized", "--model", "smolvlm2-256m", "--unmeasured", code=1
    )
    assert "is not a file" in refusal(*command, tmp_path / "absent", code=2)
