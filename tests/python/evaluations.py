"""Data sets for `shoal eval`, and what it leaves in its folder."""

import json
import shutil

import pytest
from harness import GEMMA, MOLMO, as_lines, edit_json, from_lines, shoal


def eval_flags(folder, model, items, metric, *flags):
    """For data.jsonl and the output `out`, both in the folder."""
    (folder / "data.jsonl").write_text(as_lines(items))
    files = ["--data", folder / "data.jsonl", "--output", folder / "out"]
    scoring = ["--metric", metric] if metric else []
    return ["eval", "--device", "cpu", "--precision", "f32", "--model", model, *files, *scoring, *flags]


def fetch(folder, hub_address, *flags, **options):
    """Into the folder's `data`."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "HF_ENDPOINT": hub_address,
            "HF_HUB_CACHE": str(folder / "cache"),
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        return shoal("fetch", *flags, "--data", folder / "data", **options)


def summary_in(folder):
    return json.loads((folder / "out/summary.json").read_text())


def predictions_in(folder):
    return from_lines((folder / "out/predictions.jsonl").read_text())


def prompts_in(run):
    """As the model saw them, in the data's order."""
    records = sorted(from_lines((run / "journal.jsonl").read_text())[1:], key=lambda it: it["item"])
    return [it["data"]["prompt"] for it in records]


def evaluate(folder, *arguments, **options):
    """A fresh run's summary and predictions."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    shoal(*eval_flags(folder, *arguments), **options)
    return summary_in(folder), predictions_in(folder)


def journal_items(folder):
    """The item of each whole line."""
    journal = folder / "out/journal.jsonl"
    whole_lines = journal.read_bytes().rpartition(b"\n")[0].decode() if journal.exists() else ""
    return [line["item"] for line in from_lines(whole_lines)[1:]]


def sampled_run(folder, count, *flags):
    """Every output is drawn at random, and gets a score of its own."""
    items = [
        {"id": f"q{i}", "input_ids": [2, 10 + i % 50], "max_tokens": 40 + i % 30, "answer": "an answer " * 9}
        for i in range(count)
    ]
    return eval_flags(folder, GEMMA, items, "cer", "--temperature", 1, "--ignore-eos", *flags)


def parrot(folder, text):
    """Flags that make the tiny Molmo output with this text, since random weights say nothing."""
    tokenizer = folder / "parrot"
    tokenizer.mkdir(exist_ok=True)
    shutil.copyfile(MOLMO / "tokenizer.json", tokenizer / "tokenizer.json")
    decoder = {"type": "Replace", "pattern": {"Regex": ".+"}, "content": text}
    edit_json(tokenizer / "tokenizer.json", decoder=decoder)
    return ["--tokenizer", tokenizer, "--max-tokens", 1]
