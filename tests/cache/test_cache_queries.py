"""The query commands, against a real server."""

import json
import os
import sqlite3

import pytest
from support import ROOT, RpcError, on_terminal, sample_ptx, wait_until
from support.toolchains import fake_ptxas, identity


@pytest.fixture
def kiln(run, server):
    def call(*args, **options):
        return run("kiln", *args, **{"server": server, **options})

    call.json = lambda *args, **options: json.loads(call(*args, "--json", **options).stdout)
    call.names = lambda *args, **options: [
        entry["kernel_names"][0] for entry in call.json("ls", *args, **options)["entries"]
    ]
    return call


@pytest.fixture
def keys(rpc):
    """Three entries: `add` was hit twice, and `matmul_big` is the largest."""
    requests = {
        "add": {"source": sample_ptx("add"), "arch": "sm_80"},
        "matmul": {"source": sample_ptx("matmul"), "arch": "sm_90"},
        "matmul_big": {"source": sample_ptx("matmul_big") + "// x\n" * 1000, "arch": "sm_90"},
    }
    made = {name: rpc.call("compile", **params)["key"] for name, params in requests.items()}
    for _ in range(2):
        rpc.call("compile", **requests["add"])
    return made


def test_ls_filters_and_sorts(kiln, keys):
    assert kiln.names() == ["add", "matmul_big", "matmul"]
    assert kiln.names("--sort", "size", "-n", 1) == ["matmul_big"]
    assert kiln.names("--sort", "kernel", "--reverse") == ["matmul_big", "matmul", "add"]
    assert kiln.names("--kernel", "mat*", "--max-size", "2K") == ["matmul"]
    assert kiln.names("--target", "sm_80") == kiln.names("--min-hits", 2) == ["add"]
    assert kiln.names("--older-than", "1h") == []
    table = kiln("ls", "--newer-than", "1h").stdout.splitlines()
    assert len(table) == 4 and table[1].startswith(keys["add"][:12])
    assert "--min-size" in kiln("ls", "--min-size", "big", status=2).stderr


def test_show_and_get_take_prefixes(kiln, keys, scratch):
    shown = kiln.json("show", keys["add"][:8])
    assert (shown["key"], shown["hits"], shown["target"]) == (keys["add"], 2, "sm_80")
    assert "block 32x1x1" in kiln("show", keys["add"][:8].upper()).stdout
    assert kiln("get", keys["add"][:8]).stdout == sample_ptx("add")
    assert kiln.json("get", keys["add"])["output"] == sample_ptx("add")
    kiln("get", keys["matmul"][:8], "-o", scratch / "out.ptx")
    assert (scratch / "out.ptx").read_text() == sample_ptx("matmul")
    assert kiln.json("show", keys["add"])["hits"] == 2
    assert "no key starts with" in kiln("get", "0" * 20, status=1).stderr


def test_a_short_or_empty_prefix_removes_nothing(kiln, rpc):
    made = [rpc.call("compile", source=sample_ptx(value=i))["key"][0] for i in range(17)]
    shared = max(made, key=made.count)
    assert "several" in kiln("rm", shared, status=2).stderr
    kiln("rm", "", status=2)
    kiln("rm", "--toolchain", "", status=2)
    kiln("rm", status=2)
    assert rpc.call("stats")["entries"] == 17


def test_rm_makes_misses(kiln, keys, rpc):
    assert kiln.json("rm", keys["add"][:10]) == {"removed": 1}
    assert rpc.call("compile", source=sample_ptx("add"), arch="sm_80")["cached"] == "miss"
    assert kiln.json("rm", "--target", "sm_90") == {"removed": 2}
    assert kiln.names() == ["add"]
    assert kiln("rm", "--all").stdout == "removed 1 entry\n"


def test_gc_frees_the_disk(kiln, rpc):
    for i in range(40):
        rpc.call("cache_put", namespace="n", key=str(i), name=f"f{i}", data=os.urandom(50000))
    assert kiln.json("gc")["removed"] == 0
    result = kiln.json("gc", "--keep", "500K")
    assert result["disk_bytes"] < 600_000 and result["freed_bytes"] > 1_000_000
    assert kiln.names()[0] == "f39" and result["removed"] + result["entries"] == 40


