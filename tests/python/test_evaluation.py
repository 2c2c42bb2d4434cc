"""Generated sets, their scoring, and the baselines."""

import json
import sys

import pytest
from PIL import Image

from support import BINARY, ROOT, egosense, refusal, run


@pytest.fixture(scope="module")
def directions(photos, media):
    egosense("eval", "generate", "directions", photos, media / "directions", "--count", "2")
    return media / "directions"


@pytest.fixture(scope="module")
def pairs(photos, media):
    egosense("eval", "generate", "pairs", photos, media / "pairs", "--count", "1")
    return media / "pairs"


def scores(*args):
    return {kind: (n["right"], n["of"]) for kind, n in egosense("eval", *args)[-1]["scores"].items()}


def test_generated_directions_are_scored_by_group_beside_dis(directions, photos):
    found = scores("motion", directions)
    assert (
        sum(":" in kind for kind in found) == 10
        and found["clean: shape, real"] == (2, 2)
        and found["object direction"][0] >= 18
    )
    assert "clean: shape, real" in run(sys.executable, ROOT / "bench/dis_motion.py", directions).stdout
    assert "not empty" in refusal("eval", "generate", "directions", photos, directions, code=2)


def test_one_wrong_answer_costs_one_group_of_each_kind(pairs, tmp_path):
    rows = [json.loads(line) for line in (pairs / "data/motionblind.jsonl").read_text().splitlines()]
    rows[0]["answer"] = "No"
    (tmp_path / "data").mkdir()
    (tmp_path / "videos").symlink_to(pairs / "videos")
    (tmp_path / "data/motionblind.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = scores("questions", tmp_path)
    assert [found[key] for key in ("Acc", "Q_Acc", "V_Acc", "I_Acc")] == [(15, 16), (7, 8), (7, 8), (3, 4)]

    wanted = [row.pop("answer") for row in rows[8:12]]
    (tmp_path / "data/motionblind.jsonl").write_text("\n".join(map(json.dumps, rows[8:12])))
    assert scores("questions", tmp_path, "--predictions", tmp_path / "out.jsonl") == {"answered yes or no": (4, 4)}
    written = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [row["prediction"] for row in written] == wanted
    assert all(row.items() >= given.items() for row, given in zip(written, rows[8:12], strict=True))


def test_the_video_llm_can_answer_for_itself(directions):
    command = ("ask", "Does the object move left?", "--source", directions / "0000", "--model", "smolvlm2-256m")
    (answer,) = egosense(*command, "--unmeasured")
    assert answer["plan"].items() >= {"kind": "unmeasured", "frames": 8}.items() and answer["text"] in ("Yes.", "No.")


def test_the_papers_head_is_linear_in_the_delta(directions, tmp_path):
    for name, frame in enumerate(["000", "003", "000"]):
        Image.open(directions / f"0000/{frame}.jpg").save(tmp_path / f"{name}.png")
    _, there, back = (motion["object"] for motion in egosense("motion", tmp_path, "--head", "paper", kind="motion"))
    assert any(there["velocity"]) and there["velocity"] == pytest.approx([-part for part in back["velocity"]], rel=1e-3)


def test_a_draft_is_scored_with_tubes_and_a_correction_counts(tour, tmp_path):
    rows = [json.loads(line) for line in run(BINARY, "eval", "draft", tour, "--count", "6").stdout.splitlines()]
    assert {row["kind"] for row in rows} == {"explicit", "implicit"}
    cat = next(row for row in rows if row["query"] == "Go to the cat")
    assert cat["targets"][0]["visible"] == [pytest.approx([0, 3], abs=0.1)]
    moved = {"labels": ["Cats"], "visible": [[0, 1.5]], "tube": [{"t": 5, "box": [0, 0, 1, 1]}]}
    (tmp_path / "tasks.jsonl").write_text(
        json.dumps(cat) + "\n" + json.dumps(cat | {"kind": "moved", "targets": [moved]})
    )
    (found,) = egosense("eval", "tasks", tmp_path, "--ablate", kind="scores")
    assert found["scores"]["one object"] == found["scores"]["without the check: served"] == {"right": 2, "of": 2}
    means = [
        found["means"][f"{measure} IoU, {kind}"]["mean"]
        for kind in ("explicit", "moved")
        for measure in ("temporal", "spatial")
    ]
    assert means == pytest.approx([1, 1, 0.5, 0], abs=0.02)


@pytest.mark.full
def test_self_reflection_writes_an_adapter_that_the_runtime_loads(tour, tmp_path):
    row = {"video": str(tour), "question": "Was there a cup after the cat?", "answers": ["yes"], "spans": [[3, 6]]}
    (tmp_path / "questions.jsonl").write_text(json.dumps(row))
    command = ("eval", "grounded", tmp_path, "--every-plan", "--model", "smolvlm2-256m")
    assert egosense(*command[:3])[-1]["scores"]["grounded accuracy"] == {"right": 1, "of": 1}
    before, _ = egosense(*command)
    assert len(before["result"]["plan"]["tried"]) == 3
    (tmp_path / "results.jsonl").write_text(json.dumps(before))
    paths, model = (
        [tmp_path, tmp_path / "results.jsonl", tmp_path / "adapter"],
        "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
    )
    run(sys.executable, ROOT / "models/training/reflect.py", *paths, "--model", model, "--rounds", "2")
    after, _ = egosense(*command, "--adapter", tmp_path / "adapter")
    assert after["result"]["plan"]["yes"] > before["result"]["plan"]["yes"]
    priors = [[tried["prior"] for tried in one["result"]["plan"]["tried"]] for one in (before, after)]
    assert priors[0] != priors[1]
