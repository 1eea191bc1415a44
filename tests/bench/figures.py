"""Compiles a subject with each compiler and measures the code. Figures are kept on disk."""

import contextlib
import hashlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from calibration.peers import Kernel, PeerError, Triton, Worker, describe_arguments
from calibration.simulate import WrongResult, simulate
from support import DEPS, ROOT, SUITE, RpcClient, RpcError, Server, find_ptxas
from support.paths import find_tileiras

from bench import sass
from bench.loops import main_loop_accesses
from bench.workloads import Subject

FOLDER = Path(__file__).parent
CACHE = DEPS / "side-by-side"
CALIBRATION = ROOT / "tests" / "tools" / "calibration"
SOURCES = [
    *(FOLDER / f"{name}.py" for name in ("sass", "loops", "figures")),
    *(FOLDER / f"{name}.py" for name in ("tile_product", "cutile_worker")),
    *(
        CALIBRATION / f"{name}.py"
        for name in ("twins", "tma_twins", "scaled_twins", "gluon_attention")
    ),
    CALIBRATION / "triton_worker.py",
    ROOT / "tests" / "tools" / "ptxsim" / "machine" / "counts.c",
    SUITE / "kernels.py",
]
LEAST_SHARED_BYTES = 163 * 1024  # of the targets compared


def tileiras_command(source: Path, arch: str, cubin: Path) -> tuple[list[object], dict[str, str]]:
    """The command, with a front end's flags, and an environment that names its own toolkit."""
    tileiras = find_tileiras()
    command = [tileiras, source, "-o", cubin, "--gpu-name", arch.removesuffix("a")]
    return [*command, "-O3", "--lineinfo"], os.environ | {"CUDA_HOME": str(tileiras.parents[1])}


def count_traffic(kernel: Kernel, subject: Subject) -> dict:
    try:
        counts = [simulate(kernel, case) for case in subject.cases][0]
    except WrongResult as error:
        return {"error": f"wrong on ptxsim: {error}"}
    in_loop = main_loop_accesses(kernel.ptx, counts)
    return {
        "sectors": counts["global_sectors"],
        "conflicts": counts["bank_conflicts"],
        "loop_conflicts": sum(access["bank_conflicts"] for access in in_loop),
        "loop_wavefronts": sum(access["shared_wavefronts"] for access in in_loop),
        "tensor_copies": counts["tensor_copies"],
    }


