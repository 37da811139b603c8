"""`shoal bench` and --trace. Figures are checked against each other, never against a speed."""

import csv
import json
import os
from collections import Counter

import h5py
import pytest
from harness import COGWAM, DATA, GEMMA, IMAGE, MOLMO, as_lines, report, shoal
from references import FAMILIES

QUICK = ["--num-iters-warmup", 0, "--num-iters", 1]


def test_all_formats_tell_the_same(tmp_path):
    flags = [
        "--input-len",
        "8,40",
        "--output-len",
        6,
        "--batch-size",
        "1,20",
        "--num-iters",
        3,
        "--tp",
        2,
        "--threads",
        1,
    ]
    outputs = [word for name in ("a.json", "a.CSV", "a.h5") for word in ("--output", tmp_path / name)]
    table = shoal("bench", "--model", GEMMA, *flags, *outputs, ranks=2).stdout
    results = json.loads((tmp_path / "a.json").read_text())
    cases = results["cases"]
    assert [(case["input_len"], case["batch_size"]) for case in cases] == [(8, 1), (8, 20), (40, 1), (40, 20)]
    assert (results["tp"], results["prefix_caching"]) == (2, False)
    assert results["load_seconds"] == max(rank["load_seconds"] for rank in results["ranks"]) > 0
    assert all(rank["peak_resident_bytes"] > rank["planned_weight_bytes"] for rank in results["ranks"])
    for case in cases:
        assert case["prompt_tokens"] == case["input_len"] * case["batch_size"]
        assert case["generated_tokens"] == 6 * case["batch_size"]
        rates = sorted(it["decode_tokens_per_second"] for it in case["rounds"])
        assert len(rates) == 3 and case["decode_tokens_per_second"] == rates[1]
        assert (
            0
            < case["first_token_seconds"]["p50"]
            <= case["first_token_seconds"]["p99"]
            < case["request_seconds"]["p99"]
        )
    lone = cases[0]
    assert lone["request_seconds"]["p50"] <= lone["seconds"]  # a round contains its request
    weight_bytes = sum(rank["planned_weight_bytes"] for rank in results["ranks"])
    read_per_token = (
        lone["bandwidth_share"] * results["memory_gb_per_s"] * 1e9 / lone["decode_tokens_per_second"]
    )
    assert read_per_token == pytest.approx(weight_bytes, rel=0.1)

    rows = list(csv.DictReader((tmp_path / "a.CSV").read_text().splitlines()))
    gaps = [case["token_gap_seconds"]["p90"] for case in cases]
    assert [float(row["token_gap_seconds_p90"]) for row in rows] == gaps
    with h5py.File(tmp_path / "a.h5") as file:
        assert list(file["cases/token_gap_seconds_p90"]) == gaps
        assert list(file["rounds/case"]) == sorted(3 * list(range(4)))
        assert (file.attrs["format_version"], file.attrs["model"]) == (1, str(GEMMA))
    assert [line.split()[:3] for line in table.splitlines()[4:6]] == [["8", "6", "1"], ["8", "6", "20"]]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_completion_of_one_token_has_no_decode_rate(family):
    [case] = report("bench", "--model", DATA / family / "model", "--output-len", 1, *QUICK)["cases"]
    assert case["prefill_tokens_per_second"] > 0
    assert case["decode_tokens_per_second"] is case["token_gap_seconds"]["p50"] is None


def test_a_file_of_requests_with_images(tmp_path):
    requests = [
        {"prompt": "Look.", "images": [os.path.relpath(IMAGE, tmp_path)]},
        {"prompt": "Hi", "max_tokens": 2},
    ]
    (tmp_path / "in.jsonl").write_text(as_lines(requests))
    flags = ["--model", MOLMO, "--input", tmp_path / "in.jsonl", "--max-tokens", 4, "--ignore-eos"]
    usage = [json.loads(line)["usage"] for line in shoal("generate", *flags).stdout.splitlines()]
    for case in report("bench", *flags, "--batch-size", "1,2", *QUICK)["cases"]:
        assert (case["prompt_tokens"], case["generated_tokens"]) == (
            sum(it["prompt_tokens"] for it in usage),
            6,
        )


def test_more_threads_than_cores_are_marked():
    flags = ["bench", "--model", GEMMA, "--input-len", 2, "--output-len", 2, *QUICK, "--threads"]
    assert not report(*flags, 1)["oversubscribed"]
    assert report(*flags, os.cpu_count() + 1)["oversubscribed"]


def test_bad_input_is_refused_before_the_load(tmp_path):
    (tmp_path / "empty.jsonl").write_text("\n")
    (tmp_path / "bad.jsonl").write_text(as_lines([{"prompt": "Hi"}, {"input_ids": [10**6]}]))
    for flags, message in [
        (["--input-len", "8,"], "--input-len needs a whole number"),
        (["--batch-size", "1,0"], "--batch-size must be from 1"),
        (["--input-len", 60, "--max-model-len", 64], "exceed a context of 64"),
        (["--output", tmp_path / "a.txt"], "must end in .json"),
        (["--output", tmp_path / "absent/a.csv"], "absent/a.csv: cannot write"),
        (["--trace", tmp_path / "absent/a.json"], "absent/a.json"),
        (["--input", tmp_path / "empty.jsonl"], "holds no request"),
        (["--input", tmp_path / "bad.jsonl"], "bad.jsonl line 2"),
        (["--model", COGWAM], "policy"),
    ]:
        errors = shoal("bench", "--model", GEMMA, *flags, exit_code=2).stderr
        assert message in errors and "loaded" not in errors


@pytest.mark.parametrize(("device", "program"), [("cpu", "shoal"), ("cuda", "shoal-cuda-emulated")])
def test_a_trace_accounts_for_every_rank(tmp_path, device, program):
    flags = [
        "--model",
        GEMMA,
        "--input-len",
        9,
        "--output-len",
        3,
        *QUICK,
        "--tp",
        2,
        "--pp",
        2,
        "--device",
        device,
    ]
    (tmp_path / "trace.json").write_text("x" * 10**6)
    shoal("bench", *flags, "--trace", tmp_path / "trace.json", ranks=4, program=program)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    assert [name.split()[1] for name in names.values()] == ["0", "1", "2", "3"]
    layers = json.loads((GEMMA / "config.json").read_text())["num_hidden_layers"]
    assert sum(event["name"] == "all-reduce" for event in events) == 3 * 2 * (2 * layers + 1)
    for pid, name in names.items():
        own = [event for event in events if event["pid"] == pid and event["ph"] == "X"]
        assert {event["cat"] for event in own} == {"load", "compute", "collective", "wait"}
        assert {event["args"]["tokens"] for event in own if event["cat"] == "compute"} == {9, 1}
        assert Counter(event["name"] for event in own)["send" if "stage 0" in name else "receive"] == 3
        assert [event["ts"] + event["dur"] for event in own[:-1]] == pytest.approx(
            [event["ts"] for event in own[1:]], abs=0.01
        )


def test_a_trace_that_cannot_be_written_costs_no_result():
    flags = ["--model", GEMMA, "--prompt", "Hi", "--max-tokens", 2, "--json", "--trace", "/dev/full"]
    done = shoal("generate", *flags, ranks=2, exit_code=2)
    assert json.loads(done.stdout)["token_ids"] and "/dev/full" in done.stderr
