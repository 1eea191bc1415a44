#!/usr/bin/env python3
"""Compares Kiln's main loops with those of tileiras and of Triton's TMA kernels.

    tests/bench/main_loops.py
    tests/bench/main_loops.py --arch sm_100a
    tests/bench/main_loops.py 'attention*' --keep /tmp/code

It counts code and needs no GPU, so it says nothing certain about speed. The exit status is 1 if a
result is wrong on ptxsim, or Kiln misses a target. See docs/internals/benchmarks.md.
"""

import argparse
import dataclasses
import fnmatch
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from bootstrap import enter_test_environment, install_peers

# The imports below need NumPy and the tests' folders.
enter_test_environment()

from calibration.products import Product  # noqa: E402
from suite import Case  # noqa: E402

from bench.figures import Compilers, keep_code, start_compilers  # noqa: E402
from bench.flight import Resources, blocks_that_fit  # noqa: E402
from bench.harness import markdown_table  # noqa: E402
from bench.workloads import Subject, attention_case, tiles  # noqa: E402

HOPPER = "sm_90a"
BLACKWELL = "sm_100a"
ELEMENT_BYTES = 2
WAVEFRONT_BYTES = 128
UNIT_MULTIPLY_ADDS = 64 * 128 * 16  # compilers choose different shapes of wgmma
HEADING = [
    "Kernel",
    "Compiler",
    "Loop",
    "Run",
    "wgmma",
    "Run / wgmma",
    "Run / unit",
    "Producer",
    "Wavefronts",
    "Conflicts",
    "By wgmma",
    "Stages",
    "Blocks",
    "KiB in flight",
    "Registers",
    "Spills",
]
BLACKWELL_HEADING = [
    *("Kernel", "Compiler", "Loop", "Run", "Producer", "Conflicts"),
    *("Instructions", "Registers", "Spills"),
]


@dataclass(frozen=True)
class Tiling:
    kernel: str
    tile: tuple[int, int, int]  # M, N, and K or the width of a head
    triton_warps: int
    triton_stages: int  # up to four, as many as fit with roles

    def __str__(self) -> str:
        return f"{self.kernel}-{'x'.join(map(str, self.tile))}"

    def subject(self) -> Subject:
        """The loops are long enough to go round the deepest ring."""
        if self.kernel == "attention":
            return Subject(str(self), self.kernel, [attention_case(1, 7 * 128 + 16, self.tile)])
        case = Product("f16", self.tile).case(total_k=11 * self.tile[2] + 16)
        # The core suite's matmul has no arguments for transposition.
        return Subject(str(self), self.kernel, [Case(case.grid, case.args[:-2])])

    def iterations(self, case: Case) -> int:
        """Of all the blocks together."""
        m, n, k = self.tile
        length = case.args[0].data.shape[1]
        if self.kernel == "matmul":
            return case.grid[0] * case.grid[1] * tiles(length, k)
        return sum(tiles(min((band + 1) * m, length), n) for band in range(case.grid[0]))

    def multiply_adds(self) -> int:
        m, n, k = self.tile
        return m * n * k * (1 if self.kernel == "matmul" else 2)

    def stage_bytes(self) -> int:
        m, n, k = self.tile
        return ELEMENT_BYTES * k * (m + n if self.kernel == "matmul" else 2 * n)


@dataclass
class Comparison:
    figures: dict[str, dict]  # by compiler
    lines: list[list[object]]
    complaints: list[str]


TILINGS = [
    Tiling("matmul", (128, 128, 32), 4, 4),
    Tiling("matmul", (128, 128, 64), 4, 4),
    Tiling("matmul", (128, 256, 64), 8, 3),
    Tiling("attention", (128, 64, 64), 8, 4),
    Tiling("attention", (128, 64, 128), 8, 4),
    Tiling("attention", (128, 128, 128), 8, 3),
]


def twin(tiling: Tiling, subject: Subject, kernel: str, last: int, **options: int) -> Subject:
    """A Triton or Gluon kernel that takes the subject's arguments, and one more constant."""
    return dataclasses.replace(
        subject,
        name=f"{subject.name}, {kernel}, {last}",
        kernel=kernel,
        cases=[Case(case.grid, [*case.args, last]) for case in subject.cases],
        triton_options={"num_stages": tiling.triton_stages, **options},
    )


