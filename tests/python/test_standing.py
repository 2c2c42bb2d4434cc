"""Alerts, tracks and watches, and what is said of the present, with a camera whose picture the test chooses."""

import json
import queue

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data as samples

from support import PATIENCE, ROOT, Running, call, egosense, every, iou, jpeg, paste, refusal, subscribe, wait_for

WALL = np.array(Image.fromarray(samples.brick()).convert("RGB").resize((480, 360)))


class Camera:
    """Sends `picture` ten times a second, with a sensor's noise unless it is `frozen`."""

    def __init__(self, session):
        self.session, self.picture, self.frozen = session, WALL, False

    def send(self, count):
        if self.picture is not None:
            noise = np.random.default_rng(0 if self.frozen else count).integers(-2, 3, WALL.shape)
            self.session.put("eye", jpeg((self.picture + noise).clip(0, 255).astype(np.uint8)))


@pytest.fixture(scope="module")
def runtime():
    with Running("zenoh:eye", "--detect", "cat, bicycle") as running:
        yield running.ready()


@pytest.fixture(scope="module")
def camera(runtime):
    with runtime.session() as session:
        sender = Camera(session)
        with every(0.1, sender.send):
            runtime.seen()
            yield sender


def show(runtime, camera, picture, seconds=3):
    """Shows a picture for some seconds, and then until all its keyframes have been looked at."""
    camera.picture = picture
    since = runtime.skip().next("motion")["t"]
    runtime.next("motion", lambda motion: motion["t"] > since + seconds)
    runtime.next("status", lambda status: not status["pending"])


def test_an_alert_fires_once_for_each_appearance_and_a_watch_waits(runtime, camera, cat):
    session, with_cat = camera.session, paste(WALL, cat, (240, 180), 260)
    alerts, watches = subscribe(session, "alert"), subscribe(session, "watch")
    number = call(session, "query", "Tell me when you see a cat")["alert"]
    refused = call(session, "query", "Tell me when the cat falls asleep")
    assert "alert" not in refused and refused["warnings"] == ["No alert was set."]
    waiting = call(session, "query", {"text": "Find the cat", "wait": True})
    assert waiting["status"] == "not_found" and wait_for(watches, bool)["box"] is None

    for picture in (with_cat, paste(WALL, cat, (280, 170), 260), WALL, with_cat):
        show(runtime, camera, picture, 4 if picture is WALL else 2)
    first, second = wait_for(alerts, bool), wait_for(alerts, bool)
    assert first["alert"] == number and first["objects"][0]["label"] == "cat" and second["t"] > first["t"] + 6
    found = wait_for(watches, lambda watch: watch["box"])
    assert found["track_id"] and found["confidence"] > 0.5 and call(session, "cancel", waiting["watch"]) is True

    (listed,) = egosense("alerts", "--connect", runtime.endpoint)[0]["alerts"]
    assert (listed["alert"], listed["names"], listed["fired"]) == (number, ["cat"], 2)
    call(session, "query", "let me know if a dog shows up")
    assert call(session, "query", "What alerts do I have?")["text"] == "I am watching for the cat and the dog."
    assert call(session, "query", "Cancel the alert for the dog")["text"] == "I have stopped watching for the dog."
    assert egosense("alerts", "--cancel", str(number), "--connect", runtime.endpoint)[0]["alerts"] == []
    assert "no alert has" in refusal("alerts", "--cancel", str(number), "--connect", runtime.endpoint, code=2)


