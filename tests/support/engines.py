"""Runs one kernel on arguments given by name, on the interpreter or compiled on ptxsim."""

import json
from typing import Any

import numpy as np

from support import running
from support.rpc import RpcClient


def evaluate_grid(expression: str, scalars: dict[str, Any]) -> int:
    """The value of a reply's grid expression, whose grammar is a subset of Python's."""
    functions = {"ceil_div": lambda left, right: -(-left // right), "min": min, "max": max}
    return int(eval(expression, {"__builtins__": {}} | functions, scalars))


def arrays_by_name(arguments: dict[str, Any], outcome: running.Outcome) -> dict[str, np.ndarray]:
    named = zip(arguments, outcome.arguments, strict=True)
    return {name: value for name, value in named if isinstance(value, np.ndarray)}


class Engines:
    """Arguments go by parameter name, in order. Passing one array twice makes them alias."""

    def __init__(self, client: RpcClient):
        self.client = client
        self.reply: dict[str, Any] = {}

    def interpret(self, source: str, arguments: dict[str, Any], grid: Any = 1) -> Any:
        """Every array after the launch, by name."""
        return arrays_by_name(arguments, running.interpret(source, list(arguments.values()), grid))

    def compile(self, source: str, **options: Any) -> str:
        """The PTX. The whole reply stays in `reply`."""
        self.reply = self.client.call("compile", source=source, **options)
        return str(self.reply["output"].decode())

    def simulate(
        self, source: str, arguments: dict[str, Any], grid: Any = None, **options: Any
    ) -> Any:
        """The same from the compiled kernel; without a grid, on the one that the reply gives."""
        self.compile(source, **options)
        kernel = self.reply["kernels"][0]
        grid = grid or evaluate_grid(kernel["grid"][0], arguments)
        outcome = running.simulate(self.reply, list(arguments.values()), grid)
        return arrays_by_name(arguments, outcome)

    def count_instructions(self, source: str, arguments: dict[str, Any], **options: Any) -> int:
        """How many warp instructions a launch runs, on the grid that the reply gives."""
        self.compile(source, **options)
        grid = evaluate_grid(self.reply["kernels"][0]["grid"][0], arguments)
        given = list(arguments.values())
        outcome = running.simulate(self.reply, given, grid, flags=["--counts", "-"])
        return int(json.loads(outcome.printed)["instructions"])