class Compilers:
    """Kiln, Triton and tileiras. Each method gives figures, or a map with an `error`."""

    def __init__(self, folder: Path, client: RpcClient, triton: Triton, cutile: Worker):
        self.folder, self.client = folder, client
        self.triton_worker, self.cutile = triton, cutile
        self.ptxas = find_ptxas() or sass.tool("ptxas")
        releases = sorted(path.name for path in DEPS.glob("*/lib/*/*/*tile*.dist-info"))
        releases += sorted(path.name for path in DEPS.glob("triton/lib/*/*/triton*.dist-info"))
        texts = [path.read_text() for path in SOURCES]
        self.identity = [releases, sass.printed(self.ptxas, "--version"), texts]

    def cached(self, key: object, make: Callable[[], dict]) -> dict:
        path = CACHE / hashlib.sha256(json.dumps([self.identity, key]).encode()).hexdigest()
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_text(json.dumps(make()))
            partial.rename(path)
        return json.loads(path.read_text())

    def bytecode(self, subject: Subject) -> bytes:
        if subject.in_suite:
            return (SUITE / "13.3" / f"{subject.kernel}.tilebc").read_bytes()
        request = {"kernel": subject.kernel, "arguments": describe_arguments(subject.cases[0])}
        return bytes.fromhex(self.cached(request, lambda: self.cutile.ask(**request))["bytecode"])

    def assemble(self, ptx: str, arch: str) -> dict:
        """For Triton's PTX, with the ptxas of the same release as Kiln's assembler library."""
        source, cubin = self.folder / "kernel.ptx", self.folder / "kernel.cubin"
        source.write_text(ptx)
        command = [self.ptxas, "-v", "-lineinfo", f"-arch={arch}", source, "-o", cubin]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            return {"error": done.stderr.strip()}
        return sass.measure(cubin) | {
            "spills": sum(map(int, re.findall(r"(\d+) bytes spill stores", done.stderr))),
            "cubin": cubin.read_bytes().hex(),
        }

    def measure_reply(self, reply: dict) -> dict:
        cubin = self.folder / "kernel.cubin"
        cubin.write_bytes(reply["output"])
        return sass.measure(cubin) | {
            "spills": reply["kernels"][0]["spill_store_bytes"],
            "serialised": any(r["name"] == "SerialisedWgmma" for r in reply.get("remarks", [])),
            "cubin": reply["output"].hex(),
        }

    def kiln(self, subject: Subject, arch: str, **options: object) -> dict:
        """The cubin is the one that the tileiras stand-in asks for. ptxsim runs the PTX."""
        request = {"source": self.bytecode(subject), "arch": arch, "line_info": True, **options}
        try:
            text, binary = (
                self.client.call("compile", emit=emit, **request) for emit in ("ptx", "cubin")
            )
        except RpcError as error:
            return {"error": error.message}
        kernel = Kernel(text["output"].decode(), text["kernels"][0].get("dynamic_shared_bytes", 0))
        code = self.cached(binary["output"].hex(), lambda: self.measure_reply(binary))
        code |= {"ptx": kernel.ptx, "shared": kernel.shared}
        return code | count_traffic(kernel, subject)

    def measure_twin(self, subject: Subject, arch: str) -> dict:
        for stages in 3, 2, 1:
            options = {"num_stages": stages, **subject.triton_options}
            try:
                kernel = self.triton_worker.compile(
                    subject.kernel, subject.cases[0], arch, **options
                )
            except PeerError as error:
                return {"error": str(error)}
            if kernel.shared <= LEAST_SHARED_BYTES or "num_stages" in subject.triton_options:
                break
        code = self.assemble(kernel.ptx, arch)
        return code | count_traffic(kernel, subject) | {"ptx": kernel.ptx, "shared": kernel.shared}

    def triton(self, subject: Subject, arch: str) -> dict:
        key = ["triton", subject.name, arch, subject.triton_options]
        return self.cached(key, lambda: self.measure_twin(subject, arch))

    def measure_tileiras(self, bytecode: bytes, arch: str) -> dict:
        source, cubin = self.folder / "kernel.tilebc", self.folder / "kernel.cubin"
        source.write_bytes(bytecode)
        command, env = tileiras_command(source, arch, cubin)
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        if done.returncode:
            return {"error": done.stderr.strip()}
        return sass.measure(cubin) | {"cubin": cubin.read_bytes().hex()}

    def tileiras(self, subject: Subject, arch: str) -> dict:
        key = ["tileiras", subject.name, arch]
        return self.cached(key, lambda: self.measure_tileiras(self.bytecode(subject), arch))


@contextlib.contextmanager
def start_compilers() -> Iterator[Compilers]:
    with (
        tempfile.TemporaryDirectory(prefix="kiln-") as folder,
        Server(Path(folder)) as server,
        server.connect() as client,
        Triton() as triton,
        Worker("cutile", FOLDER / "cutile_worker.py") as cutile,
    ):
        yield Compilers(Path(folder), client, triton, cutile)


def keep_code(folder: Path, stem: str, figures: dict[str, dict]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, code in figures.items():
        path = folder / f"{stem}.{name.lower().replace(', ', '-')}"
        if "ptx" in code:
            Path(f"{path}.ptx").write_text(code["ptx"])
        if "cubin" in code:
            Path(f"{path}.cubin").write_bytes(bytes.fromhex(code["cubin"]))
