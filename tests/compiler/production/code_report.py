"""Prints the figures of each module, and a summary that is held against the targets."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

from bench.harness import duration, markdown_table

from production import chip_targets
from production.compilers import KILN, NVIDIA
from production.corpus import Module
from production.remote import Record

LEAST_SPEEDUP = 10
MOST_STACK_BYTES = 64
COLUMNS = {"registers": "Registers", "stack": "Stack", "shared": "Shared", "family": "Products by"}
TMA_COLUMNS = {"tma": "TMA", "mbarriers": "mbarriers", "cluster": "Cluster"}


@dataclass
class Compiled:
    """A compiler's figures are empty if it was not run, and hold `error` if it failed."""

    module: Module
    figures: dict[str, Record]

    def speedup(self) -> float | None:
        ours, theirs = (self.figures[who].get("seconds") for who in (KILN, NVIDIA))
        return theirs / ours if ours and theirs else None

    def has_stack(self, who: str) -> bool:
        return bool(self.figures[who].get("stack", 0) > MOST_STACK_BYTES)


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value)


def line(result: Compiled, columns: dict[str, str]) -> list[str]:
    both = [result.figures[who] for who in (KILN, NVIDIA)]
    times = [duration(figures["seconds"]) if "seconds" in figures else "-" for figures in both]
    speedup = result.speedup()
    cells = [" / ".join(cell(figures.get(key, "-")) for figures in both) for key in columns]
    return [result.module.name, " / ".join(times), f"{speedup:.1f}x" if speedup else "-", *cells]


def products_with_stack(results: list[Compiled], who: str) -> list[str]:
    """The kernels with products for which a tuner has no candidate without a stack frame."""
    jobs = defaultdict(list)
    for result in results:
        if result.module.multiplies and result.figures[who]:
            jobs[result.module.job].append(result)
    return [
        candidates[0].module.name
        for candidates in jobs.values()
        if all(each.has_stack(who) or "error" in each.figures[who] for each in candidates)
    ]


def others_with_stack(results: list[Compiled], who: str) -> list[str]:
    return [r.module.name for r in results if r.has_stack(who) and not r.module.multiplies]


def refused(results: list[Compiled], who: str) -> list[str]:
    return [result.module.name for result in results if "error" in result.figures[who]]


def summary(results: list[Compiled], who: str) -> dict[str, object]:
    made = [result for result in results if "family" in result.figures[who]]
    families = Counter(r.figures[who]["family"] for r in made if r.module.multiplies)
    seconds = [r.figures[who]["seconds"] for r in made if "seconds" in r.figures[who]]
    return {
        "Modules compiled": len(made),
        "Modules refused": len(refused(results, who)),
        "Compile time, geometric mean": (
            duration(statistics.geometric_mean(seconds)) if seconds else "-"
        ),
        "Compile time, longest": duration(max(seconds)) if seconds else "-",
        **{f"Products by {name}": families[name] for name in ("tcgen05", "wgmma", "mma.sync")},
        "Products without tensor cores": families["none"],
        f"Modules with over {MOST_STACK_BYTES} bytes of stack": sum(r.has_stack(who) for r in made),
        "  of those, without a product": len(others_with_stack(results, who)),
        "  kernels with products and no other candidate": len(products_with_stack(results, who)),
    }


def chip_shortcomings(
    results: list[Compiled], who: str, arch: str
) -> dict[str, dict[str, list[str]]]:
    """For each target, the modules that it applies to and what each lacks."""
    made = [(r.module, r.figures[who]) for r in results if r.figures[who]]
    return {
        "Dense kernels with a full candidate": chip_targets.dense_kernels(made, arch),
        "Full candidates of 256x256 in clusters of 2": chip_targets.large_pairs(made, arch),
    }


def chip_summary(results: list[Compiled], who: str, arch: str) -> dict[str, object]:
    """A full candidate has TMA, mbarriers and wgmma or tcgen05, and no spill."""
    if arch not in chip_targets.FASTEST_PRODUCTS:
        return {}
    made = [r.figures[who] for r in results]
    return {
        "Modules with TMA": sum(figures.get("tma", 0) for figures in made),
        "Modules with mbarriers": sum(figures.get("mbarriers", 0) for figures in made),
        "Modules with clusters": sum(figures.get("cluster", 1) > 1 for figures in made),
        **{
            target: f"{sum(not lacks for lacks in modules.values())} of {len(modules)}"
            for target, modules in chip_shortcomings(results, who, arch).items()
        },
    }


def missed_targets(results: list[Compiled], arch: str) -> list[str]:
    missed = [f"{name} was refused" for name in refused(results, KILN)]
    if arch in chip_targets.FASTEST_PRODUCTS:
        missed += [f"{name} has a stack frame" for name in others_with_stack(results, KILN)]
        for name in products_with_stack(results, KILN):
            missed.append(f"{name} has a stack frame, as do its other candidates")
        for modules in chip_shortcomings(results, KILN, arch).values():
            missed += [f"{name}: {', '.join(lacks)}" for name, lacks in modules.items() if lacks]
    if speedups := [speedup for result in results if (speedup := result.speedup())]:
        mean = statistics.geometric_mean(speedups)
        print(f"Kiln compiles {mean:.1f}x as fast, by the geometric mean of {len(speedups)}")
        if mean < LEAST_SPEEDUP:
            missed.append(f"compiling is under {LEAST_SPEEDUP}x as fast as with tileiras")
    return missed


def show(results: list[Compiled], arch: str) -> bool:
    """Returns whether every target was met."""
    print(f"\n{arch}: Kiln / tileiras\n")
    columns = COLUMNS | (TMA_COLUMNS if arch in chip_targets.FASTEST_PRODUCTS else {})
    heading = ["Module", "Time", "Faster", *columns.values()]
    print(markdown_table(heading, [line(result, columns) for result in results]))
    for result in results:
        for who, figures in result.figures.items():
            if "error" in figures:
                print(f"{who}, {result.module.name}: {figures['error'][:300]}")
    ours, theirs = (
        summary(results, who) | chip_summary(results, who, arch) for who in (KILN, NVIDIA)
    )
    lines = [[label, ours[label], theirs[label]] for label in ours]
    print(f"\n{markdown_table([arch, 'Kiln', 'tileiras'], lines)}\n")
    missed = missed_targets(results, arch)
    for complaint in missed:
        print(f"missed: {complaint}")
    return not missed
