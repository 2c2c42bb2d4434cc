"""Models, the cache, `doctor`, training, and installing."""

import hashlib
import os
import re
import shutil
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from support import BINARY, PATIENCE, ROOT, TARGET, Process, egosense, records, refusal, run, serving

SMALL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
CONTENT = bytes(range(256)) * 400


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
    command, weights = (
        ("motion", pan, "--model", "smolvlm2-256m", "--model-dir", tmp_path),
        folder / "model.safetensors",
    )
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
    assert done.returncode == 1 and missing.keys() == {"ONNX Runtime", "Video-LLM", "detector", "reader", "verifier"}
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


@pytest.mark.full
def test_a_retrained_head_loads_through_a_manifest(pan, photos, own_cache, tmp_path):
    trainer = ROOT / "models/training/train_motion.py"
    run(sys.executable, trainer, photos, tmp_path / "mine.safetensors", "--scale", "0.04")
    text = (ROOT / "models/smolvlm2-500m.toml").read_text()
    (tmp_path / "mine.toml").write_text(text.replace("heads/motion-smolvlm2-500m", "mine"))
    mine, shipped = (
        egosense("motion", pan, *args, env=own_cache) for args in (["--model", tmp_path / "mine.toml"], [])
    )
    assert mine[-1]["camera"]["direction"] == "right" and mine[9]["camera"] != shipped[9]["camera"]


@pytest.mark.full
def test_the_mover_classifier_can_be_trained_again(photos, tmp_path):
    training = ROOT / "models/training"
    run(sys.executable, training / "make_clips.py", photos, tmp_path, "--clips", "24")
    run(sys.executable, training / "train_movers.py", tmp_path, tmp_path / "mine", "--egosense", BINARY)
    mine, shipped = load_file(tmp_path / "mine"), load_file(ROOT / "models/heads/movers.safetensors")
    assert {name: value.shape for name, value in mine.items()} == {name: value.shape for name, value in shipped.items()}


def models_command(folder, revision):
    """`egosense models` for manifests that each have one small file."""
    manifests = {"--model": "smolvlm2-256m", "--detector": "owlvit-base-patch32", "--speech-model": "whisper-base"}
    manifests |= {"--voice": "piper-ljspeech", "--reader": "minilm-l6", "--verifier": "siglip2-base"}
    for name in manifests.values():
        text = re.sub(r'(?m)^".*\n', "", (ROOT / f"models/{name}.toml").read_text())
        text = text.replace("[files]", f'[files]\ndata = "{hashlib.sha256(CONTENT).hexdigest()}"')
        text = re.sub(r"repository = .*", 'repository = "some/model"', text)
        (folder / f"{name}.toml").write_text(re.sub(r"revision = .*\n", revision, text))
    return ["models", *(f"{flag}={folder / name}.toml" for flag, name in manifests.items())]


