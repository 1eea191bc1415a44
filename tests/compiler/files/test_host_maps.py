"""Tensor maps from the host: which maps they are, and both sides of the kernel's check of them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from driver import driver_environment
from support import SUITE
from support.mutation import survivors
from support.running import KernelError, assemble, compile_kernel, run_ptx, simulate

from files import test_bulk_store
from files.checking import check_interpreter, check_simulator
from files.directives import read_test
from files.test_hopper import PRODUCT, VARIANTS, Product

# The left operand is the first of a batch, so the batch's extent and stride may be anything.
BATCHED = """kiln 1
tile kernel batched(%a: ptr<f16> align=16, %b: ptr<f16> align=16, %c: ptr<f32> align=16,
                    %given_count: {type}, %given_stride: {type}, %steps: i32) {{
    {numbers}
    %stride = assume_divisible %any_stride by=8
    %left = tensor %a, %count, 64, 32, %stride, 32, 1
    %right = tensor %b, 32, 16, 16, 1
    %result = tensor %c, 64, 16, 16, 1
    %lefts = tiled_view %left padding=zero : view<1x64x32xf16>
    %rights = tiled_view %right padding=zero : view<32x16xf16>
    %results = tiled_view %result : view<64x16xf32>
    %batch = block_id axis=x
    %zeros = constant 0.0 : tile<64x16xf32>
    %sum = for 0, %steps, 1, %zeros (%step, %so_far) {{
        %layer = load_view %lefts, %batch, 0, %step
        %x = reshape %layer : tile<64x32xf16>
        %y = load_view %rights, %step, 0
        %next = mma %x, %y, %so_far
        continue %next
    }}
    store_view %results, %sum, 0, 0
}}
"""
# How a kernel makes its extent and stride: the parameters' type, and then each conversion.
CONVERSIONS = {
    "i64": ("i64",),
    "i32": ("i32",),
    "u32": ("u32",),
    "signed": ("i32", ": i64"),
    "unsigned": ("i32", "unsigned : i64"),
    "narrowed": ("i64", ": i32"),
    "unsigned short": ("i16", "unsigned : i32", ": i64"),
    "mixed signs": ("i16", ": i32", "unsigned : i64"),
}


def batched(conversion):
    given, *steps = CONVERSIONS[conversion]
    lines = []
    for name, value in ("count", "%given_count"), ("any_stride", "%given_stride"):
        for number, step in enumerate(steps):
            lines.append(f"%{name}{number} = convert {value} {step}")
            value = f"%{name}{number}"
        lines.append(f"%{name} = assume_divisible {value} by=1")
    return BATCHED.format(type=given, numbers="\n    ".join(lines))


def maps_in(reply):
    return [each["map"] for each in reply["kernels"][0]["params"] if each["role"] == "tensor_map"]


def compile_with_maps(connection, source, target="sm_90a", **options):
    return compile_kernel(connection, source, target, **options | {"host_maps": True})


def product_source(rows=64, n=64, hints="", left=""):
    return PRODUCT.format(rows=rows, n=n, hints=hints, left=left)


class HostProduct(Product):
    """With `is_mixed`, the left operand's stride is computed, so the block must build that map."""

    def __init__(self, connection, folder, is_mixed=False, target="sm_90a", **variant):
        super().__init__(connection, folder, target=target, **variant)
        source = product_source(**variant)
        if is_mixed:
            computed = "%even = and %any_stride, -2\n    %stride = assume_divisible %even"
            source = source.replace("%stride = assume_divisible %any_stride", computed)
        self.reply = compile_with_maps(connection, source, target)
        self.ptx = self.reply["output"].decode()


@pytest.fixture(params=VARIANTS)
def product(request, connection, tmp_path):
    return HostProduct(connection, tmp_path, **VARIANTS[request.param])


