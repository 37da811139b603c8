"""How a job finds its GPUs, uses them and gives up on them, on machines that the emulation makes up."""

import json
import re

import pytest
from harness import BIN, DATA, GEMMA, HOST, MOLMO, QWEN, only_line, report, shoal, synthesize

UNITS = {"MiB": 2**20, "GiB": 2**30}


def gpus_used(log):
    return {int(number) for number in re.findall(r"emulated GPU (\d+):", log)}


def events_after_the_check(log):
    """Of rank 0."""
    return re.findall(r"emulated GPU 0: (.*)", log.split("self-check passed")[1])


def test_without_a_gpu_auto_says_so_and_cuda_is_refused(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    flags = ["generate", "--model", GEMMA, "--prompt", "Hi", "--max-tokens", 1, "--device"]
    assert "--device auto chose CPUs: " in shoal(*flags, "auto", ranks=2).stderr
    line = only_line(shoal(*flags, "cuda", ranks=2, exit_code=2).stderr)
    assert "--device cuda finds no GPU: " in line


def test_the_real_library_loads_without_a_driver(monkeypatch):
    if not (BIN.parent / "lib/libshoal_cuda.so").exists():
        pytest.skip("built without CUDA")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("SHOAL_CUDA_LIBRARY", "libshoal_cuda.so")
    log = shoal("generate", "--model", GEMMA, "--prompt", "Hi", "--device", "cuda", exit_code=2).stderr
    assert re.search(r"CUDA 1\d cannot start", log)


def test_auto_takes_gpus_only_if_every_rank_has_one(emulate):
    assert "rank 0 is GPU 0 (emulated)" in emulate(device="auto", ranks=2)
    log = emulate(device="auto", ranks=2, each_rank="[ $rank = 0 ] || export CUDA_VISIBLE_DEVICES=")
    assert f"--device auto chose CPUs: rank 1 on {HOST}: " in log
    assert "chose CPUs: 2 ranks share the GPU" in emulate(device="auto", ranks=2, gpus="24GiB")


def test_the_gpu_follows_the_local_rank(emulate):
    assert gpus_used(emulate(ranks=3, trace=1)) == {0, 1, 2}
    assert gpus_used(emulate(ranks=2, each_rank="export CUDA_VISIBLE_DEVICES=6,4,1")) == {6, 4}
    log = emulate(ranks=3, each_rank="export CUDA_VISIBLE_DEVICES=$((rank + 5))")
    assert gpus_used(log) == {5, 6, 7}
    assert "warning" not in log


def test_ranks_may_share_a_gpu_with_a_warning(emulate):
    assert "3 ranks share the GPU of rank 0" in emulate(ranks=3, gpus="24GiB")


def test_the_plan_keeps_to_each_gpus_memory(emulate):
    flags = ["--gpu-memory-utilization", 0.5]
    assert "32.00 MiB to 512.00 MiB usable each" in emulate(*flags, ranks=2, gpus="1GiB,64MiB", exit_code=2)
    assert "with 32.00 MiB usable each" in emulate(*flags, ranks=2, gpus="128MiB", exit_code=2)
    assert "loaded" in emulate(model=MOLMO, gpus="128MiB")


def test_all_that_a_rank_allocates_is_in_its_plan(emulate, tmp_path):
    config = json.loads((DATA / "full-size/molmo/config.json").read_text())
    config |= {"hidden_size": 1024, "num_attention_heads": 8, "intermediate_size": 2 * 47 * 64}
    config |= {"num_hidden_layers": 3, "embedding_size": 5000, "vocab_size": 5000, "torch_dtype": "float32"}
    config |= {
        key: json.loads((MOLMO / "config.json").read_text())[key] for key in ["vision_config", "vit_layers"]
    }
    model = synthesize(tmp_path, config)
    flags = ["--tp", 3, "--max-num-batched-tokens", 64, "--max-model-len", 128]
    log = emulate(*flags, "--enforce-eager", model=model, ranks=3)  # which skips the tuning
    amount, unit = re.search(r"GPU has (\S+) (\S+) in use", log).groups()
    planned = report("plan", "--model", model, "--device", "cuda", *flags)["ranks"][0]["total_bytes"]
    assert float(amount) * UNITS[unit] == pytest.approx(planned, rel=0.03)


def test_a_decode_step_is_one_graph_and_one_wait(emulate):
    log = emulate("--tp", 2, "--pp", 2, ranks=4, tokens=6, trace=1)
    # Each stage has 3 layers of 2 sums, and a send or a receive; the first also sums the embedding.
    for gpu, transfers in [(0, 8), (1, 8), (2, 7), (3, 7)]:
        events = re.findall(rf"emulated GPU {gpu}: (.*)", log)
        assert events[-11:] == ["wait", *5 * [f"graph with {transfers} transfers", "wait"]]
    assert "registration" not in log


def test_graphs_can_be_turned_off(emulate):
    log = emulate("--enforce-eager", tokens=6, trace=1)
    assert "capture" not in log
    assert events_after_the_check(log) == 6 * ["wait"]


def test_a_layer_is_seven_kernels_for_one_sequence(emulate, tmp_path):
    config = {"model_type": "qwen2", "hidden_size": 128, "intermediate_size": 256, "vocab_size": 300}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 256}
    counts = []
    for layers in [2, 3]:
        (tmp_path / str(layers)).mkdir()
        model = synthesize(tmp_path / str(layers), config | {"num_hidden_layers": layers})
        log = emulate("--raw", "--quantize", "nf4", model=model, trace="all")
        counts.append(int(re.findall(r"graph of (\d+) kernels", log)[-1]))
    assert counts[1] - counts[0] == 7


