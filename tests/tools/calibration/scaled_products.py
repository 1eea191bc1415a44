"""Cases for a block-scaled product. Both factors are stored along K, and fp4 two to a byte."""

from dataclasses import dataclass

import numpy as np
from suite import Array, Case

from calibration.peers import RawArray
from calibration.products import TYPES, encode

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
# For each format: its left and right factors, its scales, and the elements that share one.
FORMATS = {
    "mxfp8": ("e4m3", "e4m3", "e8m0", 32),
    "mxfp8, e5m2": ("e5m2", "e5m2", "e8m0", 32),
    "mxfp8, mixed": ("e4m3", "e5m2", "e8m0", 32),
    "mxfp8, e5m2 first": ("e5m2", "e4m3", "e8m0", 32),
    "mxfp4": ("e2m1", "e2m1", "e8m0", 32),
    "nvfp4": ("e2m1", "e2m1", "e4m3", 16),
}


def random_factor(rng, kind: str, rows: int, row_bytes: int) -> tuple[RawArray, np.ndarray]:
    """The array, and its values."""
    if kind != "e2m1":
        values = rng.integers(-4, 5, (rows, row_bytes))
        return RawArray(encode(values, kind), type_name=TYPES[kind][0]), values
    codes = rng.integers(0, 16, (rows, 2 * row_bytes), np.uint8)
    values = np.where(codes & 8, -1, 1) * E2M1[codes & 7]
    return RawArray(codes[:, ::2] | codes[:, 1::2] << 4, type_name="uint8"), values


def random_scales(rng, kind: str, rows: int, runs: int) -> tuple[RawArray, np.ndarray]:
    """Few enough bits that every sum is exact."""
    if kind == "e4m3":
        values = rng.integers(1, 8, (rows, runs))
        return RawArray(encode(values, kind), type_name=TYPES[kind][0]), values
    codes = rng.integers(126, 130, (rows, runs), np.uint8)
    return RawArray(codes, type_name="float8_e8m0fnu"), 2.0 ** (codes - 127.0)


def interleave(scales: np.ndarray) -> np.ndarray:
    """512 bytes for each 128 rows and 4 runs, as cuBLAS stores them."""
    rows, runs = scales.shape
    groups = scales.reshape(rows // 128, 4, 32, runs // 4, 4).transpose(0, 3, 2, 1, 4)
    return groups.reshape(rows // 128, runs // 4, 32, 16)


@dataclass(frozen=True)
class ScaledProduct:
    format: str
    tile: tuple[int, int, int]  # M, N, and the bytes along K
    is_interleaved: bool = False

    def __str__(self) -> str:
        return (
            f"{self.format}-{'x'.join(map(str, self.tile))}{'-interleaved' * self.is_interleaved}"
        )

    @property
    def twin(self) -> str:
        return "scaled_twins." + ("by_maps" if self.is_interleaved else "by_pointers")

    def case(self, iterations: int = 12) -> Case:
        """The result has two tiles, and is ragged both ways."""
        m, n, row_bytes = self.tile
        *kinds, scale_kind, run = FORMATS[self.format]
        runs = row_bytes * (2 if kinds[0] == "e2m1" else 1) // run
        rng, arrays, scaled = np.random.default_rng(7), [], []
        for kind, rows, whole in zip(kinds, (m + 16, max(n - 16, 16)), (2 * m, n), strict=True):
            factor, values = random_factor(rng, kind, rows, iterations * row_bytes)
            scales, factors = random_scales(rng, scale_kind, whole, iterations * runs)
            scales.data = interleave(scales.data) if self.is_interleaved else scales.data[:rows]
            arrays += [factor, scales]
            scaled.append(values * np.repeat(factors[:rows], run, 1))
        want = (scaled[0] @ scaled[1].T + 0.0).astype(np.float32)
        return Case((2, 1), [*arrays, Array(np.full_like(want, 55), want), m, n, row_bytes, runs])
