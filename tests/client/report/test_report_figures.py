"""What `kiln report` says of a kernel: its PTX, resources, pipelines, remarks and traffic."""

import re
import subprocess

import msgpack
import numpy as np
import pytest
from calibration.peers import find_nvcc
from reporting import KERNELS, MATMUL, TWO_KERNELS, array_file
from support import ROOT, SUITE, on_terminal, sample_ptx
from support.report_page import Page
from support.toolchains import EMPTY_CUBIN

TILE_MATMUL = ROOT / "examples" / "tile_matmul.kir"


def code_of(lines):
    return [line for line in lines if not re.match(r"\s*\.(loc|file) ", line)]


@pytest.mark.parametrize(
    "arch, target",
    [("sm_80", "sm_80"), ("sm_90", "sm_90a"), ("sm_120", "sm_120a"), ("sm_100f", "sm_100f")],
)
def test_the_figures_are_those_of_the_chips_cubin(report, connection, ptxas, arch, target):
    page = report(MATMUL, "--arch", arch, "--source", KERNELS)
    request = {"source": MATMUL.read_bytes(), "arch": target, "line_info": True, "host_maps": True}
    cubin = connection.call("compile", emit="cubin", **request)
    [kernel] = cubin["kernels"]
    figures = page.figures()
    assert figures["registers"].startswith(f"{kernel['registers']} ")
    shared_kib = float(figures["shared"].split(" KiB")[0])
    assert shared_kib == round(kernel["shared_bytes"] / 1024, 1)
    assert figures["spills"].startswith("0 bytes")
    assert page.by_id["settings"].words.startswith(f"{target} · assembler: {cubin['assembler']}")
    ptx = connection.call("compile", **request)["output"].decode()
    assert code_of(page.lines("ptx")) == code_of(ptx.splitlines())
    assert page.lines("source") == KERNELS.read_text().splitlines()
    product = {"sm_90": "wgmma.mma", "sm_100f": "tcgen05.mma"}.get(arch, "mma.sync")
    assert product in page.ptx_of("ct.mma(left, right")
    assert "st.global" in page.ptx_of("ct.store(out, (r, c), total.astype")
    assert not page.texts("notice")


@pytest.mark.parametrize("name", ["attention", "histogram", "softmax"])
def test_the_ir_gives_the_same_code_as_its_bytecode(report, name):
    module = SUITE / "13.1" / f"{name}.tilebc"
    from_source = report(module, "--source", KERNELS)
    from_ir = report(module, "--source", KERNELS, "--ir")
    assert from_ir.lines("source")[0] == "kiln 1"
    assert code_of(from_ir.lines("ptx")) == code_of(from_source.lines("ptx"))


@pytest.mark.parametrize(
    "threads, floats, arch, occupancy",
    [
        (32, 1, "sm_80", "50% 32 blocks, 32 of 64 warps; limited by block slots"),
        (1024, 1, "sm_86", "67% 1 block, 32 of 48 warps; limited by warp slots"),
        # The 1 KiB that the system takes leaves no room for a fourth block.
        (64, 41 * 256, "sm_80", "9% 3 blocks, 6 of 64 warps; limited by shared memory"),
    ],
)
def test_occupancy_names_what_limits_it(report, ptxas, threads, floats, arch, occupancy):
    module = f"""kiln 1
thread kernel one(%data: buffer<f32>, %i: i32) block=[{threads}] {{
    %staged = array : buffer<{floats}xf32, shared>
    store %staged, %i, 1.0
    barrier
    %value = load %staged, 0
    store %data, 0, %value
}}
"""
    assert report(module, "--arch", arch).figures()["occupancy"] == occupancy


def test_occupancy_agrees_with_cudas_calculator(run, scratch):
    nvcc = find_nvcc() or pytest.skip("it comes with nvcc: run deploy/setup.sh --peer nvcc")
    sources = ["tests/client/report/against_calculator.c", "client/local/report/occupancy.c"]
    command = [
        "cc",
        "-O1",
        "-D_GNU_SOURCE",
        "-I.",
        "-isystem",
        nvcc.resolve().parents[1] / "include",
    ]
    subprocess.run(
        [*command, *sources, "compiler/target.c", "-o", scratch / "compare"], cwd=ROOT, check=True
    )
    chips = [f"sm_{number}" for number in (75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121)]
    done = run(scratch / "compare", *chips, status=None)
    assert done.returncode == 0, done.stdout
    assert [int(line.split()[1]) > 10000 for line in done.stdout.splitlines()] == [True] * len(
        chips
    )


