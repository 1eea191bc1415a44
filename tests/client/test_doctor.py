"""`kiln doctor` finds each trap, and names its fix."""

import json

import msgpack
import pytest
from driver import driver_environment
from support import peer_python
from support.toolchains import fake_ptxas


def findings(run, *flags, **options):
    checks = json.loads(run("kiln", "doctor", "--json", *flags, **options).stdout)["checks"]
    assert all(bool(check["fix"]) == (check["status"] != "ok") for check in checks)
    return {check["check"]: (check["status"], check["finding"]) for check in checks}


def test_a_sound_set_up_is_all_ok(run, shims, ptxas):
    env = shims() | driver_environment(version=99000)
    found = findings(run, "--python=/bin/false", env=env)
    assert set(found) == {"server", "assembler", "toolchain", "cache", "driver", "tileiras"}
    assert {status for status, _ in found.values()} == {"ok"}


def test_an_old_driver(run, shared_server, ptxas):
    done = run(
        "kiln", "doctor", server=shared_server, env=driver_environment(version=11040), status=3
    )
    assert (
        "CUDA 11.4, older than the assembler's 1" in done.stdout and "fix: upgrade" in done.stdout
    )


def test_a_wheel_that_hides_the_stand_in(run, shims, shared_server):
    python = ["--python", peer_python("cutile")]
    hidden = findings(run, *python, env=shims(*python), server=shared_server, status=3)
    assert hidden["tileiras"][0] == "problem"
    env = shims(*python, "--override-wheel")
    assert findings(run, *python, env=env, server=shared_server, status=None)["tileiras"][0] == "ok"


@pytest.mark.parametrize("variable", [None, "TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"])
def test_a_toolchain_that_the_server_lacks(run, shims, start_server, scratch, variable):
    own = fake_ptxas(scratch, release="12.8")
    chosen = {variable: str(own)} if variable else {}
    env = shims("--python=/bin/false", *([] if variable else ["--ptxas", own]), env=chosen)
    if variable:
        env["PATH"] = run.env["PATH"]

    def doctor(*flags):
        server = start_server(*flags)
        done = run("kiln", "doctor", "--python=/bin/false", env=env, server=server, status=None)
        assert server.call("stats")["entries"] == 0
        return done.stdout

    said = doctor()
    assert "not cached" in said and str(own) in said and "toolchain = PATH" in said
    assert "not cached" not in doctor("--toolchain", own)


def test_a_script_that_hides_its_program(run, shims, start_server, scratch, ptxas):
    wrapper = scratch / "wrapper"
    wrapper.write_text(f'#!/bin/sh\nexec {ptxas} -O1 "$@"\n')
    wrapper.chmod(0o755)
    on_the_server = {"server": start_server("--toolchain", wrapper)}
    for options in on_the_server, {"env": shims("--ptxas", wrapper)}:
        status, finding = findings(run, "--python=/bin/false", status=None, **options)["toolchain"]
        assert status == "warning" and str(wrapper) in finding and "a script" in finding


def test_an_absent_server(run, scratch):
    assert findings(run, "--server", f"unix:{scratch}/none", status=3)["server"][0] == "problem"


@pytest.mark.parametrize("version", ["0.9.0", "99.0.0"])
def test_another_version_no_assembler_and_a_cache_on_nfs(run, fake_server, version):
    answers = {
        "hello": (None, {"version": version, "protocol": 1}),
        "compile": ({"code": "no_assembler", "message": "there is no ptxas"}, None),
        "toolchains": (None, {"toolchains": []}),
        "stats": (None, {"cache_state": "ok", "cache_dir": "/home/x", "network_filesystem": True}),
    }

    def answer(connection):
        for _, request_id, method, _ in msgpack.Unpacker(connection.makefile("rb", buffering=0)):
            connection.sendall(msgpack.packb([1, request_id, *answers[method]]))

    found = findings(run, "--server", fake_server(answer), status=3)
    assert found["server"][0] == "warning" and version in found["server"][1]
    assert found["assembler"] == ("problem", "no cubin can be made: there is no ptxas")
    assert found["cache"][0] == "warning" and "NFS" in found["cache"][1]
