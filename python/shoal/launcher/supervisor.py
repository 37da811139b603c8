"""Runs srun or mpirun, passes signals on, and does not let it hang."""

from __future__ import annotations

import ctypes
import math
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator

from .commands import Job
from .hosts import find_unreachable
from .keyboard import KeyboardRelay
from .log import JobLog
from .messages import BAD_INPUT, STOPPED_EARLY, say
from .output import OutputRelay

PR_SET_PDEATHSIG = 1
POLL_SECONDS = 0.2
PATIENCE_SECONDS = 3  # for the launcher to end by itself, and again after SIGTERM
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def end_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def end_after(parent: int) -> None:
    """Stops this process and its group once `parent` is gone. PR_SET_PDEATHSIG would follow only a thread."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(POLL_SECONDS)
        os.killpg(0, signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def follow(child: subprocess.Popen[bytes], log: JobLog) -> Iterator[None]:
    """Feeds the log, and yields every moment until the child exits. An ssh may hold the pipe for longer."""
    assert child.stderr
    pipes = [child.stderr]
    unfinished = b""
    while True:
        has_exited = child.poll() is not None
        if select.select(pipes, [], [], 0 if has_exited else POLL_SECONDS if pipes else 0.01)[0]:
            chunk = os.read(child.stderr.fileno(), 1 << 16)
            if not chunk:
                pipes = []
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for line in lines:
                log.add(line.decode(errors="surrogateescape") + "\n")
        elif has_exited:
            break
        yield
    if unfinished:
        log.add(unfinished.decode(errors="surrogateescape") + "\n")


class Supervisor:
    """From its creation on, a drain signal no longer kills this process."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._keyboard: KeyboardRelay | None = None  # once a chat has begun
        self._is_draining = False
        self._stop_signal = 0
        self._escalation: list[tuple[float, int]] = []  # times and signals
        signal.signal(signal.SIGUSR1, self._drain)

    def _drain(self, _number: int, _frame: object) -> None:
        self._is_draining = True
        if self._child:
            self._child.send_signal(signal.SIGUSR1)

    def _stop(self, number: int, _frame: object) -> None:
        if number == signal.SIGINT and self._keyboard:
            self._keyboard.interrupt()
            return
        self._stop_signal = number
        self._end_child(after=0)

    def _end_child(self, after: float) -> None:
        if not self._escalation:
            start = time.monotonic() + after
            self._escalation = [(start, signal.SIGTERM), (start + PATIENCE_SECONDS, signal.SIGKILL)]

    def run(
        self,
        job: Job,
        command: list[str],
        environment: dict[str, str],
        retries: int,
        relays_keyboard: bool = False,
    ) -> int:
        if self._is_draining:
            say("stopped by SIGUSR1 before the ranks started; run the same command again")
            return STOPPED_EARLY
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
                signal.signal(number, self._stop)
        # In our session Ctrl-C would reach it twice, and mpirun would then skip cleaning up.
        self._child = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE if relays_keyboard else None,
            stdout=None if sys.stdout.isatty() else subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=end_with_parent,
        )
        log = JobLog()
        output = OutputRelay(self._child.stdout) if self._child.stdout else None
        keyboard = KeyboardRelay(self._child.stdin) if self._child.stdin else None
        # mpirun starts no rank, which could keep the deadline, until it has reached every host.
        uses_ssh = command[0] == "mpirun" and "SLURM_JOB_ID" not in environment
        deadline = time.monotonic() + job.start_timeout if uses_ssh and job.start_timeout else math.inf
        unreachable: list[str] = []
        for _ in follow(self._child, log):
            if log.has_chat_begun:
                self._keyboard = keyboard
            if log.has_said_farewell:
                self._end_child(after=PATIENCE_SECONDS)
            if time.monotonic() > deadline and not log.has_shoal_spoken:
                deadline = math.inf
                unreachable = find_unreachable(list(job.hosts))
            if unreachable or (output and output.failure):
                self._end_child(after=0)
            if self._escalation and time.monotonic() >= self._escalation[0][0]:
                self._child.send_signal(self._escalation.pop(0)[1])
        status = self._child.wait()
        while output and not output.has_finished() and not self._stop_signal:
            pass
        if self._stop_signal:
            return 128 + self._stop_signal
        if output and output.failure:
            say(f"error: standard output: cannot write: {output.failure.strerror}")
            return BAD_INPUT
        code, explanation = log.conclude(command[0], status)
        if retries > 0 and log.has_crashed_at_start():
            say("a rank crashed while MPI was starting; trying again")
            return self.run(job, command, environment, retries - 1)
        if unreachable:
            code = STOPPED_EARLY
            explanation = f"no rank has started, as ssh does not get through to {', '.join(unreachable)}"
        if explanation:
            say(f"error: {explanation}")
        return code
