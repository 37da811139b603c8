#!/usr/bin/env python3
"""Molmo-72B in nf4 with random weights answers an image prompt on four CPU ranks, paging if memory is short.

Usage: bench/full_size.py [--experts] [FOLDER [FLAG...]]. FOLDER (default: build) needs 45 GB free, and gets
them back. The flags go to `shoal generate`, as in --tp 4. --experts takes Qwen3-30B-A3B and a text prompt.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from measuring import MOLMO_72B, ROOT, evict, qwen_experts

NEEDED_BYTES = 45e9
COLUMNS = {
    "weights": "planned_weight_bytes",
    "of them mapped": "planned_mapped_bytes",
    "plan in all": "planned_total_bytes",
    "read to load": "load_disk_bytes",
    "read in all": "disk_bytes",
    "peak resident": "peak_resident_bytes",
    "anonymous": "anonymous_bytes",
}


def run(*words: object) -> None:
    if status := subprocess.run([str(word) for word in words]).returncode:
        sys.exit(status)


def read_index(model: Path) -> Any:
    return json.loads((model / "model.safetensors.index.json").read_text())


def show_ranks(stats: Any) -> None:
    print(
        f"tp {stats['tp']}, pp {stats['pp']}; GB",
        "rank" + "".join(f"{name:>16}" for name in COLUMNS),
        sep="\n",
    )
    for rank in stats["ranks"]:
        print(f"{rank['rank']:<4}" + "".join(f"{rank[key] / 1e9:16.2f}" for key in COLUMNS.values()))


def write_molmo(model: Path) -> Path:
    run(ROOT / "build/bin/shoal", "synth", "--model", MOLMO_72B, "--output", model)
    if read_index(model)["weight_map"].keys() != read_index(MOLMO_72B)["weight_map"].keys():
        sys.exit("the tensors' names are not those of the real index")
    return model


def main() -> None:
    has_experts = sys.argv[1:2] == ["--experts"]
    words = sys.argv[1 + has_experts :]
    folder = Path(words[0]) if words else ROOT / "build"
    if (free := shutil.disk_usage(folder).free) < NEEDED_BYTES:
        sys.exit(f"{folder}: has {free / 1e9:.0f} GB free, and {NEEDED_BYTES / 1e9:.0f} are needed")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))  # so that the files are deleted

    with tempfile.TemporaryDirectory(prefix="full-size-", dir=folder) as name:
        scratch = Path(name)
        model = qwen_experts(scratch, 48, 151936) if has_experts else write_molmo(scratch / "model")
        index = read_index(model)
        print(
            f"{len(index['weight_map'])} tensors, {index['metadata']['total_size'] / 1e9:.2f} GB", flush=True
        )
        os.sync()  # unwritten pages cannot be evicted
        evict(model)

        request = ["--raw"] if has_experts else ["--image", ROOT / "tests/data/molmo/images/wide.png"]
        request += [
            "--prompt",
            "Point to the door.",
            "--max-tokens",
            "4",
            "--ignore-eos",
            "--temperature",
            "0",
            "--top-logprobs",
            "1",
        ]
        stats = scratch / "stats.json"
        engine = ["--model", model, "--device", "cpu", "--allow-paging", "--rank-stats", stats]
        run(ROOT / "launcher/shoal-run", "-n", 4, "generate", *engine, *request, *words[1:])
        show_ranks(json.loads(stats.read_text()))


if __name__ == "__main__":
    main()
