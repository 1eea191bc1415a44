#!/usr/bin/env python3
"""Run random programs on the interpreter and on ptxsim, and shrink those that disagree.

tests/compiler/random/campaign.py tile --count 10000 --save failures
"""

import argparse
import collections
import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from generator import WRITERS, generate
from generator.shrink import shrink
from support import find_ptxas
from techniques import TECHNIQUES, techniques_in
from worker import Worker


def reproducer(worker, program, failure):
    """The text of a small file test that fails in the same way."""

    def still_fails(smaller):
        again = worker.check(smaller, failure.stage == "assemble")
        return again is not None and again.kind == failure.kind

    shrink(program, still_fails)
    again = worker.check(program, failure.stage == "assemble") or failure
    comment = "".join(f"// {line[:300]}\n" for line in again.message.splitlines()[:4])
    return program.render().replace("\n", f"\n{comment}", 1)


def check_schedules(worker, program, assembles, count):
    """A program that fails keeps the schedule that it failed under."""
    for schedule in range(count):
        program.schedule = schedule
        if failure := worker.check(program, assembles and not schedule):
            return failure
    return None


def run_campaign(worker, options):
    kinds, refused, assembled = collections.Counter(), 0, 0
    used, remarks = collections.Counter(), collections.Counter()
    for seed in range(options.first, options.first + options.count):
        program = generate(options.kind, seed, options.target, options.host_maps)
        if options.disable:
            program.options["disable"] = options.disable.split(",")
        assembles = options.assemble > 0 and seed % options.assemble == 0
        failure = check_schedules(worker, program, assembles, options.schedules)
        used.update(techniques_in(worker.ptx))
        remarks.update({re.sub(r"\b\d+(x\d+)*", "N", remark) for remark in worker.remarks})
        assembled += assembles and not failure
        if failure and failure.is_refusal:
            refused += 1
        elif failure:
            kinds[failure.kind] += 1
            print(f"seed {seed}: {failure.stage}: {failure.message.strip()[:300]}", flush=True)
            if options.save and kinds[failure.kind] <= options.keep:
                options.save.mkdir(parents=True, exist_ok=True)
                path = options.save / f"{options.kind}_{seed}.kir"
                path.write_text(reproducer(worker, program, failure))
    for remark, count in remarks.most_common():
        print(f"{count:6} remarked: {remark}")
    for name in TECHNIQUES:
        print(f"{used[name]:6} with {name}")
    for kind, count in kinds.most_common():
        print(f"{count:6} {kind}")
    agreed = options.count - refused - kinds.total()
    print(f"{agreed} agreed ({assembled} assembled), {refused} refused, {kinds.total()} failed")
    return int(kinds.total() > 0)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=WRITERS)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--target", help="such as sm_90a; otherwise each seed chooses")
    parser.add_argument("--host-maps", action="store_true", help="offer them to even seeds too")
    parser.add_argument("--disable", metavar="NAMES", help="techniques to do without")
    parser.add_argument("--assemble", type=int, default=1, metavar="N", help="every Nth; 0: none")
    parser.add_argument("--schedules", type=int, default=1, metavar="N", help="of ptxsim, for each")
    parser.add_argument("--save", type=Path, metavar="DIR", help="shrink failures into file tests")
    parser.add_argument("--keep", type=int, default=3, help="how many of each kind to shrink")
    parser.add_argument("--remarks", action="store_true", help="count the compiler's remarks too")
    parser.add_argument("--show", action="store_true", help="print the first program and stop")
    options = parser.parse_args()
    if options.schedules < 1:
        parser.error("--schedules must be 1 or more")
    if options.show:
        program = generate(options.kind, options.first, options.target, options.host_maps)
        print(program.render(), end="")
        return 0
    if options.assemble and not find_ptxas():
        parser.error("no ptxas is installed: run deploy/setup.sh, or give --assemble 0")
    with Worker(find_ptxas(), options.remarks) as worker:
        return run_campaign(worker, options)


if __name__ == "__main__":
    sys.exit(main())
