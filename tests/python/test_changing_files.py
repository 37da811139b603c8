"""A run is one model on one data set, whatever happens to their files, and loses no result."""

import json
import os
import resource
import shutil
import signal
import subprocess

import pytest
import torch
from evaluations import eval_flags, journal_items, predictions_in, summary_in
from harness import GEMMA, IMAGE, MOLMO, TIMEOUT, as_lines, command, copy_of, from_lines, only_line, shoal
from PIL import Image
from safetensors.torch import load_file, save_file

ITEMS = [{"prompt": f"say {i}", "answer": "x"} for i in range(1200)]
SHORT = ["--max-tokens", 8, "--reproducible", "--threads", 1]


def flip_bit(file, offset):
    """In place, and with the time of the last write set back."""
    before = file.stat()
    with file.open("r+b") as stream:
        stream.seek(offset)
        byte = stream.read(1)[0]
        stream.seek(offset)
        stream.write(bytes([byte ^ 1]))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def interfere(start, folder, flags, change, ranks=1):
    """Calls `change` in the middle of an evaluation."""
    job = start(*command(*flags, ranks=ranks))
    job.wait_until(lambda: len(journal_items(folder)) > 5)
    frozen = list(job.ranks().values()) or [job.process.pid]
    for pid in frozen:
        os.kill(pid, signal.SIGSTOP)
    change()
    for pid in frozen:
        os.kill(pid, signal.SIGCONT)
    return job


