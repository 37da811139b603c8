"""Tools and thinking, with the published chat templates that TRL ships."""

import json

import jsonschema
import openai
import pydantic
import pytest
from harness import MOLMO, QWEN, as_lines, from_lines, generate, shoal, unpacked
from langchain_openai import ChatOpenAI
from replies import CHATML, END, HARMONY, SPECIAL, byte_tokenizer, chat_model, hurry
from servers import CHAT, HELLO
from transformers.utils.chat_template_utils import render_jinja_template

PARAMETERS = {
    "type": "object",
    "properties": {
        "zip": {"type": "string", "description": "A code"},
        "days": {"type": "array", "items": {"type": "integer"}, "maxItems": 2, "description": "Which"},
        "unit": {"type": "string", "enum": ["°C", "K"], "description": "Of heat"},
        "now": {"type": "boolean", "description": "At once"},
    },
    "required": ["zip", "days", "unit"],
}
NOTHING = {"type": "object", "properties": {}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Sky", "parameters": PARAMETERS}},
    {"type": "function", "function": {"name": "time", "description": "Clock", "parameters": NOTHING}},
]
CALLS = [("weather", {"zip": "10115", "days": [1, 2], "unit": "°C", "now": True}), ("time", {})]
TEMPLATES = """
    qwen2_5 qwen3 qwen3_vl qwen3_5_think qwen3_coder_v2 glm4moe glm4_7 llama3_1 mistral_nemo
    mistral_medium_3_5 gptoss
"""
ONE_CALL_ONLY = ("llama3_1", "gptoss")
ENDS = (END, "<|eot_id|>", "<|call|>")
TAGS = ["<tool_call>", "</tool_call>", "</parameter>", "</function>", "</arg_value>"]


def template_named(name):
    return (unpacked("trl", "1.21.0") / "chat_templates" / f"{name}.jinja").read_text()


def rendered(template, messages, **variables):
    [text], _ = render_jinja_template(
        [messages], chat_template=template, bos_token="<s>", eos_token=END, **variables
    )
    return text


def model_with(folder, name, says=None):
    template = template_named(name)
    is_harmony = name == "gptoss"
    tags = TAGS + (["<think>", "</think>"] if "<think>" in template else [])
    special = SPECIAL + (["[THINK]", "[/THINK]"] if "[THINK]" in template else [])
    special += HARMONY if is_harmony else []
    tokenizer = byte_tokenizer(special, tags)
    return chat_model(folder, tokenizer, template, says, "gpt_oss" if is_harmony else "llama"), tokenizer


def calling(calls, as_text=False):
    functions = [{"name": name, "arguments": json.dumps(it) if as_text else it} for name, it in calls]
    listed = [{"id": f"a2345678{i}", "type": "function", "function": it} for i, it in enumerate(functions)]
    return {"role": "assistant", "content": None if as_text else "", "tool_calls": listed}


def calls_in(message):
    return [(it["function"]["name"], json.loads(it["function"]["arguments"])) for it in message["tool_calls"]]


def client_of(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="unused", max_retries=0)


@pytest.mark.parametrize("name", TEMPLATES.split())
def test_a_call_as_its_template_writes_it(tmp_path, serve, name):
    template, calls = template_named(name), CALLS[: 1 if name in ONE_CALL_ONLY else 2]
    prompt = rendered(template, HELLO, tools=TOOLS, add_generation_prompt=True)
    said = rendered(template, [*HELLO, calling(calls)], tools=TOOLS).removeprefix(
        prompt.removesuffix("<think>" * (name == "glm4_7"))
    )
    for end in ENDS:
        said = said.partition(end)[0]
    model, tokenizer = model_with(tmp_path, name, said)
    server = serve(model)

    asking = {"messages": HELLO, "tools": TOOLS, "temperature": 0, "max_tokens": 600}
    [choice] = server.json(CHAT, asking)["choices"]
    assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
    assert calls_in(choice["message"]) == calls
    assert len({it["id"] for it in choice["message"]["tool_calls"]}) == len(calls)

    with client_of(server).chat.completions.stream(model="model", **asking) as stream:
        streamed = stream.get_final_completion().choices[0].message.model_dump()
    assert calls_in(streamed) == calls and not streamed["content"]
    assert (
        calls_in(server.json(CHAT, asking | {"parallel_tool_calls": False})["choices"][0]["message"])
        == calls[:1]
    )
    assert "tool_calls" not in server.json(CHAT, asking | {"tool_choice": "none"})["choices"][0]["message"]

    answers = [{"role": "tool", "tool_call_id": f"a2345678{i}", "content": "17"} for i in range(len(calls))]
    variables = {"date_string": "today", "enable_thinking": False, "model_identity": "Me"}
    expected = rendered(
        template, [*HELLO, calling(calls), *answers], tools=TOOLS, add_generation_prompt=True, **variables
    )
    for as_text in (False, True):
        messages = [*HELLO, calling(calls, as_text), *answers]
        ids = server.json(
            "/tokenize", {"messages": messages, "tools": TOOLS, "chat_template_kwargs": variables}
        )["tokens"]
        assert tokenizer.decode(ids, skip_special_tokens=False) == expected


