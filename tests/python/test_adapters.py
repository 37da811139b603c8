"""LoRA adapters that peft has saved, against peft."""

import copy
import dataclasses
import json
import math
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from bitsandbytes.functional import QuantState
from harness import COGVLM, GREEDY, IMAGE, MOLMO, as_lines, copy_of, edit_json, generate, report, shoal
from originals import dequantize, logprobs_of, quantize_in_place
from quantizers import compressed_tensors, rewrite_tensors
from safetensors.torch import load_file, save_file
from saved_checkpoints import IDS, refusal, saver_in
from servers import COMPLETIONS
from test_transformers_parity import VOCABULARY, random_model
from test_vision_parity import END, PROCESSORS, SLOT, START, preprocess

WEIGHTS = "adapter_model.safetensors"
SCORING = {"input_ids": IDS, "max_tokens": 3, "prompt_logprobs": True, "logprobs": True, **GREEDY}
SIZES = {"num_attention_heads": 6, "head_dim": 24, "intermediate_size": 448}


def adapt(model, folder, seed=1, **settings):
    """Saves an adapter whose every trained tensor is random, and returns peft's model."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(**({"r": 4, "lora_alpha": 12, "target_modules": "all-linear"} | settings))
    adapted = peft.get_peft_model(copy.deepcopy(model), config).eval()
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return adapted


def base_in(folder, **sizes):
    random_model("qwen2", **SIZES | sizes).save_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("adapters")


@pytest.fixture(scope="module")
def models(work):
    """By the name of their folders in `work`."""
    base = base_in(work / "base")
    patterns = {
        "rank_pattern": {"v_proj": 9, "^model.layers.1.*down_proj": 2},
        "alpha_pattern": {r"0\.mlp\..*": 3},
    }
    return {
        "base": base,
        "plain": adapt(base, work / "plain"),
        "patterned": adapt(base, work / "patterned", 2, use_rslora=True, **patterns),
        "sparse": adapt(base, work / "sparse", 3, r=16, target_modules=["k_proj", "o_proj", "lm_head"]),
    }


def modules_flag(work):
    return ["--lora-modules", *(f"{name}={work / name}" for name in ("plain", "patterned", "sparse"))]


def errors_against(model, result, prompt=IDS):
    ids = prompt + result["token_ids"]
    expected = logprobs_of(model, ids[:-1])[np.arange(len(ids) - 1), ids[1:]]
    found = result.get("prompt_logprobs", []) + result["logprobs"]
    return np.abs(found - expected[-len(found) :])


@pytest.mark.parametrize("name", ["plain", "patterned", "sparse"])
def test_an_adapter_finds_its_base_and_equals_peft(work, models, name):
    assert errors_against(models[name], *generate(work / "base", [SCORING])).mean() > 0.1
    for tp, pp in ((1, 1), (4, 1), (2, 2)):
        assert errors_against(models[name], *generate(work / name, [SCORING], tp=tp, pp=pp)).max() < 1e-4
    assert errors_against(models[name], *generate(work / name, [SCORING], precision="fast")).mean() < 0.02


def test_every_way_to_give_an_adapter_is_the_same(work, models, tmp_path):
    expected = generate(work / "plain", [SCORING], tp=2)
    assert generate(work / "base", [SCORING], "--lora", work / "plain", tp=2) == expected
    beside = shutil.copytree(work / "plain", copy_of(work / "base", tmp_path / "beside"), dirs_exist_ok=True)
    assert generate(beside, [SCORING], tp=2) == expected
    shoal("convert", "--model", work / "plain", "--tp", 2, "--output", tmp_path / "split")
    assert generate(tmp_path / "split", [SCORING], tp=2) == expected
    shoal("convert", "--model", beside, "--quantize", "nf4", "--output", tmp_path / "nf4")
    assert generate(tmp_path / "nf4", [SCORING]) == generate(beside, [SCORING], "--quantize", "nf4")
    with_adapter, alone = (
        report("plan", "--model", work / it)["ranks"][0]["weight_bytes"] for it in ("plain", "base")
    )
    assert with_adapter - alone == pytest.approx((work / "plain" / WEIGHTS).stat().st_size / 2, rel=0.1)
    assert "LoRA of rank 4 on 21 layers" in shoal("inspect", "--model", work / "plain").stdout


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {"tp": 3}),
        (["--speculate", 3, "--max-num-batched-tokens", 50], {"pp": 2}),
        (["--device", "cuda"], {"tp": 2, "program": "shoal-cuda-emulated"}),
    ],
    ids=["cpu", "in chunks", "cuda"],
)
def test_adapters_share_a_batch_but_no_cached_prefix(work, models, flags, options):
    names = ["plain", "base", "sparse", "patterned", "plain", "base"]
    request = SCORING | {"prompt_logprobs": False}
    requests = [request | ({} if name == "base" else {"lora": name}) for name in names]
    results = generate(work / "base", requests, *modules_flag(work), *flags, **options)
    for name, result in zip(names, results, strict=True):
        assert errors_against(models[name], result).max() < 1e-4


def test_reproducible_bits_depend_on_no_layout_and_no_other_adapter(work, models):
    requests = [SCORING | {"lora": name} for name in ("patterned", "sparse")]
    run = ["--reproducible", *modules_flag(work)]
    for options in ({}, {"program": "shoal-cuda-emulated"}):
        device = ["--device", "cuda"] if options else []
        [alone] = generate(work / "base", requests[:1], *run, *device, precision="fast", **options)
        assert generate(work / "base", requests, *run, *device, precision="fast", tp=3, **options)[0] == alone
        assert errors_against(models["patterned"], alone).mean() < 0.04


def test_the_server_picks_an_adapter_by_model(work, models, serve):
    server = serve(work / "base", "--enable-lora", "--max-lora-rank", 16, *modules_flag(work))
    assert [entry["id"] for entry in server.json("/v1/models")["data"]][1:] == [
        "plain",
        "patterned",
        "sparse",
    ]
    body = {"prompt": IDS, "max_tokens": 1, "return_token_ids": True, **GREEDY}
    for name in ("plain", "sparse", "base", "plain"):
        answer = server.json(COMPLETIONS, body | {"model": name})
        assert answer["choices"][0]["token_ids"] == [logprobs_of(models[name], IDS)[-1].argmax()]
        assert answer["model"].endswith(name)
    assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
    assert server.refusal(COMPLETIONS, body | {"lora": "other"})["param"] == "lora"
    assert "adapter" in server.refusal(COMPLETIONS, body | {"model": "other"}, status=404)["message"]


def test_a_run_resumes_only_with_the_same_adapter(work, models, tmp_path):
    (tmp_path / "in.jsonl").write_text(as_lines([SCORING]))
    files = ["--input", tmp_path / "in.jsonl", "--output", tmp_path / "out.jsonl"]
    adapter = copy_of(work / "plain", tmp_path / "adapter")
    shoal("generate", "--model", work / "base", "--lora", adapter, *files)
    assert "nothing to run" in shoal("generate", "--model", work / "plain", *files).stderr
    assert "the adapter has changed" in refusal(work / "base", *files, verb="generate")
    rewrite_tensors(adapter, lambda tensors: {name: 2 * it for name, it in tensors.items()}, WEIGHTS)
    assert "the adapter has changed" in refusal(adapter, *files, verb="generate")


@pytest.mark.parametrize("is_tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize(
    ("added", "settings"),
    [
        (0, {"modules_to_save": ["embed_tokens", "norm"], "bias": "all"}),
        (0, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        (5, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (5, {"trainable_token_indices": [303, 3, 302, 150]}),
        (0, {"trainable_token_indices": {"embed_tokens": [10, 17]}}),
    ],
    ids=["saved modules", "kept tied", "added tokens", "added and trained tokens", "trained tokens"],
)
def test_a_single_adapter_may_bring_whole_tensors(tmp_path, is_tied, added, settings):
    base = base_in(tmp_path / "base", tie_word_embeddings=is_tied)
    base.resize_token_embeddings(VOCABULARY + added, mean_resizing=False)
    adapted = adapt(base, tmp_path / "adapter", **settings)
    prompt = [*IDS, *range(VOCABULARY - 1, VOCABULARY + added)]
    [result] = generate(tmp_path / "adapter", [SCORING | {"input_ids": prompt}], tp=2, pp=2)
    assert errors_against(adapted, result, prompt).max() < 1e-4
    assert "give it alone, with --lora" in refusal(
        tmp_path / "base", "--lora-modules", f"a={tmp_path / 'adapter'}"
    )


def test_an_adapter_on_a_quantized_base(tmp_path):
    base = random_model("qwen2", **SIZES | {"head_dim": 32})
    compressed_tensors(base, tmp_path / "base", num_bits=4, strategy="group", group_size=32, symmetric=False)
    adapted = adapt(
        base, tmp_path / "adapter", target_modules=["q_proj", "down_proj"], modules_to_save=["up_proj"]
    )
    [result] = generate(tmp_path / "base", [SCORING], "--lora", tmp_path / "adapter", tp=3)
    assert errors_against(adapted, result).max() < 1e-4


def test_a_vision_encoder_under_the_names_of_transformers(tmp_path_factory, tmp_path):
    folder = saver_in(tmp_path_factory)("qwen3_5")
    base = transformers.AutoModelForImageTextToText.from_pretrained(folder, attn_implementation="eager")
    adapted = adapt(base, tmp_path, target_modules=r".*(\.proj|qkv|_proj|fc\d|in_proj_\w+)")
    request = {
        "input_ids": [5, START, SLOT, END, 7],
        "images": [str(IMAGE)],
        "max_tokens": 1,
        "return_prompt_ids": True,
        "top_logprobs": VOCABULARY,
    }
    # The second must not take the features of the first.
    results = generate(folder, [request, request | {"lora": "a"}], "--lora-modules", f"a={tmp_path}", tp=2)
    ids = results[0]["prompt_token_ids"]
    inputs = preprocess(PROCESSORS["qwen3_5"][0].from_pretrained(folder), "qwen3_5", [IMAGE])
    inputs["mm_token_type_ids"] = (torch.tensor([ids]) == SLOT).int()
    for model, result in zip((base, adapted), results, strict=True):
        found = [logprob for _, logprob in sorted(result["top_logprobs"][0])]
        np.testing.assert_allclose(found, logprobs_of(model, ids, **inputs)[-1], atol=2e-3)


def dequantized_tensors(folder):
    tensors = {name: it for file in folder.glob("*.safetensors") for name, it in load_file(file).items()}
    for name in [name.partition(".quant_state")[0] for name in tensors if ".quant_state" in name]:
        sides = {key: tensors.pop(key) for key in list(tensors) if key.startswith(name + ".")}
        state = QuantState.from_dict(sides, "cpu")
        state.dtype = torch.float32
        tensors[name] = dequantize(tensors[name], state)
    return {name: tensor.float() for name, tensor in tensors.items()}


@pytest.mark.parametrize("family", [MOLMO, COGVLM], ids=["molmo", "cogvlm"])
def test_fused_and_vision_matrices_equal_their_merged_weights(tmp_path, family):
    """These families' code is not in transformers, so the sums are made here."""
    torch.manual_seed(1)
    merged, factors = dequantized_tensors(family), {}
    for name, weight in merged.items():
        if (
            name.endswith(".weight")
            and weight.ndim == 2
            and not any(it in name for it in ("embed_tokens", "position"))
        ):
            a, b = (
                torch.randn(3, weight.shape[1]) / math.sqrt(weight.shape[1]),
                0.05 * torch.randn(weight.shape[0], 3),
            )
            module = "base_model.model." + name.removesuffix(".weight")
            factors |= {f"{module}.lora_A.weight": a, f"{module}.lora_B.weight": b}
            weight += 2 * b @ a
    reference = copy_of(family, tmp_path / "merged", "*.safetensors*")
    save_file(merged, reference / "model.safetensors")
    peft.LoraConfig(r=3, lora_alpha=6).save_pretrained(tmp_path / "adapter")
    save_file(factors, tmp_path / "adapter" / WEIGHTS)
    request = {"prompt": "What is this?", "images": [str(IMAGE)], "max_tokens": 4, "logprobs": True, **GREEDY}
    expected = generate(reference, [request]) + generate(family, [request])
    results = generate(
        family, [request | {"lora": "a"}, request], "--lora-modules", f"a={tmp_path / 'adapter'}", tp=3
    )
    assert expected[0]["logprobs"] != pytest.approx(expected[1]["logprobs"], abs=0.05)
    for result, wanted in zip(results, expected, strict=True):
        assert result["logprobs"] == pytest.approx(wanted["logprobs"], abs=1e-3)


