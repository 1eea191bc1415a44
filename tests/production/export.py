"""Writes the bytecode of every kernel and tuning candidate, as cuTile would on a chip.

    python -m production.export FOLDER sm_90

Nothing is compiled or run. Files are named WORKLOAD.NUMBER.KERNEL.tilebc, and `modules.json` says
which of them are candidates for the same job, and which optimisation flag cuTile gives each.
"""

import importlib
import itertools
import json
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from production import no_gpu

BYTECODE_VERSION = "13.5"  # what cuTile settles on with either compiler
MULTIPROCESSORS = {"sm_80": 108, "sm_90": 132, "sm_100": 148}  # A100, H100 and B200
MANIFEST = "modules.json"


class Exporter:
    def __init__(self, folder: Path, arch: str) -> None:
        self.folder = folder
        self.arch = arch
        self.front_end = importlib.import_module("cuda.tile._compile")
        self.compile_tile = self.front_end.compile_tile
        self.modules: dict[bytes, dict[str, Any]] = {}
        self.workload = ""
        self.jobs = itertools.count()
        self.search_job: int | None = None

    def save(self, function: Any, signatures: Any, arch: str, options: Any, context: Any) -> Any:
        """Takes the place of cuTile's compile step. The launcher gets a cubin that is never run."""
        version = self.front_end.parse_bytecode_version(BYTECODE_VERSION)
        result = self.compile_tile(
            function,
            signatures,
            arch,
            options,
            context,
            bytecode_version=version,
            return_bytecode=True,
            return_cubin=False,
        )
        bytecode, kernel = bytes(result.bytecode), function.pyfunc.__name__.strip("_")
        if bytecode not in self.modules:
            number = sum(module["workload"] == self.workload for module in self.modules.values())
            name = f"{self.workload}.{number:02}.{kernel}"
            (self.folder / f"{name}.tilebc").write_bytes(bytecode)
            self.modules[bytecode] = {
                "name": name,
                "workload": self.workload,
                "job": next(self.jobs) if self.search_job is None else self.search_job,
                "level": options.opt_level_for_target(arch),
            }
        result.cubin = b"unused\0"
        return result

    def search(
        self,
        space: Sequence[Any],
        stream: Any,
        grid: Callable[[Any], Any],
        kernel: Any,
        arguments: Callable[[Any], Any],
        hints: Callable[[Any], Any] | None = None,
        **_: Any,
    ) -> Any:
        import cuda.tile as ct

        from production.tuning import winner

        self.search_job = next(self.jobs)
        for config in space:
            plain = kernel if isinstance(kernel, ct.kernel) else kernel(config)
            hinted = plain.replace_hints(**(hints(config) if hints else {}))
            ct.launch(stream, grid(config), hinted, arguments(config))
        self.search_job = None
        return winner(space[0])

    def install(self) -> None:
        from production.tuning import replace_search

        vars(self.front_end)["compile_tile"] = self.save
        no_gpu.skip_launches()
        replace_search(self.search)


def main() -> None:
    folder, arch = Path(sys.argv[1]), sys.argv[2]
    folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        no_gpu.install(Path(scratch), arch, MULTIPROCESSORS[arch])
        exporter = Exporter(folder, arch)
        exporter.install()
        from cuda.tile import TileUnsupportedFeatureError

        from production import catalogue
        from production.inputs import Inputs

        for workload in catalogue.load().values():
            exporter.workload = workload.name
            try:
                workload.run(*workload.make(Inputs("cpu", blank=True)))
            except TileUnsupportedFeatureError as error:
                print(f"{arch} cannot run {workload.name}: {error.message}", file=sys.stderr)
    (folder / MANIFEST).write_text(json.dumps(list(exporter.modules.values()), indent=1))


if __name__ == "__main__":
    main()
