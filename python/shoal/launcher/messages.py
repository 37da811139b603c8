"""What the launcher says, and Shoal's exit codes."""

import sys

BAD_INPUT = 2
INTERNAL_ERROR = 70
STOPPED_EARLY = 75


class UsageError(Exception):
    """Something the user can fix."""


def say(text: str) -> None:
    print(f"shoal-run: {text}", file=sys.stderr, flush=True)
