"""Seeded random kernels, each written out as a file test (docs/internals/random-programs.md)."""

import random

from generator.attention import AttentionWriter
from generator.blackwell import PairsWriter, TallAttentionWriter
from generator.clusters import ClusterWriter
from generator.expr import ExprWriter
from generator.scaled import ScaledWriter
from generator.scaled_clusters import ScaledClusterWriter
from generator.streams import StreamsWriter
from generator.thread import ThreadWriter
from generator.tile import ProductsWriter, TileWriter

WRITERS = {
    "thread": ThreadWriter,
    "tile": TileWriter,
    "expr": ExprWriter,
    "products": ProductsWriter,
    "clusters": ClusterWriter,
    "streams": StreamsWriter,
    "attention": AttentionWriter,
    "scaled": ScaledWriter,
    "scaled-clusters": ScaledClusterWriter,
    "pairs": PairsWriter,
    "tall-attention": TallAttentionWriter,
}


def generate(kind, seed, target=None, host_maps=False):
    """A target replaces the one that the seed chose, and changes nothing else. Odd seeds offer
    maps from the host, and with `host_maps` all do. Every fifth tile program has program order."""
    program = WRITERS[kind](random.Random(f"{kind} {seed}")).write()
    program.target = target or program.target
    if host_maps or seed % 2:
        program.options["host_maps"] = True
    program.has_program_order = program.level == "tile" and seed % 5 == 4
    return program
