"""The live page in Chromium, who may use it, and its metrics."""

import http.client
import json
import shutil
import socket

import pytest
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from support import PATIENCE, Running, ffmpeg, free_port, refusal

TOKEN = "open-sesame"
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def runtime():
    port = free_port()
    with Running("demo:", "--loop", "--web", str(port), name='ro"bot') as running:
        running.port = port
        yield running.seen()


@pytest.fixture(scope="module")
def browser(media, spoken):
    ffmpeg("-i", spoken, "-af", "adelay=700,apad=pad_dur=30", "-ar", "48000", media / "microphone.wav")
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream", "--disable-quic"]
    with sync_playwright() as playwright:
        flags.append(f"--use-file-for-fake-audio-capture={media / 'microphone.wav'}")
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium", args=flags)


@pytest.fixture
def page(browser, runtime):
    """On a phone's screen. It must ask nothing of another site, and log no error."""
    with browser.new_context(viewport={"width": 360, "height": 740}) as context:
        page, faults, own = context.new_page(), [], f"http://127.0.0.1:{runtime.port}/"
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(own)
        yield page
        assert faults == []


def wait_for_colour(page, canvas, colour):
    page.locator(canvas).evaluate(
        """async (canvas, [r, g, b]) => {
            for (const end = Date.now() + 120000; Date.now() < end; await new Promise(requestAnimationFrame)) {
                const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
                for (let i = 0; i < data.length; i += 4)
                    if (data[i] == r && data[i + 1] == g && data[i + 2] == b) return;
            }
            throw new Error("never drawn");
        }""",
        list(bytes.fromhex(colour)),
    )


def request(port, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    connection.request(
        "GET" if body is None else "POST", path, body, {k.replace("_", "-"): v for k, v in headers.items()}
    )
    with connection.getresponse() as response:
        return response.status, response.read()


def test_it_shows_motion_an_answer_and_latency_on_a_phone(page):
    wait_for_colour(page, "#video", "6cc4ff")
    wait_for_colour(page, "#video", "ffc94d")
    page.fill("#text", "Pick up the ball")
    page.press("#text", "Enter")
    expect(page.locator("#reply")).to_contain_text("the ball", ignore_case=True)
    expect(page.locator("#plan")).to_contain_text("locate “ball”", ignore_case=True)
    expect(page.locator("#timeline .best")).to_be_visible()
    wait_for_colour(page, "#best", "5fd68a")
    for plot in ("#motion-plot", "#query-plot"):
        wait_for_colour(page, plot, "6cc4ff")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_keeps_a_conversation_and_shows_warnings(page):
    for text in ("Pick up the ball from the piano", "Where is it now?"):
        page.fill("#text", text)
        page.press("#text", "Enter")
        expect(page.locator("#query")).to_have_text(text)
        assert "the ball" in page.locator("#reply").inner_text().lower()
        assert ("piano" in page.locator("#warnings").inner_text()) == ("piano" in text)


def test_a_querys_text_stays_text_whoever_sent_it(page, runtime):
    text = "<img src=x onerror=alert(1)><b>ball</b> " + "w" * 100
    expect(page.locator("#status")).to_contain_text("running")
    runtime.ask(text)
    expect(page.locator("#query")).to_have_text(text)
    assert page.locator("img, b").count() == 0 and page.evaluate("document.documentElement.scrollWidth") <= 360


def test_push_to_talk_lasts_until_release_wherever_the_pointer_goes(page, runtime):
    expect(page.locator("#status")).to_contain_text("keyframes")
    expect(page.locator("#motion")).not_to_be_empty()
    wait_for_colour(page, "#video", "6cc4ff")
    page.hover("#talk")
    page.mouse.down()
    page.mouse.move(5, 5)
    expect(page.locator("#talk")).to_have_attribute("aria-pressed", "true")
    start = runtime.skip().next("motion")["t"]
    runtime.next("motion", lambda motion: motion["t"] > start + 6)
    page.mouse.up()
    expect(page.locator("#reply")).not_to_be_empty()
    assert "spoon from the table" in page.locator("#query").inner_text()
    assert "spoon" in page.locator("#reply").inner_text()


def test_other_origins_and_host_names_are_refused(runtime):
    own = f"localhost:{runtime.port}"
    assert request(runtime.port, "/cameras", Host=own, Origin=f"http://{own}") == (200, b'["ro\\"bot"]')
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


def test_bad_requests_are_told_why(runtime):
    for route, body, cause in [
        ("query", b" ", "empty"),
        ("query", b"x" * 20000, "limit"),
        ("voice", b"no" * 99, "recording"),
    ]:
        status, answer = request(runtime.port, f"/cameras/0/{route}", body)
        assert status == 400 and cause in json.loads(answer)["text"]
    assert request(runtime.port, "/cameras/9/picture")[0] == 404


def test_prometheus_reads_the_metrics(runtime):
    runtime.ask("Bring me the umbrella")
    families = text_string_to_metric_families(request(runtime.port, "/metrics")[1].decode())
    found = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert found["egosense_answers_total", 'ro"bot', "not_found"] >= 1 and found["egosense_ready", 'ro"bot'] == 1
    name = "egosense_motion_latency_seconds"
    assert found[f"{name}_bucket", 'ro"bot', "+Inf"] == found[f"{name}_count", 'ro"bot'] > 30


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
            expect(page.locator("#video")).to_have_attribute("width", "600")
            assert TOKEN not in page.url
