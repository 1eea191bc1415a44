"""Builds one of CUTLASS's products with its host code, and runs it through the test driver."""

import os
import subprocess
import sys
from pathlib import Path

from driver import FOLDER, driver_environment
from support.running import KernelError

from calibration.peers import cutlass_flags, require_nvcc


class CutlassProduct:
    """`launcher` is a module of this folder, which is given the library, the PTX and `words`."""

    def __init__(
        self, folder: Path, source: str, chip: int, macros: dict, launcher: str, words: list
    ):
        self.folder, self.chip, self.launcher, self.words = folder, chip, launcher, words
        command = [
            require_nvcc(),
            "-std=c++17",
            f"-gencode=arch=compute_{chip}a,code=compute_{chip}a",
        ]
        command += [f"-D{name}={value}" for name, value in macros.items()]
        command += [*cutlass_flags(), "-DNDEBUG", "-DCUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL"]
        command += ["-shared", "-Xcompiler=-fPIC", "-nodlink", f"-L{FOLDER}", "-lcuda", "--keep"]
        command += [Path(__file__).with_name(source), "-o", "gemm.so"]
        subprocess.run(command, cwd=folder, check=True)
        self.ptx = (folder / source).with_suffix(".ptx").read_text()

    def run(self, ptx: str, **knobs: object) -> None:
        (self.folder / "run.ptx").write_text(ptx)
        command = [sys.executable, "-m", f"calibration.{self.launcher}", self.folder / "gemm.so"]
        command += [self.folder / "run.ptx", *map(str, self.words)]
        environment = os.environ | driver_environment(devices=f"sm_{self.chip}", **knobs)
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if "test driver: gemm" in done.stderr:
            raise KernelError(done.stderr)
        assert done.returncode == 0, done.stderr
