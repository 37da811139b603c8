"""Passes on what is typed, because mpirun does not read a terminal from a session of its own."""

from __future__ import annotations

import contextlib
import os
import threading
from typing import IO

INTERRUPT = b"\x03"


class KeyboardRelay:
    def __init__(self, sink: IO[bytes]) -> None:
        self._sink = sink
        threading.Thread(target=self._copy, daemon=True).start()

    def _copy(self) -> None:
        with contextlib.suppress(OSError), self._sink:
            while typed := os.read(0, 1 << 16):
                self._sink.write(typed)
                self._sink.flush()

    def interrupt(self) -> None:
        """Ctrl-C stops an answer of `shoal chat`, and not the job."""
        with contextlib.suppress(OSError, ValueError):
            os.write(self._sink.fileno(), INTERRUPT)
