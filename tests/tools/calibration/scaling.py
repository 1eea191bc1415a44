"""Operands of small whole numbers for products of every type, with or without block scales."""

import numpy as np
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e5m2

TYPES = {"f16": np.float16, "bf16": bfloat16, "tf32": np.float32, "f32": np.float32}
TYPES |= {"s8": np.int8, "u8": np.uint8, "s32": np.int32}
TYPES |= {"e4m3": float8_e4m3fn, "e5m2": float8_e5m2, "e2m1": float4_e2m1fn}


def numbers(rng: np.random.Generator, kind: str, *shape: int) -> np.ndarray:
    values = rng.integers(0, 256, shape) if kind == "u8" else rng.integers(-3, 4, shape)
    return values.astype(np.float32).astype(TYPES[kind])


def scaled_operand(
    rng: np.random.Generator, kind: str, lines: int, depth: int, block: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gives the elements and the scales as they are stored, and the values that they stand for."""
    elements = numbers(rng, kind, lines, depth)
    powers = rng.integers(-1, 3, (lines, depth // block))
    factors = 2.0**powers * (1 if block == 32 else rng.choice([1, 1.5], powers.shape))
    values = elements.astype(np.float32) * factors.repeat(block, 1)
    scales = (powers + 127).astype(np.uint8) if block == 32 else factors.astype(float8_e4m3fn)
    if kind == "e2m1":
        elements = elements.view(np.uint8)[:, ::2] | elements.view(np.uint8)[:, 1::2] << 4
    return elements, scales, values


def in_chunks(scales: np.ndarray) -> np.ndarray:
    """Each 128 rows of 4 scales become 512 bytes, in the order that tcgen05.cp wants."""
    rows, columns = scales.shape
    chunks = scales.reshape(rows // 128, 4, 32, columns // 4, 4).transpose(0, 3, 2, 1, 4)
    return np.ascontiguousarray(chunks)
