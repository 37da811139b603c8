"""A rank holds little beyond its share of the weights, even while it loads them."""

import json
import shutil
import sys

import pytest
from harness import DATA, IMAGE, report, shoal, synthesize

# The kernel's own peak of resident memory, which the proportional set size never exceeds.
MEASURE = """
import os, resource, subprocess, sys
assert subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL).returncode == int(sys.argv[1])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
sys.stdout.write(f"{os.environ['OMPI_COMM_WORLD_RANK']} {peak}\\n")
"""


def assert_within_budget(model, flags, request, rank_exit_code=0, **launch):
    flags = ["--model", model, "--max-model-len", 1024, "--max-num-seqs", 1, *flags]
    shares = report("plan", *flags)["ranks"]
    done = shoal(
        "generate",
        *flags,
        *request,
        "--max-tokens",
        2,
        ranks=len(shares),
        wrapper=[sys.executable, "-c", MEASURE, str(rank_exit_code)],
        **launch,
    )
    peaks = dict(map(int, line.split()) for line in done.stdout.splitlines())
    for share in shares:
        budget = 1.15 * share["weight_bytes"] + share["kv_bytes"] + 150e6
        print(f"weights {share['weight_bytes']:,}, peak {peaks[share['rank']]:,}, budget {budget:,.0f}")
        assert peaks[share["rank"]] <= budget
    return done.stderr


def shortened(tmp_path_factory, family, **changes):
    config = json.loads((DATA / "full-size" / family / "config.json").read_text())
    model = synthesize(tmp_path_factory.mktemp(family), config | changes)
    yield model
    shutil.rmtree(model)


@pytest.fixture(scope="module")
def molmo(tmp_path_factory):
    yield from shortened(tmp_path_factory, "molmo", num_hidden_layers=2, embedding_size=1024)


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    yield from shortened(tmp_path_factory, "gemma3", vocab_size=1024)


@pytest.mark.parametrize("layout", [["--tp", 4], ["--pp", 2]], ids=str)
def test_stored_in_4_bits(molmo, layout):
    assert_within_budget(molmo, [*layout, "--max-crops", 1], ["--prompt", "Look.", "--image", IMAGE])


@pytest.mark.parametrize("flags", [[], ["--quantize", "nf4"]], ids=str)
def test_stored_in_16_bits(gemma, flags):
    assert_within_budget(gemma, ["--tp", 2, *flags], ["--prompt", "word " * 60])


def test_a_gpu_leaves_no_second_copy_on_the_host(molmo, monkeypatch):
    """The emulated GPU's memory is the host's, so one copy is counted.

    Emulating the self-check at this width would take many minutes, so its first kernel ends the job.
    """
    monkeypatch.setenv("SHOAL_EMULATED_CRASH", ".")
    flags = ["--tp", 4, "--device", "cuda"]
    log = assert_within_budget(
        molmo, flags, ["--input", "/dev/null"], rank_exit_code=2, program="shoal-cuda-emulated"
    )
    assert log.index("shoal: loaded") < log.index("self-check failed")
