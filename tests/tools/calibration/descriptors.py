"""Compiles a Triton or Gluon kernel, and launches it on ptxsim as Triton would."""

import math
from dataclasses import dataclass

import numpy as np
from support.running import Outcome, TensorMap, run_ptx

from calibration.peers import Triton

TYPES = {"float16": "fp16", "float32": "fp32", "uint8": "u8", "int16": "i16", "int32": "i32"}
TYPES |= {"uint32": "u32", "int64": "i64", "int8": "i8", "bfloat16": "bf16"}
TYPES |= {"float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5"}
SWIZZLE_BYTES = [0, 32, 64, 128]


@dataclass
class Descriptor:
    """A tensor descriptor from the host. Gluon's also name their `layout`."""

    array: np.ndarray
    block: tuple[int, ...]
    layout: str | None = None
    fill: str = "zero"
    shape: tuple[int, ...] | None = None


def type_of(argument: object) -> str | list[str]:
    if isinstance(argument, Descriptor):
        block = ",".join(map(str, argument.block))
        layout = f",{argument.layout}" if argument.layout else ""
        return f"tensordesc<{TYPES[argument.array.dtype.name]}[{block}]{layout}>"
    if isinstance(argument, np.ndarray):
        return "*" + TYPES[argument.dtype.name]
    return ["i32"] * len(argument) if isinstance(argument, tuple) else "i32"


def as_stored(array: np.ndarray) -> np.ndarray:
    """Neither files nor maps have types for floats of 8 bits."""
    return array.view(np.uint8) if array.dtype.name.startswith("float8") else array


class DescriptorKernel:
    """`name` is MODULE.KERNEL. `options` are Triton's, and upper-case ones are constants."""

    def __init__(
        self, triton: Triton, name: str, arguments: list, grid=(1,), chip=90, **options: object
    ):
        self.reply = triton.ask(
            kernel=name,
            signature=[type_of(argument) for argument in arguments],
            constants={key: value for key, value in options.items() if key.isupper()},
            options={key: value for key, value in options.items() if not key.isupper()},
            capability=chip,
        )
        self.ptx = self.reply["ptx"]
        self.cluster = options.get("num_ctas", 1)
        self.grid = (grid[0] * self.cluster, *grid[1:])
        self.words, self.places = [], []
        maps = iter(self.reply["maps"])
        for argument in arguments:
            self.places.append(len(self.words))
            if isinstance(argument, Descriptor):
                self.add_descriptor(argument, next(maps))
            elif isinstance(argument, np.ndarray):
                self.words.append(as_stored(argument))
            else:
                self.words += argument if isinstance(argument, tuple) else [argument]
        scratch = np.zeros(max(1, self.reply["scratch"] * math.prod(self.grid)), np.uint8)
        self.words += [scratch, 0]

    def add_descriptor(self, given: Descriptor, wanted: dict) -> None:
        """The compiler chooses the box and the swizzle. The shape and strides follow the map."""
        array, swizzle = as_stored(given.array), SWIZZLE_BYTES[wanted["swizzle"]]
        self.words.append(TensorMap(array, wanted["block_size"], swizzle, given.fill, given.shape))
        self.words += given.shape or array.shape
        self.words += [stride // array.itemsize for stride in array.strides]

    def run(self, ptx: str | None = None, seed: int = 0) -> Outcome:
        """Gives the arguments as the launch left them, and prints the counts."""
        flags = ["--shared", self.reply["shared"], "--cluster", self.cluster, "--seed", seed]
        flags += ["--counts", "-"]
        outcome = run_ptx(ptx or self.ptx, self.words, self.grid, list(map(str, flags)))
        return Outcome([outcome.arguments[place] for place in self.places], outcome.printed)
