"""Outputs under a JSON schema, a regular expression, a choice or a grammar."""

import json
import re

import jsonschema
import pytest
import tokenizers
from evaluations import evaluate
from harness import IMAGE, MOLMO, PADDLE, generate, only_line, shoal, speculate
from replies import CHATML, END, byte_tokenizer, chat_model, hurry
from schemas import Schemas
from servers import CHAT, COMPLETIONS, HELLO

TOKENIZER = byte_tokenizer()
SAMPLED = {"prompt": "Hi", "temperature": 1, "max_tokens": 400, "logit_bias": hurry(TOKENIZER)}
RECORD = {
    "type": "object",
    "properties": {"zebra": {"type": "string", "maxLength": 6}, "apple": {"enum": [1, 2]}},
    "required": ["zebra", "apple"],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return chat_model(tmp_path_factory.mktemp("plain"), TOKENIZER)


def under(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}}


def assert_valid(schema, text):
    jsonschema.validate(
        json.loads(text), schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER
    )


def assert_ended_ones_valid(schemas, results):
    ended = 0
    for schema, result in zip(schemas, results, strict=True):
        assert "error" not in result, schema
        for sample in result.get("choices", [result]):
            if sample["finish_reason"] == "stop":
                assert_valid(schema, sample["text"])
                ended += 1
    assert ended > 0.6 * sum(len(result.get("choices", [1])) for result in results)


def test_every_output_that_ends_satisfies_its_schema(model):
    schemas = [Schemas(seed).whole() for seed in range(150)]
    requests = [SAMPLED | under(schema) | {"n": 4} for schema in schemas]
    assert_ended_ones_valid(schemas, generate(model, requests, "--seed", 1))


@pytest.mark.parametrize("family", [PADDLE, MOLMO], ids=["byte fallback", "no chat template"])
def test_other_tokenizers_beside_an_image(family):
    schemas = [Schemas(seed).whole() for seed in range(150, 170)]
    biases = hurry(tokenizers.Tokenizer.from_file(str(family / "tokenizer.json")), strength=4)
    requests = [SAMPLED | under(it) | {"logit_bias": biases, "images": [str(IMAGE)]} for it in schemas]
    assert_ended_ones_valid(schemas, generate(family, requests, "--seed", 1))


def test_regex_choice_and_grammars(model):
    cases = [
        ({"regex": r" ?[^a]{3}é\d+"}, r" ?[^a]{3}é\d+"),
        ({"choice": ["yes", "no", "yes, but", "(空)"]}, r"yes|no|yes, but|\(空\)"),
        ({"regex": r"[\x01-\x08a]°C"}, r"[\x01-\x08a]°C"),
        ({"choice": [" a", "b\n"]}, " a|b\n"),
        ({"grammar": 'root ::= "(" root ")" | [0-9]'}, r"\(*\d\)*"),
        ({"grammar": 'start: "a" B+\nB: /[b-c]/'}, "a[bc]+"),
        ({"json_object": True}, r"(?s)\{.*\}"),
    ]
    for raw in (False, True):
        requests = [SAMPLED | {"structured_outputs": it, "n": 32, "raw": raw} for it, _ in cases]
        for (_, pattern), result in zip(cases, generate(model, requests, "--seed", 1), strict=True):
            texts = {it["text"] for it in result["choices"] if it["finish_reason"] == "stop"}
            assert len(texts) > 1 and all(re.fullmatch(pattern, text) for text in texts), texts


def test_a_long_repetition_bans_a_token_by_its_last_character(model):
    tempting = {"logit_bias": {str(TOKENIZER.token_to_id("e-")): 100}, "max_tokens": 20}
    [result] = generate(model, [SAMPLED | tempting | {"guided_regex": "[^-]{0,500}", "min_tokens": 20}])
    assert result["finish_reason"] == "length" and "-" not in result["text"]


def test_the_mask_only_removes_tokens(model):
    """Greedy decoding takes the likeliest allowed token, by the log-probabilities of a free run."""
    asking = {"prompt": "Hi", "raw": True, "temperature": 0, "max_tokens": 1, "top_logprobs": 999}
    free, bound = generate(model, [asking, asking | {"guided_regex": "[k-p]"}], tp=3)
    letters = {TOKENIZER.token_to_id(letter) for letter in "klmnop"}
    assert bound["token_ids"] == [next(token for token, _ in free["top_logprobs"][0] if token in letters)]
    assert bound["top_logprobs"] == free["top_logprobs"]


