"""Shoal under mpirun against results of each family's own code."""

import numpy as np
import pytest
from harness import GEMMA, GREEDY, IMAGE, MOLMO, generate
from references import FAMILIES, assert_fast_is_close, awkward_molmo, cases_of, logprob_errors

LAYOUTS = [(1, 1), (2, 1), (3, 1), (4, 1), (2, 2), (1, 3)]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("tp", "pp"), [*LAYOUTS, (9, 1)])
def test_f32(family, tp, pp):
    assert logprob_errors(family, precision="f32", tp=tp, pp=pp).max() < 2e-4


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("tp", "pp"), LAYOUTS)
def test_fast(family, tp, pp):
    assert_fast_is_close(family, tp=tp, pp=pp)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("tokens", "sequences"), [(1, 1), (7, 2), (33, 16), (4096, 3)])
def test_any_batch_size(family, tokens, sequences):
    flags = ["--max-num-batched-tokens", tokens, "--max-num-seqs", sequences, "--max-model-len", 270]
    assert logprob_errors(family, *flags, precision="f32", pp=2).max() < 2e-4


def test_messages_become_the_upstream_prompt():
    [case] = [case for case in cases_of("gemma3") if "built_from" in case]
    [result] = generate(GEMMA, [case["built_from"]], "--return-prompt-ids", "--max-tokens", 1)
    assert result["prompt_token_ids"] == case["input_ids"]


def test_an_image_may_come_in_messages_or_with_token_ids():
    [case] = [case for case in cases_of("molmo") if case["name"] == "image_wide"]
    parts = [
        {"type": "image_url", "image_url": {"url": str(IMAGE)}},
        {"type": "text", "text": case["prompt"]},
    ]
    requests = [
        {"messages": [{"role": "user", "content": parts}]},
        {"input_ids": case["input_ids"], "images": [str(IMAGE)]},
    ]
    for result in generate(MOLMO, requests, "--max-tokens", 16, "--ignore-eos"):
        assert result["token_ids"] == case["greedy_ids"]


def test_an_awkward_molmo_with_two_images_agrees_on_every_layout(tmp_path):
    model = awkward_molmo(tmp_path)
    images = [str(IMAGE), str(IMAGE.with_name("tall.png"))]
    request = {"prompt": "Compare.", "images": images, "max_tokens": 6, "top_logprobs": 3, **GREEDY}
    [alone] = generate(model, [request])
    for tp, pp in [(2, 1), (3, 1), (4, 1), (8, 1), (2, 3)]:
        [split] = generate(model, [request], "--max-num-batched-tokens", 50, tp=tp, pp=pp)
        np.testing.assert_allclose(split["top_logprobs"], alone["top_logprobs"], atol=1e-4)
