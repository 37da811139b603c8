"""What the launcher asks of the `shoal` program before any rank starts."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlparse

from .messages import BAD_INPUT, UsageError, say

ROOT = Path(__file__).resolve().parents[3]  # the checkout or PREFIX/share/shoal, unless pip has copied this
HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+", re.ASCII)
# What is left of an enclosing srun would pass for the launcher of every program.
STEP_VARIABLES = ("PMIX_", "PMI_", "SLURM_CPU_BIND", "SLURM_STEP_NUM_TASKS")


def outer_environment() -> dict[str, str]:
    kept = ("PMIX_MCA_", "PMIX_PREFIX")
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(kept) or not name.startswith(STEP_VARIABLES)
    }


def own_programs() -> list[Path]:
    """Where the program would be that belongs to this copy of the package."""
    if (ROOT / "CMakeLists.txt").exists():
        return [ROOT / "build/bin/shoal"]
    if ROOT.parent.name == "share":
        return [ROOT.parents[1] / "bin/shoal"]
    # pip notes which checkout it has installed from.
    notes = Path(__file__).parents[2].glob("shoal-*.dist-info/direct_url.json")
    sources = [urlparse(json.loads(note.read_bytes())["url"]) for note in notes]
    checkouts = [Path(unquote(source.path)) for source in sources if source.scheme == "file"]
    return [Path(sys.prefix, "bin/shoal"), *(checkout / "build/bin/shoal" for checkout in checkouts)]


def find_program(chosen: str | None) -> str:
    """An absolute path, since other nodes have another PATH."""
    for candidate in [chosen] if chosen else [*map(str, own_programs()), "shoal"]:
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    if chosen:
        raise UsageError(f"--shoal {chosen}: no such program")
    raise UsageError(
        "there is no `shoal` program; install Shoal's .deb, or run scripts/build.sh in a checkout and "
        "set SHOAL_PROGRAM to its build/bin/shoal"
    )


def find_script(name: str, program: str) -> str:
    if (ROOT / "launcher/shoal-run").exists():
        return str(ROOT / "scripts" / name)
    return str(Path(program).resolve().parents[1] / "share/shoal/scripts" / name)


class Invocation:
    """A command line of `shoal`, checked by `shoal` itself."""

    def __init__(self, program: str, words: list[str]) -> None:
        self.program = program
        self.words = words
        self.complaint = ""  # about bad usage
        self.help = ""
        self.settings: dict[str, list[str]] = {}  # those of --config too
        done = self._ask(words[0], "--show-settings", *words[1:])
        # Any other failure may be this node's alone, which need not run a rank.
        if done.returncode == BAD_INPUT:
            self.complaint = done.stderr
        elif done.returncode == 0 and done.stdout.startswith("{"):
            self.settings = json.loads(done.stdout)
        elif done.returncode == 0 and {"-h", "--help"} & set(words):
            self.help = done.stdout

    def _ask(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.program, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=outer_environment(),
        )

    def setting(self, flag: str) -> str | None:
        return self.settings[flag][-1] if flag in self.settings else None

    def implied_ranks(self) -> int | None:
        """What the layout flags or a pre-split checkpoint ask for."""
        tp, pp, dp = (int(self.setting(flag) or 0) for flag in ("tp", "pp", "dp"))
        model = self.setting("model")
        if model and Path(model, "shoal-split.json").exists():
            split = json.loads(self._ask("inspect", "--json", f"--model={model}").stdout or "{}").get(
                "pre_split"
            )
            if split:
                tp, pp = split["tp"], split["pp"]
        return (tp or 1) * (pp or 1) * (dp or 1) if tp or pp or dp else None

    def _is_cached(self, name: str, revision: list[str], needs_weights: bool) -> bool:
        companions = [f"--{flag}={self.setting(flag)}" for flag in ("base-vlm", "dino") if self.setting(flag)]
        done = self._ask("inspect", "--json", f"--model={name}", *revision, *companions)
        if not done.stdout:  # either absent, or there and of no use
            return "Hugging Face cache" not in done.stderr and "no config.json" not in done.stderr
        shards = json.loads(done.stdout)["shards"]
        return not needs_weights or (bool(shards) and all("problem" not in shard for shard in shards))

    def download_models(self) -> None:
        """Once, here, so that ranks neither race for the cache nor need the internet."""
        reads_weights = self.words[0] not in ("plan", "synth")
        # A policy cannot be examined without the first two.
        wanted = {"base-vlm": False, "dino": True, "model": reads_weights, "tokenizer": False}
        wanted["draft-model"] = reads_weights
        for flag, needs_weights in wanted.items():
            name = self.setting(flag)
            chosen = self.setting("revision") if flag == "model" else None
            revision = ["--revision", chosen] if chosen else []
            if (
                not name
                or not HUB_NAME.fullmatch(name)
                or os.path.exists(name)
                or self._is_cached(name, revision, needs_weights)
            ):
                continue
            say(f"downloading {name}")
            fetch = [find_script("fetch-model.sh", self.program), name, *revision]
            fetch += [] if needs_weights else ["--no-weights"]
            if subprocess.run(fetch, stdin=subprocess.DEVNULL).returncode != 0:
                raise UsageError(
                    f"{name} is no folder and cannot be downloaded; on a login node, try: hf download {name}"
                )
