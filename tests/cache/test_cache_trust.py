"""A cache is used only while nobody else can change it, and nobody else can read it."""

import json
import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest
from support import Server, sample_ptx, wait_until

STRANGER = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def outcome(server, value=1):
    return server.call("compile", source=sample_ptx(value=value))["cached"]


def open_to_all(folder):
    folder.chmod(0o777)


def open_to_all_but_sticky(folder):
    folder.chmod(0o1777)


def open_to_a_group(folder):
    os.chown(folder, -1, STRANGER)
    folder.chmod(0o770)


def open_the_database(folder):
    folder.chmod(0o755)
    (folder / "cache.db").chmod(0o666)


def give_the_folder_away(folder):
    os.chown(folder, STRANGER, -1)


def give_the_database_away(folder):
    os.chown(folder / "cache.db", STRANGER, -1)


def plant_a_log(folder):
    (folder / "cache.db-wal").touch()
    os.chown(folder / "cache.db-wal", STRANGER, -1)


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mode) for path in folder.iterdir()}


@pytest.mark.parametrize(
    "expose",
    [open_to_all, open_to_all_but_sticky, open_the_database]
    + [
        pytest.param(expose, marks=needs_root)
        for expose in (open_to_a_group, give_the_folder_away, give_the_database_away, plant_a_log)
    ],
)
def test_a_folder_that_others_can_change_is_neither_read_nor_written(server, run, expose):
    outcome(server)
    server.stop()
    expose(server.cache_dir)
    before = contents(server.cache_dir), server.cache_dir.stat().st_mode
    server.start()
    assert [outcome(server), outcome(server)] == ["miss", "hit"]
    assert server.call("stats")["cache_state"] == "untrusted"
    assert server.log.count("warning:") == 1 and f"{server.cache_dir} is not used" in server.log
    # The doctor assembles a kernel, after which a server would note its assembler's hash.
    report = json.loads(run("kiln", "doctor", "--json", server=server, status=3).stdout)
    assert {each["check"]: each["status"] for each in report["checks"]}["cache"] == "problem"
    server.stop()
    assert (contents(server.cache_dir), server.cache_dir.stat().st_mode) == before


def test_a_folder_is_given_up_when_exposed_and_used_again_once_private(server):
    outcome(server)
    server.stop()
    server.start()
    open_to_all(server.cache_dir)
    assert outcome(server) == "miss"
    wait_until(lambda: server.call("stats")["cache_state"] == "untrusted", "the server to notice")
    server.stop()
    server.cache_dir.chmod(0o700)
    server.start()
    assert outcome(server) == "hit"


def test_the_client_that_starts_a_server_on_such_a_folder_says_so(run, scratch):
    folder = Path(run.env["XDG_CACHE_HOME"]) / "kiln"
    folder.mkdir()
    open_to_all(folder)
    assert "the cache is untrusted" in run("kiln", "start").stderr


def test_files_are_private_in_a_folder_that_is_not(start_server, scratch):
    folder = scratch / "public"
    folder.mkdir(mode=0o755)
    (folder / "notes.txt").touch()
    (folder / "notes.txt").chmod(0o666)

    def modes():
        return {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}

    server = start_server("--cache-dir", folder)
    outcome(server)
    server.call("ls")
    private = dict.fromkeys(["cache.db", "cache.db-wal", "cache.db-shm"], 0o600)
    assert private.items() <= modes().items()

    server.kill()
    for name in private:
        (folder / name).chmod(0o644)  # as release 1.0.0 left them
    server.start()
    assert outcome(server) == "hit"
    assert private.items() <= modes().items() and modes()["notes.txt"] == 0o666


@needs_root
def test_a_group_that_holds_only_the_user_is_no_stranger(scratch):
    account = subprocess.run(["id", "daemon"], capture_output=True, text=True).stdout
    if account.count("(daemon)") != 3:
        pytest.skip("there is no user `daemon` with a group of its own")
    server = Server(scratch)
    server.cache_dir.mkdir()
    for path in scratch, server.cache_dir:
        shutil.chown(path, "daemon", "daemon")
    server.cache_dir.chmod(0o775)
    # The capability lets it reach the programs, wherever the checkout is.
    keeping = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    server.launcher = ["setpriv", "--reuid=daemon", "--regid=daemon", "--clear-groups", *keeping]
    if subprocess.run([*server.launcher, "true"], capture_output=True).returncode:
        pytest.skip("root cannot become another user here")
    with server:
        assert server.call("stats")["cache_state"] == "ok"
    assert stat.S_IMODE(server.cache_dir.stat().st_mode) == 0o755
