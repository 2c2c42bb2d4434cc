"""The release of ONNX Runtime that set-up installs: it starts on a Jetson as that ships, and sends nothing anywhere."""

import os
import re
import signal
import struct
import sys
from pathlib import Path

import pytest

from support import ROOT, TARGET, egosense, run

VERSION = re.search(r'const VERSION: &str = "(.+)"', (ROOT / "src/compute/cpu/onnxruntime.rs").read_text())[1]
# It indexes a list of the cores that are online by the numbers of all of them.
ABORTS = "1.24.4"
HOST = ROOT / "tests/tools/onnx_host.c"
SIDE, BLOCK = 256, 64
# What the host prints: each output sums 256 ones, times weights of a half.
RESULT = f"{VERSION} 128.0 128.0\n"

emulated = pytest.mark.skipif(
    not os.environ.get("EGOSENSE_TEST_EMULATED"), reason="only in tests/run --full, or with EGOSENSE_TEST_EMULATED"
)


def message(*fields):
    """A protocol buffer, from pairs of a field's number and its integer, text or bytes."""

    def varint(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    def field(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        value = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(value)) + value

    return b"".join(field(*pair) for pair in fields)


@pytest.fixture(scope="module")
def model(media):
    """One 8-bit product, of the kind that the large networks are made of. The numbers are those of onnx.proto."""
    blocks, f32, u8 = SIDE // BLOCK, 1, 2
    sizes = {"K": SIDE, "N": SIDE, "bits": 8, "block_size": BLOCK, "accuracy_level": 4}
    attributes = [(5, message((1, name), (3, value), (20, 2))) for name, value in sizes.items()]
    node = message((1, "x"), (1, "codes"), (1, "scales"), (2, "y"), (4, "MatMulNBits"), (7, "com.microsoft"))
    codes = message((1, SIDE), (1, blocks), (1, BLOCK), (2, u8), (8, "codes"), (9, bytes([129]) * SIDE**2))
    scales = message((1, SIDE), (1, blocks), (2, f32), (8, "scales"), (9, struct.pack("<f", 0.5) * SIDE * blocks))
    x, y = (message((1, name), (2, message((1, message((1, f32)))))) for name in "xy")
    graph = message((1, node + message(*attributes)), (2, "product"), (5, codes), (5, scales), (11, x), (12, y))
    operators = [(8, message((1, domain), (2, version))) for domain, version in [("", 17), ("com.microsoft", 1)]]
    (media / "product.onnx").write_bytes(message((1, 8), (7, graph), *operators))
    return media / "product.onnx"


@pytest.fixture(scope="module")
def installed():
    return Path(next(check for check in egosense("doctor") if check["name"] == "ONNX Runtime")["detail"])


def for_jetson(version):
    folder = TARGET / f"onnxruntime-{version}-aarch64"
    if not folder.exists():
        options = "--quiet --no-deps --no-compile --only-binary=:all: --python-version=3.12"
        place = "--platform=manylinux_2_28_aarch64", "--target", folder
        run(sys.executable, "-m", "pip", "install", *options.split(), *place, f"onnxruntime=={version}")
    return folder / f"onnxruntime/capi/libonnxruntime.so.{version}"


def assert_cannot_send(library):
    imports = set(re.findall(r" U (\w+)", run("nm", "--dynamic", "--undefined-only", library).stdout))
    assert "pthread_create" in imports
    assert not imports & {"socket", "connect", "sendto", "sendmsg", "getaddrinfo", "fork", "posix_spawn", "popen"}
    assert not re.findall(rb"events\.data\.microsoft|OneCollector", library.read_bytes())


def test_it_has_no_code_to_send_with(installed):
    assert_cannot_send(installed)


def test_it_opens_no_socket_and_writes_no_file_even_with_telemetry_left_on(installed, model, tmp_path):
    # With no network at all, so that nothing leaves if this fails.
    alone = ["unshare", "--map-root-user", "--net"]
    if run(*alone, "true", check=False).returncode:
        pytest.skip("this user may not make a network namespace")
    host, home, trace = tmp_path / "host", tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    run("cc", HOST, "-o", host, "-ldl")
    # The environment is emptied, as a variable such as CI may switch telemetry off.
    watch = ["strace", "-f", "-o", trace, "-e", "trace=%network,%file", "env", "-i", f"HOME={home}"]
    assert run(*alone, *watch, host, installed, model, cwd=home).stdout == RESULT
    calls = trace.read_text().partition(f'execve("{host}"')[2]
    assert str(model) in calls
    assert not re.findall(r".*(?:socket\w*\(|connect\(|execve\(|mkdir\w*\(|O_WRONLY|O_RDWR).*", calls)
    assert not list(home.iterdir())


@pytest.fixture(scope="module")
def arm_host(media):
    run("aarch64-linux-gnu-gcc", HOST, "-o", media / "arm_host", "-ldl")
    return media / "arm_host"


def agx_orin(root, online):
    """What a program sees of an AGX Orin's 12 cores. One that is offline loses its topology and caches."""
    cpus = "sys/devices/system/cpu"
    files = {f"{cpus}/{name}": "0-11" for name in ("possible", "present")}
    files |= {f"{cpus}/kernel_max": 255, f"{cpus}/online": f"0-{online - 1}"}
    for core in range(12):
        own = {"online": int(core < online), "cpufreq/cpuinfo_min_freq": 115200, "cpufreq/cpuinfo_max_freq": 2201600}
        if core < online:
            cluster = f"{core // 4 * 4}-{core // 4 * 4 + 3}"
            topology = {"physical_package_id": core // 4, "core_id": core % 4, "thread_siblings_list": core}
            topology |= dict.fromkeys(["core_siblings_list", "package_cpus_list", "cluster_cpus_list"], cluster)
            own |= {f"topology/{name}": value for name, value in topology.items()}
            for level, size, sharing in [(2, "256K", core), (3, "2048K", cluster)]:
                cache = {"level": level, "size": size, "shared_cpu_list": sharing}
                own |= {f"cache/index{level}/{name}": value for name, value in cache.items()}
        files |= {f"{cpus}/cpu{core}/{name}": value for name, value in own.items()}
    a78ae = (
        "BogoMIPS\t: 62.50\n"
        "Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc asimddp\n"
        "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd42\nCPU revision\t: 1\n"
    )
    files["proc/cpuinfo"] = "\n".join(f"processor\t: {core}\n{a78ae}" for core in range(online))
    for name, value in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{value}\n")
    (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    return ["prlimit", "--core=0", "qemu-aarch64", "-cpu", "cortex-a76", "-L", root]


@emulated
@pytest.mark.parametrize("online", [4, 8, 12])
def test_it_runs_on_an_agx_orin_in_each_power_mode(arm_host, model, tmp_path, online):
    assert run(*agx_orin(tmp_path, online), arm_host, for_jetson(VERSION), model).stdout == RESULT


@emulated
def test_an_older_release_aborts_there_only_with_cores_offline(arm_host, model, tmp_path):
    command = arm_host, for_jetson(ABORTS), model
    assert run(*agx_orin(tmp_path / "all", 12), *command).stdout == RESULT.replace(VERSION, ABORTS)
    done = run(*agx_orin(tmp_path / "as shipped", 8), *command, check=False)
    assert done.returncode == -signal.SIGABRT and "__n < this->size()" in done.stderr


@emulated
def test_the_jetsons_library_cannot_send_and_needs_no_more_than_jetpack_6_has():
    library = for_jetson(VERSION)
    assert_cannot_send(library)
    ubuntu_22_04 = {"GLIBC": (2, 35), "GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0)}
    needs = re.findall(r"Name: (\w+)_([\d.]+) +Flags", run("readelf", "--version-info", "--wide", library).stdout)
    assert {name for name, _ in needs} == ubuntu_22_04.keys()
    assert all(tuple(map(int, version.split("."))) <= ubuntu_22_04[name] for name, version in needs), needs
