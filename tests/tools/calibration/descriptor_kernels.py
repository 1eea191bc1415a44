"""Triton kernels that move tiles through tensor descriptors. Products are c = a @ b.T."""

import triton
import triton.language as tl

Int = tl.constexpr


@triton.jit
def product(a, b, c, SPECIALISED: Int):
    M: Int = c.block_shape[0]
    N: Int = c.block_shape[1]
    K: Int = a.block_shape[1]
    top, left = tl.program_id(0) * M, tl.program_id(1) * N
    total = tl.zeros((M, N), tl.float32)
    for at in tl.range(0, a.shape[1], K, warp_specialize=SPECIALISED):
        total = tl.dot(a.load([top, at]), b.load([left, at]).T, total)
    c.store([top, left], total.to(tl.float16))


@triton.jit
def product_with_own_maps(a, b, c, m, n, k, M: Int, SPECIALISED: Int):
    product(
        tl.make_tensor_descriptor(a, [m, k], [k, 1], [M, 32]),
        tl.make_tensor_descriptor(b, [n, k], [k, 1], [32, 32]),
        tl.make_tensor_descriptor(c, [m, n], [n, 1], [M, 32]),
        SPECIALISED,
    )


@triton.jit
def chained_products(a, b, c):
    """LLVM leaves the moves that set each accumulator below its wgmma.fence."""
    left, right = a.load([0, 0]), b.load([0, 0]).T
    first = tl.dot(left, right, tl.full(c.block_shape, 1, tl.float32))
    c.store([0, 0], (tl.dot(left, right, first) + first).to(tl.float16))


@triton.jit
def places_of(box):
    """The offset of each element of a box, were it packed."""
    return tl.arange(0, box.numel).reshape(box.shape)


@triton.jit
def load_box(tensor, out, corner):
    box = tensor.load(corner)
    tl.store(out + places_of(box), box)


@triton.jit
def store_box(tensor, given, corner, OPERATION: Int):
    box = tl.load(given + places_of(tl.zeros(tensor.block_shape, tensor.dtype)))
    if OPERATION == "store":
        tensor.store(corner, box)
    elif OPERATION == "add":
        tensor.atomic_add(corner, box)
    elif OPERATION == "min":
        tensor.atomic_min(corner, box)
    elif OPERATION == "max":
        tensor.atomic_max(corner, box)
    else:
        tensor.atomic_xor(corner, box)


@triton.jit
def scales_of(packed, at, ROWS: Int, COUNT: Int):
    """Each 128 rows of 4 scales are 512 bytes, in the order that tcgen05.cp wants."""
    chunks = packed.load([0, 0, at, 0, 0]).reshape(ROWS // 128, COUNT // 4, 32, 4, 4)
    return chunks.trans(0, 3, 2, 1, 4).reshape(ROWS, COUNT)


@triton.jit
def scaled_product(a, b, c, a_scales, b_scales, TYPE: Int):
    M: Int = a.block_shape[0]
    N: Int = b.block_shape[0]
    COUNT: Int = 4 * a_scales.block_shape[2]
    total = tl.zeros((M, N), tl.float32)
    for i in range(a.shape[1] // a.block_shape[1]):
        left, right = a.load([0, i * a.block_shape[1]]), b.load([0, i * b.block_shape[1]])
        rows = scales_of(a_scales, i * (COUNT // 4), M, COUNT)
        columns = scales_of(b_scales, i * (COUNT // 4), N, COUNT)
        total = tl.dot_scaled(left, rows, TYPE, right.T, columns, TYPE, total)
    tl.store(c + places_of(total), total)


@triton.jit
def two_products(a, b, c, DEPTH: tl.constexpr):
    """c = (a @ b.T) @ b, for 64 rows of a and 16 of b."""
    depths = tl.arange(0, DEPTH)[None, :]
    places = tl.arange(0, 64)[:, None] * DEPTH + depths
    right = tl.load(b + tl.arange(0, 16)[:, None] * DEPTH + depths)
    scores = tl.dot(tl.load(a + places), right.T)
    tl.store(c + places, tl.dot(scores.to(right.dtype), right))
