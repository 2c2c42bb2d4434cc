"""Tests the GPU back end on an emulated GPU: its answers, and its launches, copies, waits and allocations."""

import subprocess

import numpy as np
import pytest

from emulation import SLOW_KERNELS, SMALL, Calls
from support import BINARY, PATIENCE, Process, cosine, egosense, ffmpeg, free_port, full_case, probe, run

ONE_GRAPH = ["graph", "wait"]


def test_motion_matches_the_cpu(emulated, pan, tmp_path):
    ffmpeg("-i", pan, "-frames:v", "2", tmp_path / "two.mp4")
    command = ("motion", tmp_path / "two.mp4", *SMALL)
    on_cpu = egosense(*command)[1]
    on_gpu = egosense(*command, env=emulated)[1]
    assert on_gpu["camera"]["direction"] == "right"
    assert on_gpu["camera"]["velocity"] == pytest.approx(on_cpu["camera"]["velocity"], abs=0.002)


@pytest.mark.parametrize("log", ["egosense=warn", "egosense=debug"])
def test_a_frame_is_one_graph_and_one_wait_whether_it_is_timed_or_not(log, emulated, pan, tmp_path):
    calls = Calls(tmp_path)
    env = emulated | calls.env | {"HOST_CUDA_SKIP": SLOW_KERNELS["HOST_CUDA_SKIP"] + " resize", "EGOSENSE_LOG": log}
    done = run(BINARY, "motion", pan, *SMALL, env=env)
    assert calls.rounds("motion")[-45:] == [ONE_GRAPH] * 45
    assert done.stderr.count('stage="head"') == (59 if "debug" in log else 0)


def test_a_driver_that_captures_nothing_still_gives_motion(emulated, pan, tmp_path):
    calls = Calls(tmp_path)
    env = emulated | calls.env | {"HOST_CUDA_SKIP": SLOW_KERNELS["HOST_CUDA_SKIP"] + " resize"}
    done = run(BINARY, "motion", pan, *SMALL, env=env | {"HOST_CUDA_NO_GRAPHS": 1})
    assert done.stderr.count("no CUDA graph can be captured") == 1
    assert calls.rounds("motion")[-1] == "launch engine copy launch launch engine launch wait".split()


def test_a_token_is_one_graph_and_one_wait_with_nothing_copied(emulated, coffee, tmp_path):
    calls = Calls(tmp_path)
    command = ("video-llm", coffee, "Describe this picture.", " A cup of coffee", *SMALL)
    on_cpu = probe(*command, "--exact")
    on_gpu = probe(*command, env=emulated | calls.env)
    assert cosine(on_gpu["tokens"], on_cpu["tokens"]) >= 0.995
    assert cosine(*(np.array(one["next"]) - np.mean(one["next"]) for one in (on_gpu, on_cpu))) >= 0.99
    assert on_gpu["scores"] == pytest.approx(on_cpu["scores"], abs=0.7)
    # The replies diverge at a near tie, so only three tokens are compared. The third is the first from a replayed
    # graph.
    assert on_gpu["reply"][:3] == on_cpu["reply"][:3] and len(set(on_gpu["reply"])) >= 12
    # The first token runs without a graph, and the second is captured.
    assert calls.rounds("query")[-9:] == [ONE_GRAPH] * 9
    assert not list(emulated["EGOSENSE_CACHE"].glob("engines/*/*/Mixed.engine"))


def test_speech_matches_the_cpu_and_each_token_is_one_graph(emulated, spoken, tmp_path):
    calls = Calls(tmp_path)
    on_gpu = probe("speech", spoken, env=emulated | calls.env)
    assert "spoon" in on_gpu["text"] and on_gpu["text"] == probe("speech", spoken)["text"]
    assert calls.rounds("query").count(ONE_GRAPH) >= len(on_gpu["text"].split())


def test_queries_are_answered_as_on_the_cpu_and_allocate_nothing_once_warm(emulated, coffee, tmp_path):
    calls = Calls(tmp_path)
    on_cpu = egosense("ask", "Hand me the spoon", "--source", coffee, *SMALL)[0]["objects"][0]
    endpoint = f"tcp/127.0.0.1:{free_port()}"
    command = (BINARY, "run", coffee, *SMALL, "--listen", endpoint, "--json")
    with Process(*command, env=emulated | calls.env | SLOW_KERNELS) as runtime:

        def ask(text):
            return egosense("ask", text, "--connect", endpoint, "--timeout", str(PATIENCE))[0]

        runtime.next("status", lambda status: status["keyframes"])
        on_gpu = ask("Hand me the spoon")["objects"][0]
        assert on_gpu["label"] == on_cpu["label"] == "spoon"
        assert on_gpu["best"]["box"] == pytest.approx(on_cpu["best"]["box"], abs=0.02)
        warm = calls.count("query")
        warm_calls = len(calls.of("query"))
        assert ask("I need something to drink from")["objects"] and ask("Is the cup empty?")["text"]
        added = calls.count("query") - warm
    assert added["engine"] and not added.keys() & {"alloc", "free", "download"}
    # Only a query's names, a zoom's boxes and a crop's filter taps are uploaded, never a picture or a KV cache.
    assert max(size for name, size in calls.of("query")[warm_calls:] if name == "upload") < 200_000


@pytest.mark.parametrize(("fault", "cause"), [("error", "illegal"), full_case("hang", "has finished nothing")])
def test_a_gpu_that_fails_or_hangs_ends_the_runtime_with_its_cause(fault, cause, emulated, coffee, tmp_path):
    env = emulated | SLOW_KERNELS | {"STAND_IN_FAULT": tmp_path / "fault"}
    command = (BINARY, "run", coffee, "--loop", *SMALL, "--listen", f"tcp/127.0.0.1:{free_port()}", "--json")
    with Process(*command, env=env, stderr=subprocess.PIPE) as runtime:
        status = runtime.next("status", lambda status: status["frames"])
        assert (status["backend"], status["backend_fault"]) == ("tensorrt", None)
        (tmp_path / "new").write_text(fault)
        (tmp_path / "new").rename(tmp_path / "fault")
        assert runtime.process.wait(PATIENCE) == 1
        assert cause in runtime.process.stderr.read().splitlines()[-1].lower()
