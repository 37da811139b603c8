"""What the compiler made of the hot kernels, for every architecture in the library."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path
from typing import NamedTuple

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
    "multiply_many_kernel": [r"UBLKCP", r"HGMMA\.64x\d+x16\.F32\.BF16", WIDE_STORE],
    "arrange_inputs_kernel": [WIDE_STORE],
    "multiply_experts_kernel": [WIDE_LOAD, WIDE_COPY, TENSOR_CORE],
    "multiply_dense_experts_kernel": [WIDE_LOAD, WIDE_COPY, TENSOR_CORE],
    "combine_experts_kernelILi8": [WIDE_LOAD, WIDE_STORE],
    "route_kernel": [],
    "flash_attention_kernel": [WIDE_COPY, r"LDSM\.16\.M88\.4", r"LDSM\.16\.MT88\.4", TENSOR_CORE],
    "expand_kernelILb1": [WIDE_LOAD, WIDE_STORE],
    "norm_kernelILi8": [WIDE_LOAD, WIDE_STORE],
    "rotate_kernelILi8": [WIDE_LOAD, WIDE_STORE],
    "combine_kernelILi8": [WIDE_LOAD, WIDE_STORE],
    "lora_shrink_kernelILi4EfLb1": [WIDE_LOAD],
    "summarize_kernel": [],
    "contenders_kernel": [],
    "adjust_kernel": [],
}
EARLY_KERNELS = (
    "(multiply_(few|vector|experts|dense_experts)|arrange_inputs|norm|rotate|flash_attention)_kernel"
)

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


class Instruction(NamedTuple):
    address: int
    text: str
    sets: int  # these two are masks of scoreboards, which count the loads in flight
    awaits: int


def instructions_of(code):
    """Each is printed with its two words, and the second has the scheduling bits."""
    found = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);\s+/\* 0x\w+ \*/\s+/\* (0x\w+) \*/", code)
    return [
        Instruction(int(address, 16), text, 1 << (int(word, 16) >> 46 & 7), int(word, 16) >> 52 & 63)
        for address, text, word in found
    ]


def main_loop(instructions):
    """The shortest that both fetches and multiplies."""
    loops = [
        [inner for inner in instructions if int(target[1], 16) <= inner.address <= branch.address]
        for branch in instructions
        if (target := re.search(r"BRA.*?(0x[0-9a-f]+)", branch.text))
    ]
    wanted = [TENSOR_CORE, r"LDG\S*\.128"]
    return min(
        (loop for loop in loops if all(any(re.search(it, i.text) for i in loop) for it in wanted)), key=len
    )


def test_few_tokens_are_multiplied_while_the_next_weights_load(listings):
    variants = [
        (name, code) for name, code in listings if "multiply_few_kernel" in name and "RegisterFeed" in name
    ]
    assert variants
    for name, code in variants:
        loop = main_loop(instructions_of(code))
        in_flight = multiplied = 0
        for instruction in loop:
            if instruction.awaits & in_flight:
                break
            in_flight |= instruction.sets if instruction.text.split(".")[0].endswith("LDG") else 0
            multiplied += bool(in_flight and re.search(TENSOR_CORE, instruction.text))
        assert multiplied >= sum("HMMA" in instruction.text for instruction in loop) / 2, name


def test_many_tokens_wait_for_a_blocks_products_together(listings):
    """When it is short of registers, the compiler waits after each one instead."""
    variants = [(name, code) for name, code in listings if "multiply_many_kernel" in name]
    assert variants
    for name, code in variants:
        assert code.count("HGMMA") >= 2 * code.count("WARPGROUP.DEPBAR"), name


def test_a_kernel_that_starts_early_writes_nothing_before_its_wait(listings):
    early = [
        (name, code) for name, code in listings if re.search(EARLY_KERNELS, name) and "EF_CUDA_SM90" in code
    ]
    if not early:
        pytest.skip("built without sm_90")
    for name, code in early:
        before, wait, _ = code.partition("ACQBULK")
        assert wait and not re.search(r"\b(STG|ST|ATOMG|RED)\b", before), name
