"""Tensor memory and tcgen05 from Triton, Gluon and CUTLASS give NumPy's answers on ptxsim."""

import json

import numpy as np
import pytest
from suite import load_cases
from support import SUITE
from support.mutation import survivors
from support.running import KernelError

from calibration.cutlass_product import CutlassProduct
from calibration.descriptors import Descriptor, DescriptorKernel
from calibration.products import Product
from calibration.scaling import in_chunks, numbers, scaled_operand
from calibration.simulate import simulate
from calibration.test_hopper import matrices, shared_layout

CASES = load_cases(SUITE)
long = pytest.mark.long


def test_every_form_is_credited_to_a_test(request, credits):
    own = request.node.parent
    other = pytest.Module.from_parent(own.parent, path=own.path.with_name("test_scaled_mma.py"))
    assert credits.keys() <= {test.name for module in (own, other) for test in module.collect()}


def check(kernel, wanted, forms):
    for seed in range(2):
        outcome = kernel.run(seed=seed)
        np.testing.assert_array_equal(outcome.arguments[2].view(wanted.dtype), wanted)
    forms.update(json.loads(outcome.printed)["forms"])


@pytest.mark.parametrize("name", [pytest.param("matmul", marks=long), "attention"])
def test_twin(triton, forms, name):
    counts = simulate(triton.compile(name, CASES[name], "sm_100a"), CASES[name])
    assert counts["forms"]
    forms.update(counts["forms"])


@long
@pytest.mark.parametrize("layout", ["nn", "tt"])
@pytest.mark.parametrize("kind", ["f16", "tf32", "i8", "e4m3"])
@pytest.mark.parametrize("tile", [(128, 128, 32), (64, 32, 64)], ids=str)
def test_pipelined_product(triton, forms, tile, kind, layout):
    product = Product(kind, tile, layout)
    counts = simulate(triton.compile("product", product.case(), "sm_100a"), product.case())
    assert counts["forms"]
    forms.update(counts["forms"])


@long
@pytest.mark.parametrize("target", ["sm_103a", "sm_107a", "sm_110a"])
def test_other_chips_read_descriptors_alike(triton, target):
    for name, case in (
        ("attention", CASES["attention"]),
        ("product", Product("f16", (128, 64, 32)).case()),
    ):
        assert simulate(triton.compile(name, case, target), case)["forms"]


def one_product(triton, forms, types="f16 f16 f32", shape=(128, 32, 64), blocks=1, **choices):
    m, n, k = shape
    rng = np.random.default_rng(7)
    sizes = (m, k), (n, k), (m, n)
    a, b, c = (numbers(rng, kind, *size) for kind, size in zip(types.split(), sizes))
    constants = {"M": m, "N": n, "K": k, "SWIZZLE": 32, "TRANSPOSED": False, "MOVE": "32x32b"}
    constants |= {"A": "shared", "PARTS": 1} | choices
    name = "tensor_kernels.product"
    kernel = DescriptorKernel(triton, name, [a, b, c], chip=100, num_ctas=blocks, **constants)
    check(kernel, (a.astype(np.float32) @ b.astype(np.float32).T + c).astype(c.dtype), forms)


@long
@pytest.mark.parametrize("blocks", [1, 2])
@pytest.mark.parametrize(
    "types",
    [
        *("f16 f16 f16", "bf16 bf16 f32", "tf32 tf32 f32", "s8 s8 s32"),
        *(
            f"{a} {b} {c}"
            for a in ("e4m3", "e5m2")
            for b in ("e4m3", "e5m2")
            for c in ("f16", "f32")
        ),
    ],
)
def test_types(triton, forms, types, blocks):
    one_product(triton, forms, types, (128 * blocks, 64, 32), blocks)


@long
@pytest.mark.parametrize("swizzle", [32, 64, 128])
@pytest.mark.parametrize(
    "types, is_transposed",
    [
        *((types, flip) for types in ("f16 f16 f32", "s8 s8 s32") for flip in (False, True)),
        ("tf32 tf32 f32", False),
    ],
)
def test_layouts_in_shared_memory(triton, forms, types, swizzle, is_transposed):
    shape = (128, 256, 64) if is_transposed else (128, 32, 128)
    one_product(triton, forms, types, shape, SWIZZLE=swizzle, TRANSPOSED=is_transposed)


@long
@pytest.mark.parametrize("types", ["f16 f16 f32", "s8 s8 s32"])
def test_transposed_operands_of_a_pair(triton, forms, types):
    one_product(triton, forms, types, (256, 256, 32), blocks=2, SWIZZLE=64, TRANSPOSED=True)


