"""Shoal under mpirun against results of each family's own code."""

import json

import numpy as np
import pytest
from harness import DATA, GEMMA, GREEDY, MOLMO, PICTURE, generate, synthesize
from safetensors.numpy import load_file

LAYOUTS = [(1, 1), (2, 1), (3, 1), (4, 1), (2, 2), (1, 3)]


def cases_of(family):
    return json.loads((DATA / family / "cases.json").read_text())


def request_for(family, case):
    images = [str(DATA / family / image) for image in case["images"]]
    options = {"max_tokens": len(case["greedy_ids"]), "top_logprobs": 5, "return_prompt_ids": True}
    return {"prompt": case["prompt"], "raw": case["raw"], "images": images, **options, **GREEDY}


def logprob_errors(family, *flags, precision, **layout):
    """For each reported token, up to and with a case's first step that chose another token."""
    cases = cases_of(family)
    upstream = load_file(DATA / family / "expected.safetensors")
    requests = [request_for(family, case) for case in cases]
    results = generate(DATA / family / "model", requests, *flags, precision=precision, **layout)
    errors = []
    for case, result in zip(cases, results, strict=True):
        assert result["prompt_token_ids"] == case["input_ids"]
        assert precision == "fast" or result["token_ids"] == case["greedy_ids"]
        logits = upstream[case["name"] + ".logits"].astype(np.float64)
        logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        for step, best in enumerate(result["top_logprobs"]):
            errors += [abs(logprob - logprobs[step, token]) for token, logprob in best]
            if result["token_ids"][step] != case["greedy_ids"][step]:
                break
    return np.array(errors)


@pytest.mark.parametrize("family", ["molmo", "gemma3"])
@pytest.mark.parametrize(("tp", "pp"), [*LAYOUTS, (9, 1)])
def test_f32(family, tp, pp):
    assert logprob_errors(family, precision="f32", tp=tp, pp=pp).max() < 2e-4


@pytest.mark.parametrize("family", ["molmo", "gemma3"])
@pytest.mark.parametrize(("tp", "pp"), LAYOUTS)
def test_fast(family, tp, pp):
    assert logprob_errors(family, precision="fast", tp=tp, pp=pp).mean() < 0.05


@pytest.mark.parametrize("family", ["molmo", "gemma3"])
@pytest.mark.parametrize(("tokens", "sequences"), [(1, 1), (7, 2), (33, 16), (4096, 3)])
def test_any_batch_size(family, tokens, sequences):
    flags = ["--max-num-batched-tokens", tokens, "--max-num-seqs", sequences, "--max-model-len", 270]
    assert logprob_errors(family, *flags, precision="f32", pp=2).max() < 2e-4


def test_messages_become_the_upstream_prompt():
    [case] = [case for case in cases_of("gemma3") if "built_from" in case]
    [result] = generate(GEMMA, [case["built_from"]], "--return-prompt-ids", "--max-tokens", 1)
    assert result["prompt_token_ids"] == case["input_ids"]


def test_a_picture_may_come_in_messages_or_with_token_ids():
    [case] = [case for case in cases_of("molmo") if case["name"] == "image_wide"]
    parts = [
        {"type": "image_url", "image_url": {"url": str(PICTURE)}},
        {"type": "text", "text": case["prompt"]},
    ]
    requests = [
        {"messages": [{"role": "user", "content": parts}]},
        {"input_ids": case["input_ids"], "images": [str(PICTURE)]},
    ]
    for result in generate(MOLMO, requests, "--max-tokens", 16, "--ignore-eos"):
        assert result["token_ids"] == case["greedy_ids"]


def test_an_awkward_molmo_with_two_pictures_agrees_on_every_layout(tmp_path):
    """The 7B-D's 28 and 4 heads, an MLP of 7 blocks, and a tower whose widths are no multiple of 64."""
    config = json.loads((MOLMO / "config.json").read_text())
    config |= {"hidden_size": 448, "num_attention_heads": 28, "intermediate_size": 2 * 7 * 64}
    config["vision_config"] |= {"image_emb_dim": 72, "image_head_dim": 24, "image_mlp_dim": 100}
    config["vision_config"] |= {"image_num_heads": 3, "image_num_key_value_heads": 3}
    model = synthesize(tmp_path, config)
    images = [str(PICTURE), str(PICTURE.with_name("tall.png"))]
    request = {"prompt": "Compare.", "images": images, "max_tokens": 6, "top_logprobs": 3, **GREEDY}
    [alone] = generate(model, [request])
    for tp, pp in [(2, 1), (3, 1), (4, 1), (8, 1), (2, 3)]:
        [split] = generate(model, [request], "--max-num-batched-tokens", 50, tp=tp, pp=pp)
        np.testing.assert_allclose(split["top_logprobs"], alone["top_logprobs"], atol=1e-4)
