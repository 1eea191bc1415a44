"""Which modules must use the techniques of Hopper or Blackwell, and what they lack."""

from collections import defaultdict
from fnmatch import fnmatch

from production.corpus import Module
from production.remote import Record

# The others with products read grouped, gathered or paged operands, or are recurrences.
DENSE_WORKLOADS = ("*matmul*", "bmm", "*attention*", "mla_*")
FASTEST_PRODUCTS = {"sm_90": "wgmma", "sm_100": "tcgen05"}
PAIR = 2
LARGE_TILE = (256, 256)


def shortcomings(figures: Record, arch: str) -> list[str]:
    family = FASTEST_PRODUCTS[arch]
    checks = {
        "no TMA": not figures.get("tma"),
        "no mbarriers": not figures.get("mbarriers"),
        f"no {family}": figures.get("family") != family,
        "spills": figures.get("stack"),
    }
    return [complaint for complaint, applies in checks.items() if applies]


def is_dense(module: Module) -> bool:
    """A workload's other kernels, such as the sum after a split, have no loop of products."""
    is_listed = any(fnmatch(module.workload, pattern) for pattern in DENSE_WORKLOADS)
    return is_listed and module.has_nested_product


def dense_kernels(compiled: list[tuple[Module, Record]], arch: str) -> dict[str, list[str]]:
    """The shortcomings of each dense kernel's best candidate, by that candidate's name."""
    jobs = defaultdict(dict)
    for module, figures in compiled:
        if is_dense(module):
            jobs[module.job][module.name] = shortcomings(figures, arch)
    return dict(min(job.items(), key=lambda item: len(item[1])) for job in jobs.values())


def large_pairs(compiled: list[tuple[Module, Record]], arch: str) -> dict[str, list[str]]:
    """The shortcomings of each dense candidate with num_ctas of 2 and 256x256 tiles."""
    return {
        module.name: shortcomings(figures, arch) + ["no cluster"] * (figures.get("cluster") != PAIR)
        for module, figures in compiled
        if is_dense(module) and module.cluster_hint == PAIR and LARGE_TILE in module.product_shapes
    }
