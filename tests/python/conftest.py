import os
import shutil
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from skimage import data as samples

from emulation import emulate
from support import PATIENCE, egosense, ffmpeg, run


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests that are marked `full`")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("full") and not config.getoption("--full"):
            item.add_marker(pytest.mark.skip(reason="only in tests/run --full"))


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("EGOSENSE_DATA"):
        pytest.skip("EGOSENSE_DATA names no folder of labelled data")
    return Path(os.environ["EGOSENSE_DATA"])


@pytest.fixture(scope="session")
def media(tmp_path_factory):
    return tmp_path_factory.mktemp("media")


@pytest.fixture(scope="session")
def coffee(media):
    """scikit-image's photo of a cup and a spoon on a saucer (Rachel Michetti, CC0)."""
    Image.fromarray(samples.coffee()).save(media / "coffee.png")
    return media / "coffee.png"


@pytest.fixture(scope="session")
def cat(media):
    """scikit-image's photo of a cat (Stefan van der Walt, CC0)."""
    Image.fromarray(samples.chelsea()).save(media / "cat.png")
    return media / "cat.png"


@pytest.fixture(scope="session")
def spoken(media):
    run("espeak-ng", "-v", "en-us", "-s", "140", "-w", media / "said.wav", "Please bring me the spoon from the table.")
    return media / "said.wav"


@pytest.fixture(scope="session")
def pan(media, coffee):
    """Two seconds in which the camera goes right at a quarter of its width a second."""
    path = media / "pan.mp4"
    window = "crop=360:300:3*n:50,format=yuv420p"
    ffmpeg("-loop", "1", "-framerate", "30", "-i", coffee, "-vf", window, "-t", "2", "-movflags", "+faststart", path)
    return path


@pytest.fixture(scope="session")
def tour(media, cat, coffee):
    """The cat for three seconds, and then the coffee."""
    inputs = [part for path in (cat, coffee) for part in ("-loop", "1", "-t", "3", "-i", path)]
    join = "[0]scale=600:400,setsar=1[a];[1]setsar=1[b];[a][b]concat,format=yuv420p"
    ffmpeg(*inputs, "-filter_complex", join, media / "tour.mp4")
    return media / "tour.mp4"


@pytest.fixture(scope="session")
def photos(media, cat, coffee):
    """Outlined photos to train on. The first and the ninth are the ones held out, and only the first has the cat."""
    folder = media / "photos"
    for part in ("images", "outlines"):
        (folder / part).mkdir(parents=True)
    (folder / "classes.json").write_text('{"1": "cat", "2": "cup", "3": "bus"}')
    for index in range(9):
        Image.open(coffee if index % 3 else cat).save(folder / f"images/{index}.jpg")
        outline = "1 0.1 0.05 0.85 0.05 0.85 0.6 0.6 0.97 0.3 0.9 0.1 0.6"
        (folder / f"outlines/{index}.txt").write_text("2 0.3 0.1 0.4 0.1 0.4 0.2" if index % 3 else outline)
    return folder


@pytest.fixture(scope="module")
def browser(media, spoken):
    """Chromium, whose microphone hears `spoken`."""
    expect.set_options(timeout=PATIENCE * 1000)
    ffmpeg("-i", spoken, "-af", "adelay=700,apad=pad_dur=30", "-ar", "48000", media / "microphone.wav")
    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream", "--disable-quic"]
    with sync_playwright() as playwright:
        flags.append(f"--use-file-for-fake-audio-capture={media / 'microphone.wav'}")
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium", args=flags)


@pytest.fixture
def own_cache(tmp_path):
    library = next(check for check in egosense("doctor") if check["name"] == "ONNX Runtime")["detail"]
    return {"EGOSENSE_CACHE": tmp_path / "cache", "ORT_DYLIB_PATH": library}


@pytest.fixture(scope="session")
def emulated(tmp_path_factory):
    """The environment for an emulated GPU."""
    folder = tmp_path_factory.mktemp("gpu")
    yield emulate(folder)
    shutil.rmtree(folder)
