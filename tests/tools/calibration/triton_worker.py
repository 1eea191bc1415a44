"""Compiles Triton and Gluon kernels to PTX with no GPU, under Triton's Python: see peers.py."""

import importlib
import json
import os
import sys
import time

from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.experimental.gluon._runtime import GluonASTSource

# Subnormals are kept, as in cuTile, and the PTX suits the ptxas that Kiln's goes through.
OPTIONS = {"enable_reflect_ftz": False, "enable_fp_fusion": True, "ptx_version": 90}
TYPES = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float8_e8m0fnu": "u8",
    "uint8": "u8",
    "int8": "i8",
    "int32": "i32",
}


def promises(argument):
    """What a dense array promises cuTile, by position in (pointer, extents, strides)."""
    if not argument["dense"]:
        return []
    return [16] * (1 + argument["rank"]) + [16 // argument["bytes"]] * (argument["rank"] - 1)


def describe(kernel, arguments):
    signature, constants, attributes = {}, {}, {}
    for position, (name, argument) in enumerate(zip(kernel.arg_names, arguments, strict=True)):
        if "constant" in argument:
            signature[name], constants[name] = "constexpr", argument["constant"]
        elif "rank" in argument:
            signature[name] = ("*" + TYPES[argument["type"]], *["i32"] * 2 * argument["rank"])
            for field, divisor in enumerate(promises(argument)):
                attributes[position, field] = [["tt.divisibility", divisor]]
        else:
            signature[name] = TYPES[argument["type"]]
    return signature, constants, attributes


def source_of(request):
    """A twin takes cuTile's arguments. Any other kernel comes with its signature."""
    module, _, name = request["kernel"].rpartition(".")
    kernel = getattr(importlib.import_module(module or "twins"), name)
    kind = GluonASTSource if kernel.is_gluon() else ASTSource
    if "signature" not in request:
        return kind(kernel, *describe(kernel, request["arguments"]))
    constants = request["constants"]
    types = [tuple(each) if isinstance(each, list) else each for each in request["signature"]]
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(i,): [["tt.divisibility", 16]] for i, each in enumerate(types) if each[0] == "*"}
    return kind(kernel, signature, constants, aligned)


def compile_to_ptx(request):
    """Runs the stages of triton.compile up to PTX, without its cache."""
    source = source_of(request)
    target = GPUTarget("cuda", request["capability"], 32)
    backend = make_backend(target)
    options = backend.parse_options(OPTIONS | request["options"])
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    generators = backend.get_codegen_implementation(options)
    module = source.make_ir(target, options, generators, backend.get_module_map(), context)
    stages, metadata = {}, {"target": target, **options.__dict__}
    backend.add_stages(stages, options, source.language)
    start, ttir = time.perf_counter(), ""
    for name, stage in stages.items():
        module = stage(module, metadata)
        if name == "ttir":
            ttir = str(module)
        if name == "ptx":
            break
    return {
        "ptx": module,
        "ttir": ttir,
        "shared": metadata["shared"],
        "seconds": time.perf_counter() - start,
        "scratch": metadata["global_scratch_size"],
        "maps": metadata.get("tensordesc_meta") or [],
    }


for line in sys.stdin:
    try:
        reply = compile_to_ptx(json.loads(line))
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {error} {error.__cause__ or ''}"}
    print(json.dumps(reply), flush=True)
os._exit(0)  # Gluon's bindings would list their leaks as Python shuts down.
