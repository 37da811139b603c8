"""What is peculiar to CogVLM, PaddleOCR-VL and Qwen3.5: their files, prompts and images."""

import json
import re
import shutil

import numpy as np
import pytest
import sentencepiece
import torch
from harness import (
    COGVLM,
    DATA,
    GREEDY,
    PADDLE,
    QWEN,
    as_lines,
    copy_of,
    edit_json,
    from_lines,
    generate,
    probe,
    report,
    shoal,
)
from PIL import Image
from references import assert_matches_upstream, cases_of, requests_of
from safetensors.torch import load_file, save_file

NAME_MAP = DATA / "paddleocr-vl/name_map.json"
SEEING = {"cogvlm": COGVLM, "paddleocr-vl": PADDLE, "qwen3_5": QWEN}


def prompt_ids(model, *requests, flags=()):
    results = generate(model, list(requests), "--return-prompt-ids", "--max-tokens", 1, *flags)
    return [result["prompt_token_ids"] for result in results]


def prompt_text(model, request, *flags):
    """With each run of an image's slots written once."""
    [ids] = prompt_ids(model, request, flags=flags)
    text = probe({"tokenizer": str(model)}, {"decode": ids})[1]["with_special_tokens"]
    return re.sub(r"(<\|image_pad\|>|<\|IMAGE_PLACEHOLDER\|>)+", "#", text)


def image_part(file):
    return {"type": "image_url", "image_url": {"url": str(file)}}


@pytest.mark.parametrize("family", SEEING)
def test_odd_images_get_an_answer_or_their_own_error(tmp_path, family):
    requests = requests_of(family)
    for place, size in enumerate([(1, 1), (23, 3), (3, 2000)]):
        Image.new("RGB", size, "red").save(tmp_path / f"{place}.png")
        requests.insert(
            2 * place, {"prompt": "OCR:", "images": [str(tmp_path / f"{place}.png")], "max_tokens": 2}
        )
    results = generate(SEEING[family], requests, tp=2, exit_code=0 if family == "cogvlm" else 1)
    thin, flat, dot = results.pop(4), results.pop(2), results.pop(0)
    assert dot["token_ids"] and flat["token_ids"]
    assert "token_ids" in thin if family == "cogvlm" else "2.png: at 3 x 2000 pixels" in thin["error"]
    assert_matches_upstream(family, results)


@pytest.mark.parametrize("family", SEEING)
def test_images_with_token_ids_and_pre_split_copies(tmp_path, family):
    shoal("convert", "--model", SEEING[family], "--tp", 3, "--output", tmp_path / "split")
    requests = [
        request | {"prompt": None, "input_ids": case["input_ids"]}
        for request, case in zip(requests_of(family), cases_of(family), strict=True)
    ]
    assert_matches_upstream(family, generate(tmp_path / "split", requests, tp=3))


@pytest.mark.parametrize("family", [*SEEING, "cogwam"])
def test_full_size_lists_are_inspected_and_planned(family):
    found = report("inspect", "--model", DATA / "full-size" / family)
    assert found["tensors"] == {"cogvlm": 2915, "paddleocr-vl": 620, "qwen3_5": 0, "cogwam": 2272}[family]
    assert found["missing"] == found["unexpected"] == found["misshapen"] == []
    plan = report(
        "plan",
        "--model",
        DATA / "full-size" / family,
        "--tp",
        3,
        "--pp",
        2,
        "--device",
        "cuda",
        "--memory",
        "8GiB",
    )
    assert all(0 < rank["weight_bytes"] < rank["total_bytes"] <= 8 * 2**30 for rank in plan["ranks"])


def test_a_list_is_checked_against_any_configuration_or_counted_alone():
    tiny = DATA / "full-size/gemma3/tiny_tensors.json"
    found = report("inspect", "--model", DATA / "gemma3/model", "--tensor-list", tiny)
    assert (found["tensors"], found["missing"], found["unexpected"], found["misshapen"]) == (80, [], [], [])
    wrong = report("inspect", "--model", tiny.parent, "--tensor-list", tiny, exit_code=2)
    assert "tiny_tensors.json: model.embed_tokens.weight has the shape [1024, 128]" in wrong["misshapen"][0]
    alone = report("inspect", "--model", tiny)
    assert (alone["tensors"], alone["parameters"]) == (80, 1_560_064)
    for list_file in ("cogvlm/model.safetensors.index.json", "cogwam/checkpoint_keys.json"):
        assert report("inspect", "--model", DATA / "full-size" / list_file)["missing"] == []
    assert (
        "no list of tensors" in shoal("inspect", "--model", tiny.with_name("config.json"), exit_code=2).stderr
    )


@pytest.mark.parametrize("family", SEEING)
def test_a_synthetic_model_needs_only_a_configuration(tmp_path, family):
    source = copy_of(SEEING[family], tmp_path / "source", "*token*", "*.jinja", "*.safetensors*")
    shoal("synth", "--model", source, "--layers", 2, "--quantize", "nf4", "--output", tmp_path / "model")
    [result] = generate(tmp_path / "model", [requests_of(family)[2]], pp=2)
    assert len(result["token_ids"]) == 16


