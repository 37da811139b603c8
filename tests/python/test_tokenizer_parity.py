"""Shoal's tokenizer and detokenizer against Hugging Face's `tokenizers`."""

import copy
import functools
import json
import random
import unicodedata
from pathlib import Path
from typing import Any

import pytest
from harness import DATA, probe
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

PROSE = [
    "Hello there, the weather's fine. I'LL say they've won 1234567 of 89 games; it'ſ odd!",
    "def f(x):\n\tif x:\r\n        return  x ** 2   # two  \n\n\n",
    "naïve cafe\u0301 ﬁn Ǆ ½ ² ① Ⅷ ٣٤ a\u0323\u0307\u0301 a\u0307\u0323 가\u11a7 \u1100\u1161\u11a8",
    "图片、ひらがな。カタカナ 한국어 Привет, мир! مرحبا नमस्ते ภาษาไทย",
    "🙂 👩\u200d👩\u200d👧 🇫🇷 a/b/c CamelCaseHTTPServer x_y <0x41> ▁ a▁▁b Ġ",
]
SPACES = [*" \t\n\r\v\f\0\x1c\x85\xa0\u180e\u2003\u200b\u2028\u3000\ufeff", "  ", "   ", "\n\n", " \n"]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|"
TAIL = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SPLITS = {
    "llama3": [CONTRACTIONS + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + TAIL],
    "qwen3.5": [CONTRACTIONS + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + TAIL],
    "tekken": [
        rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*" + TAIL
    ],
    "deepseek2": [r"[\r\n]", r"\s?\p{L}+", r"\s?[!-/:-~！-／‘-‟　-。]+", r"\s+$", r"[一-龥가-퟿]+"],
    "deepseek3": [
        r"\p{N}{1,3}",
        r"[一-龥぀-ゟ゠-ヿ]+",
        r"[!-/:-@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*" + TAIL,
    ],
    "classes": [r"\p{Han}+|[\u0430-\u044f]+|^\d+|\w+|\W"],
}


def varied_texts(tokenizer: Tokenizer) -> list[str]:
    rng = random.Random(1)
    added = [token.content for _, token in sorted(tokenizer.get_added_tokens_decoder().items())]
    pools = [" ".join(PROSE).split(), list("".join(PROSE)), SPACES, added or [""]]
    mixed = ["".join(rng.choice(rng.choice(pools)) for _ in range(rng.randint(1, 20))) for _ in range(400)]
    return ["", *PROSE, *SPACES, *mixed]


def assert_equal_ids(path: Path, texts: list[str]) -> list[list[int]]:
    original = Tokenizer.from_file(str(path))
    loaded, *answers = probe({"tokenizer": str(path)}, *({"encode": text} for text in texts))
    assert loaded == {}
    for text, answer in zip(texts, answers, strict=True):
        assert answer["ids"] == original.encode(text, add_special_tokens=False).ids, ascii(text[:200])
        assert answer["with_special_tokens"] == original.encode(text).ids, ascii(text[:200])
    return [answer["with_special_tokens"] for answer in answers]


def assert_equal_text(path: Path, sequences: list[list[int]]) -> None:
    original = Tokenizer.from_file(str(path))
    _, *answers = probe({"tokenizer": str(path)}, *({"decode": ids} for ids in sequences))
    for ids, answer in zip(sequences, answers, strict=True):
        assert answer["text"] == original.decode(ids), ids
        assert answer["with_special_tokens"] == original.decode(ids, skip_special_tokens=False), ids


def assert_parity(path: Path) -> None:
    assert_equal_text(path, assert_equal_ids(path, varied_texts(Tokenizer.from_file(str(path)))))


