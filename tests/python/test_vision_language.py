"""Qwen-VL, Gemma 3, Mistral 3, InternVL and Molmo2 beside transformers and its processors."""

import copy
import functools
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import quantizers
import torch
import transformers
from bitsandbytes.functional import quantize_4bit
from harness import GREEDY, ROOT, copy_of, edit_json, generate, report, shoal, unpacked
from originals import ROUTER, dequantize, exact_logprobs_of, randomize, save
from quantizers import rewrite_tensors
from saved_checkpoints import refusal
from test_adapters import adapt
from vision_language import (
    CONFIGS,
    ID,
    SPECIAL,
    conversation,
    convert_to_opengvlabs,
    draw_images,
    inputs_for,
    make_processor,
    padded,
)

EMULATED = {"program": "shoal-cuda-emulated"}
BIDIRECTIONAL = ["gemma3", "molmo2"]
SHORT_STEPS = ["--max-num-batched-tokens", 23]


@dataclass
class Tiny:
    model: torch.nn.Module
    processor: transformers.ProcessorMixin
    folder: Path

    @staticmethod
    def saved(name, folder):
        torch.manual_seed(1)
        config = transformers.AutoConfig.for_model(
            name.split("-")[0], **json.loads(json.dumps(CONFIGS[name]))
        )
        model = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager")
        save(randomize(model), folder)
        processor = make_processor(name)
        processor.save_pretrained(folder)
        return Tiny(model, processor, folder)

    def logprobs_after(self, ids, inputs, output_ids):
        """A row for each token of the prompt and the output."""
        return exact_logprobs_of(self.model, ids + output_ids, **padded(inputs, len(ids + output_ids)))

    def error_of(self, request, result):
        """Of the log-probabilities along Shoal's own tokens, once the prompts are found equal."""
        ids, inputs = inputs_for(self.processor, request)
        assert result["prompt_token_ids"] == ids
        expected = self.logprobs_after(ids, inputs, result["token_ids"][:-1])[len(ids) - 1 :]
        rows = zip(expected, result["top_logprobs"], strict=True)
        return max(abs(logprob - row[token]) for row, best in rows for token, logprob in best)

    def largest_error(self, requests, *flags, folder=None, **options):
        results = generate(
            folder or self.folder, [request | ASKED for request in requests], *flags, **options
        )
        return max(map(self.error_of, requests, results))


