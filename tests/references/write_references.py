"""Writes tiny random checkpoints for gpu-check.sh, and what transformers and bitsandbytes compute with them.

They cover the model types and weight formats that have no reference in tests/data, in the same layout.
"""

import argparse
import itertools
import json
import random
import re
import sys
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
import transformers
from PIL import Image

sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))
import vision_language  # noqa: E402
from originals import logprobs_of, quantize_in_place, save, spread_of, with_linear_experts  # noqa: E402

IMAGE_TOKEN = 300
TOKENS_PER_TILE = 4
TEXT = {
    "vocab_size": IMAGE_TOKEN + 1,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 256,
}
# Floats that no other checkpoint repeats do not compress, so their models are narrower.
NARROW = TEXT | {"hidden_size": 64, "intermediate_size": 96, "head_dim": 16}
QWEN_TOKENS = {"image_token_id": IMAGE_TOKEN, "vision_start_token_id": 298, "vision_end_token_id": 299}
WINDOW = {"sliding_window": 9}
LINEAR_ATTENTION = NARROW | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]},
}
EXPERTS = NARROW | {"intermediate_size": 64, "num_experts_per_tok": 2}
LOCAL_EXPERTS = EXPERTS | {"num_local_experts": 4}
QWEN_EXPERTS = EXPERTS | {
    "num_experts": 4,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 32,
}
# The long prompt takes the second factors.
LONG_ROPE = {
    "original_max_position_embeddings": 64,
    "rope_parameters": {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [3.0] * 8},
    "pad_token_id": 0,
    "eos_token_id": 2,
}
GRANITE = {
    "embedding_multiplier": 4.0,
    "residual_multiplier": 0.5,
    "attention_multiplier": 0.2,
    "logits_scaling": 1.5,
}
GLM_EXPERTS = EXPERTS | {"n_routed_experts": 4, "moe_intermediate_size": 64, "n_group": 2}
UNUSED_ENCODER = {
    "depth": 1,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_heads": 1,
    "out_hidden_size": 64,
    "num_position_embeddings": 4,
}
VISION = {
    "text_config": TEXT | {"model_type": "llama", "pad_token_id": 0},
    "vision_config": {
        "hidden_size": 48,
        "intermediate_size": 100,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "image_size": 28,
        "patch_size": 7,
    },
    "scale_factor": 2,
    "image_token_id": IMAGE_TOKEN,
    "pad_token_id": 0,
}
# Prompt and output lengths. The batch shrinks to one request, which takes other kernels than a larger batch.
CASES = {"long": (70, 3), "middle": (29, 5), "short": (2, 10)}
# Prompts are chosen so that the best token leads by this much. Rounding then seldom changes the output.
MIN_MARGIN = 0.05


@dataclass(frozen=True)
class Reference:
    model_type: str
    config: dict
    dtype: torch.dtype = torch.bfloat16
    stored_as: dict = field(default_factory=dict)  # the arguments of quantize_in_place
    quantize_at_load: str | None = None
    processor: str | None = None  # its name in vision_language.py
    is_opengvlabs: bool = False


def four_bits(quant_type, block_size, nested):
    return {"quant_type": quant_type, "block_size": block_size, "nested": nested}


