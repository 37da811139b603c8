"""Random PaddleOCR-VL and Qwen3.5 models of awkward shapes, as `transformers` saves and runs them."""

import numpy as np
import pytest
import torch
import transformers
from harness import GREEDY, generate
from originals import exact_logprobs_of, quantize_in_place, randomize, save
from PIL import Image

VOCABULARY = 301
START, SLOT, END = 297, 298, 299
TOKENS = {
    "vision_start_token_id": START,
    "image_token_id": SLOT,
    "vision_end_token_id": END,
    "video_token_id": 300,
}
TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 72,
    "intermediate_size": 150,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
}
QWEN_TEXT = TEXT | {
    "layer_types": ["full_attention", "linear_attention", "linear_attention"],
    "num_key_value_heads": 3,
    "head_dim": 40,
    "attention_bias": True,
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 9,
    "linear_key_head_dim": 18,
    "linear_value_head_dim": 20,
    "linear_conv_kernel_dim": 3,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 90.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [5, 3, 2],
    },
}
MODELS = {
    "paddleocr_vl": {
        "text_config": TEXT
        | {
            "num_key_value_heads": 2,
            "head_dim": 24,
            "rope_parameters": {"rope_type": "default", "rope_theta": 90.0, "mrope_section": [3, 4, 5]},
        },
        "vision_config": {
            "hidden_size": 216,
            "num_attention_heads": 3,
            "intermediate_size": 269,
            "num_hidden_layers": 2,
            "image_size": 100,
        },
        "tie_word_embeddings": False,
    },
    "qwen3_5": {
        "text_config": QWEN_TEXT,
        "vision_config": {
            "hidden_size": 144,
            "num_heads": 2,
            "intermediate_size": 100,
            "depth": 2,
            "num_position_embeddings": 25,
            "out_hidden_size": 72,
        },
    },
}
MODELS["qwen3_5_moe"] = MODELS["qwen3_5"] | {
    "text_config": {key: value for key, value in QWEN_TEXT.items() if key != "intermediate_size"}
    | {
        "num_experts": 5,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 150,
        "shared_expert_intermediate_size": 80,
    }
}
PROCESSORS = {
    "paddleocr_vl": (transformers.PaddleOCRVLImageProcessorPil, {"patch_size": 14, "temporal_patch_size": 1}),
    "qwen3_5": (transformers.Qwen2VLImageProcessorPil, {"patch_size": 16}),
    "qwen3_5_moe": (transformers.Qwen2VLImageProcessorPil, {"patch_size": 16}),
}
# Shrunk, enlarged, and so tall that Pillow resizes its height first.
SIZES = [(211, 330), (45, 23), (30, 3100)]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(1)


def preprocess(processor, family, files):
    images = [Image.open(file) for file in files]
    inputs = processor(images, return_tensors="pt")
    if family == "paddleocr_vl":
        return inputs
    # Qwen's usual processor resizes with torchvision, which calls this.
    resized = []
    for image, (_, rows, columns) in zip(images, inputs["image_grid_thw"].tolist(), strict=True):
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]
        pixels = torch.nn.functional.interpolate(
            pixels, (16 * rows, 16 * columns), mode="bicubic", antialias=True
        )
        resized.append(Image.fromarray(pixels[0].permute(1, 2, 0).numpy()))
    return processor(resized, do_resize=False, return_tensors="pt")


def assert_equal_logprobs(folder, request, expected_for, layouts, *flags):
    request |= {"max_tokens": 5, "top_logprobs": VOCABULARY, "return_prompt_ids": True, **GREEDY}
    for tp, pp in layouts:
        [result] = generate(folder, [request], "--max-num-batched-tokens", 37, *flags, tp=tp, pp=pp)
        generated = [[logprob for _, logprob in sorted(row)] for row in result["top_logprobs"]]
        np.testing.assert_allclose(
            generated, expected_for(result["prompt_token_ids"] + result["token_ids"][:-1])[-5:], atol=1e-4
        )


@pytest.mark.parametrize("family", MODELS)
def test_three_images(tmp_path, family):
    config = transformers.AutoConfig.for_model(family, **MODELS[family], **TOKENS)
    model = randomize(
        transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
    )
    save(model, tmp_path)
    kind, settings = PROCESSORS[family]
    processor = kind(size={"shortest_edge": 5000, "longest_edge": 30000}, **settings)
    processor.save_pretrained(tmp_path)

    files = [str(tmp_path / f"{width}.png") for width, _ in SIZES]
    for file, (width, height) in zip(files, SIZES, strict=True):
        Image.fromarray(np.random.default_rng(1).integers(0, 256, (height, width, 3), np.uint8)).save(file)
    inputs = preprocess(processor, family, files)

    def expected_for(ids):
        return exact_logprobs_of(model, ids, mm_token_type_ids=(torch.tensor([ids]) == SLOT).int(), **inputs)

    request = {"input_ids": [5, *[START, SLOT, END, 7] * 3], "images": files}
    assert_equal_logprobs(tmp_path, request, expected_for, [(1, 1), (4, 1), (2, 3)])


@pytest.mark.parametrize("flags", [[], ["--quantize", "nf4"]], ids=str)
def test_qwen_without_its_encoder(tmp_path, flags):
    config = transformers.AutoConfig.for_model("qwen3_5_text", **QWEN_TEXT)
    model = randomize(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))
    save(model, tmp_path)
    if flags:
        quantize_in_place(model, "nf4")
    assert_equal_logprobs(
        tmp_path,
        {"input_ids": list(range(90))},
        lambda ids: exact_logprobs_of(model, ids),
        [(1, 1), (2, 2)],
        *flags,
    )
