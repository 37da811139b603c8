"""Tiny vision-language models of awkward shapes, with their processors, as `transformers` runs them."""

import functools
import json

import numpy as np
import safetensors.torch
import tokenizers
import torch
import transformers
from PIL import Image

SPECIAL = """<s> </s> <|vision_start|> <|image_pad|> <|vision_end|> <|video_pad|> <start_of_image>
    <image_soft_token> <end_of_image> [IMG] [IMG_BREAK] [IMG_END] <img> <IMG_CONTEXT> </img> <video> <|image|>
    <|video|> <im_start> <im_end> <im_patch> <im_col> <low_res_im_start> <frame_start> <frame_end> <im_low>"""
# A merge of line feeds shows whether an image's text is tokenized together with what surrounds it.
ALPHABET = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "ĊĊ", "ĊĊĊ"]
ID = {token: index for index, token in enumerate([*ALPHABET, *SPECIAL.split()])}
SIZES = {"wide": (301, 97), "tall": (45, 170), "tiny": (17, 2), "large": (1250, 1100)}

TEXT = {
    "vocab_size": 301,
    "hidden_size": 128,
    "intermediate_size": 320,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 32,
}
VISION = {"hidden_size": 72, "num_attention_heads": 3, "intermediate_size": 150, "num_hidden_layers": 3}
QWEN_VISION = {"depth": 4, "num_heads": 3, "patch_size": 7}
QWEN_TOKENS = {
    "vision_start_token_id": ID["<|vision_start|>"],
    "image_token_id": ID["<|image_pad|>"],
    "vision_end_token_id": ID["<|vision_end|>"],
    "video_token_id": ID["<|video_pad|>"],
}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 90.0, "mrope_section": [7, 5, 4]}}
QWEN2_TEXT = TEXT | MROPE | {"hidden_size": 192, "bos_token_id": None, "eos_token_id": None}
del QWEN2_TEXT["head_dim"]
QWEN3_VISION = QWEN_VISION | {
    "hidden_size": 72,
    "intermediate_size": 150,
    "out_hidden_size": 128,
    "num_position_embeddings": 25,
    "deepstack_visual_indexes": [0, 2, 1],
}
INTERNVL = {
    "text_config": TEXT | {"model_type": "qwen2"},
    "vision_config": VISION | {"image_size": 42, "patch_size": 7, "attention_bias": True},
    "image_token_id": ID["<IMG_CONTEXT>"],
    "image_seq_length": 9,
    "tie_word_embeddings": False,
}
MOLMO2_HEADS = {"hidden_size": 72, "num_attention_heads": 3, "num_key_value_heads": 3, "head_dim": 20}
MOLMO2 = {
    "text_config": TEXT | {"vocab_size": ID["<|image|>"], "additional_vocab_size": 20},
    "vision_config": VISION | MOLMO2_HEADS | {"image_size": [49, 49], "patch_size": 7},
    "adapter_config": MOLMO2_HEADS
    | {"vision_feature_layer": [2, 0], "intermediate_size": 200, "text_hidden_size": 128},
    "image_patch_id": ID["<im_patch>"],
}
OLMO = {
    "qk_norm_type": "olmo",
    "norm_after": True,
    "rope_parameters": {
        "rope_type": "yarn",
        "factor": 4.0,
        "original_max_position_embeddings": 9216,
        "rope_theta": 90.0,
    },
    "rope_scaling_layers": [0, 2],
}
# A name's part before any dash is the model type.
CONFIGS = {
    "qwen2_vl": QWEN_TOKENS
    | {
        "text_config": QWEN2_TEXT,
        "vision_config": QWEN_VISION | {"embed_dim": 72, "hidden_size": 192, "mlp_ratio": 2},
    },
    "qwen2_5_vl": QWEN_TOKENS
    | {
        "text_config": QWEN2_TEXT,
        "vision_config": QWEN_VISION
        | {
            "hidden_size": 72,
            "intermediate_size": 150,
            "out_hidden_size": 192,
            "window_size": 42,
            "fullatt_block_indexes": [1],
        },
        "tie_word_embeddings": True,
    },
    "qwen3_vl": QWEN_TOKENS | {"text_config": TEXT | MROPE, "vision_config": QWEN3_VISION},
    "qwen3_vl_moe": QWEN_TOKENS
    | {
        "text_config": TEXT
        | MROPE
        | {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 192, "mlp_only_layers": [1]},
        "vision_config": QWEN3_VISION | {"deepstack_visual_indexes": [1, 3]},
    },
    # Its window is shorter than an image.
    "gemma3": {
        "text_config": TEXT | {"hidden_size": 192, "sliding_window": 20, "sliding_window_pattern": 2},
        "vision_config": VISION | {"image_size": 84, "patch_size": 7, "vision_use_head": False},
        "mm_tokens_per_image": 36,
        "boi_token_index": ID["<start_of_image>"],
        "image_token_index": ID["<image_soft_token>"],
        "eoi_token_index": ID["<end_of_image>"],
    },
    "mistral3": {
        "text_config": TEXT | {"model_type": "mistral", "sliding_window": None},
        "vision_config": VISION | {"model_type": "pixtral", "image_size": 140, "patch_size": 7},
        "image_token_index": ID["[IMG]"],
        "tie_word_embeddings": False,
    },
    "internvl": INTERNVL,
    "internvl-6b": INTERNVL
    | {
        "vision_config": INTERNVL["vision_config"]
        | {"attention_bias": False, "use_qk_norm": True, "norm_type": "rms_norm"},
        "vision_feature_layer": -2,
    },
    "molmo2": MOLMO2,
    "molmo2-olmo": MOLMO2 | {"text_config": MOLMO2["text_config"] | OLMO},
}


