"""Tensor memory and tcgen05 from Triton and Gluon give NumPy's answers on ptxsim."""

import pytest
from suite import load_cases
from support import SUITE

from calibration.descriptors import Descriptor, DescriptorKernel
from calibration.products import Product
from calibration.simulate import simulate
from calibration.test_hopper import check, matrices

CASES = load_cases(SUITE)
long = pytest.mark.long


@pytest.mark.parametrize("name", [pytest.param("matmul", marks=long), "attention"])
def test_twin(triton, name):
    kernel = triton.compile(name, CASES[name], "sm_100a")
    assert "tcgen05.mma" in kernel.ptx
    simulate(kernel, CASES[name])


@long
@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize("kind", ["f16", "bf16", "tf32", "i8", "e4m3", "e5m2"])
@pytest.mark.parametrize("tile", [(128, 128, 32), (64, 32, 64), (128, 16, 128)], ids=str)
def test_every_type_and_transpose(triton, tile, kind, layout):
    product = Product(kind, tile, layout)
    kernel = triton.compile("product", product.case(), "sm_100a")
    assert "tcgen05.mma" in kernel.ptx
    simulate(kernel, product.case())


@pytest.mark.parametrize("has_roles", [False, True])
def test_product_with_tensor_copies(triton, has_roles):
    a, b, c = matrices(136, 72, 264)
    arguments = [Descriptor(a, (128, 64)), Descriptor(b, (64, 64)), Descriptor(c, (128, 64))]
    name = "descriptor_kernels.product"
    kernel = DescriptorKernel(triton, name, arguments, (2, 2), 100, SPECIALISED=has_roles)
    check(kernel, 2, a @ b.T, "tcgen05.commit")
