"""The job behind an LLM: `shoal serve` on a private port, started through the launcher."""

from __future__ import annotations

import contextlib
import json
import os
import re
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import InputError, JobError, ShoalError
from .launcher.messages import BAD_INPUT

# It runs this very copy of the package, whatever the folder and PYTHONPATH hold.
LAUNCH = (
    "import sys; sys.path.append(sys.argv.pop(1)); from shoal.launcher.main import main; sys.exit(main())"
)
ADDRESS = re.compile(r"shoal: (listening|ready) at \w+://(\S+)")
ERROR = re.compile(r"shoal(?:-run)?: error: (.*)")
STOP_SECONDS = 15  # the launcher kills what is left after far less

# Those of a server that strangers use would only be in the way of its owner.
LIMITS = {
    "max_body_size": "2GiB",
    "max_images": 1 << 20,
    "max_image_pixels": 1 << 32,
    "client_timeout": 10**6,
}


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    flags = []
    for name, given in settings.items():
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is not None:
                text = json.dumps(value) if isinstance(value, (bool, dict)) else value
                flags.append(f"--{name.replace('_', '-')}={text}")
    return flags


def is_rank_zero_here(launcher_settings: Mapping[str, Any]) -> bool:
    if launcher_settings.get("hosts") or launcher_settings.get("hostfile"):
        return False
    if "SLURM_JOB_ID" not in os.environ:
        return True
    return "SLURMD_NODENAME" in os.environ and os.environ.get("SLURM_JOB_NUM_NODES") == "1"


class Ranks:
    def __init__(self, launcher_settings: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        self.address = ""
        self.key = secrets.token_urlsafe()
        self._error = ""
        self._owner = os.getpid()
        self._is_closed = False
        self._has_started = threading.Event()  # or has failed to
        place = {"host": "127.0.0.1" if is_rank_zero_here(launcher_settings) else "0.0.0.0", "port": 0}
        command = [
            sys.executable,
            "-I",
            "-c",
            LAUNCH,
            str(Path(__file__).parents[1]),
            f"--end-with={self._owner}",
        ]
        command += [*as_flags(launcher_settings), "serve", *as_flags({**place, **LIMITS, **settings})]
        # In a session of its own, Ctrl-C does not reach it.
        self._launcher = subprocess.Popen(
            command,
            env={**os.environ, "SHOAL_API_KEY": self.key},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            encoding="utf-8",
            errors="replace",
        )
        self._log_thread = threading.Thread(target=self._follow_log, daemon=True)
        self._log_thread.start()

    def wait_until_ready(self) -> None:
        self._has_started.wait()
        if not self.address:
            raise self.explain_end()

    def _follow_log(self) -> None:
        """Through sys.stderr, so that a notebook shows it."""
        assert self._launcher.stdout
        with self._launcher.stdout as log:
            for line in log:
                if error := ERROR.match(line):
                    self._error = self._error or error[1]
                elif not (address := ADDRESS.match(line)):
                    with contextlib.suppress(OSError, ValueError):
                        sys.stderr.write(line)
                elif address[1] == "ready":
                    self.address = address[2]
                    self._has_started.set()
        self._has_started.set()

    def are_running(self) -> bool:
        return self._launcher.poll() is None

    def explain_end(self, symptom: str = "") -> ShoalError:
        """Why the ranks do not answer. The launcher needs a moment to learn that."""
        if self._is_closed:
            return JobError("this LLM is closed")
        try:
            status = self._launcher.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            return JobError(self._error or f"cannot reach rank 0 at {self.address}: {symptom}")
        self._log_thread.join(STOP_SECONDS)
        message = self._error or f"the ranks have ended with exit code {status}"
        return InputError(message) if status == BAD_INPUT else JobError(message)

    def close(self) -> None:
        # A forked process does not own them.
        if os.getpid() != self._owner:
            return
        self._is_closed = True
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                if self._launcher.poll() is None:
                    os.killpg(self._launcher.pid, number)  # a download may be running in its group
                self._launcher.wait(STOP_SECONDS)
