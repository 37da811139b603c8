#!/usr/bin/env python3
"""Loading from a cold disk, planning, idling and giving up on a rank, each against its target.

Usage: bench/cluster.py [FOLDER], where FOLDER (default: build) is on the disk to measure and has 12 GB free.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from measuring import MOLMO_72B, ROOT, SHOAL, SHOAL_RUN, TINY, evict, run, seconds_of, show

ROUNDS = 5


def read_plainly(model: Path) -> None:
    buffer = bytearray(8 << 20)
    for file in sorted(model.glob("*.safetensors")):
        with file.open("rb", buffering=0) as opened:
            while opened.readinto(buffer):
                pass


def load(model: Path, tp: int, pp: int) -> list[dict[str, Any]]:
    stats = model.parent / "stats.json"
    flags = ["--device", "cpu", "--tp", tp, "--pp", pp, "--input", os.devnull, "--rank-stats", stats]
    run(SHOAL_RUN, "-n", tp * pp, "generate", "--model", model, *flags)
    ranks: list[dict[str, Any]] = json.loads(stats.read_text())["ranks"]
    return ranks


def measure_load(label: str, model: Path, tp: int, pp: int, touched_bytes: int = 0) -> None:
    """Rounds alternate with plain reading, because a shared disk's speed drifts."""
    size = sum(file.stat().st_size for file in model.glob("*.safetensors"))
    plain, loaded, excess = [], [], []
    for _ in range(ROUNDS):
        evict(model, touched_bytes)
        plain.append(size / 1e9 / seconds_of(lambda: read_plainly(model)))
        evict(model, touched_bytes)
        ranks = load(model, tp, pp)
        loaded.append(size / 1e9 / max(rank["load_seconds"] for rank in ranks))
        excess.append(max(rank["load_disk_bytes"] / rank["planned_weight_bytes"] for rank in ranks))
    show(f"{label}: plain reading, GB/s", plain)
    show(f"{label}: cold load, GB/s", loaded)
    show(f"{label}: load / reading", [a / b for a, b in zip(loaded, plain, strict=True)], ">= 0.9")
    if (model / "shoal-split.json").exists():
        show(f"{label}: most that a rank reads / its share", excess, "<= 1.05")


@contextmanager
def idle_job() -> Iterator[tuple[subprocess.Popen[str], list[int]]]:
    """Four ranks that wait for a second request, and their process ids."""
    flags = ["--device", "cpu", "--tp", "2", "--pp", "2", "--input", "-", "--model", str(TINY)]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [str(SHOAL_RUN), "-n", "4", "generate", *flags], stdin=pipe, stdout=pipe, stderr=pipe, text=True
    ) as job:
        assert job.stdin and job.stdout
        print('{"prompt": "Hi", "max_tokens": 1}', file=job.stdin, flush=True)
        job.stdout.readline()
        [mpirun] = children_of(job.pid)
        yield job, children_of(mpirun)


def children_of(pid: int) -> list[int]:
    return [int(child) for child in subprocess.check_output(["pgrep", "-P", str(pid)]).split()]


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_failures() -> None:
    with idle_job() as (job, ranks):
        before = [cpu_seconds(pid) for pid in ranks]
        seconds = seconds_of(lambda: time.sleep(10))
        shares = [
            100 * (cpu_seconds(pid) - earlier) / seconds for pid, earlier in zip(ranks, before, strict=True)
        ]
        show("an idle rank's part of a core, %", shares, "< 5")
    for label, number in [("frozen", signal.SIGSTOP), ("killed", signal.SIGKILL)]:
        delays = []
        for victim in (0, 3):
            with idle_job() as (job, ranks):
                os.kill(ranks[victim], number)
                delays.append(seconds_of(job.wait))
        show(f"from a {label} rank to the job's end, s", delays, "< 20")


def measure_planning() -> None:
    flags = ["--device", "cuda", "--ranks", 1024, "--nodes", 128, "--memory", "24GiB", "--json"]
    times = [seconds_of(lambda: run(SHOAL, "plan", "--model", MOLMO_72B, *flags)) for _ in range(ROUNDS)]
    show("planning Molmo-72B on 1,024 ranks, s", times, "< 1")


def main() -> None:
    print("medians and ranges")
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if len(sys.argv) > 1 else ROOT / "build") as scratch:
        whole, split = Path(scratch, "whole"), Path(scratch, "split")
        # A small vocabulary keeps the proportions of the real model, whose layers are most of it.
        config = json.loads((MOLMO_72B / "config.json").read_text()) | {
            "embedding_size": 16384,
            "vocab_size": 16384,
        }
        Path(scratch, "config.json").write_text(json.dumps(config))
        run(SHOAL, "synth", "--model", scratch, "--layers", 10, "--output", whole)
        run(SHOAL, "convert", "--model", whole, "--tp", 2, "--output", split)
        for tp, pp in [(1, 1), (2, 1), (4, 1), (1, 2)]:
            measure_load(f"tp {tp}, pp {pp}", whole, tp, pp)
        for tp in (2, 4):
            measure_load(f"tp {tp}, touched memory", whole, tp, 1, touched_bytes=4 << 30)
        measure_load("pre-split, tp 2", split, 2, 1)
    measure_planning()
    measure_failures()


if __name__ == "__main__":
    main()