def twins(tiling: Tiling, subject: Subject) -> dict[str, Subject]:
    """With roles, `num_warps` is that of one consumer."""
    name = f"tma_twins.{tiling.kernel}"
    plain = {"Triton": twin(tiling, subject, name, False, num_warps=tiling.triton_warps)}
    if tiling.kernel == "matmul":
        return plain | {"Triton, roles": twin(tiling, subject, name, True, num_warps=4)}
    name, stages = "gluon_attention.attention", tiling.triton_stages
    return plain | {"Gluon, roles": twin(tiling, subject, name, stages, num_warps=4, maxnreg=168)}


def kiln_ring_bytes(compilers: Compilers, subject: Subject) -> int:
    """From the dump of the pass that places buffers. A slot may hold part of an iteration."""
    source = compilers.bytecode(subject)
    dump = compilers.client.call("compile", source=source, arch=HOPPER, dump_passes=True)["report"]
    slots, stride = re.search(r"(\d+) slots (\d+) apart", dump).groups()
    return int(slots) * int(stride)


def measure(compilers: Compilers, tiling: Tiling, subject: Subject) -> dict[str, dict]:
    kiln = compilers.kiln(subject, HOPPER)
    if "ptx" in kiln:
        kiln["stages"] = kiln_ring_bytes(compilers, subject) / tiling.stage_bytes()
    figures = {"Kiln": kiln, "tileiras": compilers.tileiras(subject, HOPPER)}
    for name, each in twins(tiling, subject).items():
        figures[name] = compilers.triton(each, HOPPER) | {"stages": tiling.triton_stages}
    return figures


def resident_blocks(code: dict) -> int:
    """A cubin's shared memory includes the KiB that the driver keeps for each block."""
    shared_bytes = code["static_shared"] + code.get("shared", 0)
    return max(1, blocks_that_fit(Resources(code["threads"], code["registers"], shared_bytes)))


def per_unit(code: dict, key: str) -> float:
    return code[key] * UNIT_MULTIPLY_ADDS / code["multiply_adds"]


def line(tiling: Tiling, iterations: int, name: str, code: dict) -> list[object]:
    """tileiras makes no PTX to simulate, and its shared memory only bounds its stages."""
    blocks = resident_blocks(code)
    stages = code.get("stages") or code["static_shared"] // tiling.stage_bytes()
    bound = "" if code.get("stages") else "≤ "
    traffic = [code.get(key) for key in ("loop_wavefronts", "loop_conflicts")]
    operand_bytes = code["operand_bytes"] * tiling.multiply_adds() // code["multiply_adds"]
    return [
        *(tiling, name, code["loop"], code["iteration"], code["wgmma"]),
        f"{code['iteration'] / code['wgmma']:.1f}",
        f"{per_unit(code, 'iteration'):.1f}",
        code["producer_iteration"] or "-",
        *("-" if count is None else f"{count / iterations:.3g}" for count in traffic),
        operand_bytes // WAVEFRONT_BYTES,
        f"{bound}{stages:g}",
        blocks,
        f"{bound}{blocks * stages * tiling.stage_bytes() / 1024:g}",
        *(code["named_registers"], code["spills"]),
    ]


def complaints(tiling: Tiling, figures: dict[str, dict]) -> list[str]:
    found = [f"{name}: {code['error'][:400]}" for name, code in figures.items() if "error" in code]
    if found:
        return found
    for name, code in figures.items():
        if not code["wgmma"]:
            return [f"{name} has no wgmma in its main loop"]
        if code.get("tensor_copies") == 0:
            found.append(f"{name} ran no TMA copy")
        if "roles" in name and not code["producer_iteration"]:
            found.append(f"{name} has no producer")
    kiln, tileiras = figures["Kiln"], figures["tileiras"]
    is_longer = per_unit(kiln, "loop") > per_unit(tileiras, "loop")
    checks = {
        "Kiln spills": kiln["spills"],
        "Kiln's wgmma is serialised": kiln["serialised"],
        "Kiln's loop has bank conflicts": kiln["loop_conflicts"],
        "Kiln's loop is longer than tileiras's": tiling.kernel == "matmul" and is_longer,
    }
    return found + [complaint for complaint, applies in checks.items() if applies]


