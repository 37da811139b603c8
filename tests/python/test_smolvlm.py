"""SmolVLM and Idefics3 beside transformers: random checkpoints of both model types, and the trained 256M."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from harness import BIN, GREEDY, ROOT, TIMEOUT, downloaded, generate, only_line, shoal
from originals import logprobs_of, randomize, save
from PIL import Image, ImageDraw, ImageFont

TRAINED = "HuggingFaceTB/SmolVLM-256M-Instruct"
SIZES = {"wide": (301, 97), "tall": (45, 170), "square": (64, 64), "tiny": (3, 2), "sliver": (900, 5)}


@pytest.fixture(scope="module")
def trained():
    return downloaded(TRAINED)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    rng = np.random.default_rng(1)
    for name, (width, height) in SIZES.items():
        Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8)).save(folder / f"{name}.png")
    for name, size, colour in [("EXIT", (640, 150), "green"), ("BAKERY", (170, 700), "brown")]:
        sign = Image.new("RGB", size, colour)
        font = ImageFont.load_default(size[0] // 5)
        ImageDraw.Draw(sign).text((size[0] / 2, size[1] / 2), name, "white", font, anchor="mm")
        sign.save(folder / f"{name}.png")
    return {file.stem: file for file in folder.iterdir()}


def processor_of(folder):
    """SmolVLM's own processor words images as this one does, but needs torchvision for its videos."""
    return transformers.Idefics3Processor(
        transformers.Idefics3ImageProcessorPil.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
        **json.loads((folder / "chat_template.json").read_text()),
        image_seq_len=json.loads((folder / "processor_config.json").read_text())["image_seq_len"],
    )


def random_checkpoint(model_type, trained, folder):
    """With the trained model's tokenizer, and tiles of 6 x 6 patches that leave two pixels over."""
    sizes = {"intermediate_size": 200, "num_hidden_layers": 2}
    text = {"hidden_size": 96, "num_attention_heads": 6, "num_key_value_heads": 2, "vocab_size": 49280}
    vision = {"hidden_size": 72, "num_attention_heads": 3, "image_size": 44, "patch_size": 7}
    config = transformers.AutoConfig.for_model(
        model_type,
        text_config=sizes | text | {"model_type": "llama"},
        vision_config=sizes | vision,
        scale_factor=3,
        image_token_id=49190,
        tie_word_embeddings=model_type == "smolvlm",
    )
    torch.manual_seed(1)
    model = randomize(transformers.AutoModelForImageTextToText.from_config(config))
    save(model, folder)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.json"):
        shutil.copyfile(trained / name, folder / name)
    transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 120}, max_image_size={"longest_edge": 44}, image_mean=[0.4, 0.5, 0.6]
    ).save_pretrained(folder)
    (folder / "processor_config.json").write_text(json.dumps({"image_seq_len": 4}))
    return model, folder


@pytest.fixture(scope="module", params=["idefics3", "smolvlm"])
def tiny(request, trained, tmp_path_factory):
    return random_checkpoint(request.param, trained, tmp_path_factory.mktemp(request.param))


def request_about(files, question="What is this?"):
    content = [*({"type": "image"} for _ in files), {"type": "text", "text": question}]
    messages = [{"role": "user", "content": content}]
    return {"messages": messages, "images": [str(file) for file in files], "return_prompt_ids": True}


def inputs_for(processor, request, **settings):
    text = processor.apply_chat_template(request["messages"], add_generation_prompt=True)
    opened = [Image.open(file) for file in request["images"]]
    return dict(processor(text=text, images=opened or None, return_tensors="pt", **settings))


def largest_error(tiny, requests, *flags, settings=None, **options):
    """Of the log-probabilities along Shoal's own tokens, once the prompts are found equal."""
    model, folder = tiny
    processor = processor_of(folder)
    asked = [request | {"max_tokens": 3, "top_logprobs": 5, **GREEDY} for request in requests]
    errors = []
    for request, result in zip(requests, generate(folder, asked, *flags, **options), strict=True):
        inputs = inputs_for(processor, request, **(settings or {}))
        ids = inputs.pop("input_ids")[0].tolist()
        assert result["prompt_token_ids"] == ids
        del inputs["attention_mask"]
        expected = logprobs_of(model, ids + result["token_ids"][:-1], **inputs)[len(ids) - 1 :]
        for row, best in zip(expected, result["top_logprobs"], strict=True):
            errors += [abs(logprob - row[token]) for token, logprob in best]
    return max(errors)


