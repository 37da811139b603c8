"""Results of each family's own code, and Shoal's distance from them."""

import json

import numpy as np
from harness import DATA, GREEDY, MOLMO, generate, synthesize
from safetensors.numpy import load_file


def cases_of(family):
    return json.loads((DATA / family / "cases.json").read_text())


def request_for(family, case):
    images = [str(DATA / family / image) for image in case["images"]]
    options = {"max_tokens": len(case["greedy_ids"]), "top_logprobs": 5, "return_prompt_ids": True}
    return {"prompt": case["prompt"], "raw": case["raw"], "images": images, **options, **GREEDY}


def requests_of(family):
    return [request_for(family, case) for case in cases_of(family)]


def logprob_errors(family, *flags, precision, **layout):
    results = generate(DATA / family / "model", requests_of(family), *flags, precision=precision, **layout)
    return errors_of(family, results, precision)


def assert_matches_upstream(family, results):
    """For results in f32."""
    assert errors_of(family, results, "f32").max() < 1e-4


def errors_of(family, results, precision):
    """For each reported token, up to and with a case's first step that chose another token."""
    upstream = load_file(DATA / family / "expected.safetensors")
    errors = []
    for case, result in zip(cases_of(family), results, strict=True):
        assert result["prompt_token_ids"] == case["input_ids"]
        assert precision == "fast" or result["token_ids"] == case["greedy_ids"]
        logits = upstream[case["name"] + ".logits"].astype(np.float64)
        logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        for step, best in enumerate(result["top_logprobs"]):
            errors += [abs(logprob - logprobs[step, token]) for token, logprob in best]
            if result["token_ids"][step] != case["greedy_ids"][step]:
                break
    return np.array(errors)


def awkward_molmo(folder):
    """The 7B-D's 28 and 4 heads, an MLP of 7 blocks, and a tower whose widths are no multiple of 64."""
    config = json.loads((MOLMO / "config.json").read_text())
    config |= {"hidden_size": 448, "num_attention_heads": 28, "intermediate_size": 2 * 7 * 64}
    config["vision_config"] |= {"image_emb_dim": 72, "image_head_dim": 24, "image_mlp_dim": 100}
    config["vision_config"] |= {"image_num_heads": 3, "image_num_key_value_heads": 3}
    return synthesize(folder, config)
