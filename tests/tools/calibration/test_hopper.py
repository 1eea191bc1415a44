"""Tensor copies, mbarriers, roles and clusters from Triton, Gluon and nvcc give NumPy's answers on
ptxsim, under several schedules, and fail without their synchronisation."""

import json

import numpy as np
import pytest
from support.mutation import mutants, survivors
from support.running import KernelError, run_ptx

from calibration.descriptors import Descriptor, DescriptorKernel
from calibration.peers import compile_cuda

SEEDS = range(3)
long = pytest.mark.long
# Triton puts a barrier before almost everything that one thread does for the block, waits in full
# for its last store, and repeats setmaxnreg.dec. Its other synchronisation is all needed.
NEEDED = r": (mbarrier|fence|wgmma|cp\.async).*(removed|as \S+ [1-9])"


def whole_numbers(shape, kind, seed=7):
    return np.random.default_rng(seed).integers(0, 4, shape).astype(kind)


def matrices(m, n, k):
    a, b = whole_numbers((m, k), np.float16, 1) - 2, whole_numbers((n, k), np.float16, 2) - 1
    return a, b, np.full((m, n), np.nan, np.float16)


def check(kernel, position, wanted, *instructions):
    for instruction in instructions:
        assert instruction in kernel.ptx
    for seed in SEEDS:
        np.testing.assert_array_equal(kernel.run(seed=seed).arguments[position], wanted)


def check_mutants(kernel):
    assert survivors(kernel.ptx, kernel.run, NEEDED) == []


def test_product_with_maps_from_the_host(triton):
    a, b, c = matrices(72, 40, 200)
    arguments = [Descriptor(a, (64, 32)), Descriptor(b, (32, 32)), Descriptor(c, (64, 32))]
    name = "descriptor_kernels.product"
    kernel = DescriptorKernel(triton, name, arguments, (2, 2), SPECIALISED=False)
    check(kernel, 2, a @ b.T, "cp.async.bulk.tensor.2d", "stmatrix", "elect.sync")
    assert json.loads(kernel.run().printed)["tensor_copies"] == 4 * (2 * 7 + 1)
    check_mutants(kernel)


def test_product_with_maps_built_in_the_kernel(triton):
    a, b, c = matrices(72, 40, 200)
    name = "descriptor_kernels.product_with_own_maps"
    kernel = DescriptorKernel(triton, name, [a, b, c, 72, 40, 200], (2, 2), M=64, SPECIALISED=False)
    check(kernel, 2, a @ b.T, "tensormap.replace", "tensormap.cp_fenceproxy")
    check_mutants(kernel)


@long
def test_product_with_roles(triton):
    a, b, c = matrices(136, 72, 264)
    name = "descriptor_kernels.product_with_own_maps"
    kernel = DescriptorKernel(
        triton, name, [a, b, c, 136, 72, 264], (2, 3), M=128, SPECIALISED=True
    )
    check(kernel, 2, a @ b.T, "setmaxnreg.inc")
    check_mutants(kernel)


@long
def test_product_in_clusters(triton):
    a, b, c = matrices(136, 72, 264)
    arguments = [Descriptor(a, (128, 64)), Descriptor(b, (64, 64)), Descriptor(c, (128, 64))]
    name = "descriptor_kernels.product"
    kernel = DescriptorKernel(triton, name, arguments, (2, 2), SPECIALISED=False, num_ctas=2)
    check(kernel, 2, a @ b.T, "barrier.cluster")
    check_mutants(kernel)


def test_moves_below_a_wgmma_fence_pass_unless_strict(triton):
    a, b, c = matrices(64, 16, 16)
    arguments = [Descriptor(x, x.shape) for x in (a, b, c)]
    kernel = DescriptorKernel(triton, "descriptor_kernels.chained_products", arguments)
    check(kernel, 2, 3 * a @ b.T + 2)
    with pytest.raises(KernelError, match=r"no wgmma\.fence"):
        kernel.run("// Compiled by Kiln\n" + kernel.ptx)


def overlap(shape, block, corner):
    """The part of a box that is inside a tensor, as slices of each."""
    ends = [(max(at, 0), min(at + size, length)) for length, size, at in zip(shape, block, corner)]
    in_box = tuple(slice(low - at, high - at) for (low, high), at in zip(ends, corner))
    return tuple(slice(*pair) for pair in ends), in_box


# Between them, the boxes have every rank and every swizzle, and overhang on each side.
@pytest.mark.parametrize(
    "kind, shape, block, corner, fill",
    [
        (np.int32, (50,), (64,), (-4,), "zero"),
        (np.float16, (20, 24), (16, 16), (9, 16), "nan"),
        (np.uint8, (3, 10, 80), (2, 8, 64), (2, -3, 32), "zero"),
        (np.float32, (2, 3, 9, 40), (2, 2, 8, 32), (-1, 2, 4, 12), "nan"),
        (np.int64, (2, 2, 3, 3, 4), (2, 1, 2, 4, 2), (0, 1, 2, 0, 2), "zero"),
    ],
)
def test_box_is_loaded(triton, kind, shape, block, corner, fill):
    tensor = (np.arange(np.prod(shape)) % 251 + 1).reshape(shape).astype(kind)
    arguments = [Descriptor(tensor, block, fill=fill), np.ones(block, kind), corner]
    wanted = np.full(block, np.nan if fill == "nan" else 0, kind)
    in_tensor, in_box = overlap(shape, block, corner)
    wanted[in_box] = tensor[in_tensor]
    kernel = DescriptorKernel(triton, "descriptor_kernels.load_box", arguments)
    check(kernel, 1, wanted, f"tensor.{len(shape)}d")


