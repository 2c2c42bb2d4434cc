"""Floors on the labelled data that EGOSENSE_DATA names. docs/evaluation.md has the present figures."""

import json

import pytest

from support import ROOT, egosense, full_case


def share(scores, *kinds):
    return sum(scores[kind]["right"] for kind in kinds) / sum(scores[kind]["of"] for kind in kinds)


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_conversation(data, folder, videos=None):
    """The model-labelled tests/conversation.jsonl as a set. A row may give a line of failures.jsonl as its query."""
    failures = read_rows(data / "instructions/failures.jsonl")
    rows = [row for row in read_rows(ROOT / "tests/conversation.jsonl") if videos is None or row["video"] in videos]
    for row in rows:
        row["query"] = row.get("query") or failures[row["failure"] - 1]["query"]
        row["video"] = str(data / "ego" / row["video"])
    (folder / "conversation.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def score(*args):
    return egosense("eval", *args, kind="scores", timeout=3600)[0]["scores"]


@pytest.mark.full
def test_motion(data):
    scores = score("motion", data / "motion")
    assert min(share(scores, kind) for kind in scores if "confidence" not in kind) >= 0.9, scores


def test_one_real_movement_is_one_event(data):
    rows = read_rows(data / "motion/labels.jsonl")
    rows = [row for row in rows if row["subject"] == "object" and row["camera"] == "static"]
    counts = [0]
    for record in egosense("motion", "--events", *(data / "motion" / row["video"] for row in rows)):
        counts[-1] += record["type"] == "event" and record["subject"] == "object"
        counts += [0] * (record["type"] == "summary")
    assert counts.count(1) >= 0.8 * len(rows), counts


@pytest.mark.full
def test_pairs_of_real_clips(data, tmp_path):
    egosense("eval", "generate", "pairs", data / "motion", tmp_path / "pairs", timeout=3600)
    scores = score("questions", tmp_path / "pairs")
    assert min(share(scores, kind) for kind in scores if kind.startswith(("I_Acc", "an event"))) >= 0.75, scores
    assert share(scores, "right, or unsure") >= 0.95, scores


SURE = "top object, at a score of 0.75 to 1"


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "floors"),
    [
        ("tasks", {"explicit": 0.65, "implicit": 0.7, "multi": 0.3, "none": 0.85, SURE: 0.78}),
        ("ego", {"served": 0.57, "none": 0.55, SURE: 0.75}),
        ("instructions", {"served": 0.67, SURE: 0.8}),
        ("pointing", {"served": 0.33, SURE: 0.68}),
    ],
)
def test_tasks(data, name, floors):
    scores = score("tasks", data / name)
    assert all(share(scores, kind) >= floor for kind, floor in floors.items()), scores


@pytest.mark.parametrize(("videos", "floor"), [(["home_03.mp4"], 0.55), full_case(None, 0.58)])
def test_conversation(data, tmp_path, videos, floor):
    scores = score("conversation", write_conversation(data, tmp_path, videos))
    assert share(scores, "all") >= floor, scores


def test_ordinary_files_open_whole_and_upright(data):
    rows = read_rows(data / "formats/expected.jsonl")
    found = egosense("motion", *(data / "formats" / row["file"] for row in rows), kind="summary")
    for row, summary in zip(rows, found, strict=True):
        assert (summary["width"], summary["height"]) == (row["width"], row["height"]), row
        # The counts are FFmpeg's. GStreamer 1.22 leaves out the last frame of some MOV files.
        assert abs(summary["frames"] - row["frames"]) <= ("MOV" in row["feature"]), row
