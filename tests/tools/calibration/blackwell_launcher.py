"""Launches blackwell_gemm.cu through the Driver API, and compares its result with NumPy's.

python -m calibration.blackwell_launcher LIBRARY PTX TYPE SCALE_BLOCK CLUSTER_M CLUSTER_N
"""

import sys

import numpy as np
from driver.binding import Gpu

from calibration.cutlass_launcher import launch
from calibration.scaling import in_chunks, numbers, scaled_operand

M, N, K = 384, 384, 1024  # more tiles than there are blocks, and more steps than stages


def operand(rng: np.random.Generator, kind: str, lines: int, block: int) -> tuple[np.ndarray, ...]:
    if not block:
        elements = numbers(rng, kind, lines, K)
        return elements, np.zeros(1), elements.astype(np.float64)
    elements, scales, values = scaled_operand(rng, kind, lines, K, block)
    return elements, in_chunks(scales), values


def main(library: str, ptx: str, kind: str, block: int, *cluster: int) -> None:
    rng = np.random.default_rng(7)
    a, a_scales, a_values = operand(rng, kind, M, block)
    b, b_scales, b_values = operand(rng, kind, N, block)
    d = np.ones((M, N), np.int32 if kind == "u8" else np.float32)
    gpu = Gpu()
    pointers = [gpu.upload(array.view(np.uint8)) for array in (a, b, d, a_scales, b_scales)]
    launch(gpu, library, ptx, [*pointers, M, N, K], cluster)
    np.testing.assert_array_equal(gpu.download(pointers[2], d), a_values @ b_values.T)


if __name__ == "__main__":
    main(*sys.argv[1:4], *map(int, sys.argv[4:]))
