"""Roles, tensor maps and clusters, and both sides of each choice made at run time."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.mutation import survivors
from support.running import Offset, compile_kernel, simulate

from files.directives import read_test

# A persistent product. Each array's extents and row stride are known only at run time.
PRODUCT = """kiln 1
tile kernel product(%a: ptr<f16> align=16, %b: ptr<f16> align=16, %c: ptr<f32> align=16,
                    %m: i32, %a_rows: i64, %any_k: i32, %any_stride: i64, %steps: i32) {hints} {{
    %k = assume_divisible %any_k by=8
    %stride = assume_divisible %any_stride by=8
    %wide_k = convert %k : i64
    %left = tensor %a, %a_rows, %wide_k, %stride, 1
    %right = tensor %b, %k, {n}, {n}, 1
    %result = tensor %c, %m, {n}, {n}, 1
    %lefts = tiled_view %left padding=zero : view<{rows}x32xf16>
    %rights = tiled_view %right padding=zero : view<32x{n}xf16>
    %results = tiled_view %result : view<{rows}x{n}xf32>
    %tiles = view_extent %results axis=0
    %first = block_id axis=x
    %blocks = grid_size axis=x
    %zeros = constant 0.0 : tile<{rows}x{n}xf32>
    for %first, %tiles, %blocks (%tile) {{
        %sum = for 0, %steps, 1, %zeros (%step, %so_far) {{
            %x = load_view %lefts, %tile, %step {left}
            %y = load_view %rights, %step, 0
            %next = mma %x, %y, %so_far
            continue %next
        }}
        store_view %results, %sum, %tile, 0 no_tma
    }}
}}
"""
VARIANTS = {
    "plain": {},
    "two warpgroups": {"rows": 128, "hints": "hints=[{warps=8}]"},
    "one map": {"left": "no_tma"},
    "cluster of 2": {"rows": 128, "hints": "hints=[{cluster_blocks=2}]"},
    "cluster of 4": {"rows": 128, "n": 128, "hints": "hints=[{cluster_blocks=4}]"},
    "mma.sync": {"target": "sm_120a"},
    "mma.sync, 8 warps": {"rows": 128, "hints": "hints=[{warps=8}]", "target": "sm_121f"},
    "mma.sync, one map": {"left": "no_tma", "target": "sm_120a"},
}


class Product:
    def __init__(self, connection, folder, rows=64, n=64, hints="", left="", target="sm_90a"):
        self.rows, self.n, self.counts = rows, n, folder / "counts.json"
        source = PRODUCT.format(rows=rows, n=n, hints=hints, left=left)
        self.reply = compile_kernel(connection, source, target)
        self.ptx = self.reply["output"].decode()

    def arguments(self, m, k, a_rows=None, stride=None, steps=None):
        """Also gives the right answer. The rows of `a` may be fewer or more than m, and overlap."""
        random = np.random.default_rng(m + k)
        a_rows, stride = m if a_rows is None else a_rows, k if stride is None else stride
        touched = min(a_rows, -(-m // self.rows) * self.rows)
        start = max(-stride * (touched - 1), 0)
        a = random.integers(-3, 4, abs(stride) * touched + k + 8).astype(np.float16)
        b = random.integers(-3, 4, (max(k, 1), self.n)).astype(np.float16)
        left = np.zeros((m, k))
        for row in range(min(m, a_rows)):
            left[row] = a[start + row * stride :][:k]
        c = np.full((m, self.n), 7, np.float32)
        steps = -(-k // 32) if steps is None else steps
        return [Offset(a, 2 * start), b, c, m, a_rows, k, stride, steps], left @ b[:k]

    def count_tensor_copies(self, *sizes, grid=1, seed=0, **odd):
        arguments, wanted = self.arguments(*sizes, **odd)
        flags = ["--counts", self.counts, "--seed", str(seed)]
        outcome = simulate(self.reply, arguments, grid, flags=flags)
        assert np.array_equal(outcome.arguments[2], wanted)
        return json.loads(self.counts.read_text())["tensor_copies"]


@pytest.fixture(params=VARIANTS)
def product(request, connection, tmp_path):
    return Product(connection, tmp_path, **VARIANTS[request.param])


def test_long_loops_use_maps_under_any_schedule(product):
    for seed in range(3):
        assert product.count_tensor_copies(3 * product.rows - 5, 232, grid=2, seed=seed) > 0


def test_maps_are_built_only_if_the_ring_is_refilled(product):
    assert product.count_tensor_copies(50, 72) == 0
    assert product.count_tensor_copies(product.rows + 1, 72) > 0
    assert product.count_tensor_copies(50, 0) == 0


@pytest.mark.parametrize(
    "odd",
    [{"a_rows": 0}, {"stride": 0}, {"stride": -232}, {"a_rows": 1 << 33}],
    ids=["empty", "zero stride", "negative stride", "huge"],
)
def test_threads_copy_what_no_map_can_describe(connection, tmp_path, odd):
    for variant in ("plain", "cluster of 2"):
        product = Product(connection, tmp_path, **VARIANTS[variant])
        assert product.count_tensor_copies(150, 232, **odd) == 0


def test_lone_row_may_have_any_stride(connection, tmp_path):
    assert Product(connection, tmp_path).count_tensor_copies(1, 232, stride=0) > 0


def test_tiles_past_the_end_are_padded(product):
    assert product.count_tensor_copies(40, 40, steps=9) > 0


def test_copies_on_sm_120_name_no_cluster(connection, tmp_path):
    """The assembler would make a call of each, and then ignore setmaxnreg."""
    ptx = Product(connection, tmp_path, **VARIANTS["mma.sync"]).ptx
    assert "tensor.2d.shared::cta.global" in ptx and "cluster" not in ptx


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"hints": "hints=[{warps=2}]"}, "groups of 4 warps"), ({}, "a tiled view")],
)
def test_mma_sync_says_why_it_has_no_producer(connection, change, reason):
    source = PRODUCT.format(**{"rows": 64, "n": 64, "hints": "", "left": "no_tma"} | change)
    source = source.replace("%step, 0", "%step, 0 no_tma")
    reply = compile_kernel(connection, source, "sm_120a", remarks=True)
    assert b"mbarrier" not in reply["output"] and reason in reply["report"]


def test_cluster_copies_shared_operands_once(connection, tmp_path):
    product = Product(connection, tmp_path, **VARIANTS["cluster of 4"])
    assert ".reqnctapercluster 4" in product.ptx
    copies = [line for line in product.ptx.splitlines() if "cp.async.bulk.tensor" in line]
    assert copies and all("multicast" in line for line in copies)


def test_cluster_is_refused_where_blocks_would_race(connection):
    source = PRODUCT.format(rows=128, n=64, hints="hints=[{cluster_blocks=2}]", left="")
    source = source.replace("    for %first", "    store_pointers %c, 1.0\n    for %first")
    reply = compile_kernel(connection, source, "sm_90a", remarks=True)
    assert b"cluster" not in reply["output"].replace(b"::cluster", b"").replace(b".cluster;", b"")
    assert "each block would repeat" in reply["report"]
    assert "2 blocks a cluster is ignored" in reply["log"]


@pytest.mark.parametrize(
    "variant", ["two warpgroups", "one map", "cluster of 2", "mma.sync", "mma.sync, one map"]
)
def test_every_wait_fence_and_arrival_is_needed(connection, tmp_path, variant):
    product = Product(connection, tmp_path, **VARIANTS[variant])
    launches = [product.arguments(3 * product.rows, 232, stride=stride)[0] for stride in (232, 0)]
    launches += [product.arguments(3 * product.rows, 8)[0]]

    def run(ptx):
        # The second block takes the place in the pool that the first has released.
        for arguments in launches:
            simulate(product.reply | {"output": ptx.encode()}, arguments, 2)

    alive = survivors(product.ptx, run)
    assert not alive, "\n".join(map(repr, alive))


def test_each_group_uses_the_maps_that_fit_it(connection, tmp_path):
    test = read_test(Path(__file__).with_name("hopper") / "grouped_products.kir")
    reply = compile_kernel(connection, test.path, "sm_90a")
    counts = tmp_path / "counts.json"
    simulate(reply, list(test.runs[0].arguments.values()), 1, flags=["--counts", counts])
    assert json.loads(counts.read_text())["tensor_copies"] == 8 * (2 * 2 + 1 + 2 * 2)


@pytest.mark.parametrize("target", ["sm_90a", "sm_120a"])
@pytest.mark.parametrize("name", ["grouped_products", "taking_turns", "routed_rows"])
def test_file_needs_all_its_synchronisation(connection, name, target):
    """Here some arrivals order no memory: those of turns, and the last release of a ring that is
    not filled again. So they must be there, but may be relaxed."""
    test = read_test(Path(__file__).with_name("hopper") / f"{name}.kir")
    reply = compile_kernel(connection, test.path, target)

    def run(ptx):
        for launch in test.runs:
            arguments = list(launch.arguments.values())
            simulate(reply | {"output": ptx.encode()}, arguments, 2)

    alive = survivors(reply["output"].decode(), run, only=r"^(?!.* as mbarrier\S*relaxed)")
    assert not alive, "\n".join(map(repr, alive))
