"""Reads the `//@` lines of a file test."""

import ast
import copy
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from support.running import Offset, array_of

from files.arrays import DTYPES, bf16, decode, from_bf16, sample, scaled, small


@dataclass
class Expectation:
    """`values` of None asks only that ptxsim and the interpreter agree."""

    values: np.ndarray | None
    rtol: float
    atol: float


@dataclass
class Run:
    grid: object = 1
    kernel: str | None = None
    arguments: dict = field(default_factory=dict)
    interp_flags: list = field(default_factory=list)
    sim_flags: list = field(default_factory=list)
    expected: dict = field(default_factory=dict)
    faults: list = field(default_factory=list)
    sim_faults: list = field(default_factory=list)
    printed: list = field(default_factory=list)


@dataclass
class Pattern:
    regex: str
    count: int | None  # None: at least one
    target: str | None


@dataclass
class FileTest:
    path: Path | None
    runs: list = field(default_factory=list)
    targets: list = field(default_factory=lambda: ["sm_80"])
    levels: list = field(default_factory=lambda: [0, 3])
    options: dict = field(default_factory=dict)
    errors: list = field(default_factory=list)
    patterns: list = field(default_factory=list)
    remarks: list = field(default_factory=list)
    fits: bool = False
    has_assembly: bool = False


class Reader:
    """Each directive is the method of its name."""

    def __init__(self, path):
        self.test = FileTest(path)
        self.current = Run()
        self.rtol = self.atol = 0.0
        self.names = {"np": np, "rng": np.random.default_rng(7), "Offset": Offset, **DTYPES}
        self.names |= {
            "bf16": bf16,
            "from_bf16": from_bf16,
            "decode": decode,
            "scaled": scaled,
            "inf": np.inf,
            "nan": np.nan,
        }
        self.names |= {"zeros": np.zeros, "full": np.full, "arange": np.arange}
        self.names |= {"sample": sample, "small": small}

    def evaluate(self, expression):
        with np.errstate(all="ignore"):
            return eval(expression, self.names)

    def bind(self, text):
        name, expression = (part.strip() for part in text.split("=", 1))
        return name, self.evaluate(expression)

    def finish(self):
        run = self.current
        if run.expected or run.faults or run.sim_faults or run.printed:
            self.test.runs.append(run)
        else:
            assert not run.arguments, "a run with arguments expects nothing"

    def on_run(self, _):
        self.finish()
        self.current = Run(
            self.current.grid, self.current.kernel, copy.copy(self.current.arguments)
        )

    def on_let(self, text):
        name, self.names[name] = self.bind(text)

    def on_arg(self, text):
        name, value = self.bind(text)
        self.current.arguments[name] = value
        self.names[name] = value.array if isinstance(value, Offset) else value

    def on_grid(self, text):
        self.current.grid = self.evaluate(text)

    def on_kernel(self, text):
        self.current.kernel = text
        self.current.arguments = {}

    def on_interp_flags(self, text):
        self.current.interp_flags += text.split()

    def on_sim_flags(self, text):
        self.current.sim_flags += text.split()

    def on_tolerance(self, text):
        given = self.evaluate(f"dict({text})")
        self.rtol, self.atol = given.pop("rtol", 0.0), given.pop("atol", 0.0)
        assert not given, "tolerance takes rtol and atol"

    def on_expect(self, text):
        name, values = self.bind(text)
        array = array_of(self.current.arguments[name])
        values = np.asarray(values)
        values = values.reshape(array.shape) if values.size == array.size else values
        values = np.broadcast_to(values, array.shape)
        self.current.expected[name] = Expectation(values, self.rtol, self.atol)

    def on_agree(self, text):
        for name in text.split():
            assert name in self.current.arguments, f"there is no argument {name}"
            self.current.expected[name] = Expectation(None, self.rtol, self.atol)

    def on_prints(self, text):
        self.current.printed.append(text)

    def on_fault(self, text):
        self.current.faults.append(text)

    def on_sim_fault(self, text):
        self.current.sim_faults.append(text)

    def on_error(self, text):
        self.test.errors.append(text)

    def on_has_assembly(self, _):
        self.test.has_assembly = True

    def on_targets(self, text):
        self.test.targets = text.split()

    def on_levels(self, text):
        self.test.levels = [int(word) for word in text.split()]

    def on_option(self, text):
        name, value = (part.strip() for part in text.split("=", 1))
        self.test.options[name] = ast.literal_eval(value)

    def on_remark(self, text):
        self.test.remarks.append(text)

    def on_fits(self, _):
        self.test.fits = True

    def on_ptx(self, text, count=None):
        target, regex = re.fullmatch(r"(?:(sm_\w+): *)?(.+)", text).groups()
        assert target in (None, *self.test.targets), f"{target} is not among the targets above"
        self.test.patterns.append(Pattern(regex, count, target))

    def on_no_ptx(self, text):
        self.on_ptx(text, 0)

    def on_ptx_count(self, text):
        count, rest = text.split(None, 1)
        self.on_ptx(rest, int(count))


def parse_test(text, path=None):
    reader = Reader(path)
    text = re.sub(r"\n *//@ {3,}", " ", text)
    for word, rest in re.findall(r"^ *//@ *(\S+) *(.*)$", text, re.MULTILINE):
        handler = getattr(reader, "on_" + word.replace("-", "_"), None)
        assert handler, f"unknown directive '{word}'"
        handler(rest.rstrip())
    reader.finish()
    assert reader.test.runs or reader.test.errors, "the test neither runs nor expects an error"
    return reader.test


def read_test(path):
    return parse_test(path.read_text(encoding="utf-8-sig"), path)
