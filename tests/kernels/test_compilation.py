"""What the interpreter and the emulator cannot show: that the kernels compile for real GPUs, within their limits."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest

from stylegan_kernels.layer.op import THIN_LAYERS
from tests.support import ROOT

CAPABILITIES = pytest.mark.parametrize("capability", [80, 86, 90])
SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}
SINE_STACK = 32  # bytes that libdevice's sine keeps for huge arguments, which the noise never has


def compiler(argument, script="compile_triton", **variables):
    environment = os.environ | {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(sys.path)} | variables
    command = [sys.executable, "-m", f"tests.kernels.{script}", str(argument)]
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)


def test_a_start_that_is_killed_while_compiling_does_not_block_the_next(tmp_path):
    for wanted in (1, 3):
        with compiler(86, TRITON_CACHE_DIR=str(tmp_path)) as process:
            lines = [process.stdout.readline() for _ in range(wanted)]
            time.sleep(0.1)  # into the next kernel
            process.kill()
        assert all(json.loads(line)["registers"] for line in lines)


def test_a_rehearsal_leaves_nothing_to_compile(tmp_path):
    with compiler(4, "first_call", TRITON_CACHE_DIR=str(tmp_path)) as process:
        assert json.loads(process.stdout.read())["compiled_one_by_one"] == 0
    assert list(tmp_path.glob("*/conv_kernel.cubin"))


@CAPABILITIES
def test_triton_kernels(capability):
    with compiler(capability) as process:
        kernels = [json.loads(line) for line in process.stdout]
    assert process.returncode == 0
    source = "".join(path.read_text() for path in (ROOT / "kernels").rglob("*.py"))
    unused = set() if capability == 90 else {"fold_kernel", "border_kernel"}
    assert {kernel["name"] for kernel in kernels} == set(re.findall(r"def (\w+_kernel)\(", source)) - unused
    for kernel in kernels:
        assert kernel["shared"] <= SHARED_MEMORY[capability], kernel
        assert kernel["stack"] <= (SINE_STACK if kernel["name"] == "noise_kernel" else 0), kernel
        assert not {"tf32", "atom."} & set(kernel["features"]), kernel
        assert not kernel["wgmma_reads_registers"], kernel  # Triton would overwrite them while it runs
    widest = next(kernel for kernel in kernels if kernel["name"] == "conv_kernel")
    assert {"cp.async", "wgmma" if capability == 90 else "mma.sync"} <= set(widest["features"])
    if capability == 90:  # one block's epilogue is short, and hides behind the other's products
        assert widest["resident_blocks"] == 2
        assert widest["shuffles"] <= 32


@CAPABILITIES
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cuda_kernels_do_not_spill(capability, tmp_path):
    command = ["nvcc", "-std=c++17", "-O3", f"-arch=sm_{capability}", "-Xptxas=-v", "-cubin", "-o", tmp_path / "cubin"]
    report = subprocess.run([*command, ROOT / "csrc" / "thin_layer.cu"], check=True, capture_output=True, text=True)
    assert re.findall(r"(\d+) bytes stack frame", report.stderr) == ["0"] * len(THIN_LAYERS)
    assert max(map(int, re.findall(r"(\d+) bytes smem", report.stderr))) <= 48 * 1024


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cuda_kernels_store_whole_sectors(tmp_path):
    """Four lanes write a pixel's 32 bytes in one instruction. Only a tile's three moments are stored singly."""
    command = ["nvcc", "-std=c++17", "-O3", "-arch=sm_80", "-ptx", "-o", tmp_path / "ptx"]
    subprocess.run([*command, ROOT / "csrc" / "thin_layer.cu"], check=True)
    stores = re.findall(r"\bst\.global\S*", (tmp_path / "ptx").read_text())
    assert sum(".v2." not in store for store in stores) == 3 * len(THIN_LAYERS) < len(stores)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_folded_kernel_keeps_its_products_asynchronous(tmp_path):
    command = ["nvcc", "-std=c++17", "-O3", "-gencode=arch=compute_90a,code=sm_90a", "-Xptxas=-v", "-cubin"]
    source = ROOT / "csrc" / "folded_layer.cu"
    report = subprocess.run([*command, "-o", tmp_path / "cubin", source], check=True, capture_output=True, text=True)
    assert "C75" not in report.stderr  # ptxas's notes that it has serialised them
    stacks = dict(re.findall(r"for \w+folded_layerI(Lb\dELb\d)\w+\s+(\d+) bytes stack frame", report.stderr))
    assert stacks.pop("Lb0ELb0") == stacks.pop("Lb0ELb1") == "0"
    assert max(map(int, stacks.values())) <= 128  # a pair's kernels keep a few addresses there
