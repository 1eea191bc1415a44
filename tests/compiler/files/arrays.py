"""Arrays for the expressions of file tests, in the IR's element types."""

import numpy as np

DTYPES = {"f16": np.float16, "f32": np.float32, "f64": np.float64, "b8": np.bool_}
DTYPES |= {f"i{bits}": getattr(np, f"int{bits}") for bits in (8, 16, 32, 64)}
DTYPES |= {f"u{bits}": getattr(np, f"uint{bits}") for bits in (8, 16, 32, 64)}


def bf16(values):
    """The bits of the nearest bfloat16 values."""
    bits = np.asarray(values, np.float32).view(np.uint32).astype(np.uint64)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def from_bf16(bits):
    return (np.asarray(bits).astype(np.uint32) << 16).view(np.float32)


def storage(name):
    """The NumPy type in which the IR's type travels."""
    others = {"bool": np.uint8, "bf16": np.uint16, "tf32": np.float32}
    return DTYPES.get(name) or others.get(name, np.uint8)


def small_codes(name):
    """The bits of -2, -1, 0, 1 and 2 in an 8-bit float."""
    one, two = {"f8e4m3": (0x38, 0x40), "f8e5m2": (0x3C, 0x40)}[name]
    return np.array([0x80 | two, 0x80 | one, 0, one, two], np.uint8)


def small(name, count, seed):
    """Whole numbers from -2 to 2, whose sums and products are exact in any order."""
    values = np.random.default_rng(seed).integers(-2, 3, count)
    if name.startswith("f8"):
        return small_codes(name)[values + 2]
    return bf16(values) if name == "bf16" else values.astype(storage(name))


def sample(name, count, seed):
    """A mixture of small, ordinary and extreme values."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(0, 8, count)
    if name == "bool":
        return (kind & 1).astype(np.uint8)
    if name.startswith("f8"):
        return (rng.integers(0, 0x7C, count) | (kind & 1) << 7).astype(np.uint8)
    if name[0] in "iu":
        limits = np.iinfo(storage(name))
        edges = np.array([limits.min, limits.max, limits.max // 2 + 1, 0], limits.dtype)
        wide = rng.integers(limits.min, limits.max, count, limits.dtype, endpoint=True)
        wide = np.where(kind == 0, rng.choice(edges, count), wide)
        return np.where(kind < 4, wide, rng.integers(-9, 40, count).astype(limits.dtype))
    tiny = np.finfo(np.float32 if name == "bf16" else storage(name)).tiny
    edges = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, tiny / 4, 0.5, 2.5, 6e4], count)
    values = rng.standard_normal(count) * np.where(kind == 1, 300, 3)
    values = np.where((kind == 0) & (rng.random(count) < 0.4), edges, values)
    return bf16(values) if name == "bf16" else values.astype(storage(name))


def decode(name, codes):
    """The values of finite narrow floats. A byte of f4e2m1 gives two, along the last axis."""
    if name == "f8e8m0":
        return np.where(codes == 255, np.nan, 2.0 ** (codes - 127.0))
    if name == "f4e2m1":
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], -1)
    exponent_bits, fraction_bits = int(name[3]), int(name[5])
    exponent = (codes >> fraction_bits).astype(int) % 2**exponent_bits
    size = (exponent > 0) + codes % 2**fraction_bits / 2**fraction_bits
    size = size * 2.0 ** (np.maximum(exponent, 1) - 2 ** (exponent_bits - 1) + 1)
    return np.where(codes >> exponent_bits + fraction_bits, -size, size)


def scaled(values, scales):
    """Each scale multiplies a run along the last axis."""
    return values * np.repeat(scales, values.shape[-1] // scales.shape[-1], -1)
