"""Replies that a client does not read count against its bytes."""

import contextlib
import socket

import pytest
from serving import fails_with, frame, slow
from support import sample_ptx, wait_until

MIB = 1 << 20
LIMIT = 8 * MIB
# More than a socket's buffer takes.
REPLY_BYTES = 3 * MIB


@pytest.fixture
def bloating(gate):
    """Makes the gate's cubins large, so that short requests have long replies."""
    gate.path.write_text(gate.path.read_text() + f'truncate -s {REPLY_BYTES} "$output"\n')


def settle(server):
    """Waits until the server has nothing that it is willing to do, and gives its counters."""

    def idle_stats():
        # A job of our own goes through the same queues, behind any that are ready.
        server.call("compile", source=sample_ptx(), cache=False)
        stats = server.call("stats")
        return stats["queued"] == stats["running"] == 0 and stats

    return wait_until(idle_stats, "the server to be idle")


def send_batch(client, names):
    requests = [frame(number, "compile", **slow(name)) for number, name in enumerate(names)]
    client.socket.sendall(b"".join(requests))


NAMES = [f"kernel{number}" for number in range(12)]


def test_jobs_wait_until_their_client_reads(gated_server, gate, bloating):
    server = gated_server(1, "--client-bytes", LIMIT)
    gate.open()
    with server.connect() as client:
        send_batch(client, NAMES)
        gate.wait_for(2)
        settle(server)
        assert len(gate.started) <= LIMIT // REPLY_BYTES + 2
        assert server.call("compile", **slow("other"))["cached"] == "miss"
        for number, name in enumerate(NAMES):
            assert name.encode() in client.wait(number)["output"]
    assert sorted(gate.started) == sorted([*NAMES, "other"])


def test_a_paused_job_goes_on_for_another_reader(gated_server, gate, bloating):
    server = gated_server(1, "--client-bytes", 2 * LIMIT)
    gate.open()
    with server.connect() as lazy:
        send_batch(lazy, NAMES)
        gate.wait_for(3)
        settle(server)
        waiting = [name for name in NAMES if name not in gate.started]
        for name in waiting:
            assert name.encode() in server.call("compile", **slow(name))["output"]
        errors = [lazy.receive()[1] for _ in NAMES]
    assert {error and error["code"] for error in errors} == {None, "busy"}
    assert errors.count(None) <= 2 * LIMIT // REPLY_BYTES


def test_paused_jobs_end_with_their_connection(gated_server, gate, bloating):
    server = gated_server(1, "--client-bytes", LIMIT)
    gate.open()
    with server.connect() as client:
        send_batch(client, NAMES)
        gate.wait_for(2)
        settle(server)
    wait_until(lambda: not server.call("jobs")["jobs"], "the jobs to be cancelled")
    assert len(gate.started) < len(NAMES)
    assert server.call("compile", **slow("later"))["cached"] == "miss"


def ask_without_reading(server, stack, name):
    client = stack.enter_context(server.connect())
    client.send("compile", **slow(name))
    client.socket.recv(1, socket.MSG_PEEK)
    return client


def test_more_connections_give_a_client_no_more_bytes(gated_server, gate, bloating):
    server = gated_server(1, "--client-bytes", LIMIT)
    gate.open()
    with contextlib.ExitStack() as stack:
        clients = [ask_without_reading(server, stack, name) for name in NAMES[:3]]
        for _ in "miss", "hit":
            with fails_with("busy", "unread replies"):
                server.call("compile", **slow("surplus"))
        assert server.call("compile", source=sample_ptx())["cached"] == "miss"
        assert all(len(client.wait(1)["output"]) == REPLY_BYTES for client in clients)
        assert server.call("compile", **slow("surplus"))["cached"] == "hit"


def test_replies_from_one_entry_count_once(gated_server, gate, bloating):
    server = gated_server(1, "--client-bytes", LIMIT)
    gate.open()
    with contextlib.ExitStack() as stack:
        clients = [ask_without_reading(server, stack, "popular") for _ in range(8)]
        assert all(len(client.wait(1)["output"]) == REPLY_BYTES for client in clients)