def test_tracks_are_in_every_frame_and_keep_their_id_as_the_thing_moves(runtime, camera, cat):
    show(runtime, camera, paste(WALL, cat, (150, 180), 200))
    seen = [runtime.skip().next("tracks", lambda message: message["tracks"])]
    for x in range(156, 330, 6):
        camera.picture = paste(WALL, cat, (x, 180), 200)
        seen.append(runtime.next("tracks"))
    show(runtime, camera, camera.picture, 2)
    seen.append(runtime.next("tracks"))
    assert len({(track["track_id"], track["label"]) for message in seen for track in message["tracks"]}) == 1
    assert np.mean([len(message["tracks"]) == 1 for message in seen]) >= 0.9
    assert iou(seen[-1]["tracks"][0]["box"], [224 / 480, 114 / 360, 424 / 480, 246 / 360]) > 0.5
    schema = json.loads((ROOT / "docs/schemas/tracks.json").read_text())
    assert set(schema["required"]) <= set(seen[-1])
    camera.picture = WALL
    runtime.next("tracks", lambda message: not message["tracks"])


def test_the_present_cannot_be_told_from_a_frozen_black_or_dead_camera(runtime, camera, cat):
    def ask(text):
        return call(camera.session, "query", text)

    show(runtime, camera, paste(WALL, cat, (240, 180), 260), 2)
    answer = ask("Am I moving?")
    assert answer["text"].startswith("No") and answer["warnings"] == [] and answer["as_of"] > 0
    camera.frozen = True
    show(runtime, camera, camera.picture, 4)
    assert ask("Is the cat still there?")["text"].startswith("I cannot tell. The camera's picture is frozen")
    camera.frozen = False
    show(runtime, camera, np.zeros_like(WALL), 1)
    assert ask("Am I moving?")["text"].startswith("I cannot tell. The camera's picture is black")
    camera.picture = None
    runtime.next("status", lambda status: status["state"] == "reconnecting")
    assert ask("Am I moving?")["text"].startswith("I cannot tell. The camera is down")
    answer = ask("Where is the cat?")
    assert answer["status"] == "found" and answer["age_s"] > 4 and answer["objects"][0]["in_view"] is None


# Model-labelled: the middle of the thing every 25 frames from the 12th, in pixels of 392 by 220. A clip has its task,
# how many marks are skipped, the marks while the thing is carried in plain view, and those once it is put away.
CARRIED = {
    "home_04.mp4": (
        "Find the orange shoes",
        0,
        [(180, 120), (180, 120), (88, 160), (84, 165), (205, 140)],
        [(195, 85), (190, 90), (195, 85), (130, 28), (110, 28)],
    ),
    "home_02.mp4": ("Find the milk", 6, [(200, 165), (212, 155), (208, 148), (222, 150)], [(345, 140), (365, 140)]),
}


@pytest.mark.parametrize("clip", ["home_04.mp4", pytest.param("home_02.mp4", marks=pytest.mark.full)])
def test_a_watch_follows_what_is_carried(data, clip):
    task, skipped, carried, put_away = CARRIED[clip]
    points = np.array(carried + put_away) / (392, 220)
    video = cv2.VideoCapture(str(data / "ego" / clip))
    frames = [jpeg(video.read()[1][..., ::-1]) for _ in range(300)][25 * skipped + 12 :]
    with Running("zenoh:eye") as runtime, runtime.ready().session() as session:
        with every(0.1, lambda _: session.put("eye", frames[0])):
            runtime.seen()
            assert call(session, "query", {"text": task, "watch": True})["status"] == "found"
        watches, motions, boxes = subscribe(session, "watch"), subscribe(session, "motion"), []

        # Each frame waits for its message, so that none is dropped on a busy machine.
        def box_in(frame):
            session.put("eye", frame)
            t = motions.get(timeout=PATIENCE)["t"]
            return wait_for(watches, lambda watch: watch["t"] == t)["box"]

        pace = queue.Queue()
        with every(1 / 30, pace.put):
            for frame in frames[: 25 * len(points)]:
                pace.get(timeout=PATIENCE)
                boxes.append(box_in(frame))
    marks = zip(boxes[::25], points, strict=True)
    on_it = [box and bool((abs(np.reshape(box, (2, 2)).mean(0) - point) < (0.12, 0.2)).all()) for box, point in marks]
    # It may be lost once it is put away, but the box must not go to something else.
    assert on_it[: len(carried)].count(True) >= 0.8 * len(carried) and on_it.count(False) <= 1, boxes[::25]
