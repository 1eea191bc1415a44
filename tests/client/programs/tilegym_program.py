"""Runs TileGym's matmul and attention as on an H100, and keeps each candidate's cubin.

PROGRAM OUT-FOLDER. The device is a stand-in, and nothing is launched; the compile is cuTile's own.
"""

import importlib
import sys
import tempfile
from pathlib import Path

from production import no_gpu
from production.export import MULTIPROCESSORS, Exporter


class Keeper(Exporter):
    count = 0

    def save(self, *arguments):
        result = self.compile_tile(*arguments)
        self.count += 1
        (self.folder / f"{self.workload}.{self.count}.cubin").write_bytes(result.cubin)
        result.cubin = b"unused\0"
        return result


with tempfile.TemporaryDirectory() as scratch:
    no_gpu.install(Path(scratch), "sm_90", MULTIPROCESSORS["sm_90"])
    del sys.modules["patches"].PatchOnImport.patches["cuda.tile._compile"]
    keeper = Keeper(Path(sys.argv[1]), "sm_90")
    keeper.install()
    workloads = importlib.import_module("production.catalogue").load()
    inputs = importlib.import_module("production.inputs").Inputs("cpu", blank=True)
    for keeper.workload in "matmul", "attention_128":
        workload = workloads[keeper.workload]
        workload.run(*workload.make(inputs))