def test_reply_describes_each_map(connection):
    reply = compile_with_maps(connection, product_source())
    own = compile_kernel(connection, product_source(), "sm_90a")["kernels"][0]["params"]
    assert reply["kernels"][0]["params"][: len(own)] == own
    assert reply["kernels"][0]["params"][len(own)] == {
        "name": "map.0",
        "type": "b8[128]",
        "role": "tensor_map",
        "map": {
            "element": "u16",
            "address": {"param": 0, "type": "u64"},
            "extents": [{"param": 5, "type": "s32"}, {"param": 4, "type": "s64"}],
            "strides": [{"param": 6, "type": "s64"}],
            "box": [32, 64],
            "swizzle": 64,
            "fill": "zero",
            "max_extent": 1 << 30,
            "max_stride": (1 << 39) - 1,
        },
    }
    right = maps_in(reply)[1]
    assert (right["extents"], right["strides"]) == ([64, {"param": 5, "type": "s32"}], [64])
    assert f".param .align 64 .b8 $parameter{len(own)}[128]".encode() in reply["output"]


def test_option_splits_the_cache_only_where_it_can_matter(rpc):
    def key(arch, **options):
        return rpc.call("compile", source=product_source(), arch=arch, **options)["key"]

    assert key("sm_90a", host_maps=True) != key("sm_90a")
    assert key("sm_90a", host_maps=True, disable=["host-maps"]) == key("sm_90a")
    assert key("sm_90a", host_maps=True, disable=["tma"]) == key("sm_90a", disable=["tma"])
    assert key("sm_80", host_maps=True) == key("sm_80")


def test_blocks_build_nothing_and_use_maps_for_any_loop(product):
    assert not re.search(r"tensormap\.|tensormap::|atom\.|^\.global", product.ptx, re.M)
    assert product.count_tensor_copies(50, 8) > 0
    assert product.count_tensor_copies(40, 40, steps=9) > 0
    for seed in range(3):
        assert product.count_tensor_copies(3 * product.rows - 5, 232, grid=2, seed=seed) > 0


def test_threads_copy_what_no_map_can_describe(product):
    assert product.count_tensor_copies(50, 0, steps=1) == 0
    has_left_map = any(each["address"]["param"] == 0 for each in maps_in(product.reply))
    for odd in {"a_rows": 0}, {"stride": 0}, {"stride": -72}:
        assert (product.count_tensor_copies(150, 72, **odd) == 0) == has_left_map


def test_clusters_multicast_through_them(connection, tmp_path):
    product = HostProduct(connection, tmp_path, **VARIANTS["cluster of 4"])
    copies = re.findall(r"cp\.async\.bulk\.tensor\S*shared::cluster\.global\S*", product.ptx)
    assert copies and all("multicast" in copy for copy in copies)


@pytest.mark.parametrize("variant", ["plain", "cluster of 2"])
def test_block_builds_the_maps_that_the_host_cannot(connection, tmp_path, variant):
    product = HostProduct(connection, tmp_path, is_mixed=True, **VARIANTS[variant])
    addresses = [each["address"]["param"] for each in maps_in(product.reply)]
    assert 0 not in addresses and 1 in addresses
    assert product.ptx.count("tensormap.cp_fenceproxy") == 1
    assert product.count_tensor_copies(3 * product.rows, 232, grid=2) > 0
    assert product.count_tensor_copies(50, 72) == 0
    assert product.count_tensor_copies(150, 232, stride=0) == 0


# Each computes one array's address, so that the block must build its map.
STORES = {
    "all from the host": ("%a", "%a", [0, 1, 2]),
    "the block's for a load": ("tensor %a,", "tensor %moved_a,", [1, 2]),
    "the block's for the store": ("tensor %c,", "tensor %moved_c,", [0, 1]),
}


def storing_product(connection, variant):
    old, new, addresses = STORES[variant]
    moves = "%high = shr %tiles, 20 unsigned\n%zero = mul %high, 8\n"
    moves += "%moved_a = offset %a, %zero\n%moved_c = offset %c, %zero\n"
    source = test_bulk_store.KERNEL.replace("    %left =", moves + "%left =").replace(old, new)
    reply = compile_with_maps(connection, source)
    assert [each["address"]["param"] for each in maps_in(reply)] == addresses
    assert reply["output"].count(b"tensormap.cp_fenceproxy") == 3 - len(addresses)
    assert reply["output"].count(b"atom.") == 3 - len(addresses)
    return reply


