"""Floors on the labelled data that EGOSENSE_DATA names. docs/evaluation.md has the present figures."""

import json

import pytest

from support import egosense


def share(scores, *kinds):
    return sum(scores[kind]["right"] for kind in kinds) / sum(scores[kind]["of"] for kind in kinds)


@pytest.mark.full
def test_motion(data):
    (scores,) = (record["scores"] for record in egosense("eval", "motion", data / "motion", kind="scores"))
    assert min(share(scores, kind) for kind in scores if "confidence" not in kind) >= 0.9, scores


@pytest.mark.full
def test_tasks(data):
    (scores,) = (record["scores"] for record in egosense("eval", "tasks", data / "tasks", kind="scores"))
    assert min(share(scores, kind) for kind in ("explicit", "implicit", "none")) >= 0.6, scores


def test_ordinary_files_open_whole_and_upright(data):
    rows = [json.loads(line) for line in (data / "formats/expected.jsonl").read_text().splitlines()]
    found = egosense("motion", *(data / "formats" / row["file"] for row in rows), kind="summary")
    for row, summary in zip(rows, found, strict=True):
        assert (summary["width"], summary["height"]) == (row["width"], row["height"]), row
        # The counts are FFmpeg's. GStreamer 1.22 leaves out the last frame of some MOV files.
        assert abs(summary["frames"] - row["frames"]) <= ("MOV" in row["feature"]), row
