"""Shoal's Jinja interpreter against `jinja2`, as `transformers` configures it."""

import itertools
import random
from pathlib import Path
from typing import Any

import pytest
from harness import DATA, probe, unpacked
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import render_jinja_template

Json = dict[str, Any]

SCHEMA = {
    "type": "object",
    "properties": {
        "unit": {"type": "string", "enum": ["°C", "K"], "description": 'a "unit" <b>'},
        "Days": {"type": "array", "items": {"type": "integer"}, "description": "days"},
    },
    "required": ["unit"],
}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Sky", "parameters": SCHEMA}}]
CALL = {"name": "weather", "arguments": {"unit": "°C", "Days": [1, 2.5, None, True, "it's"]}}
QUESTION = {"role": "user", "content": " \u3000Why's the 空 blue?\n"}
ANSWER = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nScattering. "}
CONVERSATIONS: list[list[Json]] = [
    [QUESTION],
    [{"role": "system", "content": "Be brief. "}, QUESTION, ANSWER, QUESTION],
    [QUESTION, ANSWER],
    [QUESTION, QUESTION],
    [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is this? "}]}],
    [
        QUESTION,
        {"role": "assistant", "content": "", "tool_calls": [{"id": "a23456789", "function": CALL}]},
        {"role": "tool", "tool_call_id": "a23456789", "content": "17"},
        {"role": "tool", "tool_call_id": "a23456789", "content": "18"},
    ],
]
OPTIONS: list[Json] = [
    {},
    {"add_generation_prompt": True},
    {"add_generation_prompt": True, "enable_thinking": False, "tools": TOOLS},
]

VALUES = [
    *("missing", "none", "true", "0", "7", "-3", "2.5", "-1e17", "''", "' 12 '", r"'é b-c,É\n\nd,'"),
    *("[]", "[3, 1, 2, 1]", "['b', 'A', 'a']", "(1,)", "{}", "{'b': 1, 'a': [none, {}]}"),
]
OPERATORS = "+ - * / // ~ == != < <= > >= in and or"
FILTERS = """
    capitalize count default(1) d(1,true) dictsort dictsort(reverse=true) first float indent int
    int(9) indent(2,true,true) items|list join join('-') last length list lower map('string')|list
    max min reject|list replace('','.',3) replace(',','') reverse|list safe select|list
    select('gt',1)|list sort sort(true,true) string sum title tojson tojson(true)
    tojson(indent=1,sort_keys=true) tojson(separators=(',',':')) trim trim('é,') unique|list upper
"""
TESTS = """
    boolean defined false float integer iterable mapping none number sequence string true undefined
    sameas(true) eq(7) in([0,''])
"""
METHODS = """
    capitalize() endswith((',','x')) find('c') lower() lstrip() removeprefix('é') removesuffix(',')
    replace(',','+',1) rsplit(',',1) rsplit(none,1) rstrip(',d') split() split(none,1) split(',')
    splitlines() startswith('é') strip() title() upper() join('ab') get('b') get('z',2) items()|list
    keys()|list values()|list
"""
SUBSCRIPTS = "[0] [-1] [9] .b ['a'] .a.1 [1:] [:-1] [::-1] [-9:9:2] [3:0:-2] [::0]"
USES_OF_X = [
    *("x", "[x]", "not x", "-x"),
    *(f"x|{name}" for name in FILTERS.split()),
    *(f"x is {name}" for name in TESTS.split()),
    *(f"x.{name}" for name in METHODS.split()),
    *(f"x{subscript}" for subscript in SUBSCRIPTS.split()),
]


def original(source: str, variables: Json) -> str | None:
    """The rendered text, or None if the template fails."""
    options = {name: value for name, value in variables.items() if name != "messages"}
    try:
        texts, _ = render_jinja_template([variables["messages"]], chat_template=source, **options)
    except Exception:
        return None
    return str(texts[0])


def assert_parity(folder: Path, sources: list[str], inputs: list[Json] | None = None) -> int:
    """Both render the same text, or both fail. Returns how many rendered."""
    requests, cases = [], []
    for index, source in enumerate(sources):
        home = folder / str(index)
        home.mkdir()
        (home / "chat_template.jinja").write_bytes(source.encode())
        for given in inputs or [{"messages": [QUESTION]}]:
            variables = {"bos_token": "<s>", "eos_token": "</s>"} | given
            requests.append({"template": str(home), "variables": variables})
            cases.append((source, variables))
    answers = probe(*requests)
    differences = [
        (source, answer, expected)
        for (source, variables), answer in zip(cases, answers, strict=True)
        # Python prints a method or a generator as its address, which we refuse to do.
        if answer.get("text") != (expected := original(source, variables)) and " at 0x" not in str(expected)
    ]
    assert differences == []
    return sum("text" in answer for answer in answers)


def chats() -> list[Json]:
    return [{"messages": messages} | options for messages in CONVERSATIONS for options in OPTIONS]


@pytest.mark.parametrize("path", sorted(DATA.rglob("*.jinja")), ids=lambda path: str(path.relative_to(DATA)))
def test_templates(tmp_path: Path, path: Path) -> None:
    assert assert_parity(tmp_path, [path.read_text()], chats()) >= len(chats()) // 2


def test_published_templates_that_trl_ships(tmp_path: Path) -> None:
    folder = unpacked("trl", "1.21.0") / "chat_templates"
    names = ["qwen2_5_vl", "qwen3_vl", "gemma3", "phi3", "phi3_5", "phi4", "phi4_mini"]
    sources = [(folder / f"{name}.jinja").read_text() for name in names]
    assert assert_parity(tmp_path, sources, chats()) >= len(names) * len(chats()) // 2


def test_snippets(tmp_path: Path) -> None:
    sources = (DATA / "templates" / "snippets.txt").read_text().splitlines()
    assert assert_parity(tmp_path, sources) == len(sources)


def test_builtins_on_every_kind_of_value(tmp_path: Path) -> None:
    sources = [f"{{% set x = {x} %}}{{{{ {use} }}}}" for x in VALUES for use in USES_OF_X]
    assert assert_parity(tmp_path, sources) > len(sources) // 3


def test_operators_on_every_pair(tmp_path: Path) -> None:
    cases = itertools.product(VALUES, OPERATORS.split(), VALUES)
    sources = [f"{{% set a, b = {a}, {b} %}}{{{{ a {operator} b }}}}" for a, operator, b in cases]
    assert assert_parity(tmp_path, sources) > len(sources) // 3


def test_white_space_control(tmp_path: Path) -> None:
    rng = random.Random(1)

    def piece() -> str:
        left, right = rng.choices(["", "", "-", "+"], k=2)
        tags = [
            f"{{%{left} set a = 1 {right}%}}",
            f"{{#{left} c {right}#}}",
            f"{{{{{left} 1 {right.strip('+')}}}}}",
        ]
        return rng.choice([*tags, " ", "\t", "\n", "\n", "\r\n", "\r", "\xa0", "x"])

    sources = ["".join(piece() for _ in range(10)) for _ in range(1000)]
    assert assert_parity(tmp_path, sources) == len(sources)


def assert_equal_prompts(folder: Path) -> None:
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    for messages in CONVERSATIONS[:3]:
        [answer] = probe(
            {"template": str(folder), "variables": {"messages": messages, "add_generation_prompt": True}}
        )
        assert answer == {
            "text": tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        }


@pytest.mark.parametrize("family", ["gemma3", "molmo"])
def test_tiny_checkpoints(family: str) -> None:
    assert_equal_prompts(DATA / family / "model")


def test_smollm2(real_model: Path) -> None:
    assert_equal_prompts(real_model)
