"""Switches each technique off, and runs the file tests that used it."""

import itertools
import re
from pathlib import Path

import pytest
from support import RpcError
from support.running import compile_kernel

from files.checking import check_interpreter, check_simulator
from files.directives import read_test

FOLDER = Path(__file__).parent
PATHS = [
    path
    for name in ("hopper", "blackwell", "scaled", "pipelines", "lowering", "tile", "thread")
    for path in sorted(FOLDER.glob(f"{name}/*.kir"))
]
INSTRUCTIONS = {
    "mma": r"mma\.sync|wgmma\.",
    "fp8-mma": r"mma\S*\.e[45]m[23]",
    "scaled-mma": r"block_scale",
    "wgmma": r"wgmma\.",
    "tcgen05": r"tcgen05",
    "async-copy": r"cp\.async",
    "ldmatrix": r"ldmatrix",
    "stmatrix": r"stmatrix",
    "tma": r"cp\.async\.bulk|mbarrier|setmaxnreg",
    "overlap": r"pmevent",
    "clusters": r"reqnctapercluster",
    "issuer": r"\.reqntid (288|416)",
    "pairs": r"cta_group::2",
    "redux": r"redux\.sync",
    "fp8-convert": r"cvt\S*\.e[45]m[23]x2",
    "host-maps": r"cvta\.param",
}
TECHNIQUES = [*INSTRUCTIONS, "large-shared"]
# Of those that Hopper lacks.
TARGETS = {"scaled-mma": "sm_120a", "tcgen05": "sm_100a", "issuer": "sm_100a", "pairs": "sm_100a"}


def uses(reply, technique):
    if technique == "large-shared":
        return any(k["shared_bytes"] - k["dynamic_shared_bytes"] > 49152 for k in reply["kernels"])
    return bool(re.search(INSTRUCTIONS[technique], reply["output"].decode()))


def asks_by_name(path, technique):
    words = {"mma": "warp_mma", "large-shared": "= shared|alloca"}
    return technique in words and re.search(words[technique], path.read_text())


def users_of(technique, connection):
    for path in PATHS:
        is_meant_to_fail = re.search("//@ (error|sim-fault)", path.read_text())
        if is_meant_to_fail or asks_by_name(path, technique):
            continue
        test = read_test(path)
        options = test.options | {"host_maps": technique == "host-maps"}
        if uses(
            compile_kernel(connection, path, TARGETS.get(technique, "sm_90a"), **options), technique
        ):
            yield test


@pytest.mark.parametrize("most", [2, pytest.param(None, marks=pytest.mark.long)])
@pytest.mark.parametrize("technique", TECHNIQUES)
def test_results_stay_right_without_a_technique(technique, most, connection):
    tests = list(itertools.islice(users_of(technique, connection), most))
    assert tests, f"no file test uses {technique}"
    for test in tests:
        options = test.options | {"disable": [technique], "host_maps": technique == "host-maps"}
        reply = compile_kernel(connection, test.path, TARGETS.get(technique, "sm_90a"), **options)
        assert not uses(reply, technique), test.path
        for run in test.runs:
            check_simulator(reply, run, check_interpreter(test, run), test.path.name)


def test_only_what_changes_the_code_is_keyed(rpc):
    source = (FOLDER / "lowering/long_k.kir").read_text()

    def key(arch, *names):
        return rpc.call("compile", source=source, arch=arch, disable=names)["key"]

    assert key("sm_80") == key("sm_80", "wgmma", "stmatrix") != key("sm_80", "ldmatrix")
    assert key("sm_90a", "mma") == key("sm_90a", "wgmma", "mma") != key("sm_90a", "wgmma")


def test_an_unknown_technique_is_refused_with_the_list(rpc):
    with pytest.raises(RpcError) as refusal:
        rpc.call("compile", source="", disable=["wgma"])
    assert refusal.value.code == "bad_request"
    assert set(str(refusal.value).split(": ")[-1].split()) == set(TECHNIQUES)


def test_the_command_line_switches_techniques_off(run, server):
    command = ["kiln", "compile", FOLDER / "lowering/promoted_product.kir", "--arch", "sm_90a"]
    assert "wgmma." in run(*command, server=server).stdout
    without = run(*command, "--disable", "wgmma,async-copy", server=server).stdout
    assert "mma.sync" in without and "wgmma." not in without and "cp.async" not in without
