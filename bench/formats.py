#!/usr/bin/env python3
"""Times each weight format beside nf4, and a LoRA adapter beside its base.

Usage: bench/formats.py [formats] [lora], with the tests' Python environment. It takes 6 GB of disk under
build/.
"""

import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from measuring import ROOT, SHOAL, SMOLLM2, Ask, loaded, ratios, run, seconds_of, show, synthesize, take_turns
from safetensors.torch import save_file

ROUNDS = 5
RANK = 16
# Four layers of Molmo-72B's or Qwen2.5-72B's shape.
LAYERS = {
    "model_type": "qwen2",
    "hidden_size": 8192,
    "intermediate_size": 29568,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "num_hidden_layers": 4,
    "vocab_size": 1024,
    "torch_dtype": "float16",
}
NF4 = {
    "quant_method": "bitsandbytes",
    "load_in_4bit": True,
    "bnb_4bit_quant_type": "nf4",
    "bnb_4bit_use_double_quant": True,
}


def compressed(kind: str, **weights: object) -> dict[str, Any]:
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {
        "quant_method": "compressed-tensors",
        "format": kind,
        "config_groups": groups,
        "ignore": ["lm_head"],
    }


FOUR_BITS: dict[str, dict[str, Any]] = {
    "AWQ": {"quant_method": "awq"},
    "GPTQ in activation order": {"quant_method": "gptq", "bits": 4, "desc_act": True},
    "int4 in groups of 32": compressed("pack-quantized", num_bits=4, group_size=32),
}
EIGHT_BITS: dict[str, dict[str, Any]] = {
    "GPTQ, 8 bits": {"quant_method": "gptq", "bits": 8},
    "FP8 by channel": compressed("float-quantized", num_bits=8, type="float", strategy="channel"),
    "FP8 by block": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}
FLAGS = ("--no-enable-prefix-caching", "--ignore-eos")


def workloads(steps: int) -> dict[str, list[dict[str, Any]]]:
    return {
        "decode": [{"input_ids": [1], "max_tokens": steps}],
        "decode at batch 16": 16 * [{"input_ids": [1], "max_tokens": steps // 4}],
        "prefill of 128": [{"input_ids": list(range(128)), "max_tokens": 1}],
    }


def compare(name: str, usual: Ask, other: Ask, steps: int, target: str) -> None:
    for label, requests in workloads(steps).items():
        runs = {ask: partial(seconds_of, partial(ask, requests)) for ask in (usual, other)}
        seconds = take_turns(ROUNDS, runs)
        show(f"  {name}: {label}", ratios(seconds[usual], seconds[other]), target)


def bandwidth_share(model: Path, folder: Path) -> float:
    report = folder / "bench.json"
    lengths = ("--input-len", 1, "--output-len", 12, "--batch-size", 1)
    run(SHOAL, "bench", "--model", model, "--device", "cpu", *lengths, "--output", report)
    return float(json.loads(report.read_text())["cases"][0]["bandwidth_share"])


def measure_formats(folder: Path) -> None:
    print("four layers, times as fast as in nf4")
    with loaded(synthesize(folder, "nf4", LAYERS | {"quantization_config": NF4}), *FLAGS) as nf4:
        for name, settings in (FOUR_BITS | EIGHT_BITS).items():
            model = synthesize(folder, "other", LAYERS | {"quantization_config": settings})
            with loaded(model, *FLAGS) as other:
                compare(name, nf4, other, 16, "0.9" if name in FOUR_BITS else "")
            if name in EIGHT_BITS:
                shares = [bandwidth_share(model, folder) for _ in range(3)]
                show(f"  {name}: share of the memory bandwidth", shares, "0.85")
            shutil.rmtree(model)


def random_adapter(base: object, folder: Path) -> Path:
    """On every linear layer but the head."""
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(base))
    factors = {}
    for name, module in model.named_modules():
        if name.endswith("_proj"):
            factors[f"{name}.lora_A.weight"] = 0.01 * torch.randn(RANK, module.in_features)
            factors[f"{name}.lora_B.weight"] = 0.01 * torch.randn(module.out_features, RANK)
    folder.mkdir(exist_ok=True)
    save_file(factors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"r": RANK}))
    return folder


def measure_lora(folder: Path) -> None:
    print(f"with an adapter of rank {RANK}, times as fast")
    layers = synthesize(folder, "nf4", LAYERS | {"quantization_config": NF4})
    setups: dict[str, tuple[object, int, list[str]]] = {
        "four layers, nf4": (layers, 16, []),
        "SmolLM2, BF16": (SMOLLM2, 128, []),
        "SmolLM2, nf4": (SMOLLM2, 128, ["--quantize", "nf4"]),
    }
    for name, (base, steps, flags) in setups.items():
        load = partial(loaded, base, *FLAGS, *flags)
        with load() as plain, load("--lora", random_adapter(base, folder / "adapter")) as adapted:
            compare(name, plain, adapted, steps, "0.9")


def main() -> None:
    parts = sys.argv[1:] or ["formats", "lora"]
    print("medians and ranges")
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        if "formats" in parts:
            measure_formats(Path(folder))
        if "lora" in parts:
            measure_lora(Path(folder))


if __name__ == "__main__":
    main()
