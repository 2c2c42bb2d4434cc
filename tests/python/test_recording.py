"""MCAP recordings, read and written by the `mcap` package."""

import io
import json

import jsonschema
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.records import Chunk
from mcap.stream_reader import StreamReader
from mcap_ros2.decoder import DecoderFactory
from PIL import Image

from support import BINARY, Running, disk_of, egosense, free_port, metrics, records, refusal, run


@pytest.fixture(scope="module")
def recording(pan, media):
    with Running(pan, "--loop", "--record", media / "run.mcap", "--rotate", "180") as runtime:
        answer = runtime.seen().ask("Wash the cup")
        runtime.skip().next("status"), runtime.next("status")
        assert runtime.stop() == 0
    return media / "run.mcap", answer


def frames(path):
    with open(path, "rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        return [(message, decoded) for _, _, message, decoded in reader.iter_decoded_messages(["/egosense/frames"])]


def check_parsable(schema):
    """Lichtblick takes objects with properties, plain values and lists of those, each of a single type."""
    for field in schema["properties"].values():
        item = field["items"] if field["type"] == "array" else field
        assert "oneOf" not in field and item["type"] in ("boolean", "string", "number", "integer", "object")
        if item["type"] == "object":
            check_parsable(item)


def test_it_holds_frames_and_messages_with_their_schemas(recording, coffee):
    found = {}
    with open(recording[0], "rb") as file:
        for schema, channel, message in make_reader(file, validate_crcs=True).iter_messages():
            if channel.message_encoding == "json":
                found.setdefault(channel.topic, [json.loads(schema.data)]).append(json.loads(message.data))
    assert found.keys() >= {"/egosense/motion", "/egosense/answer", "/egosense/status"}
    for schema, *messages in found.values():
        jsonschema.validate(messages[-1], schema)
        check_parsable(schema)
        assert not jsonschema.Draft202012Validator(schema).is_valid(dict.fromkeys(messages[-1], [[]]))
    assert {"t", "camera", "movers"} <= found["/egosense/motion"][0]["properties"].keys()
    assert len(found["/egosense/boxes"]) == len(found["/egosense/motion"])
    _, drawn, cleared = found["/egosense/answer_boxes"]
    best, (outline,) = recording[1]["objects"][0]["best"], drawn["points"]
    assert [corner[axis] for corner in outline["points"][::2] for axis in "xy"] == pytest.approx(
        np.multiply(best["box"], [360, 300] * 2), abs=0.01
    )
    assert outline["timestamp"]["sec"] * 10**9 + outline["timestamp"]["nsec"] == best["stamp_ns"]
    assert (drawn["texts"][0]["text"], cleared["points"]) == ("cup", [])
    assert [answer["text"] for answer in found["/egosense/answer"][1:]] == [recording[1]["text"]]
    first, left = frames(recording[0])[0][1], 3 * found["/egosense/motion"][1]["frame"]
    expected = np.array(Image.open(coffee))[50:350, left : left + 360][::-1, ::-1]
    assert np.abs(np.array(Image.open(io.BytesIO(first.data)), float) - expected).mean() < 6


def test_a_replay_has_every_frame_at_its_time_and_is_not_turned_again(recording):
    *motions, summary = egosense("motion", recording[0], "--rotate", "180")
    times = [message.log_time for message, _ in frames(recording[0])]
    assert [motion["t"] for motion in motions] == pytest.approx([(time - times[0]) / 1e9 for time in times])
    assert np.median([motion["camera"]["velocity"][0] for motion in motions]) == pytest.approx(-0.25, abs=0.02)
    with Running(recording[0]) as replay:
        replay.next("motion", lambda motion: motion["camera"]["direction"] == "left")
        assert replay.seen().ask("Wash the cup")["status"] == recording[1]["status"]
    assert "cannot record" in refusal(
        "run", "--record", recording[0], "--listen", f"tcp/127.0.0.1:{free_port()}", code=2
    )
    assert len(frames(recording[0])) == summary["frames"]


@pytest.mark.parametrize("tail", [b"", bytes(300_000)], ids=["cut", "zeros"])
def test_one_that_lost_its_power_opens_up_to_its_last_whole_chunk(recording, tail, tmp_path):
    with open(recording[0], "rb") as file:
        chunks = make_reader(file).get_summary().chunk_indexes
    lost = chunks[-2]
    (tmp_path / "cut").write_bytes(
        recording[0].read_bytes()[: lost.chunk_start_offset + lost.chunk_length * 9 // 10] + tail
    )
    done = run(BINARY, "motion", tmp_path / "cut", "--json")
    whole = [message for message, _ in frames(recording[0]) if message.log_time <= chunks[-3].message_end_time]
    assert records(done, "summary")[0]["frames"] == pytest.approx(len(whole), abs=1) and "never closed" in done.stderr


def test_damage_and_a_later_version_are_named(recording, tmp_path):
    data = bytearray(recording[0].read_bytes())
    (tmp_path / "later").write_bytes(data.replace(b"version\1\0\0\0001", b"version\1\0\0\0002"))
    assert "of version 2" in refusal("motion", tmp_path / "later", code=2)
    with open(recording[0], "rb") as file:
        chunk = make_reader(file).get_summary().chunk_indexes[2]
    data[chunk.chunk_start_offset + chunk.chunk_length // 2] ^= 1
    (tmp_path / "damaged").write_bytes(data)
    assert "is damaged after" in refusal("motion", tmp_path / "damaged", code=2)


def test_a_kill_loses_no_flushed_chunk_and_a_folder_takes_a_new_file_each_time(pan, tmp_path):
    for _ in range(2):
        with Running(pan, "--loop", "--record", tmp_path, "--model", "smolvlm2-256m") as runtime:
            runtime.next("motion", lambda motion: motion["t"] > 3)
    for path in tmp_path.iterdir():
        with open(path, "rb") as file:
            assert any(isinstance(record, Chunk) for record in StreamReader(file, emit_chunks=True).records)
        assert egosense("motion", path, kind="summary")[0]["frames"] > 20
    assert len(list(tmp_path.iterdir())) == 2


def test_a_full_disk_ends_the_recording_and_nothing_else(pan, tmp_path):
    port, path = free_port(), tmp_path / "full.mcap"
    with Running(pan, "--loop", "--record", path, "--web", str(port), preexec_fn=disk_of(2_000_000)) as runtime:
        fault = runtime.next("status", lambda status: status["recording_fault"])["recording_fault"]
        assert "full.mcap: File too large" in fault and path.stat().st_size == 2_000_000
        assert runtime.seen().ask("Wash the cup")["status"] == "found"
        assert metrics(port)["egosense_recording_fault", "robot"] == 1
        assert runtime.stop() == 1
    assert egosense("motion", path, kind="summary")[0]["frames"] > 20
