"""Work that stands still while its process lives is named and ended, and slow work is not."""

import contextlib
import ctypes
import os
import signal
import time

import pytest
from harness import GEMMA, HOST, MOLMO, command, copy_of, generate
from jobs import SERVING, long_requests

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
ALL_THREADS = 0x40000000
ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes = [ctypes.c_long] * 4


@contextlib.contextmanager
def main_thread_stopped(pid):
    """The other threads go on, and so do the heartbeats."""
    if ptrace(PTRACE_SEIZE, pid, 0, 0) or ptrace(PTRACE_INTERRUPT, pid, 0, 0):
        pytest.skip("ptrace is not allowed here")
    os.waitpid(pid, ALL_THREADS)
    try:
        yield
    finally:
        if ptrace(PTRACE_DETACH, pid, 0, 0):
            os.waitpid(pid, ALL_THREADS)  # it has died, which its parent learns only after this


@pytest.mark.parametrize("rank", [0, 1])
def test_a_stalled_rank_shows_in_the_health_and_ends_the_job(serve, rank):
    server = serve(GEMMA, "--stall-timeout", 6, tp=2)
    with main_thread_stopped(server.ranks()[rank]):
        server.wait_until(lambda: f"no progress on rank {rank}".encode() in server.call("/health")[1])
        server.wait_until(
            lambda: f"rank {rank} on {HOST} has made no progress for 6 s while running" in server.log
        )
    server.ends_with(75)


def test_a_job_that_is_idle_slow_or_suspended_goes_on(start):
    job = start(*command(*SERVING, "--stall-timeout", 3, "--pp", 2, ranks=2)).ask()
    time.sleep(4)
    job.send(long_requests(8, tokens=1000))
    for _ in range(4):
        with main_thread_stopped(job.ranks()[1]):
            time.sleep(1)
        time.sleep(0.05)
    ranks = job.ranks().values()
    for number, pause in ((signal.SIGSTOP, 4), (signal.SIGCONT, 0)):
        for pid in ranks:
            os.kill(pid, number)
        time.sleep(pause)
    assert len(job.finish().results) == 9


def test_a_checkpoint_that_cannot_be_read_ends_the_job(start, tmp_path):
    model = copy_of(GEMMA, tmp_path / "model", "*.safetensors")
    os.mkfifo(model / "model.safetensors")
    job = start(*command("generate", "--model", model, "--prompt", "a", "--stall-timeout", 2)).ends_with(75)
    assert f"no progress for 2 s while opening {model}" in job.log


def test_an_image_that_never_comes_fails_alone(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    requests = [{"prompt": "a", "image": str(tmp_path / "a.png")}, {"prompt": "a"}]
    stuck, other = generate(MOLMO, requests, "--max-tokens", 1, exit_code=1)
    assert "a.png: cannot read" in stuck["error"] and len(other["token_ids"]) == 1
