"""Keeps requests until they are answered, and sends them along the next route when one fails."""

from __future__ import annotations

import ssl
import time
import warnings
from dataclasses import dataclass
from typing import Any

from kiln._connection import (
    HELLO_ID,
    PRIVATE,
    SHARED,
    Connection,
    Credentials,
    Refused,
    pack_request,
)
from kiln.messages import (
    MAX_REQUEST_BYTES,
    CompileError,
    FallbackWarning,
    KilnError,
    Unavailable,
    error_from_reply,
)

# A per-user server that is stopping has a successor moments later.
_SHARED_ATTEMPTS = 4
_RETURN_AFTER_SECONDS = 30
# These change or page through one server's state, so they go to the first server or fail.
_BOUND_METHODS = frozenset({"rm", "gc", "verify", "import", "stop", "ls", "export"})


@dataclass(frozen=True)
class Settings:
    servers: tuple[str, ...]
    credentials: Credentials
    timeout: float
    strict: bool


def _is_refusal(error: OSError) -> bool:
    return isinstance(error, Refused | ssl.SSLError) and not isinstance(error, ssl.SSLEOFError)


class Session:
    """For one thread at a time."""

    def __init__(self, settings: Settings, may_fall_back: bool):
        self._settings = settings
        self._may_fall_back = may_fall_back and not settings.strict
        self._connection: Connection | None = None
        self._pending: dict[int, bytes] = {}
        self._last_id = HELLO_ID
        self._is_bound = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.close()
        self._routes = list(self._settings.servers or [SHARED]) + [PRIVATE] * self._may_fall_back
        self._failures: list[str] = []
        self._failed_at = 0.0
        self._attempts = 0

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def send(self, method: str, params: dict[str, Any]) -> int:
        frame = pack_request(self._last_id + 1, method, params)
        if len(frame) > MAX_REQUEST_BYTES:
            raise CompileError("limit", "the request is larger than the limit of 64 MiB: split it")
        is_due = self._failures and time.monotonic() - self._failed_at > _RETURN_AFTER_SECONDS
        is_inherited = self._connection and self._connection.is_inherited
        self._is_bound = method in _BOUND_METHODS or method.startswith("fleet_")
        must_return = self._is_bound and self._failures
        if not self._pending and (is_due or is_inherited or must_return or not self._routes):
            self._start_afresh()
        self._last_id += 1
        self._pending[self._last_id] = frame
        if self._connection:
            self._connection.send(frame)
        return self._last_id

    def receive(self) -> tuple[int, dict[str, Any] | KilnError]:
        """The next answer to a request, of which there must be one."""
        while self._routes:
            try:
                if answer := self._receive_one():
                    return answer
            except OSError as error:
                self._leave_route(error)
        request_id = next(iter(self._pending))
        del self._pending[request_id]
        return request_id, Unavailable("unavailable", "; ".join(self._failures))

    def _connect(self) -> Connection:
        if not self._connection:
            self._attempts += 1
            settings = self._settings
            self._connection = Connection(self._routes[0], settings.credentials, settings.timeout)
            for frame in self._pending.values():
                self._connection.send(frame)
        return self._connection

    def _receive_one(self) -> tuple[int, dict[str, Any] | KilnError] | None:
        connection = self._connect()
        request_id, error, result = connection.receive()
        failure = error_from_reply(error) if error else None
        if failure:
            self._check_for_reason_to_leave(request_id, failure)
        if request_id == HELLO_ID:
            return None
        if self._pending.pop(request_id, None) is None:
            raise ConnectionError("it answered a request that was not made")
        connection.has_answered = True
        self._attempts = 0
        return request_id, failure or result

    def _check_for_reason_to_leave(self, request_id: int, error: KilnError) -> None:
        """Raises when an error is about this server, and another may do better."""
        is_about_connection = request_id <= HELLO_ID
        others = [] if self._is_bound else self._routes[1:]
        if error.code in ("unauthenticated", "forbidden"):
            if is_about_connection or others not in ([], [PRIVATE]):
                raise Refused(error.message)
        elif error.code == "shutting_down":
            if request_id != HELLO_ID:
                raise ConnectionResetError(error.message)
        elif error.code in ("no_assembler", "unknown_toolchain"):
            if others and self._routes[0] != SHARED:
                raise OSError(error.message)
        elif is_about_connection or (others and error.code in ("busy", "out_of_memory")):
            raise OSError(error.message)

    def _leave_route(self, error: OSError) -> None:
        route, connection = self._routes[0], self._connection
        self.close()
        # A connection that was doing its job may only have been closed as idle, or by a restart.
        if connection and isinstance(error, ConnectionError) and not _is_refusal(error):
            if self._attempts < _SHARED_ATTEMPTS if route == SHARED else connection.has_answered:
                return
        self._failures.append(f"{route}: {error.strerror or error}")
        self._failed_at = time.monotonic()
        self._attempts = 0
        self._routes = [] if self._is_bound else self._routes[1:]
        if _is_refusal(error) and PRIVATE in self._routes:
            self._routes.remove(PRIVATE)
        if self._routes:
            route = self._routes[0]
            step = "compiling locally, without the cache" if route == PRIVATE else f"trying {route}"
            warnings.warn(f"{self._failures[-1]}; {step}", FallbackWarning, stacklevel=4)
