#!/usr/bin/env python3
"""Times a page through the full-size vision encoders of Qwen2.5-VL and Gemma 3, beside `transformers`.

Usage: bench/encoders.py [qwen2_5_vl] [gemma3], with the tests' Python environment. The weights are random, in
bfloat16. Both sides read and preprocess the image. Shoal also runs one narrow decoder layer.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from families import PEER_TYPES, THREADS, draw_page, time_shoal
from measuring import SHOAL, show
from PIL import Image

ROUNDS = 3
PAGE = (896, 1260)
SLOT = 5
DECODER = {"vocab_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_key_value_heads": 1}
# Those of Qwen2.5-VL-7B and Gemma 3 27B.
CONFIGS: dict[str, dict[str, Any]] = {
    "qwen2_5_vl": {
        "text_config": DECODER | {"hidden_size": 3584, "num_attention_heads": 28},
        "vision_config": {"hidden_size": 1280},
        "image_token_id": SLOT,
    },
    "gemma3": {
        "text_config": DECODER | {"hidden_size": 5376, "num_attention_heads": 1},
        "vision_config": {
            "hidden_size": 1152,
            "intermediate_size": 4304,
            "num_hidden_layers": 27,
            "num_attention_heads": 16,
            "image_size": 896,
            "patch_size": 14,
            "vision_use_head": False,
        },
        "image_token_index": SLOT,
    },
}


def make_processor(family: str) -> Any:
    if family == "gemma3":
        return transformers.Gemma3ImageProcessor(size={"height": 896, "width": 896})
    return transformers.Qwen2VLImageProcessor(size={"shortest_edge": 3136, "longest_edge": 12845056})


def time_peer(peer: Any, processor: Any, page: Path) -> tuple[float, int]:
    """The seconds, and the image's tokens."""
    start = time.perf_counter()
    inputs = processor([Image.open(page)], return_tensors="pt")
    inputs.pop("num_crops", None)
    with torch.inference_mode():
        [features] = peer.model.get_image_features(**inputs).pooler_output
    return time.perf_counter() - start, len(features)


def compare(family: str, folder: Path) -> None:
    config = transformers.AutoConfig.for_model(family, **CONFIGS[family])
    kind = transformers.AutoModelForImageTextToText
    kind.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    processor = make_processor(family)
    processor.save_pretrained(folder)
    page = draw_page(folder / "page.png", PAGE)
    peers = {name: kind.from_pretrained(folder, dtype=dtype) for name, dtype in PEER_TYPES.items()}

    ours: list[float] = []
    theirs: dict[str, list[float]] = {name: [] for name in peers}
    for _ in range(ROUNDS):
        for name, peer in peers.items():
            seconds, tokens = time_peer(peer, processor, page)
            theirs[name].append(seconds)
        request = {"input_ids": [1, *[SLOT] * tokens, 2], "images": [str(page)], "max_tokens": 1}
        ours.append(time_shoal([SHOAL, "generate", "--threads", THREADS], folder, request)[0])
        # A type that the CPU emulates is hopeless, and one run shows it.
        peers = {name: it for name, it in peers.items() if theirs[name][0] < 1.5 * theirs["float32"][0]}
    print(f"{family}: {tokens} tokens, {THREADS} threads")
    show("  Shoal, s", ours)
    for name, times in theirs.items():
        show(f"  transformers in {name}, s", times)
        show("    speed-up", [peer / own for peer, own in zip(times, ours, strict=False)], "1.4")


def main() -> None:
    torch.set_num_threads(THREADS)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for family in sys.argv[1:] or CONFIGS:
        with tempfile.TemporaryDirectory(prefix="encoders-") as scratch:
            compare(family, Path(scratch))


if __name__ == "__main__":
    main()
