"""Runs TileGym's matmul and attention as on an H100, and keeps each candidate's cubin.

PROGRAM OUT-FOLDER. The device is a stand-in, and nothing is launched; the compile is cuTile's own.
"""

import importlib
import sys
import tempfile
from pathlib import Path

from production import no_gpu
from production.export import MULTIPROCESSORS

out = Path(sys.argv[1])
scratch = tempfile.TemporaryDirectory()
no_gpu.install(Path(scratch.name), "sm_90", MULTIPROCESSORS["sm_90"])
no_gpu.skip_launches()
del sys.modules["patches"].PatchOnImport.patches["cuda.tile._compile"]
# These import cuTile, so they must come after the stand-in device.
ct, front_end, tuning = map(
    importlib.import_module, ["cuda.tile", "cuda.tile._compile", "production.tuning"]
)
compile_tile = front_end.compile_tile


def compile_and_keep(*arguments):
    result = compile_tile(*arguments)
    (out / f"{name}.{len(list(out.iterdir()))}.cubin").write_bytes(result.cubin)
    result.cubin = b"unused\0"
    return result


def launch_each(space, stream, grid, kernel, arguments, hints=lambda _: {}, **_):
    for config in space:
        ct.launch(stream, grid(config), kernel.replace_hints(**hints(config)), arguments(config))
    return tuning.winner(space[0])


front_end.compile_tile = compile_and_keep
ct.tune.exhaustive_search = launch_each
workloads = importlib.import_module("production.catalogue").load()
inputs = importlib.import_module("production.inputs").Inputs("cpu", blank=True)
for name in "matmul", "attention_128":
    workloads[name].run(*workloads[name].make(inputs))
scratch.cleanup()
