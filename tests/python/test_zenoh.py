"""The runtime from outside, through zenoh's own Python client."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import PATIENCE, Router, Running, call, client, egosense, free_port, refusal, subscribe, wait_for


@pytest.fixture(scope="module")
def runtime():
    with Running("demo:", "--loop") as running:
        running.next("status", lambda status: status["ready"])
        yield running


@pytest.fixture
def session(runtime):
    with runtime.session() as opened:
        yield opened


def ask(session, payload):
    return call(session, "query", payload)


def test_motion_and_status_have_the_contracts_fields(session):
    motion = wait_for(subscribe(session, "motion"), lambda motion: motion["object"]["box"])
    assert (motion["v"], motion["type"]) == (1, "motion")
    assert motion.keys() >= {"t", "stamp_ns", "frame", "latency_ms"}
    assert motion["camera"].keys() >= {"direction", "confidence", "velocity"}
    assert motion["object"].keys() >= {"direction", "confidence", "velocity", "box"}
    status = subscribe(session, "status").get(timeout=PATIENCE)
    assert (status["type"], status["state"], status["backend"]) == ("status", "running", "cpu")
    assert [str(reply.ok.key_expr) for reply in session.liveliness().get("egosense/*")] == ["egosense/robot"]


def test_movements_are_published_and_asked_about(session):
    event = wait_for(
        subscribe(session, "event"), lambda event: (event["subject"], event["direction"]) == ("camera", "left")
    )
    assert (event["v"], event["type"]) == (1, "event") and event["end"] - event["start"] == pytest.approx(2, abs=0.3)
    answer = ask(session, "Did the camera turn left?")
    assert answer["text"].startswith("Yes.") and event["start"] in [one["start"] for one in answer["events"]]


def test_time_keeps_rising_across_a_loop(session):
    motions = subscribe(session, "motion")
    seen = [motions.get(timeout=PATIENCE)]
    wait_for(motions, lambda motion: seen.append(motion) or motion["frame"] > seen[0]["frame"] + 240)
    assert [motion["t"] for motion in seen] == pytest.approx([motion["frame"] / 30 for motion in seen])


def test_a_task_is_answered_to_the_asker_and_published(session):
    answers = subscribe(session, "answer")
    answer = ask(session, json.dumps({"text": "Find something to kick around", "id": "7"}))
    assert (answer["v"], answer["type"], answer["id"], answer["status"]) == (1, "answer", "7", "found")
    (ball,) = answer["objects"]
    assert "ball" in ball["label"] and ball["start"] <= ball["best"]["t"] <= ball["end"]
    assert ball["best"] in ball["track"]
    assert ball["best"]["box"][1::2] == pytest.approx([440 / 720, 640 / 720], abs=0.03)
    assert answers.get(timeout=PATIENCE) == answer

    absent = ask(session, "Bring me the umbrella")
    assert (absent["status"], absent["objects"], absent["id"]) == ("not_found", [], None)


def test_motion_keeps_flowing_while_a_query_runs(session):
    motions = subscribe(session, "motion")
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(ask, session, "Describe the room")
        during = []
        wait_for(motions, lambda motion: during.append(motion) or asked.done())
    assert asked.result()["status"] == "answered" and asked.result()["text"]
    assert len(during) > 5


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (None, "empty"),
        ('{"text": " ", "id": 3}', "empty"),
        ('{"text": 5}', "JSON"),
        (b"\xff\xfe", "UTF-8"),
        ("cup " * 200, "limit is 500"),
        (b"x" * 1_000_000, "limit is 16384"),
        ("Get something to clean the floor with " + "\U0001f9ff" * 460, "too long"),
    ],
    ids=["nothing", "blank", "number", "bytes", "long", "huge", "many tokens"],
)
def test_a_bad_query_is_told_why_and_harms_nothing(session, payload, cause):
    answer = ask(session, payload)
    assert answer["status"] == "error" and cause in answer["text"]
    assert ask(session, "Pick up the ball")["status"] == "found"


def test_the_ask_command_finds_the_runtime(runtime):
    command = ("ask", "Pick up the ball", "--connect", runtime.endpoint)
    assert "ball" in egosense(*command)[0]["objects"][0]["label"]
    assert "no runtime is named other; alive: robot" in refusal(*command, "--name", "other", code=1)
    assert "did not answer within" in refusal(*command, "--timeout", "0.001", code=1)


def test_with_two_runtimes_ask_lists_them(runtime, coffee):
    with Running(coffee, "--connect", runtime.endpoint, name="second") as second:
        second.next("status", lambda status: status["state"] == "ended" and status["ready"])
        command = ("ask", "Hand me the spoon", "--connect", second.endpoint)
        assert "robot, second" in refusal(*command, code=2)
        assert egosense(*command, "--name", "second")[0]["objects"][0]["label"] == "spoon"


def test_no_runtime_a_busy_port_and_bad_names():
    assert "no runtime answers" in refusal("ask", "Find it", "--connect", f"tcp/127.0.0.1:{free_port()}", code=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        endpoint = f"tcp/127.0.0.1:{taken.getsockname()[1]}"
        assert "port is in use" in refusal("run", "--listen", endpoint, code=1)
    assert "tcp/HOST:PORT" in refusal("run", "--listen", "localhost", code=2)
    assert "cannot be used" in refusal("run", "--name", "a/*", code=2)


@pytest.mark.parametrize("ready", [False, True], ids=["while loading", "while running"])
def test_ctrl_c_stops_with_exit_0(ready):
    with Running() as running:
        running.next("status", lambda status: status["ready"] == ready)
        running.process.send_signal(signal.SIGINT)
        assert running.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("lost", [1, 2])
def test_a_request_that_ends_with_no_reply_is_sent_once_more(lost, session):
    answer, asked = call(session, "query", "Pick up the ball"), []

    def take(request):
        with request:
            asked.append(request.payload.to_bytes())
            if len(asked) > lost:
                request.reply(request.key_expr, json.dumps(answer))

    with Router() as router, client(router.endpoint) as peer:
        with peer.declare_queryable("egosense/lossy/query", take), peer.liveliness().declare_token("egosense/lossy"):
            command = ("ask", "Pick up the ball", "--connect", router.endpoint)
            if lost == 1:
                assert egosense(*command)[0]["text"] == answer["text"]
            else:
                assert "went away" in refusal(*command, code=1)
    assert len(asked) == 2 and asked[0] == asked[1]
