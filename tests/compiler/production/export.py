"""Writes the bytecode of every kernel and tuning candidate, as cuTile would on a chip.

    python -m production.export FOLDER sm_90

Nothing is compiled or run. Files are named WORKLOAD.NUMBER.KERNEL.tilebc, and `modules.json` says
which of them are candidates for the same job, and gives each one's optimisation flag and grid size.
"""

import json
import sys
import warnings
from pathlib import Path

from production import no_gpu

# A100, H100, B200 and RTX 5090.
MULTIPROCESSORS = {"sm_80": 108, "sm_90": 132, "sm_100": 148, "sm_120": 170}
MANIFEST = "modules.json"


def main() -> None:
    folder, arch = Path(sys.argv[1]), sys.argv[2]
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    no_gpu.skip_launches(arch, MULTIPROCESSORS[arch])
    from production.exporter import Exporter  # imports cuTile, so it must come after that

    modules = Exporter(folder).export_all()
    (folder / MANIFEST).write_text(json.dumps(modules, indent=1))


if __name__ == "__main__":
    main()
