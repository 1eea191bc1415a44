#!/usr/bin/env python3
"""Compares Kiln's loops of block-scaled products, and of mma.sync with roles, with Triton's.

    tests/bench/scaled_loops.py
    tests/bench/scaled_loops.py 'sm_120a nvfp4*' --keep /tmp/code

It counts code and needs no GPU, so it says nothing certain about speed. The exit status is 1 if a
result is wrong on ptxsim, or Kiln misses a target. See docs/internals/scaled-products.md.
"""

import argparse
import dataclasses
import fnmatch
import sys
from collections.abc import Iterator
from pathlib import Path

from bootstrap import enter_test_environment, install_peers

# The imports below need NumPy and the tests' folders.
enter_test_environment()

from calibration.products import Product  # noqa: E402
from calibration.scaled_products import ScaledProduct  # noqa: E402
from suite import Case  # noqa: E402

from bench.figures import Compilers, keep_code, start_compilers  # noqa: E402
from bench.harness import markdown_table  # noqa: E402
from bench.workloads import Subject, attention_case  # noqa: E402

ARCHS = ["sm_120a", "sm_100a"]
WARP_THREADS = 32
PRODUCER_THREADS = 128
HEADING = ["Kernel", "Compiler", "Warps", "Loop", "Producer", "Conflicts", "Spills"]
SCALED = [
    ScaledProduct(name, tile, is_interleaved)
    for name, tile in [
        ("mxfp8", (128, 128, 128)),
        ("mxfp4", (128, 128, 64)),
        ("nvfp4", (128, 128, 128)),
    ]
    for is_interleaved in (False, True)
]


def with_twin(
    name: str, kernel: str, case: Case, twin: str, *more: object
) -> tuple[Subject, Subject]:
    twin_case = Case(case.grid, [*case.args, *more])
    return Subject(name, kernel, [case]), Subject(name, twin, [twin_case])


def subjects() -> Iterator[tuple[str, Subject, Subject]]:
    """Each target, with cuTile's kernel and Triton's."""
    for tile in (128, 128, 32), (128, 128, 64):
        case = Product("f16", tile).case(total_k=11 * tile[2] + 16)
        name, case = "matmul-" + "x".join(map(str, tile)), Case(case.grid, case.args[:-2])
        yield "sm_120a", *with_twin(name, "matmul", case, "tma_twins.matmul", False)
    case = attention_case(1, 7 * 128 + 16, (128, 64, 64))
    yield (
        "sm_120a",
        *with_twin("attention-128x64x64", "attention", case, "tma_twins.attention", False),
    )
    wide = ScaledProduct("nvfp4", (128, 256, 128), is_interleaved=True)
    yield "sm_100a", *with_twin(str(wide), "scaled_product", wide.case(), wide.twin)
    for arch in ARCHS:
        for product in SCALED:
            yield arch, *with_twin(str(product), "scaled_product", product.case(), product.twin)


def multiplying_warps(code: dict) -> int:
    """Those that hold tiles, so neither the producer nor tcgen05's one issuing warp."""
    has_producer = "setmaxnreg" in code["ptx"] or "noinc" in code["ptx"]
    threads = code["threads"] - PRODUCER_THREADS * has_producer
    return (threads - threads % PRODUCER_THREADS) // WARP_THREADS


def measure(compilers: Compilers, arch: str, subject: Subject, twin: Subject) -> dict[str, dict]:
    """Triton gets as many warps as multiply in Kiln's code, and stages that fit sm_120."""
    kiln = compilers.kiln(subject, arch)
    if "error" in kiln:
        return {"Kiln": kiln}
    options = {"num_warps": multiplying_warps(kiln), "num_stages": 3}
    triton = compilers.triton(dataclasses.replace(twin, triton_options=options), arch)
    return {
        "Kiln": kiln | {"warps": options["num_warps"]},
        "Triton": triton | {"warps": options["num_warps"]},
    }


def complaints(figures: dict[str, dict]) -> list[str]:
    found = [f"{name}: {code['error'][:400]}" for name, code in figures.items() if "error" in code]
    if found:
        return found
    kiln, triton = figures["Kiln"], figures["Triton"]
    # One warp starts tcgen05's products, so beside that the producer's loop counts as much.
    length = kiln["loop"] + kiln["producer_iteration"] * ("tcgen05" in kiln["ptx"])
    checks = {
        "Kiln spills": kiln["spills"],
        "Kiln ran no TMA copy": not kiln["tensor_copies"],
        "Kiln widens the factors": ".block_scale" in triton["ptx"]
        and ".block_scale" not in kiln["ptx"],
        "Kiln's loop is longer than Triton's": length > triton["loop"],
    }
    return [complaint for complaint, applies in checks.items() if applies]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pattern", nargs="?", default="*", help="of a target and a kernel")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save each compiler's code")
    parser.add_argument("--no-install", action="store_true", help="the peers are in KILN_DEPS")
    options = parser.parse_args()
    if not options.no_install:
        install_peers(["cutile", "triton"])
    lines, missed = [], []
    with start_compilers() as compilers:
        for arch, subject, twin in subjects():
            title = f"{arch} {subject.name}"
            if not fnmatch.fnmatch(title, options.pattern):
                continue
            figures = measure(compilers, arch, subject, twin)
            if options.keep:
                keep_code(options.keep, title.replace(" ", "-"), figures)
            keys = ("warps", "loop", "producer_iteration", "loop_conflicts", "spills")
            lines += [
                [title, name, *(code.get(key, "-") for key in keys)]
                for name, code in figures.items()
            ]
            missed += [f"{title}: {complaint}" for complaint in complaints(figures)]
    print(markdown_table(HEADING, lines))
    for complaint in missed:
        print(f"missed: {complaint}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
