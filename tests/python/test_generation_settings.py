"""generation_config.json against `transformers`' generate, and the same powers in requests."""

import collections
import json
import math

import numpy as np
import pytest
import torch
import transformers
from harness import GEMMA, copy_of, edit_json, generate, probe, shoal

PROMPT = [2, 30, 31, 32, 30, 31]
USUAL = {"eos_token_id": [1, 106], "pad_token_id": 0, "max_new_tokens": 24}
VOCABULARY = 1024


@pytest.fixture
def model_with(tmp_path):
    def write(**keys):
        folder = copy_of(GEMMA, tmp_path / str(len(list(tmp_path.iterdir()))))
        settings = {key: value for key, value in (USUAL | keys).items() if value is not ...}
        (folder / "generation_config.json").write_text(json.dumps(settings))
        return folder

    return write


def output_of(model, *flags, tp=1, **keys):
    return generate(model, [{"input_ids": PROMPT, **keys}], *flags, tp=tp)[0]


@pytest.fixture(scope="module")
def plain():
    """The greedy output's ids."""
    return output_of(GEMMA, temperature=0, max_tokens=24)["token_ids"]


def text_of(ids):
    return probe({"tokenizer": str(GEMMA)}, {"decode": ids})[1]["text"]


def original_output(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return model.generate(torch.tensor([PROMPT]), tokenizer=tokenizer)[0, len(PROMPT) :].tolist()


# By the greedy output, so that each changes it.
OBEYED = {
    "max_new_tokens": lambda ids: {"max_new_tokens": 3, "max_length": 7},
    "max_length": lambda ids: {"max_new_tokens": ..., "max_length": 11},
    "eos_token_id": lambda ids: {"eos_token_id": ids[2]},
    "min_new_tokens": lambda ids: {"eos_token_id": [1, 106, ids[1]], "min_new_tokens": 5},
    "min_length": lambda ids: {"eos_token_id": [1, 106, ids[1]], "min_length": 9},
    "repetition_penalty": lambda ids: {"repetition_penalty": 0.2},
    "no_repeat_ngram_size": lambda ids: {
        "no_repeat_ngram_size": 2,
        "sequence_bias": [[[30], 50.0], [[31], 45.0]],
    },
    "suppress_tokens": lambda ids: {"suppress_tokens": ids[1:3]},
    "begin_suppress_tokens": lambda ids: {"begin_suppress_tokens": ids[:4]},
    "bad_words_ids": lambda ids: {"bad_words_ids": [ids[2:5], [PROMPT[-1], ids[5]], [1]]},
    "sequence_bias": lambda ids: {
        "sequence_bias": [[[ids[1], 77], 9.0], [[77], 4.0]],
        "repetition_penalty": 1.3,
    },
    "stop_strings": lambda ids: {
        "stop_strings": ["never", "eus"],
        "sequence_bias": [[[556], 50.0], [[556, 819], 60.0]],
    },  # " are", "user"
}
SAMPLING = ["do_sample", "temperature", "top_k", "top_p", "min_p"]
REFUSED = {
    "encoder_repetition_penalty": 1.2,
    "encoder_no_repeat_ngram_size": 2,
    "forced_bos_token_id": 5,
    "forced_eos_token_id": 1,
    "exponential_decay_length_penalty": [2, 1.5],
    "guidance_scale": 2.0,
    "token_healing": True,
    "watermarking_config": {"bias": 2.0},
    "max_time": 5.0,
}
OTHER_SEARCHES = {
    "num_beams": 4,
    "num_return_sequences": 2,
    "penalty_alpha": 0.6,
    "dola_layers": "high",
    "constraints": [1],
    "force_words_ids": [[5]],
}
OTHER_CUTS = {"typical_p": 0.5, "epsilon_cutoff": 0.01, "eta_cutoff": 0.01, "top_h": 0.5}
# Of beam search alone; of what is returned; of speed and memory; of prompts that are empty or padded.
INERT = """early_stopping length_penalty diversity_penalty num_beam_groups low_memory renormalize_logits
    remove_invalid_values output_attentions output_hidden_states output_scores output_logits
    return_dict_in_generate use_cache cache_implementation cache_config max_cache_len compile_config
    disable_compile prefill_chunk_size continuous_batching_config use_mtp is_assistant num_assistant_tokens
    num_assistant_tokens_schedule assistant_confidence_threshold prompt_lookup_num_tokens
    max_matching_ngram_size assistant_early_exit assistant_lookbehind target_lookbehind
    assistant_ensemble_weight speculation_type pad_token_id bos_token_id decoder_start_token_id
    _from_model_config transformers_version"""


def test_every_key_is_accounted_for():
    listed = {*OBEYED, *SAMPLING, *REFUSED, *OTHER_SEARCHES, *OTHER_CUTS, *INERT.split()}
    assert set(transformers.GenerationConfig().to_dict()) == listed


@pytest.mark.parametrize("key", OBEYED)
def test_a_key_is_obeyed(model_with, plain, key):
    folder = model_with(**OBEYED[key](plain))
    expected = original_output(folder)
    assert expected != plain
    assert output_of(folder)["token_ids"] == expected
    assert output_of(folder, "--speculate", 4, tp=2)["token_ids"] == expected


def test_the_defaults_of_transformers_are_no_reason_to_refuse(model_with, plain):
    defaults = transformers.GenerationConfig._get_default_generation_params()
    assert output_of(model_with(**defaults))["token_ids"] == plain


def test_the_keys_may_lie_in_the_configuration(tmp_path, plain):
    folder = copy_of(GEMMA, tmp_path / "model", "generation_config.json")
    edit_json(folder / "config.json", max_length=20, suppress_tokens=plain[:1], max_new_tokens=None)
    ids = output_of(folder, "--max-model-len", 40, ignore_eos=True)["token_ids"]
    assert len(ids) == 34 and plain[0] not in ids


@pytest.mark.parametrize("key", [*REFUSED, *OTHER_SEARCHES, *OTHER_CUTS])
def test_a_key_is_refused_unless_the_request_has_no_need_of_it(model_with, plain, key):
    folder = model_with(do_sample=True, **{key: (REFUSED | OTHER_SEARCHES | OTHER_CUTS)[key]})
    requests = [{"input_ids": PROMPT}, {"input_ids": PROMPT, "temperature": 0}]
    as_configured, greedy = generate(folder, requests, exit_code=1)
    assert f"generation_config.json: {key} is" in as_configured["error"]
    assert key in greedy["error"] if key in REFUSED else greedy["token_ids"] == plain


@pytest.mark.parametrize("cuts", [{"min_p": 0.3}, {"min_p": 0.2, "top_k": 4, "top_p": 0.9}], ids=str)
def test_min_p_gives_transformers_distribution(model_with, cuts):
    row = output_of(GEMMA, max_tokens=1, top_logprobs=VOCABULARY)["top_logprobs"][0]
    scores = torch.tensor([[logprob for _, logprob in sorted(row)]]) / 2
    warpers = {
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }
    for key, warper in warpers.items():
        scores = warper(cuts[key])(None, scores) if key in cuts else scores
    expected = scores.softmax(-1)[0].numpy()
    folder = model_with(do_sample=True, temperature=2.0, max_new_tokens=1, **cuts)
    results = generate(folder, [{"input_ids": PROMPT}] * 2000, "--seed", 1, tp=2)
    shares = np.bincount([it["token_ids"][0] for it in results], minlength=VOCABULARY) / len(results)
    assert 1 < (expected > 0).sum() < 100 and ((shares > 0) == (expected > 0)).all()
    np.testing.assert_allclose(shares, expected, atol=0.04)


def test_penalties_and_biases_are_vllms():
    settings = {"presence_penalty": 1.5, "frequency_penalty": 0.7, "logit_bias": {"30": 14, "31": 12}}
    result = output_of(
        GEMMA, tp=2, temperature=0, max_tokens=40, ignore_eos=True, top_logprobs=VOCABULARY, **settings
    )
    counts = collections.Counter()
    for token, row in zip(result["token_ids"], result["top_logprobs"], strict=True):
        scores = {
            it: logprob + settings["logit_bias"].get(str(it), 0) - 1.5 * (counts[it] > 0) - 0.7 * counts[it]
            for it, logprob in row
        }
        assert math.isclose(scores[token], max(scores.values()), abs_tol=1e-4)
        counts[token] += 1
    assert counts[30] > 2 and len(counts) > 2


def test_a_request_can_stop_and_ban(model_with, plain):
    folder = model_with()
    assert output_of(folder, stop_token_ids=[plain[2]], ignore_eos=True)["token_ids"] == plain[:3]
    late = output_of(folder, stop_token_ids=[plain[2]], min_tokens=6)["token_ids"]
    assert late[:2] == plain[:2] and plain[2] not in late[:6]
    assert len(output_of(folder, stop=text_of(plain[:1]), min_tokens=2)["token_ids"]) > 2
    [word] = probe({"tokenizer": str(GEMMA)}, {"encode": " are"})[1]["ids"]
    assert set(output_of(folder, logit_bias={word: 100})["token_ids"]) == {word}
    assert word not in output_of(folder, logit_bias={word: 100}, bad_words=["are"])["token_ids"]
    flagged = output_of(folder, "--logit-bias", json.dumps({word: 100}), "--stop-token-ids", f"5,{word}")
    assert flagged["token_ids"] == [word]


@pytest.mark.parametrize(
    "keys",
    [
        {"logit_bias": {"1024": 1}},
        {"stop_token_ids": [1024]},
        {"min_p": 2},
        {"min_tokens": 9, "max_tokens": 8},
    ],
    ids=str,
)
def test_an_impossible_rule_fails_by_name(keys):
    assert next(iter(keys)) in generate(GEMMA, [{"input_ids": PROMPT, **keys}], exit_code=1)[0]["error"]


@pytest.mark.parametrize(
    "named_in", ["tokenizer_config.json", "chat_template.jinja", "config.json", "nowhere"]
)
def test_an_end_of_turn_stops_whichever_file_names_it(model_with, named_in):
    folder = model_with(eos_token_id=0)
    edit_json(folder / "config.json", eos_token_id=106 if named_in == "config.json" else 30)
    if named_in == "tokenizer_config.json":
        edit_json(folder / named_in, eos_token="<end_of_turn>")
    if named_in != "chat_template.jinja":
        (folder / "chat_template.jinja").unlink()
    assert len(output_of(folder, logit_bias={106: 100})["token_ids"]) == (24 if named_in == "nowhere" else 1)
    assert len(output_of(folder, logit_bias={30: 100})["token_ids"]) == 24


def test_only_the_context_limits_an_output_by_default():
    flags = ["--prompt", "Hi", "--ignore-eos", "--json", "--max-model-len", 700]
    assert json.loads(shoal("generate", "--model", GEMMA, *flags).stdout)["usage"]["total_tokens"] == 700
