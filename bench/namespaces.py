"""Several hosts on this machine, in network namespaces that reach nothing but each other. It takes root."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

# Stands in for ssh, which also passes on none of the caller's variables.
ENTER = """#!/bin/sh
node=$1
shift
exec env -i PATH="$PATH" HOME="$HOME" SHOAL_TEST_MARK="$SHOAL_TEST_MARK" ASAN_OPTIONS="$ASAN_OPTIONS" \\
  {on_node} sh -c "$*"
"""
# `local` is one path with each node's own files behind it.
SET_UP = """hostname "$1" && mount --bind "$0/hosts" /etc/hosts && mount --bind "$0/$1" "$0/local" &&
shift && exec "$@"
"""


class NoNamespacesError(Exception):
    pass


def ip(*words: str, check: bool = True) -> str:
    return subprocess.run(["ip", *words], check=check, capture_output=True, text=True).stdout


class Namespaces:
    """node1, node2 and so on, on one bridge. `folder` is empty."""

    def __init__(self, folder: Path, count: int) -> None:
        self.folder = folder
        self.names = [f"node{number}" for number in range(1, count + 1)]
        self.local = folder / "local"
        self.prefix = f"shoal-{os.getpid()}-"
        self.hub = self.prefix + "hub"
        self.enter = folder / "enter"
        # Open MPI may use the namespaces' whole network, unlike this machine's.
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("OMPI_", "NCCL_"))
        }
        self.environment |= {
            "OMPI_MCA_plm_rsh_agent": str(self.enter),
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,vader,tcp",
        }

    def __enter__(self) -> Self:
        self.local.mkdir()
        addresses = [f"10.77.0.{number} {name}\n" for number, name in enumerate(self.names, 1)]
        (self.folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(addresses))
        self.enter.write_text(ENTER.format(on_node=shlex.join(self.on("NODE")).replace("NODE", "$node")))
        self.enter.chmod(0o755)
        try:
            self._build()
        except (OSError, subprocess.CalledProcessError) as error:
            with contextlib.suppress(OSError):
                self.__exit__()
            raise NoNamespacesError(f"no network namespaces: {getattr(error, 'stderr', error)}") from error
        return self

    def _build(self) -> None:
        ip("netns", "add", self.hub)
        ip("-n", self.hub, "link", "add", "bridge0", "up", "type", "bridge")
        for number, name in enumerate(self.names, 1):
            space = self.prefix + name
            (self.folder / name).mkdir()
            ip("netns", "add", space)
            ip("-n", self.hub, "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", space)
            ip("-n", self.hub, "link", "set", name, "master", "bridge0", "up")
            ip("-n", space, "address", "add", f"10.77.0.{number}/24", "dev", "eth0")
            ip("-n", space, "link", "set", "eth0", "up")
            ip("-n", space, "link", "set", "lo", "up")
        subprocess.run([*self.on("node1"), "true"], check=True, capture_output=True, text=True)

    def __exit__(self, *_: object) -> None:
        for space in [*(self.prefix + name for name in self.names), self.hub]:
            for pid in ip("netns", "pids", space, check=False).split():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            ip("netns", "delete", space, check=False)

    def on(self, name: str) -> list[str]:
        """To put before a command, whose words then pass unchanged."""
        enter = ["ip", "netns", "exec", self.prefix + name, "unshare", "--uts"]
        return [*enter, "sh", "-c", SET_UP, str(self.folder), name]

    @contextlib.contextmanager
    def slowed(self, name: str, rate: str, burst: str = "32kb") -> Iterator[None]:
        """What the node sends, beyond a `burst` after each pause. Both are as `tc` writes them."""
        queue = ["tc", "-n", self.prefix + name, "qdisc"]
        shape = ["tbf", "rate", rate, "burst", burst, "latency", "50ms"]
        subprocess.run([*queue, "add", "dev", "eth0", "root", *shape], check=True)
        try:
            yield
        finally:
            subprocess.run([*queue, "delete", "dev", "eth0", "root"], check=True)


@contextlib.contextmanager
def shaped(count: int, rate: str) -> Iterator[Namespaces]:
    """Hosts whose links all have this rate. The burst is a few packets, to hide no activation's cost."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Namespaces(Path(folder), count) as hosts,
        contextlib.ExitStack() as stack,
    ):
        for name in hosts.names:
            stack.enter_context(hosts.slowed(name, rate, burst="5kb"))
        yield hosts
