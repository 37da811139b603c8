"""A rank holds what the plan says, and little beyond its share of the weights even while it loads them."""

import json
import shutil
import sys

import pytest
from harness import DATA, IMAGE, report, shoal, synthesize
from PIL import Image

# The kernel's own peak of resident memory, which the proportional set size never exceeds.
MEASURE = """
import os, resource, subprocess, sys
assert subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL).returncode == int(sys.argv[1])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
sys.stdout.write(f"{os.environ['OMPI_COMM_WORLD_RANK']} {peak}\\n")
"""


def measure(model, flags, request, rank_exit_code=0, **launch):
    """Each rank's plan with its measured `peak`, and the log."""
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
    return [share | {"peak": peaks[share["rank"]]} for share in shares], done.stderr


def assert_within_budget(*arguments, **options):
    shares, log = measure(*arguments, **options)
    for share in shares:
        budget = 1.15 * share["weight_bytes"] + share["kv_bytes"] + 150e6
        print(f"weights {share['weight_bytes']:,}, peak {share['peak']:,}, budget {budget:,.0f}")
        assert share["peak"] <= budget
    return log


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


@pytest.mark.parametrize(
    ("family", "vision", "side"),
    [
        ("qwen2_5_vl", {"depth": 2, "hidden_size": 1280, "fullatt_block_indexes": [1]}, 1400),
        ("qwen3_vl", {"depth": 2, "hidden_size": 1152, "deepstack_visual_indexes": [0]}, 1600),
    ],
    ids=["qwen2_5_vl", "qwen3_vl"],
)
def test_the_largest_image_takes_what_the_plan_says(tmp_path, family, vision, side):
    text = {"vocab_size": 1024, "hidden_size": 1024, "intermediate_size": 256, "num_hidden_layers": 1}
    config = {
        "model_type": family,
        "text_config": text | {"num_attention_heads": 8, "num_key_value_heads": 2},
        "vision_config": vision | {"out_hidden_size": 1024},
        "vision_start_token_id": 900,
        "vision_end_token_id": 901,
        "image_token_id": 902,
    }
    Image.new("RGB", (side, side), "teal").save(tmp_path / "image.png")
    flags = ["--tp", 2, "--max-pixels", side * side, "--max-model-len", 2600]
    shares, _ = measure(
        synthesize(tmp_path, config), flags, ["--prompt", "Hi", "--image", tmp_path / "image.png"]
    )
    for share in shares:
        print(f"planned {share['total_bytes']:,}, peak {share['peak']:,}")
        # The plan leaves out the program, about 50 MB, and the image file's own pixels.
        assert 0.9 * share["total_bytes"] <= share["peak"] <= share["total_bytes"] + 100e6
