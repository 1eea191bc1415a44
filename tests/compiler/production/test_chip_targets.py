"""The check that kernels use their chip's techniques can fail, and for the right modules."""

from types import SimpleNamespace

from production.chip_targets import dense_kernels, large_pairs

FULL = {"tma": True, "mbarriers": True, "family": "wgmma", "stack": 0, "cluster": 2}


def candidate(name, job, tile=(256, 256), **figures):
    module = SimpleNamespace(name=name, workload=name.split(".")[0], job=job)
    module.has_nested_product, module.cluster_hint, module.product_shapes = True, 2, [tile]
    return module, FULL | figures


COMPILED = [
    candidate("matmul.0", 0, stack=8),
    candidate("matmul.1", 0, (128, 128)),
    candidate("bmm.0", 1, tma=False, cluster=1),
    candidate("bmm.1", 1, (64, 64), family="mma.sync", mbarriers=False),
    candidate("moe_prefill.0", 2, tma=False),
]


def test_one_candidate_must_have_every_technique():
    assert dense_kernels(COMPILED, "sm_90") == {"matmul.1": [], "bmm.0": ["no TMA"]}


def test_every_large_pair_must():
    lacks = {"matmul.0": ["spills"], "bmm.0": ["no TMA", "no cluster"]}
    assert large_pairs(COMPILED, "sm_90") == lacks


def test_each_chip_has_its_own_instruction():
    compiled = [candidate("matmul.0", 0), candidate("bmm.0", 1, family="tcgen05")]
    assert dense_kernels(compiled, "sm_100") == {"matmul.0": ["no tcgen05"], "bmm.0": []}