# Each costs the check two starts of Shoal, so most pair a model type with a format. With the stored Molmo
# (nf4, nested) and CogVLM (fp4, not nested), both 4-bit types occur with and without nested scales.
REFERENCES = {
    "llama-f32": Reference("llama", NARROW, torch.float32),
    "mistral-f16": Reference("mistral", NARROW | WINDOW, torch.float16),
    "qwen3_5_text-bf16": Reference("qwen3_5_text", LINEAR_ATTENTION),
    "smolvlm-bf16": Reference("smolvlm", VISION | {"tie_word_embeddings": True}),
    "idefics3-bf16": Reference("idefics3", VISION),
    "qwen3-nf4-block64": Reference("qwen3", TEXT, stored_as=four_bits("nf4", 64, nested=False)),
    "llama-nf4-nested-block32": Reference("llama", TEXT, stored_as=four_bits("nf4", 32, nested=True)),
    "qwen2-fp4-nested-block128": Reference("qwen2", TEXT, stored_as=four_bits("fp4", 128, nested=True)),
    "llama-fp4-block4096": Reference("llama", TEXT, stored_as=four_bits("fp4", 4096, nested=False)),
    "ministral-nf4-at-load": Reference("ministral", TEXT | WINDOW, quantize_at_load="nf4"),
    "qwen2-fp4-at-load": Reference("qwen2", TEXT, quantize_at_load="fp4"),
    "phi3-bf16": Reference("phi3", NARROW | LONG_ROPE),
    "granite-bf16": Reference("granite", NARROW | GRANITE),
    "granitemoe-bf16": Reference("granitemoe", LOCAL_EXPERTS | GRANITE),
    "mixtral-bf16": Reference("mixtral", LOCAL_EXPERTS),
    "gpt_oss-bf16": Reference(
        "gpt_oss", LOCAL_EXPERTS | WINDOW | {"rope_parameters": {"rope_type": "default"}}
    ),
    "qwen2_moe-bf16": Reference("qwen2_moe", QWEN_EXPERTS),
    "qwen3_moe-nf4-nested": Reference("qwen3_moe", QWEN_EXPERTS, stored_as=four_bits("nf4", 64, nested=True)),
    "glm4_moe-nf4-at-load": Reference("glm4_moe", GLM_EXPERTS, quantize_at_load="nf4"),
    "qwen3_5_moe_text-bf16": Reference("qwen3_5_moe_text", LINEAR_ATTENTION | QWEN_EXPERTS),
    "qwen3_5_moe-bf16": Reference(
        "qwen3_5_moe",
        {"text_config": LINEAR_ATTENTION | QWEN_EXPERTS, "vision_config": UNUSED_ENCODER, **QWEN_TOKENS},
    ),
}


def narrowed(name):
    """A model of the tests, at the least sizes, since the bundle has little room."""
    config = vision_language.CONFIGS[name]
    text = config["text_config"] | {key: value for key, value in NARROW.items() if key != "vocab_size"}
    text |= {"num_experts": 4, "moe_intermediate_size": 64} if "num_experts" in text else {}
    if "mrope_section" in text.get("rope_parameters", {}):
        text["rope_parameters"] = text["rope_parameters"] | {"mrope_section": [4, 2, 2]}
    narrower = {72: 24, 150: 32, 200: 32, 128: 64, 192: 64, 20: 8}
    parts = {
        part: {key: narrower.get(it, it) if isinstance(it, int) else it for key, it in config[part].items()}
        for part in ("vision_config", "adapter_config")
        if part in config
    }
    return Reference(name.split("-")[0], config | parts | {"text_config": text}, processor=name)


REFERENCES |= {
    f"{name}-bf16": narrowed(name)
    for name in (
        "qwen2_vl",
        "qwen2_5_vl",
        "qwen3_vl",
        "qwen3_vl_moe",
        "gemma3",
        "mistral3",
        "internvl",
        "molmo2-olmo",
    )
}
REFERENCES["internvl_chat-bf16"] = replace(narrowed("internvl-6b"), is_opengvlabs=True)


def has_images(reference):
    return reference.processor or reference.model_type in ("smolvlm", "idefics3")


def random_model(reference):
    """Weights depend only on their names, so the checkpoints repeat each other and compress well together."""
    config = transformers.AutoConfig.for_model(
        reference.model_type, **json.loads(json.dumps(reference.config))
    )
    kind = (
        transformers.AutoModelForImageTextToText
        if "vision_config" in reference.config
        else transformers.AutoModelForCausalLM
    )
    torch.manual_seed(1)
    model = kind.from_config(config, attn_implementation="eager")
    for name, weight in model.named_parameters():
        torch.manual_seed(zlib.crc32(re.sub("(text|language)_model.", "", name).encode()))
        noise = torch.randn_like(weight)
        # transformers starts biases at 0 and norms at 1, which would hide their misuse.
        if ".experts." in name:
            # They are much alike, so that it matters little if rounding sends a token to another.
            noise = noise[:1] + 0.15 * noise
        weight.data = noise * spread_of(name, weight) if weight.ndim > 1 else weight.data + 0.3 * noise
    return model.eval()


