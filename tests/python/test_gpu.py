"""Tests the CUDA kernels and the GPU check without a GPU, by compiling them with NVRTC and running them on the host."""

import shutil
import struct
import sys

import pytest

from emulation import BUNDLE, build_driver
from support import ROOT, full_case, run

KERNELS = "resize match_tokens token_deltas token_change mean_delta append_kv pick_token score_tokens score_boxes"


def check_kernels(folder, sanitizer, kernels=ROOT / "kernels"):
    flag, library = {"address": ("address,undefined", "libasan.so"), "thread": ("thread", "libtsan.so")}[sanitizer]
    env = build_driver(folder, f"-fsanitize={flag}", "-fno-sanitize-recover=all", kernels=kernels)
    preload = run("g++", f"-print-file-name={library}").stdout.strip()
    env |= {"ASAN_OPTIONS": "detect_leaks=0", "TSAN_OPTIONS": "halt_on_error=1"}
    # The sanitizers of older compilers need address randomisation off on newer kernels.
    command = ["setarch", "-R", "env", f"LD_PRELOAD={preload}", BUNDLE / "gpu_check", "run", "--quick"]
    return run(*command, env=env, check=False)


@pytest.mark.parametrize(("nvrtc", "arch"), [(12, 87), full_case(13, 87), (13, 110)])
def test_nvrtc_compiles_every_kernel(nvrtc, arch, tmp_path):
    library = run(ROOT / "targets/nvrtc", str(nvrtc)).stdout.strip()
    run(BUNDLE / "gpu_check", "compile", tmp_path, str(arch), env={"LD_LIBRARY_PATH": library})
    cubin = next(tmp_path.glob(f"sm_{arch}-*.cubin")).read_bytes()
    assert struct.unpack_from("<H", cubin, 18) == (190,), "not an ELF file for CUDA"
    for kernel in KERNELS.split():
        assert f".text.{kernel}\0".encode() in cubin


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_the_kernels_match_their_cpu_implementations_under_the_sanitizers(sanitizer, tmp_path):
    done = check_kernels(tmp_path, sanitizer)
    assert done.returncode == 0, done.stderr[-4000:] + done.stdout
    assert done.stdout.count("\nok ") >= 37 and done.stdout.count("graph of a") == 2


@pytest.mark.parametrize(
    ("sanitizer", "old", "new", "report"),
    [
        full_case("thread", "__syncthreads();", "", "data race"),
        full_case("address", "i < samples;", "i < samples + 64;", "overflow"),
        ("address", "+ params.bias[c]", "", "differ from their CPU implementations"),
    ],
)
def test_a_faulty_kernel_is_caught(sanitizer, old, new, report, tmp_path):
    kernels = shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    (kernels / "resize.cu").write_text((kernels / "resize.cu").read_text().replace(old, new))
    done = check_kernels(tmp_path, sanitizer, kernels)
    assert done.returncode != 0
    assert report in done.stderr or "out of bounds" in done.stderr


def test_the_bundle_is_small_and_needs_only_the_c_library():
    assert sum(file.stat().st_size for file in BUNDLE.iterdir()) < 64 << 20
    needed = [line for line in run("readelf", "-d", BUNDLE / "gpu_check").stdout.splitlines() if "NEEDED" in line]
    assert needed and all(any(name in line for name in ("libc.", "libm.", "libgcc_s", "ld-linux")) for line in needed)
    assert run(sys.executable, BUNDLE / "gpu_check_torch.py", "cpu").stdout.count("µs") == 10
