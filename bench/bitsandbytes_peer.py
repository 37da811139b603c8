#!/usr/bin/env python3
"""Times the nf4 matrix multiplication of bitsandbytes on a GPU, as gpu-kernel-bench times that of Shoal."""

from __future__ import annotations

import argparse
import copy
import importlib
import importlib.util
import math
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Outputs and inputs of Molmo-72B's matrices.
SHAPES = {
    "q, k and v": (10240, 8192),
    "output": (8192, 8192),
    "up and gate": (59136, 8192),
    "down": (8192, 29568),
}
TOKENS = [1, 2, 16, 32, 64, 65, 256, 2048]
# Copies of a matrix take turns until they are this large together, so that none stays in the L2 cache.
COLD_BYTES = 512 << 20
TURNS = 32
ROUNDS = 7
REHEARSAL_DIVISOR = 64
ROW = "{:<24}{:>7}{:>10}{:>8}{:>9}{:>10}{:>18}"


class Peer:
    """PyTorch is imported late, because its absence is no error."""

    def __init__(self, rehearses: bool) -> None:
        self.torch = importlib.import_module("torch")
        self.bitsandbytes = importlib.import_module("bitsandbytes")
        self.rehearses = rehearses
        self.device = "cpu" if rehearses else "cuda"

    def description(self) -> str:
        place = "a CPU" if self.rehearses else self.torch.cuda.get_device_name()
        return f"bitsandbytes {self.bitsandbytes.__version__}, PyTorch {self.torch.__version__}, {place}"

    def random(self, rows: int, columns: int) -> Any:
        return self.torch.randn(rows, columns, dtype=self.torch.bfloat16, device=self.device)

    def cold_copies(self, outputs: int, inputs: int) -> tuple[list[Any], int]:
        """Pairs of codes and their scales, and the bytes of one pair."""
        codes, state = self.bitsandbytes.functional.quantize_4bit(
            self.random(outputs, inputs), blocksize=64, compress_statistics=True, quant_type="nf4"
        )
        size = codes.nbytes + state.absmax.nbytes + state.state2.absmax.nbytes
        copies = []
        for _ in range(2 if self.rehearses else math.ceil(COLD_BYTES / size)):
            own_state = copy.copy(state)
            own_state.absmax = state.absmax.clone()
            copies.append((codes.clone(), own_state))
        return copies, size

    def seconds_per_product(self, copies: list[Any], activations: Any) -> float:
        def multiply_in_turns() -> None:
            for turn in range(len(copies) if self.rehearses else TURNS):
                codes, state = copies[turn % len(copies)]
                self.bitsandbytes.matmul_4bit(activations, codes.t(), quant_state=state)

        multiply_in_turns()  # Libraries may not set themselves up during a capture.
        if self.rehearses:
            return math.nan
        graph = self.torch.cuda.CUDAGraph()
        with self.torch.cuda.graph(graph):
            multiply_in_turns()
        graph.replay()
        return statistics.median(self.seconds_of(graph.replay) for _ in range(ROUNDS)) / TURNS

    def seconds_of(self, launch: Callable[[], None]) -> float:
        self.torch.cuda.synchronize()
        start = time.perf_counter()
        launch()
        self.torch.cuda.synchronize()
        return time.perf_counter() - start


def why_not(rehearses: bool) -> str | None:
    for package in ("bitsandbytes", "torch"):
        if importlib.util.find_spec(package) is None:
            return f"{package} is not installed"
    if not rehearses and not importlib.import_module("torch").cuda.is_available():
        return "PyTorch finds no GPU"
    return None


def shoal_microseconds(table: str) -> dict[tuple[str, int], float]:
    """By matrix and token count, from the output of gpu-kernel-bench."""
    rows = re.findall(rf"^({'|'.join(SHAPES)}) +(\d+) +([\d.]+) ", table, re.MULTILINE)
    return {(name, int(tokens)): float(microseconds) for name, tokens, microseconds in rows}


def figure(value: float, decimals: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{decimals}f}"


def row(name: str, tokens: int, seconds: float, size: int, ours: float) -> str:
    """`size` is the matrix's bytes, and `ours` is Shoal's time in microseconds."""
    operations = 2 * tokens * math.prod(SHAPES[name])
    rates = figure(size / seconds / 1e9, 0), figure(operations / seconds / 1e12, 1)
    theirs = seconds * 1e6
    return ROW.format(name, tokens, figure(theirs, 1), *rates, figure(ours, 1), figure(theirs / ours, 2))


def print_table(peer: Peer, ours: dict[tuple[str, int], float]) -> None:
    print(f"{peer.description()}; times are in microseconds, inside a CUDA graph\n")
    print(ROW.format("nf4 matrix", "tokens", "time", "GB/s", "TFLOP/s", "Shoal", "Shoal's speed-up"))
    for name, shape in SHAPES.items():
        # A rehearsal keeps rows of whole blocks, which bitsandbytes needs on a CPU.
        outputs, inputs = (
            64 * (size // 64 // REHEARSAL_DIVISOR) if peer.rehearses else size for size in shape
        )
        copies, size = peer.cold_copies(outputs, inputs)
        for tokens in TOKENS:
            seconds = peer.seconds_per_product(copies, peer.random(tokens, inputs))
            print(row(name, tokens, seconds, size, ours.get((name, tokens), math.nan)))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Example: bench/bitsandbytes_peer.py --beside gpu-check/logs/kernels.log"
    )
    parser.add_argument("--beside", type=Path, help="the output of gpu-kernel-bench, if that file exists")
    parser.add_argument("--rehearse", action="store_true", help="run small on the CPU, and measure nothing")
    arguments = parser.parse_args()
    if reason := why_not(arguments.rehearse):
        print(f"not timed: {reason}")
        return
    table = arguments.beside.read_text() if arguments.beside and arguments.beside.exists() else ""
    peer = Peer(arguments.rehearse)
    with peer.torch.inference_mode():
        print_table(peer, shoal_microseconds(table))


if __name__ == "__main__":
    main()
