"""Each key of tokenizer_config.json is obeyed, refused or inert, and templates get what they expect."""

import inspect
import json
import re

import pytest
import tokenizers
import transformers
from harness import COGVLM, GEMMA, IMAGE, QWEN, copy_of, generate, probe
from saved_checkpoints import changed, refusal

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
    (QWEN, {"fix_mistral_regex": True}),
    (COGVLM, {"legacy": True}),
    (COGVLM, {"legacy": False}),
    (COGVLM, {"add_prefix_space": False}),
]
TOKENIZER_REFUSED = [
    {"sanitize_control_tokens": True},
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


@pytest.mark.parametrize(
    ("model_type", "version", "added"),
    [
        ("mistral", "4.57.3", 100_000),
        ("mistral", "5.0.0", 100_000),
        ("mistral", "4.57.3", 0),
        ("qwen2", "4.57.3", 100_000),
    ],
)
def test_mistrals_fix_is_refused_only_where_transformers_applies_it(tmp_path, model_type, version, added):
    vocabulary = {f"t{index}": index for index in range(added + 1)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text('{"fix_mistral_regex": true}')
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": model_type, "transformers_version": version, "vocab_size": added + 1})
    )
    original = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path)
    [loaded] = probe({"tokenizer": str(tmp_path)})
    assert ("fix_mistral_regex" in loaded.get("error", "")) == ("{Lt}" in original.backend_tokenizer.to_str())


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
    text = prompt_text(folder, {"prompt": "Hello", "image": str(IMAGE)})
    assert re.fullmatch(r"Q: <\|vision_start\|>(<\|image_pad\|>)+<\|vision_end\|>\nHello", text)


def test_templates_by_name(tmp_path):
    folder = changed(
        GEMMA, tmp_path, "tokenizer_config.json", chat_template={"tool_use": "no", "default": "yes"}
    )
    (folder / "chat_template.jinja").unlink()
    assert prompt_text(folder, {"prompt": "Hello"}) == "yes"