def make_tokenizer(adds_first=False, **named):
    core = tokenizers.Tokenizer(
        tokenizers.models.BPE({token: ID[token] for token in ALPHABET}, [("Ċ", "Ċ"), ("ĊĊ", "Ċ")])
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens(SPECIAL.split())
    if adds_first:
        core.post_processor = tokenizers.processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", ID["<s>"])]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", extra_special_tokens=named
    )


def template(mark, start=""):
    return (
        start + "{% for turn in messages %}{{ turn.role }}:\n{% for part in turn.content %}"
        f"{{{{ part.text if part.type == 'text' else '{mark}' }}}}"
        "{% endfor %}</s>{% endfor %}assistant:"
    )


def make_processor(name):
    family = name.split("-")[0]
    if family.startswith("qwen"):
        kind = {"qwen2_vl": "Qwen2VL", "qwen2_5_vl": "Qwen2_5_VL"}.get(family, "Qwen3VL")
        return getattr(transformers, f"{kind}Processor")(
            transformers.Qwen2VLImageProcessor(
                size={"shortest_edge": 900, "longest_edge": 14000}, patch_size=7
            ),
            make_tokenizer(),
            transformers.Qwen3VLVideoProcessor()
            if kind == "Qwen3VL"
            else transformers.Qwen2VLVideoProcessor(),
            chat_template=template("<|vision_start|><|image_pad|><|vision_end|>"),
        )
    if family == "gemma3":
        return transformers.Gemma3Processor(
            transformers.Gemma3ImageProcessor(size={"height": 84, "width": 84}),
            make_tokenizer(
                True,
                boi_token="<start_of_image>",
                image_token="<image_soft_token>",
                eoi_token="<end_of_image>",
            ),
            chat_template=template("<start_of_image>", "{{ bos_token }}"),
            image_seq_length=36,
        )
    if family == "mistral3":
        return transformers.PixtralProcessor(
            transformers.PixtralImageProcessor(size={"longest_edge": 125}, patch_size=7),
            make_tokenizer(True),
            patch_size=7,
            spatial_merge_size=2,
            chat_template=template("[IMG]"),
        )
    if family == "internvl":
        return transformers.InternVLProcessor(
            transformers.GotOcr2ImageProcessor(size={"height": 42, "width": 42}, max_patches=6),
            make_tokenizer(
                start_image_token="<img>",
                context_image_token="<IMG_CONTEXT>",
                end_image_token="</img>",
                video_token="<video>",
            ),
            transformers.InternVLVideoProcessor(),
            image_seq_length=9,
            chat_template=template("<IMG_CONTEXT>\\n"),
        )
    is_usual = name == "molmo2"
    return transformers.Molmo2Processor(
        transformers.Molmo2ImageProcessor(
            size={"height": 49, "width": 49},
            patch_size=7,
            max_crops=5,
            overlap_margins=[2, 2] if is_usual else [1, 2],
            pooling_size=[2, 2] if is_usual else [3, 2],
        ),
        transformers.Molmo2VideoProcessor(),
        make_tokenizer(),
        chat_template=template("<|image|>"),
        image_use_col_tokens=is_usual,
        use_single_crop_col_tokens=not is_usual,
        use_single_crop_start_token=is_usual,
    )


