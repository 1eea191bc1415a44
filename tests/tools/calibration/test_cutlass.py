"""CUTLASS's Hopper products give NumPy's answer on ptxsim. Its own host code makes their tensor
maps, through the test driver."""

from dataclasses import dataclass

import pytest
from support.mutation import survivors
from support.running import KernelError

from calibration.cutlass_product import CutlassProduct

pytestmark = pytest.mark.long


@dataclass
class Gemm:
    schedule: str
    epilogue: str
    tile_rows: int
    cluster: tuple[int, int]
    k: int = 328

    def build(self, folder):
        values = [self.schedule, self.epilogue, self.tile_rows, *self.cluster]
        names = ["SCHEDULE", "EPILOGUE", "TILE_M", "CLUSTER_M", "CLUSTER_N"]
        macros, words = dict(zip(names, values, strict=True)), [self.k, *self.cluster]
        product = CutlassProduct(folder, "gemm.cu", 90, macros, "cutlass_launcher", words)
        self.ptx, self.run = product.ptx, product.run

    def run_leniently(self, ptx, seed=0):
        self.run(ptx, seed=seed, warpgroup_release=1)


GEMMS = {
    "cooperative": Gemm(
        "KernelTmaWarpSpecializedCooperative", "TmaWarpSpecializedCooperative", 128, (2, 1)
    ),
    "pingpong": Gemm("KernelTmaWarpSpecializedPingpong", "TmaWarpSpecialized", 64, (1, 2)),
    # For a ragged K this one clears part of a stage with plain stores, and has no proxy fence.
    "cp.async": Gemm("KernelCpAsyncWarpSpecialized", "NoSmemWarpSpecialized", 64, (1, 1), k=320),
}


@pytest.fixture(scope="module", params=GEMMS)
def gemm(request, tmp_path_factory):
    GEMMS[request.param].build(tmp_path_factory.mktemp("cutlass"))
    return GEMMS[request.param]


@pytest.mark.parametrize("seed", range(4))
def test_product(gemm, seed):
    gemm.run_leniently(gemm.ptx, seed)


def test_maps_are_parameters_that_are_prefetched(gemm):
    """Kiln's maps from the host rest on these forms."""
    for form in "cvta.param.u64", "prefetch.tensormap [":
        assert form in gemm.ptx or "Tma" not in gemm.schedule


def test_synchronisation_is_needed(gemm):
    """CUTLASS repeats its fences of initialisations and of registers, and its epilogue waits for
    buffers that this short one never reuses. The rest is needed."""
    kinds = r"mbarrier|barrier\.cluster|setmaxnreg|fence\.proxy|wgmma\.(commit|wait)"
    needed = rf": ({kinds}|cp\.async\.(mbarrier|bulk\.commit)).*(removed|as \S+ [1-9])"
    assert survivors(gemm.ptx, gemm.run_leniently, needed) == []


def test_only_clusters_free_a_slot_for_a_whole_warpgroup(gemm):
    if gemm.cluster == (1, 1):
        gemm.run(gemm.ptx)
        return
    with pytest.raises(KernelError, match="data race"):
        gemm.run(gemm.ptx)
