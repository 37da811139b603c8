"""A GPU proves its kernels at every start, and tunes them at the first. The emulation corrupts each."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import BIN, GEMMA, GREEDY, HOST, IMAGE, MOLMO, QWEN, as_lines, from_lines, shoal, synthesize

EMULATED = {"program": "shoal-cuda-emulated"}
# Between them, they take every path of sampling.
SETTINGS = [GREEDY, {"temperature": 5, "top_p": 0.5, "top_k": 0, "seed": 1, "repetition_penalty": 1.2}]
# These have no plainer twin on a GPU.
LAST_RESORTS = r"""(?x)
    <1[,>] | <false> | plain_attention | angles | turn_ | convolve | delta_rule | record_tokens | summarize
    | adjust | contenders | leads | log_sum_exps | round_sums | sum_squares | normalize_by | add_tiled_rows
    | route | plain_experts | combine_exactly"""


def has_plainer_path(kernel):
    return bool(
        re.match("multiply_(few|many|vector|experts|dense_experts)|arrange", kernel)
    ) or not re.search(LAST_RESORTS, kernel)


def run(model, *flags, images=(), **machine):
    requests = [
        {"prompt": "Hi", "images": [*images], "max_tokens": 4, "top_logprobs": 10, "ignore_eos": True} | it
        for it in SETTINGS
    ]
    return subprocess.run(
        [
            BIN / "shoal-cuda-emulated",
            "generate",
            "--device",
            "cuda",
            "--model",
            model,
            "--input",
            "-",
            *map(str, flags),
        ],
        input=as_lines(requests),
        env=os.environ | {f"SHOAL_EMULATED_{name.upper()}": value for name, value in machine.items()},
        capture_output=True,
        text=True,
    )


def kernels_in(log):
    return set(re.findall(r"emulated GPU 0: kernel (.*)", log))


def warnings_in(log):
    return re.findall(r"warning: (self-check.*)", log)


def assert_same_answers(done, clean):
    """Another kernel rounds otherwise, so only the first step is sure to have the same inputs."""
    for ours, theirs in zip(from_lines(done.stdout), from_lines(clean.stdout), strict=True):
        for step, expected in enumerate(theirs["top_logprobs"]):
            np.testing.assert_allclose(
                np.array(ours["top_logprobs"][step])[:, 1], np.array(expected)[:, 1], atol=0.15
            )
            if ours["token_ids"][step] != theirs["token_ids"][step]:
                break


SMALL = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def small_llama(tmp_path_factory):
    return synthesize(tmp_path_factory.mktemp("llama"), SMALL | {"model_type": "llama", "vocab_size": 300})


@pytest.fixture(scope="module")
def small_mixtral(tmp_path_factory):
    experts = {"num_local_experts": 4, "num_experts_per_tok": 2, "num_key_value_heads": 2}
    return synthesize(
        tmp_path_factory.mktemp("mixtral"), SMALL | experts | {"model_type": "mixtral", "vocab_size": 300}
    )


CASES = {
    "4 bits": ("llama", ["--raw", "--quantize", "nf4"], None),
    "reproducible": ("llama", ["--raw", "--quantize", "nf4", "--reproducible"], "exact|double|log_sum|round"),
    "f32": ("llama", ["--raw", "--precision", "f32"], "plain"),
    "experts": ("mixtral", ["--raw"], "expert|route"),
    "experts in 4 bits": ("mixtral", ["--raw", "--quantize", "nf4", "--reproducible"], "expert|combine_exa"),
    "experts in f32": ("mixtral", ["--raw", "--precision", "f32"], "plain_experts"),
    "recurrent, with an image": (
        QWEN,
        ["--max-pixels", 4096, "--max-model-len", 256],
        "delta|convolve|turn|Activ|cublasLt",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_kernels_corruption_is_caught(request, case):
    model, flags, chosen = CASES[case]
    images = [str(IMAGE)] if model == QWEN else []
    model = model if model == QWEN else request.getfixturevalue(f"small_{model}")
    clean = run(model, *flags, images=images, trace="all")
    checking, running = clean.stderr.split("self-check passed in")
    assert kernels_in(running) <= kernels_in(checking)
    kernels = sorted(kernel for kernel in kernels_in(checking) if re.search(chosen or "", kernel))
    assert kernels
    with ThreadPoolExecutor(2) as pool:
        runs = pool.map(lambda kernel: run(model, *flags, images=images, corrupt=f"^{kernel}$"), kernels)
    for kernel, done in zip(kernels, runs, strict=True):
        if has_plainer_path(kernel):
            assert (done.returncode, len(warnings_in(done.stderr))) == (0, 1), (kernel, done.stderr)
            assert_same_answers(done, clean)
        else:
            assert (done.returncode, done.stdout) == (2, ""), (kernel, done.stderr)
            assert "error: self-check failed in the " in done.stderr


@pytest.mark.parametrize(
    ("corrupt", "fallbacks"),
    [
        ("multiply_vector", ["multiply_vector"]),
        ("multiply_(vector|few)", ["multiply_vector", "multiply_few"]),
        (
            "multiply_(vector|few)|cublas|flash",
            ["flash_attention", "cuBLAS", "multiply_vector", "multiply_few"],
        ),
        ("graph of 1 kernel", ["a CUDA graph"]),
        ("graph of [0-9]{2}", ["a CUDA graph"]),
    ],
)
def test_only_what_fails_is_given_up(small_llama, corrupt, fallbacks):
    flags = ["--raw", "--quantize", "nf4"]
    done = run(small_llama, *flags, corrupt=corrupt)
    named = [re.match("self-check: (.*?) failed in", line)[1] for line in warnings_in(done.stderr)]
    assert sorted(named) == sorted(fallbacks)
    assert_same_answers(done, run(small_llama, *flags))


def test_if_nothing_passes_the_job_refuses(small_llama):
    done = run(small_llama, "--raw", "--quantize", "nf4", corrupt="multiply|cublas")
    assert (done.returncode, done.stdout) == (2, "")
    assert "there is no plainer kernel" in done.stderr


def on_rank_one(corrupt):
    return f"[ $rank != 1 ] || export SHOAL_EMULATED_CORRUPT='{corrupt}'"


def test_one_ranks_fallback_or_refusal_is_the_jobs(emulate):
    [warning] = warnings_in(emulate("--tp", 2, ranks=2, each_rank=on_rank_one("flash")))
    assert warning.startswith(f"self-check: rank 1 on {HOST}: flash_attention failed")
    log = emulate("--tp", 2, ranks=2, tokens=4, each_rank=on_rank_one("graph of 1 "), trace=1)
    assert "graph" not in log.split("self-check passed")[1]
    assert f"rank 1 on {HOST}: self-check failed" in emulate(
        "--pp", 2, ranks=2, each_rank=on_rank_one("summarize"), exit_code=2
    )


@pytest.mark.parametrize("operation", ["all-reduce", "all-gather", "broadcast", "transfer"])
def test_collectives_must_give_known_values(emulate, operation):
    layout = "--pp" if operation == "transfer" else "--tp"
    log = emulate(layout, 2, "--start-timeout", 6, ranks=2, each_rank=on_rank_one(operation), exit_code=2)
    assert f"self-check failed: NCCL's {operation} of" in log
    assert "loaded" not in log


def test_the_summary_keeps_a_fallback_through_a_resumed_run(tmp_path, monkeypatch):
    data = tmp_path / "data.jsonl"
    data.write_text(as_lines([{"prompt": "Hi", "answer": "Hello"}]))
    flags = [
        "eval",
        "--model",
        GEMMA,
        "--device",
        "cuda",
        "--data",
        data,
        "--metric",
        "exact_match",
        "--max-tokens",
        1,
        "--json",
    ]
    assert "self_check_fallbacks" not in json.loads(
        shoal(*flags, "--output", tmp_path / "clean", **EMULATED).stdout
    )
    monkeypatch.setenv("SHOAL_EMULATED_CORRUPT", "flash")
    logged = warnings_in(shoal(*flags, "--output", tmp_path / "run", **EMULATED).stderr)
    monkeypatch.delenv("SHOAL_EMULATED_CORRUPT")
    shoal(*flags, "--output", tmp_path / "run", **EMULATED)
    assert json.loads((tmp_path / "run/summary.json").read_text())["self_check_fallbacks"] == logged != []
    assert "flash_attention failed" in (tmp_path / "run/report.html").read_text()


def test_a_cpu_has_no_self_check():
    assert "self-check" not in shoal("generate", "--model", MOLMO, "--prompt", "Hi", "--max-tokens", 1).stderr


class Tunable:
    """A model with one matrix that is large enough, and a cache of its own."""

    def __init__(self, model, cache):
        self.model, self.cache = model, cache

    def run(self, *flags, **machine):
        return run(self.model, "--raw", "--quantize", "nf4", "--max-num-batched-tokens", 1, *flags, **machine)

    def tune(self, **machine):
        """A slow machine can run out of time for it, and then goes on at the next start."""
        runs = [self.run(**machine)]
        while "tuned " in runs[-1].stderr:
            runs.append(self.run(**machine))
        return runs

    def choices(self):
        [file] = self.cache.glob("shoal/tuning/*.json")
        return {name: knob["choice"] for name, knob in json.loads(file.read_text())["knobs"].items()}


MATMUL = "8192 x 64, 1 token"
LAUNCH = "dependent launch, from 8192 x 64"


@pytest.fixture
def tunable(tmp_path, monkeypatch):
    config = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 4096, "num_hidden_layers": 1}
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Tunable(
        synthesize(tmp_path, config | {"num_attention_heads": 2, "vocab_size": 300}), tmp_path / "cache"
    )


def test_the_fastest_variant_is_kept_for_this_gpu_and_checked_again(tunable):
    plain = tunable.run("--reproducible")
    assert not tunable.cache.exists()
    runs = tunable.tune(fast="Pipelined")
    assert len(runs) > 1
    assert tunable.choices()[MATMUL] == "pipelined x1"
    assert tunable.choices()[LAUNCH] == "off"
    assert_same_answers(runs[-1], plain)

    assert "Pipelined" in tunable.run("--enforce-eager", trace="all").stderr.split("self-check passed")[1]
    assert "Pipelined" not in tunable.run("--reproducible", trace="all").stderr
    broken = tunable.run(corrupt="Pipelined")
    assert "the pipelined multiply_few failed" in warnings_in(broken.stderr)[0]
    assert_same_answers(broken, plain)
    assert "Pipelined" not in tunable.run("--enforce-eager", trace="all", driver="13010").stderr


def test_a_variant_that_fails_is_not_timed_and_a_damaged_file_is_tuned_again(tunable):
    first, *_ = tunable.tune(fast="Pipelined|dependent", corrupt="Pipelined")
    assert 'the variant "pipelined x1" failed' in warnings_in(first.stderr)[0]
    assert (tunable.choices()[MATMUL], tunable.choices()[LAUNCH]) == ("vector", "on")
    broken = tunable.run(corrupt="dependent")
    assert "dependent launch failed" in warnings_in(broken.stderr)[0]
    assert_same_answers(broken, first)

    [file] = tunable.cache.glob("shoal/tuning/*.json")
    file.write_text(file.read_text()[:100])
    tunable.tune()
    assert (tunable.choices()[MATMUL], tunable.choices()[LAUNCH]) == ("vector", "off")


def test_a_variant_that_crashes_stops_only_one_start(tunable):
    crashed = tunable.run(crash="Pipelined")
    assert (crashed.returncode, crashed.stdout) == (2, "")
    assert "start again" in crashed.stderr
    assert tunable.run(crash="Pipelined").returncode == 0
    assert re.search(
        "self-check failed in the .*matmul.*cannot go on", tunable.run(crash="multiply_vector").stderr
    )


def test_an_older_gpu_without_a_cache_folder_tunes_what_it_has(tunable):
    tunable.cache.write_text("not a folder")
    done = tunable.run(capability="86", trace="all")
    assert done.returncode == 0
    assert "kernels will be tuned again at every start" in done.stderr
    assert not re.search("Pipelined|, dependent", done.stderr)
