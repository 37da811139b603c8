"""Each key of a model's or a processor's configuration is obeyed, refused by name, or cannot change results.

The keys are found by walking transformers' own classes, so a new one fails here until it is listed.
"""

import dataclasses
import inspect
import json
import re
import sys

import pytest
import transformers
from harness import (
    IMAGE,
    copy_of,
)
from PIL import Image
from saved_checkpoints import (
    TEXT_FAMILIES,
    assert_as_in_transformers,
    changed,
    model_class,
    refusal,
    saver_in,
)
from test_vision_parity import MODELS, PROCESSORS, QWEN_TEXT
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS, RopeParameters

# A wrong value of these gives a tensor of another shape. The parity tests vary them.
SHAPING = """vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads
    num_key_value_heads head_dim attention_bias mlp_bias use_bias linear_conv_kernel_dim linear_key_head_dim
    linear_value_head_dim depth num_heads linear_num_key_heads linear_num_value_heads in_channels num_channels
    patch_size temporal_patch_size image_size spatial_merge_size out_hidden_size num_position_embeddings
    text_config vision_config num_experts num_local_experts n_routed_experts moe_intermediate_size
    shared_expert_intermediate_size n_shared_experts decoder_sparse_step mlp_only_layers first_k_dense_replace
    use_qk_norm qkv_bias"""
# The tests below, test_generation_settings.py and the parity tests hold these against transformers.
OBEYED = """hidden_act hidden_activation rms_norm_eps layer_norm_eps max_position_embeddings rope_parameters
    layer_types sliding_window use_sliding_window max_window_layers tie_word_embeddings query_pre_attn_scalar
    eos_token_id final_logit_softcapping image_token_id vision_start_token_id vision_end_token_id model_type
    dtype num_experts_per_tok norm_topk_prob n_group topk_group routed_scaling_factor swiglu_limit
    embedding_multiplier residual_multiplier attention_multiplier logits_scaling"""
REFUSED = {
    "is_causal": False,
    "is_encoder_decoder": True,
    "attention_chunk_size": 8,
    "kv_sharing_modes": ["reuse"],
    "per_layer_config": {"1": {"sliding_window": 4}},
    "transformers_weights": "other.safetensors",
    "quantization_config": {"quant_method": "hqq"},
}
INERT = {
    "attention_dropout": 0.5,
    "attn_logit_softcapping": 0.1,  # Gemma 3 keeps it, and never passes it on
    "bos_token_id": 9,
    "pad_token_id": 8,
    "video_token_id": 296,
    "initializer_range": 0.5,
    "use_cache": False,
    "num_mtp_layers": 2,  # only for speculation with GLM's own drafts
    "router_aux_loss_coef": 0.5,  # this and the next act only in training
    "router_jitter_noise": 0.5,
    "output_router_logits": True,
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
# Methods, keys of the Gemma with images, of layers that no family here has, and those with their own tests.
ELSEWHERE = """get_text_config mm_tokens_per_image number_of_conv_states use_bidirectional_attention
    swiglu_alpha"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return saver_in(tmp_path_factory)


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
LONG_ROPE = YARN | {"rope_type": "longrope", "short_factor": [1.0] * 16, "long_factor": [3.0] * 16}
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
    "longrope": ("llama", OLD | {"rope_scaling": LONG_ROPE}),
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
    assert [key for key in [*RopeParameters.__annotations__, *ROPE_INIT_FUNCTIONS] if key not in tried] == []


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


@pytest.fixture
def exact_image(tmp_path):
    """Of a size that Qwen keeps and that Pillow resizes across first, since versions round differently."""
    Image.open(IMAGE).convert("RGB").resize((96, 128)).save(tmp_path / "image.png")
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
