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
    "name",
    [
        pytest.param("mxfp8, mixed", id="mxfp8"),
        "mxfp4",
        "nvfp4",
        pytest.param("mxfp8", id="e4m3", marks=pytest.mark.long),
        pytest.param("mxfp8, e5m2", id="e5m2", marks=pytest.mark.long),
        pytest.param("mxfp8, e5m2 first", id="e5m2-e4m3", marks=pytest.mark.long),
    ],
)
def test_product(triton, forms, name):
    product = ScaledProduct(name, (32, 32, 64))
    kernel = triton.compile(product.twin, product.case(), "sm_120a")
    assert ".block_scale" in kernel.ptx
    forms.update(simulate(kernel, product.case())["forms"])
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
