"""Whatever ends an evaluation, the same command finishes it, and each item counts once."""

import json
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from evaluations import eval_flags, evaluate, journal_items, predictions_in, sampled_run, summary_in
from harness import (
    DATA,
    GEMMA,
    IMAGE,
    MOLMO,
    SHOAL_RUN,
    as_lines,
    command,
    edit_json,
    from_lines,
    only_line,
    shoal,
)

COUNT = 160


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    shoal(*sampled_run(folder, COUNT, "--threads", 1))
    assert len({it["text"] for it in predictions_in(folder)}) == COUNT
    return folder


@pytest.fixture
def flags(tmp_path):
    return sampled_run(tmp_path, COUNT, "--threads", 1, "--max-num-seqs", 4)


def assert_finishes(folder, flags, unbroken):
    found = journal_items(folder)
    shoal(*flags)
    assert journal_items(folder)[: len(found)] == found
    assert sorted(journal_items(folder)) == list(range(COUNT))
    assert predictions_in(folder) == predictions_in(unbroken)
    summary = summary_in(folder)
    assert summary["resumed"] == len(found)
    assert all(summary[key] == summary_in(unbroken)[key] for key in ("count", "metrics", "intervals"))
    assert sorted(os.listdir(folder / "out")) == sorted(os.listdir(unbroken / "out"))


def await_progress(job, folder):
    before = len(journal_items(folder))
    job.wait_until(lambda: len(journal_items(folder)) > before)


def test_kills_at_random_moments_on_changing_layouts(start, tmp_path, flags, unbroken):
    dice = random.Random(5)
    for ranks, layout in [
        (1, []),
        (2, ["--tp", 2]),
        (1, []),
        (2, ["--pp", 2]),
        (3, ["--dp", 3]),
        (1, []),
        (1, []),
    ]:
        before = journal_items(tmp_path)
        job = start(*command(*flags, *layout, ranks=ranks))
        if ranks > 1 or dice.random() < 0.5:
            await_progress(job, tmp_path)
        time.sleep(dice.uniform(0, 0.06))
        job.clean_up()
        assert "error" not in job.log
        assert journal_items(tmp_path)[: len(before)] == before
    assert 0 < len(journal_items(tmp_path)) < COUNT
    assert_finishes(tmp_path, flags, unbroken)
    assert len(summary_in(tmp_path)["layouts"]) == 4


def test_a_restart_right_after_the_launcher_was_killed(start, tmp_path, flags, unbroken):
    job = start(*SHOAL_RUN, "-n", 2, *flags, "--tp", 2)
    await_progress(job, tmp_path)
    job.process.kill()
    job.process.wait()
    shoal(*flags)
    assert sorted(journal_items(tmp_path)) == list(range(COUNT))
    assert predictions_in(tmp_path) == predictions_in(unbroken)


def test_a_torn_last_record_and_a_half_written_result(tmp_path, flags, unbroken):
    shoal(*flags, "--limit", 20)
    journal = tmp_path / "out/journal.jsonl"
    os.truncate(journal, journal.stat().st_size - 30)
    (tmp_path / "out/results.h5.partial-1").write_text("half")
    assert len(journal_items(tmp_path)) == 19
    assert_finishes(tmp_path, flags, unbroken)


@pytest.fixture
def small_disk(tmp_path):
    """Mounts `out`, and gives a function that sets its size."""
    (tmp_path / "out").mkdir()
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=32k", "none", tmp_path / "out"], capture_output=True
    )
    if mounted.returncode != 0:
        pytest.skip("cannot mount a small disk")
    yield lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", tmp_path / "out"], check=True)
    subprocess.run(["umount", tmp_path / "out"], check=True)


def test_a_full_disk_at_every_stage(tmp_path, flags, unbroken, small_disk):
    full_files = []
    for kibibytes in range(32, 600, 12):
        small_disk(f"{kibibytes}k")
        before = journal_items(tmp_path)
        done = subprocess.run(command(*flags), capture_output=True, text=True)
        assert journal_items(tmp_path)[: len(before)] == before
        if done.returncode == 0:
            break
        assert done.returncode == 2 and "No space left" in done.stderr.splitlines()[-1], done.stderr
        assert not [
            name for name in os.listdir(tmp_path / "out") if "partial" in name or name == "summary.json"
        ]
        full_files.append(done.stderr.splitlines()[-1].split(": ")[2].rpartition("/")[2])
    assert {"journal.jsonl", "predictions.jsonl", "results.h5"} <= set(full_files)
    small_disk("4m")
    assert_finishes(tmp_path, flags, unbroken)


def test_a_second_job_is_refused_and_the_first_goes_on(start, tmp_path, flags, unbroken):
    job = start(*command(*flags))
    await_progress(job, tmp_path)
    job.process.send_signal(signal.SIGSTOP)
    line = only_line(shoal(*flags, ranks=2, exit_code=2).stderr)
    assert f"out: is in use by another job (process {job.process.pid} on " in line
    job.process.send_signal(signal.SIGCONT)
    job.ends_with(0)
    assert_finishes(tmp_path, flags, unbroken)


def test_a_job_log_gets_plain_progress_lines(start, tmp_path, flags):
    job = start(*command(*flags))
    await_progress(job, tmp_path)
    job.process.send_signal(signal.SIGSTOP)
    time.sleep(5)
    job.process.send_signal(signal.SIGCONT)
    log = job.ends_with(0).log
    [line, *_] = [line for line in log.splitlines() if "progress" in line]
    assert f"/{COUNT} (" in line and "items/s" in line and line.endswith(" left")
    assert "\x1b" not in log and "\r" not in log


