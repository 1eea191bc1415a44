"""A per-user server belongs to one cache folder."""

import json
import sys
from pathlib import Path

import pytest
from support import ROOT


@pytest.fixture(params=["XDG_CACHE_HOME", "HOME", "KILND_CACHE_DIR", "KILND_CONFIG", "usual file"])
def elsewhere(request, scratch):
    """Variables that put the cache somewhere under `scratch`/other, in each way in turn."""
    folder = scratch / "other"
    file = scratch / "settings/kiln/kilnd.conf"
    file.parent.mkdir(parents=True)
    file.write_text(f"cache-dir = {folder}\n")
    return {
        "HOME": {"HOME": str(folder), "XDG_CACHE_HOME": ""},
        "KILND_CONFIG": {"KILND_CONFIG": str(file)},
        "usual file": {"XDG_CONFIG_HOME": str(scratch / "settings")},
    }.get(request.param, {request.param: str(folder)})


def test_a_client_with_another_cache_gets_another_server(run, scratch, ptx_file, elsewhere):
    def outcome(env):
        return json.loads(run("kiln", "compile", ptx_file, "--json", env=env).stdout)["cached"]

    assert [outcome({}), outcome(elsewhere), outcome(elsewhere)] == ["miss", "miss", "hit"]
    stats = json.loads(run("kiln", "stats", "--json", env=elsewhere).stdout)
    assert Path(stats["cache_dir"]).is_relative_to(scratch / "other")
    run("kiln", "rm", "--all", env=elsewhere)
    assert [outcome({}), outcome(elsewhere)] == ["hit", "miss"]


def test_python_finds_the_same_server_without_the_command(run, scratch, elsewhere):
    script = "import kiln; print(kiln.Client().call('stats')['cache_dir'])"
    python = {"PATH": "/nowhere", "PYTHONPATH": str(ROOT / "client/python"), "KILN_STRICT": "1"}
    for env in {}, elsewhere:
        folder = json.loads(run("kiln", "stats", "--json", env=env).stdout)["cache_dir"]
        assert run(Path(sys.executable), "-c", script, env=env | python).stdout.strip() == folder


def test_spellings_of_one_folder_share_a_server(run, scratch):
    home = run.env["XDG_CACHE_HOME"]
    spellings = [
        {},
        {"XDG_CACHE_HOME": f"/{home}/./"},
        {"KILND_CACHE_DIR": f"{home}/kiln"},
        {"HOME": str(scratch), "XDG_CONFIG_HOME": ""},
    ]
    assert len({run("kiln", "start", env=env).stdout for env in spellings}) == 1
