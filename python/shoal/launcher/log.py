"""Passes on a job's standard error, and learns from it how the job ended."""

from __future__ import annotations

import re
import signal
import sys
from dataclasses import dataclass

from .messages import BAD_INPUT, INTERNAL_ERROR, STOPPED_EARLY

STATUS = "shoal: status: "  # a progress bar, which rank 0 sends only if this program has a terminal
CHAT_HELP = "shoal: type a message"
RULE = re.compile(r"-{40,}\s*")  # above and below each of Open MPI's messages
MPIRUN_KILLED = re.compile(r"process rank (\d+) with PID \d+ on node (\S+) exited on signal (\d+)")
MPIRUN_EXITED = re.compile(r"exited with non-zero status.*Exit code:\s+(\d+)", re.DOTALL)
SRUN_TASKS = re.compile(
    r"srun: error: (\S+): tasks? (\S+): (?:Exited with exit code (\d+)|(.+?))(?: \(core dumped\))?\s*"
)
ROUTINE = re.compile(
    r"Primary job\s+terminated normally|Forwarding signal"
    r"|Terminating StepId|\*\*\* STEP \S+ ON \S+ CANCELLED AT \S+ \*\*\*"
)
# mpirun and the ssh that it forks both set the latter's process group, and mpirun warns if it comes second.
FALSE_ALARM = re.compile(
    r"\[\S+\] plm:[rs]sh: Warning: setpgid\(\d+,\d+\) failed in parent with errno=.*\(13\)\s*"
)
NO_PROGRAM = re.compile(r"unable to (find|launch) the specified|execve\(\): ")
# After these lines a launcher may wait for ever for a node that it cannot reach.
FAREWELL = re.compile(
    r"shoal: error: (lost rank|.* no progress for |.* did not start within|not all ranks started"
    r"|all ranks have started)"
)

CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
SIGNALS_BY_TEXT = {signal.strsignal(number): int(number) for number in signal.Signals}
HINTS: dict[int, str] = {
    signal.SIGKILL: "; if the node ran out of memory, ask for more or lower --max-model-len",
}


@dataclass
class Death:
    who: str
    signal: int


class JobLog:
    def __init__(self) -> None:
        self.has_said_farewell = False
        self._block: list[str] | None = None
        self._error = ""  # Shoal's first
        self._is_error_last = False
        self._exit_codes: list[int] = []  # of ranks
        self._death: Death | None = None  # if that came first
        self._has_launcher_complained = False
        self.has_shoal_spoken = False
        self.has_chat_begun = False
        self._lacks_program = False
        self._is_status_drawn = False

    def add(self, line: str) -> None:
        if FALSE_ALARM.fullmatch(line):
            return
        if line.startswith(STATUS):
            self._draw(line[len(STATUS) :].rstrip("\n"))
        elif line.startswith("shoal: "):
            self._show(line)
            self.has_shoal_spoken = True
            self.has_chat_begun |= line.startswith(CHAT_HELP)
            if line.startswith("shoal: error: ") and not self._error:
                self._error, self._is_error_last = line, True
            self.has_said_farewell |= bool(FAREWELL.match(line))
        elif self._block is not None:
            self._block.append(line)
            if RULE.fullmatch(line):
                self._end_block()
        elif RULE.fullmatch(line):
            self._block = [line]
        else:
            self._digest(line, is_launchers=line.startswith(("srun: error", "slurmstepd: error")))

    def _draw(self, status: str) -> None:
        if (status or self._is_status_drawn) and sys.stderr.isatty():
            print(f"\r{status}\x1b[K", end="", file=sys.stderr, flush=True)
        self._is_status_drawn = bool(status)

    def _show(self, text: str) -> None:
        self._draw("")
        self._is_error_last = False
        sys.stderr.buffer.write(text.encode(errors="surrogateescape"))
        sys.stderr.buffer.flush()

    def _end_block(self) -> None:
        text, self._block = "".join(self._block or []), None
        self._digest(text, is_launchers=True)

    def _note_death(self, who: str, number: int) -> None:
        if not self._death and not self._exit_codes:
            self._death = Death(who, number)

    def _digest(self, text: str, is_launchers: bool) -> None:
        killed, exited, tasks = (
            MPIRUN_KILLED.search(text),
            MPIRUN_EXITED.search(text),
            SRUN_TASKS.fullmatch(text),
        )
        if killed:
            self._note_death(f"rank {killed[1]} on {killed[2]}", int(killed[3]))
        elif exited:
            self._exit_codes.append(int(exited[1]))
        elif tasks and tasks[3]:
            self._exit_codes.append(int(tasks[3]))
        elif tasks:
            noun = "rank" if tasks[2].isdigit() else "ranks"
            self._note_death(
                f"{noun} {tasks[2]} on {tasks[1]}", SIGNALS_BY_TEXT.get(tasks[4], signal.SIGKILL)
            )
        elif not ROUTINE.search(text):
            self._has_launcher_complained |= is_launchers
            self._lacks_program |= is_launchers and bool(NO_PROGRAM.search(text))
            self._show(text)

    def has_crashed_at_start(self) -> bool:
        return self._death is not None and self._death.signal == signal.SIGSEGV and not self.has_shoal_spoken

    def conclude(self, launcher: str, status: int) -> tuple[int, str]:
        """Shoal's exit code for the launcher's, and what is left to say."""
        self._draw("")
        if self._block:
            self._end_block()
        if self._error and not self._is_error_last:
            self._show(self._error)
        if self.has_said_farewell:
            return STOPPED_EARLY, ""
        if self._lacks_program:
            return BAD_INPUT, "every node needs the program at the same path; see --shoal"
        # srun's own status is that of the ranks that it killed in response.
        for code in self._exit_codes:
            if code in (BAD_INPUT, INTERNAL_ERROR, STOPPED_EARLY) and (self._error or not self._death):
                return code, ""
        if self._death:
            return explain(self._death)
        if self._exit_codes[:1] == [1] and self.has_shoal_spoken:
            return 1, ""
        if status in (0, BAD_INPUT, INTERNAL_ERROR, STOPPED_EARLY) or (
            status == 1 and not self._has_launcher_complained
        ):
            return status, ""
        if 128 < status < 128 + signal.NSIG and not self._has_launcher_complained:
            return explain(Death("a rank", status - 128))
        return STOPPED_EARLY, f"{launcher} failed with status {status}"


def explain(death: Death) -> tuple[int, str]:
    text = f"{death.who} ended on signal {death.signal} ({signal.strsignal(death.signal)})"
    if death.signal in CRASHES:
        return INTERNAL_ERROR, text + ", which is a fault in Shoal or a library"
    return STOPPED_EARLY, text + HINTS.get(death.signal, "")
