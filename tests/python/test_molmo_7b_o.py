"""Molmo-7B-O's norms, beside Molmo's own code as Ai2 ships it in the package olmocr."""

import importlib
import json
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from harness import GREEDY, IMAGE, MOLMO, copy_of, generate, unpacked
from originals import randomize
from PIL import Image

CONFIG = json.loads((MOLMO / "config.json").read_text()) | {
    "attention_layer_norm": True,
    "norm_after": True,
    "qkv_bias": False,
    "num_key_value_heads": None,
    "num_hidden_layers": 2,
    "torch_dtype": "float32",
    "quantization_config": None,
}


@pytest.fixture(scope="module")
def upstream():
    sys.path.append(str(unpacked("olmocr", "0.1.58") / "train"))
    return [importlib.import_module(f"molmo.{name}_molmo") for name in ("modeling", "image_processing")]


@pytest.fixture(scope="module")
def tiny(upstream, tmp_path_factory):
    code, _ = upstream
    config = code.FullMolmoConfig(
        **{
            key: CONFIG[key]
            for key in (
                "attention_layer_norm",
                "norm_after",
                "vocab_size",
                "embedding_size",
                "rope_theta",
                "layer_norm_eps",
                "layer_norm_type",
                "vit_layers",
            )
        },
        d_model=CONFIG["hidden_size"],
        mlp_hidden_size=CONFIG["intermediate_size"],
        n_layers=CONFIG["num_hidden_layers"],
        n_heads=CONFIG["num_attention_heads"],
        max_sequence_length=CONFIG["max_position_embeddings"],
        vision_backbone=code.VisionBackboneConfig(
            **CONFIG["vision_config"], image_mlp_activations="quick_gelu"
        ),
        # What MolmoForCausalLM fixes.
        image_padding_embed="pad_and_partial_pad",
        image_pooling_2d="attention-meanq",
        rope=True,
        rope_impl="llama",
        weight_tying=False,
        include_bias=False,
        additional_vocab_size=128,
    )
    torch.manual_seed(1)
    model = code.Molmo(config, init_params=False)
    for name, weight in model.named_parameters():
        weight.data.fill_(name.endswith(".weight"))
    randomize(model)
    folder = copy_of(MOLMO, tmp_path_factory.mktemp("molmo") / "model", "model*.safetensors*")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    safetensors.torch.save_file(
        {f"model.{name}": it for name, it in model.named_parameters()}, folder / "model.safetensors"
    )
    return model, folder


@pytest.mark.parametrize(("tp", "pp", "device"), [(1, 1, "cpu"), (3, 2, "cpu"), (2, 1, "cuda")])
def test_it_equals_its_own_code(upstream, tiny, tmp_path, tp, pp, device):
    model, folder = tiny
    image = Image.open(IMAGE).convert("RGB").resize((150, 70))
    image.save(tmp_path / "image.png")
    request = {
        "prompt": "Hi",
        "images": [str(tmp_path / "image.png")],
        "max_tokens": 3,
        "top_logprobs": 20,
        "return_prompt_ids": True,
        **GREEDY,
    }
    program = "shoal" if device == "cpu" else "shoal-cuda-emulated"
    [result] = generate(folder, [request], "--device", device, tp=tp, pp=pp, program=program)

    first = CONFIG["vocab_size"]
    processor = upstream[1].MolmoImageProcessor(
        **json.loads((folder / "preprocessor_config.json").read_text())
    )
    crops, tokens, places, masks = processor.preprocess(
        np.array(image), first + 2, first + 3, first, first + 1
    )
    ids = result["prompt_token_ids"]
    assert ids[1 : 1 + len(tokens)] == tokens.tolist()
    inputs = {
        "images": crops,
        "image_masks": masks,
        "image_input_idx": np.where(places < 0, places, places + 1),
    }
    with torch.no_grad():
        logits = model(
            torch.tensor([ids + result["token_ids"][:-1]]),
            **{name: torch.tensor(it)[None] for name, it in inputs.items()},
        ).logits
    for row, best in zip(logits[0, -3:].log_softmax(-1), result["top_logprobs"], strict=True):
        np.testing.assert_allclose(
            [logprob for _, logprob in best], row[[token for token, _ in best]], atol=2e-4
        )