def test_any_layout_and_speculation_give_the_same_outputs(model, tmp_path):
    cuts = [{"temperature": 0}, {"top_k": 5}, {"top_p": 0.8}, {"min_p": 0.1, "repetition_penalty": 1.2}]
    repeating = {
        "prompt": '{"zebra": "ab", "apple": 1} ' * 3,
        "guided_regex": r'(\{"zebra": "ab", "apple": [12]\} ){3}',
    }
    requests = [SAMPLED | under(Schemas(i).whole()) | cuts[i % 4] | {"max_tokens": 60} for i in range(12)]
    requests += [SAMPLED | repeating, SAMPLED | {"max_tokens": 20}]
    same = ["--reproducible", "--seed", 1, "--logprobs", "--precision", "f32"]
    expected = generate(model, requests, *same)
    assert generate(model, requests, *same, tp=3) == expected
    assert generate(model, requests, *same, "--kv-cache-tokens", 512, tp=2, pp=2) == expected
    for flags in (["--speculate", 5], ["--draft-model", model, "--fixed-draft-length"]):
        results, accepted, proposed = speculate(model, requests, *same, *flags, ranks=2)
        assert results == expected and 0 < accepted <= proposed


def test_on_emulated_gpus(model):
    request = SAMPLED | under(RECORD) | {"n": 2}
    [result] = generate(
        model,
        [request],
        "--device",
        "cuda",
        "--seed",
        1,
        tp=2,
        precision="fast",
        program="shoal-cuda-emulated",
    )
    for sample in result["choices"]:
        assert_valid(RECORD, sample["text"])


@pytest.mark.parametrize("cue", ["<think>\n", "{# <think> #}", "<think></think>", ""])
def test_the_constraint_starts_after_the_thinking(tmp_path, cue):
    tokenizer = byte_tokenizer(ordinary=["<think>", "</think>"])
    model = chat_model(tmp_path, tokenizer, CHATML + cue)
    asking = SAMPLED | {"logit_bias": hurry(tokenizer), "n": 24}
    exact = {"guided_regex": r"\n [a-c]{2}"}
    records, letters, quick = generate(
        model,
        [asking | under(RECORD), asking | exact, asking | exact | {"enable_thinking": False}],
        "--seed",
        1,
    )
    for sample in records["choices"]:
        assert_valid(RECORD, sample["text"])
    assert all(re.fullmatch(r"\n [a-c]{2}", it["text"]) for it in letters["choices"])
    thinks = [{"reasoning" in it for it in result["choices"]} for result in (records, quick)]
    assert thinks == {"<think>\n": [{True}, {True}], "{# <think> #}": [{True, False}, {False}]}.get(
        cue, [{False}, {False}]
    )


def test_the_grammar_decides_where_an_output_ends(model):
    asking = SAMPLED | {"guided_regex": "abc"}
    settings = [{"ignore_eos": True}, {"min_tokens": 20}, {"max_tokens": 2}, {"bad_words": ["b"]}]
    *ended, banned = generate(model, [asking | it for it in settings], exit_code=1)
    assert [(it["text"], it["finish_reason"]) for it in ended] == [
        ("abc", "stop"),
        ("abc", "stop"),
        ("ab", "length"),
    ]
    assert ended[0]["token_ids"][-1] == TOKENIZER.token_to_id(END)
    assert "bad_words" in banned["error"]


CHAIN = {f"a{i}": {"items": {"$ref": f"#/$defs/a{(i + 1) % 2400}"}} for i in range(2400)}
REFUSED = [
    (
        under({"properties": {"tags": {"type": "array", "uniqueItems": True}}}),
        "#/properties/tags has uniqueItems",
    ),
    (under({"not": {"type": "string"}}), "has not"),
    (under({"oneOf": [{"type": "number"}, {"type": "integer"}]}), "oneOf"),
    (under({"type": "number", "multipleOf": 0.5}), "multipleOf"),
    (under({"type": "string", "pattern": "a+", "maxLength": 3}), "maxLength"),
    (under({"type": "string", "pattern": "(?=a)b"}), "ookahead"),
    (under({"$ref": "https://example.org/a.json"}), "$ref"),
    (under({"$ref": "#"}), "nested"),
    (under({"type": "text"}), 'unknown type "text"'),
    (under({"type": "object", "required": "a"}), "malformed"),
    (under({"type": "integer", "minimum": 3, "maximum": 1}), "minimum"),
    (under({"enum": [str(i) * 50 for i in range(3000)]}), "too large"),
    (under({"properties": {"a" * 2000: {}}}), "name of more than"),
    (under({"$ref": "#/$defs/a0", "$defs": CHAIN}), "nested too deeply"),
    ({"response_format": {"type": "json_schema"}}, "json_schema is missing"),
    ({"response_format": {"type": "yaml"}}, "json_object or json_schema"),
    ({"structured_outputs": {"regex": "("}}, "structured_outputs: "),
    ({"structured_outputs": {"grammar": "root ::= absent"}}, "absent"),
    ({"structured_outputs": {"choice": []}}, "at least one"),
    ({"structured_outputs": {"regex": "a", "choice": ["a"]}}, "just one"),
    ({"structured_outputs": {"schema": {}}}, "structured_outputs.schema is not supported"),
    ({"structured_outputs": {"json": "schema.json"}}, "not valid JSON"),
    ({"guided_regex": "a"} | under(RECORD), "keep one"),
]


