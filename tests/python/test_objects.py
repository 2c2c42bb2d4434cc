"""Which instance is meant, and where it is through time. The scenes are real photos, pasted on a wide one."""

import json
import signal
import subprocess
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from skimage import data as samples

from support import BINARY, PATIENCE, Running, call, ffmpeg, iou, subscribe, wait_for, write_frames

WIDTH, HEIGHT, FPS = 480, 360, 15
# In pixels of the wide scene.
CAT, RED, BLUE = (150, 110, 330, 250), (620, 150, 770, 290), (800, 170, 920, 282)


def scene(cat=True):
    wide = Image.new("RGB", (1100, HEIGHT))
    wide.paste(Image.fromarray(samples.stereo_motorcycle()[0]).resize((560, HEIGHT)))
    wide.paste(Image.fromarray(samples.brick()).resize((540, HEIGHT)), (560, 0))
    cup = samples.coffee()[10:300, 150:440]
    for photo, box in [(cup, RED), (cup[..., ::-1], BLUE)] + [(samples.chelsea(), CAT)] * cat:
        wide.paste(Image.fromarray(photo).resize((box[2] - box[0], box[3] - box[1])), box[:2])
    return np.array(wide)


def seen_from(left, box):
    return np.clip([(box[0] - left) / WIDTH, box[1] / HEIGHT, (box[2] - left) / WIDTH, box[3] / HEIGHT], 0, 1)


def left_at(t):
    """The camera rests, pans right to the cups, rests, and comes back."""
    return int(np.interp(t, [1, 4, 5, 8], [0, 540, 540, 0]))


def shoot(folder, seconds, cat_until=np.inf):
    wide = {there: scene(there) for there in (True, False)}
    times = np.arange(seconds * FPS) / FPS
    return write_frames(folder, (wide[t < cat_until][:, left_at(t) : left_at(t) + WIDTH] for t in times))


def watched(folder):
    with Running(folder, "--fps", str(FPS)) as runtime:
        runtime.next("status", lambda status: status["state"] == "ended")
        yield runtime.ask


@pytest.fixture(scope="module")
def ask(media):
    yield from watched(shoot(media / "there and back", 9))


@pytest.mark.parametrize(
    ("task", "box"),
    [
        ("Fetch the blue cup", BLUE),
        ("Fetch the red cup", RED),
        ("Fetch the cup on the right", BLUE),
        ("Fetch the biggest cup", RED),
        ("Bring me the blue one", BLUE),
        ("Fetch a cup, but not the red one", BLUE),
        ("Fetch the cup that isn't blue", RED),
        ("Fetch the cup to the left of the blue cup", RED),
        ("what is next to the blue cup", RED),
    ],
)
def test_the_right_instance_is_chosen(ask, task, box):
    (found,) = ask(task)["objects"]
    x0, y0, x1, y1 = seen_from(left_at(found["best"]["t"]), box)
    x, y = np.reshape(found["best"]["box"], (2, 2)).mean(0)
    assert x0 < x < x1 and y0 < y < y1


@pytest.mark.parametrize("task", ["Fetch the green cup", "Fetch the cup to the right of the blue cup"])
def test_an_instance_that_does_not_fit_is_not_found(ask, task):
    assert ask(task)["status"] == "not_found"


def test_a_tube_has_every_frame_and_outlasts_a_look_away(ask):
    (cat,) = ask("Feed the cat")["objects"]
    there, back = sorted([cat, *cat["other_appearances"]], key=lambda one: one["start"])
    assert [there["start"], there["end"], back["start"], back["end"]] == pytest.approx([0, 2.6, 6.4, 9], abs=0.4)
    track = [seen for seen in there["track"] + back["track"] if left_at(seen["t"]) < CAT[0]]
    assert np.mean([iou(seen["box"], seen_from(left_at(seen["t"]), CAT)) for seen in track]) > 0.7
    assert max(b["t"] - a["t"] for a, b in pairwise(there["track"]) if a["t"] > 1.1) < 3.5 / FPS
    (last,) = ask("Where did I last see the cat?")["objects"]
    assert last["best"]["t"] > 6 and last["track_id"] == cat["track_id"] and not cat["gone"]
    assert len({ask(f"Fetch the {colour} cup")["objects"][0]["track_id"] for colour in ("red", "blue")}) == 2


def test_each_thing_is_counted_once_however_often_it_was_seen(ask):
    assert [ask(f"How many {things} are there?")["count"] for things in ("cats", "cups")] == [1, 2]
    labels = [found["label"] for found in ask("What have you seen?")["objects"]]
    assert labels.count("cat") == 1 and len(labels) > 2
    (second,) = ask("the second cup from the left")["objects"]
    assert second["track_id"] == ask("Fetch the blue cup")["objects"][0]["track_id"]


def test_what_is_missing_from_its_place_is_gone(tmp_path):
    for ask in watched(shoot(tmp_path, 9, cat_until=4)):
        answer = ask("Feed the cat")
        assert answer["objects"][0]["gone"] and "has gone" in answer["text"]
        assert not ask("Fetch the red cup")["objects"][0]["gone"]


@pytest.fixture(scope="module")
def live(media):
    """A camera that has panned from the cat to the cups, and stays there."""
    Image.fromarray(scene()).save(media / "wide.png")
    window = f"crop={WIDTH}:{HEIGHT}:'clip(180*(t-1),0,540)':0,format=yuv420p"
    options = ["-loop", "1", "-framerate", str(FPS), "-i", media / "wide.png", "-vf", window, "-t", "5"]
    ffmpeg(*options, media / "away.mp4")
    stays = ["-vf", "tpad=stop_mode=clone:stop_duration=240", "-preset", "ultrafast", media / "stays.mp4"]
    ffmpeg("-i", media / "away.mp4", *stays)
    with Running(media / "stays.mp4") as runtime:
        runtime.next("status", lambda status: status["frames"] > 6 * FPS and status["ready"] and not status["pending"])
        yield runtime


def test_a_live_answer_says_where_to_turn_and_a_fresh_one_has_no_past(live):
    (cat,), (cup,) = (live.ask(task)["objects"] for task in ("Feed the cat", "Fetch the red cup"))
    assert (cup["in_view"], cup["turn"], cat["in_view"], cat["turn"]["direction"]) == (True, None, False, "left")
    assert cat["turn"]["offset"][0] == pytest.approx(-540 / WIDTH, abs=0.15)
    assert cat["last_seen"]["t"] == pytest.approx(2.6, abs=0.4)
    assert live.ask("Feed the cat", "--fresh")["status"] == "not_found"
    assert live.ask("Fetch the red cup", "--fresh")["objects"][0]["start"] > cup["end"]


def test_a_watch_is_published_until_it_is_cancelled(live):
    with live.session() as session:
        published = subscribe(session, "watch")
        command = [BINARY, "ask", "Fetch the red cup", "--watch", "--json", "--connect", live.endpoint]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
            answer, *boxes = (json.loads(client.stdout.readline()) for _ in range(11))
            client.send_signal(signal.SIGINT)
            assert client.wait(PATIENCE) == 0
        assert all(iou(one["box"], answer["objects"][0]["last_seen"]["box"]) > 0.8 for one in boxes)
        assert len({one["t"] for one in boxes}) == 10
        assert wait_for(published, lambda watch: watch["ended"])["watch"] == answer["watch"]
        assert call(session, "cancel", answer["watch"]) is False
