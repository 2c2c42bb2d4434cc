"""Roles, small talk, references back and warnings, on a photo of a cup, a spoon and a saucer."""

import os

import pytest
import zenoh

from support import Running, call, egosense, ffmpeg, refusal, run, subscribe, wait_for


@pytest.fixture(scope="module")
def runtime(coffee, media):
    ffmpeg("-loop", "1", "-framerate", "5", "-i", coffee, "-t", "2", "-pix_fmt", "yuv420p", media / "still.mp4")
    with Running(media / "still.mp4", "--loop") as running:
        yield running.seen()


@pytest.fixture(scope="module")
def session(runtime):
    with runtime.session() as opened:
        yield opened


@pytest.fixture
def ask(session):
    return lambda text, **fields: call(session, "query", {"text": text, **fields})


def roles(answer):
    return [(found["label"], found["role"]) for found in answer["objects"]]


def test_a_landmark_is_never_returned(ask):
    assert roles(ask("Pick up the cup from the table")) == [("cup", "target")]
    answer = ask("Pick up the spoon from the saucer")
    assert roles(answer) == [("spoon", "target")] and answer["objects"][0]["where"] == "on the saucer"
    assert answer["text"].startswith("The spoon is on the saucer.")


def test_an_excluded_thing_or_colour_is_never_returned(ask):
    assert roles(ask("Get the cup, not the spoon")) == [("cup", "target")]
    answer = ask("Get the bowl, not the towel")
    assert {found["label"] for found in answer["objects"]} <= {"bowl"} and "towel" not in answer["missing"]
    assert "spoon" not in [found["label"] for found in ask("Get something to stir with, but not a spoon")["objects"]]


def test_a_named_thing_that_was_not_seen_has_no_substitute(ask):
    answer = ask("where are my keys")
    assert (answer["status"], answer["objects"], answer["missing"]) == ("not_found", [], ["keys"])
    assert answer["text"] == "I have not seen your keys."
    answer = ask("Put my keys in the cup", conversation="keys", watch=True)
    assert (answer["status"], roles(answer), answer["missing"]) == ("not_found", [("cup", "destination")], ["keys"])
    assert answer["text"].startswith("I have not seen your keys. I found the cup.") and "watch" not in answer
    assert ask("Where is it?", conversation="keys")["objects"] == []


def test_thanks_is_no_search(ask):
    answer = ask("thanks")
    assert (answer["status"], answer["intent"], answer["objects"]) == ("answered", "none", [])


def test_forget_says_how_and_erases_nothing(ask):
    answer = ask("forget everything you saw")
    assert (answer["intent"], answer["objects"]) == ("command", []) and "egosense forget" in answer["text"]
    assert ask("Find the cup")["objects"][0]["start"] < 1


def test_a_question_about_what_was_not_seen_says_so(ask):
    answer = ask("what colour is the dog?")
    assert (answer["text"], answer["missing"]) == ("I have not seen the dog.", ["dog"])


def test_a_guess_of_the_video_llm_is_not_stated_as_a_fact(ask):
    answers = [ask(question) for question in ("What colour is the saucer?", "What brand is the spoon?")]
    assert [answer["text"].endswith("I am not sure.") for answer in answers] == [False, True], answers


def test_each_step_gets_what_it_needs_and_targets_come_first(ask):
    assert roles(ask("Into the cup, put the spoon")) == [("spoon", "target"), ("cup", "destination")]
    answer = ask("Put the spoon in the dishwasher")
    assert (answer["status"], roles(answer), answer["missing"]) == ("found", [("spoon", "target")], ["dishwasher"])
    assert roles(ask("Fetch the cup and then get something to stir with")) == [("cup", "target"), ("spoon", "tool")]


def test_a_count_lists_its_instances(ask):
    answers = [ask(f"How many {things} are there?") for things in ("spoons", "dogs")]
    assert [(one["intent"], one["count"], len(one["objects"])) for one in answers] == [("count", 1, 1), ("count", 0, 0)]


