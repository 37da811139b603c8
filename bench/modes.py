#!/usr/bin/env python3
"""What --reproducible costs, and what speculation gains and costs, in turns with runs without the flag.

Usage: bench/modes.py [reproducible] [speculate] [draft] [slow-link]. The last takes root, for network
namespaces.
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
LARGER_SMOLLM2 = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DRAFT_ROUNDS = 3
QUESTIONS = [
    "Explain why the sky is blue.",
    "How do I make a good cup of tea?",
    "Write a Python function that checks whether a number is prime.",
    "What were the main causes of the First World War?",
]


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
            compare(f"  {name}: decode", plain, flagged, [{"input_ids": [1], "max_tokens": steps}], "0.85")
            compare(
                f"  {name}: decode at batch 16",
                plain,
                flagged,
                16 * [{"input_ids": [1], "max_tokens": steps // 4}],
                "0.85",
            )
            compare(
                f"  {name}: prefill of 128",
                plain,
                flagged,
                [{"input_ids": list(range(128)), "max_tokens": 1}],
                "0.85",
            )


def measure_speculation(name: str, *flags: object, **launch: Any) -> None:
    """The prompts are cached, so these are the outputs' times."""
    load = partial(loaded, SMOLLM2, "--ignore-eos", *flags, **launch)
    with load() as plain, load("--speculate", 8) as flagged:
        for task, request in TASKS.items():
            compare(f"  {name}: {task}", plain, flagged, [request])
            if plain([request])[0]["token_ids"] != flagged([request])[0]["token_ids"]:
                sys.exit("the outputs differ")


def measure_draft_model() -> None:
    """No prompt is cached, so the times include both models' prefill. Each case starts the program afresh,
    since what the draft model saved in one case would pay for its attempts in the next."""
    print(f"SmolLM2-1.7B with --draft-model {SMOLLM2}, times as fast")
    noise = TASKS["no repeats"] | {"max_tokens": 48}
    questions = {text[:46]: [{"prompt": text, "max_tokens": 48}] for text in QUESTIONS}
    batch = [{"input_ids": [100 + index], "max_tokens": 12} for index in range(16)]
    cases: list[tuple[dict[str, list[dict[str, Any]]], str]] = [
        (questions, "1.5"),
        ({"temperature 1.8": [noise]}, "0.95"),
        ({"batch of 16": batch}, "0.95"),
    ]
    load = partial(loaded, LARGER_SMOLLM2, "--ignore-eos", "--no-enable-prefix-caching")
    with load() as plain:
        for tasks, target in cases:
            with load("--draft-model", SMOLLM2) as drafted:
                for label, requests in tasks.items():
                    compare_outputs_and_times(f"  {label}", plain, drafted, requests, target)


def compare_outputs_and_times(
    label: str, plain: Ask, flagged: Ask, requests: list[dict[str, Any]], target: str
) -> None:
    outputs: dict[str, list[list[int]]] = {}

    def timed(name: str, ask: Ask) -> float:
        return seconds_of(lambda: outputs.update({name: [result["token_ids"] for result in ask(requests)]}))

    runs = {"plain": partial(timed, "plain", plain), "flagged": partial(timed, "flagged", flagged)}
    seconds = take_turns(DRAFT_ROUNDS, runs)
    show(label, ratios(seconds["plain"], seconds["flagged"]), target)
    if outputs["plain"] != outputs["flagged"]:
        print("    the outputs differ, as rounding can make them without --reproducible")


def main() -> None:
    parts = sys.argv[1:] or ["reproducible", "speculate", "draft", "slow-link"]
    print("medians and ranges")
    with ExitStack() as stack:
        if "reproducible" in parts:
            measure_reproducible(Path(stack.enter_context(tempfile.TemporaryDirectory(dir=ROOT / "build"))))
        if "draft" in parts:
            measure_draft_model()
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
