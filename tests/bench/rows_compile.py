"""The core suite from Tile IR bytecode to PTX and to cubins, beside tileiras and Triton."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from calibration.peers import Triton
from suite import load_cases
from support import SUITE, RpcClient, Server, program

from bench.figures import tileiras_command
from bench.harness import Bench, Row, duration, faster, interleave, process, timed

PEERS = ["cutile", "triton"]
ARCH = "sm_80"
REPEATS = 9


@dataclass
class Times:
    socket: float  # to PTX, on an open connection
    tileiras: float
    triton: float
    cubin: float  # the whole kiln process
    own: float  # the whole kiln process when it stops at PTX, and so all but the assembler


def uncached(client: RpcClient, source: bytes, **options: object) -> Callable[[], float]:
    """A compile to PTX is short beside a peer's, so each turn is the median of several."""
    request = {"source": source, "arch": ARCH, "emit": "ptx", "cache": False, **options}
    once = timed(lambda: client.call("compile", **request))
    return lambda: statistics.median(once() for _ in range(REPEATS))


def measure(bench: Bench, server: Server, client: RpcClient, triton: Triton) -> dict[str, Times]:
    times, out = {}, bench.folder / "out"
    for name, case in load_cases(SUITE).items():
        source = SUITE / "13.3" / f"{name}.tilebc"
        kiln = [program("kiln"), "compile", source, "--server", server.address, "--arch", ARCH]
        kiln += ["--lineinfo", "--no-cache", "-o", out, "--emit"]
        contest = [
            uncached(client, source.read_bytes(), line_info=True),
            process(*tileiras_command(source, ARCH, out)),
            lambda name=name, case=case: triton.compile(name, case, ARCH).seconds,
            process([*kiln, "cubin"], server.env),
            process([*kiln, "ptx"], server.env),
        ]
        if not times:
            interleave(contest, 1)  # Everyone's first run loads libraries and starts children.
        times[name] = Times(*interleave(contest, bench.rounds(3)))
    return times


def rows(bench: Bench) -> Iterator[Row]:
    with bench.server() as server, server.connect() as client, Triton() as triton:
        times = measure(bench, server, client, triton)
    columns = zip(*(vars(kernel).values() for kernel in times.values()))
    mean = Times(*map(statistics.geometric_mean, columns))

    work = "Tile bytecode to PTX over the socket, geometric mean"
    yield faster(work, mean.socket, mean.tileiras, "tileiras", 300)
    yield faster("  the same", mean.socket, mean.triton, "Triton's IR to PTX", 100)
    for name, kernel in times.items():
        yield faster(f"  {name}", kernel.socket, kernel.tileiras, "tileiras")

    work = "Tile bytecode to cubin, whole process, geometric mean"
    yield faster(work, mean.cubin, mean.tileiras, "tileiras", 6)
    for name, kernel in times.items():
        yield faster(f"  {name}", kernel.cubin, kernel.tileiras, "tileiras", 3)
    share = mean.own / mean.cubin
    yield Row(
        "  Kiln's own share: the same process, to PTX",
        duration(mean.own),
        f"to cubin {duration(mean.cubin)}",
        f"{share:.1%}",
        "under 10%",
        share < 0.1,
    )