@pytest.mark.parametrize("name", [*TEMPLATES.split(), "smollm2"])
def test_a_random_model_makes_valid_calls_when_it_must(tmp_path, name):
    model, tokenizer = model_with(tmp_path, name)
    asking = {"messages": HELLO, "tools": TOOLS, "temperature": 1, "max_tokens": 600, "n": 8}
    asking["logit_bias"] = hurry(tokenizer, strength=5)
    choices = ["required", {"type": "function", "function": {"name": "weather"}}]
    either, named = generate(model, [asking | {"tool_choice": it} for it in choices], "--seed", 1)
    for sample in either["choices"] + named["choices"]:
        assert (sample["finish_reason"], sample["text"]) == ("tool_calls", "")
        for tool, arguments in calls_in(sample):
            jsonschema.validate(arguments, {"weather": PARAMETERS, "time": NOTHING}[tool])
    assert {tool for sample in either["choices"] for tool, _ in calls_in(sample)} == {"weather", "time"}
    assert all([tool for tool, _ in calls_in(sample)] == ["weather"] for sample in named["choices"])


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("qwen3", "<think>\nHm.\n</think>\n\nTür"),
        ("qwen3_thinking_2507", "Hm.\n</think>\n\nTür"),
        ("mistral_medium_3_5", "[THINK]Hm.[/THINK]Tür"),
        (
            "gptoss",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Tür",
        ),
    ],
)
def test_thinking_comes_apart_from_the_content(tmp_path, serve, name, said):
    model, _ = model_with(tmp_path, name, said)
    server, asking = serve(model), {"messages": HELLO, "temperature": 0, "stop": ["Hm"]}
    message = server.json(CHAT, asking)["choices"][0]["message"]
    assert message == {"role": "assistant", "content": "Tür", "reasoning": "Hm.", "reasoning_content": "Hm."}
    deltas = [chunk["choices"][0]["delta"] for chunk in server.stream(CHAT, asking)]
    assert ["".join(it.get(key, "") for it in deltas) for key in ("reasoning", "content")] == ["Hm.", "Tür"]
    apart, whole = generate(model, [asking, asking | {"skip_special_tokens": False, "stop": []}])
    assert (apart["reasoning"], apart["text"], whole["text"]) == ("Hm.", "Tür", said)


def test_tags_are_text_for_a_model_that_does_not_think(tmp_path):
    said = "<think>a</think> <tool_call>b"
    [result] = generate(model_with(tmp_path, "qwen2_5", said)[0], [{"messages": HELLO, "temperature": 0}])
    assert result["text"] == said and "reasoning" not in result


def test_a_template_named_tool_use(tmp_path):
    tokenizer = byte_tokenizer()
    model = chat_model(tmp_path, tokenizer, "plain {{ messages[0].content }}")
    (model / "additional_chat_templates").mkdir()
    (model / "additional_chat_templates/tool_use.jinja").write_text(
        "{{ tools[0].function.name }} {{ messages[0].content }}"
    )
    asking = {"messages": HELLO, "max_tokens": 1, "return_prompt_ids": True}
    results = generate(model, [asking, asking | {"tools": TOOLS}])
    assert [tokenizer.decode(it["prompt_token_ids"]) for it in results] == ["plain Hello", "weather Hello"]


