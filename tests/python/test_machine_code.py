"""What the compiler made of the hot kernels, for every architecture in the library."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from harness import BIN

LIBRARY = BIN.parent / "lib/libshoal_cuda.so"
TOOLS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"

WIDE_LOAD = r"LDG\.E\S*\.128"
WIDE_STORE = r"STG\.E\S*\.128"
WIDE_COPY = r"LDGSTS\.E\S*\.128"
TENSOR_CORE = r"HMMA\.16816\.F32\.BF16"
# By a part of the mangled name.
HOT_KERNELS = {
    "multiply_vector_kernel": [WIDE_LOAD, TENSOR_CORE],
    "multiply_few_kernel": [WIDE_LOAD, WIDE_COPY, TENSOR_CORE],
    "flash_attention_kernel": [WIDE_COPY, r"LDSM\.16\.M88\.4", r"LDSM\.16\.MT88\.4", TENSOR_CORE],
    "expand_kernelILb1": [WIDE_LOAD, WIDE_STORE],
    "norm_kernelILi8": [WIDE_LOAD, WIDE_STORE],
    "rotate_kernelILi8": [WIDE_LOAD, WIDE_STORE],
    "combine_kernelILi8": [WIDE_LOAD, WIDE_STORE],
    "summarize_kernel": [],
}

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="built without CUDA")


def dump(flag):
    environment = os.environ | {"NVDISASM_PATH": str(TOOLS)}
    command = [TOOLS / "cuobjdump", flag, LIBRARY]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def listings():
    return [listing.split("\n", 1) for listing in dump("-sass").split("Function : ")[1:]]


@pytest.mark.parametrize("kernel", HOT_KERNELS)
def test_nothing_spills(kernel):
    """Spilled registers, and arrays with a run-time index, would need a stack frame."""
    frames = re.findall(rf"Function \S*{kernel}\S*:\s+REG:\d+ STACK:(\d+)", dump("-res-usage"))
    assert set(frames) == {"0"}


@pytest.mark.parametrize("kernel", HOT_KERNELS)
def test_instructions(listings, kernel):
    variants = [(name, code) for name, code in listings if kernel in name]
    assert variants
    for name, code in variants:
        assert [wanted for wanted in HOT_KERNELS[kernel] if not re.search(wanted, code)] == [], name
