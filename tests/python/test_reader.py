"""`egosense parse`: how wording is read, with no video."""

import json
import os
import random
import subprocess
import sys

import jsonschema
import pytest
from safetensors.torch import load_file

from support import BINARY, PATIENCE, ROOT, egosense, records, refusal, run


def parse_input(data):
    command, env = [BINARY, "parse", "--json"], {**os.environ, "EGOSENSE_BACKEND": "cpu"}
    return subprocess.run(command, input=data, capture_output=True, env=env, timeout=PATIENCE)


def misread(wanted, part):
    """The texts, with what was found for them, of which `part` is not as wanted."""
    found = {reading["text"]: part(reading) for reading in egosense("parse", *wanted)}
    return {text: found[text] for text in wanted if found[text] != wanted[text]}


def things(reading):
    return ", ".join(" ".join([one["role"], *one["attributes"], one["name"]]) for one in reading["things"])


def slots(reading, *kinds):
    spans = [span for span in reading["plan"]["reading"]["spans"] if span["kind"] in kinds]
    return " ".join(value for span in spans for value in span["values"] or [span["kind"]])


def test_the_contracts_example():
    text = "take the red mug off the table and put it in the sink, not the glass"
    (reading,) = egosense("parse", text)
    assert (reading["v"], reading["type"], reading["text"], reading["intent"]) == (1, "reading", text, "find")
    assert reading["things"] == [
        {"name": "mug", "role": "target", "attributes": ["red"]},
        {"name": "table", "role": "landmark", "attributes": []},
        {"name": "sink", "role": "destination", "attributes": []},
        {"name": "glass", "role": "excluded", "attributes": []},
    ]
    assert "target: red mug" in run(BINARY, "parse", text).stdout


def test_things_get_their_roles():
    wanted = {
        "Pick up the cup from the table": "target cup, landmark table",
        "Get the bowl, not the towel": "target bowl, excluded towel",
        "where are my keys": "target keys",
        "Dust the coat rack next to the door": "target coat rack, landmark door",
        "I need a lid for the pan": "target lid",
        "Look under the sofa": "target sofa",
        "Get what I need to cut the bread": "",
        "grab the fridge handle": "target fridge handle",
        "slice the apple with the knife": "target apple, tool knife",
        "robot go to the desk and bring sarah the stapler": "landmark desk, destination sarah, target stapler",
        "Bring a cup, but not the red one": "target cup, excluded red one",
        "Where did I put the first aid kit?": "target first aid kit",
        "I need some caffeine": "",
    }
    assert not misread(wanted, things)


def test_a_request_in_the_form_of_a_question_is_a_task():
    by_intent = {
        "find": "Turn on the light|Could you please fetch my coat?|WHERE did I leave the keys|Do the laundry|"
        "What can I open this tin with?|Is there anything to drink?",
        "list": "what is on the table?|What can you see?|See what is left in the fridge",
        "question": "Hey robot, can you tell me what colour the door is|Is the door red or blue?",
        "verify": "Is the door open?|Can you see a pan?",
        "count": "How many chairs are there?",
        "alert": "Tell me when the kettle is gone",
        "command": "Stop|forget everything you saw",
        "none": "thanks|Good morning|that was a lovely film",
    }
    wanted = {text: intent for intent, texts in by_intent.items() for text in texts.split("|")}
    assert not misread(wanted, lambda reading: reading["intent"])


def test_the_likeliest_plan():
    def outline(tree):
        parts = [tree.get(key) for key in ("of", "anchor", "from", "to", "when", "region")]
        return " ".join([tree["module"], *(outline(part) for part in parts if part)])

    wanted = {
        "Turn on the light": "locate",
        "Put the cup on the table": "task",
        "Dry off after the shower": "task",
        "Get something to cut the brown bread with": "task",
        "Bring me the red one": "describe anything",
        "Fetch the BLUE mug, please": "describe locate",
        "Take the cup on the left": "describe locate",
        "Turn off the lamp on the desk": "relate locate locate",
        "Get the cup to the left of the green bottle": "relate locate describe locate",
        "Turn on what's near the refrigerator to improve the air": "relate task locate",
        "what is next to the fridge": "relate anything locate",
        "What is between the lamp and the bed?": "relate relate anything locate locate",
        "What did I look at after the sink?": "first during anything after seen locate",
        "What did I see before I turned left?": "last during anything before movement",
        "What did I see between the door and the sink?": "during anything between seen locate seen locate",
        "where did I last see the mug?": "last locate",
        "When did I see the cat?": "seen locate",
        "When did I pour the water?": "action",
        "Was there a dog in the last 10 seconds?": "answer recent",
        "Was there a dog in the last twenty-five minutes?": "answer recent",
        "Bring me that which is next to the lamp": "relate anything locate",
        "Bring me the small thing for cutting paper": "describe task",
        "Where did I put the first aid kit?": "last locate",
        "What is in the cup?": "answer locate",
        "Is there a cat?": "answer",
        "Did the ball go left after it went up?": "motion",
    }
    assert not misread(wanted, lambda reading: outline(reading["plan"]["tree"]))


