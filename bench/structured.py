#!/usr/bin/env python3
"""What structured output costs: the rate of a constrained batch of 16, divided by that of a free one.

Usage: bench/structured.py [FLAG...], with further flags of `shoal generate` such as --quantize nf4.
It needs two idle cores.
"""

import sys
from functools import partial
from typing import Any

from measuring import SHOAL_RUN, Ask, loaded, ratios, seconds_of, show, take_turns

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
BATCH = 16
TOKENS = 64
ROUNDS = 5


def people(text: dict[str, Any]) -> dict[str, Any]:
    """Too many to end within the tokens, so that every output is as long."""
    fields = {"name": text, "age": {"type": "integer"}, "job": text, "mood": {"enum": ["glad", "sad"]}}
    person = {"type": "object", "properties": fields, "required": list(fields)}
    return {"json": {"type": "array", "items": person, "minItems": 20}}


CONSTRAINTS: dict[str, dict[str, Any]] = {
    "a schema": people({"type": "string"}),
    "a schema with maxLength": people({"type": "string", "maxLength": 40}),
    "a schema with a pattern": people({"type": "string", "pattern": "^[A-Z][a-z ]+$"}),
    "a regex": {"regex": r"([A-Z][a-z]+ is \d{1,2} and likes [^.]+\.\n){20}"},
}


def rate_of(ask: Ask, keys: dict[str, Any]) -> float:
    requests = [
        {"prompt": f"List twenty people of town {i}.", "max_tokens": TOKENS} | keys for i in range(BATCH)
    ]

    def generate() -> None:
        assert all(len(result["token_ids"]) == TOKENS for result in ask(requests))

    return BATCH * TOKENS / seconds_of(generate)


def measure(title: str, ranks: int, sampling: dict[str, Any]) -> None:
    cases: dict[str, dict[str, Any]] = {
        name: {"structured_outputs": it} for name, it in CONSTRAINTS.items()
    } | {"free": {}}
    with loaded(
        MODEL, "--tp", ranks, "--ignore-eos", *sys.argv[1:], launcher=(SHOAL_RUN, "-n", ranks)
    ) as ask:
        rates = take_turns(
            ROUNDS, {name: partial(rate_of, ask, keys | sampling) for name, keys in cases.items()}
        )
    print(title)
    free = rates.pop("free")
    show("  free, tokens/s", free)
    for name, theirs in rates.items():
        show(f"  {name}, part of that", ratios(theirs, free), "0.9")


if __name__ == "__main__":
    measure("greedy, one rank", 1, {})
    measure("sampled with top_p 0.9, tp 2", 2, {"temperature": 0.7, "top_p": 0.9, "seed": 1})
