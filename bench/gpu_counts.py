#!/usr/bin/env python3
"""Counts the work of one decode step under the CUDA emulation, as a Markdown table. Nothing is timed."""

import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from measuring import SHOAL, run, synthesize

# Molmo-72B's kind of layer and its vocabulary, narrow enough to emulate.
CONFIG = {
    "model_type": "qwen2",
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "vocab_size": 152064,
    "max_position_embeddings": 256,
}
SAMPLING: dict[str, dict[str, float]] = {
    "Greedy": {"temperature": 0},
    "Top-p 0.9": {"temperature": 1, "top_p": 0.9},
    "Min-p 0.05": {"temperature": 1, "min_p": 0.05},
    "Repetition penalty 1.2": {"temperature": 0, "repetition_penalty": 1.2},
}
COLUMNS = ["kernel", "wait", "upload", "download"]


def count_run(model: Path, request: Mapping[str, object]) -> Counter[str]:
    file = model.parent / "requests.jsonl"
    file.write_text(json.dumps(request))
    program = SHOAL.with_name("shoal-cuda-emulated")
    log = run(program, "generate", "--device", "cuda", "--model", model, "--input", file)
    counts: Counter[str] = Counter()
    for event in re.findall(r"emulated GPU 0: (.*)", log.split("self-check passed")[-1]):
        if graph := re.match(r"graph of (\d+) kernel", event):
            counts["kernel"] += int(graph[1])
        elif copy := re.match(r"(upload|download)\D*(\d+)", event):
            counts[copy[1]] += int(copy[2])
        else:
            counts[event.split()[0]] += 1
    return counts


def count_step(model: Path, sampling: Mapping[str, float]) -> Counter[str]:
    """What one more token adds to a run."""
    request = {"input_ids": [1, 2], "ignore_eos": True, "seed": 1, **sampling}
    return count_run(model, request | {"max_tokens": 5}) - count_run(model, request | {"max_tokens": 4})


def main() -> None:
    print("| Sampling | Kernels | Host waits | Bytes to the GPU | Bytes to the host |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(SHOAL_EMULATED_TRACE="all", XDG_CACHE_HOME=scratch)
        model = synthesize(Path(scratch), "model", CONFIG, "--quantize", "nf4")
        for name, sampling in SAMPLING.items():
            counts = count_step(model, sampling)
            print(f"| {name} |", *(f"{counts[key]:,} |" for key in COLUMNS), flush=True)


if __name__ == "__main__":
    main()
