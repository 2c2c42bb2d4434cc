"""Memory: on disk only when asked, within its budget, and forgotten on request."""

import os
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from skimage import data as samples
from skimage import transform

from support import Running, call, disk_of, egosense, jpeg, refusal, run, sql, subscribe, wait_for, write_frames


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


class Disk:
    """A real file system of 2 MB. Commands `under` it have it at `path`, and the test has it at `files`."""

    def __init__(self, path, holder):
        self.path, self.files = path, Path(f"/proc/{holder}/root{path}")
        self.under = ("nsenter", "--target", str(holder), "--user", "--mount", "--preserve-credentials")

    def fill(self):
        with suppress(OSError), open(self.files / "filler", "ab", buffering=0) as filler:
            while filler.write(bytes(4096)):
                pass

    def make_read_only(self):
        run(*self.under, "mount", "-o", "remount,bind,ro", self.path)

    def stored(self, copy):
        """The times of the keyframes in its memory, which must be sound."""
        shutil.copytree(self.files / "memory", copy, dirs_exist_ok=True)
        assert sql(copy, "PRAGMA integrity_check") == [("ok",)]
        return [t for (t,) in sql(copy, "SELECT t FROM keyframes")]


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=2m disk "$0" && echo mounted && read -r _'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path / "disk"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not make a mount namespace")
        yield Disk(tmp_path / "disk", holder.pid)


def test_a_damaged_file_is_set_aside_and_forgotten_and_the_rest_is_kept(folder):
    file = folder / "memory.sqlite"
    damaged = file.read_bytes()[:-30_000]
    file.write_bytes(damaged)
    with Running("zenoh:nobody", "--memory", folder) as runtime:
        assert "set aside as" in runtime.next("status")["memory_fault"]
        assert runtime.ready().ask("Feed the cat")["status"] == "found"
        assert (folder / "memory.damaged-1.sqlite").read_bytes() == damaged
        assert egosense("forget", "--all", "--connect", runtime.endpoint)[0]["keyframes"] == 1
        runtime.skip().next("status", lambda status: status["memory_fault"] is None)
    assert os.listdir(folder) == ["memory.sqlite"]
    file.write_bytes(bytes(4096) + damaged[4096:])
    assert egosense("forget", "--all", "--memory", folder)[0]["keyframes"] == 1
    assert os.listdir(folder) == ["memory.sqlite"] and sql(folder, "SELECT count(*) FROM sights") == [(0,)]


def test_a_read_only_memory_answers_and_an_erasure_that_fails_erases_nothing(folder, disk):
    shutil.copytree(folder, disk.files / "memory")
    disk.make_read_only()
    memory = ("--memory", disk.path / "memory")
    assert egosense("ask", "Feed the cat", *memory, under=disk.under)[0]["status"] == "found"
    with Running("demo:", *memory, "--record", disk.path, under=disk.under) as runtime:
        status = runtime.next("status")
        assert "readonly" in status["memory_fault"] and "Read-only" in status["recording_fault"]
        runtime.next("motion")
        assert "cannot be erased" in refusal("forget", "--all", "--connect", runtime.endpoint, code=1)
        assert runtime.ask("Feed the cat")["status"] == "found"


def test_a_new_memory_on_a_full_disk_is_written_once_there_is_room(disk, coffee, tmp_path):
    disk.fill()
    with Running(coffee, "--memory", disk.path / "memory", "--record", disk.path, under=disk.under) as runtime:
        status = runtime.next("status", lambda status: status["keyframes"] and status["recording_fault"])
        assert "full" in status["memory_fault"] and "No space" in status["recording_fault"] and status["frames"]
        (disk.files / "filler").unlink()
        runtime.next("status", lambda status: status["memory_fault"] is None)
    assert disk.stored(tmp_path / "copy") == [0]


def test_forgetting_needs_no_room(folder, disk, tmp_path):
    ((cat,),) = sql(folder, "SELECT substr(jpeg, -600, 40) FROM sights WHERE id = 0")
    shutil.copytree(folder, disk.files / "memory")
    for what, left in [(["--to", "2.5"], 1), (["--all"], 0)]:
        disk.fill()
        (done,) = egosense("forget", *what, "--memory", disk.path / "memory", under=disk.under)
        assert (done["keyframes"], done["kept"], len(disk.stored(tmp_path / "copy"))) == (1, left, left)
        assert cat not in (disk.files / "memory/memory.sqlite").read_bytes()
        assert shutil.disk_usage(disk.files).free > 50_000