@pytest.mark.parametrize("variant", STORES)
def test_stores_use_a_map_wherever_it_fits(connection, tmp_path, variant):
    reply, counts = storing_product(connection, variant), tmp_path / "counts.json"
    ragged, reversed_rows = {"m": 133, "n": 40, "stride": 48}, {"m": 256, "stride": -64}
    for sizes, stores in (ragged, 2), (reversed_rows, 0), ({"m": 0}, 0):
        arguments, wanted = test_bulk_store.launch([0, 1], **sizes)
        outcome = simulate(reply, arguments, flags=["--counts", counts])
        assert np.array_equal(outcome.arguments[2], wanted)
        assert json.loads(counts.read_text())["tensor_copies"] == 16 + stores


def test_store_needs_all_its_synchronisation(connection):
    """The block builds a load's map, so that one short launch reaches the threads' copies too."""
    reply = storing_product(connection, "the block's for a load")
    test_bulk_store.test_every_wait_fence_and_barrier_of_the_store_is_needed(reply)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("hopper").glob("*.kir")), ids=lambda path: path.stem
)
def test_file_gives_the_same_results(connection, path):
    test = read_test(path)
    reply = compile_with_maps(connection, path, **test.options)
    for run in test.runs:
        check_simulator(reply, run, check_interpreter(test, run), path.name)


def test_number_that_is_not_a_parameters_own_is_left_to_the_block(connection):
    reply = compile_with_maps(connection, batched("mixed signs"))
    assert [each["address"]["param"] for each in maps_in(reply)] == [1]


def test_kernel_with_no_room_for_more_parameters_builds_its_own(connection):
    many = "".join(f", %unused{number}: i64" for number in range(4080))
    source = batched("i64").replace("%steps: i32", f"%steps: i32{many}")
    reply = compile_with_maps(connection, source)
    assert not maps_in(reply) and b"tensormap.replace" in reply["output"]


# The conversion, the batch's count and stride as they are passed, and whether a map can hold them.
EDGES = [
    ("i64", 2, 2048, True),
    ("i64", 0, 2048, False),
    ("i64", 1 << 30, 8, True),
    ("i64", (1 << 30) + 1, 8, False),
    ("i64", (1 << 32) + 2, 8, False),
    ("i64", 2, (1 << 39) - 8, True),
    ("i64", 2, 1 << 39, False),
    ("i64", 2, (1 << 63) - 8, False),
    ("i64", 2, 0, False),
    ("i64", 2, -8, False),
    ("i64", 1, 0, True),
    ("i64", 1, -(1 << 62), True),
    ("i32", 1 << 30, (1 << 31) - 8, True),
    ("i32", (1 << 30) + 1, 8, False),
    ("u32", 2, 1 << 31, True),
    ("signed", 2, -8, False),
    ("unsigned", 2, -8, True),
    ("unsigned", -1, 8, False),
    ("narrowed", (1 << 32) + 2, (1 << 50) + 8, True),
    ("narrowed", 2, 1 << 32, False),
    ("unsigned short", -1, -8, True),
]


def batch_arguments(count, stride):
    """Also gives the right answer."""
    random = np.random.default_rng(1)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in ((64, 32), (32, 16)))
    wanted = (a.astype(np.float32) @ b) * (count != 0)
    return [a, b, np.ones((64, 16), np.float32), count, stride, 1], wanted


ENGINES = ["gpu", "sim --arch sm_90"]


def run_batched(run, folder, source, engine, arguments, status=0):
    (folder / "batched.kir").write_text(source)
    for name, array in zip("abc", arguments, strict=False):
        np.save(folder / name, array)
    env = driver_environment(devices="sm_90", trace=folder / "trace")
    words = f"run batched.kir --grid 1 --out out --on {engine} -- a.npy b.npy c.npy".split()
    return run("kiln", *words, *arguments[3:], env=env, cwd=folder, status=status)


