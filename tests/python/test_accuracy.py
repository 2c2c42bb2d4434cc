"""Floors on the labelled data that EGOSENSE_DATA names. docs/evaluation.md has the present figures."""

import json

from support import egosense


def share(scores, *kinds):
    return sum(scores[kind]["right"] for kind in kinds) / sum(scores[kind]["of"] for kind in kinds)


def test_motion(data):
    (scores,) = (record["scores"] for record in egosense("eval", "motion", data / "motion", kind="scores"))
    assert min(share(scores, kind) for kind in scores if "confidence" not in kind) >= 0.9, scores


def test_tasks(data):
    (scores,) = (record["scores"] for record in egosense("eval", "tasks", data / "tasks", kind="scores"))
    assert min(share(scores, kind) for kind in ("explicit", "implicit", "none")) >= 0.6, scores


def test_ordinary_files_open_whole_and_upright(data):
    rows = [json.loads(line) for line in (data / "formats/expected.jsonl").read_text().splitlines()]
    found = egosense("motion", *(data / "formats" / row["file"] for row in rows), kind="summary")
    keys = ("width", "height", "frames")
    assert {row["file"]: [summary[key] for key in keys] for row, summary in zip(rows, found, strict=True)} == {
        row["file"]: [row[key] for key in keys] for row in rows
    }
