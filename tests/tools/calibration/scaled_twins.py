"""Triton twins of `scaled_product` in tests/bench/tile_product.py: see ScaledProduct."""

import triton
import triton.language as tl
from tma_twins import tiles_of
from twins import load_2d, span, store_2d

Int = tl.constexpr


@triton.constexpr_function
def format_of(element):
    return {"uint8": "e2m1", "fp8e4nv": "e4m3", "fp8e5": "e5m2"}[str(element)]


@triton.jit
def add_product(total, left, left_scales, right, right_scales):
    LEFT: Int = format_of(left.dtype)
    RIGHT: Int = format_of(right.dtype)
    return tl.dot_scaled(left, left_scales, LEFT, tl.trans(right), right_scales, RIGHT, total)


@triton.jit
def by_pointers(a, a_scales, b, b_scales, out, M: Int, N: Int, BYTES: Int, RUNS: Int):
    rows, columns = span(tl.program_id(0), M), span(tl.program_id(1), N)
    total = tl.zeros((M, N), tl.float32)
    for step in range(tl.cdiv(a[2], BYTES)):
        k, runs = span(step, BYTES), span(step, RUNS)
        left, left_scales = load_2d(a, rows, k, 0.0), load_2d(a_scales, rows, runs, 0.0)
        right, right_scales = load_2d(b, columns, k, 0.0), load_2d(b_scales, columns, runs, 0.0)
        total = add_product(total, left, left_scales, right, right_scales)
    store_2d(out, rows, columns, total)


@triton.jit
def groups_of(scales, ROWS: Int, RUNS: Int):
    return tl.make_tensor_descriptor(
        scales[0],
        [scales[1], scales[2], scales[3], scales[4]],
        [scales[5], scales[6], scales[7], 1],
        [ROWS // 128, RUNS // 4, 32, 16],
    )


@triton.jit
def load_scales(groups, band, step, ROWS: Int, RUNS: Int):
    tile = groups.load([band * (ROWS // 128), step * (RUNS // 4), 0, 0])
    return tile.reshape(ROWS // 128, RUNS // 4, 32, 4, 4).trans(0, 3, 2, 1, 4).reshape(ROWS, RUNS)


@triton.jit
def by_maps(a, a_scales, b, b_scales, out, M: Int, N: Int, BYTES: Int, RUNS: Int):
    """For interleaved scales."""
    lefts, rights = tiles_of(a, M, BYTES), tiles_of(b, N, BYTES)
    left_groups, right_groups = groups_of(a_scales, M, RUNS), groups_of(b_scales, N, RUNS)
    row, column = tl.program_id(0), tl.program_id(1)
    total = tl.zeros((M, N), tl.float32)
    for step in range(tl.cdiv(a[2], BYTES)):
        left, right = lefts.load([row * M, step * BYTES]), rights.load([column * N, step * BYTES])
        left_scales = load_scales(left_groups, row, step, M, RUNS)
        right_scales = load_scales(right_groups, column, step, N, RUNS)
        total = add_product(total, left, left_scales, right, right_scales)
    store_2d(out, span(row, M), span(column, N), total)