@long
@pytest.mark.parametrize("columns", [8, 256])
@pytest.mark.parametrize("rows", [64, 128])
@pytest.mark.parametrize("blocks", [1, 2])
def test_shapes(triton, forms, blocks, rows, columns):
    one_product(triton, forms, shape=(blocks * rows, min(blocks * columns, 256), 16), blocks=blocks)


@long
def test_two_products_of_64_rows_share_columns(triton, forms):
    one_product(triton, forms, shape=(64, 64, 16), PARTS=2)


@pytest.mark.parametrize("rows", [pytest.param(64, marks=long), 128])
@pytest.mark.parametrize("move", ["16x64b", "16x128b", "16x256b"])
def test_shapes_of_loads_and_stores(triton, forms, move, rows):
    """Products read and write the cells, so a wrong shape cannot undo itself."""
    one_product(triton, forms, shape=(rows, 32, 32), MOVE=move, A="store")


@long
@pytest.mark.parametrize("blocks, rows", [(1, 64), (1, 128), (2, 128)])
@pytest.mark.parametrize("types", ["f16 f16 f32", "tf32 tf32 f32", "s8 s8 s32", "e4m3 e4m3 f32"])
def test_a_in_tensor_memory(triton, forms, types, blocks, rows):
    one_product(triton, forms, types, (blocks * rows, 64, 64), blocks, A="store")


@long
def test_a_in_tensor_memory_with_8_columns(triton, forms):
    """CUTLASS allows this for 64 rows, but not for 128."""
    one_product(triton, forms, shape=(64, 8, 32), A="store")


@long
@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_copy_to_tensor_memory(triton, forms, swizzle):
    one_product(triton, forms, "tf32 tf32 f32", (128, 32, 32), A="copy", SWIZZLE=swizzle)


@long
@pytest.mark.parametrize(
    "left, right, block, blocks, m, n, swizzle",
    [
        *(
            (a, b, 32, 1, 128, 128, 128)
            for a in ("e4m3", "e5m2", "e2m1")
            for b in ("e4m3", "e5m2", "e2m1")
        ),
        ("e4m3", "e4m3", 32, 1, 128, 16, 64),
        ("e2m1", "e2m1", 32, 1, 128, 64, 32),
        ("e2m1", "e2m1", 16, 1, 128, 256, 64),
        ("e2m1", "e2m1", 16, 1, 128, 32, 32),
        ("e4m3", "e4m3", 32, 2, 256, 128, 128),
        ("e2m1", "e2m1", 32, 2, 256, 256, 128),
        ("e2m1", "e2m1", 16, 2, 256, 128, 128),
    ],
)
def test_scales_from_registers(triton, forms, left, right, block, blocks, m, n, swizzle):
    rng = np.random.default_rng(7)
    a, a_scales, a_values = scaled_operand(rng, left, m, 256, block)
    b, b_scales, b_values = scaled_operand(rng, right, n, 256, block)
    arguments = [a, b, np.zeros((m, n), np.float32), a_scales, b_scales]
    constants = {
        "M": m,
        "N": n,
        "K": 256,
        "BLOCK": block,
        "A": left,
        "B": right,
        "SWIZZLE": swizzle,
    }
    name = "tensor_kernels.scaled_product"
    kernel = DescriptorKernel(triton, name, arguments, chip=100, num_ctas=blocks, **constants)
    check(kernel, (a_values @ b_values.T).astype(np.float32), forms)


@long
def test_a_kernel_that_faults_on_hardware_faults_here(triton, forms):
    """With 512 columns, Triton puts half of the sums in other lanes than A:
    https://github.com/triton-lang/triton/issues/10309"""

    def run(depth):
        rng = np.random.default_rng(7)
        a, b = (rng.integers(-1, 2, (rows, depth)).astype(np.float16) for rows in (64, 16))
        arguments = [a, b, np.zeros(a.shape, np.float32)]
        name = "descriptor_kernels.two_products"
        kernel = DescriptorKernel(triton, name, arguments, chip=100, DEPTH=depth)
        check(kernel, np.float32(a) @ b.T @ b, forms)

    run(256)
    with pytest.raises(KernelError, match="A and D must take the same lanes"):
        run(512)


