"""What an earlier release wrote is still read, and what today's writes has all that it had."""

import csv
import json
import shutil

import h5py
import numpy as np
import pytest
import stored
from evaluations import summary_in
from harness import BIN, DATA, GEMMA, from_lines, generate, report, shoal
from stored import STORED

INPUTS = ["README.md", "data.jsonl", "flags.toml", "requests.jsonl"]
SCORING = [{"input_ids": list(range(3, 40)), "max_tokens": 4, "prompt_logprobs": True, "temperature": 0}]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHOAL_PROGRAM", str(BIN / "shoal"))
    return tmp_path


def keys_in(value, path=""):
    """Each path to a value, with its kind."""
    if isinstance(value, dict):
        return {entry for key, inner in value.items() for entry in keys_in(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {entry for inner in value for entry in keys_in(inner, path + "[]")}
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


def layout_of(file):
    if file.suffix == ".h5":
        with h5py.File(file) as tree:
            names = []
            tree.visit(names.append)
            return {(name, str(getattr(tree[name], "dtype", ""))) for name in names} | set(tree.attrs)
    if file.suffix == ".csv":
        return set(next(csv.reader(file.read_text().splitlines())))
    return keys_in(json.loads(file.read_text()) if file.suffix == ".json" else from_lines(file.read_text()))


def test_no_key_has_gone_or_changed_its_kind(folder):
    stored.prepare(folder, *(path.name for path in STORED.iterdir() if path.name not in INPUTS))
    stored.write_all(folder)
    files = [
        path for path in STORED.rglob("*") if path.suffix in (".json", ".jsonl", ".journal", ".csv", ".h5")
    ]
    written = [path for path in files if "nf4" not in path.parts and path.name not in INPUTS]
    assert len(written) >= 20
    for path in written:
        # How long a rank waits, and what the doctor warns of, depends on the machine.
        lasting = {
            key for key in layout_of(path) if not str(key).startswith((".warnings", ".traceEvents[].args"))
        }
        assert lasting <= layout_of(folder / path.relative_to(STORED)), path


def test_finished_runs_need_no_more_work(folder):
    stored.prepare(folder, "summary.json", "predictions.jsonl", "results.h5", "report.html")
    assert "nothing to run" in shoal(*stored.GENERATE, exit_code=0).stderr
    assert "nothing to run" in shoal(*stored.EVALUATE, "--group-by", "kind").stderr
    for name in ("results.jsonl", "eval/predictions.jsonl"):
        old, new = (from_lines((root / name).read_text()) for root in (STORED, folder))
        assert all(before.items() <= after.items() for before, after in zip(old, new, strict=True))
    old, new = (json.loads((root / "eval/summary.json").read_text()) for root in (STORED, folder))
    assert all(old[key] == new[key] for key in ("count", "metrics", "intervals", "groups", "usage"))


def test_an_unfinished_evaluation_goes_on(tmp_path):
    run = shutil.copytree(DATA / "eval-run", tmp_path / "run")
    flags = ["--data", run / "data.jsonl", "--metric", "cer", "--output", run / "out", "--max-tokens", 3]
    shoal("eval", "--model", GEMMA, "--precision", "f32", *flags, exit_code=1)
    assert [summary_in(run)[key] for key in ("count", "resumed", "failed")] == [3, 2, 1]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("verb", ["generate", "eval"])
def test_a_journal_of_each_version_ends_as_a_fresh_run(folder, version, verb):
    shutil.copytree(DATA / f"journals/version-{version}", folder, dirs_exist_ok=True)
    shutil.copy(DATA / "journals/data.jsonl", folder)
    shutil.copytree(DATA / "molmo", "molmo", copy_function=shutil.copyfile)
    flags = [
        verb,
        "--model",
        "molmo/model",
        "--precision",
        "f32",
        "--temperature",
        0,
        "--max-model-len",
        1200,
    ]
    flags += ["--input", "data.jsonl"] if verb == "generate" else ["--data", "data.jsonl", "--metric", "anls"]
    output, lines = ("results.jsonl", "") if verb == "generate" else ("out", "/predictions.jsonl")

    image = folder / "molmo/images/wide.png"
    original = image.read_bytes()
    image.write_bytes(original + b" ")
    assert "the data has changed" in shoal(*flags, "--output", output, exit_code=2).stderr
    image.write_bytes(original)
    log = shoal(*flags, "--output", output).stderr
    assert ("resuming after 1 of 3" if version == 1 else "nothing to run") in log
    assert "nothing to run" in shoal(*flags, "--output", output).stderr

    shoal(*flags, "--output", "fresh")
    resumed, fresh = (from_lines((folder / (it + lines)).read_text()) for it in (output, "fresh"))
    # Rounding may turn a long output of random weights.
    assert (resumed[0], resumed[2], resumed[1]["usage"]) == (fresh[0], fresh[2], fresh[1]["usage"])


def test_a_sweep_keeps_its_jobs(folder):
    stored.prepare(folder, "scaling.csv")
    stored.sweep()
    old, new = (next(csv.DictReader((root / "sweep/scaling.csv").open())) for root in (STORED, folder))
    assert all(new[key] == value for key, value in old.items() if "predict" not in key)


def test_a_cluster_file_gives_the_same_ranks():
    old = json.loads((STORED / "plan.json").read_text())
    layout = [word for flag in ("tp", "pp", "dp") for word in (f"--{flag}", old[flag])]
    new = report("plan", "--model", GEMMA, "--cluster", STORED / "cluster.toml", *layout)
    for key in ("node", "layers", "heads", "weight_bytes"):
        assert [rank[key] for rank in new["ranks"]] == [rank[key] for rank in old["ranks"]]


def assert_same_model(one, other):
    assert one["token_ids"] == other["token_ids"]
    np.testing.assert_allclose(one["prompt_logprobs"], other["prompt_logprobs"], atol=1e-5)


@pytest.mark.parametrize(
    ("folder", "original", "tp"),
    [("format-1", "original", 3), ("format-2", "gptq", 2), ("format-3", "mxfp4", 2)],
)
def test_a_pre_split_checkpoint_runs(folder, original, tp):
    split = DATA / "pre-split"
    assert_same_model(*generate(split / folder, SCORING, tp=tp), *generate(split / original, SCORING))


def test_a_quantized_checkpoint_runs():
    at_load = generate(STORED / "nf4/original", SCORING, "--quantize", "nf4")
    assert_same_model(*generate(STORED / "nf4/converted", SCORING), *at_load)
