"""gpt-oss writes on channels, and only the final one is its answer."""

import pytest
import tokenizers
import transformers
from evaluations import evaluate
from harness import copy_of, edit_json, generate
from mixtures import MIXTURES
from originals import logprobs_of, save
from servers import CHAT, HELLO
from test_transformers_parity import random_model

MARKS = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>"]
TEMPLATE = (
    "{% for turn in messages %}<|start|>{{ turn.role }}<|message|>{{ turn.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
)
THOUGHT = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
ANSWER = "<|channel|>final<|message|>Tür<|return|>"


@pytest.fixture(scope="module")
def tokenizer():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    by_bytes = tokenizers.Tokenizer(tokenizers.models.BPE({it: i for i, it in enumerate(alphabet)}, []))
    by_bytes.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    by_bytes.decoder = tokenizers.decoders.ByteLevel()
    by_bytes.add_special_tokens(MARKS)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=by_bytes, eos_token="<|return|>", chat_template=TEMPLATE
    )


@pytest.fixture(scope="module")
def saved(tmp_path_factory, tokenizer):
    folder, model = tmp_path_factory.mktemp("gpt_oss"), random_model("gpt_oss", **MIXTURES["gpt_oss"])
    save(model, folder)
    tokenizer.save_pretrained(folder)
    return folder, model


@pytest.fixture
def saying(tmp_path, saved, tokenizer):
    """A function that gives a checkpoint whose logit biases make it write a text."""

    def script(text):
        folder = copy_of(saved[0], tmp_path / "model")
        ids = tokenizer.encode(text)
        biases = [[ids[:length], 100.0 * length**2] for length in range(1, len(ids) + 1)]
        edit_json(folder / "generation_config.json", sequence_bias=biases)
        return folder

    return script


@pytest.mark.parametrize(
    ("said", "text"),
    [
        (THOUGHT + ANSWER, "Tür"),
        (ANSWER, "Tür"),
        ("<|channel|>commentary to=f<|message|>{}<|end|><|start|>assistant" + ANSWER, "Tür"),
        ("No channel<|return|>", "No channel"),
    ],
)
def test_only_the_final_channel_is_the_text(saying, tokenizer, said, text):
    [result] = generate(saying(said), [{"messages": HELLO, "temperature": 0, "max_tokens": 80}])
    assert result["token_ids"] == tokenizer.encode(said)
    assert (result["text"], result["finish_reason"]) == (text, "stop")


def test_thoughts_neither_stop_an_output_nor_count_as_one(saying):
    settings = [{"stop": ["Hm"]}, {"max_tokens": 13}, {"skip_special_tokens": False}]
    requests = [{"messages": HELLO, "temperature": 0, "max_tokens": 80} | it for it in settings]
    whole, cut, marked = generate(saying(THOUGHT + ANSWER), requests)
    assert whole["text"] == "Tür"
    assert (cut["text"], cut["finish_reason"]) == ("", "length")
    assert marked["text"].startswith(THOUGHT + "<|channel|>final<|message|>Tür")


def test_the_server_streams_only_the_final_channel(saying, serve):
    chunks = serve(saying(THOUGHT + ANSWER)).stream(CHAT, {"messages": HELLO, "temperature": 0})
    pieces = [chunk["choices"][0]["delta"].get("content") for chunk in chunks]
    assert [piece for piece in pieces if piece] == ["T", "ü", "r"]


def test_choices_are_scored_on_the_final_channel(tmp_path, saved, tokenizer):
    folder, model = saved
    item = {"prompt": "Hello", "choices": ["a", "b"], "answer": 0}
    _, [prediction] = evaluate(tmp_path, folder, [item], "multiple_choice", "--choose-by", "likelihood")
    prompt = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True, tokenize=False)
    after = logprobs_of(model, tokenizer.encode(prompt + "<|channel|>final<|message|>"))[-1]
    assert prediction["log_likelihoods"] == pytest.approx(after[tokenizer.encode("ab")], abs=1e-4)
