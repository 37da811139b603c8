"""Phi-3 and Phi-4 beside transformers: fused projections, and LongRoPE on both sides of its switch."""

import copy
import json

import numpy as np
import pytest
import quantizers
import torch
import transformers
from harness import GREEDY, copy_of, generate, shoal, speculate
from originals import logprobs_of, quantize_in_place, randomize, save
from test_adapters import adapt

SHORT_CONTEXT = 40
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 90.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1 + pair / 20 for pair in range(12)],
    "long_factor": [1.0 + pair for pair in range(12)],
}
SIZES = {
    "vocab_size": 301,
    "hidden_size": 192,
    "intermediate_size": 320,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 320,
    "original_max_position_embeddings": SHORT_CONTEXT,
    "sliding_window": 50,
    "pad_token_id": 0,
    "eos_token_id": 2,
}
IDS = [(7 * i + 3) % 11 for i in range(90)]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    torch.manual_seed(1)
    config = transformers.Phi3Config(**SIZES, rope_parameters=dict(LONG_ROPE))
    model = randomize(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))
    folder = tmp_path_factory.mktemp("phi3")
    save(model, folder)
    return model, folder


def largest_error(model, folder, *flags, lengths=(SHORT_CONTEXT - 2, 90), **options):
    """Each token gets a forward pass of its own, whose length chooses the frequencies."""
    requests = [
        {"input_ids": IDS[:length], "max_tokens": 6, "top_logprobs": 20, **GREEDY} for length in lengths
    ]
    errors = []
    for request, result in zip(requests, generate(folder, requests, *flags, **options), strict=True):
        for step, best in enumerate(result["top_logprobs"]):
            row = logprobs_of(model, request["input_ids"] + result["token_ids"][:step])[-1]
            errors += [abs(logprob - row[token]) for token, logprob in best]
    return max(errors)


@pytest.mark.parametrize(("tp", "pp"), [(1, 1), (4, 1), (2, 3)])
def test_short_long_and_crossing_sequences(tiny, tp, pp):
    lengths = (33, SHORT_CONTEXT - 2, SHORT_CONTEXT, SHORT_CONTEXT + 1, 90, 34)
    assert largest_error(*tiny, "--max-num-batched-tokens", 23, lengths=lengths, tp=tp, pp=pp) < 1e-4


def test_on_the_emulated_gpu(tiny):
    assert largest_error(*tiny, "--device", "cuda", program="shoal-cuda-emulated", tp=2) < 2e-4


def test_draft_tokens_do_not_cross_the_switch(tiny):
    requests = [
        {"input_ids": IDS[:length], "max_tokens": 20, "logprobs": True, **GREEDY} for length in range(28, 34)
    ]
    flags = ["--precision", "f32", "--draft-model", tiny[1], "--speculate", 5, "--fixed-draft-length"]
    results, accepted, _ = speculate(tiny[1], requests, *flags)
    assert accepted > 0
    for drafted, plain in zip(results, generate(tiny[1], requests), strict=True):
        np.testing.assert_allclose(drafted["logprobs"], plain["logprobs"], atol=1e-4)


def test_the_keys_of_early_checkpoints(tiny, tmp_path):
    folder = copy_of(tiny[1], tmp_path / "model")
    factors = {key: LONG_ROPE[key] for key in ("short_factor", "long_factor")}
    older = {"rope_scaling": {"type": "su", **factors}, "rope_theta": 90.0, "partial_rotary_factor": 0.75}
    (folder / "config.json").write_text(json.dumps({"model_type": "phi3", **SIZES, **older}))
    assert largest_error(tiny[0], folder) < 1e-4


def test_gates_come_first_in_every_form(tiny, tmp_path):
    model, folder = tiny
    merged = adapt(model, tmp_path / "adapter").merge_and_unload()
    assert largest_error(merged, folder, "--lora", tmp_path / "adapter", tp=3) < 1e-4

    packed = copy.deepcopy(model)
    quantizers.gptq(packed, tmp_path / "gptq", group_size=32)
    assert largest_error(packed, tmp_path / "gptq", tp=3) < 1e-4

    rounded = copy.deepcopy(model)
    with torch.compiler.set_stance("force_eager"):
        quantize_in_place(rounded, "nf4")
    assert largest_error(rounded, folder, "--quantize", "nf4") < 1e-4
    shoal("convert", "--model", folder, "--output", tmp_path / "split", "--quantize", "nf4", "--tp", 2)
    assert largest_error(rounded, tmp_path / "split", tp=2) < 1e-4
