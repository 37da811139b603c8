"""How a job finds its GPUs, uses them and gives up on them, on machines that the emulation makes up."""

import json
import re

import pytest
from harness import BIN, DATA, GEMMA, HOST, MOLMO, only_line, report, shoal, synthesize

UNITS = {"MiB": 2**20, "GiB": 2**30}


@pytest.fixture
def emulate(monkeypatch):
    def run(*flags, model=GEMMA, device="cuda", tokens=2, ranks=1, each_rank="", exit_code=0, **machine):
        """The log. `each_rank` is shell code that runs first, with the rank in $rank."""
        for name, value in machine.items():
            monkeypatch.setenv(f"SHOAL_EMULATED_{name.upper()}", str(value))
        return shoal(
            *["generate", "--model", model, "--device", device, "--prompt", "Hi", "--ignore-eos"],
            *["--temperature", 0, "--max-tokens", tokens, *flags],
            ranks=ranks,
            wrapper=["sh", "-c", f'rank=$OMPI_COMM_WORLD_RANK\n{each_rank}\nexec "$@"', "sh"],
            program="shoal-cuda-emulated",
            exit_code=exit_code,
        ).stderr

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return run


def gpus_used(log):
    return {int(number) for number in re.findall(r"emulated GPU (\d+):", log)}


def events_after_loading(log, gpu):
    events = re.findall(rf"emulated GPU {gpu}: (.*)", log)
    return events[len(events) - events[::-1].index("allocation") :]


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
    amount, unit = re.search(r"GPU has (\S+) (\S+) in use", emulate(*flags, model=model, ranks=3)).groups()
    planned = report("plan", "--model", model, "--device", "cuda", *flags)["ranks"][0]["total_bytes"]
    assert float(amount) * UNITS[unit] == pytest.approx(planned, rel=0.03)


def test_a_decode_step_is_one_graph_and_one_wait(emulate):
    log = emulate("--tp", 2, "--pp", 2, ranks=4, tokens=6, trace=1)
    # Each stage has 3 layers of 2 sums, and a send or a receive; the first also sums the embedding.
    for gpu, transfers in [(0, 8), (1, 8), (2, 7), (3, 7)]:
        events = events_after_loading(log, gpu)
        step = [f"graph with {transfers} transfers", "wait"]
        assert events[events.index("capture") + 1 :] == 4 * step
        assert events[: events.index("capture")] == 3 * ["wait"]  # the load, the prompt and a first token


def test_graphs_can_be_turned_off(emulate):
    assert events_after_loading(emulate("--enforce-eager", tokens=6, trace=1), 0) == 7 * ["wait"]


def break_link_of(rank, transfers):
    return f"[ $rank != {rank} ] || export SHOAL_EMULATED_LINK_FAULT={transfers}"


@pytest.mark.parametrize("transfers", [0, 60], ids=["in the prompt", "in a graph"])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_broken_link_ends_the_job(emulate, rank, transfers):
    log = emulate(
        "--tp", 2, ranks=2, tokens=9, each_rank=break_link_of(rank, transfers), trace=1, exit_code=75
    )
    assert f"rank {rank} on {HOST}: NCCL: a peer or the network failed" in log
    assert f"emulated GPU {rank}: abort" in log


def test_an_abort_that_hangs_is_cut_short(emulate):
    log = emulate("--tp", 2, ranks=2, each_rank=break_link_of(1, 0), abort_hangs=1, exit_code=75)
    assert "aborting takes too long" in log


def test_a_rank_that_is_stuck_in_a_launch_ends_too(emulate, tmp_path):
    """A step of this many layers overfills the launch queue."""
    config = {"model_type": "llama", "hidden_size": 16, "intermediate_size": 128, "num_hidden_layers": 120}
    model = synthesize(tmp_path, config | {"num_attention_heads": 2, "vocab_size": 300})
    log = emulate("--raw", "--tp", 2, model=model, ranks=2, each_rank=break_link_of(1, 0), exit_code=75)
    assert "error: NCCL: a peer or the network failed" in log
