"""A trained model, whose outliers random weights lack, against `transformers`."""

import math
import pydoc_data.topics

import numpy as np
import pytest
import torch
import transformers
from evaluations import evaluate
from harness import REAL_MODEL, generate, shoal
from originals import logprobs_of, quantize_in_place, save

CONVERSATIONS = [
    [{"role": "user", "content": "What is the capital of France?"}],
    [{"role": "user", "content": "Write a Python function that reverses a string.\n\tUse  a loop."}],
    [
        {"role": "system", "content": "Répondez en français."},
        {"role": "user", "content": "Hi 🙂"},
        {"role": "assistant", "content": "Bonjour !"},
        {"role": "user", "content": "Translate 你好 and count from 1234 to 1237."},
    ],
]


@pytest.fixture(scope="module")
def tokenizer(real_model):
    return transformers.AutoTokenizer.from_pretrained(real_model)


@pytest.fixture(scope="module", params=["as stored", "nf4"])
def original(request, real_model):
    """The model in float32, and the flags that give Shoal the same weights."""
    model = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    if request.param == "as stored":
        return model, []
    quantize_in_place(model, "nf4")
    return model, ["--quantize", "nf4"]


def test_greedy_output_is_equal(tokenizer, original):
    model, flags = original
    requests = [
        {"messages": messages, "max_tokens": 32, "return_prompt_ids": True} for messages in CONVERSATIONS
    ]
    for messages, result in zip(CONVERSATIONS, generate(REAL_MODEL, requests, *flags, tp=2), strict=True):
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        assert result["prompt_token_ids"] == prompt["input_ids"][0].tolist()
        completion = model.generate(**prompt, max_new_tokens=32, do_sample=False)[
            0, len(result["prompt_token_ids"]) :
        ]
        assert result["token_ids"] == completion.tolist()
        assert result["text"] == tokenizer.decode(completion, skip_special_tokens=True)


