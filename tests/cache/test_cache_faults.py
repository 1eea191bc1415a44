"""The real server over a cache that is locked, damaged, cleared or full."""

import contextlib
import os
import random
import resource
import sqlite3
import time

import pytest
from support import sample_ptx, wait_until
from support.toolchains import fake_ptxas


def cached(server, value):
    reply = server.call("compile", source=sample_ptx(value=value))
    assert reply["output"].decode() == sample_ptx(value=value)
    return reply["cached"]


@pytest.mark.parametrize("seconds", [0, pytest.param(30, marks=pytest.mark.long)])
def test_compiles_go_on_while_another_process_holds_the_lock(server, seconds):
    cached(server, 1)
    server.stop()
    holder = sqlite3.connect(server.cache_dir / "cache.db", isolation_level=None)
    holder.execute("BEGIN IMMEDIATE")
    server.start()
    assert [cached(server, value) for value in (1, 2, 2)] == ["hit", "miss", "hit"]
    wait_until(lambda: server.call("stats")["cache_state"] == "locked", "the lock to be noticed")
    time.sleep(seconds)
    assert cached(server, 3) == "miss"
    holder.close()
    server.stop()
    server.start()
    assert [cached(server, value) for value in (1, 2, 3)] == ["hit"] * 3
    assert server.call("stats")["damaged"] == 0
    assert not list(server.cache_dir.glob("*.damaged"))


def test_a_damaged_database_is_set_aside(server):
    cached(server, 1)
    server.stop()
    with open(server.cache_dir / "cache.db", "r+b") as database:
        database.write(b"damaged" * 10)
    server.start()
    assert [cached(server, 1), cached(server, 1)] == ["miss", "hit"]
    assert server.call("stats")["damaged"] == 1
    assert (server.cache_dir / "cache.db.damaged").read_bytes().startswith(b"damaged")


@pytest.mark.parametrize(
    "damage",
    [lambda old: old[:-9], lambda old: old.replace(b"sm_75", b"sm_76")],
    ids=["cut", "flipped"],
)
def test_a_damaged_entry_is_a_counted_miss(server, damage):
    cached(server, 1)
    server.stop()
    with contextlib.closing(sqlite3.connect(server.cache_dir / "cache.db")) as database, database:
        (record,) = database.execute("SELECT record FROM records").fetchone()
        database.execute("UPDATE records SET record = ?", [damage(record)])
    server.start()
    assert cached(server, 1) == "miss"
    server.stop()
    server.start()
    assert (cached(server, 1), server.call("stats")["damaged"]) == ("hit", 1)


def test_a_read_only_cache_gives_hits_and_one_warning(server):
    cached(server, 1)
    server.stop()
    server.obey_permissions()
    (server.cache_dir / "cache.db").chmod(0o444)
    server.cache_dir.chmod(0o555)
    try:
        server.start()
        assert [cached(server, value) for value in (1, 2, 2)] == ["hit", "miss", "hit"]
        assert server.call("stats")["cache_state"] == "read-only"
        assert server.log.count("warning:") == 1
    finally:
        server.cache_dir.chmod(0o700)


def test_a_full_disk_gives_one_warning(server):
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    for value in range(20):
        assert [cached(server, value), cached(server, value)] == ["miss", "hit"]
        server.call("ls", limit=0)
    assert server.log.count("cannot write to the cache") == 1


def test_a_cache_folder_that_cannot_be_made_gives_one_warning(start_server):
    server = start_server("--cache-dir", "/dev/null/cache")
    assert [cached(server, 1), cached(server, 1)] == ["miss", "hit"]
    assert server.log.count("cannot write to the cache") == 1


def test_clearing_and_evicting_during_64_live_requests(start_server, scratch):
    server = start_server("--toolchain", fake_ptxas(scratch), "--workers", 2)
    sources = [sample_ptx(value=i % 24) for i in range(64)]
    with server.connect() as client:
        ids = [client.send("compile", source=s, emit="cubin", assembler="ptxas") for s in sources]
        for i, (request, source) in enumerate(zip(ids, sources, strict=True)):
            if i % 8 == 0:
                server.call("rm", all=True)
                server.call("gc", keep_bytes=0)
            assert client.wait(request)["output"].endswith(source.encode())


@pytest.mark.parametrize("kills", [5, pytest.param(200, marks=pytest.mark.long)])
def test_kills_under_write_load_leave_only_right_entries(server, kills):
    chance = random.Random(1)
    for round_number in range(kills):
        values = range(round_number * 50, round_number * 50 + 100)
        with server.connect() as client:
            ids = [client.send("compile", source=sample_ptx(value=value)) for value in values]
            for request, value in list(zip(ids, values, strict=True))[: chance.randrange(100)]:
                assert client.wait(request)["output"].decode() == sample_ptx(value=value)
            time.sleep(chance.random() / 100)
            server.kill()
        server.start()
    assert server.call("verify")["damaged"] == server.call("stats")["damaged"] == 0


@pytest.mark.long
def test_100000_entries_keep_to_the_cap(start_server):
    cap = 16 << 20
    server = start_server("--cache-size", cap, "--log-level", "warning")
    with server.connect() as client:
        for start in range(0, 100_000, 500):
            ids = [client.send("compile", source=sample_ptx(value=start + i)) for i in range(500)]
            for request in ids:
                client.wait(request)
            files = list(server.cache_dir.iterdir())
            assert len(files) == 4 and sum(map(os.path.getsize, files)) <= cap * 1.1
    assert sum(map(os.path.getsize, files)) >= cap * 0.9
