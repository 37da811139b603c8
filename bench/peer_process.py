"""A peer in a process of its own."""

import functools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from llama_peer import Peer


@functools.cache
def instance_of(engine: Callable[[], Peer]) -> Peer:
    return engine()


def call_here(engine: Callable[[], Peer], method: str, *arguments: object) -> Any:
    return getattr(instance_of(engine), method)(*arguments)


class PeerProcess:
    def __init__(self, engine: type[Peer]) -> None:
        self.engine = engine
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def call(self, method: str, *arguments: object) -> Any:
        """Calls a method of the peer, which adds less than a millisecond to its time."""
        return self.pool.submit(call_here, self.engine, method, *arguments).result()

    def close(self) -> None:
        self.pool.shutdown()