def test_spills_are_remarked_on_the_kernels_line(report, ptxas):
    loads = "".join(f"    %v{i} = load %data, {i * 1031}\n" for i in range(100))
    stores = "".join(f"    store %data, {i * 1033}, %v{i}\n" for i in range(100))
    header = "thread kernel crowded(%data: buffer<f32>) block=[1024] {"
    page = report(f"kiln 1\n{header}\n{loads}    barrier\n{stores}}}\n")
    assert not page.figures()["spills"].startswith("0 bytes")
    assert any("spills registers" in note for note in page.notes("kernel crowded"))
    assert page.root.all("li", "remark")[0].words.startswith("Spills line 2 ")
    assert len(page.root.all("li", "remark")) == 100 < len(page.root.all("p", "remark"))
    assert "limited by registers" in page.figures()["occupancy"]


@pytest.mark.parametrize("arch, stages, in_flight", [("sm_80", 3, False), ("sm_90", 4, True)])
def test_the_pipeline_agrees_with_the_ptx(report, arch, stages, in_flight):
    page = report(MATMUL, "--arch", arch, "--source", KERNELS, "--disable", "tma")
    [summary] = page.root.all("li", "pipeline")
    assert summary.words.startswith(
        f"Pipeline line 111 {stages} stages of 16 KiB. Running 2 iterations ahead: "
        "a load of 8 KiB at line 112, a load of 8 KiB at line 113."
    )
    assert ("1 product may still run" in summary.words) == in_flight
    assert page.notes("for step in range(ct.cdiv(a.shape")[0] == f"pipelined in {stages} stages"
    assert page.notes("left = ct.load(a, (r, step)")[0].startswith("loaded 2 iterations ahead")
    ptx = "\n".join(page.lines("ptx"))
    assert f"[{stages * 16384}]" in ptx and "cp.async.wait_group 1;" in ptx
    assert ("wgmma.wait_group.sync.aligned 1;" in ptx) == in_flight


def test_a_producer_role_is_named(report):
    page = report(MATMUL, "--arch", "sm_90", "--source", KERNELS)
    [summary] = page.root.all("li", "pipeline")
    assert (
        "6 stages of 16 KiB. Running 4 iterations ahead in a producer warpgroup:" in summary.words
    )
    assert "cp.async.bulk.tensor" in page.ptx_of("left = ct.load(a, (r, step)")


def test_no_pipeline_is_claimed_where_there_is_none(report):
    page = report(MATMUL, "--disable", "async-copy")
    assert not page.texts("pipeline")
    assert page.texts("quiet") == ["Pipeline Kiln pipelined no loop."]
    assert not any("cp.async" in line for line in page.lines("ptx"))


def test_a_remark_stands_under_its_line(report):
    text = TILE_MATMUL.read_text().replace("%a: ptr<f16> align=16", "%a: ptr<f16>")
    page = report(text)
    [note, *_] = page.notes("%left_tile = load_view")
    line = page.source_line("%left_tile = load_view").children[0].text
    assert f"Lowering line {line} {note}" in page.texts("remark")


def test_every_kernel_is_there_and_one_is_simulated(report, scratch):
    data = array_file(scratch, "data", 1024)
    page = report(TWO_KERNELS, "--kernel", "scatter", "--grid", 1, "--", data)
    assert [each.text for each in page.root.all("h2")] == ["fill", "scatter"]
    assert "selected" in page.root.all("option")[1].attributes
    assert "st.global" in page.ptx_of("// FILL") and not page.badges("// FILL")
    assert page.badges("// A SECTOR EACH") == ["32 sectors"]
    assert page.badges("// ONE BANK") == ["31 conflicts"]
    assert page.badges("// ONE WORD") == ["0 conflicts"]
    assert page.badges("// ONE ROW") == ["4 sectors"]
    assert "sectors" not in page.figures(1)
    assert page.figures(2)["sectors"].startswith("36 ")
    assert page.figures(2)["conflicts"].startswith("31 among 33 passes")
    [store] = [line for line in page.by_id["ptx"].all(kind="line") if "st.shared" in line.text]
    assert store.words.endswith("31 conflicts, 31 a request")


def test_counts_land_on_the_irs_lines_when_the_source_is_absent(report, scratch):
    arrays = [array_file(scratch, name, (256, 256), np.float16) for name in "abc"]
    words = [word for array in arrays for word in (array, 256, 256, 256, 1)]
    page = report(MATMUL, "--grid", "2,2", "--", *words)
    assert page.badges("store_view")[0] == f"{256 * 256 * 2 // 32:,} sectors"


def test_an_expr_kernel_needs_no_grid(report, scratch):
    module = """kiln 1
expr kernel copy(%x: ptr<f32> align=16, %y: ptr<f32> align=16, %n: i32) {
    %from = tensor %x, %n, 1
    %to = tensor %y, %n, 1
    %values = read %from
    write %to, %values
}
"""
    arrays = [array_file(scratch, name, 8192) for name in "xy"]
    page = report(module, "--", *arrays, 8192)
    assert page.badges("= read") == page.badges("write %to") == ["1,024 sectors"]


