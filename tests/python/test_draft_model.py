"""--draft-model saves steps and changes no output.

Left to itself it would soon stop drafting for these tiny models, so most tests fix the draft's length.
"""

import re

import pytest
import torch
from evaluations import predictions_in, sampled_run
from harness import (
    COGWAM,
    DATA,
    GEMMA,
    GREEDY,
    MOLMO,
    QWEN,
    as_lines,
    command,
    copy_of,
    edit_json,
    only_line,
    report,
    shoal,
    speculate,
)
from references import assert_matches_upstream, requests_of
from safetensors.torch import load_file, save_file
from servers import COMPLETIONS

FIXED = ["--fixed-draft-length", "--speculate", 3]
EMBEDDING = "model.embed_tokens.weight"
SETTINGS = [
    GREEDY | {"top_logprobs": 2},
    {"temperature": 1, "top_p": 0.9, "logprobs": True},
    {"temperature": 0.7, "top_k": 5, "min_tokens": 9, "bad_words_ids": [[7, 8]]},
    GREEDY | {"repetition_penalty": 1.3, "frequency_penalty": 0.5, "no_repeat_ngram_size": 2},
    {"temperature": 1, "stop_token_ids": list(range(100, 150))},
]
REQUESTS = [
    {"input_ids": list(range(5, 40 + index)), "max_tokens": 40, "seed": index} | chosen
    for index, chosen in enumerate(SETTINGS)
]


def tokens_of(results):
    return [result["token_ids"] for result in results]


def changed_gemma(folder, change, **config):
    """A copy of the tiny Gemma, whose tensors `change` edits."""
    copy_of(GEMMA, folder)
    tensors = load_file(GEMMA / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
    edit_json(folder / "config.json", **config)
    return folder


def drop_last_layers(tensors):
    for name in [name for name in tensors if re.search(r"layers\.[45]\.", name)]:
        del tensors[name]


@pytest.fixture(scope="module")
def draft(tmp_path_factory):
    """Gemma's first four layers, which are often but not always right."""
    folder = tmp_path_factory.mktemp("draft") / "model"
    return changed_gemma(folder, drop_last_layers, num_hidden_layers=4, layer_types=4 * ["sliding_attention"])


@pytest.fixture(scope="module")
def expected():
    return speculate(GEMMA, REQUESTS, "--reproducible")[0]


def without_cache_hits(results):
    return [result | {"cached_tokens": 0} for result in results]


@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (1, []),
        (2, ["--tp", 2]),
        (2, ["--pp", 2]),
        (2, ["--dp", 2]),
        (4, ["--tp", 2, "--pp", 2, "--kv-cache-tokens", 200, "--max-num-batched-tokens", 20]),
    ],
    ids=["alone", "tp", "pp", "dp", "crowded"],
)
def test_outputs_stay_the_same_on_any_layout(draft, expected, ranks, layout):
    flags = ["--reproducible", "--draft-model", draft, *FIXED, *layout]
    results, accepted, made = speculate(GEMMA, REQUESTS, *flags, ranks=ranks)
    assert without_cache_hits(results) == without_cache_hits(expected)
    assert 0 < accepted < made


def test_outputs_stay_the_same_whatever_length_it_chooses(draft, expected):
    results, _, _ = speculate(GEMMA, REQUESTS, "--reproducible", "--draft-model", draft, "--max-num-seqs", 2)
    assert without_cache_hits(results) == without_cache_hits(expected)


@pytest.mark.parametrize("flags", [[], ["--quantize", "nf4"]], ids=["bf16", "nf4"])
def test_a_model_that_drafts_for_itself_is_always_right(flags):
    """This takes the same noise, penalties and biases, and a KV cache that follows the shared pages."""
    # Draft tokens after a stop token would count as made, and where one comes varies with the CPU.
    requests = [request | {"ignore_eos": True} for request in REQUESTS[:4]]
    _, accepted, made = speculate(GEMMA, requests, "--reproducible", "--draft-model", GEMMA, *FIXED, *flags)
    assert accepted == made > 100


@pytest.mark.parametrize(("ranks", "layout"), [(1, []), (4, ["--tp", 2, "--pp", 2])], ids=["alone", "tp-pp"])
def test_on_emulated_gpus(draft, ranks, layout):
    requests = [request | {"max_tokens": 16} for request in REQUESTS[1:4]]
    flags = ["--precision", "f32", "--draft-model", draft, *FIXED]
    on_gpus = [*flags, "--device", "cuda", *layout]
    results, accepted, made = speculate(GEMMA, requests, *on_gpus, ranks=ranks, program="shoal-cuda-emulated")
    assert tokens_of(results) == tokens_of(speculate(GEMMA, requests, "--precision", "f32")[0])
    assert 0 < accepted < made
    # Wrong draft tokens would not show in the output.
    if ranks == 1:
        assert (accepted, made) == speculate(GEMMA, requests, *flags)[1:]


