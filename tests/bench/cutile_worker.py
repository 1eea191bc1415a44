"""Exports cuTile kernels as Tile IR bytecode. It runs under cuTile's Python: see figures.py."""

import json
import runpy
import sys
import tempfile
from pathlib import Path

import cuda.tile as ct
from cuda.tile import compilation
from tile_product import product, scaled_product

CORE = Path(__file__).parents[1] / "compiler" / "suite" / "core" / "kernels.py"
KERNELS = runpy.run_path(str(CORE)) | {"product": product, "scaled_product": scaled_product}


def constraint(argument):
    if "constant" in argument:
        return argument["constant"]
    element = getattr(ct, argument["type"])
    if "rank" not in argument:
        return compilation.ScalarConstraint(element)
    outer = argument["rank"] - 1
    promises = {
        "stride_constant": [None] * outer + [1],
        "shape_divisible_by": 16,
        "stride_divisible_by": [16 // argument["bytes"]] * outer + [1],
        "base_addr_divisible_by": 16,
    }
    return compilation.ArrayConstraint(
        element,
        argument["rank"],
        index_dtype=ct.int32,
        alias_groups=(),
        stride_lower_bound_incl=0,
        may_alias_internally=False,
        **(promises if argument["dense"] else {}),
    )


def export(request):
    signature = compilation.KernelSignature(
        [constraint(argument) for argument in request["arguments"]],
        compilation.CallingConvention.cutile_python_v1(),
        symbol=request["kernel"],
    )
    with tempfile.NamedTemporaryFile() as file:
        compilation.export_kernel(
            KERNELS[request["kernel"]],
            [signature],
            file.name,
            gpu_code="sm_120",
            output_format="tileir_bytecode",
            bytecode_version="13.3",
        )
        return {"bytecode": Path(file.name).read_bytes().hex()}


for line in sys.stdin:
    try:
        reply = export(json.loads(line))
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error}"}
    print(json.dumps(reply), flush=True)
