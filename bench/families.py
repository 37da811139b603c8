#!/usr/bin/env python3
"""Times PaddleOCR-VL and Qwen3.5-2B beside `transformers`, and PaddleOCR-VL and CogWAM on two ranks.

Usage: bench/families.py [paddleocr-vl] [qwen3_5] [two-ranks], with the tests' Python environment. The models
are full-size with random weights, and take up to 9 GB in the temporary folder and 20 GB of memory.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from measuring import ROOT, SHOAL, SHOAL_RUN, run, show
from PIL import Image, ImageDraw

ROUNDS = 3
THREADS = len(os.sched_getaffinity(0))
FULL_SIZE = ROOT / "tests/data/full-size"
PEER_TYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
PROCESSORS = {"paddleocr-vl": "PaddleOCRVLImageProcessorPil", "qwen3_5": "Qwen2VLImageProcessorPil"}


@dataclass
class Load:
    name: str
    image: tuple[int, int] | None
    prompt: str
    output_tokens: int


PAGE = Load("a page, 256 tokens", (1240, 1754), "OCR:", 256)
LOADS = {
    "paddleocr-vl": [Load("a paragraph, 64 tokens", (620, 250), "OCR:", 64), PAGE],
    "qwen3_5": [
        Load("512 tokens of text, 64 tokens", None, "x" * 495, 64),
        Load("640 x 480 pixels, 64 tokens", (640, 480), "Describe it.", 64),
    ],
}


def draw_page(file: Path, size: tuple[int, int]) -> Path:
    page = Image.new("RGB", size, "white")
    for top in range(20, size[1], 30):
        ImageDraw.Draw(page).text((20, top), f"Line {top}: the quick brown fox. " * 4, "black", font_size=18)
    page.save(file)
    return file


def synthesize(family: str, folder: Path) -> Path:
    run(SHOAL, "synth", "--model", FULL_SIZE / family, "--output", folder / family)
    return folder / family


def time_shoal(launch: list[object], model: Path, request: dict[str, Any]) -> tuple[float, dict[str, Any]]:
    """From the request to its result, without the load."""
    words = [str(word) for word in [*launch, "--model", model, "--device", "cpu", "--input", "-"]]
    done = subprocess.run(words, input=json.dumps(request), capture_output=True, text=True)
    seconds = re.search(r"1 request in ([\d.]+) s", done.stderr)
    if not seconds:
        sys.exit(done.stderr)
    return float(seconds[1]), json.loads(done.stdout)


def request_of(load: Load, folder: Path) -> dict[str, Any]:
    images = [str(draw_page(folder / "page.png", load.image))] if load.image else []
    options = {
        "max_tokens": load.output_tokens,
        "temperature": 0,
        "ignore_eos": True,
        "return_prompt_ids": True,
    }
    return {"prompt": load.prompt, "images": images, **options}


def time_peer(
    peer: Any, processor: Any, request: dict[str, Any], prompt_ids: list[int]
) -> tuple[float, list[int]]:
    start = time.perf_counter()
    ids = torch.tensor([prompt_ids])
    inputs = {"input_ids": ids, "mm_token_type_ids": (ids == peer.config.image_token_id).int()}
    if request["images"]:
        inputs |= processor([Image.open(file) for file in request["images"]], return_tensors="pt")
    count = request["max_tokens"]
    output = peer.generate(
        **inputs, max_new_tokens=count, min_new_tokens=count, do_sample=False, use_cache=True
    )
    return time.perf_counter() - start, output[0, len(prompt_ids) :].tolist()


def compare(family: str, folder: Path) -> None:
    model = synthesize(family, folder)
    processor = getattr(transformers, PROCESSORS[family]).from_pretrained(model)
    load_peer = transformers.AutoModelForImageTextToText.from_pretrained
    peers = {name: load_peer(model, dtype=dtype) for name, dtype in PEER_TYPES.items()}
    for load in LOADS[family]:
        request = request_of(load, folder)
        ours: list[float] = []
        theirs: dict[str, list[float]] = {name: [] for name in peers}
        for _ in range(ROUNDS):
            seconds, result = time_shoal([SHOAL, "generate", "--threads", THREADS], model, request)
            ours.append(seconds)
            for name, peer in peers.items():
                seconds, ids = time_peer(peer, processor, request, result["prompt_token_ids"])
                theirs[name].append(seconds)
                if name == "float32" and ids[0] != result["token_ids"][0]:
                    print("  the first tokens differ")
            # A type that the CPU emulates is hopeless, and one run shows it.
            best = min(times[0] for times in theirs.values())
            peers = {name: peer for name, peer in peers.items() if theirs[name][0] < 1.5 * best}
        print(f"{family}: {load.name}")
        show("  Shoal, s", ours)
        for name, times in theirs.items():
            show(f"  transformers in {name}, s", times)
        faster = min(theirs.values(), key=min)
        show(
            "  speed-up over the faster", [peer / own for peer, own in zip(faster, ours, strict=False)], "1.5"
        )
    shutil.rmtree(model)


def measure_two_ranks(folder: Path) -> None:
    def launch(command: str, layout: str) -> list[object]:
        return [SHOAL_RUN, "-n", 2, command, layout, 2]

    model = synthesize("paddleocr-vl", folder)
    show(
        "PaddleOCR-VL, --tp 2: s per page",
        [time_shoal(launch("generate", "--tp"), model, request_of(PAGE, folder))[0]],
    )
    shutil.rmtree(model)

    model = synthesize("cogwam", folder)
    cameras = [str(draw_page(folder / "camera.png", (640, 480)))] * 3
    request: dict[str, Any] = {"instruction": "Stack the cups.", "images": cameras, "state": [0] * 14}
    request |= {"cached_current_subtask": "Wait.", "num_steps": 10}
    for layout in ("--tp", "--pp"):
        seconds, result = time_shoal(launch("act", layout), model, request)
        show(f"CogWAM, {layout} 2, {result['usage']['prompt_tokens']} prompt tokens: s per chunk", [seconds])


def main() -> None:
    torch.set_num_threads(THREADS)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory(prefix="families-") as scratch:
        for part in sys.argv[1:] or [*LOADS, "two-ranks"]:
            if part == "two-ranks":
                measure_two_ranks(Path(scratch))
            else:
                compare(part, Path(scratch))


if __name__ == "__main__":
    main()
