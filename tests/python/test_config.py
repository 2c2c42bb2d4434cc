"""Profiles, the configuration file, variables and flags; a camera's mounting; and several cameras."""

import sqlite3
from contextlib import closing

import pytest

from support import BINARY, ROOT, Running, egosense, refusal, run


def width_and_direction(*args, **options):
    """The picture's width and the camera's direction, which show the rotation and mirroring that were applied."""
    (summary,) = egosense("motion", *args, kind="summary", **options)
    return summary["width"], summary["camera"]["direction"]


def test_a_flag_beats_a_variable_which_beats_the_file(pan, tmp_path):
    (tmp_path / "robot.toml").write_bytes(
        b"\xef\xbb\xbfversion = 1\r\n\r\nrotate = 90 # on its side\r\nmirror = true\r\n"
    )
    config = tmp_path / "robot.toml"
    with_file = (pan, "--config", config)
    assert width_and_direction(*with_file) == (300, "down")
    assert width_and_direction(*with_file, env={"EGOSENSE_ROTATE": "", "EGOSENSE_CONFIG": ""}) == (300, "down")
    assert "EGOSENSE_ROTATE" in run(BINARY, "motion", pan, env={"EGOSENSE_ROTATE": "left"}, check=False).stderr
    assert "--mirror=false" in refusal("ask", "Find it", "--mirror", "false", code=2)
    assert width_and_direction(*with_file, env={"EGOSENSE_ROTATE": "-90"}) == (300, "up")
    assert width_and_direction(*with_file, "--rotate", "0", env={"EGOSENSE_ROTATE": "270"}) == (360, "left")
    assert width_and_direction(pan, "--rotate=180", "--mirror=false", env={"EGOSENSE_CONFIG": config}) == (360, "left")


def test_the_file_beats_the_profile_and_models_that_do_not_fit_are_not_loaded(coffee, tmp_path):
    def profile(*args):
        return next(check["detail"] for check in egosense("doctor", *args) if check["name"] == "profile")

    (tmp_path / "small.toml").write_text('profile = "orin-nano"\nram = 900')
    config = ("--config", tmp_path / "small.toml")
    assert [profile(), profile(*config), profile(*config, "--profile", "thor")] == ["cpu", "orin-nano", "thor"]
    message = refusal("ask", "Find the cup", "--source", coffee, *config, code=2)
    assert "the models need about 1" in message and "allows 900" in message


def test_a_profile_sets_a_new_memorys_budget_and_leaves_an_old_ones(coffee, tmp_path):
    for profile in ("agx-orin", "orin-nano"):
        egosense("ask", "Find the cup", "--source", coffee, "--memory", tmp_path, "--profile", profile)
        with closing(sqlite3.connect(tmp_path / "memory.sqlite")) as database:
            assert database.execute("SELECT budget FROM about").fetchall() == [(1024_000_000,)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# the robot\nmirror = true\nmemroy = 9", "line 3: there is no key `memroy`; the nearest is `memory`"),
        ('[camera.left]\nsource = "demo:"\nrotation = 90', "line 3: there is no key `rotation`"),
        ('\nbackend = "gpu"', "line 2: invalid value 'gpu'"),
        ('resolution = "720p"', "WIDTHxHEIGHT"),
        ("source = /dev/video0", "line 1"),
        ("still_speed = 1\nstill-speed = 2", "given twice"),
        ("[camera.left]\nrotate = 90", "[camera.left] has no source"),
        ("version = 2", "version 2"),
        ("rotate = 45", "0, 90, 180 or 270"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, cause, tmp_path):
    (tmp_path / "robot.toml").write_text(text)
    assert cause in refusal("doctor", "--config", tmp_path / "robot.toml", code=2)


def test_no_secret_is_shown_in_help_or_a_mistake(tmp_path):
    url = "rtsp://admin:hunter2@camera/live"
    (tmp_path / "robot.toml").write_text(f'camera = ["{url}"]')
    secrets = {"EGOSENSE_SOURCE": url, "EGOSENSE_WEB_TOKEN": "hunter2hunter2"}
    for args in (["--help"], ["demo:", url], ["--web", url], ["--config", tmp_path / "robot.toml"]):
        done = run(BINARY, "run", *args, env=secrets, check=False)
        assert done.returncode == (0 if args == ["--help"] else 2) and "hunter2" not in done.stdout + done.stderr
    run(BINARY, "doctor", "--config", ROOT / "targets/egosense.toml")


def resident_mb(running):
    with open(f"/proc/{running.process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmRSS")) / 1e3


def test_cameras_have_their_own_names_mounts_and_memories_and_share_the_models(pan, cat, media, tmp_path):
    (media / "two.toml").write_text(
        'memory = "both"\n[camera.front]\nsource = "pan.mp4"\nrotate = 180\n[camera.rear]\nsource = "cat.png"'
    )
    with Running(cat, "--config", media / "two.toml", "--memory", tmp_path) as one:
        assert one.seen().ask("Feed the cat")["status"] == "found"
        alone = resident_mb(one)
    with Running("--config", media / "two.toml") as two:
        two.next("motion", lambda motion: (motion["name"], motion["camera"]["direction"]) == ("robot-front", "left"))
        two.next("status", lambda status: status["name"] == "robot-rear" and status["keyframes"])
        assert two.ask("Feed the cat", "--name", "robot-front")["status"] == "not_found"
        assert two.ask("Feed the cat", "--name", "*")["objects"][0]["robot"] == "robot-rear"
        assert resident_mb(two) < 1.3 * alone
        assert egosense("forget", "--from", "1e9", "--name", "*", "--connect", two.endpoint)[0]["kept"] >= 2
    assert {path.parent.name for path in media.glob("both/*/memory.sqlite")} == {"camera-front", "camera-rear"}
    assert "camera-rear" in refusal("ask", "Feed the cat", "--memory", media / "both", code=2)
    assert egosense("forget", "--all", "--memory", media / "both")[0]["keyframes"] >= 2
    assert "either one source, or cameras" in refusal("run", pan, f"--camera=a={pan}", code=2)
