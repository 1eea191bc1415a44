"""Failed allocations, writes and spawns; SIGKILL; running out of file descriptors."""

import contextlib
import itertools
import os
import random
import resource
import shutil
import sqlite3
import subprocess
import threading

import pytest
from serving import busy_fraction, listening, padded_ptx, slow, wait_for_stat
from support import BIN, ROOT, RpcClient, RpcError, Server, program, sample_ptx, wait_until

INJECTOR = BIN.parent / "lib" / "libkiln-faults.so"
CLEAN_FAILURES = {"out_of_memory", "internal", "busy", "storage"}
REQUESTS = [
    {"source": sample_ptx("stored")},
    {"source": sample_ptx("fresh")},
    {"source": sample_ptx("fresh"), "name": "again.ptx"},
    {"source": padded_ptx(300_000)},
    {"source": (ROOT / "examples" / "vector_add.kir").read_text(), "name": "add.kir"},
    slow("assembled"),
]


def try_request(server, params):
    """The output, or None after a clean failure."""
    try:
        return server.call("compile", **params)["output"]
    except RpcError as error:
        assert error.code in CLEAN_FAILURES, error
    except ConnectionError:
        assert server.process.poll() is None, server.log
    return None


def start_despite_fault(server):
    """False after a clean refusal to start."""
    try:
        server.start()
    except RuntimeError as error:
        assert str(error).startswith(("kilnd exited with 2:", "kilnd exited with 3:"))
        return False
    except (RpcError, OSError):
        # The fault fell on the first request, or on the start-up that it was waiting for.
        try:
            server.call("hello")
        except OSError:
            assert server.process.wait(60) == 3, server.log
            return False
    return True


def injecting(fault):
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": str(INJECTOR), "KILN_FAULT": fault, "ASAN_OPTIONS": sanitizer}


def run_with_fault(healthy, fault, outputs):
    """Returns whether the run met the fault."""
    report = healthy.folder / "met"
    report.unlink(missing_ok=True)
    env = injecting(fault) | {"KILN_FAULT_REPORT": str(report)}
    server = Server(healthy.folder, *healthy.flags, env=env)
    (server.folder / "kilnd.log").unlink()
    if not start_despite_fault(server):
        assert server.log, fault
        return True
    with contextlib.ExitStack() as stack:
        stack.callback(server.stop)
        for params, wanted in zip(REQUESTS, outputs, strict=True):
            assert (try_request(server, params) or try_request(server, params)) == wanted, fault
    return report.exists()


@pytest.mark.parametrize(
    ("kind", "stride"),
    [
        ("spawn", 1),
        ("write", 19),
        ("allocate", 211),
        pytest.param("write", 1, marks=pytest.mark.long),
        pytest.param("allocate", 1, marks=pytest.mark.long),
    ],
)
def test_each_fault_costs_one_request_at_most(gated_server, gate, scratch, kind, stride):
    gate.open()
    healthy = gated_server(2)
    outputs = [healthy.call("compile", **params, cache=False)["output"] for params in REQUESTS]
    healthy.call("compile", **REQUESTS[0])
    healthy.stop()
    shutil.copytree(healthy.cache_dir, scratch / "pristine")
    for number in itertools.count(1, stride):
        shutil.rmtree(healthy.cache_dir)
        shutil.copytree(scratch / "pristine", healthy.cache_dir)
        if not run_with_fault(healthy, f"{kind}:{number}", outputs):
            break
        with healthy:
            results = [healthy.call("compile", **params) for params in REQUESTS]
            assert [result["output"] for result in results] == outputs, number
            assert (results[0]["cached"], healthy.call("stats")["damaged"]) == ("hit", 0), number
    assert number > 3 * stride


def test_a_cache_on_nfs_has_one_warning_and_no_write_ahead_log(start_server):
    server = start_server(env=injecting("network"))
    server.call("compile", source=sample_ptx())
    assert len(server.call("ls")["entries"]) == 1
    assert {path.name for path in server.cache_dir.iterdir()} == {
        "cache.db",
        "cache.db-journal",
        "cache.db.reserve",
    }
    assert server.log.count("warning:") == server.log.count("network file system") == 1
    server.stop()
    assert server.start().call("compile", source=sample_ptx())["cached"] == "hit"


