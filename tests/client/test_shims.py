"""`kiln shims` wraps what each caller would have run, and leaves every caller working."""

import os
import sys
from pathlib import Path

import pytest
from support import ROOT, SUITE, peer, peer_python
from support.toolchains import fake_ptxas

TRITON_TOOLS = "triton/backends/nvidia/bin"


@pytest.fixture
def install(scratch):
    """`install(folder, release)` puts a ptxas among the packages that `python` sees."""

    def put(folder, release):
        tools = scratch / "packages" / folder
        tools.mkdir(parents=True)
        (scratch / "packages" / folder.split("/")[0] / "__init__.py").touch()
        return fake_ptxas(tools, release=release)

    return put


@pytest.fixture
def python(run, scratch):
    run.env["PYTHONPATH"] = str(scratch / "packages")
    return ["--python", sys.executable]


def release_for_triton(run, env):
    return run(Path(env["TRITON_PTXAS_PATH"]), "--version").stdout.split()[-2].strip(",")


def test_triton_keeps_the_ptxas_that_it_would_have_run(run, shims, python, install, scratch):
    install(TRITON_TOOLS, "12.8")
    env = shims(*python)
    assert release_for_triton(run, env) == "12.8"
    assert "TRITON_PTXAS_BLACKWELL_PATH" not in env
    install("torch/bin", "13.0")  # Inductor points Triton at this one.
    env = shims(*python, env=env)
    assert release_for_triton(run, env) == "13.0"
    env["TRITON_PTXAS_PATH"] = str(fake_ptxas(scratch, release="13.2"))
    for _ in range(2):
        env = shims(*python, env=env)
        assert release_for_triton(run, env) == "13.2"


def test_a_triton_that_cannot_be_seen_is_left_alone(run, shims, python, install):
    own = install(TRITON_TOOLS, "12.8")
    env = shims(*python)
    own.unlink()
    # A failure here has Triton look for its own again, where another ptxas might be too old.
    run(Path(env["TRITON_PTXAS_PATH"]), "--version", status=3)
    assert not [name for name in shims(*python, env=env) if name.startswith("TRITON_PTXAS")]


def test_the_triton_cache_needs_the_package(run, python, scratch):
    command = ["kiln", "shims", scratch / "shims", *python, "--triton-cache"]
    refused = run(*command, status=3)
    assert "cannot import kiln" in refused.stderr and not refused.stdout
    accepted = run(*command, env={"PYTHONPATH": str(ROOT / "client/python")})
    assert "TRITON_CACHE_MANAGER" in accepted.stdout


def test_cutile_finds_the_disassembler_beside_the_stand_in(run, shims):
    tileiras = next(peer("cutile").glob("lib/*/site-packages/nvidia/*/bin/tileiras"))
    script = (
        "import sys; from cuda.tile import _compile; _compile._find_pip_tileiras = lambda: None;"
        "print(_compile._find_compiler_bin().path);"
        "print(_compile._bytecode_to_mlir_text(open(sys.argv[1], 'rb').read()))"
    )
    env = shims("--tileiras", tileiras, env=shims("--tileiras", tileiras))
    done = run(peer_python("cutile"), "-c", script, SUITE / "13.2/vadd.tilebc", env=env)
    chosen, _, text = done.stdout.partition("\n")
    assert os.path.realpath(chosen).endswith("/kiln") and "@vadd" in text
