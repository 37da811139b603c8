"""Checkpoints that `transformers` saved, to change and then run beside it."""

import json

import numpy as np
import torch
import transformers
from harness import GREEDY, copy_of, generate, only_line, shoal
from mixtures import MIXTURES, MULTIPLIERS
from originals import exact_logprobs_of, randomize, save
from PIL import Image
from test_transformers_parity import USUAL, VOCABULARY
from test_vision_parity import END, MODELS, PROCESSORS, QWEN_TEXT, SLOT, START, TOKENS

TEXT_FAMILIES = {
    "llama": USUAL,
    "mistral": USUAL | {"sliding_window": 9},
    "qwen2": USUAL,
    "qwen3": USUAL | {"head_dim": 32},
    "gemma3_text": USUAL | {"head_dim": 32, "sliding_window": 9, "sliding_window_pattern": 2},
    "qwen3_5_text": QWEN_TEXT,
    "qwen3_5_moe_text": MODELS["qwen3_5_moe"]["text_config"],
    "granite": USUAL | MULTIPLIERS,
    **{family: USUAL | sizes for family, sizes in MIXTURES.items()},
}
IDS = [(7 * i + 3) % 290 for i in range(70)]


def saver_in(tmp_path_factory):
    """A function that gives a random checkpoint of a family, as transformers saves it."""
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


def refusal(folder, *flags, verb="plan", last=False):
    """The only line of the log, or for a fault that shows during the load, the last."""
    log = shoal(verb, "--model", folder, *flags, exit_code=2).stderr
    return log.splitlines()[-1] if last else only_line(log)
