"""The tileiras stand-in, called as each cuTile front end calls it."""

import json
import re

import pytest
import yaml
from support import SUITE, peer, peer_python
from support.toolchains import fake_ptxas

VADD = SUITE / "13.3/vadd.tilebc"
# What cuTile Python probes with, after the magic and the version.
EMPTY_MODULE = bytes.fromhex(
    "0000820108cb00840808cbcbcbcb00cbcbcbcbcbcbcb831108cbcbcbcbcb00cbcbcb00cbcbcb01cbcbcb00000000"
    "00850e0402cbcbcb00000000010000000003810404cbcbcb00cbcbcb00"
)


@pytest.fixture
def tileiras(shims, shim_dir, ptxas):
    shims()
    return shim_dir / "bin/tileiras"


@pytest.fixture
def with_nvidia(shims, shim_dir):
    shims("--python", peer_python("cutile"))
    (real,) = peer("cutile").glob("lib/*/site-packages/nvidia/cu13/bin/tileiras")
    return shim_dir / "bin/tileiras", real


def probe(folder, minor):
    path = folder / f"probe{minor}"
    path.write_bytes(b"\x7fTileIR\0\x0d" + bytes([minor]) + EMPTY_MODULE)
    return [path, "-o", folder / "probe.cubin", "--gpu-name", "sm_120"]


def test_it_takes_each_front_ends_command_line(run, tileiras, server, scratch):
    out = scratch / "out.cubin"
    for words, options in [
        ([VADD, "-o", out, "--gpu-name", "sm_80", "-O3", "--lineinfo"], {"line_info": True}),
        ([VADD, "-o", out, "--gpu-name", "sm_80", "-O0", "--device-debug"], {"opt_level": 0}),
        (["--gpu-name", "sm_80", "--opt-level", "3", "-o", out, VADD], {"line_info": False}),
        ([VADD, f"--output-file={out}", "-arch=sm_80", "-O=1", "-g"], {"opt_level": 1}),
    ]:
        assert run(tileiras, *words, server=server).stderr == ""
        params = {"source": VADD.read_bytes(), "emit": "cubin", "line_info": True} | options
        reply = server.call("compile", **params)
        assert (reply["cached"], reply["output"]) == ("hit", out.read_bytes())


def test_probes_succeed_for_exactly_the_listed_versions(run, tileiras, shared_server, scratch):
    listed = run(tileiras, "--list-versions", server=shared_server).stdout.split()
    assert listed[:3] == ["13.1", "13.2", "13.3"]
    for minor in range(1, len(listed) + 2):
        done = run(tileiras, *probe(scratch, minor), server=shared_server, status=None)
        assert (done.returncode == 0) == (f"13.{minor}" in listed), done.stderr


def test_the_version_names_the_compiler_even_with_no_server(run, tileiras, shared_server, scratch):
    text = run(tileiras, "--version", server=shared_server).stdout
    assert shared_server.call("hello")["compiler"] in text and re.search(r"V13\.\d\.0", text)
    assert run(tileiras, "--version", env={"KILN_SERVER": f"unix:{scratch}/none"}).stdout == text


def test_the_version_changes_with_the_assembler(run, tileiras, start_server, scratch):
    def version(*releases):
        programs = [fake_ptxas(scratch, release=each, name=f"ptxas-{each}") for each in releases]
        server = start_server(*(f"--toolchain={program}" for program in programs))
        return run(tileiras, "--version", server=server).stdout

    assert version("98.0") != version("99.0") == version("98.0", "99.0")


def test_precise_math_reaches_the_compiler_and_the_version(run, tileiras, server, scratch):
    precise = {"server": server, "env": {"KILN_PRECISE_MATH": "1"}}
    assert "precise math" in run(tileiras, "--version", **precise).stdout
    run(tileiras, VADD, "--gpu-name", "sm_80", "-o", scratch / "out.cubin", **precise)
    reply = server.call("compile", source=VADD.read_bytes(), emit="cubin", precise_math=True)
    assert reply["cached"] == "hit"


def test_remarks_are_yaml_and_keep_the_cache(run, tileiras, server, scratch):
    flags = ["--remark-format=yaml", "--remarks=all", "--remarks-output-file=remarks.yaml"]
    for _ in range(2):
        run(tileiras, VADD, "--gpu-name", "sm_80", *flags, server=server, cwd=scratch)
    (remark,) = yaml.load_all((scratch / "remarks.yaml").read_text(), yaml.BaseLoader)
    assert remark["Function"] == "vadd" and int(remark["Args"][0]["registers"]) > 0
    assert server.call("stats")["hits"] == 1


