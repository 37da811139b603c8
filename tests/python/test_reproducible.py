"""With --reproducible, result lines are equal to the last digit however the work is divided."""

import json

import numpy as np
import pytest
from harness import COGWAM, DATA, GEMMA, GREEDY, IMAGE, as_lines, from_lines, shoal, synthesize
from references import (
    FAMILIES,
    LARGEST_ON_GPU,
    action_error,
    assert_fast_is_close,
    assert_matches_upstream,
    awkward_molmo,
    logprob_errors,
    observations,
    requests_of,
)

ALONE = ["--threads", 1, "--max-num-seqs", 1, "--no-enable-prefix-caching"]
# As tp, pp, dp and flags.
DIVISIONS = [
    (1, 1, 1, ["--threads", 2, "--speculate", 4]),
    (2, 2, 1, ["--max-num-batched-tokens", 7]),
    (3, 1, 1, ["--max-num-batched-tokens", 300, "--max-num-seqs", 2]),
    (1, 2, 2, ["--max-num-batched-tokens", 33]),
    (7, 1, 1, []),
]
EMULATED = {"device": "cuda", "program": "shoal-cuda-emulated"}


def run(model, requests, precision, tp=1, pp=1, dp=1, flags=ALONE, verb="generate", device="cpu", **options):
    layout = ["--tp", tp, "--pp", pp, "--dp", dp, "--device", device, "--precision", precision]
    arguments = [verb, "--reproducible", "--model", model, "--input", "-", *layout, *flags]
    return from_lines(shoal(*arguments, ranks=tp * pp * dp, stdin=as_lines(requests), **options).stdout)


def assert_equal_bits(model, requests, precision, divisions, flags=(), **options):
    """Returns the results."""
    expected = run(model, requests, precision, flags=[*ALONE, *flags], **options)
    assert len(expected) == len(requests)
    for *layout, own_flags in divisions:
        results = run(model, requests, precision, *layout, [*own_flags, *flags], **options)
        assert results == expected, (layout, own_flags)
    return expected


def sampled_requests():
    common = {"input_ids": list(range(5, 45)), "max_tokens": 5, "temperature": 1.2, "top_logprobs": 3}
    settings = [
        {"top_k": 0, "top_p": 1},
        {"top_k": 40, "top_p": 0.9},
        {"repetition_penalty": 1.3, "prompt_logprobs": True},
    ]
    return [common | chosen | {"seed": seed, "ignore_eos": True} for seed, chosen in enumerate(settings)]


def results_with_equal_bits(family, precision, divisions, **options):
    """The first request comes again, to find its prefix cached."""
    cases = requests_of(family)
    results = assert_equal_bits(
        DATA / family / "model", [*cases, *sampled_requests(), cases[0]], precision, divisions, **options
    )
    return results[: len(cases)]


@pytest.mark.parametrize("family", FAMILIES)
def test_families(family):
    results_with_equal_bits(family, "fast", DIVISIONS)
    assert_fast_is_close(family, "--reproducible")
    assert_matches_upstream(family, results_with_equal_bits(family, "f32", DIVISIONS[2:3]), limit=2e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_families_on_the_emulated_gpu(family):
    """Rounding activations to bfloat16 makes most of the error, with the flag or without."""
    division = (3, 2, 1, ["--max-num-batched-tokens", 45, "--speculate", 2])
    results_with_equal_bits(family, "fast", [division], **EMULATED)
    options = {"precision": "fast", "program": EMULATED["program"]}
    usual = logprob_errors(family, "--device", "cuda", **options)
    errors = logprob_errors(family, "--device", "cuda", "--reproducible", **options)
    assert errors.mean() < 1.25 * usual.mean()
    assert errors.max() < LARGEST_ON_GPU[family]


def test_f32_on_the_emulated_gpu():
    assert_matches_upstream(
        "cogvlm", results_with_equal_bits("cogvlm", "f32", DIVISIONS[2:3], **EMULATED), limit=2e-4
    )


def test_actions():
    assert (
        action_error(assert_equal_bits(COGWAM, observations(), "fast", DIVISIONS[:3], verb="act"), "fast")
        < 0.05
    )


def test_actions_on_the_emulated_gpu():
    [result] = assert_equal_bits(COGWAM, observations()[-1:], "fast", DIVISIONS[2:3], verb="act", **EMULATED)
    [on_cpu] = run(COGWAM, observations()[-1:], "fast", verb="act")
    np.testing.assert_allclose(result["actions"], on_cpu["actions"], atol=0.05)


@pytest.mark.parametrize("options", [{}, EMULATED], ids=["cpu", "emulated"])
def test_blocks_that_straddle_rows_and_ranks_with_no_head(tmp_path, options):
    config = {"model_type": "qwen3", "hidden_size": 200, "intermediate_size": 1000, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 112, "vocab_size": 301}
    model = synthesize(tmp_path, config | {"max_position_embeddings": 128, "torch_dtype": "float32"})
    assert_equal_bits(model, sampled_requests(), "fast", DIVISIONS[1:3], ["--quantize", "fp4"], **options)


def test_an_awkward_molmo(tmp_path):
    request = {"prompt": "Look.", "images": [str(IMAGE)], "max_tokens": 3, "top_logprobs": 20, **GREEDY}
    assert_equal_bits(awkward_molmo(tmp_path), [request], "fast", DIVISIONS[1:])


@pytest.mark.parametrize("flags", [[], ["--quantize", "nf4"]], ids=["bf16", "nf4"])
def test_trained_weights(real_model, flags):
    request = {
        "prompt": "Say 'one two three four' twice.",
        "max_tokens": 16,
        "top_logprobs": 2,
        "prompt_logprobs": True,
    }
    assert_equal_bits(real_model, [request | GREEDY, *sampled_requests()], "fast", DIVISIONS[:3], flags)


def test_a_pre_split_checkpoint_must_have_been_made_for_it(tmp_path):
    for name, flags in [("plain", []), ("fit", ["--reproducible"])]:
        shoal("convert", "--model", GEMMA, "--tp", 3, "--output", tmp_path / name, *flags)
    assert run(tmp_path / "fit", sampled_requests(), "fast", tp=3) == run(GEMMA, sampled_requests(), "fast")
    shoal("generate", "--model", tmp_path / "fit", "--prompt", "Hi", "--max-tokens", 1, ranks=3)
    refused = shoal(
        "generate", "--model", tmp_path / "plain", "--prompt", "Hi", "--reproducible", ranks=3, exit_code=2
    )
    assert "convert the original again with --reproducible" in refused.stderr


def test_an_evaluation_records_it_and_does_not_resume_without_it(tmp_path):
    (tmp_path / "data.jsonl").write_text(as_lines([{"prompt": "Hi"}]))
    arguments = [
        "eval",
        "--model",
        GEMMA,
        "--data",
        tmp_path / "data.jsonl",
        "--output",
        tmp_path / "out",
        "--max-tokens",
        1,
    ]
    shoal(*arguments, "--reproducible")
    assert json.loads((tmp_path / "out/summary.json").read_text())["settings"]["reproducible"] is True
    assert "--reproducible was" in shoal(*arguments, exit_code=2).stderr
