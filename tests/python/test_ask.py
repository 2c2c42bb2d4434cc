"""Tasks and questions about a video of two real photos: a cat for three seconds, then coffee."""

import pytest

from support import EXAMPLES, Running, egosense, ffmpeg, refusal, run

CUP = [0.28, 0.04, 0.69, 0.67]


@pytest.fixture(scope="module")
def video(media, cat, coffee):
    inputs = [part for path in (cat, coffee) for part in ("-loop", "1", "-t", "3", "-i", path)]
    join = "[0]scale=600:400,setsar=1[a];[1]setsar=1[b];[a][b]concat,format=yuv420p"
    ffmpeg(*inputs, "-filter_complex", join, media / "tour.mp4")
    return media / "tour.mp4"


@pytest.fixture(scope="module")
def ask(video):
    with Running(video) as runtime:
        runtime.next("status", lambda status: status["state"] == "ended")
        yield lambda text: egosense("ask", text, "--connect", runtime.endpoint)[0]


def test_a_file_is_asked_with_no_runtime(video):
    (answer,) = egosense("ask", "Feed the cat", "--source", video)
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


@pytest.mark.parametrize("text", ["", "  \t", "?!"])
def test_an_empty_query_is_refused(text, video):
    assert "empty" in refusal("ask", text, "--source", video, code=2)


def test_the_library_example(video):
    assert "Found the cat" in run(EXAMPLES / "watch", video, "Feed the cat").stdout
