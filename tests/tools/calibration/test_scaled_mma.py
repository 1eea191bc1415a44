"""Triton's and CUTLASS's block-scaled mma.sync must give NumPy's answers on ptxsim."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.running import Launcher

from calibration.peers import compile_cuda, cutlass_flags
from calibration.scaled_products import ScaledProduct, random_factor, random_scales
from calibration.simulate import WrongResult, simulate

SOURCE = Path(__file__).with_name("scaled_atoms.cu").read_text()
ATOMS = re.findall(r"^ATOM\(\w+, (\w+), (\w+), (\w+), (\d+)\)", SOURCE, re.MULTILINE)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("mxfp8, mixed", "kind::mxf8f6f4.block_scale.scale_vec::1X.f32.e4m3.e5m2.f32.ue8m0"),
        ("mxfp4", "kind::mxf4nvf4.block_scale.scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0"),
        ("nvfp4", "kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"),
    ],
)
def test_product(triton, name, form):
    product = ScaledProduct(name, (32, 32, 64))
    kernel = triton.compile(product.twin, product.case(), "sm_120a")
    assert form in kernel.ptx
    simulate(kernel, product.case())
    if name == "nvfp4":
        negative = product.case()
        negative.args[1].data[3, 5] |= 0x80
        with pytest.raises(WrongResult, match="undefined"):
            simulate(kernel, negative)


@pytest.mark.long
def test_tensor_copies_name_their_own_block(triton):
    product = ScaledProduct("mxfp8", (128, 128, 128), is_interleaved=True)
    kernel = triton.compile(product.twin, product.case(), "sm_120a", num_stages=2)
    assert "tensormap.replace" in kernel.ptx and "tensor.4d.shared::cta.global" in kernel.ptx
    simulate(kernel, product.case())


@pytest.mark.long
@pytest.mark.parametrize(("left", "right", "scale", "run"), ATOMS)
def test_every_form_against_cutlass(tmp_path, left, right, scale, run):
    rng, arrays, scaled = np.random.default_rng(7), [], []
    for kind, lines in (left, 16), (right, 8):
        factor, values = random_factor(rng, kind, lines, 32)
        codes = factor.data
        if kind == "e2m1":
            codes = np.stack([codes & 15, codes >> 4], 2).reshape(lines, -1)
        scales, factors = random_scales(rng, scale, lines, values.shape[1] // int(run))
        arrays += [codes.T.copy(), scales.data.T.copy()]
        scaled.append(values * np.repeat(factors, int(run), 1))
    c = rng.integers(-4, 5, (8, 16)).astype(np.float32)
    want = scaled[1] @ scaled[0].T + c
    ptx = compile_cuda("scaled_atoms.cu", "-arch=sm_120a", *cutlass_flags())
    Launcher(tmp_path)(ptx, *arrays, c, kernel=f"{left}_{right}_{scale}", block=32)
    assert (c == want).all()
