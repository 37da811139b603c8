"""Jobs in the background, whose ranks a test can find and signal."""

import contextlib
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

from harness import GEMMA, GREEDY, as_lines, from_lines

PATIENCE = 120  # seconds; only a hang reaches it
SERVING = ["generate", "--device", "cpu", "--model", GEMMA, "--input", "-"]
QUICK_TO_GIVE_UP = ["--heartbeat-timeout", 3]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return outcome


def long_requests(count, tokens=200):
    return [
        {"id": i, "input_ids": [2, 10 + i % 900], "max_tokens": tokens + i % 7, **GREEDY}
        for i in range(count)
    ]


def marked_processes(mark):
    """The variables of each living process that has inherited the mark, by process id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            entries = (folder / "environ").read_bytes().decode(errors="replace").split("\0")
            if f"SHOAL_TEST_MARK={mark}" in entries:
                found[int(folder.name)] = dict(entry.partition("=")[::2] for entry in entries)
    return found


class Job:
    def __init__(self, words, folder, environment=None):
        self.mark = uuid.uuid4().hex
        self._out, self._log = folder / f"{self.mark}.out", folder / f"{self.mark}.log"
        with self._out.open("wb") as out, self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in words],
                stdin=subprocess.PIPE,
                stdout=out,
                stderr=log,
                cwd=folder,
                env=(environment or os.environ) | {"SHOAL_TEST_MARK": self.mark},
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def output(self):
        return self._out.read_text()

    @property
    def results(self):
        return from_lines(self.output.rpartition("\n")[0])

    def ranks(self):
        """Process ids by rank."""
        processes = marked_processes(self.mark).items()
        return {int(variables["PMIX_RANK"]): pid for pid, variables in processes if "PMIX_RANK" in variables}

    def wait_until(self, condition):
        def holds():
            has_ended = self.process.poll() is not None
            assert (outcome := condition()) or not has_ended, self.log
            return outcome

        return wait_for(holds)

    def send(self, requests):
        self.process.stdin.write(as_lines(requests).encode())
        self.process.stdin.flush()

    def ask(self):
        """Has a job that reads standard input answer one more request."""
        answered = len(self.results)
        self.send(long_requests(1, tokens=2))
        self.wait_until(lambda: len(self.results) > answered)
        return self

    def finish(self, exit_code=0):
        self.process.stdin.close()
        return self.ends_with(exit_code)

    def ends_with(self, exit_code):
        """Leaves no rank behind."""
        assert self.process.wait(PATIENCE) == exit_code, self.log
        wait_for(lambda: not self.ranks())
        return self

    def clean_up(self):
        for pid in marked_processes(self.mark):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
