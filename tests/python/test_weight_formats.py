"""AWQ, GPTQ, compressed-tensors and FP8 checkpoints from their makers, against transformers."""

import json
import math
import pydoc_data.topics
from functools import partial

import numpy as np
import pytest
import quantizers
import torch
import transformers
from harness import GREEDY, copy_of, edit_json, generate, report, shoal, synthesize
from originals import logprobs_of
from quantizers import awq, compressed_tensors, fp8, gptq, modelopt, rewrite_tensors
from safetensors.torch import load_file
from saved_checkpoints import IDS, refusal
from test_transformers_parity import USUAL, random_model

# No rank count from 2 divides its groups of 128, and heads end within blocks.
SIZES = {
    "hidden_size": 256,
    "intermediate_size": 640,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "head_dim": 48,
}
INT4 = {"num_bits": 4, "strategy": "group", "group_size": 128}
E4M3 = {"num_bits": 8, "type": "float"}
FORMATS = {
    "awq": awq,
    "awq, groups of 32, some left alone": partial(awq, group_size=32, left_alone=["k_proj", "0.mlp"]),
    "gptq": gptq,
    "gptq with zero points": partial(gptq, group_size=64, sym=False),
    "gptq_v2, whole rows": partial(gptq, group_size=-1, sym=False, format="gptq_v2"),
    "gptq in activation order": partial(gptq, sym=False, desc_act=True),
    "gptq, 8 bits in activation order": partial(gptq, bits=8, group_size=32, sym=False, desc_act=True),
    "packed int4": partial(compressed_tensors, **INT4),
    "packed int4 with zero points, and the head": partial(
        compressed_tensors, **INT4, symmetric=False, ignore=[]
    ),
    "packed int8 with zero points by channel": partial(
        compressed_tensors, num_bits=8, strategy="channel", symmetric=False
    ),
    "packed int8 with one zero point": partial(
        compressed_tensors, num_bits=8, strategy="tensor", symmetric=False
    ),
    "compressed FP8 by channel": partial(compressed_tensors, **E4M3, strategy="channel"),
    "compressed FP8 by block, beside int4": partial(
        compressed_tensors,
        **E4M3,
        strategy="block",
        block_structure=[128, 128],
        others={"re:.*(up|q)_proj$": INT4},
    ),
    "fp8 by block": fp8,
    "fp8 by tensor": partial(fp8, block=None),
    "modelopt": modelopt,
}
SCORING = {"input_ids": IDS, "max_tokens": 3, "prompt_logprobs": True, "logprobs": True, **GREEDY}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A function that gives the folder and the dequantized model of a format."""
    known = {}

    def make(name):
        if name not in known:
            model, folder = random_model("qwen2", **SIZES), tmp_path_factory.mktemp("quantized")
            # A group without a negative weight has the zero point 0, which GPTQ's first format cannot store.
            model.model.layers[0].mlp.up_proj.weight.data[2].abs_()
            FORMATS[name](model, folder)
            known[name] = folder, model
        return known[name]

    return make


def errors_against(model, result):
    ids = IDS + result["token_ids"]
    expected = logprobs_of(model, ids[:-1])[np.arange(len(ids) - 1), ids[1:]]
    return np.abs(result["prompt_logprobs"] + result["logprobs"] - expected)


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_equals_transformers_on_uneven_layouts(made, name):
    folder, model = made(name)
    for tp, pp in ((1, 2), (3, 1)):
        assert errors_against(model, *generate(folder, [SCORING], tp=tp, pp=pp)).max() < 1e-4
    assert errors_against(model, *generate(folder, [SCORING], precision="fast")).mean() < 0.03
    inspected = report("inspect", "--model", folder)
    assert inspected["missing"] + inspected["unexpected"] + inspected["misshapen"] == []


@pytest.mark.parametrize(
    "name", ["awq", "gptq, 8 bits in activation order", "compressed FP8 by block, beside int4"]
)
def test_a_format_runs_on_cuda_and_pre_split(made, tmp_path, name):
    folder, model = made(name)
    cuda = {"program": "shoal-cuda-emulated", "tp": 2}
    assert errors_against(model, *generate(folder, [SCORING], "--device", "cuda", **cuda)).max() < 1e-4
    assert (
        errors_against(
            model, *generate(folder, [SCORING], "--device", "cuda", precision="fast", **cuda)
        ).mean()
        < 0.03
    )
    shoal("convert", "--model", folder, "--tp", 3, "--output", tmp_path / "split")
    assert generate(tmp_path / "split", [SCORING], tp=3) == generate(folder, [SCORING], tp=3)


@pytest.mark.parametrize("name", ["awq", "gptq in activation order", "fp8 by block"])
def test_reproducible_bits_do_not_depend_on_the_layout(made, name):
    one, seven = (
        generate(made(name)[0], [SCORING], "--reproducible", precision="fast", tp=tp) for tp in (1, 7)
    )
    assert one == seven


@pytest.mark.parametrize("name", FORMATS)
def test_the_configuration_alone_gives_the_makers_tensors_and_bytes(made, tmp_path, name):
    folder, _ = made(name)
    settings = copy_of(folder, tmp_path / "settings", "*.safetensors")
    planned = [report("plan", "--model", it)["ranks"][0]["weight_bytes"] for it in (folder, settings)]
    assert planned[0] == planned[1] == pytest.approx((folder / "model.safetensors").stat().st_size, rel=0.03)
    shoal("synth", "--model", settings, "--output", tmp_path / "random")
    real, random = (load_file(it / "model.safetensors") for it in (folder, tmp_path / "random"))
    sizes = [
        {
            key.removesuffix("_inv"): (it.dtype, it.numel())
            for key, it in tensors.items()
            if "input_scale" not in key
        }
        for tensors in (real, random)
    ]
    assert sizes[0] == sizes[1]
    assert -12 < np.mean(generate(tmp_path / "random", [SCORING])[0]["prompt_logprobs"]) < -4


def test_compressed_tensors_in_activation_order(tmp_path):
    """Its library no longer writes these, so this shuffles the inputs of one that it did write."""
    from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32

    model = random_model("qwen2", **SIZES)
    compressed_tensors(model, tmp_path, **INT4)

    def shuffle(tensors):
        for name, linear in quantizers.linears_of(model).items():
            order = torch.randperm(linear.in_features)
            codes = unpack_from_int32(tensors[f"{name}.weight_packed"], 4, linear.weight.shape)
            tensors[f"{name}.weight_packed"] = pack_to_int32(codes[:, order], 4)
            tensors[f"{name}.weight_g_idx"] = order.int() // 128
            linear.weight.data = linear.weight.data[:, order]
        return tensors

    rewrite_tensors(tmp_path, shuffle)
    assert errors_against(model, *generate(tmp_path, [SCORING], tp=3)).max() < 1e-4


def test_gptq_as_autogptq_saved_it(made, tmp_path):
    """With its settings in a file of their own, biases of zeros, and each zero point lowered on its own."""
    folder, model = made("gptq_v2, whole rows")
    folder = copy_of(folder, tmp_path / "model")
    edit_json(folder / "config.json", quantization_config=None)
    (folder / "quantize_config.json").write_text(
        '{"bits": 4, "group_size": -1, "desc_act": true, "sym": false}'
    )

    def lower(tensors):
        for name in [name for name in tensors if name.endswith("qzeros")]:
            tensors[name] = sum(((tensors[name] >> shift) - 1 & 15) << shift for shift in range(0, 32, 4))
        return tensors | {"model.layers.0.mlp.up_proj.bias": torch.zeros(640)}

    rewrite_tensors(folder, lower)
    assert errors_against(model, *generate(folder, [SCORING], tp=2)).max() < 1e-4
    assert report("inspect", "--model", folder)["unexpected"] == []


DOWN = "model.layers.1.mlp.down_proj."


def with_first(value):
    return lambda tensor: torch.cat([torch.tensor([value], dtype=tensor.dtype), tensor.flatten()[1:]]).view(
        tensor.shape
    )


@pytest.mark.parametrize(
    ("name", "part", "damage", "complaint"),
    [
        ("awq", "qzeros", None, "is missing"),
        ("awq", "scales", lambda it: it[1:], "needs F16 [5, 256]"),
        ("awq", "scales", with_first(math.nan), "NaN or infinite"),
        ("awq", "qweight", lambda it: it.T, "needs I32 [640, 32]"),
        ("gptq", "qzeros", lambda it: it + 0x11111111, "must be gptq_v2"),
        ("gptq", "g_idx", lambda it: it.flip(0), "desc_act"),
        ("gptq in activation order", "g_idx", None, "is missing"),
        ("gptq in activation order", "g_idx", with_first(5), "the groups are 0 to 4"),
        ("gptq in activation order", "g_idx", torch.zeros_like, "more than 128 inputs"),
        ("packed int4", "weight_shape", lambda it: it - 1, "implies [256, 640]"),
        ("packed int8 with one zero point", "weight_zero_point", None, "is missing"),
        ("fp8 by block", "weight_scale_inv", None, "is missing"),
        ("fp8 by block", "weight_scale_inv", lambda it: it.T, "needs F32 [2, 5]"),
        ("fp8 by block", "weight", lambda it: it.view(torch.float8_e5m2), "is F8_E5M2"),
        ("modelopt", "weight_scale", with_first(math.inf), "NaN or infinite"),
        ("modelopt", "pre_quant_scale", lambda _: torch.ones(640), "smooths"),
    ],
)
def test_a_damaged_side_tensor_is_named(made, tmp_path, name, part, damage, complaint):
    def change(tensors):
        original = tensors.pop(DOWN + part, None)
        return tensors | ({DOWN + part: damage(original)} if damage else {})

    folder = copy_of(made(name)[0], tmp_path / "model")
    rewrite_tensors(folder, change)
    (tmp_path / "requests.jsonl").write_text(json.dumps(SCORING))
    line = refusal(
        folder, "--device", "cpu", "--input", tmp_path / "requests.jsonl", verb="generate", last=True
    )
    assert DOWN + part in line
    assert complaint in line


def compressed(format="pack-quantized", **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": INT4 | weights}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"quant_method": "hqq"}, "hqq"),
        ({"quant_method": "awq", "version": "GEMV"}, "GEMV"),
        ({"quant_method": "awq", "group_size": 16}, "groups of 16"),
        ({"quant_method": "gptq", "bits": 3}, "bits is 3"),
        ({"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}, "marlin"),
        ({"quant_method": "gptq", "bits": 4, "dynamic": {"+:.*up": {"bits": 2}}}, "bits is 2"),
        ({"quant_method": "gptq", "bits": 4, "dynamic": {"-:(": {}}}, "no regular expression"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "e5m2"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "W4A8_AWQ"),
        (compressed("nvfp4-pack-quantized"), "nvfp4-pack-quantized"),
        (compressed("int-quantized"), "int-quantized"),
        (compressed(num_bits=2), "num_bits is 2"),
        (compressed() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        (
            compressed() | {"transform_config": {"config_groups": {"u": {"type": "hadamard"}}}},
            "transform_config",
        ),
    ],
)
def test_another_scheme_is_refused_by_name(tmp_path, settings, named):
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "llama", "quantization_config": settings, **USUAL})
    )
    assert named in refusal(tmp_path)


def test_vllms_flag_must_name_the_stored_format(tmp_path):
    folder = synthesize(
        tmp_path, {"model_type": "llama", "quantization_config": {"quant_method": "awq"}, **USUAL}
    )
    assert generate(folder, [SCORING], "--quantization", "awq_marlin") == generate(folder, [SCORING])
    assert "is not stored in fp8" in refusal(folder, "--quantization", "fp8")


TRAINED_FORMATS = {
    "awq": (partial(awq, group_size=64), 1.6),
    "gptq": (partial(gptq, group_size=32, sym=False, desc_act=True), 1.6),
    "compressed-tensors int8": (
        partial(compressed_tensors, num_bits=8, strategy="group", group_size=64),
        1.02,
    ),
    "fp8": (partial(fp8, block=(64, 64)), 1.05),
}


@pytest.mark.parametrize("name", TRAINED_FORMATS)
def test_a_trained_model_keeps_its_perplexity(real_model, tmp_path, name):
    quantize, most_growth = TRAINED_FORMATS[name]
    model = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    ids = transformers.AutoTokenizer.from_pretrained(real_model).encode(pydoc_data.topics.topics["types"])[
        :1024
    ]

    def perplexity(logprobs):
        return math.exp(-np.mean(logprobs))

    def of_transformers():
        return perplexity(logprobs_of(model, ids)[np.arange(len(ids) - 1), ids[1:]])

    original = of_transformers()
    quantize(model, tmp_path)
    expected = of_transformers()
    request = {"input_ids": ids, "max_tokens": 1, "prompt_logprobs": True}
    exact, fast = (
        perplexity(generate(tmp_path, [request], precision=it, tp=2)[0]["prompt_logprobs"])
        for it in ("f32", "fast")
    )
    print(
        f"{name}: {original:.4f} unquantized, transformers {expected:.4f}, f32 {exact:.4f}, fast {fast:.4f}"
    )
    assert exact == pytest.approx(expected, rel=1e-4)
    assert fast == pytest.approx(expected, rel=5e-3)
    assert expected < original * most_growth
