"""How the time and memory of a compile grow with its size, and how soon it can be cancelled."""

import ctypes
import re
import statistics
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from support import RpcError

from bench.harness import Bench, Row, duration
from bench.rows_compile import ARCH
from bench.wide_kernels import WIDE_KERNELS, wide_source

PEERS: list[str] = []
MOST_GROWTH = 12
# These compiles are short, so the first touch of fresh pages weighs more. A square would give 100.
MOST_WIDE_GROWTH = 20
MOST_CANCEL_SECONDS = 0.25

# Each shape is a head, a step that repeats with {i} counting and {j} one ahead, and a tail.
THREAD_HEAD = """thread kernel long(%x: buffer<f32>, %out: buffer<f32>) block=[128] {
%t = global_id axis=x
%v0 = load %x, %t"""
SHAPES = {
    "arithmetic": (
        THREAD_HEAD,
        "%a{i} = mul %v{i}, 1.5\n%v{j} = sub %a{i}, %v0",
        "store %out, %t, %v{j}",
    ),
    "memory and branches": (
        THREAD_HEAD,
        "%k{i} = add %t, {j}\n%w{i} = load %x, %k{i}\n%v{j} = add %v{i}, %w{i}\n"
        "%c{i} = lt %w{i}, %v{i}\nif %c{i} {{\nstore %out, %k{i}, %v{j} }}",
        "",
    ),
    "expr chain": (
        "expr kernel long(%x: ptr<f32>, %n: i32) {\n%all = tensor %x, %n, 1 : tensor<?xf32>\n"
        "%v0 = read %all",
        "%v{j} = add %v{i}, %v0",
        "write %all, %v{j}",
    ),
}


def source_of(shape: str, ops: int) -> bytes:
    head, step, tail = SHAPES[shape]
    steps = ops // (step.count("\n") + 1)
    body = (step.format(i=i, j=i + 1) for i in range(steps))
    return "\n".join(["kiln 1", head, *body, tail.format(j=steps), "}\n"]).encode()


def peak_bytes(pid: int) -> int:
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def cpu_seconds(pid: int) -> float:
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


def cost(bench: Bench, source: bytes) -> tuple[float, int]:
    """What a compile adds to the processor time and the peak memory of a new server."""
    with bench.server("--workers", 1) as server, server.connect(600) as client:
        seconds, memory = cpu_seconds(server.pid), peak_bytes(server.pid)
        client.call("compile", source=source, arch=ARCH, emit="ptx", cache=False)
        return cpu_seconds(server.pid) - seconds, peak_bytes(server.pid) - memory


def compare(bench: Bench, small: bytes, large: bytes) -> list[tuple[float, float]]:
    """The mean cost of each. The small one runs for as long as the large one does, half before it
    and half after, so that both meet the same noise."""
    beside = bench.rounds(5)
    before = [cost(bench, small) for _ in range(beside)]
    middle = cost(bench, large)
    after = [cost(bench, small) for _ in range(beside)]
    seconds, memory = map(statistics.mean, zip(*before, *after))
    return [(seconds, memory), middle]


def growth_row(bench: Bench, work: str, sources: tuple[bytes, bytes], most: int) -> Row:
    try:
        rounds = [compare(bench, *sources) for _ in range(bench.rounds(3))]
    except RpcError as error:
        return Row(work, "", "", f"refused: {error.code}", met=False)
    rounds.sort(key=lambda pair: pair[1][0] / pair[0][0])
    small, large = rounds[len(rounds) // 2]
    slower, larger = (after / before for before, after in zip(small, large))
    return Row(
        work,
        f"{duration(large[0])}, {large[1] / 1e6:.0f} MB",
        f"a tenth {duration(small[0])}, {small[1] / 1e6:.0f} MB",
        f"{slower:.1f}x time, {larger:.1f}x memory",
        f"at most {most}x",
        max(slower, larger) <= most,
    )


def seconds_after_cancel(bench: Bench, source: bytes, delay: float) -> float:
    """The processor time that a server still spends on a compile that is cancelled this late."""
    with bench.server("--workers", 1) as server, server.connect(600) as client:
        request = client.send("compile", source=source, arch=ARCH, emit="ptx", cache=False)
        time.sleep(delay)
        client.call("cancel", id=request)
        start = cpu_seconds(server.pid)
        while client.call("stats")["running"]:
            time.sleep(0.005)
        return cpu_seconds(server.pid) - start


def cancel_row(bench: Bench, work: str, source: bytes) -> Row:
    whole, _ = cost(bench, source)
    moments = bench.rounds(9)
    delays = [whole * (moment + 1) / (moments + 1) for moment in range(moments)]
    worst = max(seconds_after_cancel(bench, source, delay) for delay in delays)
    target = f"at most {duration(MOST_CANCEL_SECONDS)}"
    peer = f"uncancelled {duration(whole)}"
    return Row(work, duration(worst), peer, "", target, worst <= MOST_CANCEL_SECONDS)


def rows(bench: Bench) -> Iterator[Row]:
    sizes = [10**4] if bench.quick else [10**5, 10**6]
    for shape, size in product(SHAPES, sizes):
        sources = source_of(shape, size // 10), source_of(shape, size)
        work = f"{size:,} ops against a tenth as many: {shape}"
        yield growth_row(bench, work, sources, MOST_GROWTH)
    for name, (_, most) in WIDE_KERNELS.items():
        count = most // 20 if bench.quick else most
        sources = wide_source(name, count // 10), wide_source(name, count)
        yield growth_row(bench, f"{count:,} {name} against a tenth", sources, MOST_WIDE_GROWTH)
    for shape in SHAPES:
        yield cancel_row(bench, f"work after `cancel`: {shape}", source_of(shape, sizes[-1]))
    carried = wide_source("tiles carried in registers", sizes[-1] // 10)
    yield cancel_row(bench, "work after `cancel`: carried tiles", carried)