@pytest.mark.parametrize("model", [MOLMO, QWEN], ids=["attention", "recurrent"])
def test_steps_with_draft_tokens_are_graphs(emulate, model):
    flags = ["--speculate", 3, "--max-num-seqs", 1, "--logit-bias", '{"40": 100}']
    log = emulate(*flags, model=model, tokens=40, trace="all")
    assert int(re.search(r"(\d+) of \d+ draft tokens", log)[1]) > 20
    events = events_after_the_check(log)
    # The prompt, and the first step of each size.
    assert sum(event.startswith("kernel record_tokens") for event in events) <= 2
    assert sum(event.startswith("graph of") for event in events) >= 8


def bytes_of(events, kind):
    return [int(event.split()[-2]) for event in events if event.startswith(kind)]


@pytest.mark.parametrize(
    "flags",
    [
        ["--top-p", 0.9],
        ["--min-p", 0.05],
        ["--top-k", 500, "--top-p", 0.9],
        ["--repetition-penalty", 1.2, "--presence-penalty", 1, "--frequency-penalty", 1],
        ["--no-repeat-ngram-size", 1],
        ["--logit-bias", '{"7": 2}', "--min-tokens", 10],
    ],
    ids=lambda flags: flags[0],
)
def test_sampling_moves_no_row_and_no_history(emulate, tmp_path, flags):
    config = {"model_type": "llama", "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
    model = synthesize(tmp_path, config | {"num_attention_heads": 2, "vocab_size": 8000})
    log = emulate("--raw", *flags, prompt="Hi " * 100, model=model, temperature=1, tokens=12, trace="all")
    events = events_after_the_check(log)
    events = events[events.index("graph with 0 transfers") :]
    assert int(re.search(r"(\d+) prompt tokens", log)[1]) >= 100
    assert max(bytes_of(events, "download")) < 1100 < 8000 * 4
    assert max(bytes_of(events, "upload")) < 400


@pytest.mark.parametrize(("precision", "size"), [("fast", 2), ("f32", 4)])
def test_layers_add_up_in_the_activations_type(emulate, precision, size):
    hidden = json.loads((GEMMA / "config.json").read_text())["hidden_size"]
    log = emulate("--tp", 2, "--precision", precision, ranks=2, trace="all")
    assert bytes_of(events_after_the_check(log), "all-reduce")[-13:] == [4 * hidden, *12 * [size * hidden]]


def test_crops_run_together_and_are_dealt_to_ranks(emulate):
    def events_with(crops, ranks):
        flags = ["--image", DATA / "molmo/images/large.png", "--max-crops", crops, "--tp", ranks]
        return events_after_the_check(emulate(*flags, model=MOLMO, ranks=ranks, tokens=1, trace="all"))

    def attentions(events):
        return sum("attention_kernel" in event for event in events)

    assert attentions(events_with(4, 1)) == attentions(events_with(1, 1))
    dealt = events_with(4, 2)
    encoding = dealt[: next(i for i, event in enumerate(dealt) if event.startswith("broadcast"))]
    assert len(bytes_of(encoding, "all-reduce")) == 1  # of the text's embeddings
    assert len(bytes_of(dealt, "broadcast")) == 2


SHORT_START = ["--start-timeout", 6]


def broken_link(rank, transfers, ranks=2):
    return {
        "ranks": ranks,
        "each_rank": f"[ $rank != {rank} ] || export SHOAL_EMULATED_LINK_FAULT={transfers}",
    }


# The links' trial makes 6 transfers, and the self-check's steps 78.
@pytest.mark.parametrize("transfers", [0, 90, 140], ids=["at the start", "in the prompt", "in a graph"])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_broken_link_ends_the_job(emulate, rank, transfers):
    log = emulate("--tp", 2, *SHORT_START, tokens=9, trace=1, exit_code=75, **broken_link(rank, transfers))
    assert "NCCL: a peer or the network failed" in log
    assert (f"rank {rank} on {HOST}: NCCL" in log) == (transfers > 0 or rank > 0)
    assert f"emulated GPU {rank}: abort" in log
    assert ("self-check passed" in log) == (transfers > 0)


@pytest.mark.parametrize("layout", ["--tp", "--pp"])
def test_a_link_that_never_moves_is_named_before_the_load(emulate, layout):
    log = emulate(layout, 2, *SHORT_START, link_error="none", exit_code=2, **broken_link(1, 0))
    assert log.count("NCCL_P2P_DISABLE=1") == 1
    assert "loaded" not in log


def test_doctor_gives_up_on_such_a_link_too(monkeypatch):
    monkeypatch.setenv("SHOAL_EMULATED_LINK_FAULT", "0")
    monkeypatch.setenv("SHOAL_EMULATED_LINK_ERROR", "none")
    flags = ["doctor", "--device", "cuda", "--start-timeout", 6]
    assert "NCCL_P2P_DISABLE=1" in shoal(*flags, ranks=2, program="shoal-cuda-emulated", exit_code=2).stderr


def test_a_link_that_stops_later_ends_the_job(emulate):
    flags = ["--tp", 2, "--stall-timeout", 0.6, "--heartbeat-timeout", 3]
    log = emulate(*flags, link_error="none", exit_code=75, **broken_link(1, 90))
    assert "a transfer between GPUs has not ended in 9 s" in log


@pytest.mark.parametrize("error", ["system", "cuda"])
def test_a_fault_of_the_set_up_is_no_reason_to_queue_again(emulate, error):
    """Rank 0 only sees its peer fall silent."""
    log = emulate("--tp", 2, *SHORT_START, link_error=error, exit_code=2, **broken_link(1, 0))
    [line] = [line for line in log.splitlines() if "error: " in line]
    for word in [f"rank 1 on {HOST}", "--gpu-memory-utilization", "/dev/shm", "ulimit -l", "NCCL_DEBUG=WARN"]:
        assert word in line


def test_both_of_a_ranks_groups_are_aborted_at_once(emulate):
    """Rank 2's all-reduces lie behind a receive that will never end."""
    flags = ["--tp", 2, "--pp", 2, "--enforce-eager"]
    log = emulate(*flags, tokens=20, trace=1, exit_code=75, **broken_link(2, 12, ranks=4))
    assert log.count("emulated GPU 2: abort") == 2
    assert "aborting takes too long" not in log


def test_an_abort_that_hangs_is_cut_short(emulate):
    log = emulate("--tp", 2, abort_hangs=1, exit_code=75, **broken_link(1, 90))
    assert "aborting takes too long" in log


def test_a_rank_that_is_stuck_in_a_launch_ends_too(emulate, tmp_path):
    """A step of this many layers overfills the launch queue."""
    config = {"model_type": "llama", "hidden_size": 16, "intermediate_size": 128, "num_hidden_layers": 120}
    model = synthesize(tmp_path, config | {"num_attention_heads": 2, "vocab_size": 300})
    log = emulate("--raw", "--tp", 2, model=model, exit_code=75, **broken_link(1, 6))
    assert "error: NCCL: a peer or the network failed" in log
