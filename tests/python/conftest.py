import os
from pathlib import Path

import pytest
from PIL import Image
from skimage import data as samples

from support import ffmpeg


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
def pan(media, coffee):
    """Two seconds in which the camera goes right at a quarter of its width a second."""
    path = media / "pan.mp4"
    window = "crop=360:300:3*n:50,format=yuv420p"
    ffmpeg("-loop", "1", "-framerate", "30", "-i", coffee, "-vf", window, "-t", "2", "-movflags", "+faststart", path)
    return path
