#!/usr/bin/env python3
"""What --reproducible costs, and what --speculate gains and costs, in turns with runs without the flag.

Usage: bench/modes.py [reproducible] [speculate] [slow-link]. The last takes root, for network namespaces.
"""

import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from measuring import (
    ROOT,
    SHOAL_RUN,
    SMOLLM2,
    Ask,
    loaded,
    molmo_layers,
    ratios,
    seconds_of,
    show,
    take_turns,
)
from namespaces import shaped

ROUNDS = 7
PASSAGE = (
    "Invoice 4471, issued on 3 March by Harbour Lane Joinery. Two oak shelves of 120 cm at 86.50 each; "
    "one walnut drawer front, planed and oiled, at 142.00; four brass hinges at 7.25 each; delivery to the "
    "second floor, 35.00. Payment is due within thirty days, by transfer to the account that ends in 0938."
)
TASKS: dict[str, dict[str, Any]] = {
    "copying": {"prompt": f"Original: {PASSAGE}\nExact copy: Invoice", "raw": True, "max_tokens": 96},
    "a free answer": {"prompt": "Explain why the sky is blue.", "max_tokens": 96},
    "no repeats": {
        "prompt": "List odd words.",
        "max_tokens": 96,
        "temperature": 1.8,
        "top_k": 200,
        "seed": 1,
    },
}


def compare(label: str, plain: Ask, flagged: Ask, requests: list[dict[str, Any]], target: str = "") -> None:
    runs = {
        name: partial(seconds_of, partial(ask, requests))
        for name, ask in [("plain", plain), ("flagged", flagged)]
    }
    seconds = take_turns(ROUNDS, runs)
    show(label, ratios(seconds["plain"], seconds["flagged"]), target)


def measure_reproducible(folder: Path) -> None:
    print("with --reproducible, times as fast")
    setups: dict[str, tuple[object, int, list[object]]] = {
        "four layers": (molmo_layers(folder), 32, []),
        "four layers, tp 2": (molmo_layers(folder), 32, ["--tp", 2]),
        "SmolLM2, BF16": (SMOLLM2, 128, []),
        "SmolLM2, nf4": (SMOLLM2, 128, ["--quantize", "nf4"]),
    }
    for name, (model, steps, flags) in setups.items():
        load = partial(
            loaded, model, "--no-enable-prefix-caching", "--ignore-eos", *flags, launcher=(SHOAL_RUN,)
        )
        with load() as plain, load("--reproducible") as flagged:
            compare(f"  {name}: decode", plain, flagged, [{"input_ids": [1], "max_tokens": steps}], "0.9")
            compare(
                f"  {name}: decode at batch 16",
                plain,
                flagged,
                16 * [{"input_ids": [1], "max_tokens": steps // 4}],
            )
            compare(
                f"  {name}: prefill of 128",
                plain,
                flagged,
                [{"input_ids": list(range(128)), "max_tokens": 1}],
            )


def measure_speculation(name: str, *flags: object, **launch: Any) -> None:
    """The prompts are cached, so these are the outputs' times."""
    load = partial(loaded, SMOLLM2, "--ignore-eos", *flags, **launch)
    with load() as plain, load("--speculate", 8) as flagged:
        for task, request in TASKS.items():
            compare(f"  {name}: {task}", plain, flagged, [request])
            if plain([request])[0]["token_ids"] != flagged([request])[0]["token_ids"]:
                sys.exit("the outputs differ")


def main() -> None:
    parts = sys.argv[1:] or ["reproducible", "speculate", "slow-link"]
    print("medians and ranges")
    with ExitStack() as stack:
        if "reproducible" in parts:
            measure_reproducible(Path(stack.enter_context(tempfile.TemporaryDirectory(dir=ROOT / "build"))))
        if {"speculate", "slow-link"} & set(parts):
            print("SmolLM2 with --speculate 8, times as fast")
        if "speculate" in parts:
            measure_speculation("BF16", launcher=(SHOAL_RUN,))
            measure_speculation("nf4", "--quantize", "nf4", launcher=(SHOAL_RUN,))
        if "slow-link" in parts:
            hosts = stack.enter_context(shaped(2, "1gbit"))
            launcher = (*hosts.on("node1"), SHOAL_RUN, "--hosts", "node1,node2")
            measure_speculation(
                "BF16, tp 2 over 1 Gbit/s", "--tp", 2, launcher=launcher, environment=hosts.environment
            )


if __name__ == "__main__":
    main()
