"""Tasks and questions about a video of two real photos: a cat for three seconds, then coffee."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from support import BINARY, Running, call, egosense, free_port, refusal, run

CUP = [0.28, 0.04, 0.69, 0.67]


@pytest.fixture(scope="module")
def runtime(tour):
    with Running(tour) as running:
        running.next("status", lambda status: status["state"] == "ended")
        yield running


@pytest.fixture
def ask(runtime):
    return runtime.ask


def test_a_file_is_asked_with_no_runtime(tour):
    (answer,) = egosense("ask", "Feed the cat", "--source", tour)
    (found,) = answer["objects"]
    assert (answer["status"], answer["pending"], found["label"]) == ("found", 0, "cat")
    assert (found["start"], found["end"]) == pytest.approx((0, 3), abs=0.1)


@pytest.mark.parametrize(
    "task", ["Refill the cup", "could you please REFILL THE CUP?", "I need something to drink from"]
)
def test_a_task_gets_its_object_box_and_time(ask, task):
    found = ask(task)["objects"][0]
    assert found["best"]["box"] == pytest.approx(CUP, abs=0.1)
    assert (found["start"], found["end"]) == pytest.approx((3, 6), abs=0.2)


def test_the_tool_is_found_and_not_what_it_is_for(ask):
    assert [found["label"] for found in ask("Get what I need to stir the coffee")["objects"]] == ["spoon"]


def test_a_task_with_two_objects_gets_both(ask):
    assert {found["label"] for found in ask("Put the spoon in the cup")["objects"]} == {"spoon", "cup"}


def test_a_word_that_is_not_a_built_in_name_is_looked_for(ask):
    assert ask("Pick up the tabby")["objects"][0]["best"]["t"] < 3
    assert "tabby" in [candidate["name"] for candidate in ask("Pick up the tabby")["plan"]["candidates"]]


@pytest.mark.parametrize("task", ["Fetch the ladder", "Get what I need to clean the floor"])
def test_what_was_not_seen_is_not_found(ask, task):
    answer = ask(task)
    assert (answer["status"], answer["objects"]) == ("not_found", [])


def test_questions_are_answered_from_the_keyframe_that_bears_on_them(ask):
    answer = ask("What is in the cup?")
    assert answer["status"] == "answered" and any(word in answer["text"].lower() for word in ("coffee", "espresso"))
    assert [ask(f"Is there a {thing}?")["text"] for thing in ("cat", "bicycle")] == ["Yes.", "No."]


@pytest.mark.parametrize(
    ("question", "said"),
    [
        ("Was there a cup after I saw the cat?", "Yes."),
        ("Was there a cat after the cup?", "I cannot tell"),
        ("Was there a cup before the spoon?", ("No.", "I cannot tell")),
        ("Was there a cup after the bicycle?", "I cannot tell"),
        ("What did I look at before the cup?", "I saw the cat"),
        ("When did I see the cat?", "From 0.0 to 3.0 s."),
    ],
)
def test_a_question_keeps_to_its_time(ask, question, said):
    assert ask(question)["text"].startswith(said)


def test_the_plan_is_shown_and_can_be_sent_back(runtime, tmp_path):
    answer = runtime.ask("What did I look at after the cat?")
    assert answer["objects"][0]["best"]["t"] >= 3
    steps = [(step["module"], step["result"]) for step in answer["plan"]["steps"]]
    assert ("seen", "0.0 to 3.0 s") in steps and all(result for _, result in steps)
    (tmp_path / "plan.json").write_text(json.dumps(answer))
    assert runtime.ask("--plan", tmp_path / "plan.json")["objects"] == answer["objects"]
    shown = run(BINARY, "ask", "--plan", tmp_path / "plan.json", "--explain", "--connect", runtime.endpoint).stdout
    assert '        locate "cat": cat at 0.0 s' in shown


def test_a_clients_plan_is_run_or_refused(runtime):
    cup = deep = {"module": "locate", "name": "cup"}
    for _ in range(16):
        deep = {"module": "last", "of": deep}
    with runtime.session() as session:
        action = call(session, "query", {"plan": {"module": "action", "text": "a cat looking at the camera"}})
        assert action["segment"] == pytest.approx([0, 3], abs=0.1)
        early = {"module": "during", "of": cup, "when": {"module": "span", "start": 0, "end": 2}}
        assert call(session, "query", {"plan": early})["text"] == "I saw no cup in that time."
        for plan, cause in [
            ({"module": "launch"}, "unknown variant `launch`"),
            ({"module": "after", "of": cup}, "finds a time"),
            (cup | {"name": " "}, "is empty"),
            (deep, "the limit is 16"),
        ]:
            refused = call(session, "query", {"plan": plan, "id": 3})
            assert (refused["status"], refused["id"]) == ("error", 3) and cause in refused["text"]
        assert call(session, "query", {"text": json.dumps(early)})["plan"]["tree"] != early


def test_a_target_is_sought_without_its_landmark_and_the_answer_owns_up(ask):
    answer = ask("Refill the cup next to the bicycle")
    assert [tried["outline"] for tried in answer["plan"]["tried"]][0] == "relate locate locate"
    assert answer["objects"][0]["score"] <= 0.6 and "could not confirm" in answer["text"]


def green(picture):
    """The box of the pure green in a picture."""
    rows, columns = np.nonzero(np.abs(np.asarray(picture, dtype=int) - [0, 255, 0]).sum(2) < 200)
    return [columns.min() / 600, rows.min() / 400, columns.max() / 600, rows.max() / 400] if len(rows) else None


def test_an_answer_is_drawn_on_its_frames(runtime, tour, tmp_path):
    assert "pictures" not in runtime.ask("Refill the cup", "--save", tmp_path / "cup.png")
    assert green(Image.open(tmp_path / "cup.png")) == pytest.approx(CUP, abs=0.1)
    egosense("ask", "Refill the cup", "--source", tour, "--save", tmp_path / "a cup!.mp4")
    video = cv2.VideoCapture(str(tmp_path / "a cup!.mp4"))
    boxes = [green(frame) for _, frame in (video.read() for _ in range(150))]
    assert boxes[:75] == [None] * 75 and all(box == pytest.approx(CUP, abs=0.1) for box in boxes[76:])
    for path, cause in {
        tour: "is the source",
        tmp_path / "a.gif": "must end in",
        tmp_path / "no/a.jpg": "folder",
    }.items():
        assert cause in refusal("ask", "Refill the cup", "--source", tour, "--save", path, code=2)


@pytest.mark.parametrize("text", ["", "  \t", "?!"])
def test_an_empty_query_is_refused(text, tour):
    assert "empty" in refusal("ask", text, "--source", tour, code=2)


@pytest.mark.parametrize(
    "task",
    ["HAND ME THE SPOON", "hAnd mE tHe SpOOn!", "Hi robot, could you please hand me the spoon? Thank you so much."],
)
def test_letter_case_and_politeness_make_no_difference(ask, task):
    assert [found["best"] for found in ask(task)["objects"]] == [ask("Hand me the spoon")["objects"][0]["best"]]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Hand me the sppon", "Hand me the spoon"),
        ("Whre is teh cat?", "Where is the cat?"),
        ("Find something to drnik from", "Find something to drink from"),
    ],
)
def test_a_typo_is_mended_and_owned_up_to(ask, typed, meant):
    answer = ask(typed)
    assert answer["objects"][0]["best"] == ask(meant)["objects"][0]["best"]
    assert 'I read "' in answer["text"] and answer["query"] == typed


def test_a_rare_word_is_not_taken_for_a_typo(ask):
    for task in ("Hand me the spork", "Bring me the cupel", "Fetch the trowel"):
        assert "I read" not in ask(task)["text"]


@pytest.mark.parametrize(
    "task", ["Bring mir den Löffel", "Dame la cuchara", "把勺子给我", "Дай мне ложку", "Apporte-moi la cuillère"]
)
def test_another_language_gets_a_clear_message(runtime, task):
    with runtime.session() as session:
        answer = call(session, "query", task)
    assert answer["status"] == "error" and "English" in answer["text"]


def test_a_missing_jpeg_encoder_stops_it_with_the_package_to_install(coffee, tmp_path):
    no_plugins = {"GST_PLUGIN_SYSTEM_PATH_1_0": tmp_path, "GST_REGISTRY_1_0": tmp_path / "registry.bin"}
    for command in (["ask", "Find the cup", "--source"], ["run", "--listen", f"tcp/127.0.0.1:{free_port()}"]):
        assert "install gstreamer1.0-plugins-good" in refusal(*command, coffee, code=1, env=no_plugins)
