"""Heartbeats and the checks at start-up, under plain mpirun on one host."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from harness import BIN, GEMMA, HOST, as_lines, command, only_line, shoal
from jobs import QUICK_TO_GIVE_UP, SERVING, long_requests


def test_by_default_a_frozen_rank_ends_the_job(start):
    job = start(*command(*SERVING, ranks=3)).ask()
    os.kill(job.ranks()[2], signal.SIGSTOP)
    assert (
        job.ends_with(75).log.splitlines()[-1]
        == f"shoal: error: lost rank 2 on {HOST}: no heartbeat for 12 s"
    )


def test_a_frozen_coordinator_is_reported_once(start):
    job = start(*command(*SERVING, *QUICK_TO_GIVE_UP, ranks=3)).ask()
    os.kill(job.ranks()[0], signal.SIGSTOP)
    assert re.findall("error: (.*):", job.ends_with(75).log) == [f"lost rank 0 on {HOST}"]


def test_a_gpu_aborts_its_transfers_when_its_peer_freezes(start, monkeypatch):
    monkeypatch.setenv("SHOAL_EMULATED_TRACE", "1")
    flags = [*SERVING, *QUICK_TO_GIVE_UP, "--device", "cuda", "--tp", 2]
    job = start(*command(*flags, ranks=2, program="shoal-cuda-emulated")).ask()
    os.kill(job.ranks()[1], signal.SIGSTOP)
    job.send(long_requests(1))
    assert re.findall("error: (.*):", job.ends_with(75).log) == [f"lost rank 1 on {HOST}"]
    assert "emulated GPU 0: abort" in job.log


def test_a_rank_that_is_only_slow_is_waited_for(start, tmp_path):
    os.mkfifo(tmp_path / "slow")
    job = start(*command(*SERVING, "--input", tmp_path / "slow", "--heartbeat-timeout", 3, ranks=3))
    # Opening returns once rank 0 has reached its input, however long the start took.
    with (tmp_path / "slow").open("w") as pipe:
        with pytest.raises(subprocess.TimeoutExpired):
            job.process.wait(timeout=2.5 * 3)
        pipe.write(as_lines(long_requests(1)))
    assert len(job.finish().results) == 1


def test_a_job_that_is_suspended_as_a_whole_goes_on(start):
    job = start(*command(*SERVING, "--heartbeat-timeout", 1.5, ranks=3)).ask()
    for number, pause in [(signal.SIGSTOP, 4), (signal.SIGCONT, 1)]:
        for pid in job.ranks().values():
            os.kill(pid, number)
        time.sleep(pause)
    assert len(job.ask().finish().results) == 2


def udp_address_of(pid):
    links = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(descriptor))
    rows = [line.split() for line in Path(f"/proc/{pid}/net/udp").read_text().splitlines()[1:]]
    [(address, port)] = [row[1].split(":") for row in rows if f"socket:[{row[9]}]" in links]
    return socket.inet_ntoa(bytes.fromhex(address)[::-1]), int(port, 16)


def test_heartbeats_keep_to_loopback_and_need_the_secret(start):
    job = start(*command(*SERVING, ranks=2)).ask()
    address = udp_address_of(job.ranks()[0])
    assert address[0] == "127.0.0.1"
    ending = b"".join(value.to_bytes(size, "little") for value, size in [(1, 4), (0, 4), (10**9, 8), (2, 8)])
    with socket.socket(type=socket.SOCK_DGRAM) as stranger:
        for datagram in [b"", ending, ending + bytes(32), bytes(2000)]:
            stranger.sendto(datagram, address)
    time.sleep(2)
    assert len(job.ask().finish().results) == 2


def on_rank(rank, code):
    return ["sh", "-c", f'[ $PMIX_RANK != {rank} ] || {code}\nexec "$@"', "sh"]


@pytest.mark.parametrize("rank", [0, 2])
def test_the_start_has_a_deadline_that_says_who_is_missing(rank):
    log = shoal(
        *SERVING, "--start-timeout", 4, ranks=3, wrapper=on_rank(rank, "exec sleep 600"), exit_code=75
    ).stderr
    assert re.findall("error: (.*);", log) == [f"rank {rank} on {HOST} did not start within 4 s"]


def test_ranks_of_different_versions_are_refused(tmp_path):
    version = shoal("--version").stdout.split()[1].encode()
    other = version[:-1] + b"x"
    (tmp_path / "other").write_bytes((BIN / "shoal").read_bytes().replace(version + b"\0", other + b"\0"))
    (tmp_path / "other").chmod(0o755)
    swap = on_rank(1, f'{{ shift; exec {tmp_path}/other "$@"; }}')
    line = only_line(shoal(*SERVING, ranks=2, wrapper=swap, exit_code=2).stderr)
    assert f"rank 1 on {HOST} runs Shoal {other.decode()}, but rank 0" in line


@pytest.mark.parametrize(
    ("flags", "named"),
    [("--precision f32", "--precision"), ("--device auto", "--device"), ("--tp 1 --pp 2", "--pp")],
)
def test_ranks_with_different_flags_are_refused(flags, named):
    log = shoal(*SERVING, "--tp", 2, ranks=2, wrapper=on_rank(1, f'exec "$@" {flags}'), exit_code=2).stderr
    assert f"differ in {named}" in log


def test_a_fine_tune_with_the_same_headers_is_refused(tmp_path):
    for file in GEMMA.iterdir():
        data = file.read_bytes()
        middle = len(data) // 2 if file.suffix == ".safetensors" else len(data)
        (tmp_path / file.name).write_bytes(
            data[:middle] + bytes(len(data[middle : middle + 64])) + data[middle + 64 :]
        )
    log = shoal(*SERVING, ranks=2, wrapper=on_rank(1, f'exec "$@" --model {tmp_path}'), exit_code=2).stderr
    assert "differ in the data of model.safetensors" in log
