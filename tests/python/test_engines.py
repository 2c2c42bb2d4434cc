"""Tests TensorRT's graphs, and what happens when their engines are built, refused or cannot be built."""

import os
import platform
import random
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import onnx
import pytest

from emulation import SLOW_KERNELS, SMALL
from support import (
    BINARY,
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

GRAPHS = {
    *"motion-projector motion-head encoder decoder names detector speech-encoder speech-decoder reader".split(),
    *("verifier-image", "verifier-text"),
}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="TensorRT-RTX is published for x86-64 only")
@pytest.mark.parametrize(("flags", "max_mb"), [([], 1550), full_case(["--mixed"], 2700)])
def test_tensorrt_builds_every_graph_through_the_shim(flags, max_mb, tmp_path):
    folders = [TARGET / "tensorrt" / part for part in ("include/TRT-RTX-1.7", "include", "tensorrt_rtx_libs")]
    env = {"EGOSENSE_TENSORRT_PATH": ":".join(map(str, folders)), "EGOSENSE_CACHE": tmp_path / "cache"}
    built = probe("engines", tmp_path, *flags, env=env)
    assert built["version"] == 10701
    assert set(built["engines"]) == GRAPHS
    # The estimate of an Orin Nano's memory in docs/performance.md rests on the first figure.
    assert max_mb / 2 < sum(built["engines"].values()) / 1e6 < max_mb


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    """Maps each graph's name to its cost and to the ONNX graph with inferred types and shapes."""
    folder = tmp_path_factory.mktemp("graphs")
    found = {}
    for name, cost in probe("costs", folder).items():
        model = onnx.load(folder / name / "model.onnx", load_external_data=False)
        found[name] = cost, onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    return found


def types(graph):
    return {value.name: value.type.tensor_type for value in [*graph.value_info, *graph.input, *graph.output]}


@pytest.mark.parametrize("name", ["encoder", "detector", "verifier-image", "speech-encoder"])
def test_an_encoder_is_f16_throughout_with_attention_in_the_form_that_is_fused(name, graphs):
    graph = graphs[name][1]
    tensor_types = types(graph)
    counts = Counter(node.op_type for node in graph.node)
    assert counts["Cast"] < 15 and counts["Softmax"] >= 6
    producers = {node.output[0]: node for node in graph.node}
    for softmax in (node for node in graph.node if node.op_type == "Softmax"):
        scores = tensor_types[softmax.input[0]]
        assert (scores.elem_type, len(scores.shape.dim)) == (onnx.TensorProto.FLOAT16, 4)
        assert producers[softmax.input[0]].op_type == "MatMul"
        assert [node.op_type for node in graph.node if softmax.output[0] in node.input] == ["MatMul"]


@pytest.mark.parametrize("name", ["decoder", "speech-decoder"])
def test_a_kv_cache_is_f16_of_a_fixed_shape_and_is_neither_sliced_nor_joined(name, graphs):
    graph = graphs[name][1]
    caches = {port.name: port.type.tensor_type for port in graph.input if len(port.type.tensor_type.shape.dim) == 4}
    assert len(caches) >= 24
    assert all(kind.elem_type == onnx.TensorProto.FLOAT16 for kind in caches.values())
    assert all(dim.dim_value for kind in caches.values() for dim in kind.shape.dim)
    assert {node.op_type for node in graph.node if caches.keys() & node.input} == {"Transpose", "MatMul"}


def test_the_default_models_are_in_8_bits_where_it_pays(graphs):
    costs = {name: cost for name, (cost, _) in graphs.items()}
    shares = {name: cost["int8_operations"] / cost["operations"] for name, cost in costs.items()}
    assert shares["decoder"] > 0.8 and min(shares[name] for name in ("detector", "encoder", "verifier-image")) > 0.25


class Build(NamedTuple):
    """The arguments of one run of the engine builder."""

    engine: str
    timing_cache: str
    workspace_mib: int
    tactic_dram_mib: int


@pytest.fixture
def building(emulated, tmp_path):
    """A command that builds two small engines in a cache of its own, its environment, and the builder's arguments."""
    ffmpeg("-f", "lavfi", "-i", "testsrc=size=64x64", "-frames:v", "1", tmp_path / "one.png")
    env = emulated | SLOW_KERNELS | {"EGOSENSE_CACHE": tmp_path / "cache", "STAND_IN_BUILDS": tmp_path / "builds"}

    def builds():
        lines = [line.split() for line in (tmp_path / "builds").read_text().splitlines()]
        return [
            Build(Path(engine).name, Path(timing_cache).name, int(workspace_mib), int(tactic_dram_mib))
            for engine, timing_cache, workspace_mib, tactic_dram_mib, _ in lines
        ]

    return ("motion", tmp_path / "one.png", *SMALL), env, builds


def doctor_on_engines(env, *flags):
    """Runs `doctor` with a Jetson's profile, and returns its exit code and its `engines` check."""
    done = run(BINARY, "doctor", "--profile", "orin-nano", *flags, "--json", env=env, check=False)
    return done.returncode, next(check for check in records(done) if check["name"] == "engines")


def test_an_engine_is_kept_until_tensorrt_or_the_power_mode_changes(building):
    command, env, builds = building
    changes = [{}, {}, {"STAND_IN_VERSION": 101300}, {"HOST_CUDA_SMS": 4, "HOST_CUDA_MIB": 62000}]
    logs = [run(BINARY, *command, env=env | change).stderr for change in changes]
    assert [log.count("building and checking") for log in logs] == [2, 0, 2, 2]
    assert "back end: tensorrt (found host emulation (sm_87, 8 SMs) with TensorRT 10.13.0)" in logs[2]
    # The builder's memory is sized from the device's.
    assert builds()[3:5] == [("F16.engine", "timing.cache", 1024, 4096), ("F16.engine", "timing.cache", 1024, 32768)]