def test_an_erasure_keeps_the_movements_outside_its_span(data, tmp_path):
    folder = shutil.copytree(data / "released-2378a2c/memory", tmp_path / "memory", copy_function=shutil.copyfile)
    folder.chmod(0o700)
    before = sql(folder, "SELECT json FROM events")
    assert egosense("forget", "--from", "1e6", "--memory", folder)[0]["keyframes"] == 0
    assert sql(folder, "SELECT json FROM events") == before != []


def test_a_span_that_cannot_be_erased_is_not_erased_later(folder):
    # Under this limit nothing can even be overwritten, as on a full disk that copies on write.
    with Running("zenoh:nobody", "--memory", folder, preexec_fn=disk_of(10_000)) as runtime:
        assert "cannot be erased" in refusal("forget", "--to", "2.5", "--connect", runtime.ready().endpoint, code=1)
        resource.prlimit(runtime.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert runtime.stop() == 0
    assert sql(folder, "SELECT count(*) FROM keyframes") == [(2,)]


def test_a_file_is_stored_once_under_any_name(pan, cat, tmp_path):
    def add(source):
        (answer,) = egosense(
            "ask", "Wash the cup", "--source", source, "--memory", tmp_path, "--model", "smolvlm2-256m"
        )
        return (
            answer["objects"][0]["best"],
            sql(tmp_path, "SELECT t FROM keyframes"),
            sql(tmp_path, "SELECT json FROM events"),
        )

    first = _, keyframes, events = add(pan)
    assert add(shutil.copy(pan, tmp_path / "copy.mp4")) == first and events
    *_, (cat_seen,) = add(cat)[1]
    # After something else it is the newest again.
    best, moved, moved_events = add(pan)
    assert (len(moved), len(moved_events)) == (len(keyframes) + 1, len(events)) and best["t"] > cat_seen


def test_the_released_format_is_erased_and_read_where_it_cannot_be_migrated(data, disk, tmp_path):
    shutil.copytree(data / "released-2378a2c/memory", disk.files / "memory", copy_function=shutil.copyfile)
    disk.fill()
    (done,) = egosense("forget", "--to", "0", "--memory", disk.path / "memory", under=disk.under)
    assert done["keyframes"] == 1 and len(disk.stored(tmp_path / "copy")) == done["kept"]
    (disk.files / "filler").unlink()
    shutil.copyfile(data / "released-2378a2c/memory/memory.sqlite", disk.files / "memory/memory.sqlite")
    disk.make_read_only()
    (answer,) = egosense("ask", "Find the backpack", "--memory", disk.path / "memory", under=disk.under)
    assert 1.6 <= answer["objects"][0]["best"]["t"] <= 3.2 and answer["warnings"] == []


def test_the_newest_keyframe_is_looked_at_first_and_a_stop_loses_no_backlog(tmp_path):
    # Each frame is a cut, and they come far faster than a CPU detects.
    rooms = [samples.coffee()[:300, :400], samples.astronaut()[:300, :400], samples.rocket()[:300, :400]]
    motorcycle = transform.resize(samples.stereo_motorcycle()[0], (300, 400), preserve_range=True).astype(np.uint8)
    between = [np.roll(rooms[n % 3], 37 * n, 1) for n in range(7)]
    photos = [rooms[2][::-1], samples.chelsea()[:300, :400], *between, motorcycle]
    frames = [jpeg(photo) for photo in photos]
    memory = tmp_path / "memory"
    with Running("zenoh:eye", "--memory", memory) as runtime, runtime.ready().session() as session:
        # The alert comes as soon as the last photo is examined. By the next status, the backlog may be gone.
        alerts = subscribe(session, "alert")
        assert "alert" in call(session, "query", "Tell me when you see a motorcycle")
        for frame in frames:
            session.put("eye", frame)
            runtime.next("motion")
        wait_for(alerts, bool)
        assert runtime.stop() == 0
    examined = [whole is not None for (whole,) in sql(memory, "SELECT whole FROM sights ORDER BY id")]
    assert len(examined) == len(photos) and examined[-1] and not examined[1], examined
    with Running("zenoh:eye", "--memory", shutil.copytree(memory, tmp_path / "copy")) as runtime:
        status = runtime.next("status", lambda status: status["keyframes"])
    assert status["keyframes"] + status["pending"] == len(photos)
    (answer,) = egosense("ask", "Feed the cat", "--memory", memory)
    assert (answer["status"], answer["pending"]) == ("found", 0) and answer["age_s"] > 0


def test_repeats_are_merged_and_the_budget_holds(tmp_path):
    photos = [samples.chelsea()[:300, :400], *(samples.astronaut()[at : at + 300, :400] for at in (0, 200))]
    photos += [np.roll(samples.coffee(), 37 * turn, 1)[:300, :400] for turn in range(16)]
    frames = write_frames(tmp_path / "frames", [*photos[:3] * 4, *photos[3:]])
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
