"""The motion state and its events, on real photos that are moved by known amounts."""

import math

import cv2
import numpy as np
import pytest
from PIL import Image

from support import egosense, full_case, paste, refusal, write_frames

LENS = 'version = 1\nmodel = "{}"\nwidth = 720\nheight = 540\nfx = {f}\nfy = {f}\ncx = 359.5\ncy = 269.5\n'


def middle(records, subject="object"):
    motions = [record for record in records if record["type"] == "motion"]
    return motions[len(motions) // 2][subject]


def test_two_movers_keep_their_own_ids_and_directions(coffee, cat, tmp_path):
    def draw(n):
        return paste(paste(coffee, cat, (150 + 4 * n, 100), 130), cat, (450, 320 - 5 * n), 110)

    found = egosense("motion", write_frames(tmp_path, map(draw, range(14))), kind="motion")
    named = [{mover["direction"]: mover["id"] for mover in motion["movers"]} for motion in found[3:]]
    assert named[0].keys() == {"right", "up"} and all(one == named[0] for one in named)
    assert found[7]["object"] == found[7]["movers"][0]
    assert sorted(mover["speed"] for mover in found[7]["movers"]) == pytest.approx([0.2, 0.25], abs=0.04)


def test_a_spin_is_measured(coffee, cat, tmp_path):
    frames = (paste(coffee, cat, (300, 200), 200, angle=4 * n) for n in range(14))
    found = egosense("motion", write_frames(tmp_path, frames), "--events")
    assert (middle(found)["direction"], middle(found)["spinning"]) == ("still", "clockwise")
    assert middle(found)["spin"] == pytest.approx(30 * math.radians(4), rel=0.2)
    (event,) = (record for record in found if record["type"] == "event")
    assert event["direction"] == "clockwise" and event["turn"] == pytest.approx(math.radians(52), rel=0.25)


def test_a_thing_that_approaches_has_a_time_to_contact(coffee, cat, tmp_path):
    frames = (paste(coffee, cat, (300, 200), 150 / (1 - n / 36)) for n in range(14))
    mover = middle(egosense("motion", write_frames(tmp_path, frames)))
    assert mover["range"] == "nearer" and mover["time_to_contact"] == pytest.approx((36 - 7) / 30, rel=0.35)


@pytest.mark.parametrize("fps", [8, 30, full_case(240)])
def test_events_do_not_depend_on_the_frame_rate(fps, coffee, cat, tmp_path):
    def draw(n):
        t = n / fps
        return paste(coffee, cat, (200 + 240 * min(t, 0.5), 280 - 160 * min(max(t - 1, 0), 0.5)), 160)

    folder = write_frames(tmp_path, map(draw, range(int(1.75 * fps))))
    events = egosense("motion", folder, "--events", "--fps", str(fps), kind="event")
    assert [(event["subject"], event["direction"]) for event in events] == [("object", "right"), ("object", "up")]
    assert [t for event in events for t in (event["start"], event["end"])] == pytest.approx([0, 0.5, 1, 1.5], abs=0.07)
    assert [event["distance"] for event in events] == pytest.approx([120 / 600, 80 / 600], rel=0.15)
    assert [event["peak_speed"] for event in events] == pytest.approx([0.4, 0.27], rel=0.25)


@pytest.mark.parametrize("seed", [*range(6), *map(full_case, range(6, 12))])
def test_mirroring_and_reversing_a_clip_turn_its_directions_round(seed, coffee, cat, tmp_path):
    rng = np.random.default_rng(seed)
    step = rng.permutation([rng.choice([-1, 1]) * rng.uniform(2, 6), rng.uniform(-0.6, 0.6)])
    spin, zoom = rng.choice([-1, 1]) * rng.uniform(3, 5), rng.choice([-1, 1]) * rng.uniform(0.008, 0.02)
    kind, place = ["still", "pan", "roll", "zoom", "shift", "spin"][seed % 6], rng.uniform([270, 180], [330, 220])

    def draw(n):
        moved = paste(coffee, cat, place + n * step * (kind == "shift"), 150, angle=n * spin * (kind == "spin"))
        view = cv2.getRotationMatrix2D((300, 200), n * spin / 4 * (kind == "roll"), 1 + n * zoom * (kind == "zoom"))
        return cv2.warpAffine(
            moved, view + np.column_stack([[0, 0], [0, 0], n * step * (kind == "pan") - [120, 65]]), (360, 270)
        )

    frames = [draw(n) for n in range(-5, 5)]
    clips = {"plain": frames, "mirrored": [frame[:, ::-1] for frame in frames], "reversed": frames[::-1]}

    def read(name):
        found = egosense("motion", write_frames(tmp_path / name, clips[name]))
        return [found[-1]["camera"]["direction"], found[-1]["object"]["direction"], middle(found)["spinning"]]

    def swap(directions, *pairs):
        table = dict(pairs) | {b: a for a, b in pairs}
        return [table.get(direction, direction) for direction in directions]

    plain, flips = read("plain"), [("left", "right"), ("clockwise", "anticlockwise")]
    assert sum(direction != "still" for direction in plain) == (kind != "still") and "unknown" not in plain
    assert read("mirrored") == swap(plain, *flips)
    assert read("reversed") == swap(plain, *flips, ("up", "down"), ("forward", "backward"))


def test_confidence_falls_as_the_picture_gets_worse(coffee, tmp_path):
    def confidence(name, spoil):
        photo, rng = np.array(Image.open(coffee)), np.random.default_rng(0)
        frames = (spoil(photo[50:350, 3 * n : 400 + 3 * n]) + rng.normal(0, 2, (300, 400, 3)) for n in range(4))
        return middle(egosense("motion", write_frames(tmp_path / name, frames)), "camera")["confidence"]

    clear = confidence("clear", lambda picture: picture)
    assert clear > 0.9
    assert confidence("dark", lambda picture: 0.015 * picture) < clear - 0.2
    assert confidence("blurred", lambda picture: cv2.GaussianBlur(picture, (0, 0), 40)) < clear - 0.1


@pytest.mark.parametrize(("model", "f"), [("pinhole", 500), ("fisheye", 280)])
def test_a_calibration_gives_the_turn_in_radians(model, f, coffee, tmp_path):
    """The photo is wrapped round the camera, which turns right and up. The frames are half the calibration's size."""
    x, y = (np.indices((270, 360))[::-1] * 2 + 0.5 - np.array([359.5, 269.5])[:, None, None]) / f
    r = np.hypot(x, y)
    off_axis = np.arctan(r) if model == "pinhole" else r
    rays = np.dstack([x / r * np.sin(off_axis), y / r * np.sin(off_axis), np.cos(off_axis)])

    def draw(n):
        x, y, z = np.moveaxis(rays @ cv2.Rodrigues(np.array([0.2, 0.6, 0.0]) * n / 30)[0].T, 2, 0)
        places = [(np.arctan2(x, z) * 240 + 300).astype("f"), (np.arcsin(y) * 240 + 200).astype("f")]
        return cv2.remap(np.array(Image.open(coffee)), *places, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)

    (tmp_path / "lens.toml").write_text(LENS.format(model, f=f))
    folder = write_frames(tmp_path / "clip", map(draw, range(-3, 4)))
    found = egosense("motion", folder, "--calibration", tmp_path / "lens.toml")
    assert middle(found, "camera")["angular_velocity"] == pytest.approx([0.6, -0.2, 0], abs=0.04)
    assert [found[-1][subject]["direction"] for subject in ("camera", "object")] == ["right", "still"]
    assert middle(egosense("motion", folder), "camera")["angular_velocity"] is None


def test_a_mask_hides_the_robots_own_arm(coffee, cat, tmp_path):
    folder = write_frames(tmp_path / "clip", (paste(coffee, cat, (250 + 5 * n, 330), 150) for n in range(8)))
    mask = np.zeros((40, 60), np.uint8)
    mask[27:] = 255
    Image.fromarray(mask).save(tmp_path / "body.png")
    bare, masked = (egosense("motion", folder, *args)[-1] for args in ([], ["--mask", tmp_path / "body.png"]))
    assert [bare["object"]["direction"], masked["object"]["direction"]] == ["right", "still"]


def test_a_bad_calibration_or_mask_is_refused(pan, tmp_path):
    good = LENS.format("pinhole", f=500)
    for text, cause in [
        (good, "not the shape of this 360x300"),
        (good.replace("fx", "focal"), "line 5: unknown field `focal`"),
        (good.replace("fx = 500", "fx = 0.7"), "in pixels"),
        (good + "distortion = [-9]", "folds"),
    ]:
        (tmp_path / "lens.toml").write_text(text)
        assert cause in refusal("motion", pan, "--calibration", tmp_path / "lens.toml", code=2)
    Image.new("L", (8, 8)).save(tmp_path / "black.png")
    assert "no white" in refusal("motion", pan, "--mask", tmp_path / "black.png", code=2)
    assert "cannot be used" in refusal("motion", pan, "--mask", pan, code=2)
