"""The HTTP API, its access control, and the metrics. test_page.py tests the page itself."""

import base64
import http.client
import io
import json
import socket

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from support import PATIENCE, Running, free_port, metrics, refusal

TOKEN = "open-sesame"


@pytest.fixture(scope="module")
def runtime():
    port = free_port()
    with Running("demo:", "--loop", "--web", str(port), name='ro"bot') as running:
        running.port = port
        yield running.seen()


def request(port, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    connection.request(
        "GET" if body is None else "POST", path, body, {k.replace("_", "-"): v for k, v in headers.items()}
    )
    with connection.getresponse() as response:
        return response.status, response.read()


def test_a_program_gets_pictures_answers_and_messages(runtime):
    assert Image.open(io.BytesIO(request(runtime.port, "/cameras/0/picture")[1])).size == (1280, 720)
    answer = json.loads(request(runtime.port, "/cameras/0/query", "Pick up the ball")[1])
    assert answer["pictures"][0]["t"] == answer["objects"][0]["best"]["t"]
    connection = http.client.HTTPConnection("127.0.0.1", runtime.port, timeout=PATIENCE)
    connection.request("GET", "/cameras/0/messages")
    with connection.getresponse() as events:
        assert json.loads(events.readline().removeprefix(b"data:"))["type"] in ("motion", "status")


def test_each_of_the_pages_frames_comes_with_its_own_motion(runtime):
    # The built-in scene pans by 8 pixels a frame for two seconds, and its clock's face begins at x = 1000.
    checked = 0
    cursor = ""
    while checked < 10:
        update = json.loads(request(runtime.port, f"/page/0/update?video=true{cursor}")[1])
        frame = update["frame"]
        cursor = f"&process={update['process']}&frame={frame['number']}"
        if frame["jpeg"] and (index := frame["overlay"]["motion"]["frame"] % 240) < 60:
            row = np.array(Image.open(io.BytesIO(base64.b64decode(frame["jpeg"]))))[200]
            face = np.flatnonzero(row.min(axis=1) > 225)
            assert (face[0] + face[-1]) / 2 == pytest.approx(1000 - 8 * index, abs=3.5)
            checked += 1


def test_an_object_can_be_watched_after_json_has_rounded_its_time(runtime):
    (ball,) = runtime.ask("Pick up the ball")["objects"]
    ball["best"]["t"] = np.nextafter(ball["best"]["t"], np.inf)
    chosen = json.dumps({key: ball[key] for key in ("label", "score", "best")})
    assert request(runtime.port, "/page/0/watch", chosen)[0] == 202
    answer = runtime.next("answer", lambda answer: answer["query"] == "Watch this ball")
    assert answer["watch"] and answer["objects"][0]["best"]["box"] == ball["best"]["box"]


def test_other_origins_and_host_names_are_refused(runtime):
    own_host = f"localhost:{runtime.port}"
    assert request(runtime.port, "/cameras", Host=own_host, Origin=f"http://{own_host}") == (200, b'["ro\\"bot"]')
    for headers in [
        {"Host": "evil.example"},
        {"Host": "localhost.evil.example"},
        {"Origin": "http://evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site"},
    ]:
        assert request(runtime.port, "/cameras/0/picture", **headers)[0] == 403
        assert request(runtime.port, "/cameras/0/query", "Pick up the ball", **headers)[0] == 403
        assert request(runtime.port, "/page/0/update", **headers)[0] == 403


def test_bad_requests_are_told_why(runtime):
    for route, body, cause in [
        ("cameras/0/query", b" ", "empty"),
        ("cameras/0/query", b"x" * 20000, "limit"),
        ("cameras/0/voice", b"no" * 99, "recording"),
        ("page/0/query", b"x" * 641, "the limit is 500"),
        ("page/0/watch", b"{}", "label"),
        ("page/0/cancel", b"all", "cannot be read"),
        ("page/0/objects?name=%20", None, "empty"),
    ]:
        status, answer = request(runtime.port, f"/{route}", body)
        assert status == 400 and cause in json.loads(answer)["text"]
    assert request(runtime.port, "/cameras/9/picture")[0] == 404


def test_prometheus_reads_the_metrics(runtime):
    runtime.ask("Bring me the umbrella")
    samples = metrics(runtime.port)
    assert samples["egosense_answers_total", 'ro"bot', "not_found"] >= 1 and samples["egosense_ready", 'ro"bot'] == 1
    name = "egosense_motion_latency_seconds"
    assert samples[f"{name}_bucket", 'ro"bot', "+Inf"] == samples[f"{name}_count", 'ro"bot'] > 30


def test_off_loopback_it_needs_a_token(browser, coffee):
    for flags in (["--web", "0.0.0.0:0"], ["--web", "0", "--web-host", "robot.example"]):
        assert "needs a token" in refusal("run", *flags, code=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot serve the page" in refusal("run", "--web", str(taken.getsockname()[1]), code=1)
    port = free_port()
    with Running(
        coffee, "--web", str(port), "--web-host", "robot.example", env={"EGOSENSE_WEB_TOKEN": TOKEN}
    ) as running:
        running.next("status", lambda status: status["ready"])
        for path in ("/", "/?token=wrong", "/metrics", "/cameras/0/picture", f"/metrics?token={TOKEN}"):
            assert request(port, path, Authorization="Bearer wrong")[0] == 401
        assert request(port, "/metrics", Host="robot.example", Authorization=f"Bearer {TOKEN}")[0] == 200
        with browser.new_context() as context:
            page = context.new_page()
            page.goto(f"http://127.0.0.1:{port}/?token={TOKEN}")
            expect(page.locator("#video")).to_have_attribute("data-frames", "1")
            assert TOKEN not in page.url
