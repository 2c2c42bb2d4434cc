"""One movement is one event, whatever hides it, repeats it or swings on it; and what is hard to see is not denied."""

import json

import numpy as np
import pytest
from PIL import Image

from support import egosense, paste, refusal, write_frames


def read(folder, *flags):
    records = egosense("motion", folder, "--events", *flags)
    return [[record for record in records if record["type"] == kind] for kind in ("motion", "event", "summary")]


def ways(events):
    return [(event["subject"], event["direction"]) for event in events]


@pytest.mark.parametrize("held", [10 / 7, 6, 8.6])
def test_repeated_frames_are_one_steady_movement(held, coffee, cat, tmp_path):
    frames = [paste(coffee, cat, (120 + 8 * int(n / held), 200), 150) for n in range(int(held * 12))]
    motions, events, (summary,) = read(write_frames(tmp_path, frames))
    assert ways(events) == [("object", "right")] and summary["object"]["direction"] == "right"
    assert events[0]["distance"] == pytest.approx(8 * 11 / 600, rel=0.2)
    late = [motion["object"] for motion in motions[len(motions) // 2 :]]
    assert np.mean([mover["direction"] == "right" for mover in late]) > 0.9
    assert np.mean([mover["speed"] for mover in late]) == pytest.approx(8 * 30 / held / 600, rel=0.2)


@pytest.mark.parametrize("stops", [False, True])
def test_passing_behind_a_post_is_one_movement_and_stopping_as_long_is_two(stops, coffee, cat, tmp_path):
    def draw(n):
        frame = paste(coffee, cat, (90 + 9 * (n - min(max(n - 16, 0), 14) * stops), 300), 110)
        if not stops:
            frame[:, 215:385] = np.array(Image.open(coffee))[:, :170]
        return frame

    _, events, _ = read(write_frames(tmp_path, map(draw, range(48))))
    assert ways(events) == [("object", "right")] * (1 + stops)
    assert sum(event["distance"] for event in events) == pytest.approx(9 * (47 - 14 * stops) / 600, rel=0.15)


def test_a_walkers_legs_are_no_movers_of_their_own(coffee, cat, tmp_path):
    def draw(n):
        frame = paste(coffee, cat, (120 + 7 * n, 150), 170)
        for side in (-1, 1):
            frame = paste(frame, cat, (120 + 7 * n + side * 30 * np.sin(n / 4), 275), 90, angle=90)
        return frame

    _, events, _ = read(write_frames(tmp_path, map(draw, range(48))))
    assert ways(events) == [("object", "right")]


def test_two_that_cross_stay_two(coffee, cat, tmp_path):
    frames = (paste(paste(coffee, cat, (100 + 9 * n, 170), 130), cat, (500 - 9 * n, 220), 130) for n in range(44))
    _, events, _ = read(write_frames(tmp_path, frames))
    assert sorted(ways(events)) == [("object", "left"), ("object", "right")]


@pytest.mark.parametrize(("width", "step"), [(18, 1.5), (70, 0.7)])
def test_a_small_or_slow_mover_is_seen(width, step, coffee, cat, tmp_path):
    frames = (paste(coffee, cat, (520, 80 + step * n), width) for n in range(90))
    _, events, (summary,) = read(write_frames(tmp_path, frames))
    assert summary["object"]["direction"] == "down" and set(ways(events)) == {("object", "down")}


def test_what_is_too_fast_to_follow_is_not_denied(coffee, cat, tmp_path):
    clip = write_frames(tmp_path, (paste(coffee, cat, (60 + 150 * n % 480, 100 + 90 * n % 200), 70) for n in range(20)))
    _, _, (summary,) = read(clip)
    assert summary["object"]["confidence"] < 0.5
    assert not egosense("ask", "Did anything move?", "--source", clip)[0]["text"].startswith("No")


def test_pairs_are_made_from_clips_with_no_labels(coffee, cat, tmp_path):
    clips, pairs = tmp_path / "clips", tmp_path / "pairs"
    clips.mkdir()
    write_frames(clips / "still", [paste(coffee, cat, (150, 300), 150)] * 5)
    assert "goes one way before a still camera" in refusal("eval", "generate", "pairs", clips, pairs, code=2)
    (clips / "notes.txt").write_text("no clip")
    write_frames(clips / "slide", (paste(coffee, cat, (150 + 8 * n, 300), 150) for n in range(16)))
    egosense("eval", "generate", "pairs", clips, pairs)
    rows = [json.loads(line) for line in (pairs / "data/motionblind.jsonl").read_text().splitlines()]
    assert len(rows) == 12 and {row["source"] for row in rows} == {"slide"}

    def distances_and_speeds(video):
        events = read(pairs / "videos" / video)[1]
        return np.array([[one["displacement"][0], one["distance"] / (one["end"] - one["start"])] for one in events]).T

    assert distances_and_speeds("speed_00_a")[1] == pytest.approx([0.56, 0.28], rel=0.2)
    assert distances_and_speeds("magnitude_00_b")[0] == pytest.approx([0.09, 0.2], rel=0.25)
    assert distances_and_speeds("direction_translation_00_b")[0] == pytest.approx([-0.2], rel=0.2)
