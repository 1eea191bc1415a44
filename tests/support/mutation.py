"""Removes or weakens each wait, fence, commit, barrier, arrival and allocation of a PTX text.

ptxsim must find a fault in every mutant. One that survives shows either a gap in ptxsim or an
instruction that the kernel does not need:

    assert not survivors(ptx, lambda text: simulate(reply | {"output": text.encode()}, arguments))
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from support.running import KernelError

# A statement without its guard, which a replacement keeps.
SYNCHRONISATION = re.compile(
    r"(?<![\w.$%:])"
    r"(bar\.|barrier\.|membar\.|fence\.|wgmma\.(fence|commit|wait)|setmaxnreg\.dec"
    r"|tcgen05\.(alloc|dealloc|commit|wait|fence)"
    r"|mbarrier\.(arrive|expect_tx|try_wait|test_wait)"
    r"|cp\.async\.(bulk\.)?(commit|wait)|cp\.async\.mbarrier)[^;]*;"
)
COMMENT = re.compile(r"//[^\n]*")
NOTHING = "nanosleep.u32 0;"

# A pattern for the start of a statement, and what a weaker statement has in its place.
WEAKENINGS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"(\S+wait_group\S*\s+)(\d+)", lambda found: f"{found[1]}{int(found[2]) + 1}"),
    (r"cp\.async\.wait_all", "cp.async.wait_group 0"),
    (r"cp\.async\.bulk\.wait_group(?=\s)", "cp.async.bulk.wait_group.read"),
    (r"bar(rier)?(\.cta)?\.sync[^;]*", "bar.warp.sync -1"),
    (r"barrier\.cluster\.arrive(?!\S*relaxed)(\.release)?", "barrier.cluster.arrive.relaxed"),
    (r"mbarrier\.arrive(\.release\.\w+)?(?=\.shared|\.b64)", "mbarrier.arrive.relaxed.cta"),
    (r"(mbarrier\.t\w+_wait(\.parity)?)(\.acquire\.\w+)?(?=\.shared|\.b64)", r"\1.relaxed.cta"),
]


@dataclass(frozen=True)
class Workaround:
    """Statements that guard against a fault of the hardware or the assembler, which ptxsim does
    not have. They are the ones within a match of `pattern`."""

    pattern: str
    source: str


WORKAROUNDS = [
    Workaround(
        r"fence\.proxy\.tensormap::generic\.acquire[^;]*;\s*"
        r"(?P<statements>(@\S+\s+)?cp\.async\.bulk\.commit_group\s*;\s*"
        r"(@\S+\s+)?cp\.async\.bulk\.wait_group\.read 0\s*;)",
        "https://github.com/triton-lang/triton/pull/7293",
    ),
    # NVIDIA's example fences a new mbarrier for TMA, though its manual gives no such rule.
    Workaround(
        r"mbarrier\.init[^;]*;\s*(?P<statements>fence\.proxy\.async[^;]*;)",
        "the CUDA C++ Programming Guide's examples of TMA",
    ),
]


@dataclass(frozen=True)
class Mutant:
    line: int
    statement: str
    replacement: str
    ptx: str

    def __repr__(self) -> str:
        change = "removed" if self.replacement == NOTHING else f"as {self.replacement}"
        return f"line {self.line}: {self.statement} {change}"


def replacements(statement: str) -> Iterator[str]:
    """A wait on an mbarrier is removed by making it succeed at once."""
    wait = re.match(r"mbarrier\.t\w+_wait\S*\s+([^,\s]+)", statement)
    yield f"setp.eq.u32 {wait[1]}, 0, 0;" if wait else NOTHING
    for pattern, weaker in WEAKENINGS:
        if re.match(pattern, statement):
            yield re.sub(pattern, weaker, statement, count=1)


def mutants(ptx: str) -> Iterator[Mutant]:
    """Each keeps the line numbers of the original."""
    code = COMMENT.sub(lambda found: " " * len(found[0]), ptx)
    excused = [
        range(*found.span("statements"))
        for workaround in WORKAROUNDS
        for found in re.finditer(workaround.pattern, code)
    ]
    for found in SYNCHRONISATION.finditer(code):
        if any(found.start() in span for span in excused):
            continue
        line = code.count("\n", 0, found.start()) + 1
        statement = " ".join(found[0].split())
        before, after = ptx[: found.start()], "\n" * found[0].count("\n") + ptx[found.end() :]
        for replacement in replacements(statement):
            yield Mutant(line, statement, replacement, before + replacement + after)


def survivors(ptx: str, run: Callable[[str], object], only: str = "") -> list[Mutant]:
    """The mutants in which ptxsim finds no fault. A wrong result alone does not count as one.

    `run` launches a text, and raises KernelError for a fault. `only` is a pattern that chooses
    among the mutants by how they print.
    """
    run(ptx)
    chosen = [mutant for mutant in mutants(ptx) if re.search(only, repr(mutant))]
    assert chosen, "the PTX has nothing to mutate"
    alive = []
    for mutant in chosen:
        try:
            run(mutant.ptx)
            alive.append(mutant)
        except KernelError as error:
            assert " in thread " in str(error), f"{mutant} did not even start: {error}"
    return alive


def twins(code: str) -> list[str]:
    """A faulty text and its mended twin, from one with each difference written «wrong¦right»."""
    return [re.sub("«(.*?)¦(.*?)»", side, code, flags=re.S) for side in (r"\1", r"\2")]
