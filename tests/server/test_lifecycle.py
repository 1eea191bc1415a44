"""Starting, stopping, replacing and configuring a server."""

import grp
import os
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from serving import fails_with, is_closed, slow
from support import RpcClient, Server, program, sample_ptx, wait_until
from support.server import user_socket


def socket_path(server):
    return Path(server.address.removeprefix("unix:"))


def answers(address):
    try:
        with RpcClient(address) as client:
            return client.call("hello")
    except OSError:
        return None


def test_a_restart_keeps_entries_and_counters(server):
    key = server.call("compile", source=sample_ptx())["key"]
    server.call("compile", source=sample_ptx())
    server.stop()
    assert list(server.folder.glob("kiln.sock*")) == []
    server.start()
    assert {"hits": 1, "misses": 1, "entries": 1}.items() <= server.call("stats").items()
    again = server.call("compile", source=sample_ptx())
    assert (again["cached"], again["key"]) == ("hit", key)


def test_sigterm_finishes_the_jobs_and_flushes(gated_server, gate):
    server = gated_server(1)
    with server.connect() as busy, server.connect() as idle:
        requests = [busy.send("compile", **slow(name)) for name in ("running", "queued")]
        idle.call("stats")
        gate.wait_for(1)
        server.process.terminate()
        assert is_closed(idle)
        assert not socket_path(server).exists()

        def is_turned_away():
            busy.send("compile", source="neither IR nor PTX", deadline_ms=1)
            return busy.receive()[1]["code"] == "shutting_down"

        wait_until(is_turned_away, "new requests to be turned away")
        gate.open()
        assert [busy.wait(request)["cached"] for request in requests] == ["miss", "miss"]
    assert server.process.wait(60) == 0
    server.start()
    assert server.call("compile", **slow("queued"))["cached"] == "hit"


@pytest.mark.parametrize("ending", ["timeout", "second signal"])
def test_a_drain_does_not_wait_for_ever(gated_server, gate, ending):
    server = gated_server(1, "--drain-timeout", "100ms" if ending == "timeout" else "1h")
    with server.connect() as client:
        request = client.send("compile", **slow("hung"))
        gate.wait_for(1)
        server.process.terminate()
        if ending == "second signal":
            wait_until(lambda: "draining" in server.log, "the drain to start")
            server.process.send_signal(signal.SIGINT)
        with fails_with("shutting_down"):
            client.wait(request)
    assert server.process.wait(60) == 0
    gate.wait_for_kill("hung")


def test_a_successor_takes_the_socket_while_the_old_server_drains(gated_server, gate):
    old = gated_server(1)
    with old.connect() as busy, old.connect() as newcomer, old.connect() as stopper:
        request = busy.send("compile", **slow("inherited"))
        gate.wait_for(1)
        newcomer.call("hello")
        stopper.call("stop")
        with Server(old.folder, "--toolchain", gate.path) as new:
            assert new.call("hello")["pid"] == new.pid
            gate.open()
            assert busy.wait(request)["cached"] == "miss"
            assert is_closed(stopper)
            assert old.process.wait(60) == 0
            assert new.call("compile", **slow("inherited"))["cached"] == "hit"


def test_a_client_that_connected_just_before_a_stop_is_served(server):
    server.process.send_signal(signal.SIGSTOP)
    with server.connect() as client:
        request = client.send("compile", source=sample_ptx())
        server.process.terminate()
        server.process.send_signal(signal.SIGCONT)
        assert client.wait(request)["cached"] == "miss"
    assert server.process.wait(60) == 0


@pytest.mark.parametrize("stale", [False, True])
def test_64_racing_starters_leave_one_server(run, stale):
    path = user_socket(run.env)
    if stale:
        path.parent.mkdir(mode=0o700)
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(str(path))
    starters = [subprocess.Popen([program("kilnd"), "--on-demand"], env=run.env) for _ in range(64)]
    try:
        wait_until(lambda: sum(each.poll() is None for each in starters) <= 1, "the losers to exit")
        (winner,) = (each for each in starters if each.poll() is None)
        assert wait_until(lambda: answers(f"unix:{path}"), "the winner")["pid"] == winner.pid
        winner.terminate()
        assert {each.wait(60) for each in starters} == {0}
    finally:
        for each in starters:
            each.kill()


def test_only_a_stale_socket_is_replaced(server, run, scratch):
    assert "already listens" in run("kilnd", "--listen", server.address, status=3).stderr
    server.kill()
    assert socket_path(server).is_socket()
    server.start()
    precious = scratch / "notes.txt"
    precious.write_text("keep")
    assert "not a socket" in run("kilnd", "--listen", f"unix:{precious}", status=3).stderr
    assert precious.read_text() == "keep"


def test_the_socket_is_private_unless_a_group_is_named(server, start_server):
    assert stat.S_IMODE(socket_path(server).stat().st_mode) == 0o600
    shared = socket_path(start_server("--socket-group", grp.getgrgid(os.getgid()).gr_name)).stat()
    assert (stat.S_IMODE(shared.st_mode), shared.st_gid) == (0o660, os.getgid())


def test_an_idle_server_exits_but_not_while_a_client_is_connected(start_server):
    server = start_server("--idle-exit", "2s")
    with server.connect() as client:
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(2.5)
        assert client.call("hello")["idle_exit"]
    assert server.process.wait(60) == 0
    assert not socket_path(server).exists()