def compare_on_hopper(compilers: Compilers, tiling: Tiling) -> Comparison:
    subject = tiling.subject()
    figures = measure(compilers, tiling, subject)
    iterations = tiling.iterations(subject.cases[0])
    lines = [
        line(tiling, iterations, name, code)
        for name, code in figures.items()
        if code.get("wgmma") and "error" not in code
    ]
    return Comparison(figures, lines, complaints(tiling, figures))


def blackwell_complaints(figures: dict[str, dict]) -> list[str]:
    """Triton's loop without roles also loads, so it is set against Kiln's with its producer's."""
    found = [f"{name}: {code['error'][:400]}" for name, code in figures.items() if "error" in code]
    if found:
        return found
    kiln, with_roles = figures["Kiln"], figures.get("Triton, roles")
    checks = {
        "a compiler used no tcgen05": any("tcgen05.mma" not in c["ptx"] for c in figures.values()),
        "a compiler ran no TMA copy": any(not c["tensor_copies"] for c in figures.values()),
        "Kiln spills": kiln["spills"],
        "Kiln's loop has bank conflicts": kiln["loop_conflicts"],
        "Kiln's loops are longer than Triton's": (
            kiln["iteration"] + kiln["producer_iteration"] > figures["Triton"]["iteration"]
        ),
        "Kiln's loop is longer than Triton's with roles": (
            with_roles and kiln["iteration"] > with_roles["iteration"]
        ),
    }
    return [complaint for complaint, applies in checks.items() if applies]


def compare_on_blackwell(compilers: Compilers, tiling: Tiling) -> Comparison:
    """Four warps hold the tiles for both compilers, so the counts are for the same work."""
    subject, name = tiling.subject(), f"tma_twins.{tiling.kernel}"
    peers = {"Triton": twin(tiling, subject, name, False, num_warps=4)}
    if tiling.kernel == "matmul":
        peers["Triton, roles"] = twin(tiling, subject, name, True, num_warps=4)
    figures = {"Kiln": compilers.kiln(subject, BLACKWELL)}
    figures |= {peer: compilers.triton(each, BLACKWELL) for peer, each in peers.items()}
    keys = ["loop", "iteration", "producer_iteration", "loop_conflicts"]
    keys += ["instructions", "named_registers", "spills"]
    lines = [
        [tiling, peer, *(code[key] for key in keys)]
        for peer, code in figures.items()
        if "error" not in code
    ]
    return Comparison(figures, lines, blackwell_complaints(figures))


COMPARISONS = {
    HOPPER: (compare_on_hopper, HEADING),
    BLACKWELL: (compare_on_blackwell, BLACKWELL_HEADING),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", metavar="KERNEL", help="names or shell patterns")
    parser.add_argument("--arch", choices=COMPARISONS, default=HOPPER)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save each compiler's code")
    parser.add_argument("--no-install", action="store_true", help="the peers are in KILN_DEPS")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    patterns = options.patterns or ["*"]
    tilings = [t for t in TILINGS if any(fnmatch.fnmatch(str(t), each) for each in patterns)]
    if not tilings:
        sys.exit(f"no kernel has such a name; there are {', '.join(map(str, TILINGS))}")
    if not options.no_install:
        install_peers(["cutile", "triton"])
    compare, heading = COMPARISONS[options.arch]
    lines, missed = [], []
    with start_compilers() as compilers:
        for tiling in tilings:
            comparison = compare(compilers, tiling)
            if options.keep:
                keep_code(options.keep, str(tiling), comparison.figures)
            lines += comparison.lines
            missed += [f"{tiling}: {complaint}" for complaint in comparison.complaints]
    print(markdown_table(heading, lines))
    for complaint in missed:
        print(f"missed: {complaint}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
