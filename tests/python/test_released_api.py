"""A program that was written against the first release keeps working. These need the repository's history."""

import shutil
import sys

import pytest

from support import BUILT, ROOT, TARGET, Running, cargo, check_rust_client, run

pytestmark = pytest.mark.full

RELEASE = "2378a2c"
SEMVER_CHECKS = "cargo-semver-checks@0.51.0"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The source tree of the release."""
    folder = tmp_path_factory.mktemp("released")
    run("git", "archive", "--output", folder / "tree.tar", RELEASE, cwd=ROOT)
    run("tar", "-xmf", "tree.tar", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def runtime():
    with Running("demo:", "--loop") as running:
        yield running.seen()


def public_api(tree, path):
    """Rustdoc's JSON, made here so that each tree's lock file is used. On a stable compiler it needs the variable."""
    flags = (
        "-Z unstable-options --output-format json --document-private-items --document-hidden-items --cap-lints allow"
    )
    target = cargo("rustdoc", "--lib", "--", *flags.split(), cwd=tree, env={"RUSTC_BOOTSTRAP": "egosense"})
    return shutil.move(target / "doc/egosense.json", path)


def test_cargo_semver_checks_finds_no_break(released, tmp_path):
    run("cargo", "install", "--debug", "--locked", "--root", TARGET / "semver", SEMVER_CHECKS, timeout=3600)
    old = public_api(released, tmp_path / "old.json")
    new = public_api(ROOT, tmp_path / "new.json")

    def compare(baseline, current):
        tool = TARGET / "semver/bin/cargo-semver-checks"
        paths = "--baseline-rustdoc", baseline, "--current-rustdoc", current
        return run(tool, "semver-checks", *paths, "--release-type", "minor", check=False)

    forwards = compare(old, new)
    assert forwards.returncode == 0, forwards.stdout + forwards.stderr
    # The other way round, what has been added since counts as removed. That shows that the check can fail.
    backwards = compare(new, old)
    assert backwards.returncode != 0 and "SpeechToText" in backwards.stdout


def test_its_python_client(released, runtime):
    printed = run(sys.executable, released / "examples/client.py", "Pick up the ball", runtime.endpoint).stdout
    assert printed.count("the camera is") == 5 and "ball at" in printed


def test_its_rust_client_as_it_was_built_then(released, runtime):
    target = cargo("build", "--example", "client", cwd=released)
    check_rust_client(target / "debug/examples/client", runtime)


def test_its_rust_examples_built_against_this_library(released, runtime, coffee, tmp_path):
    library = "--extern", f"egosense={BUILT / 'libegosense.rlib'}", "-L", BUILT / "deps"
    for name in ("client", "watch"):
        run("rustc", "--edition", "2024", released / f"examples/{name}.rs", *library, "--out-dir", tmp_path)
    check_rust_client(tmp_path / "client", runtime)
    assert "I found the spoon" in run(tmp_path / "watch", coffee, "Hand me the spoon").stdout