def test_a_build_that_runs_out_of_memory_is_tried_again_and_its_warnings_are_kept(building, tmp_path):
    command, env, builds = building
    log = run(BINARY, *command, env=env | {"STAND_IN_FULL": 1024}).stderr
    assert builds()[:2] == [("F16.engine", "timing.cache", 1024, 4096), ("F16.engine", "none", 256, 0)]
    assert "out of memory" in log and "a tactic was skipped" in log
    assert "a tactic was skipped" in next(tmp_path.glob("cache/engines/*/motion-head-*/F16.log")).read_text()


def test_a_refused_engine_is_built_again_at_a_safer_precision(building):
    command, env, builds = building
    logs = [run(BINARY, *command, env=env | {"STAND_IN_WRONG": "F16.engine"}).stderr for _ in range(2)]
    assert [build.engine for build in builds()] == ["F16.engine", "Mixed.engine"] * 2
    assert "was refused" in logs[0] and "safer precision" in logs[0] and "ON THE CPU" not in "".join(logs)
    assert "motion-head is at a safer precision" in doctor_on_engines(env)[1]["detail"]


def test_a_network_with_no_engine_runs_on_the_cpu_and_status_and_doctor_say_so(emulated, pan, tmp_path):
    ffmpeg("-i", pan, "-frames:v", "2", tmp_path / "two.mp4")
    command = ("motion", tmp_path / "two.mp4", *SMALL)
    wrong = {"STAND_IN_WRONG": "motion-head"}
    egosense(*command, env=emulated | SLOW_KERNELS)
    cache = shutil.copytree(emulated["EGOSENSE_CACHE"], tmp_path / "cache", copy_function=os.link)
    for entry in cache.glob("engines/*/motion-head-*/"):
        shutil.rmtree(entry)
    env = emulated | {"EGOSENSE_CACHE": cache}
    done = run(BINARY, *command, "--json", env=env | wrong)
    assert "IT RUNS ON THE CPU" in done.stderr and records(done, "motion")[1]["camera"]["direction"] == "right"

    # The failure is remembered, though the engine would now be right.
    assert "motion-head failed in F16" in refusal(*command, "--backend", "tensorrt", env=env, code=1)
    code, check = doctor_on_engines(env)
    assert (code, check["ok"]) == (0, False) and "motion-head" in check["detail"] and "ON THE CPU" in check["detail"]
    assert doctor_on_engines(env, "--backend", "tensorrt")[0] == 1
    serving = (BINARY, "run", tmp_path / "two.mp4", *SMALL, "--listen", f"tcp/127.0.0.1:{free_port()}", "--json")
    with Process(*serving, env=env | SLOW_KERNELS) as runtime:
        status = runtime.next("status")
    assert status["backend"] == "tensorrt" and "motion-head" in status["backend_fault"]

    with Process(BINARY, "models", *SMALL, env=env, stderr=subprocess.PIPE) as models:
        next(line for line in models.process.stderr if "engine for motion-head" in line)
    assert "ON THE CPU" not in run(BINARY, *command, env=env | SLOW_KERNELS).stderr
    assert doctor_on_engines(env)[1]["ok"]


@pytest.mark.full
def test_no_engine_of_the_default_models_is_refused(emulated, tmp_path):
    log = run(BINARY, "models", env=emulated | SLOW_KERNELS | {"EGOSENSE_CACHE": tmp_path}).stderr
    assert log.count("building and checking") == len(GRAPHS) and "safer precision" not in log


def test_a_jetson_on_which_no_engine_works_is_not_healthy(building):
    command, env, _ = building
    run(BINARY, *command, env=env | {"STAND_IN_WRONG": ".engine"})
    assert [doctor_on_engines(env, *flags)[0] for flags in ([], ["--backend", "cpu"])] == [1, 0]
    run(BINARY, "doctor", "--profile", "orin-nano", "--before-models", env=env)


def test_an_engine_that_does_not_load_is_reported_until_it_does(building, tmp_path):
    command, env, _ = building
    run(BINARY, *command, env=env)
    (engine,) = tmp_path.glob("cache/engines/*/motion-head-*/F16.engine")
    graph = Path(engine.read_text().strip())
    hidden = graph.rename(graph.with_suffix(".hidden"))
    assert "did not load" in run(BINARY, *command, env=env).stderr
    assert "motion-head did not load" in doctor_on_engines(env)[1]["detail"]
    hidden.rename(graph)
    assert "ON THE CPU" not in run(BINARY, *command, env=env).stderr and doctor_on_engines(env)[1]["ok"]


def test_without_tensorrt_auto_says_why_and_tensorrt_fails(emulated, coffee, tmp_path):
    env = emulated | {"EGOSENSE_TENSORRT_SHIM": tmp_path}
    assert "back end: cpu (the TensorRT shim did not load" in run(BINARY, "motion", coffee, env=env).stderr
    assert "TensorRT cannot be used" in refusal("motion", coffee, "--backend", "tensorrt", env=env, code=1)


@pytest.mark.full
def test_a_kill_while_an_engine_is_built_leaves_none_half_made(emulated, coffee):
    command = (BINARY, "motion", coffee, *SMALL, "--json")
    for round_ in range(int(os.environ.get("EGOSENSE_ROUNDS", 2))):
        env = emulated | {"STAND_IN_VERSION": str(100_400 + round_)}
        with Process(*command, env=env, stderr=subprocess.PIPE) as building:
            next(line for line in building.process.stderr if "engine" in line)
            kill_after(building.process, random.Random(round_).uniform(0, 0.3))
        assert records(run(*command, env=env), "summary")[0]["frames"] == 1
