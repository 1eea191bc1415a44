"""The ptxas stand-in gives what the real program would."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess

import pytest
from support import sample_ptx
from support.toolchains import fake_ptxas


@pytest.fixture
def stand_in(shims, shim_dir, ptxas):
    shims("--ptxas", ptxas)
    return shim_dir / "bin/ptxas"


@pytest.fixture
def registered(start_server, ptxas):
    return start_server("--toolchain", ptxas)


def stats(run):
    return json.loads(run("kiln", "stats", "--json").stdout)


def observe(run, program, words, folder, **options):
    """All that a caller can see, but for timing lines."""
    (folder / "out.cubin").write_bytes(b"from an earlier build")
    (folder / "elf.o").unlink(missing_ok=True)
    done = run(program, *words.split(), cwd=folder, status=None, **options)
    files = [folder / "out.cubin", folder / "elf.o"]
    errors = re.sub(r".*Compile time.*\n", "", done.stderr)
    return done.returncode, done.stdout, errors, [f.exists() and f.read_bytes() for f in files]


@pytest.fixture
def inputs(scratch):
    (scratch / "store.ptx").write_text(sample_ptx())
    (scratch / "bad.ptx").write_text(sample_ptx().replace("mov.u32", "mov.bogus"))
    (scratch / "flags").write_text("-v\n--gpu-name sm_86\n")
    (scratch / "quoted").write_text('"-arch=sm_86"')
    return scratch


def test_a_miss_and_a_hit_equal_the_real_program(run, stand_in, ptxas, inputs):
    command_lines = [
        "-lineinfo -v --regAllocOptLevel=2 --gpu-name=sm_80 store.ptx -o out.cubin",  # Triton
        "-arch=sm_90a -m64 store.ptx -o out.cubin",  # nvcc
        "-arch=sm_80 -m64 store.ptx",
        "-m64 -O0 --gpu-name sm_80 --output-file out.cubin store.ptx",  # clang
        "./store.ptx -o=out.cubin -arch=sm_80 --warn-on-spills",  # JAX
        "-c -arch sm_80 -maxrregcount 8 store.ptx -o out.cubin",
        "-optf flags store.ptx -o out.cubin",
    ]
    for words in command_lines:
        real = observe(run, ptxas, words, inputs)
        assert real[0] == 0
        assert observe(run, stand_in, words, inputs) == real, words
        assert observe(run, stand_in, words, inputs) == real, words
    assert (stats(run)["misses"], stats(run)["hits"]) == (len(command_lines),) * 2


def test_failures_and_odd_command_lines_equal_the_real_program(run, stand_in, ptxas, inputs):
    for words in [
        "-arch=sm_80 bad.ptx -o out.cubin",
        "-arch=sm_1 store.ptx -o out.cubin",
        "missing.ptx -o out.cubin",
        "store.ptx -o missing/out.cubin -arch=sm_75",
        "store.ptx store.ptx",
        "-g -arch=sm_80 store.ptx -o out.cubin",
        "-astoolspatch -arch=sm_80 store.ptx -o out.cubin",
        "--no-such-flag store.ptx",
        "--split-compile 2 store.ptx -o out.cubin",
        "-optf quoted store.ptx -o out.cubin",
        "store.ptx -o",
        "",
    ]:
        assert observe(run, stand_in, words, inputs) == observe(run, ptxas, words, inputs), words
    assert stats(run)["hits"] == 0


def test_the_version_needs_no_server(run, stand_in, ptxas, scratch):
    env = {"KILN_SERVER": f"unix:{scratch}/absent", "KILN_STRICT": "1"}
    assert run(stand_in, "--version", env=env).stdout == run(ptxas, "--version").stdout


def test_a_changed_options_file_or_binary_is_a_miss(run, shims, shim_dir, ptxas, inputs):
    own = shutil.copy(ptxas, inputs / "ptxas")
    shims("--ptxas", own)

    def misses_after_compiling():
        run(shim_dir / "bin/ptxas", "-optf", "flags", "store.ptx", cwd=inputs)
        return stats(run)["misses"]

    def explained():
        result = json.loads(run("kiln", "explain", "--json").stdout)
        return [difference["field"] for difference in result["differences"]]

    assert (misses_after_compiling(), misses_after_compiling()) == (1, 1)
    (inputs / "flags").write_text("-v\n--gpu-name sm_89\n")
    assert (misses_after_compiling(), explained()) == (2, ["target"])
    with open(own, "ab") as binary:
        binary.write(b"\0")
    assert (misses_after_compiling(), explained()) == (3, ["toolchain"])


def test_a_named_server_runs_only_what_its_operator_registered(
    run, shims, shim_dir, ptxas, registered, inputs
):
    own = shutil.copy(ptxas, inputs / "ptxas")
    shims("--ptxas", own)
    words, stand_in = "store.ptx -o out.cubin", shim_dir / "bin/ptxas"
    real = observe(run, ptxas, words, inputs)
    assert observe(run, stand_in, words, inputs, server=registered) == real
    with open(own, "ab") as binary:
        binary.write(b"\0")
    status, _, errors, files = observe(run, stand_in, words, inputs, server=registered)
    assert (status, files) == (0, real[3]) and "running ptxas locally" in errors
    after = registered.call("stats")
    assert (after["misses"], after["hits"]) == (1, 0)


def test_a_broken_server_means_the_real_program(run, stand_in, ptxas, broken_server, inputs):
    env = {"KILN_SERVER": broken_server, "KILN_TIMEOUT": "300ms"}
    words = "store.ptx -o out.cubin"
    status, _, errors, files = observe(run, stand_in, words, inputs, env=env)
    assert (status, files) == (0, observe(run, ptxas, words, inputs)[3])
    assert errors.count("\n") == 1 and "running ptxas locally" in errors
    status, _, errors, _ = observe(run, stand_in, words, inputs, env=env | {"KILN_STRICT": "1"})
    assert status == 3 and "KILN_STRICT" in errors


@pytest.mark.parametrize("command", ['"$REAL_PTXAS"', "only-on-the-callers-path"])
def test_a_wrapper_that_needs_its_callers_environment_runs_locally(
    run, shims, shim_dir, ptxas, inputs, command
):
    wrapper = inputs / "wrapper"
    wrapper.write_text(f'#!/bin/sh\n# kiln-depends: {ptxas}\nexec {command} "$@"\n')
    wrapper.chmod(0o755)
    (inputs / "only-on-the-callers-path").symlink_to(ptxas)
    shims("--ptxas", wrapper)
    env = {"REAL_PTXAS": str(ptxas), "PATH": f"{inputs}:{run.env['PATH']}"}
    words, stand_in = "store.ptx -o out.cubin", shim_dir / "bin/ptxas"
    status, _, errors, files = observe(run, stand_in, words, inputs, env=env)
    assert (status, files) == (0, observe(run, wrapper, words, inputs, env=env)[3])
    assert errors.count("\n") == 1 and "clean environment" in errors
    assert observe(run, stand_in, words, inputs, env=env | {"KILN_STRICT": "1"})[0] == 3


def test_an_opaque_script_runs_locally_and_says_so(run, shim_dir, inputs):
    wrapper = inputs / "wrapper"
    wrapper.write_text('#!/bin/sh\nexec "${0%/*}/${CHOICE:-real}" "$@"\n')
    wrapper.chmod(0o755)
    assert "kiln-depends" in run("kiln", "shims", shim_dir, "--ptxas", wrapper).stderr
    for release in "old", "new":
        fake_ptxas(inputs, f"echo {release}", name="real")
        done = run(shim_dir / "bin/ptxas", "store.ptx", "-o", "out.cubin", cwd=inputs)
        assert done.stdout == f"{release}\n" and "a script hides" in done.stderr
    assert stats(run)["compiles"] == 0


@pytest.mark.parametrize("kind", ["link", "script"])
def test_a_ptxas_that_now_leads_elsewhere_is_followed(run, shims, shim_dir, inputs, kind):
    def point_at(name):
        real, pointer = fake_ptxas(inputs, f"echo {name}", name=name), inputs / "ptxas"
        pointer.unlink(missing_ok=True)
        if kind == "link":
            pointer.symlink_to(real)
        else:
            pointer.write_text(f'#!/bin/sh\nexec "{real}" "$@"\n')
            pointer.chmod(0o755)
        return pointer

    shims("--ptxas", point_at("old"))
    for name in "old", "old", "new":
        point_at(name)
        assert run(shim_dir / "bin/ptxas", "store.ptx", cwd=inputs).stdout == f"{name}\n"
    assert (stats(run)["misses"], stats(run)["hits"]) == (2, 1)


def test_a_cubin_that_the_server_cut_short_is_made_locally(run, shims, shim_dir, ptxas, inputs):
    before = f'"{ptxas}" "$@"; [ "$AT_HOME" ] || truncate -s 900 "$output"; exit 0'
    shims("--ptxas", fake_ptxas(inputs, before))
    words = "store.ptx -o out.cubin"
    status, _, errors, files = observe(
        run, shim_dir / "bin/ptxas", words, inputs, env={"AT_HOME": "1"}
    )
    assert (status, files) == (0, observe(run, ptxas, words, inputs)[3])
    assert "no whole cubin" in errors and stats(run)["entries"] == 0


@pytest.mark.parametrize("room_bytes", [0, 900])
@pytest.mark.parametrize("is_served", [True, False])
def test_a_full_disk_is_a_failure(run, stand_in, registered, inputs, room_bytes, is_served):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room_bytes, room_bytes))

    env = {"KILN_SERVER": registered.address if is_served else f"unix:{inputs}/absent"}
    options = {"cwd": inputs, "env": env, "preexec_fn": fill_disk, "status": 3}
    assert "out.cubin" in run(stand_in, "store.ptx", "-o", "out.cubin", **options).stderr
    assert not (inputs / "out.cubin").exists()


def test_a_local_crash_reaches_the_caller_as_one(run, shims, shim_dir, inputs):
    shims("--ptxas", fake_ptxas(inputs, "kill -TERM $$"))
    env = {"KILN_SERVER": f"unix:{inputs}/absent"}
    run(shim_dir / "bin/ptxas", "store.ptx", cwd=inputs, env=env, status=-signal.SIGTERM)


def test_a_server_finds_the_ptxas_behind_the_stand_in(run, stand_in, scratch, ptx_file):
    env = {"PATH": str(stand_in.parent), "CUDA_HOME": str(scratch)}
    flags = ["--emit", "cubin", "--assembler", "ptxas", "--strict", "--json"]
    done = run("kiln", "compile", ptx_file, *flags, env=env)
    assert json.loads(done.stdout)["assembler"].startswith("ptxas")


def test_sixteen_processes_share_eight_compiles(run, stand_in, registered, scratch):
    for number in range(8):
        (scratch / f"{number}.ptx").write_text(sample_ptx(value=number))
    script = 'for k in 0 1 2 3 4 5 6 7; do "$0" $k.ptx -o $k.$1.cubin || exit; done'
    env = run.env | {"KILN_SERVER": registered.address, "KILN_STRICT": "1"}
    crowd = [
        subprocess.Popen(["sh", "-c", script, stand_in, str(n)], cwd=scratch, env=env)
        for n in range(16)
    ]
    assert [process.wait(120) for process in crowd] == [0] * 16
    assert registered.call("stats")["compiles"] == 8
    assert len({path.read_bytes() for path in scratch.glob("*.cubin")}) == 8


def test_a_base_folder_lets_two_checkouts_share_line_information(run, stand_in, scratch):
    def compile_in(name, **env):
        folder = scratch / name
        folder.mkdir(exist_ok=True)
        (folder / "kernel.py").write_text("pass\n")
        text = sample_ptx().replace("    ret;", "    .loc 1 1 1\n    ret;")
        (folder / "k.ptx").write_text(text + f'.file 1 "{folder}/kernel.py"\n')
        run(stand_in, "-lineinfo", "k.ptx", cwd=folder, env=env)
        return (folder / "elf.o").read_bytes()

    first = compile_in("one")
    os.utime(scratch / "one/kernel.py", (1, 1))
    assert compile_in("one") == first != compile_in("two")
    assert os.fsencode(scratch / "one") in first
    shared = [compile_in(name, KILN_BASE_DIR=str(scratch / name)) for name in ("one", "two")]
    assert shared[0] == shared[1] and os.fsencode(scratch) not in shared[0]
    assert (stats(run)["misses"], stats(run)["hits"]) == (3, 2)


def test_making_the_shims_twice_still_wraps_the_real_program(run, shims, shim_dir, ptxas, inputs):
    env = shims(env=shims())
    assert shutil.which("ptxas", path=env["PATH"]) == str(shim_dir / "bin/ptxas")
    (inputs / "ptxas").symlink_to(shim_dir / "bin/ptxas")
    run(inputs / "ptxas", "store.ptx", cwd=inputs, env=env)
    run("kiln", "compile", "store.ptx", "--validate", "--assembler=ptxas", cwd=inputs, env=env)
    assert stats(run)["compiles"] == 2


def test_shims_never_replace_a_real_program(run, scratch):
    (scratch / "bin").mkdir()
    (scratch / "bin/ptxas").write_text("precious")
    assert "folder of their own" in run("kiln", "shims", scratch, status=3).stderr
    assert (scratch / "bin/ptxas").read_text() == "precious"
