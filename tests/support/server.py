"""Runs a real kilnd with its own socket, cache and log."""

import contextlib
import os
import pty
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from support.paths import ROOT, find_ptxas, program
from support.rpc import RpcClient, open_socket


def wait_until(condition: Callable[[], Any], what: str, timeout: float = 60) -> Any:
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.005)
    return value


def free_port() -> int:
    """A port that stays this process's own, even while nothing listens on it.

    It is below those that the kernel hands out, and a named socket claims it from other tests.
    """
    for port in range(20_000, 32_768):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0kiln-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            claim.detach()  # It stays open until the process ends.
            return port
    raise OSError("no port is free")


def on_terminal(start: Callable[[int], Any]) -> str:
    """What `start` has a program write to the terminal whose descriptor it is given."""
    controller, terminal = pty.openpty()
    start(terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # A terminal ends with an error, not with an empty read.
        while block := os.read(controller, 1 << 16):
            shown += block
    os.close(controller)
    return shown.decode()


def private_environment(folder: Path) -> dict[str, str]:
    """An environment in which no program can reach the user's own server, cache or settings."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("KILN")}
    for name in "XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME":
        path = folder / name.split("_")[1].lower()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        env[name] = str(path)
    # A busy machine must not pass for a frozen server.
    env["KILN_TIMEOUT"] = "60s"
    # Its compiles would upset tests that count them. The self-test's own tests switch it on.
    env["KILN_SELF_TEST"] = "off"
    if ptxas := find_ptxas():
        env["PATH"] = f"{ptxas.parent}{os.pathsep}{env['PATH']}"
    return env


def user_socket(env: dict[str, str]) -> Path:
    """Where the per-user server of that environment listens, whether or not it is running."""
    sys.path.insert(0, str(ROOT / "client/python"))
    try:
        from kiln._connection import socket_name
    finally:
        del sys.path[0]
    return Path(env["XDG_RUNTIME_DIR"]) / "kiln" / socket_name(env)


class Server:
    """`with Server(folder, "--workers", "2") as server: server.call("stats")`.

    It listens on `address`, a Unix socket in `folder`, and on any `--listen` among the flags.
    `env` adds to the environment. `start` after `stop` or `kill` reuses the cache.
    """

    def __init__(self, folder: Path, *flags: object, env: dict[str, str] | None = None):
        self.folder = folder
        self.env = private_environment(folder) | (env or {})
        self.address = f"unix:{folder / 'kiln.sock'}"
        self.cache_dir = folder / "store"
        self.flags = [str(flag) for flag in flags]
        self.launcher: list[str] = []  # a command that executes its arguments, such as setpriv
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> "Server":
        command = [*self.launcher, program("kilnd"), "--listen", self.address]
        if "--cache-dir" not in self.flags:
            command += ["--cache-dir", self.cache_dir]
        with open(self.folder / "kilnd.log", "ab") as log:
            self.process = subprocess.Popen(
                command + self.flags, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_until(self._listening, "kilnd to listen")
        self.call("stats")  # Answered only once every listener is open.
        return self

    def obey_permissions(self) -> None:
        """From its next start. They mean nothing to root while it has this capability."""
        if os.geteuid() != 0:
            return
        self.launcher = ["setpriv", "--inh-caps=-dac_override", "--bounding-set=-dac_override"]
        trial = subprocess.run([*self.launcher, program("kilnd"), "--help"], capture_output=True)
        if trial.returncode:
            import pytest  # Benchmarks use this module without it.

            pytest.skip("root cannot give up its right to write anywhere")

    def _listening(self) -> bool:
        if self.process.poll() is not None:
            status, self.process = self.process.returncode, None
            raise RuntimeError(f"kilnd exited with {status}:\n{self.log}")
        try:
            open_socket(self.address, 5).close()
        except OSError:
            return False
        return True

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def log(self) -> str:
        return (self.folder / "kilnd.log").read_text(errors="replace")

    def connect(self, timeout: float = 120) -> RpcClient:
        return RpcClient(self.address, timeout)

    def call(self, method: str, /, **params: Any) -> Any:
        """One request on a connection of its own."""
        with self.connect() as client:
            return client.call(method, **params)

    def stop(self) -> None:
        """Drains the server and requires a clean exit, so that a sanitizer's report fails tests."""
        if self.process is None:
            return
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            status = self.process.wait(60)
        finally:
            self.kill()
        assert status == 0, f"kilnd exited with {status}:\n{self.log}"

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def __enter__(self) -> "Server":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
