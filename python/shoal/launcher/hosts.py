"""Lists of hosts, as `--hosts` and hostfiles give them."""

from __future__ import annotations

import os
import re
import shlex
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .messages import UsageError

HOST = re.compile(
    r"(?P<name>\w[\w.@-]*)(?:(?::|\s+slots\s*=\s*|\s+)(?P<slots>[1-9]\d*))?(?:\s+max.slots\s*=\s*\d+)?",
    re.ASCII,
)


@dataclass
class Host:
    name: str
    slots: int | None  # ranks, if the user said


def parse(entries: list[tuple[str, str]]) -> list[Host]:
    """Entries are pairs of a place, for messages, and a text. A name that is repeated adds slots."""
    hosts: dict[str, Host] = {}
    for place, text in entries:
        match = HOST.fullmatch(text)
        if not match:
            raise UsageError(f"{place}: {text!r} is none of NAME, NAME:4 and NAME slots=4")
        name, slots = match["name"], int(match["slots"]) if match["slots"] else None
        if name in hosts:
            slots = (hosts[name].slots or 1) + (slots or 1)
        hosts[name] = Host(name, slots)
    return list(hosts.values())


def from_list(text: str) -> list[Host]:
    return parse([("--hosts", entry.strip()) for entry in text.split(",")])


def from_file(path: str) -> list[Host]:
    try:
        data = Path(path).read_bytes()
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    except OSError as error:
        raise UsageError(f"{path}: cannot read: {error.strerror}") from error
    lines = [
        (f"{path}:{number}", line.split("#")[0].strip()) for number, line in enumerate(text.splitlines(), 1)
    ]
    hosts = parse([(place, line) for place, line in lines if line])
    if not hosts:
        raise UsageError(f"{path}: names no host")
    return hosts


def find_unreachable(names: list[str]) -> list[str]:
    """Those on which mpirun's ssh cannot run a command within a few seconds."""
    agent = shlex.split(os.environ.get("OMPI_MCA_plm_rsh_agent", "ssh").split(":")[0])

    def answers(name: str) -> bool:
        if name in ("localhost", socket.gethostname(), socket.gethostname().split(".")[0]):
            return True
        quiet = subprocess.DEVNULL
        try:
            done = subprocess.run(
                [*agent, name, "true"],
                stdin=quiet,
                stdout=quiet,
                stderr=quiet,
                timeout=5,
                start_new_session=True,
            )
        except (OSError, subprocess.TimeoutExpired):
            return False
        return done.returncode == 0

    with ThreadPoolExecutor(64) as pool:
        return [name for name, has_answered in zip(names, pool.map(answers, names)) if not has_answered]


def total_slots(hosts: list[Host]) -> int | None:
    """None unless some host has a count."""
    return sum(host.slots or 1 for host in hosts) if any(host.slots for host in hosts) else None


def deal(hosts: list[Host], ranks: int) -> dict[str, int]:
    """Each host's ranks: slots are filled in order, and the rest is spread evenly."""
    counts = {}
    for host in hosts:
        counts[host.name] = min(host.slots or 1, ranks)
        ranks -= counts[host.name]
    open_hosts = [host for host in hosts if not host.slots] or hosts
    for turn in range(ranks):
        counts[open_hosts[turn % len(open_hosts)].name] += 1
    return {name: count for name, count in counts.items() if count}
