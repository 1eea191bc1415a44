"""The client that users call."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import os
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from kiln._connection import Credentials, split_address
from kiln._session import Session, Settings
from kiln.messages import KilnError, Request, Result, Source, result_from_reply

# Enough to fill any server's workers, without reading a large batch into memory at once.
_WINDOW = 256

FileName = str | os.PathLike[str]
Outcomes = Generator[tuple[Request, Result | KilnError], None, None]


def _setting(given: FileName | None, variable: str) -> str | None:
    return os.fspath(given) if given else os.environ.get(variable) or None


def _timeout_from_environment() -> float:
    text = os.environ.get("KILN_TIMEOUT") or "5s"
    match = re.fullmatch(r"(\d*\.?\d+)(ms|s|m|h|)", text)
    if not match or not float(match[1]):
        raise ValueError(f"KILN_TIMEOUT is {text!r}: write a duration such as 500ms or 10s")
    return float(match[1]) * {"ms": 0.001, "m": 60, "h": 3600}.get(match[2], 1)


def _read_token(path: str) -> str:
    """The file's one word, without its quotes or any comments."""
    text = Path(path).expanduser().read_text("utf-8-sig", errors="replace")
    words = re.findall(r"""#.*|"([^"\n]*)"|'([^'\n]*)'|(\S+)""", text)
    tokens = [token for groups in words if (token := "".join(groups))]
    if len(tokens) != 1:
        raise ValueError(f"{path} must be UTF-8 text with one token, and only comments besides")
    return tokens[0]


def _find_token(token: str | None, token_file: FileName | None) -> str | None:
    token = token or (None if token_file else _setting(None, "KILN_TOKEN"))
    path = _setting(token_file, "KILN_TOKEN_FILE")
    return token or (_read_token(path) if path else None)


class Client:
    """Safe to share between threads, and to use after fork.

    An argument left as None takes its value from the environment, as for the `kiln` command:
    KILN_SERVER, KILN_TOKEN, KILN_TOKEN_FILE, KILN_CA_FILE, KILN_CLIENT_CERT, KILN_CLIENT_KEY,
    KILN_TIMEOUT and KILN_STRICT. `timeout` is the seconds for which a server may show no sign of
    life; it does not limit a compile.
    """

    def __init__(
        self,
        servers: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        token_file: FileName | None = None,
        ca_file: FileName | None = None,
        client_cert: FileName | None = None,
        client_key: FileName | None = None,
        timeout: float | None = None,
        strict: bool | None = None,
    ):
        servers = servers or os.environ.get("KILN_SERVER", "")
        if isinstance(servers, str):
            servers = [address.strip() for address in servers.split(",") if address]
        for address in servers:
            split_address(address)
        if strict is None:
            strict = os.environ.get("KILN_STRICT", "") not in ("", "0", "false", "no", "off")
        credentials = Credentials(
            _find_token(token, token_file) if servers else None,
            _setting(ca_file, "KILN_CA_FILE"),
            _setting(client_cert, "KILN_CLIENT_CERT"),
            _setting(client_key, "KILN_CLIENT_KEY"),
        )
        timeout = timeout or _timeout_from_environment()
        self._settings = Settings(tuple(servers), credentials, timeout, strict)
        # By whether they may fall back: only a compile makes sense on a private server.
        self._idle: dict[bool, list[Session]] = {False: [], True: []}

    @property
    def strict(self) -> bool:
        return self._settings.strict

    @contextlib.contextmanager
    def _session(self, may_fall_back: bool) -> Iterator[Session]:
        try:
            session = self._idle[may_fall_back].pop()
        except IndexError:
            session = Session(self._settings, may_fall_back)
        try:
            yield session
        except BaseException:
            session.close()  # The server cancels what this connection had asked for.
            raise
        self._idle[may_fall_back].append(session)

    def call(self, method: str, /, **params: Any) -> dict[str, Any]:
        """Any method of the protocol."""
        with self._session(may_fall_back=method == "compile") as session:
            session.send(method, params)
            _, answer = session.receive()
        if isinstance(answer, KilnError):
            raise answer
        return answer

    def compile(self, source: Source | Request, /, **options: Any) -> Result:
        """Takes a Request, or a source and the other fields of one. Raises KilnError."""
        if isinstance(source, Request) and options:
            raise TypeError("a Request already holds its options")
        request = source if isinstance(source, Request) else Request(source, **options)
        return result_from_reply(self.call("compile", **request.to_params()))

    def compile_many(self, requests: Iterable[Request]) -> Outcomes:
        """Yields each request with its result or its error, as they finish.

        Closing the iterator, as leaving a `for` loop over it does, cancels the rest.
        """
        waiting = iter(requests)
        flying: dict[int, Request] = {}
        with self._session(may_fall_back=True) as session:
            while (batch := list(itertools.islice(waiting, _WINDOW - len(flying)))) or flying:
                for request in batch:
                    try:
                        flying[session.send("compile", request.to_params())] = request
                    except KilnError as error:
                        yield request, error
                if flying:
                    request_id, answer = session.receive()
                    outcome = answer if isinstance(answer, KilnError) else result_from_reply(answer)
                    yield flying.pop(request_id), outcome

    def stats(self) -> dict[str, Any]:
        return self.call("stats")

    def close(self) -> None:
        for sessions in self._idle.values():
            while sessions:
                sessions.pop().close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@functools.cache
def default_client() -> Client:
    """The client behind the functions below, set up from the environment on first use."""
    client = Client()
    atexit.register(client.close)
    return client


def compile(source: Source | Request, /, **options: Any) -> Result:
    return default_client().compile(source, **options)


def compile_many(requests: Iterable[Request]) -> Outcomes:
    return default_client().compile_many(requests)


def stats() -> dict[str, Any]:
    return default_client().stats()