def test_a_download_is_carried_on_and_a_damaged_file_is_fetched_again(own_cache, tmp_path):
    """A mirror on loopback serves a model of one small file, and drops its first connection half-way.

    Its fourth hangs half-way, and the program is killed there.
    """
    ranges, hanging = [], threading.Event()

    class Mirror(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("x-repo-commit", "abc123")
            self.end_headers()

        def do_GET(self):
            ranges.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(CONTENT) - start)
            self.end_headers()
            self.wfile.write(CONTENT[:50000] if len(ranges) in (1, 4) else CONTENT[start:])
            if len(ranges) == 4:
                hanging.set()
                self.rfile.read()

    command = models_command(tmp_path, "")
    with serving(Mirror) as port:
        env = own_cache | {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_CACHE": tmp_path / "hub"}
        file = tmp_path / "hub/models--some--model/snapshots/abc123/data"
        for expected in ([0, 50000], [0, 50000, 0]):
            assert "does not list model.safetensors" in refusal(*command, env=env, code=1)
            assert (file.read_bytes(), ranges) == (CONTENT, expected)
            flip_a_byte(file)
        with Process(BINARY, *command, env=env):
            assert hanging.wait(PATIENCE)
        assert "does not list model.safetensors" in refusal(*command, env=env, code=1) and file.read_bytes() == CONTENT


def test_the_pinned_revision_is_fetched_after_a_refusal_and_only_the_hub_gets_the_token(own_cache, tmp_path):
    requests, files = [], {"/cdn": CONTENT, "/some/model/resolve/main/data": b"edited"}

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["Authorization"]))
            is_pinned = "/0123abc/" in self.path
            self.send_response(429 if len(requests) == 1 else 302 if is_pinned else 200 if self.path in files else 404)
            self.send_header("Retry-After", "0")
            self.send_header("Location", f"http://127.0.0.1:{cdn}/cdn")
            self.end_headers()
            self.wfile.write(files.get(self.path, b""))

    def download(revision):
        return refusal(*models_command(tmp_path, f'revision = "{revision}"\n'), env=env, code=1)

    with serving(Hub) as hub, serving(Hub) as cdn:
        env = own_cache | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub}/",
            "HF_HUB_CACHE": tmp_path / "hub",
            "HF_TOKEN": "hf_x",
        }
        assert "does not list model.safetensors" in download("0123abc")
        assert requests == [("/some/model/resolve/0123abc/data", "Bearer hf_x")] * 2 + [("/cdn", None)]
        # A mirror that lacks the revision is asked for its main branch, which must then have the same bytes.
        env["HF_HUB_CACHE"] = tmp_path / "other"
        assert "has been changed" in download("fff") and not list(tmp_path.glob("other/**/data*"))
        files["/some/model/resolve/main/data"] = CONTENT
        assert "does not list model.safetensors" in download("fff")


def test_a_proxy_is_used_unless_the_host_is_exempt(own_cache, tmp_path):
    """0.0.0.0 is this machine, under a name that is not taken for loopback."""
    asked = []

    class Both(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(CONTENT)

    with serving(Both) as port:
        env = own_cache | {"HF_ENDPOINT": f"http://0.0.0.0:{port}", "HTTP_PROXY": f"http://127.0.0.1:{port}"}
        for index, exempt in enumerate(["example.org", "example.org, 0.0.0.0"]):
            env |= {"NO_PROXY": exempt, "HF_HUB_CACHE": tmp_path / str(index)}
            assert "does not list" in refusal(*models_command(tmp_path, 'revision = "abc"\n'), env=env, code=1)
    # A proxy is given the whole URL.
    assert asked == [f"{start}/some/model/resolve/abc/data" for start in (env["HF_ENDPOINT"], "")]


@pytest.mark.skipif(
    not os.environ.get("EGOSENSE_TEST_INSTALL"), reason="only in tests/run --full, or with EGOSENSE_TEST_INSTALL"
)
@pytest.mark.parametrize("origin", ["package", "git"])
def test_an_installed_binary_needs_no_checkout(origin, coffee, tmp_path):
    if origin == "git":
        # A repository of its own, since the checkout may be shallow or hold uncommitted work.
        copy = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns("target", ".git", ".*_cache"))
        for step in ("init -q", "add -A", "-c user.name=test -c user.email=test@localhost commit -qm copy"):
            run("git", *step.split(), cwd=copy)
        source = ["--git", copy.as_uri(), "egosense"]
    else:
        run("cargo", "package", "--locked", "--no-verify", "--allow-dirty", cwd=ROOT)
        with tarfile.open(max((TARGET / "package").glob("*.crate"), key=os.path.getmtime)) as package:
            package.extractall(tmp_path / "source", filter="data")
        source = ["--path", next((tmp_path / "source").iterdir())]
    # Dependencies are shared with the main build, whose binary is then put back.
    kept = Path(shutil.copy2(BINARY, tmp_path / "kept"))
    try:
        run("cargo", "install", "--locked", "--root", tmp_path, "--target-dir", TARGET, *source, cwd=tmp_path)
    finally:
        BINARY.unlink(missing_ok=True)
        shutil.copy2(kept, BINARY)
    shutil.rmtree(tmp_path / "source", ignore_errors=True)
    done = run(tmp_path / "bin/egosense", "ask", "Hand me the spoon", "--source", coffee, cwd=tmp_path)
    assert "I found the spoon" in done.stdout
