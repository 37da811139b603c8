"""bench/sweep.py: its jobs on a tiny model, and its arithmetic on made-up times."""

import csv
import json
import os
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest
from harness import BIN, GEMMA, ROOT, TIMEOUT
from scaling import Point, judge_planner, row_of

QUICK = ["--model", GEMMA, "--input-len", 4, "--output-len", 3, "--warm-ups", 0, "--device", "cpu"]


def sweep(folder, *flags, exit_code=0):
    words = [
        str(word) for word in [sys.executable, ROOT / "bench/sweep.py", *QUICK, "--output", folder, *flags]
    ]
    environment = os.environ | {"SHOAL_PROGRAM": str(BIN / "shoal")}
    done = subprocess.run(words, capture_output=True, text=True, env=environment, timeout=TIMEOUT)
    assert done.returncode == exit_code, done.stderr
    return done


def test_a_sweep_resumes_and_marks_what_is_oversubscribed(tmp_path):
    flags = ["--threads", len(os.sched_getaffinity(0)), "--modes", "strong", "--repeats", 1]
    sweep(tmp_path, *flags, "--ranks", 1)
    [first] = (tmp_path / "jobs").glob("*.json")
    written = first.stat().st_mtime_ns
    sweep(tmp_path, *flags, "--ranks", "1,2")
    assert first.stat().st_mtime_ns == written
    rows = list(csv.DictReader((tmp_path / "scaling.csv").read_text().splitlines()))
    assert sorted((row["tp"], row["pp"], row["oversubscribed"], row["speed_up"]) for row in rows) == [
        ("1", "1", "0", "1.0"),
        ("1", "2", "1", ""),
        ("2", "1", "1", ""),
    ]
    assert (
        float(rows[0]["tokens_per_second"])
        == json.loads(first.read_text())["cases"][0]["generated_tokens_per_second"]
    )
    assert "oversubscribed" in ET.parse(tmp_path / "strong.svg").getroot().itertext()
    assert (tmp_path / "strong.pdf").read_bytes().startswith(b"%PDF")
    assert "another input_len" in sweep(tmp_path, *flags, "--ranks", 1, "--input-len", 5, exit_code=2).stderr


def point(tp, pp, rates, predicted, oversubscribed=False):
    results = [
        {"oversubscribed": oversubscribed, "cases": [{"generated_tokens_per_second": it}]} for it in rates
    ]
    return Point("own", "weak", tp, pp, 1, 8, [{"full_load_tokens_per_second": predicted}], results)


def test_speed_up_is_against_the_fastest_of_the_smallest_layouts():
    points = [
        point(1, 2, [8], 11),
        point(2, 1, [9, 10, 14], 10),
        point(4, 1, [12, 15, 16], 18),
        point(8, 1, [99], 1, True),
    ]
    row = row_of(points[2], points)
    figures = [row[name] for name in ("speed_up_min", "speed_up", "speed_up_max", "efficiency", "rate_error")]
    assert figures == pytest.approx([1.2, 1.5, 1.6, 0.75, 0.2])
    assert judge_planner(points) == [
        "2 of 3 predictions are within 25%; the worst is off by 38%.",
        "weak, own links, 2 ranks: the planner takes pp 2, which is 80% as fast as tp 2.",
    ]