def noisy_ptx(number):
    """A kernel whose bytes tell its number and do not compress away."""
    noise = random.Random(number).randbytes(number % 13 * 1500).hex()
    return f"{sample_ptx(value=number)}// {noise}\n".encode()


def write_until_killed(server, numbers, delay):
    written = []
    killer = threading.Timer(delay, server.process.kill)
    killer.start()
    with contextlib.suppress(OSError), server.connect() as client:
        while True:
            batch = [next(numbers) for _ in range(8)]
            for request in [client.send("compile", source=noisy_ptx(n)) for n in batch]:
                client.wait(request)
            written += batch
    killer.join()
    server.kill()
    return written


@pytest.mark.parametrize("kills", [5, pytest.param(200, marks=pytest.mark.long)])
def test_sigkill_under_write_load_never_serves_a_wrong_entry(start_server, kills):
    server = start_server("--cache-size", "16M", "--log-level", "warning")
    moments, numbers, survivors = random.Random(1), itertools.count(), 0
    for round_number in range(kills + 20):
        # On a busy machine, every one of a few kills can come before the first commit.
        if round_number >= kills and survivors > 0:
            break
        written = write_until_killed(server, numbers, moments.uniform(0.01, 0.6))
        server.start()
        with server.connect() as client:
            for number in written[-400:]:
                result = client.call("compile", source=noisy_ptx(number))
                assert result["output"] == noisy_ptx(number)
                survivors += result["cached"] == "hit"
            assert {"damaged": 0, "cache_state": "ok"}.items() <= client.call("stats").items()
    server.stop()
    assert survivors > 0
    (database,) = server.cache_dir.glob("*.db")
    with contextlib.closing(sqlite3.connect(database)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_connections_leave_descriptors_for_the_work(scratch, gate, run):
    address = f"unix:{scratch}/s"
    command = [program("kilnd"), "--listen", address, "--workers", "1", "--toolchain", gate.path]

    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    gate.open()
    with (
        subprocess.Popen(command, env=run.env, preexec_fn=limit_files) as process,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(process.terminate)
        wait_until(lambda: (scratch / "cache" / "kiln").exists(), "the server")
        clients = [stack.enter_context(RpcClient(address)) for _ in range(150)]
        assert clients[-1].receive()[1]["code"] == "busy"
        assert clients[0].call("compile", **slow("crowded"))["cached"] == "miss"
    assert process.returncode == 0


def test_a_server_with_no_descriptors_waits_and_recovers(start_server):
    server = start_server("--listen", "tcp:127.0.0.1:0")
    wait_for_stat(server, "connections", 1)
    with server.connect() as old:
        old.call("compile", source=sample_ptx())
        limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        with RpcClient(listening(server, "tcp")) as new:
            request = new.send("compile", source=sample_ptx())
            wait_until(lambda: "cannot accept" in server.log, "the warning")
            assert busy_fraction(server) < 0.3
            assert old.call("compile", source=sample_ptx("starved"))["cached"] == "miss"
            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
            assert new.wait(request)["cached"] == "hit"
    assert server.log.count("cannot accept") == 1


def test_a_locked_database_does_not_let_memory_grow(start_server):
    server = start_server("--memory-cache-size", "8M")
    server.call("compile", source=sample_ptx())
    (database,) = wait_until(lambda: list(server.cache_dir.glob("*.db")), "the database")
    with (
        contextlib.closing(sqlite3.connect(database, timeout=60)) as holder,
        server.connect() as client,
    ):
        holder.execute("BEGIN IMMEDIATE")
        for number in range(200):
            client.call("compile", source=padded_ptx(100_000, f"k{number}"))
        stats = client.call("stats")
    assert stats["dropped_writes"] > 0
    assert stats["memory_bytes"] < 10 << 20
