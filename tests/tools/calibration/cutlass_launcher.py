"""Launches gemm.cu through the Driver API, and compares its result with NumPy's.

python -m calibration.cutlass_launcher LIBRARY PTX K CLUSTER_M CLUSTER_N
"""

import ctypes
import sys
from ctypes import c_uint, c_void_p
from pathlib import Path

import numpy as np
from driver.binding import Gpu

M, N = 264, 136  # ragged, with more tiles than a persistent kernel has blocks
PARAMETER_BYTES, PARAMETER_ALIGNMENT = 4096, 128


def launch(gpu: Gpu, library: str, ptx: str, arguments: list, cluster: tuple[int, ...]) -> None:
    room = ctypes.create_string_buffer(PARAMETER_BYTES + PARAMETER_ALIGNMENT)
    skipped = -ctypes.addressof(room) % PARAMETER_ALIGNMENT
    parameters = (ctypes.c_char * PARAMETER_BYTES).from_buffer(room, skipped)
    sizes = (c_uint * 5)()
    ctypes.CDLL(library).prepare(c_void_p(ctypes.addressof(parameters)), sizes, *arguments)
    function = gpu.load(Path(ptx).read_bytes(), "gemm")
    gpu.launcher(function, sizes[:3], sizes[3:4], [parameters], sizes[4], cluster=cluster)()


def main(library: str, ptx: str, k: int, *cluster: int) -> None:
    rng = np.random.default_rng(7)
    shapes = (M, k), (N, k), (M, N), (M, N)
    a, b, c, d = (rng.integers(-2, 3, shape).astype(np.float16) for shape in shapes)
    gpu = Gpu()
    pointers = [gpu.upload(array) for array in (a, b, c, d)]
    launch(gpu, library, ptx, [*pointers, M, N, k], cluster)
    np.testing.assert_array_equal(gpu.download(pointers[3], d), a.astype(np.float32) @ b.T + c)


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