def test_verify_finds_a_flipped_entry(kiln, keys, server):
    assert kiln.json("verify") == {"checked": 3, "damaged": 0, "file_damaged": False}
    with sqlite3.connect(server.cache_dir / "cache.db") as database:
        database.execute("UPDATE records SET record = substr(record, 2) WHERE id = 1")
    assert "1 damaged" in kiln("verify", status=1).stdout
    assert kiln.json("verify")["checked"] == 2


def test_explain_names_the_field(start_server, run, scratch):
    ptxas = fake_ptxas(scratch)
    server = start_server("--toolchain", ptxas)
    source = scratch / "k.ptx"
    source.write_text(sample_ptx())
    flags = ["--emit", "cubin", "--assembler", "ptxas", "-o", scratch / "k.cubin"]

    def explain(*args):
        result = json.loads(run("kiln", "explain", *args, "--json", server=server).stdout)
        return [difference["field"] for difference in result["differences"]]

    assert explain(source, *flags[:4]) == ["input"]
    run("kiln", "compile", source, *flags, server=server)
    assert "is a hit" in run("kiln", "explain", source, *flags[:4], server=server).stdout
    assert explain(source, *flags[:4], "-O1") == ["options"]
    said = run("kiln", "explain", source, *flags[:4], "--arch", "sm_86", server=server).stdout
    assert "target" in said and "sm_86, not sm_75" in said

    old = identity(ptxas)
    fake_ptxas(scratch, release="13.1")
    assert explain(source, *flags[:4]) == ["toolchain"]
    said = run("kiln", "explain", source, *flags[:4], server=server).stdout
    assert "ptxas 13.1, not ptxas 13.0" in said
    run("kiln", "compile", source, *flags, server=server)
    assert explain() == ["toolchain"]
    source.write_text(sample_ptx(value=7))
    run("kiln", "compile", source, *flags, server=server)
    assert explain() == ["input"]
    assert server.call("stats")["misses"] == 3
    assert server.call("rm", toolchain=old[:8]) == {"removed": 1}


def test_explain_says_what_differs_in_words(start_server, run, scratch):
    older, newer = fake_ptxas(scratch), fake_ptxas(scratch, release="13.1", name="newer")
    patched = fake_ptxas(scratch, ": patched", release="13.1", name="patched")
    server = start_server("--toolchain", older, "--toolchain", newer, "--toolchain", patched)

    def said(*args):
        return run("kiln", "explain", *args, server=server).stdout

    old, new = scratch / "old" / "add.kir", scratch / "new" / "add.kir"
    for path in old, new:
        path.parent.mkdir()
        path.write_text((ROOT / "examples/vector_add.kir").read_text())
    run("kiln", "compile", old, "--lineinfo", "-O3", server=server)
    assert "adds -O1 --precise-math, and drops -O3" in said(
        old, "--lineinfo", "-O1", "--precise-math"
    )
    assert f"the source path is {new}, not {old}" in said(new, "--lineinfo", "-O3")
    run("kiln", "compile", new, "--lineinfo", "-O3", server=server)
    assert f"the source path is {new}, not {old}" in said()

    def assemble(ptxas, path="/a/k.cu"):
        source = sample_ptx() + f'.file 1 "{path}"\n'
        server.call("ptxas", source=source, args=["-arch=sm_80"], toolchain=identity(ptxas))
        return said()

    assemble(older)
    assert "ptxas 13.1, not ptxas 13.0" in assemble(newer)
    assert "another build of ptxas 13.1" in assemble(patched)
    assert "the source path is /b/k.cu, not /a/k.cu" in assemble(patched, "/b/k.cu")


def test_a_module_is_found_by_the_last_of_many_kernels(kiln, rpc):
    names = [f"a_kernel_with_a_long_generated_name_{number}" for number in range(500)]
    kernels = "".join(f"thread kernel {name}() block=[1] {{\n}}\n" for name in names)
    rpc.call("compile", source="kiln 1\n" + kernels)
    (entry,) = kiln.json("ls", "--kernel", names[-1])["entries"]
    assert entry["kernel_names"] == names