def test_a_template_without_tools_answers_as_if_none_were_offered():
    asking = {"messages": HELLO, "max_tokens": 4, "temperature": 0, "return_prompt_ids": True}
    offering = asking | {"tools": TOOLS}
    lines = as_lines([asking, offering, offering])
    run = shoal("generate", QWEN, "--input", "-", "--reproducible", stdin=lines)
    plain, *offered = ((it["prompt_token_ids"], it["token_ids"]) for it in from_lines(run.stdout))
    assert offered == [plain, plain]
    assert run.stderr.count("does not see the tools") == 1


def test_what_would_be_ignored_is_refused(tmp_path):
    unique = {"name": "f", "parameters": {"properties": {"a": {"uniqueItems": True}}}}
    cases = [
        ({"tools": TOOLS, "tool_choice": "sky"}, "one of the tools"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tools": TOOLS, "tool_choice": "required", "raw": True}, "need the chat format"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type must be function"),
        ({"tools": TOOLS * 2}, "two tools named weather"),
        (
            {"tools": [unique], "tool_choice": "f"},
            "the parameters of f: the schema at #/properties/a has uniqueItems",
        ),
        ({"chat_template_kwargs": {"messages": [1]}}, "chat_template_kwargs.messages"),
    ]
    results = generate(
        chat_model(tmp_path, byte_tokenizer(), CHATML),
        [{"prompt": "Hi"} | it for it, _ in cases],
        exit_code=1,
    )
    for result, (_, cause) in zip(results, cases, strict=True):
        assert cause in result["error"]
    [result] = generate(MOLMO, [{"prompt": "Hi", "chat_template_kwargs": {"a": 1}}], exit_code=1)
    assert "prompt format is fixed" in result["error"]


class Item(pydantic.BaseModel):
    """Something that was bought."""

    count: int = pydantic.Field(ge=1, le=9)
    is_paid: bool | None


class Order(pydantic.BaseModel):
    """What a customer wants."""

    shop: str = pydantic.Field(max_length=5)
    items: list[Item] = pydantic.Field(max_length=2)


def test_the_openai_client_and_langchain(tmp_path, serve):
    server = serve(model_with(tmp_path / "random", "qwen2_5")[0], "--seed", 1, "--temperature", 1)
    completions = client_of(server).chat.completions
    message = completions.parse(model="model", messages=HELLO, response_format=Order).choices[0].message
    assert isinstance(message.parsed, Order)
    strict = {"model": "model", "tools": [openai.pydantic_function_tool(Order)]}
    called = (
        completions.parse(
            messages=[*HELLO, message, *HELLO], tool_choice="required", parallel_tool_calls=False, **strict
        )
        .choices[0]
        .message
    )
    assert isinstance(called.tool_calls[0].function.parsed_arguments, Order)
    answer = {"role": "tool", "tool_call_id": called.tool_calls[0].id, "content": "Done"}
    assert completions.create(
        messages=[*HELLO, called, answer], max_tokens=2, **strict
    ).usage.completion_tokens

    chat = ChatOpenAI(base_url=server.url + "/v1", api_key="unused", model="model", max_retries=0)
    for method in ("json_schema", "function_calling"):
        assert isinstance(chat.with_structured_output(Order, method=method).invoke("Hi"), Order)

    said = (
        'One moment.\n<tool_call>\n{"name": "Item", "arguments": {"count": 2, "is_paid": null}}\n</tool_call>'
    )
    server = serve(model_with(tmp_path / "scripted", "qwen2_5", said)[0])
    chat = ChatOpenAI(base_url=server.url + "/v1", api_key="unused", model="model", temperature=0)
    for is_strict in (False, True):
        bound = chat.bind_tools([Item, Order], strict=is_strict)
        first, *rest = bound.stream("Hi")
        for reply in (bound.invoke("Hi"), sum(rest, first)):
            [call] = reply.tool_calls
            assert (reply.content, call["name"], call["args"]) == (
                "One moment.",
                "Item",
                {"count": 2, "is_paid": None},
            )
    assert bound.invoke(
        [("user", "Hi"), reply, {"role": "tool", "tool_call_id": call["id"], "content": "ok"}]
    ).tool_calls
