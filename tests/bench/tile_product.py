"""The cuTile kernel of the sweep: the core suite's matmul for any type and transposition."""

import cuda.tile as ct

Int = ct.Constant[int]


def load_operand(array, row, column, shape, transposed):
    if transposed:
        stored = ct.load(
            array, (column, row), (shape[1], shape[0]), padding_mode=ct.PaddingMode.ZERO
        )
        tile = ct.transpose(stored)
    else:
        tile = ct.load(array, (row, column), shape, padding_mode=ct.PaddingMode.ZERO)
    return tile.astype(ct.tfloat32) if array.dtype == ct.float32 else tile


@ct.kernel
def product(a, b, out, M: Int, N: Int, K: Int, A_TRANSPOSED: Int, B_TRANSPOSED: Int):
    """out = a @ b. Grid: (ceil(rows / M), ceil(cols / N))."""
    r, c = ct.bid(0), ct.bid(1)
    total = ct.zeros((M, N), ct.float32 if out.dtype == ct.float16 else out.dtype)
    for step in range(ct.cdiv(a.shape[0] if A_TRANSPOSED else a.shape[1], K)):
        left = load_operand(a, r, step, (M, K), A_TRANSPOSED)
        right = load_operand(b, step, c, (K, N), B_TRANSPOSED)
        total = ct.mma(left, right, total)
    ct.store(out, (r, c), total.astype(out.dtype))


def load_factor(array, band, step, rows, row_bytes):
    tile = ct.load(array, (band, step), (rows, row_bytes), padding_mode=ct.PaddingMode.ZERO)
    if array.dtype == ct.uint8:
        pairs = ct.unpack_from_bytes(tile.reshape((-1,)), ct.float4_e2m1fn)
        tile = pairs.reshape((rows, 2 * row_bytes))
    return tile


def load_scales(array, band, step, rows, runs):
    zero = ct.PaddingMode.ZERO
    if array.ndim == 2:
        tile = ct.load(array, (band, step), (rows, runs), padding_mode=zero)
    else:
        groups = (rows // 128, runs // 4)
        stored = ct.load(array, (band, step, 0, 0), (*groups, 32, 16), padding_mode=zero)
        tile = stored.reshape((*groups, 32, 4, 4)).permute((0, 3, 2, 1, 4)).reshape((rows, runs))
    return tile


@ct.kernel
def scaled_product(a, a_scales, b, b_scales, out, M: Int, N: Int, BYTES: Int, RUNS: Int):
    """out = a @ b.T, each times its scales: see ScaledProduct in tests/tools/calibration."""
    r, c = ct.bid(0), ct.bid(1)
    total = ct.zeros((M, N), ct.float32)
    for step in range(ct.cdiv(a.shape[1], BYTES)):
        left, right = load_factor(a, r, step, M, BYTES), load_factor(b, c, step, N, BYTES)
        left_scales = load_scales(a_scales, r, step, M, RUNS)
        right_scales = load_scales(b_scales, c, step, N, RUNS)
        total = ct.mma_scaled(left, left_scales, right.transpose(), right_scales.transpose(), total)
    ct.store(out, (r, c), total)
