"""SIGUSR1 stops a run without losing results, and the same command goes on."""

import os
import signal
from pathlib import Path

import pytest
from harness import GEMMA, SHOAL_RUN, as_lines, command, from_lines, generate, shoal
from jobs import SERVING, long_requests

REQUESTS = long_requests(60, tokens=150)


@pytest.fixture(scope="module")
def unbroken():
    return generate(GEMMA, REQUESTS)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "in.jsonl").write_text(as_lines(REQUESTS))
    return [
        *SERVING,
        "--precision",
        "f32",
        "--max-num-seqs",
        2,
        "--input",
        tmp_path / "in.jsonl",
        "--output",
        tmp_path / "out.jsonl",
    ]


def stop_after_a_result(job, output, number, rank=None):
    job.wait_until(lambda: output.exists() and "\n" in output.read_text())
    os.kill(job.process.pid if rank is None else job.ranks()[rank], number)
    return job


@pytest.mark.parametrize("rank", [None, 1], ids=["to the launcher", "to a worker"])
def test_a_drained_run_goes_on_with_another_layout(start, tmp_path, files, unbroken, rank):
    output = tmp_path / "out.jsonl"
    job = start(*SHOAL_RUN, "-n", 2, *files, "--pp", 2, "--max-num-seqs", 1)
    assert (
        "SIGUSR1" in stop_after_a_result(job, output, signal.SIGUSR1, rank).ends_with(75).log.splitlines()[-1]
    )
    kept = from_lines(output.read_text())
    assert 0 < len(kept) < len(REQUESTS) and kept == unbroken[: len(kept)]

    assert f"shoal: {len(REQUESTS) - len(kept)} request" in shoal(*files).stderr
    assert from_lines(output.read_text()) == unbroken
    assert "nothing to run" in shoal(*files).stderr


def test_requests_in_flight_finish(start):
    job = start(*command(*SERVING, "--max-num-seqs", 8, "--tp", 2, ranks=2))
    job.send([*long_requests(4, tokens=400), {"id": "bad"}])
    job.wait_until(lambda: "line 5" in job.log)
    job.process.send_signal(signal.SIGUSR1)
    assert [len(result["token_ids"]) for result in job.ends_with(75).results[:4]] == [400, 401, 402, 403]


def test_results_that_overtook_a_request_given_up_are_kept(start, tmp_path):
    requests = [
        *long_requests(1, tokens=3),
        {**long_requests(1, tokens=3000)[0], "id": "long"},
        {"id": "bad"},
    ]
    (tmp_path / "in.jsonl").write_text(as_lines(requests))
    output = tmp_path / "out.jsonl"
    flags = [*SERVING, "--input", tmp_path / "in.jsonl", "--output", output, "--drain-timeout", 0]
    stop_after_a_result(start(*command(*flags)), output, signal.SIGUSR1).ends_with(75)
    assert [result["id"] for result in from_lines(output.read_text())] == [0, "bad"]
    assert "1 request in" in shoal(*flags, exit_code=1).stderr
    assert [result["id"] for result in from_lines(output.read_text())] == [0, "long", "bad"]


def test_a_killed_run_goes_on_after_a_torn_line_unless_something_changed(start, tmp_path, files, unbroken):
    output = tmp_path / "out.jsonl"
    stop_after_a_result(start(*command(*files)), output, signal.SIGKILL).ends_with(-signal.SIGKILL)
    output.write_text(output.read_text() + '{"id": 7, "te')
    torn = output.read_text()
    assert (
        from_lines((tmp_path / "out.jsonl.journal").read_text().partition("\n")[0])[0]["format_version"] == 2
    )

    assert "--seed was not set" in shoal(*files, "--seed", 1, exit_code=2).stderr
    (tmp_path / "other.jsonl").write_text(as_lines(REQUESTS[1:]))
    assert "the input has changed" in shoal(*files, "--input", tmp_path / "other.jsonl", exit_code=2).stderr
    assert output.read_text() == torn
    shoal(*files)
    assert from_lines(output.read_text()) == unbroken


def test_a_drain_before_any_work_ends_the_job_at_once(start, tmp_path):
    os.mkfifo(tmp_path / "never")
    job = start(*command(*SERVING, "--input", tmp_path / "never", "--drain-timeout", 1000, ranks=2))
    pid = job.wait_until(lambda: job.ranks().get(1))
    job.wait_until(lambda: "mca_pml" in Path(f"/proc/{pid}/maps").read_text())  # so it has reached its `main`
    os.kill(pid, signal.SIGUSR1)
    assert "before any request had begun" in job.ends_with(75).log
