"""All of the GPU back end that can be checked with no GPU."""

import os
import platform
import random
import shutil
import struct
import subprocess
import sys

import pytest

from support import (
    BINARY,
    EXAMPLES,
    PATIENCE,
    ROOT,
    TARGET,
    Process,
    egosense,
    ffmpeg,
    free_port,
    full_case,
    kill_after,
    probe,
    records,
    refusal,
    run,
)

BUNDLE = TARGET / "gpu-check"
SMALL = ("--model", "smolvlm2-256m")


def build_driver(folder, *flags, kernels=ROOT / "kernels"):
    """Compiles the kernels into a libcuda.so that runs them on the host."""
    defines = run(BUNDLE / "gpu_check", "defines").stdout.split()
    source, options = ROOT / "tests/host_cuda/driver.cpp", "-std=c++20 -O2 -g -shared -fPIC -fno-strict-aliasing"
    run("g++", *options.split(), *flags, *defines, "-I", kernels, source, "-o", folder / "libcuda.so")
    return {"LD_LIBRARY_PATH": folder, "EGOSENSE_KERNELS": BUNDLE}


def check_kernels(folder, sanitizer, kernels=ROOT / "kernels"):
    flag, library = {"address": ("address,undefined", "libasan.so"), "thread": ("thread", "libtsan.so")}[sanitizer]
    env = build_driver(folder, f"-fsanitize={flag}", "-fno-sanitize-recover=all", kernels=kernels)
    preload = run("g++", f"-print-file-name={library}").stdout.strip()
    env |= {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
    # The sanitizers of older compilers need address randomisation off on newer kernels.
    command = ["setarch", "-R", "env", f"LD_PRELOAD={preload}", BUNDLE / "gpu_check", "run", "--quick"]
    return run(*command, env=env, check=False)


@pytest.mark.parametrize(("nvrtc", "arch"), [(12, 87), full_case(13, 87), (13, 110)])
def test_nvrtc_compiles_every_kernel(nvrtc, arch, tmp_path):
    library = run(ROOT / "targets/nvrtc", str(nvrtc)).stdout.strip()
    run(BUNDLE / "gpu_check", "compile", tmp_path, str(arch), env={"LD_LIBRARY_PATH": library})
    cubin = next(tmp_path.glob(f"sm_{arch}-*.cubin")).read_bytes()
    assert struct.unpack_from("<H", cubin, 18) == (190,), "not an ELF file for CUDA"
    for kernel in (b"resize", b"match_tokens", b"token_deltas", b"token_change", b"mean_delta"):
        assert b".text." + kernel + b"\0" in cubin


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_the_kernels_match_their_twins_under_the_sanitizers(sanitizer, tmp_path):
    done = check_kernels(tmp_path, sanitizer)
    assert done.returncode == 0, done.stderr[-4000:] + done.stdout
    assert done.stdout.count("\nok ") >= 25


@pytest.mark.parametrize(
    ("sanitizer", "old", "new", "report"),
    [
        full_case("thread", "__syncthreads();", "", "data race"),
        full_case("address", "i < samples;", "i < samples + 64;", "overflow"),
        ("address", "+ params.bias[c]", "", "differ from their CPU twins"),
    ],
)
def test_a_faulty_kernel_is_caught(sanitizer, old, new, report, tmp_path):
    kernels = shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    (kernels / "resize.cu").write_text((kernels / "resize.cu").read_text().replace(old, new))
    done = check_kernels(tmp_path, sanitizer, kernels)
    assert done.returncode != 0
    assert report in done.stderr or "out of bounds" in done.stderr


def test_the_bundle_is_small_and_needs_only_the_c_library():
    assert sum(file.stat().st_size for file in BUNDLE.iterdir()) < 64 << 20
    needed = [line for line in run("readelf", "-d", BUNDLE / "gpu_check").stdout.splitlines() if "NEEDED" in line]
    assert needed and all(any(name in line for name in ("libc.", "libm.", "libgcc_s", "ld-linux")) for line in needed)
    assert run(sys.executable, BUNDLE / "gpu_check_torch.py", "cpu").stdout.count("µs") == 7


@pytest.mark.skipif(platform.machine() != "x86_64", reason="TensorRT-RTX is published for x86-64 only")
def test_tensorrt_builds_every_graph_through_the_shim(tmp_path):
    folders = [TARGET / "tensorrt" / part for part in ("include/TRT-RTX-1.7", "include", "tensorrt_rtx_libs")]
    env = {"EGOSENSE_TENSORRT_PATH": ":".join(map(str, folders)), "EGOSENSE_CACHE": tmp_path / "cache"}
    built = probe("engines", tmp_path, env=env)
    assert built["version"] == 10701
    graphs = "motion-projector motion-head encoder decoder names detector speech-encoder speech-decoder reader"
    assert set(built["engines"]) == {*graphs.split(), "verifier-image", "verifier-text"}
    assert 600e6 < built["engines"]["decoder"] < 900e6, "the decoder's weights are not in f16"


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """The environment for an emulated GPU, on which ONNX Runtime runs the FP16 graphs."""
    folder = tmp_path_factory.mktemp("gpu")
    (folder / "libegosense_trt.so").symlink_to(EXAMPLES / "libstand_in.so")
    (folder / "build-engine").write_text(
        f'#!/bin/sh\nset -e\nkept=$(mktemp -d -p "{folder}")\ncp "$(dirname "$1")"/* "$kept"\n'
        'echo "$kept/model.onnx" > "$2"\n'
    )
    (folder / "build-engine").chmod(0o755)
    library = next(check for check in egosense("doctor") if check["name"] == "ONNX Runtime")["detail"]
    yield build_driver(folder) | {
        "EGOSENSE_TENSORRT_SHIM": folder,
        "EGOSENSE_CACHE": folder / "cache",
        "EGOSENSE_BACKEND": "auto",
        "ORT_DYLIB_PATH": library,
    }
    shutil.rmtree(folder)


def test_motion_on_the_gpu_path_is_the_cpus(emulated, pan, tmp_path):
    ffmpeg("-i", pan, "-frames:v", "2", tmp_path / "two.mp4")
    on_cpu, on_gpu = (egosense("motion", tmp_path / "two.mp4", *SMALL, env=env)[1] for env in ({}, emulated))
    assert on_gpu["camera"]["direction"] == "right"
    assert on_gpu["camera"]["velocity"] == pytest.approx(on_cpu["camera"]["velocity"], abs=0.002)


def test_a_task_on_the_gpu_path_is_answered_as_on_the_cpu(emulated, coffee):
    command = ("ask", "Hand me the spoon", "--source", coffee, *SMALL)
    on_cpu, on_gpu = (egosense(*command, env=env)[0]["objects"][0] for env in ({}, emulated))
    assert on_gpu["label"] == on_cpu["label"] == "spoon"
    assert on_gpu["best"]["box"] == pytest.approx(on_cpu["best"]["box"], abs=0.02)


def test_an_engine_is_kept_until_tensorrt_changes_and_a_wrong_one_is_refused(emulated, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "testsrc=size=64x64", "-frames:v", "1", tmp_path / "one.png")
    command, env = ("motion", tmp_path / "one.png", *SMALL), emulated | {"EGOSENSE_CACHE": tmp_path / "cache"}
    message = refusal(*command, env=env | {"STAND_IN_BROKEN": 1}, code=1)
    assert "engine for motion-projector was refused" in message
    logs = [run(BINARY, *command, env=env | {"STAND_IN_VERSION": v}).stderr for v in (100300, 100300, 101300)]
    assert [log.count("building and checking") for log in logs] == [2, 0, 2]
    assert "back end: tensorrt (found host emulation (sm_87) with TensorRT 10.13.0)" in logs[2]


def test_without_tensorrt_auto_says_why_and_tensorrt_fails(emulated, coffee, tmp_path):
    env = emulated | {"EGOSENSE_TENSORRT_SHIM": tmp_path}
    assert "back end: cpu (the TensorRT shim did not load" in run(BINARY, "motion", coffee, env=env).stderr
    assert "TensorRT cannot be used" in refusal("motion", coffee, "--backend", "tensorrt", env=env, code=1)


@pytest.mark.parametrize(
    ("fault", "cause"), [("error", "illegal memory access"), full_case("hang", "has finished nothing")]
)
def test_a_gpu_that_fails_or_hangs_ends_the_runtime_with_its_cause(fault, cause, emulated, coffee, tmp_path):
    env = emulated | {"STAND_IN_FAULT": tmp_path / "fault"}
    command = (BINARY, "run", coffee, "--loop", *SMALL, "--listen", f"tcp/127.0.0.1:{free_port()}", "--json")
    with Process(*command, env=env, stderr=subprocess.PIPE) as runtime:
        assert runtime.next("status", lambda status: status["frames"])["backend"] == "tensorrt"
        (tmp_path / "new").write_text(fault)
        (tmp_path / "new").rename(tmp_path / "fault")
        assert runtime.process.wait(PATIENCE) == 1 and cause in runtime.process.stderr.read().splitlines()[-1]


@pytest.mark.full
def test_a_kill_while_an_engine_is_built_leaves_none_half_made(emulated, coffee):
    command = (BINARY, "motion", coffee, *SMALL, "--json")
    for round_ in range(int(os.environ.get("EGOSENSE_ROUNDS", 2))):
        env = emulated | {"STAND_IN_VERSION": str(100_400 + round_)}
        with Process(*command, env=env, stderr=subprocess.PIPE) as building:
            next(line for line in building.process.stderr if "engine" in line)
            kill_after(building.process, random.Random(round_).uniform(0, 0.3))
        assert records(run(*command, env=env), "summary")[0]["frames"] == 1