@pytest.mark.parametrize(
    "operation, combine, kind",
    [
        ("store", lambda _, new: new, np.int16),
        ("add", np.add, np.float32),
        pytest.param("add", np.add, np.float16, marks=long),
        ("min", np.minimum, np.int32),
        pytest.param("max", np.maximum, np.int64, marks=long),
        pytest.param("xor", np.bitwise_xor, np.uint32, marks=long),
    ],
)
def test_box_is_stored(triton, operation, combine, kind):
    """A row of the tensor ends at 43, and the rest of that chunk of 16 bytes is written too."""
    memory, box = whole_numbers((20, 64), kind, 1), whole_numbers((16, 32), kind, 2) - kind(1)
    arguments = [Descriptor(memory, box.shape, shape=(19, 43)), box, (8, 16)]
    wanted, end = memory.copy(), 48 if memory.itemsize == 2 else 44
    wanted[8:19, 16:end] = combine(memory[8:19, 16:end], box[:11, : end - 16])
    kernel = DescriptorKernel(
        triton, "descriptor_kernels.store_box", arguments, OPERATION=operation
    )
    check(kernel, 0, wanted, "bulk_group")


def shared_layout(swizzle, blocks="[]"):
    return f"NVMMASharedLayout({swizzle}, 16, rank=2, cga_layout={blocks})"


def test_gluon_ring_of_tensor_copies(triton):
    a, b, c = matrices(64, 16, 160)
    arguments = [Descriptor(x, (len(x), 32), shared_layout(64)) for x in (a, b)]
    arguments += [Descriptor(c, c.shape, shared_layout(32))]
    kernel = DescriptorKernel(triton, "gluon_kernels.ring_product", arguments, maxnreg=128)
    check(kernel, 2, a @ b.T, "setmaxnreg.dec", "mbarrier.arrive")
    check_mutants(kernel)


def test_gluon_ring_of_plain_copies(triton):
    table, rows = whole_numbers((4, 512), np.int32), whole_numbers(7, np.int32)
    arguments = [table, rows, np.zeros(512, np.int32), len(rows)]
    kernel = DescriptorKernel(triton, "gluon_kernels.sum_of_rows", arguments, maxnreg=128)
    check(kernel, 2, table[rows].sum(0), "cp.async.mbarrier.arrive.noinc")
    check_mutants(kernel)


def test_gluon_multicast(triton):
    tensor = np.arange(32 * 64).reshape(32, 64).astype(np.float16)
    arguments = [Descriptor(tensor, tensor.shape, shared_layout(128, "[[0, 0]]")), 0 * tensor]
    kernel = DescriptorKernel(triton, "gluon_kernels.multicast_box", arguments, num_ctas=2)
    check(kernel, 1, tensor, "multicast::cluster")
    check_mutants(kernel)


def run_cuda(ptx, name, arguments, grid, *flags):
    return run_ptx(ptx, arguments, grid, ["--kernel", name, *map(str, flags)]).arguments


def check_cuda(name, arguments, wanted, grid, *flags):
    """`wanted` is the last arguments after the launch. Mutates the one kernel's own text."""
    module = compile_cuda("clusters.cu")
    for seed in SEEDS:
        results = run_cuda(module, name, arguments, grid, *flags, "--seed", seed)
        for result, array in zip(results[-len(wanted) :], wanted, strict=True):
            np.testing.assert_array_equal(result, array)
    head, *entries = module.split(".visible .entry ")
    own = head + ".visible .entry " + next(text for text in entries if text.startswith(name))
    if any(mutants(own)):
        alive = survivors(own, lambda ptx: run_cuda(ptx, name, arguments, grid, *flags))
        # cuda::barrier releases as it arrives, even where only a copy has anything to hand over.
        assert [each for each in alive if "mbarrier.arrive.relaxed" not in each.replacement] == []


def test_histogram_in_a_clusters_memory():
    values = np.random.default_rng(7).integers(0, 64, 8 * 64).astype(np.int32)
    arguments, wanted = [values, np.zeros(64, np.int32)], np.bincount(values, minlength=64)
    check_cuda("histogram", arguments, [wanted], 8, "--block", 64, "--cluster", 4)


def test_a_grid_that_counts_clusters():
    y, x = np.indices((4, 6))
    wanted = np.stack([y % 2 * 2 + x % 2, x // 2, y // 2, y % 2], -1)
    check_cuda("positions", [np.zeros((4, 6, 4), np.uint32)], [wanted], (3, 2))


def test_bulk_load_store_and_reduction():
    words = np.arange(3 * 256, dtype=np.int32).reshape(3, 256)
    wanted = [2 * words, 1 + 2 * words.sum(0)]
    check_cuda("double_in_bulk", [words, np.ones(256, np.int32)], wanted, 3, "--block", 64)


def test_plain_copies_that_a_barrier_tracks():
    words = np.arange(64, dtype=np.int32)
    assert "cp.async.mbarrier.arrive.shared" in compile_cuda("clusters.cu")
    check_cuda("reverse", [words, 0 * words], [words[::-1]], 1, "--block", 64)


def test_copies_between_blocks():
    sender = np.roll(np.arange(4), 1)[:, None]
    wanted = 1064 * sender + np.arange(64)[::-1]
    check_cuda("pass_around", [np.zeros((4, 64), np.int32)], [wanted], 4, "--block", 64)
