"""Mixtures of experts against `transformers`: every family, storage, weight format and placement."""

import json
import re
from functools import partial

import numpy as np
import pytest
import torch
from harness import GREEDY, copy_of, generate, report, shoal, speculate
from mixtures import BY_WIDTH, GLM, MIXTURES, MULTIPLIERS, ROUTED, WHOLE, store_in_mxfp4
from originals import quantize_in_place, save, with_linear_experts
from quantizers import rewrite_tensors
from safetensors.torch import load_file
from saved_checkpoints import IDS, changed, refusal
from test_transformers_parity import random_model
from test_weight_formats import FORMATS, SCORING, errors_against

EMULATED = {"program": "shoal-cuda-emulated"}
VARIANTS = {name: (name, sizes) for name, sizes in MIXTURES.items()} | {
    "qwen3_moe, every other layer": (
        "qwen3_moe",
        ROUTED | {"decoder_sparse_step": 2, "attention_bias": True},
    ),
    "glm4_moe without groups": (
        "glm4_moe",
        GLM | {"n_group": 1, "topk_group": 1, "norm_topk_prob": False, "first_k_dense_replace": 0},
    ),
    "granite": ("granite", MULTIPLIERS | {"attention_bias": True, "mlp_bias": True}),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A function that gives the folder and the model of a variant."""
    known = {}

    def make(name):
        if name not in known:
            model_type, sizes = VARIANTS[name]
            known[name] = tmp_path_factory.mktemp(model_type), random_model(model_type, **sizes)
            save(*known[name][::-1])
        return known[name]

    return make


def largest_error(model, folder, *flags, **options):
    return errors_against(model, *generate(folder, [SCORING], *flags, **options)).max()


def usual_error(model, folder, *flags, **options):
    """In `fast`. The median, since rounding may send a token to another expert."""
    return np.median(errors_against(model, *generate(folder, [SCORING], *flags, precision="fast", **options)))


@pytest.mark.parametrize("name", VARIANTS)
def test_a_family_equals_transformers_on_uneven_layouts(saved, name):
    folder, model = saved(name)
    assert largest_error(model, folder) < 1e-4
    assert largest_error(model, folder, WHOLE, tp=3) < 1e-4
    assert largest_error(model, folder, BY_WIDTH, "--max-num-batched-tokens", 23, tp=2, pp=2) < 1e-4
    assert usual_error(model, folder) < 0.02
    inspected = report("inspect", "--model", folder)
    assert inspected["missing"] + inspected["unexpected"] + inspected["misshapen"] == []


@pytest.mark.parametrize(("index", "name"), list(enumerate(MIXTURES)))
def test_a_family_equals_transformers_on_cuda(saved, index, name):
    folder, model = saved(name)
    one, other = (WHOLE, BY_WIDTH) if index % 2 else (BY_WIDTH, WHOLE)
    assert largest_error(model, folder, "--device", "cuda", one, tp=3, **EMULATED) < 1e-4
    assert usual_error(model, folder, "--device", "cuda", other, tp=2, **EMULATED) < 0.03


@pytest.mark.parametrize("placement", [WHOLE, BY_WIDTH])
def test_ranks_may_outnumber_experts_and_their_blocks(tmp_path, placement):
    model = random_model(
        "gpt_oss", num_local_experts=2, num_experts_per_tok=2, intermediate_size=96, head_dim=32
    )
    save(model, tmp_path)
    assert largest_error(model, tmp_path, placement, tp=5) < 1e-4


@pytest.mark.parametrize("name", MIXTURES)
def test_the_names_of_transformers_own_modules_load_too(saved, tmp_path, name):
    folder, model = saved(name)
    model.save_pretrained(tmp_path, save_original_format=False)
    assert any(tensor.ndim == 3 for tensor in load_file(tmp_path / "model.safetensors").values())
    assert largest_error(model, tmp_path, tp=2) < 1e-4


@pytest.mark.parametrize("name", ["qwen2_moe", "glm4_moe"])
def test_quantizing_at_load_and_by_convert_gives_bitsandbytes_weights(tmp_path, name):
    model = random_model(name, **MIXTURES[name])
    model.save_pretrained(tmp_path / "stacked", save_original_format=False)
    quantize_in_place(with_linear_experts(model), "nf4")
    assert largest_error(model, tmp_path / "stacked", "--quantize", "nf4", BY_WIDTH, tp=3) < 1e-4
    shoal("convert", "--model", tmp_path / "stacked", "--quantize", "nf4", "--output", tmp_path / "nf4")
    assert largest_error(model, tmp_path / "nf4", WHOLE, tp=2) < 1e-4
    assert usual_error(model, tmp_path / "nf4", "--device", "cuda", **EMULATED) < 0.03


def test_transposed_and_interleaved_experts_are_converted_as_they_are_quantized_at_load(saved, tmp_path):
    folder, _ = saved("gpt_oss")
    shoal("convert", "--model", folder, "--quantize", "nf4", "--output", tmp_path / "nf4")
    assert generate(tmp_path / "nf4", [SCORING]) == generate(folder, [SCORING], "--quantize", "nf4")


def nested_nf4(model, folder):
    model.save_pretrained(folder)
    rewrite_tensors(folder, lambda tensors: tensors | quantize_in_place(model, "nf4", nested=True))


EXPERT_FORMATS = {
    "nested nf4": nested_nf4,
    "awq, with one expert left alone": partial(FORMATS["awq"], group_size=32, left_alone=["experts.2."]),
    **{
        name: FORMATS[name]
        for name in [
            "gptq in activation order",
            "packed int4",
            "packed int8 with zero points by channel",
            "compressed FP8 by block, beside int4",
            "fp8 by block",
            "modelopt",
        ]
    },
}


def quantized_mixture(folder, name):
    sizes = ROUTED | {
        "num_experts": 5,
        "moe_intermediate_size": 384,
        "hidden_size": 256,
        "num_hidden_layers": 2,
    }
    model = with_linear_experts(random_model("qwen3_moe", **sizes))
    EXPERT_FORMATS[name](model, folder)
    return model


@pytest.mark.parametrize("name", EXPERT_FORMATS)
def test_quantized_experts_equal_transformers(tmp_path, name):
    model = quantized_mixture(tmp_path, name)
    assert largest_error(model, tmp_path, WHOLE, tp=2) < 1e-4
    assert usual_error(model, tmp_path) < 0.03
    assert usual_error(model, tmp_path, "--device", "cuda", **EMULATED) < 0.03
    if "activation order" in name:
        assert "in activation order" in refusal(tmp_path, "--tp", 2, BY_WIDTH)
    else:
        assert largest_error(model, tmp_path, BY_WIDTH, tp=4) < 1e-4


def test_stacked_fp8_experts_equal_those_stored_one_by_one(tmp_path):
    model = quantized_mixture(tmp_path, "fp8 by block")

    def stack(tensors):
        for prefix in {name.split("experts.")[0] + "experts." for name in tensors if "experts." in name}:
            for stacked, modules in {
                "gate_up_proj": ["gate_proj", "up_proj"],
                "down_proj": ["down_proj"],
            }.items():
                for suffix in ("", "_scale_inv"):
                    each = [
                        torch.cat([tensors.pop(f"{prefix}{i}.{it}.weight{suffix}") for it in modules])
                        for i in range(5)
                    ]
                    tensors[prefix + stacked + suffix] = torch.stack(each)
        return tensors

    rewrite_tensors(tmp_path, stack)
    assert largest_error(model, tmp_path, BY_WIDTH, tp=2) < 1e-4


@pytest.mark.parametrize(
    "sizes", [{}, {"hidden_size": 96, "intermediate_size": 160}], ids=["whole blocks", "half blocks"]
)
def test_mxfp4_stays_at_four_bits(tmp_path, sizes):
    folder = tmp_path / "model"
    save(random_model("gpt_oss", **MIXTURES["gpt_oss"] | sizes), folder)
    model = store_in_mxfp4(folder)
    assert largest_error(model, folder, BY_WIDTH, tp=2) < 1e-4
    assert largest_error(model, folder, "--device", "cuda", WHOLE, tp=2, **EMULATED) < 1e-4
    assert usual_error(model, folder) < 0.03
    assert usual_error(model, folder, "--device", "cuda", **EMULATED) < 0.03
    shoal("convert", "--model", folder, "--tp", 3, WHOLE, "--output", tmp_path / "split")
    assert generate(tmp_path / "split", [SCORING], tp=3) == generate(folder, [SCORING], WHOLE, tp=3)
    assert "pre-split with its experts whole" in refusal(tmp_path / "split", BY_WIDTH)
    if not sizes:
        settings = copy_of(folder, tmp_path / "settings", "*.safetensors")
        planned = [report("plan", "--model", it)["ranks"][0]["weight_bytes"] for it in (folder, settings)]
        assert (
            planned[0] == planned[1] == pytest.approx((folder / "model.safetensors").stat().st_size, rel=0.1)
        )
        shoal("synth", "--model", settings, "--output", tmp_path / "random")
        assert -12 < np.mean(generate(tmp_path / "random", [SCORING])[0]["prompt_logprobs"]) < -4


@pytest.mark.parametrize(
    ("name", "device"), [("qwen2_moe", "cpu"), ("gpt_oss", "cpu"), ("glm4_moe", "cuda"), ("mixtral", "cuda")]
)
def test_reproducible_bits_depend_on_neither_layout_nor_batch(saved, name, device):
    flags = ["--reproducible", "--quantize", "nf4", "--device", device]
    options = {"precision": "fast"} | (EMULATED if device == "cuda" else {})
    [alone] = generate(saved(name)[0], [SCORING], *flags, **options)
    others = [SCORING | {"input_ids": IDS[5:30]}, SCORING]
    assert generate(saved(name)[0], others, *flags, "--max-num-batched-tokens", 17, tp=3, **options)[1] | {
        "id": 0
    } == alone | {"id": 0}


def test_speculation_and_the_prefix_cache_change_no_token(saved):
    folder, _ = saved("glm4_moe")
    requests = [{"input_ids": IDS * 2 + IDS[:length], "max_tokens": 12, **GREEDY} for length in (5, 9)]
    expected = [result["token_ids"] for result in generate(folder, requests, "--no-enable-prefix-caching")]
    flags = [
        "--precision",
        "f32",
        "--max-num-seqs",
        1,
        "--draft-model",
        folder,
        "--fixed-draft-length",
        "--tp",
        2,
        WHOLE,
    ]
    results, accepted, drafted = speculate(folder, requests, *flags, ranks=2)
    assert [result["token_ids"] for result in results] == expected
    assert accepted == drafted > 0


def test_a_decode_step_is_one_graph_whatever_the_number_of_experts(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOAL_EMULATED_TRACE", "all")
    kernels = set()
    for count in (4, 40):
        folder = tmp_path / str(count)
        save(random_model("mixtral", num_local_experts=count, intermediate_size=64), folder)
        request = json.dumps({"input_ids": [1, 2], "max_tokens": 5, **GREEDY})
        log = shoal(
            "generate", "--model", folder, "--device", "cuda", "--input", "-", stdin=request, **EMULATED
        ).stderr
        kernels.add(tuple(re.findall(r"graph of (\d+) kernels", log.split("self-check passed")[1])))
    [graphs] = kernels
    assert len(graphs) == 4


def test_bench_reports_each_ranks_load(saved):
    words = [
        "bench",
        "--model",
        saved("mixtral")[0],
        "--tp",
        2,
        "--input-len",
        10,
        "--output-len",
        1,
        "--num-iters",
        1,
        "--num-iters-warmup",
        0,
    ]
    whole, by_width = (
        json.loads(shoal(*words, placement, "--json", ranks=2).stdout) for placement in (WHOLE, BY_WIDTH)
    )
    rows = 2 * (10 + 10 + 1)  # the last layer takes only the sampled token
    loads = [rank["expert_rows"] for rank in whole["ranks"]]
    assert sum(loads) == rows
    assert whole["expert_imbalance"] == pytest.approx(2 * max(loads) / rows)
    assert [rank["expert_rows"] for rank in by_width["ranks"]] == [rows, rows]
    assert by_width["expert_imbalance"] == pytest.approx(4 / 3)  # two of three blocks
    assert "times the mean load" in shoal(*words, ranks=2).stdout


def test_glms_layer_for_speculation_is_left_out_silently(saved, tmp_path):
    folder = changed(saved("glm4_moe")[0], tmp_path, num_hidden_layers=2)
    assert (
        "warning"
        not in shoal("generate", "--model", folder, "--input", "-", stdin=json.dumps(SCORING)).stderr
    )


@pytest.mark.parametrize(
    ("name", "keys", "complaint"),
    [
        ("mixtral", {"num_experts_per_tok": 8}, "num_experts_per_tok is 8, but there are only 7 experts"),
        ("mixtral", {"num_local_experts": 5000}, "num_local_experts"),
        ("mixtral", {"num_local_experts": 8}, "experts.7.w3.weight, which config.json implies, is missing"),
        ("granitemoe", {"num_local_experts": 6}, "input_linear.weight has the shape [7, 384, 128]"),
        ("glm4_moe", {"n_group": 5}, "n_group must divide"),
        ("glm4_moe", {"n_group": 6, "topk_group": 1}, "topk_group leaves fewer"),
        ("gpt_oss", {"swiglu_alpha": 1.0}, "swiglu_alpha"),
    ],
)
def test_a_configuration_that_does_not_fit_is_named(saved, tmp_path, name, keys, complaint):
    assert complaint in refusal(changed(saved(name)[0], tmp_path, **keys))


@pytest.mark.parametrize(
    "targets", [["q_proj", "shared_expert_gate", "shared_expert.down_proj"], ["experts.1.up_proj"]]
)
def test_adapters_apply_to_all_but_routed_experts(tmp_path, targets):
    import peft

    model = with_linear_experts(random_model("qwen2_moe", **MIXTURES["qwen2_moe"]))
    model.save_pretrained(tmp_path / "base")
    model.config.model_type = "other"  # or peft would take the names for those of stacked experts
    adapted = peft.get_peft_model(
        model, peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False)
    )
    adapted.save_pretrained(tmp_path / "adapter")
    flags = ["--lora", tmp_path / "adapter"]
    if len(targets) == 1:
        assert "adapts a routed expert" in refusal(tmp_path / "base", *flags)
    else:
        assert largest_error(adapted, tmp_path / "base", *flags, tp=2) < 1e-4
