"""Spoken queries, in a synthetic voice."""

import json
import os
import re
import wave

import numpy as np
import pytest
import torch
import zenoh
from transformers import AutoProcessor, WhisperForConditionalGeneration

from support import Running, call, cosine, egosense, ffmpeg, full_case, probe, refusal, run

MODEL = "openai/whisper-base"


def words(text):
    return re.findall(r"[\w']+", (text or "").lower())


@pytest.fixture(scope="module")
def whisper(media):
    """Gives `transformers`' text for a recording, its first log-probabilities, and the 16 kHz file that it heard."""
    processor, model = AutoProcessor.from_pretrained(MODEL), WhisperForConditionalGeneration.from_pretrained(MODEL)
    prompt = processor.tokenizer.encode(
        "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>", add_special_tokens=False
    )

    @torch.no_grad()
    def hear(path):
        ffmpeg("-i", path, "-ar", "16000", "-ac", "1", media / "heard.wav")
        with wave.open(str(media / "heard.wav")) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        heard = model.get_encoder()(processor(samples, sampling_rate=16000, return_tensors="pt").input_features)
        tokens = model.generate(encoder_outputs=heard, language="en", task="transcribe")
        logits = model(encoder_outputs=heard, decoder_input_ids=torch.tensor([prompt])).logits[0, -1]
        return processor.decode(tokens[0], skip_special_tokens=True).strip(), logits, prompt

    return hear


def test_whisper_matches_transformers(spoken, whisper, media):
    text, logits, prompt = whisper(spoken)
    ours = probe("speech", media / "heard.wav", *map(str, prompt), "--exact")
    assert ours["text"] == text and "spoon" in text
    assert cosine(np.array(ours["next"]) - np.mean(ours["next"]), logits - logits.mean()) >= 0.999


@pytest.mark.parametrize(
    ("name", "options"), [("a b.mp3", "-ar 44100 -ac 2"), full_case("c.opus", "-ar 48000"), full_case("d.m4a", "")]
)
def test_a_recording_stands_in_for_the_text(name, options, spoken, coffee, tmp_path):
    ffmpeg("-i", spoken, *options.split(), tmp_path / name)
    (answer,) = egosense("ask", "--audio", tmp_path / name, "--source", coffee)
    assert "spoon" in words(answer["transcript"]) and "spoon" in [found["label"] for found in answer["objects"]]


@pytest.mark.parametrize("sound", ["anullsrc", "anoisesrc=color=pink:seed=1", "sine=440:beep_factor=3"])
def test_what_is_not_speech_starts_no_query(sound, tmp_path):
    ffmpeg("-f", "lavfi", "-i", sound, "-t", "3", tmp_path / "sound.wav")
    (answer,) = egosense("ask", "--audio", tmp_path / "sound.wav")
    assert (answer["status"], answer["objects"]) == ("no_speech", [])


def test_a_bad_recording_gets_one_sentence(pan, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=duration=31", tmp_path / "long.flac")
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("not a sound\n" * 50)
    for name, cause in {
        "long.flac": "limit of 30 s",
        "empty.wav": "is empty",
        "text.wav": "not a recording",
        "absent": "not exist",
        pan: "not a recording",
    }.items():
        assert cause in refusal("ask", "--audio", tmp_path / name, code=2)


def errors(said, truth):
    """The edit distance between two lists of words."""
    row = list(range(len(truth) + 1))
    for word in said:
        before, row = row, [row[0] + 1]
        for at, other in enumerate(truth):
            row.append(min(before[at] + (word != other), before[at + 1] + 1, row[at] + 1))
    return row[-1]


@pytest.mark.full
def test_real_recordings(data, whisper):
    ours, theirs, total, invented = 0, 0, 0, []
    for row in map(json.loads, (data / "speech/labels.jsonl").read_text().splitlines()):
        path, truth = data / "speech" / row["audio"], words(row["text"])
        text = probe("speech", path, "50258")["text"]
        if truth:
            ours, theirs = ours + errors(words(text), truth), theirs + errors(words(whisper(path)[0]), truth)
            total += len(truth)
        elif text:
            invented.append(text)
    print(f"word errors in {total}: ours {ours}, transformers {theirs}; from noise: {invented}")
    assert ours <= theirs + 0.01 * total and not invented


def test_a_runtime_takes_a_recording_or_a_live_stream_and_answers_aloud(spoken, coffee, whisper, tmp_path):
    def samples(text):
        run("espeak-ng", "-v", "en-us", "-s", "140", "-w", tmp_path / "part.wav", text)
        ffmpeg(
            "-i",
            tmp_path / "part.wav",
            "-af",
            "adelay=500,apad=pad_dur=1",
            "-ar",
            "16000",
            "-f",
            "s16le",
            tmp_path / "raw",
        )
        return (tmp_path / "raw").read_bytes()

    os.mkfifo(tmp_path / "speaker")
    speak = f"--speak=gst:audio/x-raw,format=S16LE,rate=16000 ! filesink location={tmp_path / 'speaker'}"
    with Running(coffee, "--wake", "okay computer", speak) as runtime:
        runtime.next("status", lambda status: status["ready"])
        with runtime.session() as session:
            assert "not a recording" in call(session, "voice", b"not a sound" * 50)["text"]
            answer = call(session, "voice", spoken.read_bytes())
            assert "spoon" in words(answer["transcript"]) and answer["objects"][0]["label"] == "spoon"
            ffmpeg("-f", "s16le", "-ar", "16000", "-i", tmp_path / "speaker", tmp_path / "said.wav")
            assert {"spoon", "table"} <= set(words(whisper(tmp_path / "said.wav")[0]))

            stream = samples("Please bring me the ladder.") + samples("Okay computer, please hand me the spoon.")
            for start in range(0, len(stream), 3200):
                part = stream[start : start + 3200]
                session.put("egosense/robot/audio", part, congestion_control=zenoh.CongestionControl.BLOCK)
            answer = runtime.next("answer", lambda later: later["query"] != answer["query"])
            assert words(answer["transcript"])[0] == "please" and answer["objects"][0]["label"] == "spoon"


def test_a_microphone_is_any_pipeline(spoken, coffee):
    microphone = f"--microphone=gst:filesrc location={spoken}"
    assert egosense("ask", microphone, "--source", coffee)[0]["objects"][0]["label"] == "spoon"
    with Running(coffee, microphone) as runtime:
        assert "spoon" in words(runtime.next("answer")["transcript"])
    assert "neither `default` nor gst:" in refusal("run", coffee, "--microphone=hw:0", code=2)
