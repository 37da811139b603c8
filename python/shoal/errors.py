"""What the package raises. The messages are those of the `shoal` program."""

from __future__ import annotations

from collections.abc import Sequence

from .outputs import RequestOutput


class ShoalError(Exception):
    outputs: Sequence[RequestOutput | None] = ()
    """Of a call with many prompts, the results so far, with None for each prompt that has none."""


class InputError(ShoalError, ValueError):
    """A model, a setting or a request that cannot be used."""


class JobError(ShoalError, RuntimeError):
    """The ranks have ended, or have failed at a request."""
