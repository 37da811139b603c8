"""Requests to rank 0. Each has a connection of its own, whose closing cancels it."""

from __future__ import annotations

import contextlib
import http.client
import json
import socket
import threading
from collections.abc import Iterator
from typing import Any

from .errors import InputError, JobError
from .ranks import Ranks

CONNECT_SECONDS = 30


def as_plain_value(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's
        return value.tolist()
    raise InputError(f"a request cannot hold a {type(value).__name__}")


def message_in(answer: dict[str, Any]) -> str:
    return str(answer["error"]["message"]).replace("the request: ", "", 1)


class Client:
    """For the requests of one call, from any number of threads."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._is_cancelled = False

    def ask(self, route: str, body: dict[str, Any] | None = None) -> Any:
        with self._open(route, body) as response:
            return json.load(response)

    def stream(self, route: str, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        with self._open(route, {**body, "stream": True}) as response:
            for line in response:
                data = line.partition(b"data: ")[2].strip()
                if data == b"[DONE]":
                    return
                if data and "error" in (event := json.loads(data)):
                    raise JobError(message_in(event))
                if data:
                    yield event
            raise ConnectionResetError("the stream was cut short")

    def cancel(self) -> None:
        """Ends all open requests, and any later ones."""
        with self._lock:
            self._is_cancelled = True
            for connection in self._sockets:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def _open(self, route: str, body: dict[str, Any] | None) -> Iterator[http.client.HTTPResponse]:
        text = None if body is None else json.dumps(body, default=as_plain_value).encode()
        try:
            with self._connect() as connection:
                headers = {"Authorization": f"Bearer {self._ranks.key}"}
                connection.request("POST" if text else "GET", route, text, headers)
                with connection.getresponse() as response:
                    if response.status != http.client.OK:
                        raise (InputError if response.status < 500 else JobError)(
                            message_in(json.load(response))
                        )
                    yield response
        except (OSError, http.client.HTTPException) as error:
            raise (
                JobError("cancelled") if self._is_cancelled else self._ranks.explain_end(str(error))
            ) from None

    @contextlib.contextmanager
    def _connect(self) -> Iterator[http.client.HTTPConnection]:
        with contextlib.closing(
            http.client.HTTPConnection(self._ranks.address, timeout=CONNECT_SECONDS)
        ) as connection:
            connection.connect()
            own = connection.sock
            own.settimeout(None)
            with self._lock:
                if self._is_cancelled:
                    raise ConnectionAbortedError
                self._sockets.add(own)
            try:
                yield connection
            finally:
                with self._lock:
                    self._sockets.remove(own)
