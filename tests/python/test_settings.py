"""Each key that `transformers` reads from a checkpoint is obeyed, refused by name, or cannot change results.

The keys are found by walking transformers' own classes, so a new one fails here until it is listed.
"""

import dataclasses
import inspect
import json
import re
import sys

import numpy as np
import pytest
import torch
import transformers
from harness import (
    COGVLM,
    GEMMA,
    GREEDY,
    PICTURE,
    QWEN,
    copy_of,
    edit_json,
    generate,
    only_line,
    probe,
    report,
    shoal,
)
from originals import exact_logprobs_of, randomize, save
from PIL import Image
from safetensors.torch import load_file, save_file
from test_transformers_parity import USUAL, VOCABULARY
from test_vision_parity import END, MODELS, PROCESSORS, QWEN_TEXT, SLOT, START, TOKENS
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS, RopeParameters

TEXT_FAMILIES = {
    "llama": USUAL,
    "mistral": USUAL | {"sliding_window": 9},
    "qwen2": USUAL,
    "qwen3": USUAL | {"head_dim": 32},
    "gemma3_text": USUAL | {"head_dim": 32, "sliding_window": 9, "sliding_window_pattern": 2},
    "qwen3_5_text": QWEN_TEXT,
}
IDS = [(7 * i + 3) % 290 for i in range(70)]

# A wrong value of these gives a tensor of another shape. The parity tests vary them.
SHAPING = """vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads
    num_key_value_heads head_dim attention_bias mlp_bias use_bias linear_conv_kernel_dim linear_key_head_dim
    linear_value_head_dim depth num_heads linear_num_key_heads linear_num_value_heads in_channels num_channels
    patch_size temporal_patch_size image_size spatial_merge_size out_hidden_size num_position_embeddings
    text_config vision_config"""
# The tests below, test_generation_settings.py and the parity tests hold these against transformers.
OBEYED = """hidden_act hidden_activation rms_norm_eps layer_norm_eps max_position_embeddings rope_parameters
    layer_types sliding_window use_sliding_window max_window_layers tie_word_embeddings query_pre_attn_scalar
    eos_token_id final_logit_softcapping image_token_id vision_start_token_id vision_end_token_id model_type
    dtype"""
REFUSED = {
    "is_causal": False,
    "is_encoder_decoder": True,
    "attention_chunk_size": 8,
    "kv_sharing_modes": ["reuse"],
    "per_layer_config": {"1": {"sliding_window": 4}},
    "transformers_weights": "other.safetensors",
    "quantization_config": {"quant_method": "awq"},
}
INERT = {
    "attention_dropout": 0.5,
    "attn_logit_softcapping": 0.1,  # Gemma 3 keeps it, and never passes it on
    "bos_token_id": 9,
    "pad_token_id": 8,
    "video_token_id": 296,
    "initializer_range": 0.5,
    "use_cache": False,
    "pretraining_tp": 2,
    "chunk_size_feed_forward": 4,
    "output_hidden_states": True,
    "return_dict": True,
    "transformers_version": "4.40.0",
    "architectures": ["Other"],
    "problem_type": "regression",
    "id2label": {"0": "a"},
    "label2id": {"a": 0},
}
# Methods, keys of the Gemma with images, of layers that no family here has, and one that has its own test.
ELSEWHERE = """get_text_config mm_tokens_per_image number_of_conv_states use_bidirectional_attention"""


def keys_read_by(config_class):
    """Its fields and those of its parts, and what the model's code, masks and caches look up besides."""
    keys = {field.name for field in dataclasses.fields(config_class)}
    for part in config_class.sub_configs.values():
        keys |= keys_read_by(part)
    modeling = config_class.__module__.replace("configuration_", "modeling_")
    __import__(modeling)
    for module in (sys.modules[modeling], transformers.masking_utils, transformers.cache_utils):
        code = inspect.getsource(module)
        keys |= set(re.findall(r"config\.([a-z]\w+)", code)) | set(
            re.findall(r'getattr\([\w.]*config, "([a-z]\w+)"', code)
        )
    return keys


