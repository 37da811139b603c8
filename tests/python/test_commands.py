"""`plan`, `inspect` and `synth`."""

import json
import os
import re

import numpy as np
import pytest
import torch
import transformers
from harness import DATA, GEMMA, MOLMO, ROOT, edit_json, generate, report, shoal
from originals import logprobs_of

MOLMO_72B = DATA / "full-size/molmo"


def test_plan_lists_each_ranks_share():
    plan = report("plan", "--model", MOLMO_72B, "--ranks", 6, "--memory", "24GiB", "--pp", 2)
    assert (plan["format_version"], plan["tp"], plan["pp"], plan["dp"]) == (1, 3, 2, 1)
    assert [(rank["rank"], rank["stage"]) for rank in plan["ranks"]] == [(i, i // 3) for i in range(6)]
    for rank in plan["ranks"]:
        assert (
            rank["weight_bytes"] + rank["kv_bytes"] + rank["workspace_bytes"]
            == rank["total_bytes"]
            <= 24 << 30
        )
    index = json.loads((MOLMO_72B / "model.safetensors.index.json").read_text())
    assert {file for rank in plan["ranks"] for file in rank["files"]} == set(index["weight_map"].values())
    assert "21-41" in shoal("plan", "--model", MOLMO_72B, "--tp", 3).stdout


def test_plan_needs_only_the_configuration(tmp_path):
    (tmp_path / "config.json").write_bytes((MOLMO_72B / "config.json").read_bytes())
    bare, listed = (
        report("plan", "--model", folder, "--tp", 2)["ranks"][0] for folder in (tmp_path, MOLMO_72B)
    )
    assert bare["weight_bytes"] == listed["weight_bytes"]


def test_plan_says_what_is_short_and_what_would_do():
    message = shoal("plan", "--model", MOLMO_72B, "--ranks", 1, "--memory", "24GiB", exit_code=2).stderr
    assert "GiB short" in message
    assert "2 ranks of this size would do" in message


def test_inspect_reads_a_tensor_list_without_weights():
    found = report("inspect", "--model", MOLMO_72B)
    assert (found["family"], found["layers"], found["tensors"]) == ("molmo", 80, 2549)
    assert found["parameters"] == pytest.approx(73.3e9, rel=1e-3)
    assert found["missing"] == found["unexpected"] == found["misshapen"] == []


def test_inspect_lists_what_disagrees_with_the_configuration(molmo_copy):
    assert "nf4, nested" in shoal("inspect", "--model", molmo_copy).stdout
    edit_json(molmo_copy / "config.json", num_hidden_layers=3)
    assert (
        "model.transformer.blocks.3.ff_norm.weight" in report("inspect", "--model", molmo_copy)["unexpected"]
    )
    edit_json(molmo_copy / "config.json", num_hidden_layers=5, embedding_size=400)
    found = report("inspect", "--model", molmo_copy, exit_code=2)
    assert "model.transformer.blocks.4.ff_norm.weight" in found["missing"]
    assert ["[448, 256], but config.json implies [400, 256]" in line for line in found["misshapen"]] == [
        True
    ] * 2


def test_synth_writes_shards_that_transformers_reads(tmp_path):
    shoal("synth", "--model", GEMMA, "--layers", 2, "--max-shard-size", "300KB", "--output", tmp_path)
    assert len(report("inspect", "--model", tmp_path)["shards"]) > 2
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, dtype=torch.float32, output_loading_info=True
    )
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    [result] = generate(tmp_path, [{"input_ids": [2, 9, 500], "max_tokens": 1, "prompt_logprobs": True}])
    np.testing.assert_allclose(
        result["prompt_logprobs"], logprobs_of(model, [2, 9])[[0, 1], [9, 500]], atol=1e-4
    )


def test_synth_repeats_itself_and_overwrites_nothing(tmp_path):
    def weights(name, seed):
        shoal("synth", "--model", GEMMA, "--quantize", "fp4", "--seed", seed, "--output", tmp_path / name)
        return (tmp_path / name / "model.safetensors").read_bytes()

    assert weights("a", 1) == weights("b", 1) != weights("c", 2)
    assert "fp4, nested" in shoal("inspect", "--model", tmp_path / "a").stdout
    assert (
        "not an empty folder"
        in shoal("synth", "--model", MOLMO, "--output", tmp_path / "a", exit_code=2).stderr
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]


@pytest.mark.skipif(os.cpu_count() < 2, reason="there is only one core")
def test_a_rank_that_is_pinned_to_one_core_says_so():
    words = ["generate", "--model", MOLMO, "--prompt", "Hi", "--max-tokens", 1]
    assert "pinned" not in shoal(*words).stderr
    pinned = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))]
    assert "pinned to one core" in shoal(*words, wrapper=pinned).stderr


def test_advice_for_unequal_cards_names_a_size(tmp_path):
    sizes = {
        "hidden_size": 8192,
        "intermediate_size": 28672,
        "num_hidden_layers": 80,
        "num_attention_heads": 64,
    }
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 128256, **sizes}))
    log = shoal(
        "plan", "--model", tmp_path, "--cluster", ROOT / "configs/clusters/mixed-cards.toml", exit_code=2
    ).stderr
    assert re.search(r"\d+ ranks with [\d.]+ GiB usable each would do", log)