def packed_scales(scales, count):
    rows, columns = scales.shape
    packed = in_chunks(scales).reshape(1, rows // 128, columns // 4, 2, 256)
    return Descriptor(packed, (1, rows // 128, count // 4, 2, 256))


@pytest.mark.parametrize(
    "kind, block, n",
    [
        pytest.param("e4m3", 32, 256, marks=long),
        pytest.param("e2m1", 32, 128, marks=long),
        ("e2m1", 16, 128),
    ],
)
def test_scales_from_shared_memory(triton, forms, kind, block, n):
    rng = np.random.default_rng(7)
    depth = 256 if kind == "e2m1" else 128
    a, a_scales, a_values = scaled_operand(rng, kind, 128, 5 * depth, block)
    b, b_scales, b_values = scaled_operand(rng, kind, n, 5 * depth, block)
    arguments = [Descriptor(a, (128, 128)), Descriptor(b, (n, 128)), np.zeros((128, n), np.float32)]
    arguments += [packed_scales(scales, depth // block) for scales in (a_scales, b_scales)]
    name = "descriptor_kernels.scaled_product"
    kernel = DescriptorKernel(triton, name, arguments, chip=100, TYPE=kind)
    assert "tcgen05.cp" in kernel.ptx
    check(kernel, (a_values @ b_values.T).astype(np.float32), forms)


@pytest.mark.parametrize("has_roles", [pytest.param(False, marks=long), True])
def test_product_with_tensor_copies(triton, forms, has_roles):
    a, b, c = matrices(136, 72, 264)
    arguments = [Descriptor(a, (128, 64)), Descriptor(b, (64, 64)), Descriptor(c, (128, 64))]
    name = "descriptor_kernels.product"
    kernel = DescriptorKernel(triton, name, arguments, (2, 2), 100, SPECIALISED=has_roles)
    check(kernel, a @ b.T, forms)


@pytest.mark.parametrize("blocks", [pytest.param(1, marks=long), 2])
def test_ring(triton, forms, blocks):
    a, b, _ = matrices(128 * blocks, 32, 160)
    layout = shared_layout(64, "[[1, 0]]" if blocks == 2 else "[]")
    arguments = [Descriptor(x, (len(x), 32), layout) for x in (a, b)]
    arguments.append(np.zeros((len(a), len(b)), np.float32))
    name = "tensor_kernels.ring_product"
    kernel = DescriptorKernel(triton, name, arguments, chip=100, num_ctas=blocks, maxnreg=128)
    check(kernel, (a @ b.T).astype(np.float32), forms)
    assert (
        survivors(
            kernel.ptx,
            kernel.run,
            r": (mbarrier\.(try|arrive\.exp)|tcgen05\.(alloc|commit|wait)).*removed",
        )
        == []
    )
    with pytest.raises(KernelError, match=r"no tcgen05\.fence|no fence\.proxy"):
        kernel.run("// Compiled by Kiln\n" + kernel.ptx)


def mended(ptx):
    """CUTLASS initialises one mbarrier after its last fence of them, and exits while its last store
    may still read shared memory."""
    meeting = "barrier.cluster.arrive.relaxed"
    ptx = ptx.replace(meeting, f"fence.mbarrier_init.release.cluster; {meeting}")
    return ptx.replace("\tret;", "\tcp.async.bulk.wait_group.read 0; ret;")


@long
@pytest.mark.parametrize(
    "kind, block, element, schedule, tile, cluster",
    [
        ("u8", 0, "uint8_t", "1Sm", (128, 96, 128), (2, 1)),
        ("f16", 0, "cutlass::half_t", "2Sm", (256, 128, 64), (2, 2)),
        (
            "e4m3",
            32,
            "cutlass::mx_float8_t<cutlass::float_e4m3_t>",
            "2SmMxf8f6f4",
            (256, 192, 128),
            (2, 1),
        ),
    ],
    ids=["u8", "pairs", "mxfp8"],
)
def test_cutlass(tmp_path, forms, kind, block, element, schedule, tile, cluster):
    macros = {
        "ELEMENT": element,
        "SUM": "int" if kind == "u8" else "float",
        "SCALED": int(block > 0),
    }
    macros |= {"SCHEDULE": f"KernelTmaWarpSpecialized{schedule}Sm100"}
    macros |= {"EPILOGUE": f"TmaWarpSpecialized{schedule[:3]}"}
    macros |= dict(zip(["TILE_M", "TILE_N", "TILE_K", "CLUSTER_M", "CLUSTER_N"], tile + cluster))
    words = [kind, block, *cluster]
    product = CutlassProduct(
        tmp_path, "blackwell_gemm.cu", 100, macros, "blackwell_launcher", words
    )
    for seed in range(3):
        product.run(mended(product.ptx), seed=seed, counts=tmp_path / "counts.json")
    forms.update(json.loads((tmp_path / "counts.json").read_text())["forms"])