def test_the_self_check_covers_its_kernels(emulate, tmp_path):
    def cases(log):
        return int(re.search(r"self-check passed in .* s: (\d+) kernel cases", log)[1])

    shoal("convert", "--model", GEMMA, "--quantize", "nf4", "--output", tmp_path / "nf4")
    assert cases(emulate("--draft-model", tmp_path / "nf4")) > cases(emulate("--speculate", 7))


@pytest.mark.parametrize("family", ["molmo", "qwen3_5"])
def test_a_text_model_drafts_for_a_vision_or_recurrent_one(tmp_path, family):
    text_model = copy_of(GEMMA, tmp_path / "draft", "tokenizer*")
    loop = {"input_ids": [7, 8, 9], "max_tokens": 30, "logit_bias": {"7": 100}, **GREEDY}
    flags = ["--precision", "f32", "--draft-model", text_model, *FIXED]
    results, accepted, made = speculate(DATA / family / "model", [loop, *requests_of(family)], *flags)
    assert_matches_upstream(family, results[1:])
    assert results[0]["token_ids"] == [7] * 30
    assert 10 < accepted < made


def test_a_vision_model_drafts_without_its_images():
    flags = ["--precision", "f32", "--draft-model", MOLMO, *FIXED]
    results, _, made = speculate(MOLMO, requests_of("molmo"), *flags)
    assert_matches_upstream("molmo", results)
    assert made > 0


def test_a_pre_split_model_and_a_4_bit_draft_model(tmp_path, expected):
    shoal("convert", "--model", GEMMA, "--tp", 2, "--reproducible", "--output", tmp_path / "split")
    shoal("convert", "--model", GEMMA, "--quantize", "nf4", "--output", tmp_path / "nf4")
    flags = ["--reproducible", "--draft-model", tmp_path / "nf4", *FIXED]
    results, accepted, _ = speculate(tmp_path / "split", REQUESTS, *flags, ranks=2)
    assert tokens_of(results) == tokens_of(expected)
    assert accepted > 0
    assert "it is pre-split" in refusal(GEMMA, "--draft-model", tmp_path / "split")


def test_either_vocabulary_may_be_padded(tmp_path, expected):
    def pad(tensors):
        tensors[EMBEDDING] = torch.cat([tensors[EMBEDDING], tensors[EMBEDDING][:128]])

    padded = changed_gemma(tmp_path / "padded", pad, vocab_size=1024 + 128)
    requests = REQUESTS[1:4]
    results, accepted, made = speculate(GEMMA, requests, "--reproducible", "--draft-model", padded, *FIXED)
    assert tokens_of(results) == tokens_of(expected[1:4])
    assert 0 < accepted < made
    results, accepted, made = speculate(padded, requests, "--reproducible", "--draft-model", GEMMA, *FIXED)
    assert tokens_of(results) == tokens_of(speculate(padded, requests, "--reproducible")[0])
    assert 0 < accepted < made


def test_drafting_ends_with_the_draft_models_context(tmp_path, expected):
    short = changed_gemma(tmp_path / "short", lambda _: None, max_position_embeddings=47)
    results, accepted, made = speculate(GEMMA, REQUESTS[:1], "--reproducible", "--draft-model", short, *FIXED)
    assert results == expected[:1]
    assert accepted == made == 9  # after 36, 40 and 44 tokens


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_draft_model_that_computes_nan_does_no_harm(tmp_path, device):
    def spoil(tensors):
        tensors["model.layers.1.mlp.down_proj.weight"][0, 0] = float("nan")

    broken = changed_gemma(tmp_path / "broken", spoil)
    requests = [REQUESTS[1] | {"max_tokens": 6}]
    flags = ["--precision", "f32", "--draft-model", broken, *FIXED, "--device", device]
    results, _, made = speculate(GEMMA, requests, *flags, program="shoal-cuda-emulated")
    assert tokens_of(results) == tokens_of(speculate(GEMMA, requests, "--precision", "f32")[0])
    assert made == 0


