"""Every wait, commit, fence, allocation and release in Kiln's kernels with tcgen05 is needed."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import SUITE
from support.mutation import survivors
from support.running import compile_kernel, simulate

from files import test_bulk_store
from files.directives import read_test
from files.test_blackwell import VARIANTS
from files.test_hopper import PRODUCT, Product
from files.test_synchronisation import halves, launch_of

FOLDER = Path(__file__).parent
long = pytest.mark.long
# More than any ring has stages.
ITERATIONS = 12
# With no issuer, barriers part the products' reads of shared memory from later writes, as they must
# for wgmma. Here every thread has waited for the commit, so they can be spare.
SPARE_BARRIERS = 2

ATTENTION = """kiln 1
tile kernel attend(%q: ptr<f16> align=16, %k: ptr<f16> align=16, %out: ptr<f32> align=16,
                   %steps: i32, %any_stride: i32) hints=[{{warps={warps}}}] {{
    %stride = assume_divisible %any_stride by=8
    %query = tensor %q, {rows}, 32, 32, 1
    %key = tensor %k, 384, 32, %stride, 1
    %result = tensor %out, {rows}, 32, 32, 1
    %queries = tiled_view %query : view<{rows}x32xf16>
    %keys = tiled_view %key : view<32x32xf16>
    %results = tiled_view %result : view<{rows}x32xf32>
    %x = load_view %queries, 0, 0
    %zeros = constant 0.0 : tile<{rows}x32xf32>
    %total = for 0, %steps, 1, %zeros (%step, %so_far) {{
        %y = load_view %keys, %step, 0
        %turned = permute %y order=[1, 0]
        %scores = mma %x, %turned, %zeros
        %powers = exp2 %scores
        %weights = convert %powers : f16
        %scaled = mul %so_far, 0.5
        %next = mma %weights, %y, %scaled
        continue %next
    }}
    store_view %results, %total, 0, 0
}}
"""


def check_mutants(reply, launches, spare_barriers=0, but="$^"):
    """A signal that hands over only tensor memory may be relaxed, as in the manual's examples."""
    assert b"tcgen05.mma" in reply["output"]

    def run(ptx):
        for launch in launches:
            simulate(reply | {"output": ptx.encode()}, *launch)

    alive = survivors(reply["output"].decode(), run, only=rf"^line \d+: (?!{but}|.* as \S*relaxed)")
    barriers = {each.line for each in alive if each.statement.startswith("bar.sync")}
    lines = {each.line for each in alive}
    assert lines == barriers and len(barriers) <= spare_barriers, "\n".join(map(repr, alive))


def quick_but_for(quick, names):
    return [pytest.param(name, marks=() if name in quick else long) for name in names]


def product_launches(product):
    """With maps and without, and with one iteration and none. The second block takes the place in
    the pool of maps that the first has released."""
    k = 32 * ITERATIONS - 24
    sizes = [{"k": 8}, {"k": k}, {"k": k, "stride": 0}, {"k": 0}]
    return [(product.arguments(5 * product.rows, **each)[0], 2) for each in sizes]


@pytest.mark.parametrize("variant", quick_but_for(["64 rows"], VARIANTS))
def test_product_with_an_issuer(connection, tmp_path, variant):
    product = Product(connection, tmp_path, target="sm_100a", **VARIANTS[variant])
    check_mutants(product.reply, product_launches(product))


@long
@pytest.mark.parametrize("disabled", ["issuer", "tma"])
@pytest.mark.parametrize("variant", ["64 rows", "8 warps", "cluster with no pair"])
def test_product_with_no_issuer(connection, tmp_path, variant, disabled):
    product = Product(connection, tmp_path, target="sm_100a", **VARIANTS[variant])
    source = PRODUCT.format(**{"rows": 64, "n": 64, "hints": "", "left": ""} | VARIANTS[variant])
    reply = compile_kernel(connection, source, "sm_100a", disable=[disabled])
    check_mutants(reply, product_launches(product), SPARE_BARRIERS)


