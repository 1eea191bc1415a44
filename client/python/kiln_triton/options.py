"""Decides which kernels Kiln may take. What it does not know to be harmless goes to Triton."""

# mypy: disable-error-code="import-not-found"
from __future__ import annotations

import dataclasses
import os
import sys
from typing import Any

from triton import knobs
from triton.backends.compiler import Language
from triton.backends.nvidia import compiler as nvidia
from triton.tools.tensor_descriptor import TensorDescriptor

from kiln_triton.helper import Fallback, Reply

_SENT = {"num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion", "enable_reflect_ftz"}
# Triton's front end applies these, so the IR has all that they mean.
_IN_THE_IR = {
    "allowed_dot_input_precisions",
    "debug",
    "default_dot_input_precision",
    "deprecated_fp8_dot_operand_dtypes",
    "max_num_imprecise_acc_default",
    "sanitize_overflow",
    "supported_fp8_dtypes",
}
# The launcher applies the first two. The last tunes LLVM's scheduler.
_NOT_KILNS = {"launch_cooperative_grid", "launch_pdl", "sched4reg"}
_ANY_VALUE = _SENT | _IN_THE_IR | _NOT_KILNS

_LIBDEVICE = os.path.join(os.path.dirname(nvidia.__file__), "lib", "libdevice.10.bc")
_USUAL_VALUES = {field.name: field.default for field in dataclasses.fields(nvidia.CUDAOptions)} | {
    "ptx_options": None,  # its default comes from PTXAS_OPTIONS
    "extern_libs": (("libdevice", _LIBDEVICE),),
}

# Of the variables that Triton keys its cache on. The others steer or inspect its own passes.
_HONOURED_VARIABLES = {
    "MLIR_DISABLE_MULTITHREADING",
    "TRITON_DEFAULT_FP_FUSION",
    "TRITON_DISABLE_LINE_INFO",
    "TRITON_F32_DEFAULT",
    "TRITON_OVERRIDE_ARCH",
}


def _check_options(options: Any, capability: int) -> None:
    usual = _USUAL_VALUES | {"arch": f"sm{capability}"}
    for name, value in vars(options).items():
        if name not in _ANY_VALUE and value != usual.get(name) and (value or usual.get(name)):
            raise Fallback("option", f"the option {name} is {value!r}")


def _check_settings(variables: dict[str, str]) -> None:
    for name, value in variables.items():
        if name not in _HONOURED_VARIABLES and value != "false":
            raise Fallback("option", f"{name} is set")
    settings = {
        "TRITON_KERNEL_OVERRIDE": knobs.compilation.override,
        "TRITON_DUMP_PTXAS_LOG": knobs.nvidia.dump_ptxas_log,
        "DISABLE_PTXAS_OPT": knobs.nvidia.disable_ptxas_opt,
        "USE_IR_LOC": knobs.compilation.use_ir_loc,
        "add_stages_inspection_hook": knobs.runtime.add_stages_inspection_hook,
        # How Proton adds its passes, before Triton 3.9 and since.
        "CUDABackend.instrumentation": getattr(nvidia.CUDABackend, "instrumentation", None),
        "instrumentation": getattr(sys.modules.get("triton._instrumentation"), "_callbacks", None),
    }
    for name, setting in settings.items():
        if setting:
            raise Fallback("option", f"{name} is set")


def check_source(source: Any) -> None:
    if source.language != Language.TRITON:
        raise Fallback("input", "the kernel is written in Gluon")
    if source.ext != "ttir":
        raise Fallback("input", f"the input is {source.ext}, not Triton IR")


def check(options: Any, capability: int, variables: dict[str, str]) -> None:
    _check_options(options, capability)
    _check_settings(variables)


def check_result(options: Any, reply: Reply) -> None:
    """To Kiln's compiler, warps and registers are hints. Some callers need them as they are."""
    if options.maxnreg and reply["registers"] > options.maxnreg:
        raise Fallback("resources", "Kiln's code needs more registers than maxnreg")
    # Triton's launcher will start this many blocks for each program.
    if options.num_ctas > 1 and b"\n.reqnctapercluster " not in reply["ptx"]:
        raise Fallback("resources", "Kiln cannot split the kernel over num_ctas blocks")
    # All blocks of such a grid must fit on the chip at once, and its size is chosen for that.
    if options.launch_cooperative_grid and reply["warps"] != options.num_warps:
        raise Fallback("resources", "Kiln would change num_warps of a cooperative grid")


def request_words(options: Any, capability: int, is_plain: bool) -> list[int]:
    """In the order that kiln-triton takes them."""
    return [
        capability,
        options.num_warps,
        max(options.num_stages, 1),  # 0 would ask for the default
        options.maxnreg or 0,
        options.num_ctas if options.num_ctas > 1 else 0,
        int(bool(options.enable_fp_fusion)),
        int(bool(options.enable_reflect_ftz)),
        int(hasattr(TensorDescriptor, "round_f32_to_tf32")),
        int(is_plain),
        int(not knobs.compilation.disable_line_info),
    ]