def refusal(model, *flags):
    return only_line(shoal("generate", "--model", model, "--prompt", "Hi", *flags, exit_code=2).stderr)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--draft-model", MOLMO], f"--draft-model {MOLMO}: its tokenizer is not the model's: token "),
        (["--draft-model", QWEN], "it has recurrent layers"),
        (["--draft-model", COGWAM], "cogwam is a policy"),
        (["--draft-model", "no/such-model"], "--draft-model no/such-model: "),
        (["--fixed-draft-length"], "--fixed-draft-length needs --draft-model"),
    ],
)
def test_what_cannot_draft_is_refused_before_the_load(flags, message):
    assert message in refusal(GEMMA, *flags)


def test_without_a_tokenizer_the_sizes_are_compared(tmp_path):
    other = copy_of(GEMMA, tmp_path / "other", "tokenizer*", "*.safetensors")
    edit_json(other / "config.json", vocab_size=32000)
    assert "its vocabulary has 32000 tokens, but the model's has 1024" in refusal(
        GEMMA, "--draft-model", other
    )


def test_ranks_must_have_the_same_draft_model(start, draft):
    words = command("generate", GEMMA, "--prompt", "Hi")
    first = ["mpirun", "-q", "-np", 1, *words, "--draft-model", draft, ":", "-np", 1, *words]
    assert "differ in --draft-model" in start(*first).ends_with(2).log
    assert "needs the same draft model" in start(*first, "--draft-model", GEMMA).ends_with(2).log


def test_the_plan_counts_it_on_the_first_rank_of_each_replica(draft):
    flags = ["plan", "--model", GEMMA, "--tp", 2, "--dp", 2, "--speculate", 7]
    plain, drafted = report(*flags), report(*flags, "--draft-model", draft)
    alone = report("plan", "--model", draft)["ranks"][0]
    for before, after in zip(plain["ranks"], drafted["ranks"], strict=True):
        own = after.pop("draft_model", None)
        if before["rank"] % 2 == 1:
            assert own is None and after == before
            continue
        assert (own["weight_bytes"], own["kv_bytes"]) == (alone["weight_bytes"], alone["kv_bytes"])
        assert own["workspace_bytes"] > 0
        assert after["total_bytes"] >= before["total_bytes"] + sum(own.values())
    assert drafted["predicted"].pop("draft_tokens_per_second") > 0
    assert drafted["predicted"] == plain["predicted"]


def test_a_rank_that_it_would_overfill_gets_a_smaller_shard(tmp_path):
    large = copy_of(GEMMA, tmp_path / "large", "*.safetensors")
    edit_json(large / "config.json", intermediate_size=4 * 65536)
    small = copy_of(large, tmp_path / "small")
    edit_json(small / "config.json", intermediate_size=65536)
    flags = ["plan", "--model", large, "--draft-model", small, "--tp", 2, "--max-num-batched-tokens", 16]
    first, second = report(*flags, "--memory", "950MiB")["ranks"]
    assert first["weight_bytes"] - first["draft_model"]["weight_bytes"] < 0.8 * second["weight_bytes"]
    assert "--draft-model takes" in shoal(*flags, "--memory", "700MiB", exit_code=2).stderr


def test_a_run_resumes_with_a_draft_model_from_a_config_file(tmp_path, draft):
    (tmp_path / "run.toml").write_text(f'draft_model = "{draft}"\nfixed_draft_length = true')
    (tmp_path / "in.jsonl").write_text(as_lines(REQUESTS))
    words = ["generate", GEMMA, "--input", tmp_path / "in.jsonl", "--output", tmp_path / "out.jsonl"]
    shoal(*words)
    finished = (tmp_path / "out.jsonl").read_text()
    shoal(*words, "--config", tmp_path / "run.toml")
    assert (tmp_path / "out.jsonl").read_text() == finished


def test_an_evaluation_predicts_the_same(tmp_path, draft):
    predictions = []
    for name, flags in {"plain": [], "drafted": ["--draft-model", draft, *FIXED]}.items():
        (tmp_path / name).mkdir()
        log = shoal(*sampled_run(tmp_path / name, 2, "--seed", 1, "--reproducible", *flags)).stderr
        assert ("draft tokens were accepted" in log) == bool(flags)
        predictions.append([line["text"] for line in predictions_in(tmp_path / name)])
    assert predictions[0] == predictions[1]


def test_a_server_streams_the_same_text(serve, draft):
    body = {"prompt": "Hi", "max_tokens": 30, "temperature": 1, "seed": 4}
    expected = serve(GEMMA, "--reproducible").json(COMPLETIONS, body)["choices"][0]["text"]
    server = serve(GEMMA, "--reproducible", "--draft-model", draft, *FIXED)
    assert "".join(event["choices"][0]["text"] for event in server.stream(COMPLETIONS, body)) == expected
