"""Products in tensor memory: who starts them, and both sides of each choice made at run time."""

import re

import pytest
from support.running import compile_kernel

from files.test_hopper import PRODUCT, Product

PAIR = {"rows": 256, "hints": "hints=[{cluster_blocks=2}]"}
VARIANTS = {
    "64 rows": {},
    "8 warps": {"rows": 128, "hints": "hints=[{warps=8}]"},
    "one map": {"rows": 128, "left": "no_tma"},
    "pair": PAIR,
    "two pairs": {"rows": 512, "hints": "hints=[{cluster_blocks=4}]"},
    "cluster with no pair": {"rows": 128, "hints": "hints=[{cluster_blocks=2}]"},
}


@pytest.fixture(params=VARIANTS)
def product(request, connection, tmp_path):
    return Product(connection, tmp_path, target="sm_100a", **VARIANTS[request.param])


def compile_product(connection, target="sm_100a", edit=("", ""), disable=(), **variant):
    source = PRODUCT.format(**{"rows": 128, "n": 64, "hints": "", "left": ""} | variant)
    return compile_kernel(connection, source.replace(*edit), target, disable=disable, remarks=True)


def test_sums_change_hands_under_any_schedule(product):
    assert "tcgen05.mma" in product.ptx
    assert product.count_tensor_copies(3 * product.rows - 5, 136, seed=1) > 0


@pytest.mark.parametrize("variant", ["64 rows", "pair", "two pairs"])
def test_threads_copy_what_no_map_can_describe(connection, tmp_path, variant):
    product = Product(connection, tmp_path, target="sm_100a", **VARIANTS[variant])
    assert product.count_tensor_copies(product.rows + 9, 232, stride=0, seed=3) == 0


@pytest.mark.parametrize(
    ("rows", "n", "disable", "columns"),
    [(128, 64, [], 128), (128, 64, ["issuer"], 64), (128, 256, [], 512), (256, 256, [], 512)],
)
def test_second_set_of_sums_takes_free_columns(connection, rows, n, disable, columns):
    ptx = compile_product(connection, disable=disable, rows=rows, n=n)["output"].decode()
    assert re.findall(r"tcgen05\.(?:de)?alloc\.\S* \S+ (\d+);", ptx) == [str(columns)] * 2


@pytest.mark.parametrize(
    ("change", "is_paired"),
    [({}, True), ({"left": "no_tma"}, False), ({"rows": 128}, False), ({"n": 16}, False)],
)
def test_blocks_pair_only_with_maps_and_whole_instructions(connection, change, is_paired):
    ptx = compile_product(connection, **PAIR | change)["output"].decode()
    assert set(re.findall(r"cta_group::(\d)", ptx)) == {"2" if is_paired else "1"}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"rows": 32}, "64 rows"),
        ({"hints": "hints=[{warps=2}]", "rows": 64}, "4 or 8 warps"),
    ],
)
def test_mma_sync_says_why(connection, change, reason):
    reply = compile_product(connection, **change)
    assert b"tcgen05" not in reply["output"] and b"mma.sync" in reply["output"]
    assert reason in reply["report"]


def test_cluster_asks_for_no_shared_memory_that_its_launcher_lacks(connection):
    reply = compile_product(connection, disable=["large-shared"], n=256, **PAIR)
    assert b"tcgen05.mma" in reply["output"]
    assert not reply["kernels"][0]["dynamic_shared_bytes"]
