"""`deploy` against a real sshd on loopback, the service's unit, and the package.

The robot is a folder. Its systemctl, sudo and user tools are stand-ins, so that the test changes nothing else.
"""

import getpass
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import BINARY, PATIENCE, ROOT, Running, egosense, free_port, records, run

TOOLS = {
    "systemctl": f'exec {sys.executable} {ROOT}/tests/tools/systemctl.py "$@"',
    "journalctl": 'tail "$ROBOT_ROOT/../journal"',
    "sudo": 'exec "$@"',
    # A file stands for an engine that fell back to the CPU. `models` mends it, unless it says "lasting".
    "runuser": """shift 3; failure=$ROBOT_ROOT/../engine-failure
        case "$*" in
          *" doctor") [ ! -e "$failure" ] || exit 1 ;;
          *" models") grep -qs lasting "$failure" || rm -f "$failure" ;;
        esac
        exec "$@" """,
    "useradd": 'echo useradd "$@" >>"$ROBOT_ROOT/../calls"',
    "usermod": 'echo usermod "$@" >>"$ROBOT_ROOT/../calls"',
    "id": '[ "$1" != egosense ] && exec /usr/bin/id "$1"',
}


@pytest.fixture
def robot():
    with tempfile.TemporaryDirectory() as folder:
        folder, port = Path(folder), free_port()
        root = folder / "the robot's disk"
        for made in (folder / "bin", folder / "home", root):
            made.mkdir()
        for name, script in TOOLS.items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / "bin" / name).chmod(0o755)
        for key in ("host", "user"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        (folder / "login").write_text(
            f'export PATH={folder}/bin:$PATH HOME={folder}/home ROBOT_ROOT="{root}"\nexec sh -c "$SSH_ORIGINAL_COMMAND"'
        )
        (folder / "sshd").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            "PidFile none\n"
            f"StrictModes no\nPasswordAuthentication no\nUsePAM no\nLogLevel INFO\nForceCommand sh {folder}/login\n"
        )
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        sshd = subprocess.Popen(["/usr/sbin/sshd", "-De", "-f", folder / "sshd"], stderr=subprocess.PIPE, text=True)
        options = [f"Port={port}", f"IdentityFile={folder}/user", f"UserKnownHostsFile={folder}/known", "BatchMode=yes"]
        command = [
            BINARY,
            "deploy",
            f"{getpass.getuser()}@127.0.0.1",
            "--root",
            root,
            "--json",
            *(f"-o{one}" for one in options),
        ]
        try:
            assert "listening" in sshd.stderr.readline()
            yield SimpleNamespace(folder=folder, root=root, command=command)
        finally:
            sshd.kill()
            run(folder / "bin/systemctl", "stop", env={"ROBOT_ROOT": root})


def test_deploy_twice_upgrade_and_roll_back(robot, coffee, tmp_path):
    endpoint, opt = f"tcp/127.0.0.1:{free_port()}", robot.root / "opt/egosense"
    good = f'model = "smolvlm2-256m"\nlisten = ["{endpoint}"]\nsource = "{coffee}"\n'
    good += 'memory = "../../var/lib/egosense/memory"\n'

    def deploy(*args, config=None, code=0):
        (tmp_path / "robot.toml").write_text(config or "")
        given = ["--config", tmp_path / "robot.toml"] if config else ["--model", "smolvlm2-256m"]
        done = run(*robot.command, *given, *args, env={"EGOSENSE_CONFIG": tmp_path / "robot.toml"}, check=False)
        assert done.returncode == code, done.stderr
        return records(done)[0] if code == 0 else done.stderr

    def serving():
        assert egosense("ask", "Wash the cup", "--connect", endpoint)[0]["status"] == "found"
        assert (robot.root / "etc/egosense/egosense.toml").read_text() == good
        return (opt / "current").resolve().name, (robot.folder / "pid").read_text()

    def program(name, more):
        (tmp_path / name).write_bytes(BINARY.read_bytes() + more)
        return "--binary", tmp_path / name

    plan = deploy("--dry-run", config=good)
    assert plan["sent"].keys() > {
        "bin/egosense",
        "libonnxruntime.so",
        "models/google/owlvit-base-patch32/model.safetensors",
    }
    assert not [*robot.root.iterdir(), *(robot.folder / "home").iterdir()]

    assert deploy(config=good) == plan | {"dry_run": False}
    first, calls = serving(), (robot.folder / "calls").read_text()
    assert first[0] == plan["release"] and "useradd --system" in calls and "systemctl enable egosense" in calls
    assert (robot.root / "etc/egosense/egosense.toml").stat().st_mode & 0o777 == 0o640
    assert not list((robot.folder / "home").glob("**/given.toml"))
    assert "--wait-for-source" in (robot.root / "etc/systemd/system/egosense.service").read_text()

    again = deploy()
    assert (again["sent"], again["replaces"], serving()) == ({}, first[0], first)

    # It passes `doctor`, and fails only as a service. The old one is between two starts meanwhile.
    run(robot.folder / "bin/systemctl", "stop", env={"ROBOT_ROOT": robot.root})
    (robot.folder / "restarting").touch()
    words = deploy(*program("new", b"new"), config=good.replace(str(coffee), "/dev/video99"), code=1)
    assert "/dev/video99 does not exist" in words and f"rolled back to {first[0]}" in words
    restored = serving()
    assert restored[0] == first[0]

    # One that cannot even run never stops the service.
    (tmp_path / "broken").write_bytes(BINARY.read_bytes()[:100_000])
    assert deploy("--binary", tmp_path / "broken", code=1).count("is not healthy") == 1 and serving() == restored

    upgrade = deploy(*program("newer", b"newer"))
    assert list(upgrade["sent"]) == ["bin/egosense"] and serving()[0] == upgrade["release"]
    assert {path.name for path in (opt / "releases").iterdir()} == {first[0], upgrade["release"]}
    assert (robot.root / "var/lib/egosense/memory/memory.sqlite").exists()