@pytest.mark.parametrize(
    ("how", "layout"), [("changed", []), ("cut", []), ("changed", ["--pp", 2]), ("cut", ["--tp", 2])], ids=str
)
def test_weights_that_change_during_a_run_end_it_and_reach_no_result(start, tmp_path, how, layout):
    weights = copy_of(GEMMA, tmp_path / "model") / "model.safetensors"
    original = weights.read_bytes()
    flags = eval_flags(tmp_path, weights.parent, ITEMS, "anls", *SHORT)

    def change():
        with weights.open("r+b") as file:
            file.seek(len(original) // 4)
            file.truncate() if how == "cut" else file.write(bytes(len(original) // 2))

    job = interfere(start, tmp_path, [*flags, *layout], change, ranks=2 if layout else 1).ends_with(2)
    assert f"model.safetensors: was {how}" in job.log
    weights.write_bytes(original)
    shoal(*flags)
    assert 0 < summary_in(tmp_path)["resumed"] < len(ITEMS)
    shoal(*flags, "--output", tmp_path / "clean/out")
    assert predictions_in(tmp_path) == predictions_in(tmp_path / "clean")


def test_weights_that_are_replaced_by_renaming_do_no_harm(start, tmp_path):
    model = copy_of(GEMMA, tmp_path / "model")
    (tmp_path / "other").write_bytes(b"other")
    flags = eval_flags(tmp_path, model, ITEMS, "anls", *SHORT)
    interfere(
        start, tmp_path, flags, lambda: (tmp_path / "other").rename(model / "model.safetensors")
    ).ends_with(0)


@pytest.mark.parametrize("limit", [2, 3], ids=["finished", "unfinished"])
def test_any_changed_bit_of_the_weights_is_found_between_runs(tmp_path, limit):
    weights = copy_of(GEMMA, tmp_path / "model") / "model.safetensors"
    # Only a large model is sampled for its quick fingerprint.
    save_file(load_file(weights) | {"padding": torch.zeros(5 << 20)}, weights)
    flags = eval_flags(tmp_path, weights.parent, ITEMS[:3], "anls", *SHORT)
    shoal(*flags, "--limit", 2, "--tp", 3, ranks=3)
    length = int.from_bytes(weights.read_bytes()[:8], "little")
    header = json.loads(weights.read_bytes()[8 : 8 + length])
    for name in ("model.embed_tokens.weight", "model.layers.1.mlp.down_proj.weight"):
        offset = 8 + length + header[name]["data_offsets"][1] - 2
        flip_bit(weights, offset)
        assert "the model has changed" in shoal(*flags, "--limit", limit, exit_code=2).stderr
        flip_bit(weights, offset)
    moved = shutil.copytree(weights.parent, tmp_path / "moved")
    log = shoal(*flags, "--limit", limit, "--model", moved, "--pp", 2, "--tp", 2, ranks=4).stderr
    assert summary_in(tmp_path)["resumed"] == 2 and ("loaded" in log) == (limit == 3)


def test_the_same_holds_for_a_pre_split_copy(tmp_path):
    shoal("convert", "--model", GEMMA, "--tp", 2, "--reproducible", "--output", tmp_path / "split")
    flags = eval_flags(tmp_path, GEMMA, ITEMS[:3], "anls", *SHORT)
    shoal(*flags, "--limit", 1)
    shoal(*flags, "--limit", 2, "--model", tmp_path / "split", ranks=2)
    file = max((tmp_path / "split").glob("*.safetensors"))
    flip_bit(file, file.stat().st_size // 2)
    assert (
        "the model has changed" in shoal(*flags, "--model", tmp_path / "split", ranks=2, exit_code=2).stderr
    )


@pytest.mark.parametrize("verb", ["eval", "generate"])
def test_data_that_changes_during_a_run_ends_it(start, tmp_path, verb):
    flags = eval_flags(tmp_path, GEMMA, ITEMS, "anls", *SHORT)
    if verb == "generate":
        (tmp_path / "out").mkdir()
        (tmp_path / "out/journal.jsonl").symlink_to("results.journal")
        flags = ["generate", "--model", GEMMA, "--input", "data.jsonl", "--output", "out/results", *SHORT]
    job = interfere(
        start,
        tmp_path,
        flags,
        lambda: (tmp_path / "data.jsonl").write_text(as_lines(ITEMS).replace("say", "ask")),
    )
    assert "data.jsonl: was changed during the run" in job.ends_with(2).log


def test_an_image_that_changes_is_never_mixed_in(start, tmp_path):
    image = tmp_path / "a.tif"
    Image.open(IMAGE).convert("RGB").save(image)
    with_image = {"prompt": "a", "image": "a.tif", "answer": "x"}
    flags = eval_flags(tmp_path, MOLMO, [with_image, *ITEMS[:400], with_image], "anls", *SHORT)
    job = interfere(start, tmp_path, flags, lambda: flip_bit(image, image.stat().st_size // 2)).ends_with(1)
    assert ["error" in it for it in predictions_in(tmp_path)] == [False] * 401 + [True]
    assert "a.tif was changed during the run" in job.log
    assert "the data has changed" in shoal(*flags, "--retry-failed", exit_code=2).stderr


def test_an_output_that_a_shrunken_context_cut_fails_and_runs_again(tmp_path):
    items = [{"prompt": "a", "answer": "x", "max_tokens": count, "ignore_eos": True} for count in (5, 100)]
    flags = eval_flags(tmp_path, GEMMA, items, "cer")
    shoal(*flags, "--kv-cache-tokens", 64, exit_code=1)
    assert "holds a context of only 64" in predictions_in(tmp_path)[1]["error"]
    shoal(*flags, "--max-model-len", 80)
    assert [summary_in(tmp_path)[key] for key in ("resumed", "truncated")] == [1, 2]
    assert "nothing to run" in shoal(*flags, "--max-model-len", 80).stderr
    shoal(*flags)
    assert summary_in(tmp_path)["resumed"] == 1 and len(predictions_in(tmp_path)[1]["token_ids"]) == 100


def test_no_run_overwrites_results(start, tmp_path):
    output = tmp_path / "out.jsonl"
    (tmp_path / "in.jsonl").write_text(as_lines(ITEMS[:1]))
    base = ["generate", "--model", GEMMA, "--max-tokens", 1, "--output", output]
    others = [["--input", "-"], ["--input", tmp_path / "in.jsonl"], ["--prompt", "a"]]
    job = start(*command(*base, "--input", "-"))
    job.wait_until(lambda: "loaded" in job.log)
    assert "another job" in shoal(*base, *others[0], exit_code=2).stderr
    job.send([{"id": "first", "prompt": "a"}])
    job.finish()
    for flags in others:
        assert "holds the results of another run" in only_line(shoal(*base, *flags, exit_code=2).stderr)
    assert [it["id"] for it in from_lines(output.read_text())] == ["first"]

    flags = eval_flags(tmp_path, GEMMA, ITEMS[:1], "anls", *SHORT)
    shoal(*flags)
    (tmp_path / "out/journal.jsonl").unlink()
    assert "whose journal is gone" in shoal(*flags, exit_code=2).stderr


def test_a_limit_on_file_size_gives_a_message(tmp_path):
    done = subprocess.run(
        command(*eval_flags(tmp_path, GEMMA, ITEMS, "anls", *SHORT)),
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert done.returncode == 2 and "journal.jsonl: cannot write: File too large" in done.stderr