@long
def test_product_that_stores_by_tma(connection):
    """The ring's signals are mutated above."""
    reply = compile_kernel(connection, test_bulk_store.KERNEL, "sm_100a")
    assert test_bulk_store.BULK_STORE in reply["output"].decode()
    launch = test_bulk_store.launch
    launches = [launch([1, 1, 1]), launch([0, 1], m=256, stride=-64), launch([0])]
    check_mutants(reply, [(arguments, 1) for arguments, _ in launches], but=r"\S*mbarrier")


@pytest.mark.parametrize(
    ("rows", "warps", "disabled"),
    [
        (256, 8, []),
        pytest.param(64, 4, [], marks=long),
        pytest.param(128, 4, [], marks=long),
        pytest.param(128, 8, [], marks=long),
        pytest.param(256, 8, ["tma"], marks=long),
    ],
    ids=str,
)
def test_attention(connection, rows, warps, disabled):
    source = ATTENTION.format(rows=rows, warps=warps)
    arrays = [np.zeros((count, 32), np.float16) for count in (rows, 32 * ITERATIONS)]
    arrays.append(np.zeros((rows, 32), np.float32))
    sizes = [(1, 32), (0, 32), (ITERATIONS, 32), (ITERATIONS, 0)]
    launches = [([*arrays, *each], 2) for each in sizes]
    reply = compile_kernel(connection, source, "sm_100a", disable=disabled)
    check_mutants(reply, launches, SPARE_BARRIERS)


@long
@pytest.mark.parametrize("name", ["nvfp4_interleaved", "pair"])
def test_scales_that_come_by_tma(connection, name):
    """A stride of zero has threads fill the ring instead."""
    test = read_test(FOLDER / "scaled" / f"{name}.kir")
    source = test.path.read_text().replace("%steps: i32", "%steps: i32, %any_stride: i32")
    source = re.sub(
        r"(%factors = tensor %pairs, \d+, \d+), \d+",
        r"%stride = assume_divisible %any_stride by=16; \1, %stride",
        source,
    )
    pairs, *others = test.runs[0].arguments.values()
    launches = [([pairs, *others, stride], 2) for stride in (pairs.shape[-1], 0)]
    check_mutants(compile_kernel(connection, source, "sm_100a"), launches)


@long
@pytest.mark.parametrize("name", ["attention_by_warpgroup", "stored_sums", "two_scores"])
def test_file_needs_all_of_tcgen05s_own(connection, name):
    test = read_test(FOLDER / "blackwell" / f"{name}.kir")
    reply = compile_kernel(connection, test.path, "sm_100a")
    arguments = test.runs[0].arguments
    launches = [list(each.values()) for each in (arguments, arguments | {"steps": 0})]

    def run(ptx):
        for each in launches:
            simulate(reply | {"output": ptx.encode()}, each)

    alive = survivors(reply["output"].decode(), run, only=": tcgen05")
    assert not alive, "\n".join(map(repr, alive))


def compile_core(connection, name):
    return compile_kernel(connection, SUITE / "13.3" / f"{name}.tilebc", "sm_100a")


def without_maps(launch, stride_number):
    """No map can describe a stride of zero."""
    words, grid = launch
    return [*words[:stride_number], 0, *words[stride_number + 1 :]], grid


@long
def test_cutiles_matmul(connection):
    launches = [
        launch_of([halves(256, 32 * count), halves(32 * count, 128), halves(256, 128)], 2)
        for count in (0, 1, ITERATIONS)
    ]
    check_mutants(compile_core(connection, "matmul"), [*launches, without_maps(launches[-1], 3)])


@long
def test_cutiles_attention(connection):
    """It is causal, so each block has one more iteration than the last."""
    arrays = [halves(16, 64 * ITERATIONS, 64) for _ in range(4)]
    no_keys = [arrays[0], halves(16, 0, 64), halves(16, 0, 64), arrays[3]]
    whole = launch_of([*arrays, np.float32(0.125)], ITERATIONS)
    launches = [launch_of([*no_keys, np.float32(0.125)], 1), whole, without_maps(whole, 12)]
    check_mutants(compile_core(connection, "attention"), launches, SPARE_BARRIERS)
