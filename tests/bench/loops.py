"""Picks out loops, which are ranges of instructions in SASS or of lines in PTX."""

import re

PTX_PRODUCT = re.compile(r"\b(wgmma\.mma_async|mma\.sync|tcgen05\.mma)")
PTX_COPY = re.compile(r"\bcp\.async\.(c[ag]|bulk\.tensor\.\dd)\.shared")


def innermost(loops: list[range], places: set[int]) -> list[range]:
    """The loops that hold one of the places, and hold no other such loop."""
    holders = [loop for loop in loops if not places.isdisjoint(loop)]

    def holds(outer: range, inner: range) -> bool:
        return outer != inner and outer.start <= inner.start and inner.stop <= outer.stop

    return [loop for loop in holders if not any(holds(loop, other) for other in holders)]


def main_loop_accesses(ptx: str, counts: dict) -> list[dict]:
    """ptxsim's counts of the accesses in the loops that multiply, and in those that feed them.

    Each role has its own loop. A kernel with no product in a loop gives those of its busiest loop.
    """
    runs = {
        range(loop["first_line"], loop["last_line"] + 1): loop["instructions"]
        for loop in counts["loops"]
    }

    def loops_with(pattern: re.Pattern[str]) -> list[range]:
        lines = {at for at, line in enumerate(ptx.splitlines(), 1) if pattern.search(line)}
        return innermost(list(runs), lines)

    if chosen := loops_with(PTX_PRODUCT):
        chosen += loops_with(PTX_COPY)
    else:
        chosen = sorted(runs, key=runs.get)[-1:]
    return [each for each in counts["accesses"] if any(each["line"] in loop for loop in chosen)]