def draw_images(folder):
    rng = np.random.default_rng(1)
    for name, (width, height) in SIZES.items():
        Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8)).save(folder / f"{name}.png")
    return {name: str(folder / f"{name}.png") for name in SIZES}


def conversation(*turns):
    """A request. Turns alternate from the user's, and a path among a turn's parts is an image."""
    messages = []
    for index, parts in enumerate(turns):
        content = [
            {"type": "image", "path": part} if part.endswith(".png") else {"type": "text", "text": part}
            for part in parts
        ]
        messages.append({"role": "assistant" if index % 2 else "user", "content": content})
    return {"messages": messages}


def padded(inputs, length):
    """For a prompt that text has made so long."""
    return {
        name: torch.nn.functional.pad(it, (0, length - it.shape[1]))
        if name.endswith("token_type_ids")
        else it
        for name, it in inputs.items()
    }


def inputs_for(processor, request):
    torch.set_num_threads(2)  # with one, it would resize by another kernel
    options = {
        "add_generation_prompt": True,
        "tokenize": True,
        "return_dict": True,
        "return_tensors": "pt",
    }
    inputs = dict(processor.apply_chat_template(request["messages"], **options))
    del inputs["attention_mask"]
    return inputs.pop("input_ids")[0].tolist(), inputs


ORIGINAL_NAMES = {
    "vision_tower": "vision_model",
    "cls_token": "class_embedding",
    "position_embeddings": "position_embedding",
    "patch_embeddings.projection": "patch_embedding",
    "encoder.layer.": "encoder.layers.",
    ".attention.": ".attn.",
    "projection_layer": "proj",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "lambda_": "ls",
    "multi_modal_projector.layer_norm": "mlp1.0",
    "multi_modal_projector.linear_1": "mlp1.1",
    "multi_modal_projector.linear_2": "mlp1.3",
}


def as_opengvlab_names_them(tensors):
    renamed = {
        functools.reduce(lambda it, pair: it.replace(*pair), ORIGINAL_NAMES.items(), name): tensor
        for name, tensor in tensors.items()
    }
    for name in [name for name in renamed if ".attn.q_proj" in name]:
        renamed[name.replace("q_proj", "qkv")] = torch.cat(
            [renamed.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        )
    return renamed


def convert_to_opengvlabs(folder, config):
    """Rewrites a saved InternVL, and returns a processor that does what OpenGVLab's code does."""
    file = folder / "model.safetensors"
    safetensors.torch.save_file(as_opengvlab_names_them(safetensors.torch.load(file.read_bytes())), file)
    vision = config["vision_config"]
    keys = {
        "norm_type": "layer_norm",
        "qkv_bias": vision["attention_bias"],
        "qk_normalization": "use_qk_norm" in vision,
    }
    original = {
        "model_type": "internvl_chat",
        "llm_config": config["text_config"],
        "vision_config": keys | vision,
        "select_layer": config.get("vision_feature_layer", -1),
        "ps_version": "v2",
        "dynamic_image_size": True,
        "use_thumbnail": True,
    }
    (folder / "config.json").write_text(json.dumps(original))
    (folder / "processor_config.json").unlink()
    (folder / "chat_template.jinja").write_text(template("<image>\\n"))
    processor = make_processor("internvl")
    processor.image_processor = transformers.GotOcr2ImageProcessorPil(
        size={"height": 42, "width": 42},
        max_patches=6,
        image_mean=[0.485, 0.456, 0.406],
        image_std=[0.229, 0.224, 0.225],
    )
    return processor
