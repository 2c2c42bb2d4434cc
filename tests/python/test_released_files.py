"""What the first release, commit 2378a2c, stored opens whole."""

import json
import shutil

import numpy as np
import pytest
from mcap.reader import make_reader

from support import Running, egosense, metrics, sql


@pytest.fixture(scope="module")
def released(data):
    return data / "released-2378a2c"


def test_its_memory_is_migrated_whole(released, tmp_path):
    folder = shutil.copytree(released / "memory", tmp_path / "memory", copy_function=shutil.copyfile)
    folder.chmod(0o700)
    kept = ["SELECT id, jpeg, substr(boxes, 1, 64 * 28) FROM sights", "SELECT number, t, until, path FROM keyframes"]
    kept.append("SELECT json FROM events")
    before = [sql(folder, statement) for statement in kept]
    assert sql(folder, "PRAGMA user_version") == [(1,)]
    (found,) = egosense("ask", "Find the backpack", "--memory", folder)[0]["objects"]
    assert 1.6 <= found["best"]["t"] <= 3.2
    assert [sql(folder, statement) for statement in kept] == before and sql(folder, "PRAGMA user_version") == [(2,)]
    instances = [np.frombuffer(blob, np.uint64) for (blob,) in sql(folder, "SELECT instances FROM sights")]
    assert min(map(len, instances)) >= 64 and len(np.unique(np.concatenate(instances))) < 0.9 * 64 * len(instances)


def test_its_recording_replays_every_frame_with_its_stamp(released):
    with open(released / "recording.mcap", "rb") as file:
        messages = list(make_reader(file).iter_messages())
    recorded = [json.loads(message.data) for _, channel, message in messages if channel.topic == "/egosense/motion"]
    stamps = [motion["stamp_ns"] for motion in recorded]
    *motions, summary = egosense("motion", released / "recording.mcap")
    assert (summary["frames"], summary["width"], summary["height"]) == (30, 480, 270)
    assert [motion["sender_ns"] for motion in motions if motion["type"] == "motion"] == stamps


def test_its_configuration_is_obeyed(released):
    with Running("--config", released / "egosense.toml") as runtime:
        assert runtime.next("status")["source"] == "demo:"
        # The file turns the live page on, at its default port.
        assert metrics(8080)


def test_its_calibration_gives_the_pans_turn(released, data):
    motions = egosense("motion", data / "robot-files/lz4.mcap", "--calibration", released / "lens.toml", kind="motion")
    turn = np.median([motion["camera"]["angular_velocity"][0] for motion in motions[1:]])
    assert turn == pytest.approx(0.26, rel=0.1)
