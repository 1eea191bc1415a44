"""What the server's tests share: an assembler that waits to be let go, and views of the process."""

import contextlib
import os
import re
import socket
import time
from pathlib import Path

import msgpack
import pytest
from support import RpcClient, RpcError, Server, sample_ptx, wait_until
from support.toolchains import EMPTY_CUBIN, MAKE_CUBIN, SELF_CONTAINED

GATED_PTXAS = """
[ "$1" = --version ] && echo 'release 13.0, V13.0.0' && exit
here=${0%/*}
while [ $# -gt 0 ]; do
    case $1 in
    -o) output=$2 ;;
    *.ptx) input=$1 ;;
    esac
    shift
done
name=$(sed -n 's/.*entry \\([a-z0-9_]*\\).*/\\1/p' "$input")
echo "$name $$" >> "$here/started"
until [ -e "$here/all.go" ] || [ -e "$here/$name.go" ] || [ ! -e "$0" ]; do sleep 0.02; done
"""


class Gate:
    """A stand-in ptxas whose cubin holds its input. A run ends once the test opens its gate."""

    def __init__(self, folder: Path):
        self.folder = folder / "gate"
        self.folder.mkdir()
        self.path = self.folder / "ptxas"
        self.path.write_text(f"#!/bin/sh\n{SELF_CONTAINED}{GATED_PTXAS}{MAKE_CUBIN}\n")
        self.path.chmod(0o755)

    def _runs(self) -> list[list[str]]:
        log = self.folder / "started"
        return [line.split() for line in log.read_text().splitlines()] if log.exists() else []

    @property
    def started(self) -> list[str]:
        return [name for name, _ in self._runs()]

    def wait_for(self, count: int) -> None:
        wait_until(lambda: len(self.started) >= count, f"{count} assemblies to start")

    def wait_for_kill(self, name: str) -> None:
        pid = dict(self._runs())[name]
        wait_until(lambda: not is_alive(pid), f"the assembler of {name} to be killed")

    def open(self, name: str = "all") -> None:
        (self.folder / f"{name}.go").touch()


def is_alive(pid: object) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def slow(kernel: str, /, **more: object) -> dict[str, object]:
    """The parameters of a compile that waits at the gate."""
    return {"source": sample_ptx(kernel), "emit": "cubin", "assembler": "ptxas", **more}


def gated_cubin(kernel: str) -> bytes:
    return EMPTY_CUBIN + sample_ptx(kernel).encode()


def padded_ptx(size: int, name: str = "store") -> bytes:
    return sample_ptx(name).encode().ljust(size)


def frame(request_id: int, method: str, /, **params: object) -> bytes:
    return msgpack.packb([0, request_id, method, [params]])


@contextlib.contextmanager
def fails_with(code: str, text: str = ""):
    with pytest.raises(RpcError) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    assert text in caught.value.message


def listening(server: Server, scheme: str) -> str:
    """The address that the server chose for port 0."""
    return re.findall(rf'address"?[=:] ?"?({scheme}:[^\s"]+)', server.log)[-1]


def wait_for_stat(server: Server, name: str, value: int) -> None:
    with server.connect() as client:
        wait_until(lambda: client.call("stats")[name] == value, f"{name} to be {value}")


def is_closed(client: RpcClient) -> bool:
    """Waits for the server's next bytes, and says whether they are the end of the stream."""
    try:
        return client.socket.recv(1) == b""
    except ConnectionError:
        return True


def send_until_blocked(stream: socket.socket, request: bytes, limit: int) -> int:
    """Repeats a request until the server stops reading, and returns how many were sent whole."""
    data, sent, timeout = request * 64, 0, stream.gettimeout()
    stream.settimeout(1)
    with contextlib.suppress(TimeoutError):
        while sent < limit * len(request):
            sent += stream.send(data[sent % len(request) :])
    stream.settimeout(timeout)
    return sent // len(request)


def open_files(server: Server) -> int:
    return len(os.listdir(f"/proc/{server.pid}/fd"))


def busy_fraction(server: Server, seconds: float = 0.5) -> float:
    """How much of a processor the server uses while the test does nothing."""

    def ticks() -> int:
        fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
        return int(fields[11]) + int(fields[12])

    before = ticks()
    time.sleep(seconds)
    return (ticks() - before) / os.sysconf("SC_CLK_TCK") / seconds