def test_it_is_the_last_answer_of_the_same_conversation(ask, runtime):
    first = ask("Find the spoon", conversation="a")["objects"][0]
    ask("Find the cup", conversation="b")
    ask("thank you", conversation="a")
    assert runtime.ask("Where is it?", "--conversation", "a")["objects"][0]["track_id"] == first["track_id"]
    assert ask("the other one", conversation="a")["text"] == "I saw no other spoon."
    for fields in ({}, {"conversation": "c"}):
        answer = ask("Where is it?", **fields)
        assert (answer["objects"], answer["text"]) == ([], "I do not know which thing you mean.")


def test_stop_ends_the_watches_of_its_conversation_alone(ask, session):
    published = subscribe(session, "watch")
    mine, theirs = (ask("Find the cup", watch=True, conversation=name)["watch"] for name in ("mine", "theirs"))
    assert ask("Stop", conversation="mine")["intent"] == "command"
    assert wait_for(published, lambda watch: watch["ended"])["watch"] == mine
    assert call(session, "cancel", theirs) is True


def test_what_was_not_honoured_is_said(ask, runtime):
    assert ask("Find the cup")["warnings"] == []
    (warning,) = ask("Find the cup", min_scor=0.5)["warnings"]
    assert "min_scor" in warning
    (warning,) = runtime.ask("Find the cup", "--without", "check")["warnings"]
    assert "--without" in warning
    answer = ask("Pick up the cup from the piano")
    assert roles(answer) == [("cup", "target")] and "piano" in answer["warnings"][0]


def test_min_score_takes_the_place_of_the_threshold(ask, runtime, coffee):
    assert runtime.ask("Find the cup", "--min-score", "1")["status"] == "not_found"
    assert [ask("Find the fork", **fields)["status"] for fields in ({"min_score": 0.9}, {"min_score": 0})] == [
        "not_found",
        "found",
    ]
    assert ask("Find the cup", min_score=7)["status"] == "error"
    assert "from 0 to 1" in refusal("ask", "cup", "--min-score", "-1", "--source", coffee, code=2)


def say(session, text, folder, topic="audio"):
    run("espeak-ng", "-v", "en-us", "-s", "140", "-w", folder / "said.wav", text)
    ffmpeg("-i", folder / "said.wav", "-af", "adelay=500,apad=pad_dur=1", "-ar", "16000", "-f", "s16le", folder / "raw")
    sound = (folder / "raw").read_bytes()
    for start in range(0, len(sound), 3200):
        part = sound[start : start + 3200]
        session.put(f"egosense/robot/{topic}", part, congestion_control=zenoh.CongestionControl.BLOCK)


def test_a_microphone_is_a_conversation_and_overheard_talk_gets_no_reply(session, tmp_path):
    answers = subscribe(session, "answer")
    say(session, "Good morning, how are you today?", tmp_path)
    say(session, "Please hand me the spoon.", tmp_path)
    assert roles(wait_for(answers, bool)) == [("spoon", "target")]
    say(session, "Please bring me the ladder.", tmp_path, "audio/over_speech")
    say(session, "Where is it now?", tmp_path)
    assert roles(wait_for(answers, bool)) == [("spoon", "target")]


def test_stop_is_heard_over_speech_and_ends_it(coffee, tmp_path):
    os.mkfifo(tmp_path / "speaker")
    # At a hundredth of its speed, the answer would take minutes to play.
    slowly = "audio/x-raw,format=S16LE,rate=16000 ! rawaudioparse sample-rate=160 num-channels=1"
    sink = f"filesink sync=true buffer-mode=unbuffered location={tmp_path}/speaker"
    speak = f"--speak=gst:{slowly} ! audiobuffersplit ! {sink}"
    with Running(coffee, speak, "--model", "smolvlm2-256m") as runtime, runtime.seen().session() as session:
        call(session, "query", "What can you do?")
        with open(tmp_path / "speaker", "rb", buffering=0) as speaker:
            assert speaker.read(2)
            say(session, "Please stop talking.", tmp_path, "audio/over_speech")
            runtime.next("answer", lambda answer: answer["intent"] == "command")
            assert len(speaker.readall()) < 2 * 16000


def test_the_target_alone_from_a_polite_request(data):
    text = "could you take the backpack off the sofa for me"
    (answer,) = egosense("ask", text, "--source", data / "ego/lounge.mp4")
    assert roles(answer) == [("backpack", "target")]