def test_cogvlm_templates_with_history():
    for case in (case for case in cases_of("cogvlm") if "built_from" in case):
        built = case["built_from"]
        turns = [text for pair in built["history"] for text in pair] + [built["query"]]
        messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
        request = {"messages": messages, "images": [str(DATA / "cogvlm" / case["images"][0])]}
        assert prompt_ids(COGVLM, request | {"template_version": built["template"]}) == [case["input_ids"]]
    assert (
        prompt_text(COGVLM, {"messages": messages}, "--template-version", "base") == "<s> " + built["query"]
    )
    [result] = generate(COGVLM, [{"prompt": "Hi", "images": request["images"] * 2}], exit_code=1)
    assert "one image" in result["error"]


def test_cogvlm_says_where_its_tokenizer_is(tmp_path):
    model = copy_of(COGVLM, tmp_path / "model", "*token*")
    assert (
        "hf download lmsys/vicuna-7b-v1.5"
        in shoal("generate", "--model", model, "--prompt", "Hi", exit_code=2).stderr
    )
    shutil.copyfile(COGVLM / "tokenizer.model", tmp_path / "tokenizer.model")
    assert_matches_upstream("cogvlm", generate(model, requests_of("cogvlm"), "--tokenizer", tmp_path))
    for contents, cause in [
        ("version https://git-lfs.github.com/spec/v1\n", "tokenizer.model: this is a Git LFS pointer"),
        ("Entry not found\n", "is not a SentencePiece model"),
    ]:
        (tmp_path / "tokenizer.model").write_text(contents)
        refused = shoal("generate", "--model", model, "--tokenizer", tmp_path, "--prompt", "Hi", exit_code=2)
        assert cause in refused.stderr


def test_sentencepiece_as_cogvlm_uses_it(tmp_path):
    cases = json.loads((DATA / "cogvlm/tokenizer_cases.json").read_text())
    raw = [{"prompt": case["text"], "raw": True} for case in cases]
    assert prompt_ids(COGVLM, *raw) == [[1, *case["ids"]] for case in cases]

    folder = copy_of(COGVLM, tmp_path / "legacy", "tokenizer.json", "*.safetensors*")
    edit_json(folder / "tokenizer_config.json", legacy=True)
    encoded = probe({"tokenizer": str(folder)}, *({"encode": case["text"]} for case in cases))[1:]
    assert [it["ids"] for it in encoded] == [case["ids_tokenizer_json"] for case in cases]
    original = sentencepiece.SentencePieceProcessor(str(COGVLM / "tokenizer.model"))
    plain = [case["ids"] for case in cases if min(case["ids"], default=0) > 2]
    decoded = probe({"tokenizer": str(folder)}, *({"decode": ids} for ids in plain))[1:]
    assert [it["text"] for it in decoded] == original.decode(plain)


def test_cogvlm_without_stored_frequencies_uses_the_formula(tmp_path):
    tensors = {
        name: tensor for shard in COGVLM.glob("*.safetensors") for name, tensor in load_file(shard).items()
    }
    exact = {name: 10000 ** -(torch.arange(16) / 16) for name in tensors if name.endswith("inv_freq")}
    results = []
    for kept in (tensors | exact, {name: tensor for name, tensor in tensors.items() if name not in exact}):
        model = copy_of(COGVLM, tmp_path / str(len(results)), "*.safetensors*")
        save_file(kept, model / "model.safetensors")
        results += generate(model, requests_of("cogvlm")[:1])
    np.testing.assert_allclose(results[0]["top_logprobs"], results[1]["top_logprobs"], atol=1e-4)


def paddles_dump():
    """The weights under Paddle's automatic names, with linear layers as [in, out]."""
    weights = load_file(PADDLE / "model.safetensors")
    return {
        name: weights[usual].T.contiguous() if re.fullmatch(r"linear_\d+\.w_0", name) else weights[usual]
        for name, usual in json.loads(NAME_MAP.read_text()).items()
    }


@pytest.mark.parametrize("tp", [1, 3])
def test_weights_under_paddles_names(tmp_path, tp):
    save_file(paddles_dump(), tmp_path / "model.safetensors")
    flags = ["--tokenizer", PADDLE, "--name-map", NAME_MAP]
    assert_matches_upstream("paddleocr-vl", generate(tmp_path, requests_of("paddleocr-vl"), *flags, tp=tp))


def test_paddles_names_need_the_map_and_can_be_converted(tmp_path):
    dump = copy_of(PADDLE, tmp_path / "dump")
    save_file(paddles_dump(), dump / "model.safetensors")
    assert "--name-map" in shoal("generate", "--model", dump, "--prompt", "Hi", exit_code=2).stderr
    shoal(
        "convert",
        "--model",
        dump,
        "--name-map",
        NAME_MAP,
        "--quantize",
        "fp4",
        "--output",
        tmp_path / "small",
    )
    requests = requests_of("paddleocr-vl")[:2]
    expected = generate(PADDLE, requests, "--quantize", "fp4")
    assert generate(tmp_path / "small", requests) == expected
    assert generate(dump, requests, "--name-map", NAME_MAP, "--quantize", "fp4") == expected