def fine_tune(real_model, folder):
    """A head of its own under a tied config, and an end token that only the tokenizer's files name."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    model = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    old_end = tokenizer.eos_token_id
    tokenizer.eos_token = "<empty_output>"
    tokenizer.chat_template = tokenizer.chat_template.replace("<|im_end|>", tokenizer.eos_token)
    embeddings = model.get_input_embeddings().weight.data
    embeddings[tokenizer.eos_token_id] = embeddings[old_end]
    head = embeddings.clone()
    head[old_end] = 0
    paris, lyon = tokenizer.encode(" Paris Lyon")
    head[[paris, lyon]] = head[[lyon, paris]]
    model.lm_head.weight = torch.nn.Parameter(head)
    save(model, folder)
    tokenizer.save_pretrained(folder)


def test_a_fine_tuned_copy_keeps_its_head_and_end_token(tmp_path, real_model):
    fine_tune(real_model, tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    assert model.generation_config.eos_token_id != tokenizer.eos_token_id
    quantize_in_place(model, "nf4")
    messages = [{"role": "user", "content": "Name the capital of France. Answer in one word."}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    completion = model.generate(
        **prompt, max_new_tokens=32, do_sample=False, eos_token_id=tokenizer.eos_token_id
    )
    completion = completion[0, prompt["input_ids"].shape[1] :].tolist()
    assert completion[-1] == tokenizer.eos_token_id

    (result,) = generate(tmp_path, [{"messages": messages}], "--quantize", "nf4", tp=2)
    assert result["token_ids"] == completion
    assert result["text"] == "The capital of France is Lyon."
    assert result["finish_reason"] == "stop"


def test_fast_moves_perplexity_by_under_half_a_percent(tokenizer, original):
    model, flags = original
    topics = ["assignment", "calls", "comparisons", "execmodel", "import", "objects", "strings", "try"]
    passages = [tokenizer.encode(pydoc_data.topics.topics[topic][:4000])[:384] for topic in topics]
    expected = np.concatenate([logprobs_of(model, ids)[np.arange(len(ids) - 1), ids[1:]] for ids in passages])
    requests = [{"input_ids": ids, "max_tokens": 1, "prompt_logprobs": True} for ids in passages]
    # Steps of these sizes take the panel loops and the narrow ones.
    for step_tokens in (256, 16, 1):
        results = generate(
            REAL_MODEL, requests, *flags, "--max-num-batched-tokens", step_tokens, precision="fast"
        )
        scored = np.concatenate([result["prompt_logprobs"] for result in results])
        change = math.exp(expected.mean() - scored.mean()) - 1
        print(f"{flags}, steps of {step_tokens}: {math.exp(-expected.mean()):.3f} moves by {change:+.3%}")
        assert abs(change) < 0.005


def log_likelihood(model, context, ids):
    """Of `ids` from position `context` on."""
    return logprobs_of(model, ids)[np.arange(context - 1, len(ids) - 1), ids[context:]].sum()


def test_perplexity_equals_that_of_transformers(tmp_path, real_model, original):
    model, flags = original
    texts = [pydoc_data.topics.topics[topic][:1200] for topic in ("assert", "calls", "import")]
    # AutoTokenizer would drop this file's split at digits.
    as_stored = transformers.PreTrainedTokenizerFast(tokenizer_file=str(real_model / "tokenizer.json"))
    passages = [as_stored.encode(text) for text in texts]
    total = sum(log_likelihood(model, 1, ids) for ids in passages)
    expected = math.exp(-total / sum(len(ids) - 1 for ids in passages))
    summary, _ = evaluate(
        tmp_path, REAL_MODEL, [{"text": text} for text in texts], "perplexity", *flags, ranks=2
    )
    print(
        f"{flags}: perplexity {expected:.4f} is off by {summary['metrics']['perplexity'] / expected - 1:.1e}"
    )
    assert summary["metrics"]["perplexity"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("raw", [True, False], ids=["raw", "chat"])
def test_log_likelihoods_of_choices_equal_those_of_transformers(tmp_path, tokenizer, original, raw):
    model, flags = original
    items = [
        {
            "prompt": "The capital of France is",
            "choices": ["Rome", "Paris", "a city on the Seine"],
            "answer": 1,
        },
        {
            "prompt": "Question: What do bees make?\nAnswer:",
            "choices": ["Honey", "Steel girders"],
            "answer": "A",
        },
    ]
    flags = [*flags, "--choose-by", "likelihood", f"--raw={raw}"]
    summary, predictions = evaluate(tmp_path, REAL_MODEL, items, "multiple_choice", *flags)
    for item, prediction in zip(items, predictions, strict=True):
        if raw:
            context = tokenizer.encode(item["prompt"])
            texts = [tokenizer.encode(f"{item['prompt']} {choice}") for choice in item["choices"]]
        else:
            turn = [{"role": "user", "content": item["prompt"]}]
            context = tokenizer.apply_chat_template(turn, add_generation_prompt=True)["input_ids"]
            texts = [context + tokenizer.encode(choice) for choice in item["choices"]]
        expected = np.array([log_likelihood(model, len(context), ids) for ids in texts])
        print(f"{flags}: off by at most {np.abs(prediction['log_likelihoods'] / expected - 1).max():.1e}")
        assert prediction["log_likelihoods"] == pytest.approx(expected, rel=1e-3)
        assert prediction["prediction"] == "ABC"[expected.argmax()]
    assert summary["metrics"]["multiple_choice"] == np.mean([it["score"] for it in predictions])


@pytest.mark.usefixtures("real_model")
def test_the_readme_command():
    arguments = ["--model", REAL_MODEL, "--quantize", "nf4", "--prompt", "What is the capital of France?"]
    assert shoal("generate", *arguments, "--max-tokens", 12, ranks=2).stdout.startswith(
        "The capital of France is Paris"
    )
