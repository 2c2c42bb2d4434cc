"""Questions about a cat that is pushed right twice, the second time farther and faster, past a cup that stays."""

import numpy as np
import pytest
from PIL import Image
from skimage import data as samples

from support import Running, egosense, paste, write_frames


@pytest.fixture(scope="module")
def pushes(media, coffee, cat):
    def draw(n):
        return paste(coffee, cat, (90 + 4 * min(n, 15) + 12 * min(max(n - 27, 0), 15), 330), 170)

    return write_frames(media / "pushes", map(draw, range(46)))


def asking(clip):
    with Running(clip) as runtime:
        runtime.next("status", lambda status: status["state"] == "ended")
        yield lambda text: egosense("ask", text, "--connect", runtime.endpoint)[0]


@pytest.fixture(scope="module")
def ask(pushes):
    yield from asking(pushes)


@pytest.mark.parametrize(
    ("question", "start"),
    [
        ("Which way did the cat go?", "The cat moved right"),
        ("is the cat sliding from left to right", "Yes."),
        ("Does the cat move to the left?", "No."),
        ("Does the cat move vertically?", "No."),
        ("Was the cat spun clockwise?", "No."),
        ("In which direction does the object move? A. up B. left C. right D. down", "C. Right."),
        ("Is the first push faster than the second?", "No."),
        ("Does the cat speed up?", "Yes."),
        ("Which push moved the cat farther?", "The second time, the cat went farther"),
        ("Which movement is slower? (a) the first (b) the second (c) they are the same", "A. The first."),
        ("Did the camera or the cat move?", "The cat moved right"),
        ("What is moving? A) the camera B) the cat C) both", "B. The cat."),
        ("Did the camera pan left?", "No. The camera did not move."),
        ("Did the cup move?", "No. The cup did not move."),
        ("Is the cat faster than the cup?", "Yes."),
        ("Did I push the cat to the right? Do not explain.", "Yes."),
        ("Is the cat still moving?", "Yes."),
        ("Was the second push twice as fast as the first?", "I cannot tell"),
        ("What moved?", "The cat moved right"),
        ("Did the cat move into the box?", "I cannot tell"),
        ("Which way did the cat go the third time?", "I cannot tell"),
        ("Is the bicycle going right?", "I cannot tell: I saw no bicycle."),
    ],
)
def test_a_question_in_free_wording(ask, question, start):
    answer = ask(question)
    assert answer["status"] == "answered" and answer["text"].startswith(start), answer["text"]


@pytest.mark.parametrize("thing", ["table", "saucer", "spoon"])
def test_what_is_behind_a_mover_did_not_move(ask, thing):
    assert ask(f"Did the {thing} move?")["text"].startswith(("No.", "I cannot tell"))


def test_the_answer_carries_its_evidence(ask):
    events = ask("Which way did the cat go?")["events"]
    assert [event["distance"] for event in events] == pytest.approx([0.1, 0.3], rel=0.2)


def test_with_nothing_to_measure_there_is_no_guess(cat, coffee, tmp_path):
    still = write_frames(tmp_path, [paste(coffee, cat, (90, 330), 170)] * 6)
    texts = [egosense("ask", "Did anything move?", "--source", source)[0]["text"] for source in (still, cat)]
    assert texts == ["No. Nothing moved.", "I cannot tell: one picture shows no motion."]


@pytest.fixture(scope="module")
def ask_of_two(media, cat):
    """Two cats on a dull floor. The left one goes up, and the right one goes down twice as fast."""
    floor = np.array(Image.fromarray(samples.gravel()).convert("RGB").resize((600, 400))) // 3 + 130

    def draw(n):
        n = min(max(n - 3, 0), 20)
        return paste(paste(floor, cat, (140, 260 - 3 * n), 200), cat, (460, 120 + 6 * n), 200)

    yield from asking(write_frames(media / "two", map(draw, range(30))))


@pytest.mark.parametrize(
    ("question", "start"),
    [
        ("Which way did the left cat go?", "The left cat moved up"),
        ("Did the cat on the right go up?", "No. The right cat moved down"),
        ("Was the left cat faster than the right one?", "No. The right cat was faster"),
        ("Which cat went farther? A. the left one B. the right one", "B. The right one."),
        ("Did the cat go down?", "I cannot tell: more than one cat moved"),
        ("Was the left cat faster than the leftmost cat?", "I cannot tell: I could not tell the left cat and"),
        ("Did the blue cat move?", "I cannot tell: I saw no blue cat"),
    ],
)
def test_a_question_about_one_of_two(ask_of_two, question, start):
    answer = ask_of_two(question)
    assert answer["text"].startswith(start), answer["text"]