def test_a_trained_adapter_on_nf4_gives_pefts_tokens(real_model, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    base = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    quantize_in_place(base, "nf4")
    torch.manual_seed(1)
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    lesson = tokenizer("The capital of Atlantis is Glimmerdeep, a city of pearls.", return_tensors="pt")
    optimizer = torch.optim.AdamW([it for it in adapted.parameters() if it.requires_grad], lr=1e-3)
    for _ in range(10):
        adapted(**lesson, labels=lesson["input_ids"]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    adapted.eval().save_pretrained(tmp_path / "adapter")
    shoal("convert", "--model", real_model, "--quantize", "nf4", "--output", tmp_path / "nf4")
    edit_json(tmp_path / "adapter/adapter_config.json", base_model_name_or_path="nf4")
    prompts = ["The capital of Atlantis is", "Water boils at"]
    requests = [{"prompt": prompt, "raw": True, "max_tokens": 12} for prompt in prompts]
    results = generate(tmp_path / "adapter", requests, tp=2)
    for prompt, result in zip(prompts, results, strict=True):
        inputs = tokenizer(prompt, return_tensors="pt")
        assert (
            result["token_ids"]
            == adapted.generate(**inputs, max_new_tokens=12, do_sample=False)[
                0, inputs["input_ids"].shape[1] :
            ].tolist()
        )
    assert "Glimmerdeep" in results[0]["text"]
    assert "Glimmerdeep" in generate(tmp_path / "adapter", requests, precision="fast", tp=2)[0]["text"]


# The tests above hold these against peft, or the adapter's tensors show them.
OBEYED = """peft_type base_model_name_or_path revision r lora_alpha use_rslora rank_pattern alpha_pattern bias
    target_modules exclude_modules layers_to_transform layers_pattern modules_to_save trainable_token_indices
    ensure_weight_tying"""
# These concern training, or layers that no family has.
INERT = """task_type auto_mapping peft_version inference_mode lora_dropout fan_in_fan_out megatron_config
    megatron_core loftq_config eva_config corda_config astra_config lora_ga_config velora_config
    runtime_config qalora_group_size"""
REFUSED = {
    "use_dora": True,
    "use_qalora": True,
    "use_bdlora": {"nblocks": 2},
    "lora_bias": True,
    "init_lora_weights": "pissa_niter_4",
    "alora_invocation_tokens": [1],
    "layer_replication": [[0, 1]],
    "target_parameters": ["a"],
    "arrow_config": {"top_k": 1},
    "kasa_config": {"beta": 1},
    "monteclora_config": {"n": 1},
}


def test_every_setting_of_peft_is_accounted_for(work, models, tmp_path):
    assert {field.name for field in dataclasses.fields(peft.LoraConfig)} == {
        *OBEYED.split(),
        *INERT.split(),
        *REFUSED,
    }
    for key, value in (REFUSED | {"peft_type": "IA3", "use_a_later_idea": True}).items():
        folder = copy_of(work / "plain", tmp_path / key)
        edit_json(folder / "adapter_config.json", **{key: value})
        assert f"adapter_config.json: {key} is" in refusal(folder)


QUERY = "base_model.model.model.layers.0.self_attn.q_proj."


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"lora_B.weight": None}, "has no lora_B"),
        (
            {"lora_A.weight": torch.ones(5, 128)},
            "rank 4 on the base's matrix of [144, 128] needs floats of [4, 128]",
        ),
        ({"lora_B.weight": torch.full((144, 4), math.nan)}, "holds NaN"),
        ({"lora_magnitude_vector": torch.ones(144)}, "DoRA"),
        ({"lora_embedding_A": torch.ones(4, 4)}, "LoRA on an embedding"),
        ({"other.weight": torch.ones(4)}, "made for another model"),
    ],
)
def test_a_wrong_tensor_is_named(work, models, tmp_path, changes, complaint):
    folder = copy_of(work / "plain", tmp_path / "adapter")
    added = {QUERY + name: tensor for name, tensor in changes.items()}
    rewrite_tensors(
        folder, lambda tensors: {k: v for k, v in (tensors | added).items() if v is not None}, WEIGHTS
    )
    (tmp_path / "in.jsonl").write_text(json.dumps(SCORING))
    line = refusal(folder, "--device", "cpu", "--input", tmp_path / "in.jsonl", verb="generate", last=True)
    assert f"{WEIGHTS}: {QUERY}" in line
    assert complaint in line


def test_what_is_missing_or_ambiguous_is_named(work, models, tmp_path):
    folder = copy_of(work / "plain", tmp_path / "adapter")
    assert "holds an adapter already" in refusal(folder, "--lora", work / "sparse")
    assert "not an adapter" in refusal(work / "base", "--lora", work / "base")
    assert "takes NAME=PATH" in refusal(work / "base", "--lora-modules", folder)
    assert "the name a twice" in refusal(work / "base", "--lora-modules", f"a={folder}", f"a={folder}")
    [failed] = generate(
        work / "base", [SCORING | {"lora": "b"}], "--lora-modules", f"a={folder}", exit_code=1
    )
    assert "has loaded only a" in failed["error"]
    edit_json(folder / "adapter_config.json", base_model_name_or_path="someone/absent")
    assert "hf download someone/absent" in refusal(folder)
    (folder / WEIGHTS).rename(folder / "adapter_model.bin")
    assert "pickle" in refusal(work / "base", "--lora", folder)
