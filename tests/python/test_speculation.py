"""--speculate saves steps and changes no output."""

import pytest
from harness import DATA, GEMMA, GREEDY, QWEN, speculate
from references import FAMILIES, assert_matches_upstream, requests_of

PASSAGE = (
    "The ferry leaves the north pier at a quarter past seven, calls at two islands, and is back before the "
    "market closes. Bicycles travel free on weekdays."
)


@pytest.mark.parametrize("family", FAMILIES)
def test_references(family):
    """The references hardly repeat themselves, so a looping request shares their steps."""
    loop = {"input_ids": [7, 8, 9] * 5, "max_tokens": 30, "logit_bias": {"7": 100}, **GREEDY}
    requests = [loop, *requests_of(family)]
    results, accepted, _ = speculate(
        DATA / family / "model", requests, "--speculate", 3, "--precision", "f32"
    )
    assert_matches_upstream(family, results[1:])
    assert results[0]["token_ids"] == [7] * 30
    assert accepted > 10


@pytest.mark.parametrize("model", [GEMMA, QWEN], ids=["attention", "recurrent"])
@pytest.mark.parametrize(
    "layout", [[], ["--tp", 2, "--pp", 2, "--kv-cache-tokens", 260]], ids=["alone", "crowded"]
)
def test_greedy_and_sampled_outputs_stay_the_same(model, layout):
    settings = [
        GREEDY,
        {"temperature": 0.2, "top_k": 2},
        {"temperature": 0.1},
        GREEDY | {"repetition_penalty": 1.02},
    ]
    common = {"input_ids": [7, 8, 9] * 5, "max_tokens": 200, "seed": 3, "ignore_eos": True}
    requests = [common | chosen for chosen in settings]
    expected, _, _ = speculate(model, requests, "--reproducible")
    results, right, made = speculate(
        model, requests, "--reproducible", "--speculate", 5, *layout, ranks=4 if layout else 1
    )
    assert results == expected
    assert 0 < right < made


@pytest.mark.parametrize("flags", [[], ["--quantize", "nf4"]], ids=["bf16", "nf4"])
def test_a_copy_is_mostly_drafted_and_ends_where_it_would(real_model, flags):
    request = {"prompt": f"{PASSAGE}\n{PASSAGE}\nThe ferry", "raw": True, "top_logprobs": 1, **GREEDY}
    requests = [request | {"max_tokens": 25}, request | {"stop": ["islands"]}]
    flags = [*flags, "--max-num-seqs", 1, "--no-enable-prefix-caching"]
    expected, _, _ = speculate(real_model, requests, *flags)
    results, right, _ = speculate(real_model, requests, *flags, "--speculate", 8)
    assert results == expected
    assert right > 0.7 * sum(len(result["token_ids"]) for result in results)