@pytest.mark.full
def test_a_jetson_is_not_healthy_with_its_gpu_unused_unless_the_cpu_is_chosen(robot, coffee, tmp_path):
    if any(check["name"] == "GPU" and "cannot be used" not in check["detail"] for check in egosense("doctor")):
        pytest.skip("TensorRT works on this machine")
    endpoint, failure = f"tcp/127.0.0.1:{free_port()}", robot.folder / "engine-failure"
    jetson = f'profile = "orin-nano"\nmodel = "smolvlm2-256m"\nlisten = ["{endpoint}"]\nsource = "{coffee}"\n'
    chosen = 'backend = "cpu"\n'

    def deploy(config, code):
        (tmp_path / "robot.toml").write_text(config)
        done = run(*robot.command, "--config", tmp_path / "robot.toml", check=False)
        assert done.returncode == code, done.stderr
        return done.stderr

    def assert_serving():
        assert egosense("ask", "Wash the cup", "--connect", endpoint)[0]["status"] == "found"
        assert (robot.root / "etc/egosense/egosense.toml").read_text() == jetson + chosen

    words = deploy(jetson, code=1)
    assert chosen.strip() in words and "is not healthy" in words and not (robot.folder / "pid").exists()
    deploy(jetson + chosen, code=0)
    assert_serving()

    # An engine that fails again is found only once the service has been stopped for the build.
    failure.write_text("lasting")
    words = deploy(f"{jetson}{chosen}mirror = true\n", code=1)
    assert "checking the engines" in words and "rolled back" in words and "starting the service" not in words
    assert_serving()

    # One that failed before is tried again, though nothing is new.
    failure.write_text("passing")
    assert "running already" not in deploy(jetson + chosen, code=0) and not failure.exists()


def test_a_program_for_another_machine_or_a_robot_that_is_not_there(robot, tmp_path):
    header = bytearray(BINARY.read_bytes()[:64])
    header[18] ^= 62 ^ 183
    (tmp_path / "other").write_bytes(header)
    done = run(*robot.command, "--binary", tmp_path / "other", check=False)
    assert done.returncode == 2 and "--binary" in done.stderr
    done = run(BINARY, "deploy", "127.0.0.1", f"-oPort={free_port()}", check=False)
    assert done.returncode == 1 and "cannot reach 127.0.0.1" in done.stderr


def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path):
    unit = tmp_path / "egosense.service"
    unit.write_text(
        (ROOT / "targets/egosense.service").read_text().replace("ExecStart=egosense", f"ExecStart={BINARY}")
    )
    assert "egosense" not in run("systemd-analyze", "verify", unit).stderr
    assert (
        float(
            re.search(
                r"exposure level.*?([\d.]+) \w", run("systemd-analyze", "security", "--offline=true", unit).stdout
            )[1]
        )
        < 3
    )


def test_a_service_that_waits_for_its_camera_is_ready_and_says_why():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as told:
        told.bind(f"{folder}/notify")
        told.settimeout(PATIENCE)
        with Running("/dev/video99", "--wait-for-source", env={"NOTIFY_SOCKET": f"{folder}/notify"}):
            *_, last = iter(lambda: told.recv(4096).decode().strip(), "READY=1")
    assert "reconnecting" in last and "/dev/video99 does not exist" in last


def test_the_watchdog_is_fed_and_ready_waits_for_a_keyframe(coffee):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as told:
        told.bind(f"{folder}/notify")
        told.settimeout(PATIENCE)
        with Running(coffee, env={"NOTIFY_SOCKET": f"{folder}/notify"}) as runtime:
            before = list(iter(lambda: told.recv(4096).decode().strip(), "READY=1"))
            assert all("WATCHDOG=1" in one for one in before) and "loading" in before[0] and "1 keyframes" in before[-1]
            assert "WATCHDOG=1" in told.recv(4096).decode() and runtime.stop() == 0


def test_the_package_holds_a_program_that_runs_and_its_service(tmp_path):
    arch = run("dpkg", "--print-architecture").stdout.strip()
    package = ROOT / run(ROOT / "targets/deb", arch, BINARY).stdout.strip()
    run("dpkg-deb", "--raw-extract", package, tmp_path / "tree")
    assert run(tmp_path / "tree/usr/bin/egosense", "--version").stdout == run(BINARY, "--version").stdout
    assert (tmp_path / "tree/lib/systemd/system/egosense.service").read_text() == (
        ROOT / "targets/egosense.service"
    ).read_text()
    assert (
        "Inst egosense"
        in run("apt-get", "install", "--simulate", "--no-install-recommends", shutil.copy(package, tmp_path)).stdout
    )
    assert run(ROOT / "targets/deb", {"amd64": "arm64", "arm64": "amd64"}[arch], BINARY, check=False).returncode == 2