def test_a_private_server_leaves_no_trace(run, scratch):
    ours, theirs = socket.socketpair()
    command = [program("kilnd"), "--serve-fd", str(theirs.fileno())]
    env = run.env | {"KILND_WORKERS": "nonsense"}
    with subprocess.Popen(command, env=env, pass_fds=[theirs.fileno()]) as process, theirs, ours:
        theirs.close()
        client = RpcClient(ours)
        assert client.call("compile", source=sample_ptx())["cached"] == "miss"
    assert process.returncode == 0
    assert [path for path in scratch.rglob("*") if not path.is_dir()] == []


def test_no_home_means_a_cache_in_memory_and_one_warning(scratch):
    env = {"PATH": os.environ["PATH"]}
    address = f"unix:{scratch}/s"
    command = [program("kilnd"), "--listen", address]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: answers(address), "the server")
            with RpcClient(address) as client:
                results = [client.call("compile", source=sample_ptx()) for _ in range(2)]
                # Nobody reads the log's pipe meanwhile, and the server must not wait for that.
                for number in range(800):
                    client.call("compile", source=sample_ptx(value=number), cache=False)
        finally:
            process.terminate()
        assert process.stderr.read().count("warning:") == 1
    assert [result["cached"] for result in results] == ["miss", "hit"]


def test_socket_activation_and_readiness(run, scratch):
    path = scratch / "activated.sock"
    activate = (
        "import os, sys; os.dup2(int(sys.argv[1]), 3); os.set_inheritable(3, True);"
        "os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS='1');"
        "os.execv(sys.argv[2], sys.argv[2:])"
    )
    with (
        socket.socket(socket.AF_UNIX) as listener,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices,
    ):
        listener.bind(str(path))
        listener.listen()
        notices.bind(str(scratch / "notify"))
        notices.settimeout(60)
        env = run.env | {"NOTIFY_SOCKET": str(scratch / "notify"), "WATCHDOG_USEC": "30000000"}
        command = [sys.executable, "-c", activate, str(listener.fileno()), program("kilnd")]
        with RpcClient(f"unix:{path}") as early:
            request = early.send("compile", source=sample_ptx())
            with subprocess.Popen(command, env=env, pass_fds=[listener.fileno()]) as process:
                try:
                    assert [notices.recv(64) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
                    assert early.wait(request)["cached"] == "miss"
                finally:
                    process.terminate()
                wait_until(lambda: notices.recv(64) == b"STOPPING=1", "the notice of the stop")
    assert process.returncode == 0
    assert path.is_socket()
    assert list(Path(run.env["XDG_RUNTIME_DIR"]).iterdir()) == []


def test_flags_override_variables_which_override_the_file(run, scratch):
    file = scratch / "kilnd.conf"
    file.write_text(
        "# A comment\n\nworkers = 3\ncache-size = 1G\n  deadline=2m  \n"
        "listen = unix:/a\nlisten = unix:/b\ntoolchain = /file\n"
    )
    env = {"KILND_WORKERS": "4", "KILND_CACHE_SIZE": "1.5K", "KILND_TOOLCHAIN": "/one,/two"}
    printed = run("kilnd", "--check-config", "--workers=5", "--config", file, env=env).stdout
    lines = printed.splitlines()
    assert {"workers = 5", "cache-size = 1536", "deadline = 120000ms"} <= set(lines)
    assert [line for line in lines if line.startswith(("listen", "toolchain"))] == [
        "listen = unix:/a",
        "listen = unix:/b",
        "toolchain = /one",
        "toolchain = /two",
    ]
    file.write_text(printed)
    assert run("kilnd", "--check-config", env={"KILND_CONFIG": str(file)}).stdout == printed
    file.write_text("workers = 2\nwrokers = 3\n")
    assert f"{file}:2: no such setting" in run("kilnd", "--config", file, status=2).stderr


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["--nonsense"], "no such flag"),
        (["stray"], "no such flag"),
        (["--workers"], "needs a value"),
        (["--workers", "-1"], "whole number"),
        (["--cache-size", "2X"], "such as 512M"),
        (["--cache-size", "99999999999T"], "such as 512M"),
        (["--log-format", "xml"], "text or json"),
        (["--listen", "localhost:1"], "unix:PATH"),
        (["--listen", "tcp:127.0.0.1:70000"], "65535"),
        (["--listen", "unix:/" + "x" * 200], "107 bytes"),
        (["--listen", "tls:127.0.0.1:0"], "--tls-cert"),
        (["--socket-group", "no such group"], "no group"),
        (["--config", "/nonexistent"], "cannot read"),
    ],
)
def test_wrong_usage_is_explained(run, flags, text):
    assert text in run("kilnd", "--check-config", *flags, status=2).stderr


def test_a_server_whose_socket_was_cleaned_away_leaves_its_successor_alone(server):
    for path in server.folder.glob("kiln.sock*"):
        path.unlink()
    with Server(server.folder) as successor:
        server.stop()
        assert successor.call("hello")["pid"] == successor.pid


def test_closed_standard_descriptors_do_no_harm(run, scratch):
    address = f"unix:{scratch}/s"
    command = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", program("kilnd"), "--listen", address]
    with subprocess.Popen(command, env=run.env) as process:
        try:
            assert wait_until(lambda: answers(address), "the server")["pid"] == process.pid
        finally:
            process.terminate()
    assert process.returncode == 0


def test_a_server_started_on_demand_opens_the_users_socket_too(run, scratch):
    own = f"unix:{user_socket(run.env)}"
    for listed in f"unix:{scratch}/extra", own:
        command = [program("kilnd"), "--on-demand"]
        with subprocess.Popen(command, env=run.env | {"KILND_LISTEN": listed}) as process:
            try:
                assert wait_until(lambda: answers(own), "the server")["pid"] == process.pid
                assert answers(listed)["pid"] == process.pid
            finally:
                process.terminate()
