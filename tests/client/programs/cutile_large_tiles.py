"""Has cuTile Python compile for sm_90, with the tile sizes that TileGym uses there.

PROGRAM SET-FOLDER OUT-FOLDER
"""

import runpy
import sys
from pathlib import Path

from cuda.tile import compilation

TILES = {"matmul": [128, 128, 64], "attention": [128, 128, 128]}

folder, out = map(Path, sys.argv[1:])
sys.path.insert(0, str(folder.parent))
import suite  # noqa: E402

kernels = runpy.run_path(str(folder / "kernels.py"))
cases = suite.load_cases(folder)
for name, tiles in TILES.items():
    cases[name].args[-len(tiles) :] = tiles
    signatures = [suite.signature(name, cases[name])]
    with (out / f"{name}.cubin").open("wb") as cubin:
        compilation.export_kernel(
            kernels[name], signatures, cubin, gpu_code="sm_90", output_format="cubin"
        )
