"""CogWAM through `shoal act` and `shoal eval`, against the results of its own code."""

import json
import re

import numpy as np
import pytest
from evaluations import eval_flags, evaluate
from harness import COGWAM, DATA, GEMMA, act, as_lines, copy_of, from_lines, report, shoal
from references import action_error, cases_of, observations
from safetensors.numpy import load_file

BESIDE = ["--base-vlm", DATA / "cogwam/base_vlm", "--dino", DATA / "cogwam/dino"]
FIRST, KEEP = observations("composite")[:2]


@pytest.mark.parametrize(("tp", "pp"), [(1, 1), (2, 1), (3, 1), (4, 1), (2, 2), (1, 4), (5, 1)])
def test_f32(tp, pp):
    results = act(COGWAM, observations("composite") + observations(), *BESIDE, tp=tp, pp=pp)
    assert action_error(results[:5]) < 2e-5
    assert action_error(results[5:]) < 1e-3


def test_fast():
    assert action_error(act(COGWAM, observations(), tp=2, precision="fast"), "fast") < 0.01


@pytest.mark.parametrize(
    "flags",
    [
        ["--max-num-batched-tokens", 7, "--max-num-seqs", 3],
        ["--max-num-seqs", 1, "--no-enable-prefix-caching"],
        ["--kv-cache-tokens", 480, "--max-model-len", 340],
    ],
    ids=str,
)
def test_any_schedule(flags):
    results = act(COGWAM, observations("composite") * 3, *flags, pp=2)
    assert max(action_error(results[first : first + 5]) for first in (0, 5, 10)) < 2e-5


def test_an_episode_starts_without_memory_and_flags_give_defaults():
    bare = {key: FIRST[key] for key in ("instruction", "images")} | {"state": [FIRST["state"]]}
    [expected], [result] = (
        act(COGWAM, [FIRST]),
        act(COGWAM, [bare], "--num-steps", 10, "--seed", FIRST["seed"]),
    )
    assert result["actions"] == expected["actions"]
    one, another = act(COGWAM, [bare, bare])
    assert one["actions"] != another["actions"]


def test_bad_requests_fail_alone():
    changes = {
        "state must be 14 numbers": {"state": [1, 2]},
        "state is missing": {"state": None},
        "there are 2": {"images": KEEP["images"] * 2},
        "gone.png": {"images": ["gone.png"]},
        "semantic_memory is empty": {"semantic_memory": " "},
        "<WORLD_PLAN>": {"instruction": "a <WORLD_PLAN>"},
        "<|image_pad|>": {"instruction": "a <|image_pad|>"},
        "num_steps must be": {"num_steps": 0},
        "new_embodiment": {"unnorm_key": "other"},
        "no room": {"semantic_memory": "Far too long. " * 99},
    }
    requests = [KEEP | change for change in changes.values()]
    *failed, good = act(COGWAM, [*requests, KEEP], "--max-model-len", 400, exit_code=1)
    for message, result in zip(changes, failed, strict=True):
        assert message in result["error"]
    assert good["semantic_decision"] == "KEEP"


def edited_policy(folder, pattern, replacement):
    settings = copy_of(COGWAM, folder / "policy") / "inference_config.yaml"
    settings.write_text(re.sub(pattern, replacement, settings.read_text(), count=1))
    return settings.parent


def test_an_update_that_does_not_parse_fails_its_request(tmp_path):
    policy = edited_policy(tmp_path, "max_new_tokens: 96", "max_new_tokens: 6")
    cut, kept = act(policy, [FIRST, KEEP], *BESIDE, exit_code=1)
    assert "Memory Add" in cut["error"] and "actions" in kept


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("seed: 42", "seed: [42", "not valid YAML at line"),
        ("^", "a: &a [*a]\n", "too deep"),
        ("interaction_mode: base", "interaction_mode: joint", "interaction_mode"),
        ("name: CogWAM", "name: Other", "framework.name must be CogWAM"),
        ("embed_dim: 128", "embed_dim: 768", "features of 768"),
        ("{instruction}", "{goal}", "{goal}"),
        ("world_ffn_dim: 128", "world_ffn_dim: 64", "ffn.0.weight has the shape"),
    ],
)
def test_bad_settings(tmp_path, pattern, replacement, message):
    policy = edited_policy(tmp_path, pattern, replacement)
    assert message in shoal("act", "--model", policy, *BESIDE, "--input", "-", exit_code=2).stderr


