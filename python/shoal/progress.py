"""A line on standard error that counts a call's prompts."""

from __future__ import annotations

import sys
import time
from datetime import timedelta

REDRAW_SECONDS = 0.2
LOG_SECONDS = 30  # in a file, where a line cannot be redrawn


class Progress:
    def __init__(self, total: int, is_shown: bool) -> None:
        self._total = total
        self._is_shown = is_shown
        self._can_redraw = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._start = self._drawn_at = time.monotonic()
        self._done = self._tokens = self._width = 0
        if self._can_redraw:
            self._draw("")

    def add(self, tokens: int) -> None:
        self._done += 1
        self._tokens += tokens
        if time.monotonic() - self._drawn_at > (REDRAW_SECONDS if self._can_redraw else LOG_SECONDS):
            self._draw("" if self._can_redraw else "\n")

    def finish(self) -> None:
        self._draw("\n")

    def _draw(self, end: str) -> None:
        self._drawn_at = time.monotonic()
        seconds = self._drawn_at - self._start
        text = f"shoal: {self._done} of {self._total} prompts in {timedelta(seconds=round(seconds))}"
        if self._done:
            text += f", {self._tokens / seconds:.1f} tok/s"
        if 0 < self._done < self._total:
            text += f", {timedelta(seconds=round(seconds * (self._total / self._done - 1)))} left"
        if self._can_redraw:
            text, self._width = "\r" + text.ljust(self._width), len(text)
        if self._is_shown:
            print(text, end=end, file=sys.stderr, flush=True)
