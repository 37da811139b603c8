"""Passes on a job's standard output, because mpirun and srun exit with 0 when they cannot write it."""

from __future__ import annotations

import os
import select
import sys
import threading
from typing import IO

POLL_SECONDS = 0.2


class OutputRelay:
    """Copies on a thread of its own, so that a slow reader delays neither the log nor a signal."""

    def __init__(self, source: IO[bytes]) -> None:
        self.failure: OSError | None = None
        self._source = source
        self._has_job_ended = False
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def _copy(self) -> None:
        # An ssh may hold the pipe open for longer than the job runs.
        while True:
            was_ended = self._has_job_ended
            if select.select([self._source], [], [], 0 if was_ended else POLL_SECONDS)[0]:
                chunk = os.read(self._source.fileno(), 1 << 16)
                if not chunk:
                    return
                self._write(chunk)
            elif was_ended:
                return

    def _write(self, chunk: bytes) -> None:
        """After a failure the rest is dropped, so that the launcher never blocks."""
        try:
            while chunk and not self.failure:
                select.select([], [sys.stdout], [])  # the descriptor may be non-blocking
                chunk = chunk[os.write(sys.stdout.fileno(), chunk) :]
        except OSError as error:
            self.failure = error

    def has_finished(self) -> bool:
        """To be asked once the job has ended. It waits a moment."""
        self._has_job_ended = True
        self._thread.join(POLL_SECONDS)
        return not self._thread.is_alive()