def test_a_finished_run_loads_nothing_and_rewrites_only_what_is_outdated(tmp_path, flags, unbroken):
    shoal(*flags)
    details = [tmp_path / "out" / name for name in ("journal.jsonl", "predictions.jsonl", "results.h5")]
    written = [file.stat().st_mtime_ns for file in details]
    log = shoal(*flags, "--tp", 2, ranks=2).stderr
    assert "nothing to run" in log and "loaded" not in log
    assert summary_in(tmp_path)["resumed"] == COUNT
    assert [file.stat().st_mtime_ns for file in details] == written
    shoal(*flags, "--limit", 7)
    assert len(predictions_in(tmp_path)) == 7
    details[1].unlink()
    assert_finishes(tmp_path, flags, unbroken)


def test_a_run_goes_on_with_a_pre_split_copy_of_its_model(tmp_path, flags, unbroken):
    shoal(*flags, "--limit", 150)
    shoal("convert", "--model", GEMMA, "--tp", 2, "--output", tmp_path / "split")
    shoal(*flags, "--model", tmp_path / "split", ranks=2)
    assert summary_in(tmp_path)["resumed"] == 150
    assert predictions_in(tmp_path) == predictions_in(unbroken)


def test_what_has_changed_is_named(tmp_path, molmo_copy):
    shutil.copy(IMAGE, tmp_path / "a.png")
    items = [{"prompt": "Hi", "image": "a.png", "answer": "a"}]
    flags = eval_flags(tmp_path, molmo_copy, items, "anls", "--max-tokens", 2)
    shoal(*flags)
    kept = {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()}

    def refusal(*more):
        line = only_line(shoal(*flags, *more, exit_code=2).stderr)
        assert {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()} == kept
        return line

    assert '--max-tokens was "2" and is now "3"' in refusal("--max-tokens", 3)
    assert '--seed was not set and is now "1"' in refusal("--seed", 1)
    assert "--metric was" in refusal("--metric", "cer")
    assert "--precision was" in refusal("--precision", "fast")
    assert "--prompt-template was" in refusal("--prompt-template", "{prompt}?")
    assert "the model has changed" in refusal("--model", GEMMA)
    shutil.copy(DATA / "molmo/images/tall.png", tmp_path / "a.png")
    assert "an image of" in refusal()
    (tmp_path / "data.jsonl").write_text(as_lines(items * 2))
    assert "the data has changed" in refusal()
    edit_json(molmo_copy / "tokenizer_config.json", note="edited")
    assert "tokenizer or chat template has changed" in refusal()
    shard = sorted(molmo_copy.glob("*.safetensors"))[-1]
    shard.write_bytes(shard.read_bytes()[:-2] + b"\x01\x02")
    assert "the model has changed" in refusal()


def test_failed_items_count_until_they_are_retried(tmp_path):
    (tmp_path / "b.png").write_text("damaged")
    items = [{"prompt": "Hi", "image": name, "answer": "a"} for name in (str(IMAGE), "b.png", "c.png")]
    summary, predictions = evaluate(tmp_path, MOLMO, items, "anls", "--max-tokens", 2, exit_code=1)
    assert (summary["count"], summary["failed"]) == (3, 2)
    assert "line 2: " in predictions[1]["error"] and "c.png" in predictions[2]["error"]

    flags = eval_flags(tmp_path, MOLMO, items, "anls", "--max-tokens", 2)
    for name in ("b.png", "c.png"):
        shutil.copy(IMAGE, tmp_path / name)
    assert "loaded" not in shoal(*flags, exit_code=1).stderr
    summary = json.loads(shoal(*flags, "--retry-failed", "--json").stdout)
    assert [summary[key] for key in ("count", "failed", "resumed")] == [3, 0, 1]
    assert [it["token_ids"] for it in predictions_in(tmp_path)] == [predictions[0]["token_ids"]] * 3


def test_generate_retries_mends_its_output_and_starts_afresh_once_that_is_deleted(tmp_path):
    (tmp_path / "in.jsonl").write_text(as_lines([{"prompt": "Hi", "images": ["a.png"]}, {"prompt": "Hi"}]))
    output = tmp_path / "out.jsonl"
    flags = [
        "generate",
        "--model",
        MOLMO,
        "--input",
        tmp_path / "in.jsonl",
        "--output",
        output,
        "--max-tokens",
        2,
    ]
    shoal(*flags, exit_code=1)
    shutil.copy(IMAGE, tmp_path / "a.png")
    assert "1 request in" in shoal(*flags, "--retry-failed").stderr
    finished = output.read_text()
    assert [(it["id"], len(it["token_ids"])) for it in from_lines(finished)] == [(0, 2), (1, 2)]

    output.write_text(finished[:30])
    assert "loaded" not in shoal(*flags).stderr
    assert output.read_text() == finished
    assert (
        "another run"
        in shoal("generate", "--model", MOLMO, "--prompt", "Hi", "--output", output, exit_code=2).stderr
    )
    shutil.copy(DATA / "molmo/images/tall.png", tmp_path / "a.png")
    assert "an image of" in shoal(*flags, exit_code=2).stderr
    assert output.read_text() == finished
    output.unlink()
    assert "2 requests in" in shoal(*flags, "--seed", 1).stderr
