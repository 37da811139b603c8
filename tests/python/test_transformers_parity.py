"""Tiny random models of awkward shapes, split in many ways, against `transformers`."""

import json
import random

import numpy as np
import pytest
import torch
import transformers
from harness import GREEDY, edit_json, generate
from originals import logprobs_of, quantize_in_place, randomize, save
from safetensors.torch import load_file, save_file

VOCABULARY = 301
USUAL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}


def random_model(model_type, **sizes):
    config = transformers.AutoConfig.for_model(model_type, **(USUAL | sizes))
    torch.manual_seed(1)
    return randomize(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))


def assert_equal_logits(model, folder, layouts, *flags):
    rng = random.Random(1)
    prompts = [[rng.randrange(VOCABULARY) for _ in range(length)] for length in (70, 1, 29)]
    options = {"max_tokens": 5, "top_logprobs": VOCABULARY, "prompt_logprobs": True, **GREEDY}
    requests = [{"input_ids": prompt, **options} for prompt in prompts]
    for tp, pp in layouts:
        for prompt, result in zip(prompts, generate(folder, requests, *flags, tp=tp, pp=pp), strict=True):
            expected = logprobs_of(model, prompt + result["token_ids"][:-1])
            generated = [[logprob for _, logprob in sorted(row)] for row in result["top_logprobs"]]
            np.testing.assert_allclose(generated, expected[len(prompt) - 1 :], atol=1e-4)
            scored = expected[np.arange(len(prompt) - 1), prompt[1:]]
            np.testing.assert_allclose(result.get("prompt_logprobs", []), scored, atol=1e-4)
            assert result["token_ids"] == expected[len(prompt) - 1 :].argmax(1).tolist()
    [fast] = generate(folder, requests[:1], *flags, tp=layouts[0][0], precision="fast")
    scored = logprobs_of(model, prompts[0])[np.arange(69), prompts[0][1:]]
    errors = np.abs(fast["prompt_logprobs"] - scored)
    assert errors.mean() < 0.02
    assert errors.max() < 0.1


FAMILIES = {
    "llama": ("llama", {}),
    "llama with biases, tied": (
        "llama",
        {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    ),
    "mistral": ("mistral", {"sliding_window": 20, "head_dim": 48}),
    "mistral without a window": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {}),
    "qwen2 with windows": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", {"head_dim": 64, "tie_word_embeddings": True}),
    "gemma3": (
        "gemma3_text",
        {"sliding_window": 9, "sliding_window_pattern": 2, "final_logit_softcapping": 2.0},
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_family(tmp_path, family):
    model_type, sizes = FAMILIES[family]
    model = random_model(model_type, **sizes)
    save(model, tmp_path)
    assert_equal_logits(model, tmp_path, [(1, 1), (3, 2)])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_stored_types(tmp_path, dtype):
    model = random_model("llama")
    save(model, tmp_path, dtype)
    assert_equal_logits(model, tmp_path, [(2, 1)])


def heads(queries, keys, size):
    return {"num_attention_heads": queries, "num_key_value_heads": keys, "head_dim": size}


SHAPES = {
    "an MLP of 7 blocks": ({"intermediate_size": 7 * 64}, [2, 3, 4]),
    "9 heads reading 3": (heads(9, 3, 32) | {"hidden_size": 288}, [2, 4]),
    "28 heads of 16 reading 4": (heads(28, 4, 16) | {"hidden_size": 448}, [8]),
    "no multiples of 64": (heads(5, 1, 14) | {"hidden_size": 70, "intermediate_size": 202}, [1, 3]),
    "heads of 72": (heads(3, 3, 72) | {"hidden_size": 216}, [2]),
    "heads of 256": (heads(2, 1, 256), [1, 3]),
}


@pytest.mark.parametrize("form", ["16-bit", "quantized at load", "stored in 4 bits"])
@pytest.mark.parametrize("shape", SHAPES)
def test_awkward_shape(tmp_path, shape, form):
    sizes, rank_counts = SHAPES[shape]
    model = random_model("qwen2", **sizes)
    save(model, tmp_path)
    flags = []
    if form == "quantized at load":
        quantize_in_place(model, "nf4")
        flags = ["--quantize", "nf4"]
    elif form == "stored in 4 bits":
        file = tmp_path / "model.safetensors"
        save_file(load_file(file) | quantize_in_place(model, "nf4", nested=True), tmp_path / "new")
        (tmp_path / "new").rename(file)
    assert_equal_logits(model, tmp_path, [(ranks, 1) for ranks in rank_counts], *flags)


@pytest.mark.parametrize("shape", SHAPES)
def test_8_bit_arithmetic_on_an_awkward_shape(tmp_path, shape):
    """With --reproducible, even the tiniest shards get it. Each product is then off by an estimated 0.6%,
    and a token passes through a dozen of them on its way to logits that spread over several units."""
    sizes, rank_counts = SHAPES[shape]
    model = random_model("qwen2", **sizes)
    save(model, tmp_path)
    quantize_in_place(model, "nf4")
    prompt = random.Random(1).choices(range(VOCABULARY), k=70)
    request = {"input_ids": prompt, "max_tokens": 1, "prompt_logprobs": True}
    flags = ["--quantize", "nf4", "--reproducible"]
    [result] = generate(tmp_path, [request], *flags, tp=rank_counts[-1], precision="fast")
    errors = np.abs(result["prompt_logprobs"] - logprobs_of(model, prompt)[np.arange(69), prompt[1:]])
    print(f"{shape}: mean error {errors.mean():.3f}, largest {errors.max():.3f}")
    assert errors.mean() < 0.04
    assert errors.max() < 0.2


def test_fp4_at_load(tmp_path):
    model = random_model("llama")
    save(model, tmp_path)
    quantize_in_place(model, "fp4")
    assert_equal_logits(model, tmp_path, [(2, 1)], "--quantize", "fp4")


TRAINED = {"original_max_position_embeddings": 64}
SCALINGS = [
    {"rope_type": "linear", "factor": 4.0},
    {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **TRAINED},
    {"rope_type": "yarn", "factor": 4.0, **TRAINED},
]


def drop_keys(folder, *keys):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({key: config[key] for key in config.keys() - keys}))


@pytest.mark.parametrize("scaling", SCALINGS, ids=lambda scaling: scaling["rope_type"])
def test_rotary_scaling_in_the_keys_of_transformers_5_and_4(tmp_path, scaling):
    model = random_model("llama", rope_parameters=scaling | {"rope_theta": 500.0})
    save(model, tmp_path)
    assert_equal_logits(model, tmp_path, [(1, 1)])
    drop_keys(tmp_path, "rope_parameters")
    edit_json(tmp_path / "config.json", rope_theta=500, rope_scaling=scaling)
    assert_equal_logits(model, tmp_path, [(1, 1)])


def test_gemma3_in_the_keys_of_transformers_4(tmp_path):
    keys = {
        "rope_theta": 900.0,
        "rope_local_base_freq": 50.0,
        "rope_scaling": SCALINGS[0],
        "sliding_window_pattern": 3,
    }
    model = random_model("gemma3_text", sliding_window=9, **json.loads(json.dumps(keys)))
    save(model, tmp_path)
    drop_keys(tmp_path, "rope_parameters", "layer_types", "_sliding_window_pattern")
    edit_json(tmp_path / "config.json", **keys)
    assert_equal_logits(model, tmp_path, [(1, 1)])
