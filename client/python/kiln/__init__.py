"""Compiles GPU kernels through a Kiln server.

import kiln

result = kiln.compile(Path("softmax.tilebc"), arch="sm_90", emit="cubin")
print(result.cached, result.kernels[0].block, len(result.output))
"""

from kiln.client import Client, compile, compile_many, stats
from kiln.messages import (
    CompileError,
    FallbackWarning,
    Kernel,
    KilnError,
    OutOfResources,
    Parameter,
    Remark,
    Request,
    Result,
    Unavailable,
)

__all__ = [
    "Client",
    "CompileError",
    "FallbackWarning",
    "Kernel",
    "KilnError",
    "OutOfResources",
    "Parameter",
    "Remark",
    "Request",
    "Result",
    "Unavailable",
    "compile",
    "compile_many",
    "stats",
]
