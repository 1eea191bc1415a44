"""Whole programs with and without the stand-ins. Each run starts with its own caches empty, as on a
new machine; Kiln's is empty when cold, and holds the previous run's work when warm."""

import itertools
import os
import shutil
import subprocess

from driver import driver_environment
from support import BIN, ROOT, SUITE, find_ptxas, peer_python, private_environment, program

from bench.harness import faster, interleave, process, timed

PEERS = ["cutile", "triton"]
PROGRAMS = ROOT / "tests/client/programs"
KERNELS = "vadd saxpy2d gelu transpose softmax rmsnorm layernorm cumsum".split()


class Machine:
    def __init__(self, bench):
        self.bench = bench
        self.env = private_environment(bench.folder)
        self.env["PATH"] = f"{BIN}:{self.env['PATH']}"
        self.numbers = itertools.count()

    def new_folder(self):
        folder = self.bench.folder / f"run{next(self.numbers)}"
        folder.mkdir()
        return folder

    def with_shims(self, env, *flags):
        script = 'lines=$(kiln shims "$@") && eval "$lines" && env -0'
        command = ["sh", "-c", script, "sh", self.new_folder(), *flags]
        listing = subprocess.check_output(command, env=env, text=True)
        return dict(line.split("=", 1) for line in listing.split("\0") if line)

    def stop_server(self, env):
        subprocess.run([program("kiln"), "stop"], env=env, check=True, capture_output=True)

    def compare(self, work, measure, env, *shim_flags):
        """`measure(env)` gives seconds. A cold run also pays for starting the server."""
        shimmed = self.with_shims(env, *shim_flags) | {"KILN_STRICT": "1"}

        def cold():
            self.stop_server(shimmed)
            shimmed["XDG_CACHE_HOME"] = str(self.new_folder())
            return measure(shimmed)

        try:
            runs = [lambda: measure(env), cold, lambda: measure(shimmed)]
            plain, *with_kiln = interleave(runs, self.bench.rounds(3))
        finally:
            self.stop_server(shimmed)
        for state, seconds in zip(("cold", "warm"), with_kiln):
            yield faster(f"{work}, {state}", seconds, plain, "without Kiln")


def cutile_rows(machine):
    python = peer_python("cutile")

    def measure(env):
        env = env | {"CUDA_TILE_CACHE_DIR": str(machine.new_folder())}
        # The test driver cannot run NVIDIA's cubins, so neither side launches.
        return process([python, PROGRAMS / "cutile_compiles.py", SUITE], env)()

    work = "cuTile Python compiles the core suite"
    env = machine.env | driver_environment(devices="sm_80")
    yield from machine.compare(work, measure, env, "--python", python, "--override-wheel")


def triton_rows(machine):
    python = peer_python("triton")

    def measure(env):
        folder = machine.new_folder()
        script = shutil.copy(PROGRAMS / "triton_program.py", folder)
        env = env | {"TRITON_CACHE_DIR": str(folder / "cache"), "KILN_BASE_DIR": str(folder)}
        return process([python, script, 80, 8], env)()

    env = machine.env | {"PYTHONPATH": str(ROOT / "client/python"), "TRITON_DEFAULT_FP_FUSION": "1"}
    for how, flags in ("the stand-in", []), ("the remote cache", ["--triton-cache"]):
        work = f"Triton, 8 kernels from a new folder, {how}"
        yield from machine.compare(work, measure, env, "--python", python, *flags)


def crowd_rows(machine):
    folder = machine.new_folder()
    with machine.bench.server() as server:
        for name in KERNELS:
            source = (SUITE / f"13.3/{name}.tilebc").read_bytes()
            (folder / f"{name}.ptx").write_bytes(server.call("compile", source=source)["output"])
    script = 'for k; do ptxas -arch=sm_80 "$k.ptx" -o "$k.$0.cubin" || exit; done'

    def assemble_all(env):
        commands = [["sh", "-c", script, str(number), *KERNELS] for number in range(16)]
        crowd = [subprocess.Popen(command, env=env, cwd=folder) for command in commands]
        if any([each.wait() for each in crowd]):
            raise RuntimeError("an assembly failed")

    env = machine.env | {"PATH": f"{machine.env['PATH']}{os.pathsep}{find_ptxas().parent}"}
    work = "16 processes assemble the same 8 kernels"
    yield from machine.compare(work, lambda env: timed(lambda: assemble_all(env))(), env)


def rows(bench):
    machine = Machine(bench)
    for group in cutile_rows, triton_rows, crowd_rows:
        yield from group(machine)
