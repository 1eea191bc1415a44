"""Block-scaled products on Blackwell's own instructions: their synchronisation, and Triton's."""

from pathlib import Path

import pytest
from calibration.peers import Kernel, Triton, describe_arguments
from calibration.scaled_products import ScaledProduct
from calibration.simulate import simulate as simulate_case
from support import peer
from support.mutation import survivors
from support.running import assemble, compile_kernel, simulate

from files.checking import check_outcome
from files.directives import read_test

FOLDER = Path(__file__).with_name("scaled")
TARGETS = ["sm_120a"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "name", ["mxfp8_ring", pytest.param("nvfp4_interleaved", marks=pytest.mark.long)]
)
def test_ring_needs_all_its_synchronisation(connection, name, target):
    """The last release of a ring that is not filled again orders no memory, so may be relaxed."""
    test = read_test(FOLDER / f"{name}.kir")
    reply = compile_kernel(connection, test.path, target)
    for seed in range(1, 4):
        run = test.runs[0]
        outcome = simulate(reply, list(run.arguments.values()), flags=["--seed", str(seed)])
        check_outcome(run, outcome, None, f"seed {seed}")

    def launch(ptx):
        for run in test.runs:
            simulate(reply | {"output": ptx.encode()}, list(run.arguments.values()), 2)

    alive = survivors(reply["output"].decode(), launch, only=r"^(?!.* as mbarrier\S*relaxed)")
    assert not alive, "\n".join(map(repr, alive))


@pytest.fixture(scope="module")
def triton():
    peer("triton")
    with Triton() as worker:
        yield worker


@pytest.mark.parametrize(
    "product",
    [
        ScaledProduct("mxfp4", (128, 32, 64)),
        ScaledProduct("nvfp4", (128, 128, 32), is_interleaved=True),
        pytest.param(ScaledProduct("mxfp8, mixed", (128, 64, 128)), marks=pytest.mark.long),
        pytest.param(ScaledProduct("mxfp8", (128, 256, 128), True), marks=pytest.mark.long),
    ],
    ids=str,
)
def test_tritons_scaled_dot(connection, ptxas, triton, product):
    case = product.case()
    request = {"arguments": describe_arguments(case), "capability": 120, "options": {}}
    source = triton.ask(kernel=product.twin, **request)["ttir"]
    for target in TARGETS:
        reply = compile_kernel(connection, source, target, dynamic_shared=True)
        ptx = reply["output"].decode()
        assert ".block_scale" in ptx and "bf16" not in ptx
        assemble(ptxas, ptx, target)
        shared_bytes = reply["kernels"][0]["dynamic_shared_bytes"]
        counts = simulate_case(Kernel(ptx, shared_bytes), case)
        assert counts["tensor_copies"] or not product.is_interleaved
