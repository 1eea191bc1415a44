"""Gluon kernels that use tensor memory in a chosen way. Each makes one tile of c = a @ b.T."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell
from triton.experimental.gluon.language.nvidia.blackwell import mbarrier, tma

Int = gl.constexpr
STAGES = Int(2)


@gluon.constexpr_function
def split(axis, blocks):
    """How a pair of blocks shares a matrix: cut along an axis, or with None each holding it all."""
    return [] if blocks == 1 else [[int(axis == 0), int(axis == 1)]]


@gluon.jit
def offsets(ROWS: Int, COLUMNS: Int, layout: Int):
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, layout))
    return rows[:, None] * COLUMNS + gl.arange(0, COLUMNS, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def load(matrix, ROWS: Int, COLUMNS: Int, AXIS: Int = 0):
    layout: Int = gl.BlockedLayout([1, 4], [16, 2], [4, 1], [1, 0], split(AXIS, gl.num_ctas()))
    return gl.load(matrix + offsets(ROWS, COLUMNS, layout))


@gluon.jit
def stage(values, SWIZZLE: Int, TRANSPOSED: Int = False, PADDED: Int = False, AXIS: Int = 0):
    layout: Int = gl.NVMMASharedLayout(
        SWIZZLE,
        values.dtype.primitive_bitwidth,
        transposed=TRANSPOSED,
        fp4_padded=PADDED,
        cga_layout=split(AXIS, gl.num_ctas()),
    )
    return gl.allocate_shared_memory(values.dtype, values.shape, layout, values)


@gluon.jit
def allocate(dtype: Int, ROWS: Int, COLUMNS: Int, BLOCK_COLUMNS: Int, STRIDE: Int):
    BLOCKS: Int = gl.num_ctas()
    layout: Int = blackwell.TensorMemoryLayout(
        (ROWS // BLOCKS, BLOCK_COLUMNS), STRIDE, split(0, BLOCKS), two_ctas=BLOCKS == 2
    )
    return blackwell.allocate_tensor_memory(dtype, [ROWS, COLUMNS], layout)


@gluon.jit
def fill(memory, values, SHAPE: Int = "32x32b"):
    memory.store(gl.convert_layout(values, memory.get_reg_layout(instr_variant=SHAPE)))


@gluon.jit
def prepare_barrier():
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(done, count=1)
    if gl.num_ctas() == 2:  # The even block reads what the odd one has staged.
        blackwell.fence_async_shared()
        blackwell.cluster.barrier()
    return done


@gluon.jit
def finish(sums, done, c, SHAPE: Int = "32x32b"):
    blackwell.tcgen05_commit(done)
    mbarrier.wait(done, 0)
    mbarrier.invalidate(done)
    layout: Int = sums.get_reg_layout(instr_variant=SHAPE)
    gl.store(c + offsets(sums.shape[0], sums.shape[1], layout), sums.load(layout))


@gluon.jit
def product(
    a, b, c, M: Int, N: Int, K: Int, SWIZZLE: Int, TRANSPOSED: Int, MOVE: Int, A: Int, PARTS: Int
):
    """Adds to c. A is in "shared" memory, or reaches tensor memory by a "store" or a "copy"."""
    SUM: Int = c.dtype.element_ty
    sums = allocate(SUM, M, N, N // PARTS, 32 // SUM.primitive_bitwidth)
    fill(sums, load(c, M, N), MOVE)
    right = stage(load(b, N, K), SWIZZLE, TRANSPOSED)
    if A == "shared":
        left = stage(load(a, M, K), SWIZZLE, TRANSPOSED)
    else:
        left = allocate(a.dtype.element_ty, M, K, K, 1)
        if A == "store":
            fill(left, load(a, M, K), MOVE)
        else:
            source = stage(load(a, M, K), SWIZZLE)
    done = prepare_barrier()
    if A == "copy":
        blackwell.tcgen05_copy(source, left)
    blackwell.tcgen05_mma(left, right.permute((1, 0)), sums, mbarriers=[])
    finish(sums, done, c, MOVE)


@gluon.jit
def place_scales(scales, ROWS: Int, COUNT: Int, AXIS: Int):
    layout: Int = blackwell.TensorMemoryScalesLayout(split(AXIS, gl.num_ctas()))
    memory = blackwell.allocate_tensor_memory(scales.dtype.element_ty, [ROWS, COUNT], layout)
    memory.store(gl.load(scales + offsets(ROWS, COUNT, memory.get_reg_layout())))
    return memory


@gluon.jit
def scaled_product(
    a, b, c, a_scales, b_scales, M: Int, N: Int, K: Int, BLOCK: Int, A: Int, B: Int, SWIZZLE: Int
):
    """A and B name the types. Scales reach tensor memory through registers."""
    A_IS_NARROW: Int = A == "e2m1"
    B_IS_NARROW: Int = B == "e2m1"
    left = stage(
        load(a, M, K // (1 + A_IS_NARROW)), SWIZZLE, PADDED=A_IS_NARROW and not B_IS_NARROW
    )
    right = stage(
        load(b, N, K // (1 + B_IS_NARROW)), SWIZZLE, PADDED=B_IS_NARROW and not A_IS_NARROW
    )
    rows = place_scales(a_scales, M, K // BLOCK, 0)
    columns = place_scales(b_scales, N, K // BLOCK, None)
    sums = allocate(gl.float32, M, N, N, 1)
    done = prepare_barrier()
    blackwell.tcgen05_mma_scaled(
        left, right.permute((1, 0)), sums, rows, columns, A, B, use_acc=False, mbarriers=[]
    )
    finish(sums, done, c)


@gluon.jit
def load_operands(a, b, lefts, rights, full, empty):
    K: Int = a.block_shape[1]
    for i in range(gl.cdiv(a.shape[1], K)):
        slot = i % STAGES
        mbarrier.wait(empty.index(slot), (i // STAGES & 1) ^ 1)
        mbarrier.expect(full.index(slot), a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [0, i * K], full.index(slot), lefts.index(slot))
        tma.async_load(b, [0, i * K], full.index(slot), rights.index(slot))


@gluon.jit
def multiply_operands(c, iterations, lefts, rights, full, empty, done):
    sums = allocate(gl.float32, lefts.shape[1], rights.shape[1], rights.shape[1], 1)
    for i in range(iterations):
        slot = i % STAGES
        mbarrier.wait(full.index(slot), i // STAGES & 1)
        right = rights.index(slot).permute((1, 0))
        freed = [empty.index(slot)]
        blackwell.tcgen05_mma(lefts.index(slot), right, sums, use_acc=i > 0, mbarriers=freed)
    finish(sums, done, c)


@gluon.jit
def ring_product(a, b, c):
    """A pair's tensor copies signal the even block, whose commits free the slots of both."""
    lefts = gl.allocate_shared_memory(a.dtype, [STAGES] + a.block_shape, a.layout)
    rights = gl.allocate_shared_memory(b.dtype, [STAGES] + b.block_shape, b.layout)
    full = mbarrier.allocate_mbarrier(STAGES, two_ctas=gl.num_ctas() == 2)
    empty = mbarrier.allocate_mbarrier(STAGES)
    for slot in gl.static_range(STAGES):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=1)
    iterations = gl.cdiv(a.shape[1], a.block_shape[1])
    consumer = (c, iterations, lefts, rights, full, empty, prepare_barrier())
    producer = (a, b, lefts, rights, full, empty)
    gl.warp_specialize([(multiply_operands, consumer), (load_operands, producer)], [1], [24])
