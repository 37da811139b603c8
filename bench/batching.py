#!/usr/bin/env python3
"""Stages, replicas, default limits, the prefix cache and long evaluations, each against its target.

Usage: bench/batching.py [layouts] [defaults] [prefix] [items].
It needs two idle cores and 3.1 GB under build/, and `items` needs GNU time.
"""

import json
import pydoc_data.topics
import random
import re
import shutil
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from measuring import ROOT, SHOAL, SHOAL_RUN, molmo_layers, ratios, run, seconds_of, show, synthesize

ROUNDS = 3
IMAGES = ROOT / "tests/data/molmo/images"
LAYOUTS = {"one rank": (1, 1), "two stages": (2, 1), "two replicas": (1, 2)}


def write_items(folder: Path, items: list[dict[str, Any]]) -> Path:
    (folder / "data.jsonl").write_text("".join(json.dumps(item) + "\n" for item in items))
    shutil.rmtree(folder / "out", ignore_errors=True)
    return folder / "data.jsonl"


def measure_layouts(folder: Path, prompt_tokens: int, output_tokens: int) -> None:
    dice = random.Random(0)
    items = [{"input_ids": [dice.randrange(1000) for _ in range(prompt_tokens)]} for _ in range(32)]
    flags = ["--model", molmo_layers(folder), "--input", write_items(folder, items), "--device", "cpu"]
    flags += ["--threads", 1, "--tp", 1, "--max-tokens", output_tokens, "--ignore-eos"]
    seconds: dict[str, list[float]] = {name: [] for name in LAYOUTS}
    for _ in range(ROUNDS):
        for name, (pp, dp) in LAYOUTS.items():
            log = run(SHOAL_RUN, "-n", pp * dp, "generate", *flags, "--pp", pp, "--dp", dp)
            seconds[name] += map(float, re.findall(r"requests in (\S+) s", log))
    print(f"32 requests of {prompt_tokens} + {output_tokens} tokens, a thread per rank")
    alone = seconds.pop("one rank")
    show("  one rank, s", alone)
    for name, theirs in seconds.items():
        show(f"  {name}, times as fast", [one / two for one, two in zip(alone, theirs, strict=True)], "1.7")


def measure_defaults(folder: Path) -> None:
    """Each item has a passage of its own, so the prefix cache saves only the system prompt."""
    words = " ".join(pydoc_data.topics.topics.values()).split()
    items = [{"prompt": "Explain this: " + " ".join(words[i * 300 :][: 8 + i % 16])} for i in range(128)]
    flags = ["--model", "HuggingFaceTB/SmolLM2-360M-Instruct", "--device", "cpu", "--max-tokens", 32]

    def evaluate(*limits: object) -> float:
        data = write_items(folder, items)
        return seconds_of(
            partial(run, SHOAL, "eval", *flags, *limits, "--data", data, "--output", folder / "out")
        )

    settings = {"defaults": partial(evaluate)} | {
        f"{sequences} sequences, steps of {tokens}": partial(
            evaluate, "--max-num-seqs", sequences, "--max-num-batched-tokens", tokens
        )
        for sequences, tokens in [(16, 256), (32, 128), (64, 512), (128, 256), (128, 1024)]
    }
    rounds = [{name: measure() for name, measure in settings.items()} for _ in range(ROUNDS)]
    seconds = {name: [times[name] for times in rounds] for name in settings}
    print(f"eval of {len(items)} items on SmolLM2-360M")
    for name, times in seconds.items():
        show(f"  {name}, s", times)
    best = min(seconds.values(), key=statistics.median)
    show("  the defaults' rate / the best setting's", ratios(best, seconds["defaults"]), "0.9")


def measure_prefix(folder: Path) -> None:
    """Another image comes between, so that the first stage no longer holds the repeated one."""
    asked = [("large", "Point to the door."), ("wide", "Hi."), ("large", "Point to the cat.")]
    items = [{"prompt": prompt, "image": str(IMAGES / f"{name}.png")} for name, prompt in asked]
    flags = ["--model", molmo_layers(folder), "--device", "cpu", "--max-num-seqs", 1, "--max-tokens", 1]
    times = []
    for _ in range(ROUNDS):
        run(SHOAL, "eval", *flags, "--data", write_items(folder, items), "--output", folder / "out")
        records = (folder / "out/journal.jsonl").read_text().split("\n")[1:-1]
        times.append([json.loads(record)["data"]["first_token_seconds"] for record in records])
    show("first token for a new image, s", [first for first, _, _ in times])
    show("for the same with another question, s", [again for _, _, again in times])
    show("times as fast", [first / again for first, _, again in times], "5")


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # resident, at the peak

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s and {self.megabytes:.0f} MB"


def cost_of(*words: object) -> Cost:
    """Through GNU time, since a child of this process would inherit its peak."""
    seconds, kibibytes = run("/usr/bin/time", "--format=%e %M", SHOAL, *words).split()[-2:]
    return Cost(float(seconds), int(kibibytes) * 1024 / 1e6)


def measure_items(folder: Path) -> None:
    """The model is as small as can be, so that all else shows."""
    tiny = json.loads((ROOT / "tests/data/molmo/model/config.json").read_text())
    encoder = {
        "image_emb_dim": 16,
        "image_num_heads": 1,
        "image_num_key_value_heads": 1,
        "image_head_dim": 16,
    }
    tiny["vision_config"] |= encoder | {"image_mlp_dim": 16}
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1}
    model = synthesize(folder, "tiny", tiny | sizes, "--layers", 1)
    shutil.copy(ROOT / "tests/data/molmo/model/preprocessor_config.json", model)
    flags = ["--model", model, "--device", "cpu", "--threads", 1, "--max-crops", 1, "--max-tokens", 2]
    flags += ["--metric", "anls"]
    costs = []
    for count in (50_000, 500_000):
        shutil.rmtree(folder / "images", ignore_errors=True)
        (folder / "images").mkdir()
        image = (IMAGES / "tall.png").read_bytes()
        for index in range(count // 10):  # bytes after a PNG's end make it another image to the cache
            (folder / f"images/{index}.png").write_bytes(image + str(index).encode())
        items = [
            {"prompt": f"Is {i} here?", "image": f"images/{i // 10}.png", "answer": "no"}
            for i in range(count)
        ]
        data = write_items(folder, items)
        out = folder / f"out-{count}"
        evaluate = ["eval", *flags, "--data", data, "--output", out]
        cost = cost_of(*evaluate)
        again = cost_of(*evaluate)
        compared = cost_of("compare", out, out, "--output", folder / "compare.html")
        page = (out / "report.html").stat().st_size / 1e6
        print(f"{count} items: {cost}, for a report of {page:.1f} MB")
        print(f"  the same command again, {again}; compare, {compared}")
        costs.append(cost)
    show("time for ten times the items", [costs[1].seconds / costs[0].seconds], "10")
    show("more memory for each item, bytes", [(costs[1].megabytes - costs[0].megabytes) / 0.45], "100")


def main() -> None:
    parts = sys.argv[1:] or ["layouts", "defaults", "prefix", "items"]
    print("medians and ranges")
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as scratch:
        if "layouts" in parts:
            measure_layouts(Path(scratch), prompt_tokens=4, output_tokens=24)
            measure_layouts(Path(scratch), prompt_tokens=24, output_tokens=8)
        if "defaults" in parts:
            measure_defaults(Path(scratch))
        if "prefix" in parts:
            measure_prefix(Path(scratch))
        if "items" in parts:
            measure_items(Path(scratch))


if __name__ == "__main__":
    main()
