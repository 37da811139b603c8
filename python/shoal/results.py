"""The items of a finished run."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from .errors import InputError

PREDICTIONS = "predictions.jsonl"


def load_results(folder: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """A dict for each item, ready for `pandas.DataFrame`, with the keys of `usage` at its top.

    It takes the output folder of `shoal eval`, or the output file of `shoal generate`. The items of a suite
    also have `task`.
    """
    path = Path(folder).expanduser()
    if not path.is_dir():
        return read_lines(path)
    runs = [path] if is_run(path) else sorted(filter(is_run, path.iterdir()))
    if not runs:
        raise InputError(f"{path}: holds no results of `shoal eval`")
    items = []
    for run in runs:
        if not (run / PREDICTIONS).exists():
            raise InputError(f"{run}: has not finished; resume it with the command that started it")
        for item in read_lines(run / PREDICTIONS):
            items.append(item if run == path else with_keys(item, {"task": run.name}))
    return items


def is_run(folder: Path) -> bool:
    return (folder / PREDICTIONS).exists() or (folder / "journal.jsonl").exists()


def with_keys(item: dict[str, Any], keys: dict[str, Any]) -> dict[str, Any]:
    """As in a result line, the user's data of the same name gets a prefix."""
    return {**{f"input_{key}" if key in keys else key: value for key, value in item.items()}, **keys}


def read_lines(path: Path) -> list[dict[str, Any]]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from None
    items = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            item = json.loads(line)
        except ValueError as error:
            raise InputError(f"{path} line {number}: not valid JSON: {error}") from None
        if not isinstance(item, dict):
            raise InputError(f"{path} line {number}: is no result")
        items.append(with_keys(item, item.pop("usage", {})))
    return items