def test_a_fault_is_shown_on_its_line(report, scratch):
    racy = TWO_KERNELS.replace("    barrier\n", "")
    data = array_file(scratch, "data", 1024)
    page = report(racy, "--kernel", "scatter", "--grid", 1, "--", data, status=1)
    assert "race" in page.notes("// ONE WORD")[0] and "race" in page.stderr
    assert "sectors" not in page.figures(2) and not page.texts("badge")


def test_what_a_kernel_prints_stays_out_of_the_page(report):
    page = report(
        'kiln 1\nthread kernel say() block=[1] {\n print format="<b%d>", 5\n}\n', "--grid", 1
    )
    assert "<b5>" in page.stderr and page.root.words.startswith("say on sm_80")


def test_with_no_assembler_the_page_says_what_is_missing(report, run, fake_server, scratch):
    error = {"code": "no_assembler", "message": "there is no <ptxas>"}

    def refuse(connection):
        for _, number, _, _ in msgpack.Unpacker(connection.makefile("rb", buffering=0)):
            connection.sendall(msgpack.packb([1, number, error, None]))

    page = report(TILE_MATMUL, "--server", fake_server(refuse), "--strict")
    [notice] = page.texts("notice")
    assert "Registers and spills are missing" in notice and "there is no <ptxas>" in notice
    assert page.figures()["registers"] == page.figures()["spills"] == "unknown needs an assembler"
    assert page.figures()["occupancy"].startswith("at most ")
    assert "mma.sync" in page.ptx_of("= mma")
    before = run("kiln", "--server", fake_server(refuse), "--strict", "report", TILE_MATMUL)
    assert "there is no <ptxas>" in before.stderr


def test_the_figures_of_another_build_come_with_a_warning(report, fake_server):
    kernel = {"name": "tile_matmul", "registers": 200}
    results = {
        "hello": {"version": "9.9.9", "protocol": 1, "compiler": "other"},
        "compile": {"assembler": "ptxas 12.8", "kernels": [kernel], "output": EMPTY_CUBIN},
    }

    def answer(connection):
        for _, number, method, _ in msgpack.Unpacker(connection.makefile("rb", buffering=0)):
            connection.sendall(msgpack.packb([1, number, None, results[method]]))

    page = report(TILE_MATMUL, "--server", fake_server(answer), "--arch", "sm_90")
    assert "another build of Kiln (9.9.9)" in page.texts("notice")[0]
    assert page.figures()["registers"].startswith("200 ")
    assert "without large-shared" in page.by_id["settings"].words


def test_at_a_terminal_the_page_goes_to_a_file(run, scratch, shared_server):
    options = {"server": shared_server, "cwd": scratch, "capture_output": False}
    shown = on_terminal(
        lambda end: run("kiln", "report", TILE_MATMUL, stdout=end, stderr=end, **options)
    )
    assert shown.strip().endswith("wrote tile_matmul.report.html")
    assert Page((scratch / "tile_matmul.report.html").read_text()).figures()["block"]


@pytest.mark.parametrize(
    "text, flags, status, complaint",
    [
        (TWO_KERNELS, ["--arch", "sm_9"], 2, "unknown target"),
        (TWO_KERNELS, ["--kernel", "other"], 2, "the file holds fill, scatter"),
        (TWO_KERNELS, ["--grid", "1"], 2, "choose a kernel"),
        (TWO_KERNELS, ["--kernel", "fill", "--grid", "1"], 2, "argument"),
        (TWO_KERNELS, ["--grid", "0"], 2, "--grid takes"),
        (TWO_KERNELS, ["--disable", "nothing"], 2, "wgmma"),
        (TWO_KERNELS, ["--source", "absent.py"], 1, "absent.py"),
        (TWO_KERNELS, ["-o", "in.kir"], 2, "overwrite"),
        (TWO_KERNELS.replace("mul", "mull"), [], 1, "in.kir:9"),
        ("kiln 1\n", [], 1, "no kernel"),
        (sample_ptx(), [], 1, "is PTX"),
    ],
)
def test_a_mistake_gives_no_page(run, scratch, shared_server, text, flags, status, complaint):
    (scratch / "in.kir").write_text(text)
    command = ["report", "in.kir", "-o", "out.html", *flags]
    done = run("kiln", *command, status=status, server=shared_server, cwd=scratch)
    assert complaint in done.stderr
    assert not (scratch / "out.html").exists() and (scratch / "in.kir").read_text() == text
