"""The CUDA back end's results: under emulation, and on a GPU if there is one."""

import subprocess

import numpy as np
import pytest
from harness import COGWAM, GEMMA, GREEDY, IMAGE, MOLMO, QWEN, act, command, generate, synthesize
from references import (
    FAMILIES,
    action_error,
    assert_fast_is_close,
    awkward_molmo,
    logprob_errors,
    observations,
)

CUDA = ["--device", "cuda"]


@pytest.fixture(scope="module", params=["shoal-cuda-emulated", "shoal"], ids=["emulated", "gpu"])
def program(request):
    trial = command("generate", *CUDA, "--model", GEMMA, "--prompt", "Hi", "--max-tokens", 1)
    if request.param == "shoal":
        errors = subprocess.run(trial, capture_output=True, text=True, errors="replace").stderr
        if "finds no GPU" in errors:
            pytest.skip(errors.strip())
    return request.param


def logprobs_before_any_choice(result):
    return result.get("prompt_logprobs") or [logprob for _, logprob in result["top_logprobs"][0]]


def assert_like_the_cpu(program, model, requests, *flags, precision="f32", **layout):
    expected = generate(model, requests, *flags)
    results = generate(model, requests, *flags, *CUDA, program=program, precision=precision, **layout)
    for ours, theirs in zip(results, expected, strict=True):
        if precision == "f32":
            assert ours["token_ids"] == theirs["token_ids"]
            np.testing.assert_allclose(
                ours.get("prompt_logprobs", []), theirs.get("prompt_logprobs", []), atol=1e-4
            )
            # By token, since the last bit decides the order of two that are all but equal.
            for best, wanted in zip(
                ours.get("top_logprobs", []), theirs.get("top_logprobs", []), strict=True
            ):
                assert dict(best) == pytest.approx(dict(wanted), abs=1e-4)
                assert [value for _, value in best] == pytest.approx([value for _, value in wanted], abs=1e-4)
        else:
            assert (
                np.abs(
                    np.subtract(logprobs_before_any_choice(ours), logprobs_before_any_choice(theirs))
                ).mean()
                < 0.05
            )


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("tp", "pp"), [(1, 1), (3, 1), (2, 2)])
def test_references(program, family, tp, pp):
    options = {"program": program, "tp": tp, "pp": pp}
    assert logprob_errors(family, *CUDA, precision="f32", **options).max() < 2e-4
    assert_fast_is_close(family, *CUDA, **options)


@pytest.mark.parametrize(("precision", "limit"), [("f32", 1e-3), ("fast", 0.05)])
def test_actions(program, precision, limit):
    results = act(COGWAM, observations(), *CUDA, program=program, precision=precision, tp=2, pp=2)
    assert action_error(results, precision) < limit


@pytest.mark.parametrize(("model", "flags"), [(GEMMA, []), (GEMMA, ["--enforce-eager"]), (QWEN, [])])
def test_a_batch_that_shrinks_through_every_bucket(program, model, flags):
    """Contexts also cross a page, so that a replayed graph meets a longer page table."""
    requests = [
        {"input_ids": list(range(5, 10 + 4 * i)), "max_tokens": 3 * (i + 1), "top_logprobs": 2, **GREEDY}
        for i in range(7)
    ]
    assert_like_the_cpu(program, model, requests, "--max-num-seqs", 7, *flags, tp=2)


@pytest.mark.parametrize("model", [GEMMA, QWEN], ids=["attention", "recurrent"])
def test_draft_tokens_and_penalties_in_graphs(program, model):
    requests = [
        {"input_ids": [5, 6, 7] * (4 + i), "max_tokens": 30, "top_logprobs": 2, "ignore_eos": True, **GREEDY}
        | {"logit_bias": {"5": 30, "6": 30, "7": 30}, "frequency_penalty": 2 * i}
        for i in range(2)
    ]
    assert_like_the_cpu(program, model, requests, "--speculate", 4, tp=2, pp=2)


def test_every_way_to_sample_draws_what_a_cpu_draws(program):
    settings = [
        {},
        {"top_k": 40},
        {"top_p": 0.8},
        {"top_k": 300},
        {"repetition_penalty": 1.5},
        {"top_logprobs": 200},
        {"top_logprobs": 300, "min_p": 0.1},
        {"top_k": 300, "top_p": 0.9},
        {"top_k": 20, "top_p": 0.8, "presence_penalty": 1.5, "frequency_penalty": 0.5},
        {"temperature": 0, "no_repeat_ngram_size": 1, "logit_bias": {"5": 8, "900": 9}},
    ]
    common = {
        "prompt": "Once",
        "max_tokens": 6,
        "temperature": 1.3,
        "top_k": 0,
        "top_p": 1,
        "ignore_eos": True,
    }
    requests = [common | {"seed": seed} | chosen for seed, chosen in enumerate(settings)]
    assert_like_the_cpu(program, GEMMA, requests, tp=3)


@pytest.mark.parametrize("precision", ["f32", "fast"])
def test_an_awkward_molmo_with_ranks_that_have_no_vision_head(program, tmp_path, precision):
    request = {"prompt": "Look.", "images": [str(IMAGE)], "max_tokens": 3, "top_logprobs": 20, **GREEDY}
    flags = ["--max-num-batched-tokens", 40, "--max-crops", 1]
    assert_like_the_cpu(program, awkward_molmo(tmp_path), [request], *flags, precision=precision, tp=4)


@pytest.mark.parametrize("precision", ["f32", "fast"])
@pytest.mark.parametrize("tokens", [1, 20, 100])
def test_blocks_that_straddle_rows_and_ranks_with_no_head(program, tmp_path, precision, tokens):
    config = {"model_type": "qwen3", "hidden_size": 200, "intermediate_size": 150, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 112, "vocab_size": 301}
    model = synthesize(tmp_path, config | {"max_position_embeddings": 128, "torch_dtype": "float32"})
    request = {"input_ids": list(range(max(tokens, 8))), "max_tokens": 3, "prompt_logprobs": True, **GREEDY}
    flags = ["--quantize", "fp4", "--max-num-batched-tokens", tokens]
    assert_like_the_cpu(program, model, [request], *flags, precision=precision, tp=3)


def test_an_image_whose_slots_come_one_per_step(program):
    request = {"prompt": "Hi", "images": [str(IMAGE)], "max_tokens": 2, "top_logprobs": 5, **GREEDY}
    assert_like_the_cpu(program, MOLMO, [request], "--max-num-batched-tokens", 1, "--max-crops", 1, pp=2)
