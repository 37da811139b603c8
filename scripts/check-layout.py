#!/usr/bin/env python3
"""Checks that src/ keeps its shape: ten folders, no include cycle, and no family's name outside its place."""

from __future__ import annotations

import argparse
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

MAX_FOLDERS = 10
NOT_FAMILIES = {"interface", "shared"}
# Terms that belong to one family, besides the names of the folders.
FAMILY_TERMS = {"dino", "otsl"}
# In these, not even a comment or a message names a family. Elsewhere one may, as an example.
STRICT_FOLDERS = ("apps/", "engine/", "layers/", "models/interface/")
# `--scoring molmo` names a paper, whose rules score any model. Many families have the rope_type llama3.
ALLOWED = {("apps/eval/task.cpp", "molmo"), ("layers/rotary.cpp", "llama")}

INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
COMMENT_OR_STRING = re.compile(r'//.*|(?<!#include )"(?:[^"\\\n]|\\.)*"')
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def cycle_in(graph: dict[str, set[str]]) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "an include cycle: " + " <- ".join(error.args[1])


def check_includes(sources: dict[str, str], order: list[str]) -> Iterator[str]:
    """A header and its source count as one module, and so does a folder."""
    modules: dict[str, set[str]] = {}
    folders: dict[str, set[str]] = {}
    for name, text in sources.items():
        for header in INCLUDE.findall(text):
            if header not in sources:
                continue
            user, used = Path(name), Path(header)
            if order.index(used.parts[0]) > order.index(user.parts[0]):
                yield f"{name}: includes {header}, but src/CMakeLists.txt lists that folder later"
            if used.with_suffix("") != user.with_suffix(""):
                modules.setdefault(str(user.with_suffix("")), set()).add(str(used.with_suffix("")))
            if used.parent != user.parent and not used.parent.is_relative_to(user.parent):
                folders.setdefault(str(user.parent), set()).add(str(used.parent))
    yield from cycle_in(modules)
    yield from cycle_in(folders)


def terms_in(line: str, terms: set[str]) -> set[str]:
    """Also where a name is cut into words, as in kCogVlm or cog_vlm."""
    words = [word.lower() for word in WORD.findall(line)]
    return {
        term
        for term in terms
        for index, word in enumerate(words)
        if term.startswith(word[: len(term)]) and "".join(words[index : index + 3]).startswith(term)
    }


def check_names(sources: dict[str, str], families: list[str]) -> Iterator[str]:
    terms = FAMILY_TERMS | {re.split(r"ocr|\d|_moe", family)[0].replace("_", "") for family in families}
    for name, text in sources.items():
        is_strict = name.startswith(STRICT_FOLDERS)
        if name.startswith("models/") and not is_strict:
            continue
        for number, line in enumerate(text.split("\n"), 1):
            for term in sorted(terms_in(line if is_strict else COMMENT_OR_STRING.sub("", line), terms)):
                if (name, term) not in ALLOWED:
                    yield f"{name}:{number}: names {term}, which belongs in its family's folder"


def check(source_folder: Path) -> Iterator[str]:
    files = sorted(path for path in source_folder.rglob("*") if path.suffix in (".h", ".cpp", ".cu", ".cuh"))
    sources = {str(path.relative_to(source_folder)): path.read_text(encoding="utf-8") for path in files}
    order = re.findall(r"add_subdirectory\((\w+)\)", (source_folder / "CMakeLists.txt").read_text())
    folders = sorted(path.name for path in source_folder.iterdir() if path.is_dir())
    if folders != sorted(order) or len(folders) > MAX_FOLDERS:
        yield f"src/ must hold just the folders that its CMakeLists.txt lists, and at most {MAX_FOLDERS}"
        return
    yield from check_includes(sources, order)
    subfolders = [path.name for path in (source_folder / "models").iterdir() if path.is_dir()]
    yield from check_names(sources, [name for name in subfolders if name not in NOT_FAMILIES])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Example: scripts/check-layout.py")
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).resolve().parents[1])
    problems = list(check(parser.parse_args().root / "src"))
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
