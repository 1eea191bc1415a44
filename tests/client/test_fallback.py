"""A build survives whatever happens to its server."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import msgpack
import pytest
from support import BIN, ROOT, RpcClient, Server, program, sample_ptx, wait_until
from support.server import user_socket

IMPATIENT = {"KILN_TIMEOUT": "300ms"}
# The local fallback would hide a failure.
STRICT = {"KILN_STRICT": "1"}


def server_pid(run):
    with RpcClient(f"unix:{user_socket(run.env)}") as client:
        return client.call("hello")["pid"]


def start_crowd(run, source, count, kiln=None):
    command = [kiln or program("kiln"), "compile", source, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return [subprocess.Popen(command, env=run.env | STRICT, **pipes) for _ in range(count)]


def finish_crowd(crowd):
    """Reads each pipe to its end, which comes only if the server does not hold it too."""
    outputs = [client.communicate(timeout=120) for client in crowd]
    assert [errors for _, errors in outputs] == [""] * len(crowd)
    assert all(json.loads(output)["output"] == sample_ptx() for output, _ in outputs)


def test_a_broken_server_means_a_local_compile_and_one_line(run, broken_server, ptx_file):
    done = run("kiln", "compile", ptx_file, "--server", broken_server, env=IMPATIENT, timeout=30)
    assert done.stdout == sample_ptx()
    (line,) = done.stderr.splitlines()
    assert broken_server in line and "compiling locally" in line


def test_strict_mode_fails_instead(run, broken_server, ptx_file):
    flags = ["--server", broken_server, "--strict"]
    done = run("kiln", "compile", ptx_file, *flags, env=IMPATIENT, status=3, timeout=30)
    assert broken_server in done.stderr and not done.stdout


def test_a_list_fails_over_in_order(run, broken_server, shared_server, ptx_file):
    env = {"KILN_SERVER": f"{broken_server},{shared_server.address}", "KILN_TIMEOUT": "3s"}
    done = run("kiln", "compile", ptx_file, "--json", env=env)
    assert json.loads(done.stdout)["local"] is False
    assert f"trying {shared_server.address}" in done.stderr


def test_a_frozen_server_is_waited_for_only_once(run, server, ptx_file):
    os.kill(server.pid, signal.SIGSTOP)
    assert (
        "does not answer" in run("kiln", "compile", ptx_file, server=server, env=IMPATIENT).stderr
    )
    done = run("kiln", "compile", ptx_file, "--timeout=1h", server=server, timeout=30)
    assert done.stdout == sample_ptx()
    os.kill(server.pid, signal.SIGCONT)
    server.call("stats")
    assert run("kiln", "compile", ptx_file, server=server).stderr == ""


def test_a_slow_compile_is_not_taken_for_a_frozen_server(run, fake_server, ptx_file):
    def answer_pings_first(connection):
        requests = msgpack.Unpacker(connection.makefile("rb", buffering=0))
        _, compile_id, _, _ = next(requests)
        deadline = time.monotonic() + 4
        while time.monotonic() < deadline:
            connection.sendall(msgpack.packb([1, next(requests)[1], None, {}]))
        connection.sendall(msgpack.packb([1, compile_id, None, {"output": b"slow"}]))

    flags = ["--server", fake_server(answer_pings_first), "--timeout=3s", "--strict"]
    assert run("kiln", "compile", ptx_file, *flags).stdout == "slow"


def test_only_unanswered_requests_move_when_a_server_is_lost(run, fake_server, server, scratch):
    def answer_one(connection):
        if not answered:
            _, request_id, _, _ = next(msgpack.Unpacker(connection.makefile("rb", buffering=0)))
            answered.append(request_id)
            connection.sendall(msgpack.packb([1, request_id, None, {"output": b"first"}]))
        connection.shutdown(socket.SHUT_RDWR)

    answered = []
    for number in range(5):
        (scratch / f"{number}.ptx").write_text(sample_ptx(value=number))
    flags = ["--server", fake_server(answer_one), "--server", server.address, "--json"]
    done = run("kiln", "compile", *sorted(scratch.glob("*.ptx")), *flags)
    outputs = [json.loads(line)["output"] for line in done.stdout.splitlines()]
    assert sorted(outputs) == sorted(["first"] + [sample_ptx(value=n) for n in range(1, 5)])
    assert server.call("stats")["misses"] == 4


@pytest.mark.parametrize("state", ["absent", "stale", "stopping"])
def test_a_crowd_starts_one_server(run, ptx_file, state):
    if state != "absent":
        run("kiln", "start", env=STRICT)
        old = server_pid(run)
        os.kill(old, signal.SIGKILL if state == "stale" else signal.SIGTERM)
    finish_crowd(start_crowd(run, ptx_file, 64))
    stats = json.loads(run("kiln", "stats", "--json").stdout)
    # The old server may have answered a few as it left; a second new one would compile again.
    assert stats["compiles"] == 1 or (state == "stopping" and stats["compiles"] <= 2)
    if state != "stopping":
        assert stats["hits"] + stats["joined"] + stats["misses"] == 64


def test_a_started_server_exits_when_idle(run):
    run("kiln", "start", env=STRICT | {"KILND_IDLE_EXIT": "1s"})
    wait_until(lambda: not user_socket(run.env).exists(), "the idle server to exit")
    assert "no server is running" in run("kiln", "stop").stderr


def copy_programs(folder, modified):
    folder.mkdir()
    for name in "kiln", "kilnd":
        shutil.copy(BIN / name, folder)
        os.utime(folder / name, (modified, modified))
    return folder / "kiln"


def test_a_newer_client_replaces_the_server_and_an_older_one_does_not(run, scratch, ptx_file):
    older = copy_programs(scratch / "older", modified=1e9)
    run(older, "start", env=STRICT)
    first = server_pid(run)
    finish_crowd(start_crowd(run, ptx_file, 8, older) + start_crowd(run, ptx_file, 8))
    # An older client may have won the race to start the successor.
    run("kiln", "start", env=STRICT)
    second = server_pid(run)
    assert second != first and os.readlink(f"/proc/{second}/exe") == str(BIN / "kilnd")
    run(older, "compile", ptx_file)
    assert server_pid(run) == second


def test_the_python_client_replaces_an_older_server_too(run, scratch):
    run(copy_programs(scratch / "older", modified=1e9), "start", env=STRICT)
    first = server_pid(run)

    def server_seen_from_python(path):
        script = "import kiln; print(kiln.Client().call('hello')['pid'])"
        env = STRICT | {"PATH": path, "PYTHONPATH": str(ROOT / "client/python")}
        return int(run(Path(sys.executable), "-c", script, env=env).stdout)

    assert server_seen_from_python(path=str(scratch / "nowhere")) == first
    second = server_seen_from_python(path=str(BIN))
    assert second != first and os.readlink(f"/proc/{second}/exe") == str(BIN / "kilnd")


def test_a_server_started_by_hand_is_never_replaced(run, scratch, ptx_file):
    newer = copy_programs(scratch / "newer", modified=4e9)
    user_socket(run.env).parent.mkdir(mode=0o700)
    with Server(scratch / "own", "--listen", f"unix:{user_socket(run.env)}") as server:
        run(newer, "compile", ptx_file, env=STRICT)
        assert server.call("stats")["misses"] == 1


@pytest.mark.parametrize("cache_home", ["", "/dev/null"], ids=["no-home", "unwritable"])
def test_a_cache_that_cannot_be_written_gives_one_warning(run, ptx_file, cache_home):
    env = STRICT | {"HOME": "", "XDG_CACHE_HOME": cache_home}
    first, second = (run("kiln", "compile", ptx_file, env=env) for _ in range(2))
    assert first.stdout == second.stdout == ptx_file.read_text()
    assert first.stderr.count("\n") == 1 and "XDG_CACHE_HOME" in first.stderr
    assert second.stderr == ""


def test_a_server_that_cannot_start_is_reported(run, ptx_file):
    done = run("kiln", "compile", ptx_file, "--strict", env={"KILND_WORKERS": "many"}, status=3)
    log = Path(done.stderr.split("see ")[1].strip())
    assert "KILND_WORKERS" in log.read_text()
