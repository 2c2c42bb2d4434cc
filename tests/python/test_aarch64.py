"""The Jetson's build, under qemu."""

import os
import re

import pytest

from support import BINARY, ROOT, TARGET, egosense, ffmpeg, records, run

pytestmark = pytest.mark.skipif(
    not os.environ.get("EGOSENSE_TEST_EMULATED"), reason="only in tests/run --full, or with EGOSENSE_TEST_EMULATED"
)

PROGRAM = TARGET / "aarch64-unknown-linux-gnu/quick/egosense"
QEMU = TARGET / "cross-tools/run"


@pytest.fixture(scope="module")
def tested():
    """It builds the program too."""
    return run(ROOT / "targets/cross", "test", "--profile", "quick", "--test", "kernels", timeout=3600).stdout


@pytest.fixture(scope="module")
def library(tested):
    wheel = TARGET / "cross-tools/onnxruntime"
    version = re.search(r"onnxruntime-([\d.]+)", run(BINARY, "doctor").stdout)[1]
    if not wheel.exists():
        options = "--quiet --no-deps --only-binary=:all: --python-version=3.12 --platform=manylinux_2_28_aarch64"
        run(TARGET / "cross-tools/bin/pip", "install", *options.split(), "--target", wheel, f"onnxruntime=={version}")
    return {"ORT_DYLIB_PATH": wheel / f"onnxruntime/capi/libonnxruntime.so.{version}"}


def test_the_neon_kernels_match_their_references(tested, library):
    assert "every_simd_kernel_matches_its_reference ... ok" in tested
    assert "NEON" in run(QEMU, PROGRAM, "doctor", env=library, check=False).stdout


def test_it_needs_no_newer_c_library_than_jetpack_6_has_and_makes_a_package(tested):
    package = ROOT / run(ROOT / "targets/deb", "arm64", PROGRAM).stdout.strip()
    fields = run("dpkg-deb", "--field", package).stdout
    package.unlink()
    assert "Architecture: arm64" in fields and int(re.search(r"libc6 \(>= 2\.(\d+)", fields)[1]) <= 35


def compare(clip, library):
    theirs, ours = records(run(QEMU, PROGRAM, "motion", clip, "--json", env=library)), egosense("motion", clip)
    for arm, x86 in zip(theirs[:-1], ours[:-1], strict=True):
        assert arm["camera"]["velocity"] == pytest.approx(x86["camera"]["velocity"], abs=0.01)
    assert all(theirs[-1][key]["direction"] == ours[-1][key]["direction"] for key in ("camera", "object"))
    return theirs[-1]


def test_motion_is_the_same_as_on_x86(pan, library, tmp_path):
    ffmpeg("-i", pan, "-frames:v", "6", tmp_path / "short.mp4")
    assert compare(tmp_path / "short.mp4", library)["camera"]["direction"] == "right"


def test_a_real_clip(data, library, tmp_path):
    ffmpeg("-i", data / "motion/m001.mp4", "-frames:v", "15", "-c", "copy", tmp_path / "short.mp4")
    assert compare(tmp_path / "short.mp4", library)["frames"] >= 10
