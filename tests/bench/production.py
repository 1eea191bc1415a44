#!/usr/bin/env python3
"""Compares Kiln with NVIDIA's tileiras on TileGym's kernels at language-model sizes.

    tests/bench/production.py gpu --save h100.jsonl    check and time every candidate
    tests/bench/production.py report a.jsonl b.jsonl   the table of saved GPU runs

The exit status is 1 if a result is wrong or a target is missed. See docs/benchmarks.md.
"""

import argparse
import contextlib
import fnmatch
import os
import sys
import tempfile
from pathlib import Path

from bootstrap import DEPS, enter_test_environment, install_peers

# The imports below need the tests' folders.
enter_test_environment()

from production import compilers, gpu_report  # noqa: E402
from production.compilers import KILN, NVIDIA  # noqa: E402
from production.gpu_run import Run  # noqa: E402
from production.remote import Worker, WorkerError  # noqa: E402

MOST_WORKERS = 16  # each has a CUDA context and a workload's tensors


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    common = argparse.ArgumentParser(add_help=False)
    add = common.add_argument
    add("patterns", nargs="*", metavar="WORKLOAD", help="names or shell patterns")
    add("--only", choices=[KILN, NVIDIA], help="run one of the compilers")
    add("--tileiras", type=Path, metavar="PATH", help="NVIDIA's compiler")
    add("--no-install", action="store_true", help="this Python has cuTile, TileGym and torch")

    add = commands.add_parser("gpu", parents=[common], help="check and time").add_argument
    add("--save", type=Path, default=Path("production.jsonl"), help="the file to append results to")
    add("--minutes", type=float, default=10, help="the time allowed for each compiler")
    add("--jobs", type=int, default=min(MOST_WORKERS, len(os.sched_getaffinity(0))))
    add("--no-library", action="store_true", help="leave out cuBLAS, cuDNN, torch and Triton")
    add("--no-times", action="store_true", help="only check the results")

    add = commands.add_parser("report", help="print saved GPU runs as one table").add_argument
    add("files", nargs="+", type=Path, metavar="FILE")
    return parser.parse_args()


def is_wanted(options: argparse.Namespace, name: str) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns or ["*"])


def peer_python(options: argparse.Namespace) -> Path:
    if options.no_install:
        return Path(sys.executable)
    install_peers(["cutile", "tilegym", "triton"])
    return DEPS / "tilegym" / "bin" / "python"


def enter_compiler(
    stack: contextlib.ExitStack, options: argparse.Namespace, compiler: str, python: Path
) -> tuple[Path, compilers.Environment]:
    """A scratch folder, and the environment in which `tileiras` is that compiler."""
    scratch = tempfile.TemporaryDirectory(prefix="kiln-", ignore_cleanup_errors=True)
    folder = Path(stack.enter_context(scratch))
    if compiler == KILN:
        return folder, stack.enter_context(compilers.kiln_environment(folder, python))
    tileiras = options.tileiras or compilers.find_tileiras()
    if not tileiras:
        sys.exit("NVIDIA's tileiras was not found: name it with --tileiras, or use --only kiln")
    return folder, compilers.nvidia_environment(folder, tileiras.absolute())


def run_on_gpu(options: argparse.Namespace) -> bool:
    python = peer_python(options)
    for number, compiler in enumerate([options.only] if options.only else [KILN, NVIDIA]):
        with contextlib.ExitStack() as stack, options.save.open("a") as output:
            folder, environment = enter_compiler(stack, options, compiler, python)
            logs = [folder / f"worker{index}.log" for index in range(options.jobs)]
            workers = [Worker(python, "cuda", environment, log) for log in logs]
            Run(compiler, workers, output, 60 * options.minutes).run(
                lambda name: is_wanted(options, name),
                with_library=number == 0 and not options.no_library,
                with_times=not options.no_times,
            )
    return gpu_report.show([options.save])


def main() -> int:
    options = parse_options()
    try:
        if options.command == "gpu":
            return int(not run_on_gpu(options))
        return int(not gpu_report.show(options.files))
    except (WorkerError, ValueError, OSError) as error:
        sys.exit(f"production.py: {error}")


if __name__ == "__main__":
    sys.exit(main())
