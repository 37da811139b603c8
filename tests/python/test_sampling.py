"""Sampling, stopping and streaming."""

from collections import Counter

import numpy as np
import pytest
from harness import GEMMA, GREEDY, MOLMO, edit_json, generate, shoal

PROMPT = {"prompt": "Once upon a time", "max_tokens": 24, "ignore_eos": True}
# Between them, these take each way through the sampler.
SETTINGS = [
    {"temperature": 1.5},
    {"temperature": 1.5, "top_k": 5},
    {"temperature": 1.5, "top_p": 0.6},
    {"temperature": 1.5, "top_k": 300, "top_p": 0.9},
]


def outputs(model, requests, **layout):
    return [result["token_ids"] for result in generate(model, requests, **layout)]


def test_a_seed_gives_one_completion_on_any_layout_and_in_any_batch():
    requests = [PROMPT | settings | {"seed": seed} for settings in SETTINGS for seed in (1, -2)]
    alone = outputs(MOLMO, requests)
    assert len({tuple(completion) for completion in alone}) == len(requests)
    assert outputs(MOLMO, requests[::-1], tp=3, pp=2) == alone[::-1]


def test_without_a_seed_outputs_differ():
    first, second = outputs(MOLMO, [PROMPT | {"temperature": 5}] * 2)
    assert first != second


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_draws_follow_the_cut_distribution(settings):
    draws = 2000
    request = {"input_ids": [5, 6], "max_tokens": 1}
    [reference] = generate(MOLMO, [request | {"top_logprobs": 448}])
    tokens, logprobs = np.array(reference["top_logprobs"][0][: settings.get("top_k")]).T
    weights = np.exp(logprobs / settings["temperature"])
    weights[np.cumsum(weights) - weights >= settings.get("top_p", 2) * weights.sum()] = 0
    expected = draws * weights / weights.sum()
    drawn = Counter(
        token for [token] in outputs(MOLMO, [request | settings | {"seed": i} for i in range(draws)], tp=2)
    )
    assert set(drawn) <= set(tokens[weights > 0])
    counts = np.array([drawn[token] for token in tokens])
    assert np.all(np.abs(counts - expected) < 4 * np.sqrt(expected) + 3)


def test_the_checkpoints_defaults_apply_unless_overridden():
    seeded = PROMPT | {"seed": 1}
    spelled_out = seeded | {"temperature": 1, "top_k": 64, "top_p": 0.95}
    default, explicit, greedy = outputs(GEMMA, [seeded, spelled_out, seeded | GREEDY])
    assert default == explicit != greedy


def test_a_repetition_penalty_breaks_a_loop():
    looping = {"prompt": "The image shows a small red house", "raw": True, "max_tokens": 16, **GREEDY}
    plain, penalized = outputs(MOLMO, [looping, looping | {"repetition_penalty": 100}], tp=2)
    assert len(set(plain)) < 16 == len(set(penalized))


def test_a_stop_id_ends_the_completion_and_stays_out_of_the_text(molmo_copy):
    [whole, start] = generate(MOLMO, [PROMPT, PROMPT | {"max_tokens": 3}])
    assert whole["finish_reason"] == "length"
    edit_json(molmo_copy / "generation_config.json", eos_token_id=[447, whole["token_ids"][3]])
    [stopped, ignoring] = generate(molmo_copy, [PROMPT | {"ignore_eos": False}, PROMPT])
    assert (stopped["token_ids"], stopped["text"]) == (whole["token_ids"][:4], start["text"])
    assert stopped["finish_reason"] == "stop"
    assert ignoring["token_ids"] == whole["token_ids"]


def test_a_stop_string_may_span_tokens():
    [whole] = generate(GEMMA, [PROMPT | GREEDY])
    stop = whole["text"][11:23]
    [cut] = generate(GEMMA, [PROMPT | GREEDY | {"stop": ["never said", stop]}])
    assert (cut["text"], cut["finish_reason"]) == (whole["text"][: whole["text"].index(stop)], "stop")


def test_streamed_text_is_the_results_text():
    """Random weights write lone bytes, which must not reach the terminal."""
    flags = ["--temperature", 3, "--seed", 1, "--max-tokens", 200, "--ignore-eos", "--precision", "f32"]
    streamed = shoal("generate", "--model", MOLMO, "--prompt", "Hi", *flags, ranks=2).stdout
    [result] = generate(MOLMO, [{"prompt": "Hi"}], *flags)
    assert "\ufffd" in streamed
    assert streamed == result["text"] + "\n"


def test_a_completion_ends_where_the_context_does():
    [result] = generate(MOLMO, [{"input_ids": [1] * 30, **GREEDY}], "--max-model-len", 33)
    assert (result["usage"]["total_tokens"], result["finish_reason"]) == (33, "length")
