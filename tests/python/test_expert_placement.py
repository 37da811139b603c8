"""How `plan` divides the experts of a model with Qwen3-30B-A3B's shape."""

import json
from xml.etree import ElementTree

import pytest
from harness import ROOT, report, shoal
from mixtures import BY_WIDTH, WHOLE

EXPERTS, WIDTH = 128, 768
CONFIG = {
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "moe_intermediate_size": WIDTH,
    "num_experts": EXPERTS,
    "num_experts_per_tok": 8,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_hidden_layers": 48,
    "vocab_size": 151936,
    "max_position_embeddings": 4096,
    "dtype": "bfloat16",
}
GPUS = ["--device", "cuda", "--memory", "80GiB"]


@pytest.fixture
def model(tmp_path):
    def configure(**changes):
        (tmp_path / "config.json").write_text(json.dumps(CONFIG | changes))
        return tmp_path

    return configure


def plan(folder, tp, *flags):
    return report("plan", "--model", folder, "--ranks", tp, "--tp", tp, *flags)


def cut_lengths(ranks, key, size):
    """Of the ranks' ranges, which must follow each other from 0 to `size`."""
    begins, ends = zip(*((rank[key]["begin"], rank[key]["end"]) for rank in ranks), strict=True)
    assert (0, *ends) == (*begins, size)
    return [end - begin for begin, end in zip(begins, ends, strict=True)]


@pytest.mark.parametrize("tp", [2, 3, 7])
def test_either_way_each_weight_of_an_expert_is_held_once(model, tp):
    whole, by_width = (plan(model(), tp, way)["ranks"] for way in (WHOLE, BY_WIDTH))
    counts = cut_lengths(whole, "experts", EXPERTS)
    widths = cut_lengths(by_width, "expert_width", WIDTH)
    assert max(counts) - min(counts) <= 1
    assert max(widths) - min(widths) <= 64
    unit_bytes = 48 * 3 * 2048 * 2  # of one value of one expert's width
    for one, other, count, width in zip(whole, by_width, counts, widths, strict=True):
        assert one["expert_width"] == {"begin": 0, "end": WIDTH}
        assert other["experts"] == {"begin": 0, "end": EXPERTS}
        rest = one["weight_bytes"] - count * WIDTH * unit_bytes
        assert rest == other["weight_bytes"] - EXPERTS * width * unit_bytes


def test_unequal_cards_get_unequal_numbers_of_experts(model):
    cards = ["--cluster", ROOT / "configs/clusters/mixed-cards.toml", "--tp", 3]  # of 48, 24 and 16 GiB
    ranks = report("plan", "--model", model(), *cards, WHOLE)["ranks"]
    assert cut_lengths(ranks, "experts", EXPERTS) == pytest.approx([70, 35, 23], abs=2)


def test_the_planner_weighs_both_ways(model):
    planned = plan(model(), 4, *GPUS)
    assert [it["enable_expert_parallel"] for it in planned["alternatives"]] == [False, True]
    # The width's 12 blocks would leave most ranks idle.
    assert plan(model(), 32, *GPUS, "--optimize", "throughput")["enable_expert_parallel"]
    assert plan(model(), 4, *GPUS, "--reproducible")["enable_expert_parallel"]


def test_decoding_costs_what_the_chosen_experts_do(model):
    def decode_rate(**changes):
        return plan(model(**changes), 1)["predicted"]["decode_tokens_per_second"]

    assert decode_rate() == pytest.approx(decode_rate(num_experts=16), rel=0.02)
    assert decode_rate() > 1.4 * decode_rate(num_experts_per_tok=16)


@pytest.mark.parametrize(("way", "label"), [(WHOLE, "64-127"), (BY_WIDTH, "all, width 384-767")])
def test_the_table_and_the_drawing_show_the_experts(model, way, label):
    words = ["plan", "--model", model(), "--ranks", 2, "--tp", 2, way]
    assert label in shoal(*words).stdout
    drawing = ElementTree.fromstring(shoal(*words, "--svg").stdout)
    assert f"rank 1: {label}" in [element.text for element in drawing.iter()]
