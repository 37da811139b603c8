"""Stored tensors are used as `transformers` uses them, or their format is refused by name."""

import json

import pytest
import torch
import transformers
from harness import GEMMA, copy_of, edit_json, report, shoal
from quantizers import rewrite_tensors
from saved_checkpoints import assert_as_in_transformers, changed, refusal, saver_in
from test_transformers_parity import USUAL
from test_vision_parity import MODELS


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return saver_in(tmp_path_factory)


def without(tensors, ending):
    return {name: tensor for name, tensor in tensors.items() if not name.endswith(ending)}


STORINGS = {
    "an own head": lambda tensors: tensors | {"lm_head.weight": torch.randn_like(embedding_in(tensors)) / 9},
    "the head alone": lambda tensors: (
        without(tensors, "embed_tokens.weight") | {"lm_head.weight": embedding_in(tensors)}
    ),
    "the embedding alone": lambda tensors: without(tensors, "lm_head.weight"),
}


def embedding_in(tensors):
    return next(tensor for name, tensor in tensors.items() if name.endswith("embed_tokens.weight"))


@pytest.mark.parametrize("storing", STORINGS)
@pytest.mark.parametrize("family", ["llama", "gemma3_text", *MODELS])
def test_a_tied_configuration_follows_what_is_stored(saved, tmp_path, family, storing):
    folder = changed(saved(family), tmp_path, tie_word_embeddings=True)
    rewrite_tensors(folder, STORINGS[storing])
    assert_as_in_transformers(folder, family, tp=2)


def test_a_model_that_was_saved_without_its_head(saved, tmp_path):
    transformers.AutoModel.from_pretrained(saved("gemma3_text")).save_pretrained(tmp_path)
    assert_as_in_transformers(tmp_path, "gemma3_text")


@pytest.mark.parametrize(
    ("file", "keys", "named"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}, "NVFP4"),
        ("quantize_config.json", {"bits": 3}, "bits is 3"),
        ("config.json", {"quantization_config": {"quant_algo": "INT4_AWQ"}}, "INT4_AWQ"),
        ("config.json", {"quantization": {"bits": 4, "group_size": 64}}, "MLX"),
        ("config.json", {"compression_config": {"quant_method": "sparseml"}}, "sparseml"),
        ("config.json", {"quantization_config": {"_load_in_8bit": True}}, "LLM.int8"),
        ("model.safetensors.index.json", {"weight_map": {"a.weight_scale_inv": "a.safetensors"}}, "FP8"),
        ("model.safetensors.index.json", {"weight_map": {"a.lora_A.weight": "a.safetensors"}}, "adapter"),
    ],
)
def test_a_plan_refuses_weights_that_cannot_load(tmp_path, file, keys, named):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", **USUAL}))
    (tmp_path / file).exists() or (tmp_path / file).write_text("{}")
    edit_json(tmp_path / file, **keys)
    assert named in refusal(tmp_path)


@pytest.mark.parametrize("left_out", [[], ["config.json", "*.safetensors"]], ids=["beside its base", "alone"])
def test_an_adapter_without_weights_is_refused_by_every_command(tmp_path, left_out):
    folder = copy_of(GEMMA, tmp_path / "model", *left_out)
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    for verb, *flags in (
        ["plan"],
        ["generate", "--prompt", "Hi"],
        ["convert", "--quantize", "nf4", "--output", tmp_path / "out"],
    ):
        assert "the adapter's weights are missing" in refusal(folder, *flags, verb=verb)


def test_a_tensor_that_nothing_uses_is_named(tmp_path):
    folder = copy_of(GEMMA, tmp_path / "model")
    rewrite_tensors(
        folder, lambda tensors: tensors | {"v_head.weight": torch.ones(2), "a.inv_freq": torch.ones(2)}
    )
    log = shoal("generate", "--model", folder, "--prompt", "Hi", "--max-tokens", 1).stderr
    assert "stores 1 tensor that its configuration has no use for, such as v_head.weight" in log
    assert len(report("inspect", "--model", folder)["unexpected"]) == 2