def write_checkpoint(reference, model, folder):
    """Leaves in `model` the values that Shoal must compute with."""
    save(model, folder / "model", reference.dtype)
    if reference.stored_as or reference.quantize_at_load:
        with_linear_experts(model)
    if reference.stored_as:
        file = folder / "model/model.safetensors"
        tensors = safetensors.torch.load(file.read_bytes()) | quantize_in_place(model, **reference.stored_as)
        safetensors.torch.save_file(tensors, file)
    if reference.quantize_at_load:
        quantize_in_place(model, reference.quantize_at_load)
        (folder / "flags").write_text(f"--quantize\n{reference.quantize_at_load}\n")


def write_processor(reference, folder):
    processor = vision_language.make_processor(reference.processor)
    processor.save_pretrained(folder)
    return (
        vision_language.convert_to_opengvlabs(folder, reference.config)
        if reference.is_opengvlabs
        else processor
    )


def write_image(reference, folder):
    """Returns its tokens, and the model's other inputs for it."""
    image = Image.fromarray(np.random.default_rng(1).integers(0, 256, (23, 61, 3), np.uint8))
    image.save(folder / "image.png")
    if reference.processor:
        request = vision_language.conversation([str(folder / "image.png")])
        return vision_language.inputs_for(write_processor(reference, folder / "model"), request)
    processor = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 80}, max_image_size={"longest_edge": VISION["vision_config"]["image_size"]}
    )
    processor.save_pretrained(folder / "model")
    (folder / "model/processor_config.json").write_text(json.dumps({"image_seq_len": TOKENS_PER_TILE}))
    pixels = processor([[image]], return_tensors="pt")["pixel_values"]
    return [IMAGE_TOKEN] * (pixels.shape[1] * TOKENS_PER_TILE), {"pixel_values": pixels}


def greedy_run(model, prompt, steps, inputs):
    """The tokens and their rows of log-probabilities, or None if some choice is close."""
    tokens, rows = [], []
    for _ in range(steps):
        row = logprobs_of(model, prompt + tokens, **vision_language.padded(inputs, len(prompt + tokens)))[-1]
        second, best = np.argsort(row)[-2:]
        if row[best] - row[second] < MIN_MARGIN or (inputs and best >= len(vision_language.ALPHABET)):
            return None
        tokens.append(int(best))
        rows.append(row)
    return tokens, np.float32(rows)


def clear_case(model, length, steps, image_ids, inputs):
    for seed in itertools.count(1000 * length):
        # The tokens of images come after the alphabet.
        prompt = image_ids + random.Random(seed).choices(range(1, len(vision_language.ALPHABET)), k=length)
        if run := greedy_run(model, prompt, steps, inputs):
            return prompt, *run


def write_reference(reference, folder):
    model = random_model(reference)
    write_checkpoint(reference, model, folder)
    cases, expected = [], {}
    for name, (length, steps) in CASES.items():
        image_ids, inputs = (
            write_image(reference, folder) if has_images(reference) and name == "middle" else ([], {})
        )
        prompt, tokens, expected[f"{name}.logits"] = clear_case(model, length, steps, image_ids, inputs)
        images = ["image.png"] if inputs else []
        cases.append({"name": name, "images": images, "input_ids": prompt, "greedy_ids": tokens})
    safetensors.numpy.save_file(expected, folder / "expected.safetensors")
    (folder / "cases.json").write_text(json.dumps(cases))


def write_references(folder):
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)  # The models are too small to gain from more.
    # bitsandbytes would spend longer on compiling its CPU code than all the rest takes.
    with torch.compiler.set_stance("force_eager"):
        for name, reference in REFERENCES.items():
            write_reference(reference, folder / name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    write_references(parser.parse_args().folder)