@pytest.mark.parametrize("family", [*TEXT_FAMILIES, "ministral", *MODELS])
def test_every_key_of_a_configuration_is_accounted_for(family):
    listed = {*SHAPING.split(), *OBEYED.split(), *REFUSED, *INERT, *ELSEWHERE.split()}
    assert keys_read_by(transformers.CONFIG_MAPPING[family]) - listed == set()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A random checkpoint of each family, as transformers saves it."""
    folders = {}

    def folder_of(family):
        if family not in folders:
            folders[family] = tmp_path_factory.mktemp(family)
            torch.manual_seed(1)
            sizes = TEXT_FAMILIES.get(family) or MODELS[family] | TOKENS
            config = transformers.AutoConfig.for_model(family, **sizes)
            save(randomize(model_class(family).from_config(config)), folders[family], torch.float32)
            if family in PROCESSORS:
                kind, settings = PROCESSORS[family]
                kind(size={"shortest_edge": 5000, "longest_edge": 30000}, **settings).save_pretrained(
                    folders[family]
                )
        return folders[family]

    return folder_of


def model_class(family):
    return transformers.AutoModelForImageTextToText if family in MODELS else transformers.AutoModelForCausalLM


def changed(folder, tmp_path, file="config.json", **keys):
    """A copy, in which a key set to ... is left out."""
    copy = copy_of(folder, tmp_path / "model")
    settings = json.loads((copy / file).read_text()) | keys
    (copy / file).write_text(json.dumps({key: value for key, value in settings.items() if value is not ...}))
    return copy


def assert_as_in_transformers(folder, family, image=None, tp=1):
    model = model_class(family).from_pretrained(folder, attn_implementation="eager")
    request = {
        "input_ids": IDS,
        "max_tokens": 1,
        "top_logprobs": VOCABULARY,
        "return_prompt_ids": True,
        **GREEDY,
    }
    if image:
        request |= {"input_ids": [5, START, SLOT, END, 7], "images": [str(image)]}
    [result] = generate(folder, [request], tp=tp)
    ids, inputs = result["prompt_token_ids"], {}
    if image:
        inputs = PROCESSORS[family][0].from_pretrained(folder)([Image.open(image)], return_tensors="pt")
        inputs["mm_token_type_ids"] = (torch.tensor([ids]) == SLOT).int()
    found = [logprob for _, logprob in sorted(result["top_logprobs"][0])]
    np.testing.assert_allclose(found, exact_logprobs_of(model, ids, **inputs)[-1], atol=1e-4)


def refusal(folder, *flags, verb="plan"):
    return only_line(shoal(verb, "--model", folder, *flags, exit_code=2).stderr)


@pytest.mark.parametrize("family", TEXT_FAMILIES)
def test_inert_keys_change_nothing_here_or_there(saved, tmp_path, family):
    assert_as_in_transformers(changed(saved(family), tmp_path, **INERT, added_by_a_trainer=True), family)


@pytest.mark.parametrize("key", REFUSED)
def test_refused_keys_are_named(saved, tmp_path, key):
    assert key in refusal(changed(saved("qwen2"), tmp_path, **{key: REFUSED[key]}))
    if key != "transformers_weights":
        text = json.loads((saved("qwen3_5") / "config.json").read_text())["text_config"] | {key: REFUSED[key]}
        assert f"text_config.{key}" in refusal(
            changed(saved("qwen3_5"), tmp_path / "nested", text_config=text)
        )


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
OLD = {"rope_parameters": ..., "rope_theta": 50.0}
MIXED = ["sliding_attention", "full_attention", "sliding_attention"]
SETTINGS = {
    "theta beside the block": ("llama", OLD | {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}),
    "theta in the older block": (
        "llama",
        OLD | {"rope_scaling": {"type": "linear", "factor": 2.0, "rope_theta": 70.0}},
    ),
    "an empty older block": ("llama", {"rope_scaling": {}, "rope_parameters": YARN | {"rope_theta": 70.0}}),
    "both blocks": ("qwen2", {"rope_scaling": YARN, "rope_parameters": {"rope_theta": 70.0}}),
    "the trained length beside llama3": (
        "llama",
        OLD
        | {
            "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 128},
            "original_max_position_embeddings": 16,
        },
    ),
    "the trained length beside yarn": (
        "qwen3",
        OLD | {"rope_scaling": YARN, "original_max_position_embeddings": 64},
    ),
    "yarn's strengths": (
        "llama",
        OLD | {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5, "truncate": False}},
    ),
    "yarn's ramp": (
        "llama",
        OLD | {"rope_scaling": YARN | {"beta_fast": 2.0, "beta_slow": 0.5, "attention_factor": 1.3}},
    ),
    "yarn beyond max_position_embeddings": (
        "qwen2",
        OLD | {"rope_scaling": YARN | {"factor": 8.0}, "max_position_embeddings": 16},
    ),
    "dynamic": ("llama", OLD | {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
    "proportional": (
        "llama",
        OLD | {"rope_scaling": {"rope_type": "proportional", "factor": 2.0}, "partial_rotary_factor": 0.5},
    ),
    "gemma's older keys": ("gemma3_text", OLD | {"rope_local_base_freq": 20.0, "rope_scaling": YARN}),
    "gemma's blocks merged": (
        "gemma3_text",
        {"rope_parameters": {"full_attention": YARN}, "rope_scaling": {"factor": 2.0, "rope_theta": 30.0}},
    ),
    "yarn on part of a head": (
        "qwen3_5_text",
        {"rope_scaling": YARN | {"rope_theta": 90.0}, "partial_rotary_factor": 0.5},
    ),
    "mistral's layer types": ("mistral", {"layer_types": MIXED, "head_dim": 32}),
    "ministral": ("mistral", {"model_type": "ministral", "layer_types": MIXED, "head_dim": 32}),
    "qwen's layer types": ("qwen3", {"layer_types": MIXED, "use_sliding_window": True, "sliding_window": 5}),
    "older layer types": ("qwen3_5_text", {"layer_types": ["attention", "mamba", "mamba"]}),
    "activation and epsilon": ("llama", {"hidden_act": "gelu", "rms_norm_eps": 0.1}),
    "gemma's scalars": ("gemma3_text", {"hidden_activation": "silu", "query_pre_attn_scalar": 7}),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_is_obeyed(saved, tmp_path, name):
    family, keys = SETTINGS[name]
    assert_as_in_transformers(changed(saved(family), tmp_path, **keys), family)


def test_every_rope_key_and_type_is_accounted_for():
    tried = json.dumps([[str(keys) for _, keys in SETTINGS.values()], QWEN_TEXT])
    of_longrope = {"longrope", "short_factor", "long_factor"}
    assert {
        key for key in [*RopeParameters.__annotations__, *ROPE_INIT_FUNCTIONS] if key not in tried
    } == of_longrope


@pytest.mark.parametrize(
    ("family", "keys", "named"),
    [
        ("llama", {"rope_scaling": {"type": "longrope"}}, "longrope"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"layer_types": MIXED}, "layer_types"),
        ("qwen2", {"rope_parameters": {"full_attention": YARN}}, "full_attention"),
        ("gemma3_text", {"rope_parameters": YARN}, "rope_parameters"),
        ("gemma3_text", {"rope_scaling": {"type": "linear", "factor": 8.0}}, "rope_scaling.type"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
    ],
)
def test_a_setting_is_refused(saved, tmp_path, family, keys, named):
    assert named in refusal(changed(saved(family), tmp_path, **keys))


def rewrite_tensors(folder, change):
    tensors = change(load_file(folder / "model.safetensors"))
    save_file(
        {name: tensor.clone() for name, tensor in tensors.items()},
        folder / "model.safetensors",
        {"format": "pt"},
    )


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


@pytest.fixture
def exact_image(tmp_path):
    """Of a size that Qwen keeps and that Pillow resizes across first, since versions round differently."""
    Image.open(PICTURE).convert("RGB").resize((96, 128)).save(tmp_path / "image.png")
    return tmp_path / "image.png"


@pytest.mark.parametrize("family", MODELS)
def test_a_vision_model_under_its_modules_names(saved, tmp_path, exact_image, family):
    folder = copy_of(saved(family), tmp_path / "model", "*.safetensors")
    model = model_class(family).from_pretrained(saved(family))
    model.config.vision_config.rope_parameters["rope_theta"] = 30.0
    model.save_pretrained(folder, save_original_format=False)
    assert_as_in_transformers(folder, family, exact_image)


PROCESSOR_OBEYED = [
    {"do_normalize": False},
    {"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 70, 80]},
    {"rescale_factor": 1 / 127.5},
    {"image_mean": 0.3, "image_std": 0.6},
    {"min_pixels": 9000, "max_pixels": 20000, "size": ...},
]
PROCESSOR_REFUSED = {
    "do_resize": False,
    "resample": 0,
    "patch_size": 7,
    "merge_size": 1,
    "temporal_patch_size": 3,
}
PROCESSOR_INERT = {
    "do_convert_rgb": False,
    "default_to_square": False,
    "do_center_crop": True,
    "crop_size": {"height": 30, "width": 30},
    "do_pad": True,
    "pad_size": {"height": 300, "width": 300},
    "disable_grouping": True,
    "image_seq_length": 3,
    "data_format": "channels_first",
    "input_data_format": None,
    "return_tensors": None,
    "device": None,
}


@pytest.mark.parametrize("family", MODELS)
def test_every_key_of_a_processor_is_accounted_for(saved, tmp_path, exact_image, family):
    listed = {key for keys in [*PROCESSOR_OBEYED, PROCESSOR_REFUSED, PROCESSOR_INERT] for key in keys}
    assert set(PROCESSORS[family][0].valid_kwargs.__annotations__) == listed
    bilinear = [{"resample": 2}] if family == "paddleocr_vl" else []
    for number, keys in enumerate([*PROCESSOR_OBEYED, *bilinear, PROCESSOR_INERT]):
        folder = changed(saved(family), tmp_path / str(number), "preprocessor_config.json", **keys)
        assert_as_in_transformers(folder, family, exact_image)
    for key, value in PROCESSOR_REFUSED.items():
        assert key in refusal(
            changed(saved(family), tmp_path / key, "preprocessor_config.json", **{key: value})
        )


ADDED = json.loads((GEMMA / "tokenizer_config.json").read_text())["added_tokens_decoder"]
STRIPPING = {"content": "<end_of_turn>", "special": True, "lstrip": True, "rstrip": True, "normalized": False}
TOKENIZER_OBEYED = [
    (GEMMA, {"split_special_tokens": True}),
    (GEMMA, {"additional_special_tokens": ["Hello"], "extra_special_tokens": ...}),
    (GEMMA, {"additional_special_tokens": ["Hello"]}),
    (GEMMA, {"additional_special_tokens": ["Hello"], "extra_special_tokens": {"tool_token": "<new>"}}),
    (GEMMA, {"additional_special_tokens": ["Hello"], "extra_special_tokens": ["are", "<new>"]}),
    (GEMMA, {"extra_special_tokens": ["are", "<new>"]}),
    (COGVLM, {"model_specific_special_tokens": {"tool_token": "<new>"}}),
    (GEMMA, {"eos_token": "<new>", "sep_token": "are"}),
    (GEMMA, {"added_tokens_decoder": ADDED | {"106": STRIPPING}}),
    (GEMMA, {"add_bos_token": False, "add_eos_token": True, "clean_up_tokenization_spaces": True}),
    (GEMMA, {"model_max_length": 3, "padding_side": "left", "truncation_side": "left"}),
    (QWEN, {"add_prefix_space": True}),
    (COGVLM, {"legacy": True}),
    (COGVLM, {"legacy": False}),
    (COGVLM, {"add_prefix_space": False}),
]
TOKENIZER_REFUSED = [
    {"sanitize_control_tokens": True},
    {"fix_mistral_regex": True},
    {
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": True,
        "clean_up_tokenization_spaces": True,
    },
]
# What only Python callers pass, what only padding, truncation or parsing a response uses, and the template.
TOKENIZER_INERT = """name_or_path processor_class verbose max_len model_input_names backend files_loaded
    tokenizer_object tokenizer_file gguf_file vocab_file vocab merges unk_id tokenizer tokenizer_truncation
    tokenizer_padding post_processor response_template response_schema chat_control_tokens chat_template"""


def test_every_key_of_a_tokenizer_is_accounted_for():
    code = "".join(
        inspect.getsource(it.__init__)
        for it in (transformers.PreTrainedTokenizerBase, transformers.TokenizersBackend)
    )
    listed = {key for keys in [*(keys for _, keys in TOKENIZER_OBEYED), *TOKENIZER_REFUSED] for key in keys}
    assert (
        set(re.findall(r'kwargs\.(?:pop|get)\(\s*"([a-z]\w+)"', code)) - listed - set(TOKENIZER_INERT.split())
        == set()
    )


@pytest.mark.parametrize(
    ("model", "keys"), TOKENIZER_OBEYED, ids=lambda it: "-".join(it) if isinstance(it, dict) else ""
)
def test_a_tokenizers_setting_is_obeyed(tmp_path, model, keys):
    folder = changed(model, tmp_path, "tokenizer_config.json", **keys)
    (folder / "config.json").unlink()
    original = transformers.AutoTokenizer.from_pretrained(folder)
    text = "Hello <eos> you are</s>here <end_of_turn> now<new> , <|im_end|>too ."
    ids = original.encode(text)
    _, encoded, decoded = probe({"tokenizer": str(folder)}, {"encode": text}, {"decode": ids})
    assert encoded["with_special_tokens"] == ids
    assert decoded["text"] == original.decode(ids, skip_special_tokens=True)


@pytest.mark.parametrize("keys", TOKENIZER_REFUSED, ids=lambda keys: next(iter(keys)))
def test_a_tokenizers_setting_is_refused(tmp_path, keys):
    folder = changed(GEMMA, tmp_path, "tokenizer_config.json", **keys)
    assert next(iter(keys)) in refusal(folder, "--prompt", "Hi", verb="generate")


def prompt_text(folder, request):
    [result] = generate(folder, [request | {"max_tokens": 1, "return_prompt_ids": True}])
    return probe({"tokenizer": str(folder)}, {"decode": result["prompt_token_ids"]})[1]["with_special_tokens"]


@pytest.mark.parametrize("model", [GEMMA, QWEN], ids=["text", "vision"])
@pytest.mark.parametrize(
    "content",
    [
        "m.content | trim",
        "'' + m.content",
        "m.content[0].text",
        "m.content if m.role == 'system' or m.content is string else m.content[0].text",
    ],
)
def test_a_template_gets_the_form_of_content_that_it_expects(tmp_path, model, content):
    folder = copy_of(model, tmp_path / "model")
    (folder / "chat_template.jinja").write_text("{% for m in messages %}[{{ " + content + " }}]{% endfor %}")
    assert prompt_text(folder, {"system": "Be brief", "prompt": "Hello"}) == "[Be brief][Hello]"


def test_a_template_for_strings_gets_an_images_tokens_as_text(tmp_path):
    folder = copy_of(QWEN, tmp_path / "model")
    (folder / "chat_template.jinja").write_text("{{ 'Q: ' + messages[0].content }}")
    text = prompt_text(folder, {"prompt": "Hello", "image": str(PICTURE)})
    assert re.fullmatch(r"Q: <\|vision_start\|>(<\|image_pad\|>)+<\|vision_end\|>\nHello", text)


def test_templates_by_name(tmp_path):
    folder = changed(
        GEMMA, tmp_path, "tokenizer_config.json", chat_template={"tool_use": "no", "default": "yes"}
    )
    (folder / "chat_template.jinja").unlink()
    assert prompt_text(folder, {"prompt": "Hello"}) == "yes"


@pytest.mark.parametrize(
    ("file", "keys", "named"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}, "NVFP4"),
        ("quantize_config.json", {"bits": 4}, "GPTQ"),
        ("config.json", {"quantization_config": {"quant_algo": "FP8"}}, "FP8"),
        ("config.json", {"quantization": {"bits": 4, "group_size": 64}}, "MLX"),
        ("config.json", {"compression_config": {"quant_method": "compressed-tensors"}}, "compressed-tensors"),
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
def test_an_adapter_is_refused_by_every_command(tmp_path, left_out):
    folder = copy_of(GEMMA, tmp_path / "model", *left_out)
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    for verb, *flags in (
        ["plan"],
        ["generate", "--prompt", "Hi"],
        ["convert", "--quantize", "nf4", "--output", tmp_path / "out"],
    ):
        assert "adapter_config.json: adapters" in refusal(folder, *flags, verb=verb)


def test_a_tensor_that_nothing_uses_is_named(tmp_path):
    folder = copy_of(GEMMA, tmp_path / "model")
    rewrite_tensors(
        folder, lambda tensors: tensors | {"v_head.weight": torch.ones(2), "a.inv_freq": torch.ones(2)}
    )
    log = shoal("generate", "--model", folder, "--prompt", "Hi", "--max-tokens", 1).stderr
    assert "stores 1 tensor that its configuration has no use for, such as v_head.weight" in log
    assert len(report("inspect", "--model", folder)["unexpected"]) == 2