def test_what_cannot_be_enforced_fails_its_own_request_by_name(model):
    requests = [SAMPLED | keys for keys, _ in REFUSED] + [SAMPLED | under(RECORD)]
    *refused, good = generate(model, requests, exit_code=1)
    for number, (result, (_, cause)) in enumerate(zip(refused, REFUSED, strict=True), 1):
        assert cause in result["error"] and f"line {number}:" in result["error"]
    assert_valid(RECORD, good["text"])


def test_a_grammar_that_is_too_slow_to_follow_fails_alone(model):
    rules = "".join(f'r{i} ::= r{i + 1} r{i + 1} | r{i + 1} | ""\n' for i in range(400))
    slow = SAMPLED | {
        "guided_grammar": f"root ::= r0 r0\n{rules}r400 ::= [^~]",
        "logit_bias": {},
        "min_tokens": 400,
    }
    failed, good = generate(model, [slow, SAMPLED | under(RECORD)], exit_code=1)
    assert "too large: it takes more than" in failed["error"]
    assert_valid(RECORD, good["text"])


def test_flags_take_files_and_a_request_overrides_them(model, tmp_path):
    schema = tmp_path / "schema.json"
    schema.write_text(json.dumps(RECORD, indent=2), encoding="utf-16")
    own = [{}, {"guided_choice": ["x"]}, {"response_format": {"type": "text"}, "max_tokens": 3}]
    record, choice, free = generate(model, [SAMPLED | it for it in own], "--json-schema", schema, "--seed", 1)
    assert list(json.loads(record["text"])) == ["zebra", "apple"]
    assert choice["text"] == "x" and not free["text"].startswith("{")

    asking = ["generate", "--model", model, "--prompt", "Hi"]
    assert shoal(*asking, "--guided-grammar", 'root ::= "ok"').stdout == "ok\n"
    for flags, cause in [
        (["--guided-json", tmp_path / "absent.json"], "absent.json"),
        (["--guided-json", '{"if": {}}'], "has if"),
        (["--guided-regex", "a", "--guided-choice", "b"], "excludes"),
    ]:
        assert cause in only_line(shoal(*asking, *flags, exit_code=2).stderr)


def test_in_an_evaluation(model, tmp_path):
    items = [{"prompt": "Hi", "answer": "yes"}, {"prompt": "Hi", "answer": "no"} | under(RECORD)]
    summary, [chosen, record] = evaluate(tmp_path, model, items, "exact_match", "--guided-choice", "yes")
    assert (chosen["score"], list(json.loads(record["text"]))) == (1, ["zebra", "apple"])
    assert summary["settings"]["structured_outputs"] == {"choice": ["yes"]}


def test_served(model, serve):
    server = serve(model, tp=2)
    asking = {"messages": HELLO, "temperature": 1, "seed": 1} | under(RECORD)
    text = server.json(CHAT, asking)["choices"][0]["message"]["content"]
    assert list(json.loads(text)) == ["zebra", "apple"]
    assert "".join(it["choices"][0]["delta"]["content"] for it in server.stream(CHAT, asking)) == text
    choices = server.json(COMPLETIONS, {"prompt": ["a", "b"], "structured_outputs": {"choice": ["c"]}})[
        "choices"
    ]
    assert [it["text"] for it in choices] == ["c", "c"]
    for keys, cause in REFUSED[:-1]:
        error = server.refusal(CHAT, {"messages": HELLO, "stream": True} | keys)
        assert cause in error["message"] and error["param"] in keys
