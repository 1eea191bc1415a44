"""Input past a stated limit is refused clearly, even by a server that has little memory."""

import os
import resource
from pathlib import Path

import msgpack
import pytest
from serving import fails_with

KERNEL = "thread kernel k(%b: buffer<u32>, %c: bool) block=1"


def module(*parts):
    return "\n".join(["kiln 1", *parts])


def calls(depth, width):
    """A kernel that makes `width` ** `depth` stores once it is inlined."""
    head = "thread function f{}(%b: buffer<u32>)".format
    callers = [f"{head(n + 1)} {{\n" + f"call @f{n}, %b\n" * width + "}" for n in range(depth)]
    store = f"{head(0)} {{\n%i = load %b, 0\nstore %b, %i, 1\n}}"
    return module(store, *callers, f"{KERNEL} {{\ncall @f{depth}, %b\n}}")


def nested_calls(depth):
    return calls(depth, 1)


def doubling_calls(depth):
    return calls(depth, 2)


def nested_regions(depth):
    return module(f"{KERNEL} {{" + "if %c {" * depth + "}" * (depth + 1))


def nested_maps(depth):
    return b"\x81\xa1k" * depth + b"\xc0"


def tile(shape):
    return module(f"tile kernel k() {{\n%t = constant 1.0 : tile<{shape}xf32>\n}}")


def packed_ops(count):
    body = [{"op": "barrier"}] * count
    kernel = {"name": "k", "level": "thread", "block": [1], "parameters": [], "body": body}
    return msgpack.packb({"version": 1, "functions": [kernel]})


def barriers(count):
    return module(f"{KERNEL} {{\n" + "barrier\n" * count + "}")


def parameters(count):
    return module(f"tile kernel k({','.join(f'%p{n}: i64' for n in range(count))}) {{}}")


def long_case(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.fixture
def capped(start_server):
    """`capped(bytes)` gives a server whose address space may grow by no more than that."""

    def start(headroom_bytes):
        names = "ASAN_OPTIONS", "TSAN_OPTIONS"
        env = {name: os.environ.get(name, "") + ":allocator_may_return_null=1" for name in names}
        server = start_server("--workers", 1, env=env)
        server.call("compile", source=barriers(1))
        pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[0])
        cap = pages * resource.getpagesize() + headroom_bytes
        resource.prlimit(server.pid, resource.RLIMIT_AS, (cap, resource.RLIM_INFINITY))
        return server

    return start


@pytest.mark.parametrize(
    ("make", "size", "text"),
    [
        (nested_regions, 100_000, "200 deep"),
        (nested_maps, 100_000, "200 deep"),
        (nested_calls, 300, "200 deep"),
        (tile, "x".join("1" * 17), "16 axes"),
        (tile, "65536x65536", "16777216 elements"),
        (parameters, 4096, "32764"),
        long_case(doubling_calls, 40, "ops; split it"),
        long_case(barriers, 2_000_001, "2000000 ops"),
        long_case(packed_ops, 2_000_001, "2000000 ops"),
    ],
)
def test_a_limit_is_named_under_a_memory_cap(capped, make, size, text):
    server = capped(512 << 20)
    with fails_with("limit", text):
        server.call("compile", source=make(size))
    assert server.call("compile", source=barriers(2))["cached"] == "miss"


@pytest.mark.long
def test_a_cap_that_comes_before_the_limit_fails_one_request(capped):
    server = capped(64 << 20)
    with fails_with("out_of_memory", "split the module"):
        server.call("compile", source=barriers(1_500_000))
    assert server.call("compile", source=barriers(2))["cached"] == "miss"
