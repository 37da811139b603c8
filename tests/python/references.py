"""Results of each family's own code, and Shoal's distance from them."""

import json

import numpy as np
from harness import DATA, GREEDY, MOLMO, generate, synthesize
from safetensors.numpy import load_file

FAMILIES = ["molmo", "gemma3", "cogvlm", "paddleocr-vl", "qwen3_5"]
# Mean errors of `fast`. All of the tiny CogVLM is 4-bit, and most of its steps take the 8-bit kernels.
FAST_LIMITS = dict.fromkeys(FAMILIES, 0.05) | {"cogvlm": 0.1}
# Largest errors of `fast`. A GPU computes in bfloat16, in which transformers itself errs by 0.41 on the tiny
# Qwen3.5.
LARGEST_ON_CPU = dict.fromkeys(FAMILIES, 0.25) | {"cogvlm": 0.5}
LARGEST_ON_GPU = dict.fromkeys(FAMILIES, 0.25) | {"qwen3_5": 0.41}


def cases_of(family):
    return json.loads((DATA / family / "cases.json").read_text())


def request_for(family, case):
    images = [str(DATA / family / image) for image in case["images"]]
    options = {"max_tokens": len(case["greedy_ids"]), "top_logprobs": 5, "return_prompt_ids": True}
    return {"prompt": case["prompt"], "raw": case["raw"], "images": images, **options, **GREEDY}


def requests_of(family):
    return [request_for(family, case) for case in cases_of(family)]


def logprob_errors(family, *flags, precision, **layout):
    """For each reported token of every step. Where `fast` chooses another token, upstream's is forced."""
    errors = []
    pending = [(case, 0) for case in cases_of(family)]
    while pending:
        requests = [forced(family, case, steps) for case, steps in pending]
        results = generate(DATA / family / "model", requests, *flags, precision=precision, **layout)
        compared, pending = zip(pending, results, strict=True), []
        for (case, steps), result in compared:
            rows = step_errors(family, case, steps, result)
            assert precision == "fast" or result["token_ids"] == case["greedy_ids"]
            errors += rows
            if steps + len(rows) < len(case["greedy_ids"]):
                pending.append((case, steps + len(rows)))
    return np.concatenate(errors)


def forced(family, case, steps):
    """The case's request, with its first `steps` tokens given."""
    request = request_for(family, case)
    if steps == 0:
        return request
    ids = case["input_ids"] + case["greedy_ids"][:steps]
    return request | {"prompt": None, "input_ids": ids, "max_tokens": request["max_tokens"] - steps}


def step_errors(family, case, first_step, result):
    """A list for each step, up to and with the first that chose another token."""
    assert result["prompt_token_ids"] == case["input_ids"] + case["greedy_ids"][:first_step]
    logits = load_file(DATA / family / "expected.safetensors")[case["name"] + ".logits"].astype(np.float64)
    logprobs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    rows = []
    for step, (chosen, best) in enumerate(
        zip(result["token_ids"], result["top_logprobs"], strict=True), first_step
    ):
        rows.append([abs(logprob - logprobs[step, token]) for token, logprob in best])
        if chosen != case["greedy_ids"][step]:
            break
    return rows


def assert_matches_upstream(family, results, limit=1e-4):
    """For results in f32."""
    for case, result in zip(cases_of(family), results, strict=True):
        assert result["token_ids"] == case["greedy_ids"]
        assert np.max(step_errors(family, case, 0, result)) < limit


def assert_fast_is_close(family, *flags, **layout):
    errors = logprob_errors(family, *flags, precision="fast", **layout)
    print(f"{family}: mean error {errors.mean():.3f}, largest {errors.max():.3f}")
    assert errors.mean() < FAST_LIMITS[family]
    assert errors.max() < (LARGEST_ON_GPU if "cuda" in flags else LARGEST_ON_CPU)[family]
    return errors


def observations(images="images"):
    """CogWAM's cases as requests, with three cameras or their composite."""
    keys = [
        "instruction",
        "state",
        "semantic_memory",
        "cached_current_subtask",
        "semantic_cache_valid",
        "num_steps",
        "seed",
    ]
    return [
        {key: case[key] for key in keys}
        | {
            "images": [str(DATA / "cogwam" / file) for file in np.ravel(case[images])],
            "return_prompt_ids": True,
        }
        for case in cases_of("cogwam")
    ]


def action_error(results, precision="f32"):
    """The largest, once decisions and texts are found equal."""
    upstream = load_file(DATA / "cogwam/expected.safetensors")
    errors = []
    for case, result in zip(cases_of("cogwam"), results, strict=True):
        assert result["prompt_token_ids"] == case["prompt_ids"]
        assert result["token_ids"][1:] == case["generated_ids"]
        for key in ("semantic_decision", "semantic_memory_add", "semantic_current_subtask", "planner_text"):
            assert result[key] == case[key]
        name = case["name"] + (".actions" if precision == "f32" else ".actions_bf16_schedule")
        errors.append(np.abs(result["actions"] - upstream[name]).max())
    return max(errors)


def awkward_molmo(folder):
    """The 7B-D's 28 and 4 heads, an MLP of 7 blocks, and an encoder whose widths are no multiple of 64."""
    config = json.loads((MOLMO / "config.json").read_text())
    config |= {"hidden_size": 448, "num_attention_heads": 28, "intermediate_size": 2 * 7 * 64}
    config["vision_config"] |= {"image_emb_dim": 72, "image_head_dim": 24, "image_mlp_dim": 100}
    config["vision_config"] |= {"image_num_heads": 3, "image_num_key_value_heads": 3}
    return synthesize(folder, config)
