"""A trained mixture of experts, whose routers have favourites and near ties, against `transformers`."""

import json
import math
import pydoc_data.topics

import numpy as np
import pytest
import torch
import transformers
from harness import downloaded, generate
from mixtures import BY_WIDTH, WHOLE
from originals import logprobs_of
from test_real_model import CONVERSATIONS

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(downloaded(GRANITE))


@pytest.fixture(scope="module")
def model():
    return transformers.AutoModelForCausalLM.from_pretrained(downloaded(GRANITE), dtype=torch.float32)


def test_greedy_output_on_three_ranks_is_equal(tokenizer, model):
    # Without a system message the template writes the date, which could change between the engines.
    system = [{"role": "system", "content": "You are helpful."}]
    conversations = [it if it[0]["role"] == "system" else system + it for it in CONVERSATIONS]
    expected = []
    for messages in conversations:
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        expected.append(model.generate(**prompt, max_new_tokens=24, do_sample=False)[0].tolist())
    requests = [{"messages": it, "max_tokens": 24, "return_prompt_ids": True} for it in conversations]
    for placement in (WHOLE, BY_WIDTH):
        results = generate(GRANITE, requests, placement, tp=3)
        assert [it["prompt_token_ids"] + it["token_ids"] for it in results] == expected


def test_fast_moves_perplexity_by_under_half_a_percent(tokenizer, model):
    topics = ["assignment", "calls", "execmodel", "import"]
    passages = [tokenizer.encode(pydoc_data.topics.topics[topic][:4000])[:384] for topic in topics]
    expected = np.concatenate([logprobs_of(model, ids)[np.arange(len(ids) - 1), ids[1:]] for ids in passages])
    requests = [{"input_ids": ids, "max_tokens": 1, "prompt_logprobs": True} for ids in passages]
    for step_tokens in (512, 16):
        results = generate(GRANITE, requests, "--max-num-batched-tokens", step_tokens, precision="fast")
        scored = np.concatenate([result["prompt_logprobs"] for result in results])
        change = math.exp(expected.mean() - scored.mean()) - 1
        print(f"steps of {step_tokens}: {math.exp(-expected.mean()):.3f} moves by {change:+.3%}")
        assert abs(change) < 0.005


def test_it_calls_a_tool_by_itself():
    place = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    function = {
        "name": "get_weather",
        "description": "Get the current weather in a city",
        "parameters": place,
    }
    messages = [{"role": "user", "content": "What is the weather in Boston right now?"}]
    asking = {
        "messages": messages,
        "tools": [{"type": "function", "function": function}],
        "temperature": 0,
        "max_tokens": 60,
    }
    [result] = generate(downloaded(GRANITE), [asking], precision="fast")
    [call] = result["tool_calls"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == (
        "get_weather",
        {"city": "Boston"},
    )