@pytest.mark.parametrize(("tp", "pp"), [(1, 1), (4, 1), (2, 2)])
def test_images_of_any_shape(tiny, images, tp, pp):
    requests = [request_about([images[name]]) for name in SIZES]
    requests += [request_about([]), request_about([images["tall"], images["wide"]])]
    assert largest_error(tiny, requests, "--max-num-batched-tokens", 29, tp=tp, pp=pp) < 1e-4


def test_on_the_emulated_gpu(tiny, images):
    options = {"program": "shoal-cuda-emulated", "tp": 2}
    assert largest_error(tiny, [request_about([images["wide"]])], "--device", "cuda", **options) < 2e-4


@pytest.mark.parametrize(
    "settings",
    [{"do_image_splitting": False}, *({"size": {"longest_edge": edge}} for edge in (40, 45, 133))],
    ids=str,
)
def test_processor_settings_as_vllm_takes_them(tiny, images, settings):
    requests = [request_about([images[name]]) for name in ("wide", "tall", "square")]
    assert (
        largest_error(tiny, requests, "--mm-processor-kwargs", json.dumps(settings), settings=settings) < 1e-4
    )


def test_raw_prompts_and_token_ids_place_images_too(tiny, images):
    common = {"images": [str(images["wide"])], "max_tokens": 3, "return_prompt_ids": True, **GREEDY}
    [raw] = generate(tiny[1], [common | {"prompt": "<image>A", "raw": True}])
    ids = raw["prompt_token_ids"]
    others = [{"prompt": "A", "raw": True}, {"input_ids": ids}, {"input_ids": [49190, ids[-1]]}]
    for result in generate(tiny[1], [common | other for other in others]):
        assert (result["prompt_token_ids"], result["token_ids"]) == (ids, raw["token_ids"])


def test_the_image_token_is_refused_in_text(tiny):
    [result] = generate(tiny[1], [{"prompt": "What is <image>?"}], exit_code=1)
    assert "holds 1 <image> for 0 images" in result["error"]


def test_a_processor_of_another_model_is_refused(tiny, tmp_path):
    folder = shutil.copytree(tiny[1], tmp_path / "model")
    (folder / "processor_config.json").write_text(json.dumps({"image_seq_len": 64}))
    assert "image_seq_len" in only_line(shoal("plan", folder, exit_code=2).stderr)


def test_the_trained_model_writes_transformers_tokens(trained, images):
    """The signs are long and thin, so that each takes only five of the encoder's crops."""
    model = transformers.AutoModelForImageTextToText.from_pretrained(trained, dtype=torch.float32)
    processor = processor_of(trained)
    requests = [
        request_about([images["EXIT"]], "What does the sign say?"),
        request_about([images["EXIT"], images["BAKERY"]], "Describe both signs."),
    ]
    expected = []
    for request in requests:
        inputs = inputs_for(processor, request)
        ids = model.generate(**inputs, max_new_tokens=16, do_sample=False)[0].tolist()
        length = inputs["input_ids"].shape[1]
        expected.append((ids[:length], ids[length:]))
    for tp, pp in [(1, 1), (2, 1), (3, 2)]:
        results = generate(TRAINED, [request | {"max_tokens": 16} for request in requests], tp=tp, pp=pp)
        assert [(result["prompt_token_ids"], result["token_ids"]) for result in results] == expected
    assert "exit" in results[0]["text"].lower()


def test_the_example_extracts_fields_from_receipts(trained):
    places = {"PYTHONPATH": str(BIN.parent / "python"), "SHOAL_PROGRAM": str(BIN / "shoal")}
    words = [sys.executable, ROOT / "examples/receipts.py"]
    output = subprocess.check_output(words, env=os.environ | places, text=True, timeout=TIMEOUT)
    right, _, count = output.splitlines()[-1].split()[:3]
    assert int(right) >= 0.75 * int(count), output
