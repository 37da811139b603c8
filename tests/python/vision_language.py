"""Tiny vision-language models of awkward shapes, with their processors, as `transformers` runs them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from harness import GREEDY, generate
from originals import exact_logprobs_of, randomize, save
from PIL import Image

SPECIAL = """<s> </s> <|vision_start|> <|image_pad|> <|vision_end|> <|video_pad|> <start_of_image>
    <image_soft_token> <end_of_image> [IMG] [IMG_BREAK] [IMG_END] <img> <IMG_CONTEXT> </img> <video> <|image|>
    <|video|> <im_start> <im_end> <im_patch> <im_col> <low_res_im_start> <frame_start> <frame_end> <im_low>"""
# A merge of line feeds shows whether an image's text is tokenized together with what surrounds it.
ALPHABET = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "ĊĊ", "ĊĊĊ"]
ID = {token: index for index, token in enumerate([*ALPHABET, *SPECIAL.split()])}
SIZES = {"wide": (301, 97), "tall": (45, 170), "tiny": (3, 2), "large": (1250, 1100)}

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
        "text_config": TEXT | {"sliding_window": 20, "sliding_window_pattern": 2},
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

    def inputs_for(self, request):
        options = {
            "add_generation_prompt": True,
            "tokenize": True,
            "return_dict": True,
            "return_tensors": "pt",
        }
        inputs = dict(self.processor.apply_chat_template(request["messages"], **options))
        del inputs["attention_mask"]
        return inputs.pop("input_ids")[0].tolist(), inputs

    def logprobs_after(self, ids, inputs, output_ids):
        """A row for each token of the prompt and the output."""
        inputs = {
            name: torch.nn.functional.pad(value, (0, len(output_ids)))
            if name.endswith("token_type_ids")
            else value
            for name, value in inputs.items()
        }
        return exact_logprobs_of(self.model, ids + output_ids, **inputs)

    def error_of(self, request, result):
        """Of the log-probabilities along Shoal's own tokens, once the prompts are found equal."""
        ids, inputs = self.inputs_for(request)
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
    "allowed_token_ids": list(range(len(ALPHABET))),
}