@pytest.mark.parametrize("conversion, count, stride, fits", EDGES)
def test_launchers_and_kernel_agree_on_what_fits(
    connection, run, tmp_path, conversion, count, stride, fits
):
    """ptxsim faults if a kernel touches zeros, and counts its copies if it uses the maps."""
    source = batched(conversion)
    arguments, wanted = batch_arguments(count, stride)
    counts = tmp_path / "counts.json"
    outcome = simulate(compile_with_maps(connection, source), arguments, flags=["--counts", counts])
    assert np.array_equal(outcome.arguments[2], wanted)
    assert (json.loads(counts.read_text())["tensor_copies"] > 0) == fits

    for engine in ENGINES:
        run_batched(run, tmp_path, source, engine, arguments)
        assert np.array_equal(np.load(tmp_path / "out/c.npy"), wanted)
    # The right operand always has a map.
    assert (tmp_path / "trace").read_text().count("cuTensorMapEncodeTiled") == 1 + fits


@pytest.mark.parametrize("engine", ENGINES)
def test_broken_promise_of_alignment_is_the_callers_error(run, tmp_path, engine):
    done = run_batched(run, tmp_path, batched("i64"), engine, batch_arguments(2, 2052)[0], status=1)
    assert "is not aligned" in done.stderr


def test_null_array_that_is_never_read_gets_no_map(connection):
    arguments, _ = batch_arguments(2, 2048)
    outcome = simulate(compile_with_maps(connection, batched("i64")), [0, *arguments[1:5], 0])
    assert not outcome.arguments[2].any()


def test_kernel_that_used_zeros_would_be_caught(connection):
    reply = compile_with_maps(connection, batched("i64"))
    arguments, _ = batch_arguments(2, 2048)
    arguments[5] = 0  # With no iteration, only the prefetch touches the maps.
    with pytest.raises(KernelError, match="the tensor map is not valid"):
        run_ptx(reply["output"], [*arguments, 0, 0])


@pytest.mark.parametrize(
    "variant, is_mixed",
    [
        ("plain", False),
        ("cluster of 2", False),
        pytest.param("plain", True, marks=pytest.mark.long),
    ],
)
def test_every_wait_fence_and_arrival_is_needed(connection, tmp_path, variant, is_mixed):
    product = HostProduct(connection, tmp_path, is_mixed, **VARIANTS[variant])
    launches = [product.arguments(3 * product.rows, 232, stride=stride)[0] for stride in (232, 0)]
    launches += [product.arguments(3 * product.rows, 8)[0]]

    def run(ptx):
        for arguments in launches:
            simulate(product.reply | {"output": ptx.encode()}, arguments, 2)

    # With no place in the pool to give back, the producer's last wait only keeps a block alive for
    # its peers, and orders no memory. It stays for every kernel, as it does in CUTLASS.
    last_wait = product.ptx.index("try_wait", product.ptx.rindex("expect_tx"))
    line = product.ptx.count("\n", 0, last_wait) + 1
    spare = rf"line {line}: " + (".*relaxed" if "cluster" in variant else "")
    alive = survivors(product.ptx, run, only="" if is_mixed else f"^(?!{spare})")
    assert not alive, "\n".join(map(repr, alive))


@pytest.mark.parametrize("variant", ["two warpgroups", "cluster of 2", "cuTile"])
def test_assembler_takes_them_at_full_speed(connection, ptxas, variant):
    is_own = variant in VARIANTS
    source = product_source(**VARIANTS[variant]) if is_own else SUITE / "13.3/matmul.tilebc"
    reply = compile_with_maps(connection, source)
    assert len(maps_in(reply)) >= 2 and b"tensormap.replace" not in reply["output"]
    log = assemble(ptxas, reply["output"], "sm_90a", level=3)
    assert " 0 bytes stack frame" in log and not re.search("serialized|ignored", log)