def test_only_questions_about_motion_are_taken_for_them():
    motion = [
        "Which way is the ball going?",
        "could you tell me if the cart rolled to the left",
        "From the viewer's side, in which direction does it go? (A) up (B) down",
        "Which push went farther?",
        "Did the camera pan?",
        "What moved?",
        "Where is the ball moving?",
        "Is there anything moving?",
        "Does the cat scamper to the left?",
    ]
    others = [
        "Move the chair to the left",
        "Can you move the chair?",
        "Is the cup on the left?",
        "Is the tap running?",
        "Can you see a pan?",
        "What can I use to lift the car?",
        "What is left in the fridge?",
        "Is the kitchen sink full?",
        "Are there any pans on the stove?",
        "Do you see a frying pan?",
        "Is there a travel mug on the desk?",
        "If the floor is wet, move the chair",
        "Move the chair, which is by the door",
        "What would I use to move the sofa?",
        "Is the rose lower than the vase?",
        "Is there something to carry water up the stairs?",
    ]
    wanted = dict.fromkeys(motion, True) | dict.fromkeys(others, False)
    assert not misread(wanted, lambda reading: reading["intent"] == "motion")


def test_directions_are_read_in_their_phrases():
    wanted = {
        "Does it slide from left to right?": "right",
        "Is it a right-to-left movement?": "left",
        "Does the man come from the left?": "right",
        "Is the cup on the left moving up right now?": "up",
        "Was the lid spun counter-clockwise?": "anticlockwise",
        "Is the dog running towards the camera?": "nearer",
        "Does it turn in a clockwise direction?": "clockwise",
        "Did the dog go away from the door?": "",
        "Does the bigger boat sink?": "down",
        "From the camera's view, did it go left after going up?": "left prior up",
        "Is the cup in the bottom right corner moving?": "",
        "Did the camera zoom out?": "camera backward",
        "Did I turn left?": "camera left",
    }
    assert not misread(wanted, lambda reading: slots(reading, "way", "camera"))


def test_comparisons_know_their_measure_and_their_order():
    wanted = {
        "Is the first stirring quicker than the second?": "first faster than second",
        "Does it go more slowly the second time?": "slower second",
        "Does the second push move it less far?": "second less",
        "Compared to the first push, was the second faster?": "than first second faster",
        "Did the toy slow down?": "slower",
    }
    assert not misread(wanted, lambda reading: slots(reading, "way", "comparison", "ordinal"))


def test_each_line_of_standard_input_gets_its_reading():
    done = parse_input("\ufeffget the café's menu\r\n\r\n[SEP] thanks".encode())
    readings = [json.loads(line) for line in done.stdout.splitlines()]
    assert [one["text"] for one in readings] == ["get the café's menu", "", "[SEP] thanks"]
    assert (done.returncode, readings[0]["intent"], readings[1]["intent"]) == (0, "find", "none")


def test_a_bad_line_is_named_and_the_rest_are_read():
    done = parse_input(b"caf\xe9\n" + b"cup " * 200 + b"\nfind the cup\n")
    assert (done.returncode, [things(one) for one in records(done)]) == (2, ["target cup"])
    assert b"line 1: it is not UTF-8" in done.stderr and b"line 2: the query has 800 characters" in done.stderr


def test_any_words_give_a_reading_and_a_plan_that_can_be_sent():
    words = "what which where when did I see not thing first before while the a red one cup left of on in between and"
    words, rng = (
        [*words.split(), "next to", "after", "last", "nan", "9", "seconds", "that", ",", "é", "İ", "猫"],
        random.Random(0),
    )
    texts = [" ".join([*rng.choices(words, k=rng.randint(1, 14)), "cup"]) for _ in range(1000)]
    done = parse_input("\n".join([*texts, "猫" * 500]).encode())
    assert (done.returncode, len(records(done))) == (0, len(texts) + 1), done.stderr
    reading, plan = (json.loads(run(BINARY, "schema", name).stdout) for name in ("reading", "plan"))
    reading, plan = jsonschema.Draft202012Validator(reading), jsonschema.Draft202012Validator(plan)
    assert all(reading.is_valid(one) and plan.is_valid(one["plan"]["tree"]) for one in records(done)[::5])


def test_other_peoples_wording(data):
    command = [sys.executable, "-m", "reader.score", "--data", data, "--program", BINARY]
    lines = run(*command, cwd=ROOT / "models/training").stdout.splitlines()[:-1]
    shares = {line.split(":")[0]: float(line.split("(")[1].rstrip("%)")) for line in lines}
    assert shares["ALFRED, first target"] >= 97 and min(shares.values()) >= 90, shares


@pytest.mark.full
def test_training_is_seeded_and_its_file_loads_through_a_manifest(tmp_path):
    for name in ("mine", "again"):
        run(sys.executable, "-m", "reader", tmp_path / name, "--steps", "3", cwd=ROOT / "models/training")
    mine, again = (load_file(tmp_path / name) for name in ("mine", "again"))
    assert all(mine[name].equal(again[name]) for name in mine)
    manifest = (ROOT / "models/minilm-l6.toml").read_text()
    (tmp_path / "mine.toml").write_text(manifest.replace("heads/reader-minilm-l6.safetensors", "mine"))
    (ours,), (shipped,) = (egosense("parse", "cup", *flags) for flags in (["--reader", tmp_path / "mine.toml"], []))
    assert ours["confidence"] < shipped["confidence"]
    (tmp_path / "mine.toml").write_text(manifest.replace("reader_head", "# "))
    assert "names no reader_head" in refusal("parse", "cup", "--reader", tmp_path / "mine.toml", code=1)