@functools.cache
def trained(byte_level: bool) -> Json:
    """A vocabulary learnt without splitting, so that a wrong cut between words changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    texts = varied_texts(tokenizer)
    if byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    else:
        texts = [text.replace(" ", "▁") for text in texts]
        texts = ["".join(c for c in text if c < "\u0400" or c == "▁") for text in texts]
        trainer = trainers.BpeTrainer(vocab_size=800)
    trainer.show_progress = False
    tokenizer.train_from_iterator(texts, trainer)
    description: Json = json.loads(tokenizer.to_str())
    vocab = description["model"]["vocab"]
    for piece in ["<unk>", "<s>", "</s>", *([] if byte_level else (f"<0x{b:02X}>" for b in range(256)))]:
        vocab.setdefault(piece, len(vocab))
    return description


def step(kind: str, **settings: Any) -> Json:
    return {"type": kind, **settings}


def byte_level(add_prefix_space: bool = False, use_regex: bool = False) -> Json:
    return step("ByteLevel", add_prefix_space=add_prefix_space, use_regex=use_regex, trim_offsets=True)


def split(pattern: Json, behavior: str = "Isolated", invert: bool = False) -> Json:
    return step("Split", pattern=pattern, behavior=behavior, invert=invert)


def replace(old: str, new: str) -> Json:
    return step("Replace", pattern={"String": old}, content=new)


def added_token(content: str, *flags: str) -> Json:
    names = ["special", "normalized", "lstrip", "rstrip", "single_word"]
    return {"id": 0, "content": content} | {name: name in flags for name in names}


def write(folder: Path, base: Json, model: Json | None, stages: Json) -> Path:
    description = copy.deepcopy(base)
    description["added_tokens"] = [added_token("<s>", "special"), added_token("</s>", "special")]
    description["model"].update(model or {})
    path = folder / "tokenizer.json"
    path.write_text(json.dumps(description | stages))
    return path


def like_gpt2(folder: Path, *splits: Json, model: Json | None = None, **stages: Any) -> Path:
    words = step("Sequence", pretokenizers=[*splits, byte_level()])
    return write(folder, trained(True), model, {"pre_tokenizer": words, "decoder": byte_level()} | stages)


def like_llama2(folder: Path, model: Json | None = None, **stages: Any) -> Path:
    strip = step("Strip", content=" ", start=1, stop=0)
    defaults = {
        "normalizer": step("Sequence", normalizers=[step("Prepend", prepend="▁"), replace(" ", "▁")]),
        "decoder": step("Sequence", decoders=[replace("▁", " "), step("ByteFallback"), step("Fuse"), strip]),
    }
    fallback = {"byte_fallback": True, "unk_token": "<unk>", "fuse_unk": True}
    return write(folder, trained(False), fallback | (model or {}), defaults | stages)


@pytest.mark.parametrize("path", sorted(DATA.rglob("tokenizer.json")), ids=lambda p: str(p.relative_to(DATA)))
def test_tiny_checkpoints(path: Path) -> None:
    assert_parity(path)


def test_smollm2(real_model: Path) -> None:
    assert_parity(real_model / "tokenizer.json")


@pytest.mark.parametrize("family", SPLITS)
def test_regular_expressions(tmp_path: Path, family: str) -> None:
    assert_parity(like_gpt2(tmp_path, *(split({"Regex": regex}) for regex in SPLITS[family])))


@pytest.mark.parametrize("regex", [r"\s", r"[^\s\p{L}\p{N}]", r"[\S]", r"\w", r"\d"])
def test_classes_on_every_character(tmp_path: Path, regex: str) -> None:
    # Later characters depend on each library's Unicode version.
    assigned = [c for c in map(chr, range(0x20000)) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs")]
    path = like_gpt2(tmp_path, split({"Regex": regex}, "Removed"))
    assert_equal_ids(path, ["".join(assigned[i : i + 50]) for i in range(0, len(assigned), 50)])


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("pattern", [{"String": " "}, {"Regex": r"[aeiou\s]"}, {"Regex": "e*"}], ids=str)
@pytest.mark.parametrize(
    "behavior", ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
)
def test_split_behaviors(tmp_path: Path, behavior: str, pattern: Json, invert: bool) -> None:
    assert_parity(like_gpt2(tmp_path, split(pattern, behavior, invert)))


@pytest.mark.parametrize("prefix", [False, True])
@pytest.mark.parametrize("individual", [False, True])
def test_digits_and_byte_level(tmp_path: Path, individual: bool, prefix: bool) -> None:
    steps = [step("Digits", individual_digits=individual), byte_level(prefix, use_regex=True)]
    assert_parity(like_gpt2(tmp_path, pre_tokenizer=step("Sequence", pretokenizers=steps)))


@pytest.mark.parametrize(
    "normalizer",
    [*map(step, ["NFC", "NFD", "NFKC", "NFKD"]), step("Replace", pattern={"Regex": " {2,}"}, content=" ")],
    ids=lambda normalizer: normalizer["type"],
)
def test_normalizers(tmp_path: Path, normalizer: Json) -> None:
    assert_parity(like_gpt2(tmp_path, normalizer=normalizer))


@pytest.mark.parametrize(
    "settings",
    [{"prepend_scheme": s, "split": cut} for s in ["first", "always", "never"] for cut in [False, True]]
    + [{"add_prefix_space": True}, {"add_prefix_space": False, "prepend_scheme": "never"}],
    ids=str,
)
def test_metaspace(tmp_path: Path, settings: Json) -> None:
    metaspace = step("Metaspace", replacement="▁", **settings)
    assert_parity(like_llama2(tmp_path, normalizer=None, pre_tokenizer=metaspace))
    assert_parity(like_llama2(tmp_path, normalizer=None, pre_tokenizer=metaspace, decoder=metaspace))


@pytest.mark.parametrize(
    "model",
    [{}, *({"byte_fallback": False} | more for more in [{}, {"fuse_unk": False}, {"unk_token": None}])],
    ids=str,
)
def test_characters_outside_the_vocabulary(tmp_path: Path, model: Json) -> None:
    assert_parity(like_llama2(tmp_path, model))


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_shuffled_merges_written_as_strings(tmp_path: Path, ignore_merges: bool) -> None:
    merges = [" ".join(pair) for pair in trained(True)["model"]["merges"]]
    model = {"merges": random.Random(1).choices(merges, k=len(merges)), "ignore_merges": ignore_merges}
    assert_parity(like_gpt2(tmp_path, split({"Regex": SPLITS["llama3"][0]}), model=model))


@pytest.mark.parametrize("flags", ["", "special", "lstrip", "rstrip", "lstrip rstrip special", "single_word"])
@pytest.mark.parametrize("normalized", ["", "normalized"])
def test_added_tokens(tmp_path: Path, flags: str, normalized: str) -> None:
    contents = ["<a>", "<a><b>", "a><", "the", "two words", "cafe\u0301", "图", "<|é|>"]
    tokens = [added_token(content, normalized, *flags.split()) for content in contents]
    tokens += [added_token("<s>", "special"), added_token("x_y", "normalized"), added_token("\n\n")]
    for make in [functools.partial(like_gpt2, normalizer=step("NFC")), like_llama2]:
        path = make(tmp_path, added_tokens=tokens)
        sequences = assert_equal_ids(path, varied_texts(Tokenizer.from_file(str(path))))
        # The original fails to hide a special token that its normalizer changes. We hide it.
        if not (normalized and "special" in flags):
            assert_equal_text(path, sequences)


def test_thousands_of_added_tokens(tmp_path: Path) -> None:
    tokens = [added_token(f"<r{i}" + ">" * (i % 2), "special") for i in range(5000)]
    assert_parity(like_gpt2(tmp_path, added_tokens=tokens))


def test_post_processor_and_no_decoder(tmp_path: Path) -> None:
    start, end = ({"SpecialToken": {"id": name, "type_id": 0}} for name in ["start", "end"])
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    tokens = {
        "start": {"id": "start", "ids": [5, 6], "tokens": ["a", "b"]},
        "end": {"id": "end", "ids": [7], "tokens": ["c"]},
    }
    frame = step(
        "TemplateProcessing", single=[start, first, end], pair=[first, second], special_tokens=tokens
    )
    processor = step("Sequence", processors=[byte_level(), frame])
    assert_parity(like_gpt2(tmp_path, post_processor=processor, decoder=None))


def test_byte_level_decoding_of_arbitrary_ids(tmp_path: Path) -> None:
    rng = random.Random(1)
    assert_equal_text(like_gpt2(tmp_path), [rng.choices(range(1600), k=12) for _ in range(1000)])


@pytest.mark.parametrize("family", ["llama3", "tekken", "deepseek2"])
def test_long_runs(tmp_path: Path, family: str) -> None:
    path = like_gpt2(tmp_path, *(split({"Regex": regex}) for regex in SPLITS[family]), normalizer=step("NFC"))
    assert_equal_ids(path, [unit * 5000 + "x" for unit in [*" \naA7!🙂\u0301", "\u0301\u0323", " \n"]])
