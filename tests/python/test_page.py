"""The live page, in Chromium."""

import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect
from skimage import data as samples

from support import PATIENCE, Running, egosense, every, free_port, jpeg

CAMERA, MOVER, FOUND, DOUBT = "6cc4ff", "ffc94d", "5fd68a", "ffb35c"
SMALL = ("--model", "smolvlm2-256m")
# Where a canvas has a colour, as fractions of its sides.
PIXELS = """(canvas, [r, g, b]) => {
    const { data, width, height } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const found = [];
    for (let i = 0; i < data.length / 4; i++)
        if (data[4 * i] == r && data[4 * i + 1] == g && data[4 * i + 2] == b)
            found.push([(i % width) / width, Math.floor(i / width) / height]);
    return found;
}"""
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr notice;
events {}
http {
    access_log off;
    error_log errors;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {
        listen 127.0.0.1:OWN;
        location /robot/ { proxy_pass http://127.0.0.1:BEHIND/; proxy_set_header Host $http_host; }
    }
}
"""


@contextmanager
def serving_page(*args, port=None):
    port = port or free_port()
    with Running(*args, "--web", str(port)) as running:
        running.address = f"http://127.0.0.1:{port}/"
        running.next("status")
        yield running


@contextmanager
def opened(browser, address, width=1280, height=800, may_fail=False):
    """A page, which must ask nothing of another site and log no error."""
    with browser.new_context(viewport={"width": width, "height": height}) as context:
        page, faults, own = context.new_page(), [], address.split("?")[0]
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and not may_fail and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(address)
        yield page
        assert faults == []


@contextmanager
def proxy(behind, folder):
    """nginx with its defaults, which serves a port under /robot/. It gives that address."""
    own = free_port()
    (folder / "nginx.conf").write_text(NGINX.replace("OWN", str(own)).replace("BEHIND", str(behind)))
    command = [shutil.which("nginx") or "/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as nginx:
        try:
            # It says so once it listens.
            assert "event method" in nginx.stderr.readline()
            yield f"http://127.0.0.1:{own}/robot/"
        finally:
            nginx.kill()


@pytest.fixture(scope="module")
def runtime():
    with serving_page("demo:", "--loop") as running:
        running.seen().next("motion", lambda motion: motion["t"] > 4)
        yield running


@pytest.fixture
def page(browser, runtime):
    """On a phone's screen."""
    with opened(browser, runtime.address, 360, 740) as page:
        expect(page.locator("#status")).to_contain_text("keyframe")
        yield page


def pixels(canvas, colour):
    return np.array(canvas.evaluate(PIXELS, list(bytes.fromhex(colour))))


def wait_for_colour(canvas, colour):
    """Gives the box around it."""
    canvas.scroll_into_view_if_needed()
    found = canvas.page.wait_for_function(
        f"([canvas, colour]) => {{ const found = ({PIXELS})(canvas, colour); return found.length && found }}",
        arg=[canvas.element_handle(), list(bytes.fromhex(colour))],
        polling=100,
        timeout=PATIENCE * 1000,
    ).json_value()
    return [*np.min(found, axis=0), *np.max(found, axis=0)]


def turn(page, text):
    """The latest answer to a query."""
    latest = page.locator(".turn:not(.alert)", has=page.get_by_role("heading", name=text, exact=True)).last
    expect(latest.locator(".reply")).to_be_attached()
    return latest


def submitted(page, text, submit):
    asked = page.locator(".turn:not(.alert)").get_by_role("heading", name=text, exact=True)
    before = asked.count()
    submit()
    expect(asked).to_have_count(before + 1)
    return turn(page, text)


def ask(page, text):
    page.fill("#text", text)
    return submitted(page, text, lambda: page.press("#text", "Enter"))


def test_on_a_phone_an_answer_lands_on_the_screen_and_the_form_keeps_its_place(page):
    before = page.locator("#ask").bounding_box()
    for colour in (CAMERA, MOVER):
        wait_for_colour(page.locator("#video"), colour)
    answer = ask(page, "Pick up the ball")
    expect(answer.locator(".reply")).to_contain_text("the ball", ignore_case=True)
    for part in (answer.locator(".reply"), answer.locator(".card"), page.locator("#ask"), page.locator("#key")):
        expect(part).to_be_in_viewport(ratio=0.95)
    wait_for_colour(answer.locator("canvas"), FOUND)
    expect(page.locator("#text")).to_be_focused()
    assert page.locator("#ask").bounding_box() == before
    answer.locator("summary").click()
    expect(answer.locator(".plan")).to_contain_text("locate “ball”")
    expect(answer.locator(".timeline .best")).to_be_visible()
    for plot in ("#motion-plot", "#query-plot"):
        wait_for_colour(page.locator(plot), CAMERA)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_examples_work_on_the_built_in_scene_and_an_alert_is_shown_and_stopped(page):
    expect(page.locator("#examples button")).to_have_count(4)
    replies = [r"(found the|^The) \w* ?ball", "(found the|^The) clock", "The ball moved", "I will tell you"]
    for example, reply in zip(page.locator("#examples button").all(), replies, strict=True):
        answer = submitted(page, example.inner_text(), example.click)
        expect(answer.locator(".reply")).to_contain_text(re.compile(reply))
    wait_for_colour(page.locator(".turn.alert canvas").first, FOUND)
    expect(page.locator("#standing")).to_contain_text(re.compile("fired [1-9]"))
    page.locator("#standing").get_by_text("Stop").click()
    expect(page.locator("#no-standing")).to_be_visible()


def test_zoom_and_roll_have_marks_of_their_own(page):
    def mark(direction):
        canvas = page.evaluate_handle(
            """async (direction) => {
                const draw = await import("./draw.js");
                const canvas = document.createElement("canvas");
                const pen = draw.picture(canvas, await createImageBitmap(new ImageData(400, 400)), 400);
                draw.motion(pen, { camera: { direction, velocity: [0.03, 0] }, movers: [] });
                return canvas;
            }""",
            direction,
        )
        return pixels(canvas, CAMERA) - 0.5

    forward, backward, clockwise, anticlockwise = map(mark, ["forward", "backward", "clockwise", "anticlockwise"])
    assert all(len(np.unique(one > 0, axis=0)) == 4 for one in (forward, backward)) and not len(mark("still"))
    # Arrowheads are heavy, and the quarter that a roll leaves open is the one that it turns into.
    assert np.hypot(*forward.T).mean() > 1.2 * np.hypot(*backward.T).mean()
    assert clockwise[:, 0].mean() < -0.01 and anticlockwise[:, 0].mean() > 0.01


def test_the_conversation_outlasts_a_reload_and_others_see_it_marked(page, browser, runtime):
    assert "piano" in ask(page, "Pick up the ball from the piano").locator(".warnings").inner_text()
    page.reload()
    expect(turn(page, "Pick up the ball from the piano")).not_to_contain_text("From another")
    assert "the ball" in ask(page, "Where is it now?").locator(".reply").inner_text().lower()
    with opened(browser, runtime.address) as other:
        expect(turn(other, "Where is it now?")).to_contain_text("From another page")
        ask(other, "Look at the clock")
    expect(turn(page, "Look at the clock")).to_contain_text("From another page")
    text = "<img src=x onerror=alert(1)><b>ball</b> " + "w" * 100
    runtime.ask(text)
    expect(turn(page, text)).to_contain_text("From another client")
    assert page.locator("img, b").count() == 0 and page.evaluate("document.documentElement.scrollWidth") <= 360


def test_what_is_absent_or_about_motion_has_no_picture_and_doubt_is_shown(page, runtime):
    for text in ("Bring me the umbrella", "Which way is the camera moving?"):
        assert ask(page, text).locator("canvas").count() == 0
    (faint,) = runtime.ask("Bring me the plate", "--min-score", "0")["objects"]
    answer = turn(page, "Bring me the plate")
    expect(answer.locator(".card")).to_contain_text("Not sure")
    assert faint["score"] < 0.5 and wait_for_colour(answer.locator("canvas"), DOUBT)


def test_a_long_query_a_brief_click_and_an_error_are_told(page):
    turns = page.locator(".turn").count()
    page.fill("#text", "Find the ball " * 45 + "not the mop")
    page.press("#text", "Enter")
    expect(page.locator("#notice.error")).to_have_text("641 characters; the limit is 500.")
    assert len(page.input_value("#text")) == 641
    page.click("#talk")
    expect(page.locator("#notice")).to_have_text("Hold the button while you speak.")
    assert page.locator(".turn").count() == turns
    refused = ask(page, "Bring mir bitte den roten Ball aus der Küche")
    expect(refused).to_have_class(re.compile("failed"))
    expect(refused).to_contain_text(re.compile("Error: .*English"))


def test_push_to_talk_lasts_until_release_wherever_the_pointer_goes(page, runtime):
    page.hover("#talk")
    page.mouse.down()
    page.mouse.move(5, 5)
    expect(page.locator("#talk")).to_have_attribute("aria-pressed", "true")
    start = runtime.skip().next("motion")["t"]
    runtime.next("motion", lambda motion: motion["t"] > start + 6)
    page.mouse.up()
    answer = page.locator(".turn:not(.others)", has_text="spoon from the table")
    expect(answer.locator(".reply")).to_contain_text("spoon")


def test_objects_are_listed_searched_and_watched(page):
    cards = page.locator("#objects .card")
    page.locator("#memory").scroll_into_view_if_needed()
    for name in ("clock", "ball"):
        expect(cards.filter(has_text=name).first).to_be_visible()
    page.fill("#name", "clo")
    expect(cards.first).to_contain_text("clock")
    assert cards.filter(has_text="ball").count() == 0
    for name, found in [("umbrella", "Nothing"), ("wall clock", r"\d objects?")]:
        page.fill("#name", name)
        page.press("#name", "Enter")
        expect(page.locator("#listed")).to_have_text(re.compile(f"{found} found for “{name}”."))
    wait_for_colour(cards.first.locator("canvas"), FOUND)
    cards.first.click()
    expect(page.locator("#standing")).to_contain_text("Watching wall clock: in view")
    # The clock is on the wall, above the ball.
    assert wait_for_colour(page.locator("#video"), FOUND)[3] < 0.5
    page.locator("#standing").get_by_text("Stop").click()
    expect(page.locator("#no-standing")).to_be_visible()


def test_seven_tabs_all_have_video_and_answers(page, runtime):
    tabs = [page, *(page.context.new_page() for _ in range(6))]
    for tab in tabs[1:]:
        tab.goto(runtime.address)
    ask(tabs[-1], "Fetch the clock")
    for tab in tabs:
        turn(tab, "Fetch the clock")
        expect(tab.locator("#video")).to_have_attribute("data-frames", re.compile(r"\d\d"))


def test_a_suspended_runtime_is_marked_and_its_marks_go(page, runtime):
    wait_for_colour(page.locator("#video"), CAMERA)
    runtime.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#faults")).to_contain_text("does not answer")
        expect(page.locator("#stale")).to_contain_text("No connection")
        assert "running" not in page.inner_text("#status") and page.inner_text("#motion") == ""
        assert [len(pixels(page.locator("#video"), colour)) for colour in (CAMERA, MOVER)] == [0, 0]
    finally:
        runtime.process.send_signal(signal.SIGCONT)
    expect(page.locator("#stale")).to_be_hidden()
    expect(page.locator("#status")).to_contain_text(re.compile(r"running · [1-9]\d* frames/s"))


def test_each_object_has_its_own_picture_until_memory_is_erased(browser, tour):
    with serving_page(tour) as runtime, opened(browser, runtime.address) as page:
        expect(page.locator("#stale")).to_contain_text("The source has ended")
        objects = runtime.ask("Put the cup next to the cat")["objects"]
        cards = turn(page, "Put the cup next to the cat").locator(".card")
        expect(cards).to_have_text([re.compile(r"cup · target.*Seen \d+ s ago"), re.compile("cat · destination")])
        assert objects[0]["best"]["t"] != objects[1]["best"]["t"]
        for card, one in zip(cards.all(), objects, strict=True):
            assert wait_for_colour(card.locator("canvas"), FOUND) == pytest.approx(one["best"]["box"], abs=0.03)
        page.locator("#memory").scroll_into_view_if_needed()
        page.locator("#objects .card", has_text="cat").click()
        expect(turn(page, "Watch this cat").locator(".warnings")).to_contain_text("the source has ended")

        egosense("forget", "--all", "--connect", runtime.endpoint)
        expect(page.locator("#conversation")).to_have_text("Memory was erased, and the conversation with it.")
        expect(page.locator(".card")).to_have_count(0)
        expect(page.locator("#stale")).to_have_text("The source has ended.")
        assert page.locator("#video").evaluate(
            "(canvas) => canvas.getContext('2d').getImageData(0, 0, 9999, 99).data.every((byte) => !byte)"
        )
        assert page.request.get(f"{runtime.address}page/0/keyframe?t={objects[0]['best']['t']}").status == 204


def test_it_says_how_far_memory_is_behind(browser):
    # Each frame is a cut, and they come far faster than a CPU detects.
    rooms = [samples.coffee()[:300, :400], samples.astronaut()[:300, :400], samples.rocket()[:300, :400]]

    def send(count):
        session.put("eye", jpeg(np.roll(rooms[count % 3], (7 * count, 37 * count), (0, 1))))

    with serving_page("zenoh:eye", *SMALL) as runtime, opened(browser, runtime.address) as page:
        with runtime.ready().session() as session, every(0.03, send):
            expect(page.locator("#status")).to_contain_text(re.compile(r"memory [2-9]\d* s behind \(\d+ waiting\)"))
        expect(page.locator("#faults")).to_contain_text("sent no frame")


def test_behind_a_proxy_it_outlasts_a_restart_with_other_cameras(browser, coffee, tmp_path):
    port = free_port()
    with proxy(port, tmp_path) as address, serving_page("demo:", "--loop", *SMALL, port=port) as first:
        with opened(browser, f"{address}?camera=1", may_fail=True) as page:
            expect(page.locator("#notice")).to_contain_text("There is no camera 1")
            ask(page, "Pick up the ball")
            first.stop()
            expect(page.locator("#faults")).to_contain_text("502")
            with serving_page("--camera=a=demo:", f"--camera=b={coffee}", *SMALL, port=port):
                expect(page.locator("#notice")).to_contain_text("started again")
                wait_for_colour(page.locator("#video"), MOVER)
                assert page.locator(".turn, #faults li").count() == 0

                page.focus("#camera")
                page.keyboard.press("ArrowDown")
                expect(page.locator("#status")).to_contain_text("coffee.png")
                expect(page.locator("#camera")).to_be_focused()
                assert page.url.endswith("?camera=1") and "I found" in ask(page, "Wash the cup").inner_text()
