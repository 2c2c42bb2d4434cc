"""Models, the cache, `doctor`, `bench`, training, and installing."""

import os
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from PIL import Image

from support import BINARY, ROOT, TARGET, egosense, records, refusal, run

SMALL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


@pytest.fixture
def own_cache(tmp_path):
    library = next(check for check in egosense("doctor") if check["name"] == "ONNX Runtime")["detail"]
    return {"EGOSENSE_CACHE": tmp_path / "cache", "ORT_DYLIB_PATH": library}


def flip_a_byte(path):
    with open(path, "r+b") as file:
        file.seek(path.stat().st_size // 2)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))


def test_a_model_file_that_is_damaged_cut_or_missing_is_named(pan, tmp_path):
    folder = tmp_path / SMALL
    folder.mkdir(parents=True)
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        shutil.copyfile(hf_hub_download(SMALL, name), folder / name)
    command, weights = ("motion", pan, "--model", "smolvlm2-256m", "--model-dir", tmp_path), folder / "model.safetensors"
    assert egosense(*command)[-1]["camera"]["direction"] == "right"
    flip_a_byte(weights)
    assert f"{weights} is damaged" in refusal(*command, code=1)
    os.truncate(weights, 1000)
    assert f"{weights} is damaged" in refusal(*command, code=1)
    weights.unlink()
    assert f"{weights} is missing" in refusal(*command, code=1)


def test_a_damaged_compiled_graph_is_made_again(pan, own_cache):
    before = egosense("motion", pan, env=own_cache)[-1]
    (weights,) = own_cache["EGOSENSE_CACHE"].glob("graphs/motion-projector-*/weights.bin")
    flip_a_byte(weights)
    done = run(BINARY, "motion", pan, "--json", env=own_cache)
    assert done.stderr.count("compiling") == 1 and records(done)[-1] == before


def test_doctor_says_what_is_missing_and_nothing_is_downloaded_unasked(pan, tmp_path):
    assert all(check["ok"] or check["optional"] for check in egosense("doctor"))
    bare = {"EGOSENSE_CACHE": tmp_path / "cache", "HF_HUB_CACHE": tmp_path / "hub", "ORT_DYLIB_PATH": ""}
    done = run(BINARY, "doctor", "--json", env=bare, check=False)
    missing = {check["name"]: check["detail"] for check in records(done) if not check["ok"] and not check["optional"]}
    assert done.returncode == 1 and missing.keys() == {"ONNX Runtime", "Video-LLM", "detector"}
    assert all("run `egosense models`" in detail for detail in missing.values())
    assert "run `egosense models`" in refusal("motion", pan, env=bare, code=1)
    assert not (tmp_path / "hub").exists()


def test_bad_settings_are_refused(pan, tmp_path):
    manifest = tmp_path / "mine.toml"
    manifest.write_text((ROOT / "models/smolvlm2-500m.toml").read_text().replace("licence", "license"))
    assert "line 4: unknown field `license`" in refusal("motion", pan, "--model", manifest, code=2)
    assert "smolvlm2-500m" in refusal("motion", pan, "--model", "gpt", code=2)
    assert "frame rate" in refusal("motion", pan, "--fps", "0", code=2)
    assert "still speed" in refusal("motion", pan, "--still-speed", "nan", code=2)


def test_bench_reports_every_stage():
    (report,) = egosense("bench", "--duration", "4")
    stages = {row["stage"]: row for row in report["stages"]}
    assert stages.keys() >= {"preprocess", "project", "deltas", "head", "capture to publish", "task", "question"}
    assert all(row["samples"] > 0 and 0 <= row["p50_ms"] <= row["p95_ms"] <= row["p99_ms"] for row in stages.values())
    assert "cores" in report["device"] and 500 < report["peak_memory_mb"] < 4000


def test_a_retrained_head_loads_through_a_manifest(pan, cat, coffee, own_cache, tmp_path):
    for folder in ("images", "outlines"):
        (tmp_path / folder).mkdir()
    for index, photo in enumerate([cat, coffee, cat]):
        Image.open(photo).save(tmp_path / f"images/{index}.jpg")
        (tmp_path / f"outlines/{index}.txt").write_text("1 0.2 0.2 0.8 0.3 0.7 0.8 0.3 0.7\n")
    trainer = ROOT / "models/training/train_motion.py"
    run(sys.executable, trainer, tmp_path, tmp_path / "mine.safetensors", "--scale", "0.04")
    text = (ROOT / "models/smolvlm2-500m.toml").read_text()
    (tmp_path / "mine.toml").write_text(text.replace("heads/motion-smolvlm2-500m", "mine"))
    mine, shipped = (egosense("motion", pan, *args, env=own_cache) for args in (["--model", tmp_path / "mine.toml"], []))
    assert mine[-1]["camera"]["direction"] == "right" and mine[9]["camera"] != shipped[9]["camera"]


@pytest.mark.skipif(not os.environ.get("EGOSENSE_TEST_INSTALL"), reason="EGOSENSE_TEST_INSTALL is not set")
@pytest.mark.parametrize("origin", ["package", "git"])
def test_an_installed_binary_needs_no_checkout(origin, coffee, tmp_path):
    source = ["--git", ROOT.as_uri(), "egosense"]
    if origin == "package":
        run("cargo", "package", "--locked", "--no-verify", "--allow-dirty", cwd=ROOT)
        with tarfile.open(max((TARGET / "package").glob("*.crate"), key=os.path.getmtime)) as package:
            package.extractall(tmp_path / "source", filter="data")
        source = ["--path", next((tmp_path / "source").iterdir())]
    # Dependencies are shared with the main build, whose binary is then put back.
    kept = Path(shutil.copy2(BINARY, tmp_path / "kept"))
    try:
        run("cargo", "install", "--locked", "--root", tmp_path, "--target-dir", TARGET, *source, cwd=tmp_path)
    finally:
        BINARY.unlink()
        shutil.copy2(kept, BINARY)
    shutil.rmtree(tmp_path / "source", ignore_errors=True)
    done = run(tmp_path / "bin/egosense", "ask", "Hand me the spoon", "--source", coffee, cwd=tmp_path)
    assert "Found the spoon" in done.stdout
