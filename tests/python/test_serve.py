"""OpenAI's API, through its own client, against `generate` and the families' references."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from harness import COGVLM, DATA, GEMMA, GREEDY, IMAGE, MOLMO, PADDLE, QWEN, copy_of, generate
from references import cases_of
from servers import CHAT, COMPLETIONS, HELLO, SHORT, asking, image_part
from tokenizers import Tokenizer

WITH_IDS = {"ignore_eos": True, "return_token_ids": True}


def client_of(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="unused", max_retries=0)


@pytest.fixture(scope="module")
def gemma(shared_serve):
    return shared_serve(GEMMA)


@pytest.fixture(scope="module")
def molmo(shared_serve):
    return shared_serve(MOLMO, tp=2, pp=2)


def question_of(family, case):
    images = [image_part((DATA / family / name).read_bytes()) for name in case["images"]]
    return asking(*images, {"type": "text", "text": case["prompt"]})


@pytest.mark.parametrize("family", ["molmo", "cogvlm", "paddleocr-vl", "qwen3_5"])
def test_the_client_gets_the_references_tokens_streaming_or_not(family, molmo, serve):
    client = client_of(molmo if family == "molmo" else serve(DATA / family / "model"))
    [model] = client.models.list()
    assert client.models.retrieve(model.id) == model
    for case in [case for case in cases_of(family) if not case["raw"]]:
        counts = len(case["input_ids"]), len(case["greedy_ids"])
        request = {"model": model.id, "messages": question_of(family, case), "temperature": 0}
        request |= {"max_completion_tokens": counts[1], "extra_body": WITH_IDS}
        whole = client.chat.completions.create(**request)
        [choice] = whole.choices
        assert (choice.prompt_token_ids, choice.token_ids) == (case["input_ids"], case["greedy_ids"])
        assert (choice.message.role, choice.finish_reason) == ("assistant", "length")
        assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == counts

        *chunks, last = client.chat.completions.create(
            **request, stream=True, stream_options={"include_usage": True}
        )
        assert chunks[0].choices[0].delta.role == "assistant"
        assert "".join(chunk.choices[0].delta.content for chunk in chunks) == choice.message.content
        assert [chunk.choices[0].finish_reason for chunk in chunks[-2:]] == [None, "length"]
        assert (last.choices, last.usage.total_tokens) == ([], sum(counts))


def test_several_turns_sample_as_generate_does(gemma):
    turns = [
        {"role": "system", "content": "Be brief."},
        *HELLO,
        {"role": "assistant", "content": "Hi"},
        *HELLO,
    ]
    options = {"max_tokens": 12, "temperature": 0.9, "top_p": 0.8}
    extra = {"top_k": 30, "repetition_penalty": 1.3, "ignore_eos": True}
    lines = [{"messages": turns, "seed": seed, "top_logprobs": 3, **options, **extra} for seed in (5, 6, 7)]
    expected = generate(GEMMA, lines)
    turns[0]["role"] = "developer"
    answer = client_of(gemma).chat.completions.create(
        model=GEMMA.name,
        messages=turns,
        n=3,
        seed=5,
        logprobs=True,
        top_logprobs=3,
        **options,
        extra_body=extra,
    )
    assert len({choice.message.content for choice in answer.choices}) == 3
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (
        expected[0]["usage"]["prompt_tokens"],
        36,
    )
    for choice, line in zip(answer.choices, expected, strict=True):
        assert choice.message.content == line["text"]
        found = [[rival.logprob for rival in token.top_logprobs] for token in choice.logprobs.content]
        np.testing.assert_allclose(found, np.array(line["top_logprobs"])[..., 1], atol=1e-4)


def test_a_tokens_bytes_join_to_the_text_even_if_they_are_not_utf8(molmo):
    request = {"messages": HELLO, "max_tokens": 200, "temperature": 5, "seed": 1, "logprobs": True}
    [choice] = molmo.json(CHAT, request | {"ignore_eos": True, "skip_special_tokens": False})["choices"]
    tokens = choice["logprobs"]["content"]
    assert any(token["token"].startswith("bytes:\\x") for token in tokens)
    assert (
        b"".join(bytes(token["bytes"]) for token in tokens).decode(errors="replace")
        == choice["message"]["content"]
    )


def joined(chunks, index):
    """The chunks of one choice, as if they had come as one."""
    parts = [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]
    assert [part["finish_reason"] for part in parts[:-1]] == [None] * (len(parts) - 1)
    lists = {key: sum((part["logprobs"][key] for part in parts), []) for key in ("tokens", "text_offset")}
    return "".join(part["text"] for part in parts), parts[-1]["finish_reason"], lists


@pytest.mark.parametrize("name", ["gemma", "molmo"])
def test_chunks_join_to_the_text_across_broken_characters_and_stops(name, request):
    server = request.getfixturevalue(name)
    hot = {"prompt": ["Grüße", "日本"], "n": 4, "max_tokens": 60, "temperature": 9, "top_k": 0, "top_p": 1}
    hot |= {"seed": 3, "ignore_eos": True, "logprobs": 0}
    free = [choice["text"] for choice in server.json(COMPLETIONS, hot)["choices"]]
    assert "\ufffd" in "".join(free)
    stops = [text[30:45] for text in free[::2]]
    assert {len(stop) for stop in stops} == {15}
    for change in ({}, {"stop": stops}, {"echo": True, "stop": [stop + "never" for stop in stops]}):
        chunks = server.stream(COMPLETIONS, hot | change)
        for index, choice in enumerate(server.json(COMPLETIONS, hot | change)["choices"]):
            lists = {key: choice["logprobs"][key] for key in ("tokens", "text_offset")}
            assert joined(chunks, index) == (choice["text"], choice["finish_reason"], lists)
            if change.get("stop") == stops:
                end = min((free[index].find(stop) for stop in stops if stop in free[index]), default=None)
                assert choice["text"] == free[index][:end]
                assert choice["finish_reason"] == ("length" if end is None else "stop")


def test_echo_scores_the_prompt(gemma):
    start = cases_of("gemma3")[0]
    ids, first = start["input_ids"] + start["greedy_ids"], len(start["input_ids"])
    [line] = generate(
        GEMMA, [{"input_ids": ids, "max_tokens": 1, "prompt_logprobs": True, "top_logprobs": 2}]
    )
    answer = client_of(gemma).completions.create(
        model=str(GEMMA), prompt=[ids, [2]], max_tokens=0, echo=True, logprobs=2
    )
    scores, lone = (choice.logprobs for choice in answer.choices)
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(ids) + 1, 0)
    assert (lone.tokens, lone.token_logprobs, lone.top_logprobs) == (["<bos>"], [None], [None])
    np.testing.assert_allclose(scores.token_logprobs[1:], line["prompt_logprobs"], atol=1e-4)
    best = [max(rivals.values()) for rivals in scores.top_logprobs[1:]]
    np.testing.assert_allclose(best, [rivals[0][1] for rivals in line["prompt_top_logprobs"]], atol=1e-4)
    # Harnesses tell a greedy continuation by exact equality.
    assert scores.token_logprobs[first:] == best[first - 1 :] and scores.token_logprobs[1:] != best


def test_offsets_count_the_characters_of_the_text(gemma):
    request = {"prompt": "The café is open", "max_tokens": 0, "echo": True, "logprobs": 0}
    [choice] = gemma.json(COMPLETIONS, request)["choices"]
    tokens, offsets = choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"]
    assert choice["text"] == request["prompt"] and tokens[0] == "<bos>"
    for token, offset in zip(tokens[1:], offsets[1:], strict=True):
        assert token.startswith("bytes:") or choice["text"][offset:].startswith(token)
    assert gemma.json(COMPLETIONS, {"prompt": "a", "max_tokens": 0})["choices"][0]["text"] == ""
    assert gemma.json(COMPLETIONS, {"prompt": "a", "ignore_eos": True})["usage"]["completion_tokens"] == 16


def test_a_completion_keeps_the_space_that_it_starts_with(serve):
    request = {
        "prompt": "A",
        "n": 64,
        "max_tokens": 1,
        "temperature": 9,
        "top_p": 1,
        "seed": 0,
        "logprobs": 0,
    }
    choices = serve(COGVLM).json(COMPLETIONS, request)["choices"]
    spaced = [choice for choice in choices if choice["logprobs"]["tokens"][0].startswith(" ")]
    assert spaced and all([choice["text"]] == choice["logprobs"]["tokens"] for choice in spaced)


def test_tokenize_and_detokenize(gemma, molmo):
    original, text = Tokenizer.from_file(str(GEMMA / "tokenizer.json")), "Grüße <start_of_turn> 日本\n"
    for sample, special in itertools.product([text, "", text * 999], [True, False]):
        ids = original.encode(sample, add_special_tokens=special).ids
        answer = gemma.json("/tokenize", {"prompt": sample, "add_special_tokens": special})
        assert answer == {"count": len(ids), "max_model_len": 2048, "tokens": ids}
        assert gemma.json("/detokenize", {"tokens": ids}) == {"prompt": original.decode(ids, False)}
    case = next(case for case in cases_of("molmo") if case["images"] and not case["raw"])
    assert molmo.json("/tokenize", {"messages": question_of("molmo", case)})["tokens"] == case["input_ids"]


def test_paddleocrs_fields_do_what_the_flags_do(serve):
    server, page = serve(PADDLE), DATA / "paddleocr-vl/images/page.png"
    messages = asking(image_part(page.read_bytes()), {"type": "text", "text": "OCR:"})
    options = {"skip_special_tokens": False, "repetition_penalty": 1.2, **GREEDY}
    line, counts = {"prompt": "OCR:", "images": [str(page)], "max_tokens": 8, **options}, []
    # The image is the same each time, so neither cache may mistake one size for another.
    for sizes in [
        {},
        {"max_pixels": 8000},
        {"min_pixels": 112896, "max_pixels": 1003520},
        {"min_pixels": 9e4},
    ]:
        flags = [word for key, area in sizes.items() for word in ("--" + key.replace("_", "-"), int(area))]
        [expected] = generate(PADDLE, [line], *flags)
        request = {"messages": messages, "max_completion_tokens": 8, "mm_processor_kwargs": sizes, **options}
        answer = server.json(CHAT, request)
        assert answer["choices"][0]["message"]["content"] == expected["text"]
        counts.append(answer["usage"]["prompt_tokens"])
        assert counts[-1] == expected["usage"]["prompt_tokens"]
    assert len(set(counts)) == 4
    for sizes, message in [
        ({"min_pixels": 2e6}, "--max-request-pixels"),
        ({"min_pixels": 9, "max_pixels": 8}, "at least"),
    ]:
        assert (
            message in server.refusal(CHAT, {"messages": messages, "mm_processor_kwargs": sizes})["message"]
        )


def test_flags_and_fields_reach_the_template(serve, tmp_path):
    model = copy_of(QWEN, tmp_path / "qwen")
    (model / "chat_template.jinja").write_text("{{ messages[0].name }} {{ enable_thinking }}")
    server = serve(model, "--enable-thinking", "false", "--max-tokens", 3, "--served-model-name", "mine")

    def rendered(**fields):
        tokens = server.json("/tokenize", {"messages": [HELLO[0] | {"name": "Ada"}], **fields})["tokens"]
        return server.json("/detokenize", {"tokens": tokens})["prompt"]

    assert [rendered(), rendered(chat_template_kwargs={"enable_thinking": True})] == ["Ada False", "Ada True"]
    answer = server.json(CHAT, {"model": "mine", "messages": HELLO, "ignore_eos": True})
    assert (answer["model"], answer["usage"]["completion_tokens"]) == ("mine", 3)


UNSUPPORTED = {
    "tools": [{"type": "web_search"}],
    "tool_choice": "required",
    "response_format": {"type": "yaml"},
    "best_of": 3,
    "suffix": "end",
    "allowed_token_ids": [1],
    "temprature": 0,
}
NEUTRAL = {"frequency_penalty": 0.0, "logit_bias": {}, "tools": [], "best_of": 1, "stop": None, "user": "me"}
WRONG = {
    "n": 0,
    "max_tokens": -1,
    "temperature": -1,
    "top_p": 2,
    "stream": "yes",
    "seed": 0.5,
    "logprobs": 21,
    "frequency_penalty": 3,
    "logit_bias": {"five": 10},
    "min_tokens": 4,
    "stop_token_ids": [1024],
}


@pytest.mark.parametrize(
    ("path", "good"), [(CHAT, {"messages": HELLO, "max_tokens": 2}), (COMPLETIONS, SHORT)]
)
def test_a_field_that_is_not_honoured_is_named(gemma, path, good):
    for key, value in (UNSUPPORTED | WRONG).items():
        for stream in (False, True):
            error = gemma.refusal(path, good | {"stream": stream, key: value})
            assert (error["param"], error["type"]) == (key, "invalid_request_error") and key in error[
                "message"
            ]
    assert gemma.json(path, good | NEUTRAL)["choices"]


def test_low_detail_is_served(molmo):
    def answer(**detail):
        body = {
            "messages": asking(image_part(IMAGE.read_bytes(), **detail)),
            "max_tokens": 3,
            "temperature": 0,
        }
        return molmo.json(CHAT, body)["choices"]

    assert answer(detail="low") == answer()


def test_an_unknown_route_gets_fitting_advice(gemma):
    assert "routes start with /v1" in gemma.refusal("/completions", SHORT, 404)["message"]
    assert "this server has" in gemma.refusal("/v1/embeddings", SHORT, 404)["message"]


def test_bad_requests(gemma, molmo):
    image = image_part(IMAGE.read_bytes())
    chats = {
        "messages must hold": {"messages": []},
        "messages[0].role": {"messages": [{"role": "robot", "content": "a"}]},
        "no role 'tool'": {"messages": [{"role": "tool", "content": "a"}]},
        "messages[0].content": {"messages": [{"role": "user"}]},
        "input_audio": {"messages": asking({"type": "input_audio"})},
        "image_url.detail": {"messages": asking(image_part(b"", detail="lowest"))},
        "not a JPEG, PNG, WebP or TIFF": {"messages": asking(image_part(b"text"))},
        "damaged PNG": {"messages": asking(image_part(IMAGE.read_bytes()[:500]))},
        "max_pixels does not apply": {"messages": asking(image), "mm_processor_kwargs": {"max_pixels": 9}},
        "mm_processor_kwargs.fps": {"messages": HELLO, "mm_processor_kwargs": {"fps": 2}},
        "chat_template_kwargs does not apply": {"messages": HELLO, "chat_template_kwargs": {"date": "today"}},
        "needs logprobs": {"messages": HELLO, "top_logprobs": 2},
    }
    for message, body in chats.items():
        assert message in molmo.refusal(CHAT, body | {"stream": True})["message"]
    assert "text only" in gemma.refusal(CHAT, {"messages": asking(image)})["message"]
    prompts = {"is missing": None, "is empty": [], "prompt[1] is empty": [[2], []], "too long": [5] * 2048}
    prompts |= {
        "prompt[1]: token 2": [[2], [2, 1024]],
        "no token id": [-1],
        "must be a text": 7,
        "prompt[1]": [1, "a"],
    }
    for message, prompt in prompts.items():
        assert message in gemma.refusal(COMPLETIONS, {"prompt": prompt})["message"]
    assert gemma.refusal("/detokenize", {"tokens": [1024]})["param"] == "tokens"
    for body in ("", "{", "[]", b'{"prompt": "\xff"}', json.dumps({"prompt": "\ud800"})):
        assert "JSON" in gemma.refusal(COMPLETIONS, body)["message"]
    assert gemma.refusal("/chat/completions", {}, 404) and gemma.refusal(CHAT, None, 405)
    with pytest.raises(openai.NotFoundError, match="--served-model-name"):
        client_of(gemma).chat.completions.create(model="gpt-4", messages=HELLO)


def test_many_clients_get_their_own_outputs_from_two_replicas(serve):
    server = serve(MOLMO, "--max-num-seqs", 3, dp=2)
    cases = [case for case in cases_of("molmo") if not case["raw"]] * 6

    def ask(case):
        request = {"messages": question_of("molmo", case), "max_tokens": len(case["greedy_ids"])}
        return server.json(CHAT, request | GREEDY | WITH_IDS)["choices"][0]["token_ids"]

    with ThreadPoolExecutor(len(cases)) as pool:
        assert list(pool.map(ask, cases)) == [case["greedy_ids"] for case in cases]
    assert server.metric("generation_tokens_total") == sum(len(case["greedy_ids"]) for case in cases)
    assert server.metric("prompt_tokens_total") == sum(len(case["input_ids"]) for case in cases)
    assert server.metric("prompt_tokens_cached_total") > 0 and server.metric("kv_cache_pages_used") == 0
    assert (
        server.metric("time_to_first_token_seconds_count")
        == server.metric("request_success_total")
        == len(cases)
    )
    server.wait_until(lambda: min(server.samples("rank_compute_seconds_total")) > 0)
    assert server.samples("rank_wait_seconds_total") == [0, 0]