def test_a_bundle_warms_another_server(kiln, keys, rpc, start_server, scratch):
    files = {f"f{i}": os.urandom(700_000) for i in range(4)}
    for name, data in files.items():
        rpc.call("cache_put", namespace="triton", key="k", name=name, data=data)
    bundle = scratch / "warm.kiln"
    assert kiln.json("export", bundle)["entries"] == 7
    other = start_server()
    assert kiln.json("import", bundle, server=other)["entries"] == 7
    other.stop()
    other.start()
    reply = other.call("compile", source=sample_ptx("add"), arch="sm_80")
    assert (reply["cached"], reply["key"]) == ("hit", keys["add"])
    assert other.call("cache_get", namespace="triton", key="k", names=[*files])["files"] == files

    piped = kiln("export", "-", "--target", "sm_90", text=False).stdout
    assert b"imported 4 entries" in kiln("import", "-", input=piped * 2, text=False).stdout


def test_a_bundle_of_the_first_version_is_still_read(kiln, rpc):
    kiln("import", ROOT / "tests" / "cache" / "version1.kiln")
    files = rpc.call("cache_get", namespace="triton", key="k", names=["a", "b"])["files"]
    assert files == {"a": b"", "b": sample_ptx().encode()}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: data[:12] + b"\x01" + data[13:], "damaged"),
        (lambda data: data[:8] + b"\x09" + data[9:], "version"),
        (lambda data: b"PK" + data, "not a bundle"),
    ],
)
def test_a_bad_bundle_imports_nothing(kiln, keys, scratch, spoil, message):
    bundle = scratch / "warm.kiln"
    kiln("export", bundle)
    kiln("rm", "--all")
    bundle.write_bytes(spoil(bundle.read_bytes()))
    assert message in kiln("import", bundle, status=1).stderr
    assert kiln.names() == []


def test_clients_files_have_namespaces_of_their_own(kiln, rpc):
    name = "a\x1b[31m.json"
    rpc.call("cache_put", namespace="compile", key="k", name=name, data=b"old")
    rpc.call("cache_put", namespace="compile", key="k", name=name, data=b"new")
    get = {"key": "k", "names": [name, "absent"]}
    assert rpc.call("cache_get", namespace="compile", **get) == {"files": {name: b"new"}}
    assert rpc.call("cache_get", namespace="other", **get) == {"files": {}}
    assert kiln.names("--namespace", "compile") == []
    assert "\x1b" not in kiln("ls", "--namespace", "client/compile").stdout
    with pytest.raises(RpcError, match="namespace"):
        rpc.call("cache_put", namespace="a/b", key="k", name="n", data=b"")


def test_a_file_named_many_times_is_sent_once(rpc):
    folder, data = {"namespace": "large", "key": "k"}, bytes(1 << 20)
    rpc.call("cache_put", name="f", data=data, **folder)
    assert rpc.call("cache_get", names=["f"] * 1024, **folder) == {"files": {"f": data}}


def test_top_shows_running_and_queued_jobs(start_server, run, scratch):
    server = start_server("--workers", 1, "--toolchain", fake_ptxas(scratch, "sleep 100"))
    with server.connect() as client:
        for name in "first", "second":
            source = sample_ptx(name)
            client.send("compile", source=source, emit="cubin", assembler="ptxas", name=name)

        def states():
            view = json.loads(run("kiln", "top", "--json", server=server).stdout)
            return sorted(job["state"] for job in view["jobs"])

        wait_until(lambda: states() == ["assembling", "queued"], "both jobs")
        command = ["kiln", "top", "-n", "2", "--interval", "10ms", "--server", server.address]
        screen = on_terminal(lambda terminal: run(*command, stdout=terminal, capture_output=False))
    assert screen.count("\x1b[H") == 2
    assert "1 running on 1 workers, 1 queued" in screen and "second" in screen


def test_key_gives_a_requests_key_and_compiles_nothing(rpc):
    request = {"source": "kiln 1\ntile kernel empty() {}\n", "arch": "sm_90a"}
    key = rpc.call("key", **request)["key"]
    assert rpc.call("stats")["compiles"] == 0
    assert key == rpc.call("compile", **request)["key"]
    assert key != rpc.call("key", disable=["wgmma"], **request)["key"]
