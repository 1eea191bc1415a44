"""Launches Triton's kernels on the test driver with Triton's own launcher, and checks them."""

import numpy as np
import triton
import triton.language as tl
from binding import Gpu
from triton.backends.nvidia.driver import CudaDriver, CudaLauncher, CudaUtils
from triton.tools.tensor_descriptor import TensorDescriptor
from triton_kernels import (
    described_matmul,
    is_kilns,
    matmul,
    persistent_matmul,
    refused,
    scaled_add,
    scaled_block,
    softmax,
)

gpu = Gpu()
chip = int(gpu.arch[3:].rstrip("a"))
random = np.random.default_rng(0)


class Driver(CudaDriver):
    """Left alone, Triton 3.6 and 3.7 ask torch for these."""

    def __init__(self):
        self.utils, self.launcher_cls = CudaUtils(), CudaLauncher
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device: 0
        self.get_device_capability = lambda device: divmod(chip, 10)


if triton.__version__.startswith(("3.6", "3.7")):
    triton.runtime.driver.set_active(Driver())


class Tensor:
    def __init__(self, array):
        self.array, self.pointer = array, gpu.upload(array)
        self.dtype = getattr(tl, array.dtype.name)

    def data_ptr(self):
        return self.pointer.value

    def read(self):
        return gpu.download(self.pointer, self.array)


def whole_numbers(*shape, dtype=np.float32):
    return Tensor(random.integers(-4, 5, shape).astype(dtype))


def add(kernel=scaled_add, **options):
    x, y, result = (whole_numbers(300) for _ in range(3))
    launched = kernel[(3,)](x, y, result, 300, 0.5, True, BLOCK=128, **options)
    np.testing.assert_array_equal(result.read(), -(x.array * 0.5 + y.array))
    return launched


def normalise(**options):
    x, result = whole_numbers(2, 200), whole_numbers(2, 200)
    launched = softmax[(2,)](x, result, 200, BLOCK=256, **options)
    powers = np.exp(x.array)
    np.testing.assert_allclose(result.read(), powers / powers.sum(1, keepdims=True), rtol=1e-5)
    return launched


def multiply(**options):
    a, b = whole_numbers(64, 256, dtype=np.float16), whole_numbers(256, 64, dtype=np.float16)
    result = whole_numbers(64, 64)
    launched = matmul[(1,)](a, b, result, 256, BLOCK=64, **options)
    np.testing.assert_array_equal(result.read(), a.array.astype(np.float32) @ b.array)
    return launched


def use_descriptors():
    x, result = whole_numbers(20, 16), whole_numbers(20, 16)
    source = TensorDescriptor(x, [20, 16], [16, 1], [16, 16])
    launched = scaled_block[(2,)](source, result, 20, 3.0, BLOCK=16)
    np.testing.assert_array_equal(result.read(), x.array * 3)
    return launched


def multiply_described(depth=256, width=64, stride=256, padding="zero"):
    """One compiled kernel takes every launch, as it does without Kiln."""
    a, b = whole_numbers(60, 256, dtype=np.float16), whole_numbers(256, 64, dtype=np.float16)
    result = whole_numbers(64, 64)
    left = TensorDescriptor(a, [60, depth], [stride, 1], [64, 64])
    left.padding = padding  # The constructor would ask for a dtype of torch's.
    right = TensorDescriptor(b, [depth, 64], [64, 1], [64, 64])
    target = TensorDescriptor(result, [64, width], [64, 1], [64, 64])
    launched = described_matmul[(1,)](left, 64, (0, 256), right, target)
    rows = a.array[np.arange(60) * stride // 256, :depth].astype(np.float32)
    product = np.pad(
        rows @ b.array[:depth],
        ((0, 4), (0, 0)),
        constant_values=float(padding.replace("zero", "0")),
    )
    np.testing.assert_array_equal(
        result.read(), np.hstack([product[:, :width], result.array[:, width:]])
    )
    return launched


def vary_descriptors():
    plain = multiply_described(depth=200)
    assert plain.general.cache_info().currsize == 0
    assert len(plain.metadata.kiln_maps) == 2 and "cp.async.cg" not in plain.asm["ptx"]
    for oddity in {"padding": "nan"}, {"depth": 203}, {"width": 61}, {"stride": 0}, {}:
        assert multiply_described(**oddity) is plain
    # Those who call triton.compile may have launchers of their own.
    assert not is_kilns(triton.compile(plain.src))
    return plain.general()


def multiply_in_clusters():
    a, b = whole_numbers(700, 96, dtype=np.float16), whole_numbers(96, 64, dtype=np.float16)
    result = whole_numbers(700, 64)
    left = TensorDescriptor(a, [700, 96], [96, 1], [256, 32])
    right = TensorDescriptor(b, [96, 64], [64, 1], [32, 64])
    target = TensorDescriptor(result, [700, 64], [64, 1], [256, 64])
    launched = persistent_matmul[(2,)](left, right, target, 3, 96, num_ctas=2)
    np.testing.assert_array_equal(result.read(), a.array.astype(np.float32) @ b.array + 2)
    assert ("cta_group::2" if chip == 100 else "multicast") in launched.asm["ptx"]
    return launched


def fall_back():
    x, result = whole_numbers(64), whole_numbers(64)
    launched = refused[(1,)](x, result, BLOCK=64)
    np.testing.assert_allclose(result.read(), 2 * abs(x.array), rtol=1e-6)
    return launched


def tune():
    """Each configuration must be other code, or the tuner would have nothing to choose from."""

    def run_once(launch, quantiles):
        launch()
        return [1] * len(quantiles)

    configs = [triton.Config({}, num_warps=warps) for warps in (1, 2)]
    return add(triton.autotune(configs, key=["size"], do_bench=run_once)(scaled_add))


assert is_kilns(tune())
assert [normalise(num_warps=warps).metadata.num_warps for warps in (2, 8)] == [2, 8]
shallow, deep = multiply(num_stages=1), multiply(num_stages=4)
assert is_kilns(shallow) and is_kilns(deep)
assert shallow.metadata.shared < deep.metadata.shared
assert is_kilns(add(launch_cooperative_grid=True, launch_pdl=True))
assert is_kilns(use_descriptors())
assert is_kilns(vary_descriptors() if chip >= 90 else multiply_described(padding="nan"))
assert chip < 90 or is_kilns(multiply_in_clusters())
other = fall_back()
assert not is_kilns(other) and "norm4d" in other.metadata.kiln_fallback
print("right")