@pytest.mark.parametrize("line_info", [["--lineinfo"], []], ids=["as cuTile does", "bare"])
def test_yaml_remarks_have_source_lines_on_a_hit_too(run, tileiras, server, scratch, line_info):
    flags = ["--remark-format=yaml", "--remarks=all", "--remarks-output-file=remarks.yaml"]
    words = [SUITE / "13.3/saxpy2d.tilebc", "--gpu-name", "sm_80", "-O3", *line_info]
    texts = []
    for _ in range(2):
        assert run(tileiras, *words, *flags, server=server, cwd=scratch).stderr == ""
        texts.append((scratch / "remarks.yaml").read_text())
    assert texts[0] == texts[1] and server.call("stats")["hits"] == 1
    _, remark, *_ = yaml.load_all(texts[0], yaml.BaseLoader)
    place = remark["DebugLoc"]
    line = (SUITE / place["File"]).read_text().splitlines()[int(place["Line"]) - 1]
    assert remark["Function"] == "saxpy2d" and "ct.load" in line
    printed = run(tileiras, *words, "--remarks=all", server=server, cwd=scratch).stderr
    assert f":{place['Line']}:{place['Column']}: remark: {remark['Args'][0]['Remark']}\n" in printed


@pytest.mark.parametrize(
    ("chip", "target"),
    [("sm_90", "sm_90a"), ("sm_100", "sm_100a"), ("sm_107", "sm_107a"), ("sm_100f", "sm_100f")],
)
def test_it_compiles_for_the_exact_chip(run, tileiras, server, scratch, chip, target):
    run(tileiras, VADD, "--gpu-name", chip, "-o", scratch / "out", server=server)
    reply = server.call("compile", source=VADD.read_bytes(), arch=target, emit="cubin")
    assert (reply["cached"], reply["output"]) == ("hit", (scratch / "out").read_bytes())


def test_errors_have_the_form_that_front_ends_parse(run, tileiras, shared_server, scratch):
    source = scratch / "bad"
    source.write_text('kiln 1\ntile kernel k(%x: f32) {\n%y = shl %x, %x at "model.py":12:5\n}\n')
    flags = ["--gpu-name", "sm_80", "-o", scratch / "out"]
    done = run(tileiras, source, *flags, server=shared_server, status=1)
    assert done.stderr.startswith('loc("model.py":12:5): error: ')
    done = run(tileiras, VADD, *flags, "--preview=simt", server=shared_server, status=2)
    assert done.stderr.startswith("error: ") and "KILN_TILEIRAS=fallback" in done.stderr
    assert not (scratch / "out").exists()


def test_an_absent_server_means_a_local_compile(run, tileiras, scratch):
    env = {"KILN_SERVER": f"unix:{scratch}/absent"}
    words = [VADD, "--gpu-name", "sm_80", "-o", scratch / "out"]
    assert "compiling locally" in run(tileiras, *words, env=env).stderr
    assert (scratch / "out").read_bytes().startswith(b"\x7fELF")
    run(tileiras, *words, env=env | {"KILN_STRICT": "1"}, status=3)


def test_everything_can_go_to_nvidias_through_the_cache(run, with_nvidia, scratch):
    tileiras, real = with_nvidia
    env = {"KILN_TILEIRAS": "nvidia"}
    for name in "miss", "hit":
        done = run(tileiras, VADD, "--gpu-name", "sm_80", "-o", scratch / name, env=env)
        assert "using NVIDIA's" in done.stderr and "locally" not in done.stderr
    assert (scratch / "miss").read_bytes() == (scratch / "hit").read_bytes()
    assert json.loads(run("kiln", "stats", "--json").stdout)["hits"] == 1
    assert run(tileiras, "--version", env=env).stdout == run(real, "--version").stdout


def test_only_what_kiln_refuses_can_go_to_nvidias(run, with_nvidia, scratch):
    tileiras, _ = with_nvidia
    env = {"KILN_TILEIRAS": "fallback"}
    words = [VADD, "-o", scratch / "out", "--gpu-name"]
    assert run(tileiras, *words, "sm_80", env=env).stderr == ""
    done = run(tileiras, *words, "sm_80", "--sanitize=memcheck", env=env)
    assert "using NVIDIA's" in done.stderr
    (scratch / "cut").write_bytes(VADD.read_bytes()[:-40])
    done = run(tileiras, scratch / "cut", *words[1:], "sm_80", env=env, status=None)
    assert done.returncode != 0 and "using NVIDIA's" in done.stderr
    assert "NVIDIA's" not in run(tileiras, *probe(scratch, 99), env=env, status=1).stderr
    assert run(tileiras, "--version", env=env).stdout != run(tileiras, "--version").stdout