# transformers cannot take an image's token in the output.
ASKED = GREEDY | {
    "max_tokens": 3,
    "top_logprobs": 20,
    "return_prompt_ids": True,
    "logit_bias": {ID[token]: -100 for token in SPECIAL.split()[: SPECIAL.split().index("<|image|>")]},
}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return draw_images(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return functools.cache(lambda name: Tiny.saved(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="module")
def dialogue(images):
    return conversation([images["wide"], "A", images["tall"]], ["B"], ["\n", images["tiny"], "\nC"])


def own_copy(tiny, tmp_path):
    """Without the weights, which are saved under the names of transformers' modules."""
    model = copy.deepcopy(tiny.model)
    model.save_pretrained = functools.partial(model.save_pretrained, save_original_format=False)
    return Tiny(model, tiny.processor, copy_of(tiny.folder, tmp_path / "model", "*.safetensors"))


@pytest.mark.parametrize("name", CONFIGS)
def test_images_of_any_shape(saved, images, dialogue, name):
    requests = [conversation([file, "What is this?"]) for file in images.values()]
    assert saved(name).largest_error([*requests, conversation(["Hi"]), dialogue]) < 1e-4
    inspected = report("inspect", saved(name).folder)
    assert (inspected["missing"], inspected["unexpected"]) == ([], [])


@pytest.mark.parametrize("name", CONFIGS)
def test_uneven_layouts(saved, images, dialogue, name):
    requests = [dialogue, conversation([images["large"], "?"])]
    for tp, pp in [(4, 1), (2, 3)]:
        assert saved(name).largest_error(requests, *SHORT_STEPS, tp=tp, pp=pp) < 1e-4


@pytest.mark.parametrize("name", CONFIGS)
def test_on_the_emulated_gpu(saved, images, name):
    request = conversation([images["tiny"], "A", images["tall"], "B"])
    assert saved(name).largest_error([request], "--device", "cuda", tp=2, **EMULATED) < 2e-4


@pytest.mark.parametrize("name", ["qwen2_5_vl", "gemma3", "molmo2-olmo"])
def test_fast_precision(saved, dialogue, name):
    assert saved(name).largest_error([dialogue], precision="fast") < 0.02
    assert saved(name).largest_error([dialogue], "--device", "cuda", precision="fast", **EMULATED) < 0.15


@pytest.mark.parametrize("name", ["qwen3_vl", "gemma3", "internvl-6b", "molmo2-olmo"])
def test_reproducible_bits_depend_on_neither_layout_nor_steps(saved, dialogue, name):
    def run(*flags, **layout):
        return generate(
            saved(name).folder, [dialogue | ASKED], "--reproducible", *flags, precision="fast", **layout
        )

    assert run() == run(*SHORT_STEPS, tp=3, pp=2)


@pytest.mark.parametrize("name", CONFIGS)
def test_the_names_of_transformers_modules_load_and_split(saved, dialogue, tmp_path, name):
    tiny = own_copy(saved(name), tmp_path)
    tiny.model.save_pretrained(tiny.folder)
    shoal("convert", "--model", tiny.folder, "--output", tmp_path / "split", "--tp", 2)
    assert tiny.largest_error([dialogue], folder=tmp_path / "split", tp=2) < 1e-4


def bitsandbytes(model, folder):
    """The encoder too, as transformers does it."""
    parts = {}
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and name != "lm_head" and not re.search(ROUTER, name + "."):
            codes, state = quantize_4bit(module.weight.data, quant_type="nf4", compress_statistics=True)
            parts[name] = {"weight": codes} | {
                f"weight.{key}": it for key, it in state.as_dict(packed=True).items()
            }
            module.weight.data = dequantize(codes, state)
    quantizers.save_with(model, folder, parts, {"quant_method": "bitsandbytes", "load_in_4bit": True})


FORMATS = {
    "bitsandbytes": bitsandbytes,
    "gptq": functools.partial(quantizers.gptq, group_size=32, desc_act=True, left_alone=["vision_tower"]),
    "awq": functools.partial(quantizers.awq, group_size=32, left_alone=["vision_tower"]),
    "compressed-tensors": functools.partial(
        quantizers.compressed_tensors, num_bits=8, type="float", strategy="channel"
    ),
    "fp8": functools.partial(quantizers.fp8, block=(64, 64)),
}
# Formats do not know families, so each family tries one.
PAIRS = [
    ("qwen2_vl", "gptq"),
    ("qwen2_5_vl", "bitsandbytes"),
    ("qwen3_vl", "fp8"),
    ("gemma3", "compressed-tensors"),
    ("gemma3", "bitsandbytes"),
    ("mistral3", "awq"),
    ("internvl-6b", "awq"),
    ("molmo2", "bitsandbytes"),
]


@pytest.mark.parametrize(("name", "kind"), PAIRS)
def test_weight_formats(saved, dialogue, tmp_path, name, kind):
    tiny = own_copy(saved(name), tmp_path)
    with torch.compiler.set_stance("force_eager"):
        FORMATS[kind](tiny.model, tiny.folder)
    assert tiny.largest_error([dialogue], tp=3) < 1e-4


@pytest.mark.parametrize("name", [name for name in CONFIGS if "-" not in name and "moe" not in name])
def test_an_adapter_on_all_linear_layers(saved, dialogue, tmp_path, name):
    """It has the names of transformers' modules, and the base the published ones."""
    tiny = saved(name)
    merged = Tiny(adapt(tiny.model, tmp_path).merge_and_unload(), tiny.processor, tiny.folder)
    assert merged.largest_error([dialogue], "--lora", tmp_path, tp=3) < 1e-4


@pytest.mark.parametrize("in_fp8", [False, True])
def test_qwens_experts_as_published_are_transposed(saved, dialogue, tmp_path, in_fp8):
    tiny = own_copy(saved("qwen3_vl_moe"), tmp_path)
    stored = {}
    for name, stack in tiny.model.named_parameters():
        if stack.ndim != 3:
            continue
        stored[name] = stack.data.mT
        if in_fp8:
            scales = torch.rand(len(stack), stack.shape[1] // 64, stack.shape[2] // 64) / 100 + 0.005
            spread = torch.kron(scales, torch.ones(64, 64))
            codes = (stack.data / spread).to(torch.float8_e4m3fn)
            stack.data = codes.float() * spread
            stored |= {name: codes.mT, f"{name}_scale_inv": scales.mT}
    tiny.model.save_pretrained(tiny.folder)
    rewrite_tensors(tiny.folder, lambda tensors: tensors | stored)
    if in_fp8:
        edit_json(
            tiny.folder / "config.json",
            quantization_config={"quant_method": "fp8", "weight_block_size": [64, 64]},
        )
    for flag in ("--enable-expert-parallel", "--no-enable-expert-parallel"):
        assert tiny.largest_error([dialogue], flag, tp=2) < 1e-4


def test_qwens_decoder_as_published_has_no_text_config(saved, dialogue, tmp_path):
    folder = copy_of(saved("qwen2_5_vl").folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    text = config.pop("text_config")
    rope = text.pop("rope_parameters")
    older = {
        "rope_theta": rope["rope_theta"],
        "rope_scaling": {"type": "mrope", "mrope_section": rope["mrope_section"]},
    }
    (folder / "config.json").write_text(json.dumps(text | config | older))
    assert saved("qwen2_5_vl").largest_error([dialogue], folder=folder) < 1e-4


def test_molmo2_as_published_counts_blocks_that_it_does_not_store(saved, dialogue, tmp_path):
    folder = copy_of(saved("molmo2").folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    vision = config.pop("vision_config")
    older = {
        "image_default_input_size": vision.pop("image_size"),
        "image_patch_size": vision.pop("patch_size"),
    }
    config["vit_config"] = vision | older | {"num_hidden_layers": 5}
    del config["adapter_config"]["vision_feature_layer"]
    config["adapter_config"]["vit_layers"] = [-3, -5]
    (folder / "config.json").write_text(json.dumps(config))
    assert saved("molmo2").largest_error([dialogue], folder=folder) < 1e-4


@pytest.mark.parametrize("name", ["internvl", "internvl-6b"])
def test_internvl_as_opengvlab_publishes_it(saved, dialogue, tmp_path, name):
    folder = copy_of(saved(name).folder, tmp_path / "model")
    processor = convert_to_opengvlabs(folder, CONFIGS[name])
    assert Tiny(saved(name).model, processor, folder).largest_error([dialogue], tp=2) < 1e-4


@pytest.mark.parametrize("name", BIDIRECTIONAL)
def test_the_prefix_cache_shares_no_keys_that_later_images_change(saved, images, name):
    """One at a time, so that each finds what the earlier ones left."""
    first = [images["wide"], "A"]
    requests = [
        conversation(first + rest) for rest in ([], [images["tall"]], [images["tiny"]], [images["tall"], "B"])
    ]
    assert saved(name).largest_error(requests, "--max-num-seqs", 1, *SHORT_STEPS) < 1e-4


def test_the_tokens_of_an_image_are_scored_too(saved, images):
    tiny = saved("gemma3")
    request = conversation([images["tiny"], "A", images["tall"]])
    ids, inputs = inputs_for(tiny.processor, request)
    [result] = generate(tiny.folder, [request | {"max_tokens": 1, "prompt_logprobs": True}], *SHORT_STEPS)
    expected = tiny.logprobs_after(ids, inputs, [])[np.arange(len(ids) - 1), ids[1:]]
    np.testing.assert_allclose(result["prompt_logprobs"], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl", "gemma3"])
def test_the_real_chat_template_words_a_dialogue(saved, dialogue, name):
    tiny = saved(name)
    file = unpacked("trl", "1.21.0") / f"chat_templates/{name}.jinja"
    processor = copy.copy(tiny.processor)
    processor.chat_template = file.read_text()
    system = {"role": "system", "content": [{"type": "text", "text": "Be brief."}]}
    requests = [dialogue, {"messages": [system, *dialogue["messages"]]}, conversation(["Hi"])]
    assert Tiny(tiny.model, processor, tiny.folder).largest_error(requests, "--chat-template", file) < 1e-4


def test_molmo2_names_the_flag_for_images_that_lie_too_far_apart(saved, images):
    request = conversation([images["tiny"], "x" * 4200, images["tiny"]]) | {"max_tokens": 1}
    [result] = generate(saved("molmo2").folder, [request], exit_code=1)
    [tokens] = re.findall(r"raise --max-num-batched-tokens to (\d+)", result["error"])
    [result] = generate(saved("molmo2").folder, [request], "--max-num-batched-tokens", tokens)
    assert len(result["token_ids"]) == 1


@pytest.mark.parametrize(
    ("name", "flag", "value", "settings"),
    [
        ("mistral3", "--longest-edge", 60, {"size": {"longest_edge": 60}}),
        ("internvl", "--max-dynamic-patch", 2, {"max_patches": 2}),
        ("molmo2", "--max-crops", 2, {"max_crops": 2}),
    ],
)
def test_a_flag_makes_images_smaller(saved, dialogue, name, flag, value, settings):
    tiny = saved(name)
    processor = copy.copy(tiny.processor)
    processor.image_processor = type(processor.image_processor).from_dict(
        processor.image_processor.to_dict() | settings
    )
    assert Tiny(tiny.model, processor, tiny.folder).largest_error([dialogue], flag, value) < 1e-4


def test_raw_prompts_and_token_ids_place_images_too(saved, images):
    common = ASKED | {"images": [images["wide"]]}
    [raw] = generate(saved("gemma3").folder, [common | {"prompt": "<start_of_image>A", "raw": True}])
    others = [
        {"prompt": "A", "raw": True},
        {"input_ids": raw["prompt_token_ids"]},
        {"input_ids": [ID["<s>"], ID["<start_of_image>"], ID["A"]]},
    ]
    for result in generate(saved("gemma3").folder, [common | other for other in others]):
        assert (result["prompt_token_ids"], result["token_ids"]) == (
            raw["prompt_token_ids"],
            raw["token_ids"],
        )


@pytest.mark.parametrize(
    "part", [{"type": "video", "video": "a.mp4"}, {"type": "video_url", "video_url": {"url": "a.mp4"}}]
)
def test_video_is_refused_by_name(saved, part):
    [result] = generate(
        saved("qwen3_vl").folder, [{"messages": [{"role": "user", "content": [part]}]}], exit_code=1
    )
    assert "video is not supported" in result["error"]


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("gemma3", {"mm_tokens_per_image": 25}),
        ("mistral3", {"vision_feature_layer": [-1, -2]}),
        ("mistral3", {"spatial_merge_size": 3}),
        ("internvl", {"downsample_ratio": 0.25}),
        ("internvl", {"vision_feature_select_strategy": "full"}),
    ],
    ids=str,
)
def test_a_setting_that_cannot_run_is_named(saved, tmp_path, name, keys):
    folder = copy_of(saved(name).folder, tmp_path / "model")
    edit_json(folder / "config.json", **keys)
    assert next(iter(keys)) in refusal(folder)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_stand_in_runs(saved, images, tmp_path, name):
    folder = copy_of(saved(name).folder, tmp_path / "settings", "*.safetensors", "token*", "*.jinja")
    shoal("synth", "--model", folder, "--output", tmp_path / "model", "--quantize", "nf4")
    [result] = generate(
        tmp_path / "model",
        [{"prompt": "Hi", "images": [images["wide"]], "max_tokens": 2, "ignore_eos": True}],
    )
    assert len(result["token_ids"]) == 2


def test_a_32b_model_in_4_bits_fits_two_24_gb_cards_with_its_largest_image(tmp_path):
    text = {"hidden_size": 5120, "intermediate_size": 25600, "num_hidden_layers": 64, "head_dim": 128}
    transformers.Qwen3VLConfig(
        text_config=text | {"num_attention_heads": 64, "num_key_value_heads": 8},
        vision_config={"out_hidden_size": 5120},
    ).save_pretrained(tmp_path)
    cluster = ROOT / "configs/clusters/2x24gb.toml"
    plan = report("plan", "--model", tmp_path, "--quantize", "nf4", "--cluster", cluster)
    assert plan["max_model_len"] > 2 * 16384
