"""Judges programs through kiln-compare, which is far quicker than a process for each step."""

import re
import struct
import subprocess
import tempfile
import threading
from dataclasses import dataclass

import numpy as np
from files.checking import check_outcome
from files.directives import parse_test
from support import program
from support.running import TIMEOUT_SECONDS, Offset, Outcome, array_of, assemble, spell


@dataclass
class Failure(Exception):
    stage: str
    message: str

    @property
    def kind(self):
        """The message without its particulars."""
        if " wrong, first at " in self.message:
            return f"{self.stage}: wrong values"
        text = re.sub(r"/tmp\S*|'[^']*'|%\w+|0x[0-9a-f]+|[-0-9()]+", "", self.message)
        return f"{self.stage}: {' '.join(text.split())[:70]}"

    @property
    def is_refusal(self):
        """The expr level may refuse a dependence between its stores that it cannot keep."""
        return "this store overlaps memory whose old values" in self.message


def numbers(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def blob(data):
    return numbers(len(data)) + data


def encode(text, test, arrays, wants_remarks):
    (run,) = test.runs
    grid = [*np.atleast_1d(run.grid), 1, 1][:3]
    names = ("dynamic_shared", "workspace", "host_maps", "grid")
    flags = [bool(test.options.get(name)) for name in names]
    flags += [wants_remarks, test.options.get("assembler_version", 0)]
    flags.append(int(run.sim_flags[1]) if run.sim_flags[:1] == ["--seed"] else 0)
    disabled = ",".join(test.options.get("disable", []))
    parts = [blob(test.targets[0].encode()), blob(disabled.encode())]
    parts += [numbers(test.levels[0], *flags, *grid)]
    parts += [blob(text.encode()), numbers(len(arrays))]
    parts += [blob(array.tobytes()) for array in arrays.values()]
    parts.append(numbers(len(run.arguments)))
    places = {key: place for place, key in enumerate(arrays)}
    for argument in run.arguments.values():
        if array_of(argument) is None:
            parts.append(blob(spell(argument).encode()) + numbers(0, 0))
        else:
            offset = argument.bytes if isinstance(argument, Offset) else 0
            parts.append(blob(b"") + numbers(places[id(array_of(argument))], offset))
    return b"".join(parts)


class Worker:
    """A context manager. If a program ends the process, the next one starts another."""

    def __init__(self, ptxas, wants_remarks=False):
        self.ptxas, self.wants_remarks = ptxas, wants_remarks
        self.process = self.log = None
        self.ptx, self.remarks = "", []  # of the last program checked, if it compiled

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            status, said = self.stop()
            assert status == 0, f"kiln-compare exited with {status}: {said}"

    def start(self):
        self.log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (closed by stop)
        self.process = subprocess.Popen(
            [program("kiln-compare")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
        )

    def stop(self):
        process, self.process = self.process, None
        process.communicate()
        with self.log:
            self.log.seek(0)
            return process.returncode, self.log.read()

    def read(self, size, stage):
        data = self.process.stdout.read(size)
        if len(data) < size:
            status, said = self.stop()
            raise Failure(stage, f"crashed or hung: {said.strip()[:1500]} (status {status})")
        return data

    def read_number(self, stage):
        return int.from_bytes(self.read(8, stage), "little")

    def read_blob(self, stage):
        return self.read(self.read_number(stage), stage)

    def pass_stage(self, stage):
        if problem := self.read_blob(stage):
            raise Failure(stage, problem.decode(errors="replace"))

    def read_outcome(self, stage, run, arrays):
        self.pass_stage(stage)
        got = {key: np.frombuffer(self.read_blob(stage), was.dtype) for key, was in arrays.items()}
        return Outcome([got.get(id(array_of(given))) for given in run.arguments.values()], "")

    def compare(self, text, assembles):
        test = parse_test(text)
        (run,) = test.runs
        arrays = {id(a): a for a in map(array_of, run.arguments.values()) if a is not None}
        self.process.stdin.write(encode(text, test, arrays, self.wants_remarks))
        self.process.stdin.flush()
        reference = self.read_outcome("interpret", run, arrays)
        self.pass_stage("compile")
        ptx = self.read_blob("compile")
        self.ptx = ptx.decode()
        count = self.read_number("compile")
        self.remarks = [self.read_blob("compile").decode() for _ in range(count)]
        outcome = self.read_outcome("simulate", run, arrays)
        stage = "simulate"
        try:
            check_outcome(run, outcome, reference, f"{test.targets[0]} -O{test.levels[0]}")
            stage = "assemble"
            if assembles:
                assemble(self.ptxas, ptx, test.targets[0])
        except (AssertionError, subprocess.TimeoutExpired) as error:
            raise Failure(stage, str(error)) from None

    def check(self, generated, assembles):
        """Returns the Failure, or None."""
        text = generated.render()
        self.ptx, self.remarks = "", []
        if "//@ agree" not in text:
            return Failure("generate", "the program stores nothing")
        if not self.process:
            self.start()
        watchdog = threading.Timer(TIMEOUT_SECONDS * 2, self.process.kill)
        watchdog.start()
        try:
            self.compare(text, assembles)
        except Failure as failure:
            return failure
        finally:
            watchdog.cancel()
        return None