def test_the_other_folders_come_from_flags_or_the_environment(tmp_path, monkeypatch):
    policy = copy_of(COGWAM, tmp_path / "policy")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    assert "--base-vlm" in shoal("act", "--model", policy, "--input", "-", exit_code=2).stderr
    monkeypatch.setenv("COGWAM_BASE_VLM", str(BESIDE[1]))
    assert (
        "hf download facebook/dinov3" in shoal("act", "--model", policy, "--input", "-", exit_code=2).stderr
    )
    monkeypatch.setenv("COGWAM_DINO_MODEL", str(BESIDE[3]))
    assert "actions" in act(policy, [KEEP])[0]
    empty = copy_of(BESIDE[3], tmp_path / "empty", "*.safetensors")
    assert (
        f"{empty}/model.safetensors"
        in shoal("act", "--model", policy, "--dino", empty, "--input", "-", exit_code=2).stderr
    )


def test_added_tokens_may_be_listed_only_in_the_tokenizer_config(tmp_path):
    """As in Qwen's own files, and they come before the policy's."""
    base = copy_of(BESIDE[1], tmp_path / "base", "chat_template.jinja")
    tokenizer, config = (
        json.loads((base / name).read_text()) for name in ("tokenizer.json", "tokenizer_config.json")
    )
    config["added_tokens_decoder"] = {token["id"]: token for token in tokenizer["added_tokens"]}
    del tokenizer["added_tokens"][-7:]
    (base / "tokenizer.json").write_text(json.dumps(tokenizer))
    (base / "tokenizer_config.json").write_text(json.dumps(config))
    assert action_error(act(COGWAM, observations("composite"), "--base-vlm", base)) < 2e-5


def test_each_command_names_the_other():
    assert "shoal act" in shoal("generate", "--model", COGWAM, "--prompt", "Hi", exit_code=2).stderr
    assert "shoal generate" in shoal("act", "--model", GEMMA, "--input", "-", exit_code=2).stderr


def test_a_file_of_results_resumes(tmp_path):
    (tmp_path / "in.jsonl").write_text(as_lines(observations()))
    arguments = [
        "act",
        "--model",
        COGWAM,
        "--precision",
        "f32",
        "--input",
        tmp_path / "in.jsonl",
        "--output",
        tmp_path / "out.jsonl",
    ]
    shoal(*arguments)
    assert "5 requests in" not in shoal(*arguments).stderr
    assert action_error(from_lines((tmp_path / "out.jsonl").read_text())) < 1e-3
    assert "--num-steps" in shoal(*arguments, "--num-steps", 2, exit_code=2).stderr


def test_copies_hold_all_that_they_need(tmp_path):
    shoal("convert", "--model", COGWAM, "--tp", 2, "--pp", 2, "--output", tmp_path / "split")
    assert action_error(act(tmp_path / "split", observations("composite"), tp=2, pp=2)) < 2e-5

    shoal("convert", "--model", COGWAM, "--quantize", "nf4", "--output", tmp_path / "small")
    [stored], [at_load] = act(tmp_path / "small", [KEEP]), act(COGWAM, [KEEP], "--quantize", "nf4")
    assert stored["actions"] == at_load["actions"]

    shoal("synth", "--model", COGWAM, "--layers", 3, "--output", tmp_path / "random")
    found = report("inspect", "--model", tmp_path / "random")
    assert (found["layers"], found["missing"], found["unexpected"]) == (3, [], [])
    assert np.shape(act(tmp_path / "random", [KEEP], pp=3)[0]["actions"]) == (25, 14)


def test_action_mse(tmp_path):
    upstream = load_file(DATA / "cogwam/expected.safetensors")
    answers = [upstream[case["name"] + ".actions"].astype(float) for case in cases_of("cogwam")]
    answers[0] = answers[0] + 2
    answers[1] = answers[1][:5] - 1
    answers[2] = np.zeros((26, 14))
    items = [
        item | {"answer": answer.tolist()}
        for item, answer in zip(observations("composite"), answers, strict=True)
    ]
    summary, predictions = evaluate(tmp_path, COGWAM, items, "action_mse", ranks=2, exit_code=1)
    assert summary["metrics"]["action_mse"] == pytest.approx((25 * 4 + 5 * 1) / (25 * 3 + 5), abs=1e-4)
    assert [line["score"] for line in predictions] == pytest.approx([4, 1, None, 0, 0], abs=1e-4)
    assert "up to 25 actions of 14" in predictions[2]["error"]
    assert predictions[0]["semantic_decision"] == "UPDATE"
    assert "Grasp red block." in (tmp_path / "out/report.html").read_text()
    assert "gives actions" in shoal(*eval_flags(tmp_path, COGWAM, items, "cer"), exit_code=2).stderr
    assert "gives text" in shoal(*eval_flags(tmp_path, GEMMA, items, "action_mse"), exit_code=2).stderr