def test_a_map_beside_usual_names_changes_nothing(tmp_path):
    """The folder is as ERNIEKit leaves it, with SentencePiece's files alone."""
    model = copy_of(PADDLE, tmp_path / "model", "tokenizer.json")
    shutil.copyfile(NAME_MAP, model / "static_name_to_dyg_name.json")
    edit_json(model / "tokenizer_config.json", added_tokens_decoder=None)
    edit_json(model / "added_tokens.json", **{"<unk>": 0})
    for flags in ([], ["--name-map", NAME_MAP]):
        assert_matches_upstream("paddleocr-vl", generate(model, requests_of("paddleocr-vl"), *flags))


def test_usual_names_in_paddles_orientation(tmp_path):
    model = copy_of(PADDLE, tmp_path / "model")
    names = json.loads(NAME_MAP.read_text())
    save_file(
        {names[name]: tensor for name, tensor in paddles_dump().items() if ".head." not in names[name]},
        model / "model.safetensors",
    )
    assert_matches_upstream("paddleocr-vl", generate(model, requests_of("paddleocr-vl"), tp=2))


def test_a_template_may_define_its_own_image_token(tmp_path):
    model = copy_of(PADDLE, tmp_path / "model")
    (model / "chat_template.jinja").write_text("{{ image_token | default('[<|IMAGE_PLACEHOLDER|>]') }}")
    assert prompt_text(model, requests_of("paddleocr-vl")[1]) == "[#]"


def test_pixel_limits_and_placeholders_in_the_text():
    request = requests_of("paddleocr-vl")[1]
    slots = [
        prompt_ids(PADDLE, request, flags=flags)[0].count(603)
        for flags in (["--max-pixels", 3200], [], ["--min-pixels", 80000])
    ]
    assert slots[0] <= 4 and slots[1] == 20 and slots[2] > 100
    [result] = generate(PADDLE, [request | {"prompt": "<|IMAGE_PLACEHOLDER|>"}], exit_code=1)
    assert "cannot be part of the text" in result["error"]


def test_an_encoder_that_does_not_fit_names_its_flag():
    arguments = ["plan", "--model", DATA / "full-size/qwen3_5", "--ranks", 1, "--memory", "6GiB"]
    assert "--max-pixels" in shoal(*arguments, exit_code=2).stderr
    shoal(*arguments, "--max-pixels", 1000000)


def test_qwen_keeps_images_where_they_stand_and_may_think():
    image = DATA / "qwen3_5/images/small.png"
    messages = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Yes?"},
        {
            "role": "user",
            "content": [{"type": "text", "text": "A"}, image_part(image), {"type": "text", "text": "B"}],
        },
    ]
    text = prompt_text(QWEN, {"messages": messages, "enable_thinking": True})
    assert text.endswith(
        "user\nA<|vision_start|>#<|vision_end|>B<|im_end|>\n<|im_start|>assistant\n<think>\n"
    )
    assert (
        prompt_text(QWEN, {"prompt": "A", "raw": True, "images": [str(image)]})
        == "<|vision_start|>#<|vision_end|>A"
    )


@pytest.mark.parametrize("family", SEEING)
@pytest.mark.parametrize("pp", [1, 2])
def test_the_prefix_cache_and_preemption_change_nothing(family, pp):
    """Each request comes three times, and outputs so long that the cache runs out."""
    requests = [request | {"max_tokens": 60} for request in requests_of(family)] * 3
    alone = generate(SEEING[family], requests[:6], "--max-num-seqs", 1, "--no-enable-prefix-caching")
    flags = [
        "--pp",
        pp,
        "--tp",
        1,
        "--max-model-len",
        320,
        "--max-num-batched-tokens",
        50,
        "--precision",
        "f32",
    ]
    for cache_tokens, sign in [(384, r"\d+ preemption"), (4096, r"[1-9]\d\d+ prompt tokens were cached")]:
        arguments = ["--model", SEEING[family], "--input", "-", "--kv-cache-tokens", cache_tokens, *flags]
        done = shoal("generate", *arguments, ranks=pp, stdin=as_lines(requests))
        assert re.search(sign, done.stderr)
        for result, expected in zip(from_lines(done.stdout), alone * 3, strict=True):
            assert result["token_ids"] == expected["token_ids"]
            best, expected_best = ([step[0][1] for step in it["top_logprobs"]] for it in (result, expected))
            assert best == pytest.approx(expected_best, abs=5e-4)


def test_cogvlm_scores_an_images_tokens_alike_in_any_chunks():
    request = requests_of("cogvlm")[1] | {"prompt_logprobs": True, **GREEDY}
    [whole], [cut] = (generate(COGVLM, [request], "--max-num-batched-tokens", tokens) for tokens in (256, 9))
    assert cut["prompt_logprobs"] == pytest.approx(whole["prompt_logprobs"], abs=1e-4)
    assert_matches_upstream("cogvlm", generate(COGVLM, requests_of("cogvlm"), "--prompt-logprobs"))
