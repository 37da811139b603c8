"""The commands that wrote tests/data/format-1, so that today's output can be held against it."""

import shutil
import subprocess
import sys

from harness import DATA, ROOT, TIMEOUT, shoal

STORED = DATA / "format-1"
# Relative, so that no file tells where it was made.
MODEL = ["--model", "gemma3", "--threads", 1]
GENERATE = [
    "generate",
    *MODEL,
    "--config",
    "flags.toml",
    "--input",
    "requests.jsonl",
    "--output",
    "results.jsonl",
]
EVALUATE = [
    "eval",
    *MODEL,
    "--config",
    "flags.toml",
    "--data",
    "data.jsonl",
    "--output",
    "eval",
    "--metric",
    "cer",
]
SHORT = ["--input-len", 4, "--output-len", 3]


def prepare(folder, *left_out):
    shutil.copytree(STORED, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(*left_out))
    (folder / "gemma3").symlink_to(DATA / "gemma3/model")


def sweep():
    words = [sys.executable, ROOT / "bench/sweep.py", *MODEL, *SHORT, "--device", "cpu", "--output", "sweep"]
    words += ["--warm-ups", 0, "--ranks", 1, "--modes", "strong", "--repeats", 1]
    subprocess.run(list(map(str, words)), check=True, timeout=TIMEOUT)


def write_all(folder):
    """`folder` is the current one."""
    shoal(*GENERATE, "--rank-stats", "rank-stats.json", "--trace", "trace.json")
    shoal(*EVALUATE, "--group-by", "kind")
    shoal("eval", *MODEL, "--config", "flags.toml", "--data", "requests.jsonl", "--output", "export")
    files = [word for suffix in ("json", "csv", "h5") for word in ("--output", f"bench.{suffix}")]
    shoal("bench", *MODEL, *SHORT, "--num-iters", 1, *files)
    report = shoal("doctor", "--device", "cpu", "--json", "--write-cluster", "cluster.toml", ranks=2)
    (folder / "doctor.json").write_text(report.stdout)
    for verb, flags in (("plan", ["--cluster", "cluster.toml"]), ("inspect", [])):
        (folder / f"{verb}.json").write_text(shoal(verb, "--model", "gemma3", *flags, "--json").stdout)
    sweep()
