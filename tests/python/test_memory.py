"""Memory: on disk only when asked, within its budget, and forgotten on request."""

import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from skimage import data as samples

from support import Running, call, egosense, film, jpeg, refusal


def sql(folder, statement):
    with closing(sqlite3.connect(folder / "memory.sqlite")) as database:
        return database.execute(statement).fetchall()


@pytest.fixture(scope="module")
def killed(tour, media):
    """The folder of a runtime that saw the tour and was killed, and its answer before that."""
    with Running(tour, "--memory", media / "memory") as runtime:
        runtime.next("status", lambda status: status["state"] == "ended")
        answer = runtime.ask("Feed the cat")
        assert "is in use" in refusal("forget", "--all", "--memory", media / "memory", code=1)
    return media / "memory", answer


@pytest.fixture
def folder(killed, tmp_path):
    return shutil.copytree(killed[0], tmp_path / "memory")


def test_it_survives_a_kill_and_time_goes_on(killed, folder, coffee):
    (before,), (after,) = killed[1]["objects"], egosense("ask", "Feed the cat", "--memory", folder)[0]["objects"]
    assert [after[key] for key in ("track_id", "best", "end")] == [before[key] for key in ("track_id", "best", "end")]
    with Running(coffee, "--memory", folder) as runtime:
        runtime.next("status", lambda status: status["ready"])
        assert runtime.ask("Feed the cat")["objects"][0]["best"] == killed[1]["objects"][0]["best"]
        (cup,) = runtime.ask("Where did I last see the cup?")["objects"]
        assert cup["best"]["t"] > 6 and cup["other_appearances"][0]["start"] == pytest.approx(3, abs=0.1)
        with runtime.session() as session:
            assert "either a time span or all" in call(session, "forget", {})
        assert egosense("forget", "--all", "--connect", runtime.endpoint)[0]["kept"] == 0
        assert runtime.ask("Feed the cat")["status"] == "not_found"
    assert sql(folder, "SELECT count(*) FROM sights") == [(0,)]


def test_a_forgotten_span_leaves_no_bytes_behind(folder):
    (cat,), (coffee,) = sql(folder, "SELECT substr(jpeg, -600, 40) FROM sights ORDER BY id")
    assert cat in (folder / "memory.sqlite").read_bytes()
    assert egosense("forget", "--from", "2600-01-01T00:00:00Z", "--memory", folder)[0]["keyframes"] == 0
    (done,) = egosense("forget", "--to", "2.5", "--memory", folder)
    assert (done["keyframes"], done["kept"], os.listdir(folder)) == (1, 1, ["memory.sqlite"])
    assert cat not in (folder / "memory.sqlite").read_bytes()
    assert sql(folder, "SELECT substr(jpeg, -600, 40) FROM sights") == [(coffee,)]
    assert "ends before it starts" in refusal("forget", "--from", "5", "--to", "4", "--memory", folder, code=2)


def test_a_folder_that_cannot_be_read_is_left_as_it_is(folder, tmp_path):
    with closing(sqlite3.connect(folder / "memory.sqlite", isolation_level=None)) as database:
        database.execute("PRAGMA user_version = 3")
    before = (folder / "memory.sqlite").read_bytes()
    assert "version 3" in refusal("ask", "Feed the cat", "--memory", folder, code=1)
    assert (folder / "memory.sqlite").read_bytes() == before
    assert "holds no memory" in refusal("forget", "--all", "--memory", tmp_path / "mistyped", code=2)


def test_the_released_format_is_migrated_whole(data, tmp_path):
    folder = shutil.copytree(data / "released-2378a2c/memory", tmp_path / "memory", copy_function=shutil.copyfile)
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


def test_the_newest_keyframe_is_looked_at_first_and_a_stop_loses_no_backlog(tmp_path):
    # Each frame is a cut, and they come far faster than a CPU detects.
    rooms = [samples.coffee()[:300, :400], samples.astronaut()[:300, :400], samples.rocket()[:300, :400]]
    photos = [samples.chelsea()[:300, :400], *(np.roll(rooms[n % 3], 37 * n, 1) for n in range(7))]
    memory = tmp_path / "memory"
    with Running("zenoh:eye", "--memory", memory) as runtime, runtime.ready().session() as session:
        for photo in [rooms[2][::-1], *photos]:
            session.put("eye", jpeg(photo))
            runtime.next("motion")
        status = runtime.next("status", lambda status: status["keyframes"] >= 2)
        assert runtime.stop() == 0
    examined = [whole is not None for (whole,) in sql(memory, "SELECT whole FROM sights ORDER BY id")]
    assert len(examined) == status["keyframes"] + status["pending"] and examined[-1] and not examined[1]
    (answer,) = egosense("ask", "Feed the cat", "--memory", memory)
    assert (answer["status"], answer["pending"]) == ("found", 0) and answer["age_s"] > 0


def test_repeats_are_merged_and_the_budget_holds(tmp_path):
    photos = [samples.chelsea()[:300, :400], *(samples.astronaut()[at : at + 300, :400] for at in (0, 200))]
    photos += [np.roll(samples.coffee(), 37 * turn, 1)[:300, :400] for turn in range(16)]
    frames = film(tmp_path / "frames", [*photos[:3] * 4, *photos[3:]])
    memory = ("--memory", tmp_path / "memory")
    (answer,) = egosense("ask", "Feed the cat", "--source", frames, "--fps", "0.5", *memory, "--memory-budget", "2")
    ((keyframes, sights, newest),) = sql(
        tmp_path / "memory", "SELECT count(*), count(DISTINCT sight), max(t) FROM keyframes"
    )
    assert 8 < sights < len(photos) and keyframes < 12 + 16 and newest == 54
    assert sum(file.stat().st_size for file in (tmp_path / "memory").iterdir()) <= 2e6
    assert answer["objects"][0]["label"] == "cat"


def test_with_no_folder_nothing_is_written(tour, tmp_path):
    cache = os.environ.get("EGOSENSE_CACHE", os.path.expanduser("~/.cache/egosense"))

    def files():
        return {
            os.path.join(root, name) for top in (cache, tmp_path) for root, _, names in os.walk(top) for name in names
        }

    before = files()
    assert egosense("ask", "Feed the cat", "--source", tour, cwd=tmp_path, env={"TMPDIR": tmp_path})[0]["objects"]
    assert files() == before
