"""Block-scaled products on Blackwell's own instructions: their synchronisation, and Triton's."""

from pathlib import Path

import pytest
from calibration.peers import Kernel, Triton, describe_arguments
from calibration.scaled_products import ScaledProduct
from calibration.simulate import check_arrays
from calibration.simulate import simulate as simulate_case
from driver import driver_environment
from suite import command_arguments
from support import peer
from support.mutation import survivors
from support.running import assemble, compile_kernel, simulate

from files.checking import check_outcome
from files.directives import read_test

FOLDER = Path(__file__).with_name("scaled")
TARGETS = ["sm_120a", "sm_100a"]


def launcher(connection, name, target):
    """The file's PTX, which is right under several schedules, and what runs a mutant of that."""
    test = read_test(FOLDER / f"{name}.kir")
    reply = compile_kernel(connection, test.path, target)
    for seed in range(1, 4):
        run = test.runs[0]
        outcome = simulate(reply, list(run.arguments.values()), flags=["--seed", str(seed)])
        check_outcome(run, outcome, None, f"seed {seed}")

    def launch(ptx):
        for run in test.runs:
            simulate(reply | {"output": ptx.encode()}, list(run.arguments.values()), 2)

    return reply["output"].decode(), launch


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("mxfp8_ring", "sm_120a"),
        ("mxfp8_ring", "sm_100a"),
        pytest.param("nvfp4_interleaved", "sm_120a", marks=pytest.mark.long),
        pytest.param("mixed_ring", "sm_100a", marks=pytest.mark.long),
    ],
)
def test_ring_needs_all_its_synchronisation(connection, name, target):
    """The last release of a ring that is not filled again orders no memory, so may be relaxed."""
    alive = survivors(*launcher(connection, name, target), only=r"^(?!.* as mbarrier\S*relaxed)")
    assert not alive, "\n".join(map(repr, alive))


def test_scales_from_threads_need_a_fence_a_barrier_and_a_wait(connection):
    """The copy to tensor memory follows their stores, and ends before they are stored again."""
    ptx, launch = launcher(connection, "turned_scales", "sm_100a")
    lines = ptx.splitlines()
    copy = next(number for number, line in enumerate(lines) if "tcgen05.cp" in line)
    store = max(number for number in range(copy) if "st.shared" in lines[number])
    wait = next(number for number in range(copy, len(lines)) if "try_wait" in lines[number])
    between = "|".join(str(number + 1) for number in range(store, wait + 1))
    alive = survivors(ptx, launch, only=rf"^line ({between}):(?!.*relaxed)")
    assert not alive, "\n".join(map(repr, alive))


@pytest.mark.parametrize(
    ("edit", "options", "remark"),
    [
        (("", ""), {"disable": ["scaled-mma"]}, "that takes scaled-mma"),
        (("", ""), {"disable": ["tcgen05"]}, "that takes scaled-mma"),
        (("", ""), {"assembler_version": 12080}, "that takes scaled-mma"),
        (("i32) {", "i32) hints=[{warps=16}] {"), {}, "it takes 4 or 8 warps"),
    ],
)
def test_product_without_tcgen05_is_widened(connection, edit, options, remark):
    """Only the plan finds the last, and sm_100 has no mma.sync with scales to fall back on."""
    test = read_test(FOLDER / "mxfp8_ring.kir")
    source = test.path.read_text().replace(*edit)
    reply = compile_kernel(connection, source, "sm_100a", remarks=True, **options)
    assert b"block_scale" not in reply["output"]
    assert f"widens its factors to 16 bits: {remark}" in reply["report"]
    run = test.runs[1]
    check_outcome(run, simulate(reply, list(run.arguments.values())), None, remark)


@pytest.mark.parametrize("name", ["mxfp8_ring", "nvfp4_interleaved", "turned_scales"])
def test_scales_along_k_leave_the_loop_to_an_issuer(connection, name):
    reply = compile_kernel(connection, FOLDER / f"{name}.kir", "sm_100a", remarks=True)
    is_turned = name == "turned_scales"
    assert (reply["kernels"][0]["block"][0] % 128 == 32) != is_turned
    assert ("right scales pass through registers" in reply["report"]) == is_turned


@pytest.fixture(scope="module")
def triton():
    peer("triton")
    with Triton() as worker:
        yield worker


def tritons_ir(triton, product):
    request = {"arguments": describe_arguments(product.case()), "capability": 120, "options": {}}
    return triton.ask(kernel=product.twin, **request)["ttir"]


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
    source = tritons_ir(triton, product)
    for target in TARGETS:
        reply = compile_kernel(connection, source, target, dynamic_shared=True)
        ptx = reply["output"].decode()
        assert ".block_scale" in ptx and "bf16" not in ptx
        assemble(ptxas, ptx, target)
        shared_bytes = reply["kernels"][0]["dynamic_shared_bytes"]
        counts = simulate_case(Kernel(ptx, shared_bytes), case)
        assert counts["tensor_copies"] or not product.is_interleaved


def test_kiln_run_reads_tritons_ir_for_the_gpus_chip(run, triton, tmp_path):
    product = ScaledProduct("mxfp4", (128, 32, 64))
    case, log = product.case(), tmp_path / "launches"
    (tmp_path / "kernel.ttir").write_text(tritons_ir(triton, product))
    command = ["run", "kernel.ttir", "--on", "gpu", "--grid", "2", "--out", "out", "--"]
    environment = driver_environment(devices="sm_120", launches=log)
    run("kiln", *command, *command_arguments(case, tmp_path), env=environment, cwd=tmp_path)
    check_arrays(case, tmp_path / "out")
    assert "block_scale" in log.read_text()
