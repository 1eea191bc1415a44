"""The self-test and the guard that acts on it, with faults planted in the test driver."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import BIN, ROOT, SUITE, peer_python

from driver import FOLDER, driver_environment

MATMUL = SUITE / "13.3/matmul.tilebc"
VADD = SUITE / "13.3/vadd.tilebc"
ALL_TECHNIQUES = re.findall(r'X\(\w+, "([\w-]+)", "', (ROOT / "compiler/target.h").read_text())
BLACKWELL_ONLY = {"scaled-mma", "tcgen05", "issuer", "pairs"}
TECHNIQUES = [name for name in ALL_TECHNIQUES if name not in BLACKWELL_ONLY]
# What each technique looks like in PTX, as patterns that Python and the test driver both read.
INSTRUCTIONS = {
    "mma": r"mma\.sync",
    "fp8-mma": r"mma.*\.e4m3\.e4m3",
    "scaled-mma": r"block_scale",
    "wgmma": r"wgmma\.mma_async",
    "tcgen05": r"tcgen05\.mma",
    "async-copy": r"cp\.async",
    "ldmatrix": r"ldmatrix",
    "stmatrix": r"stmatrix",
    "large-shared": r"\.shared .*\[([5-9][0-9]{4}|[0-9]{6})\]",
    "tma": r"cp\.async\.bulk\.tensor",
    "overlap": r"pmevent",
    "clusters": r"reqnctapercluster",
    "issuer": r"reqntid (288|416)",
    "pairs": r"cta_group::2",
    "redux": r"redux\.sync",
    "fp8-convert": r"cvt.*e4m3x2",
    "host-maps": r"prefetch\.tensormap",
}
WGMMA_FROM_REGISTERS = r"wgmma\.mma_async.*\}, \{"
NO_CUTILE = "--python=/bin/false"
long = pytest.mark.long


class Machine:
    """One user's machine. Keywords are the test driver's, but for `env` and `status`."""

    def __init__(self, run, folder, server):
        self.run, self.folder, self.server = run, folder, server
        self.devices = "sm_90"
        self.log = folder / "launches"

    def environment(self, env=None, **knobs):
        knobs = {"devices": self.devices, "launches": self.log} | knobs
        return driver_environment(**knobs) | {"KILN_SELF_TEST": ""} | (env or {})

    def call(self, *words, status=0, **options):
        env = self.environment(**options)
        return self.run(*words, server=self.server, status=status, env=env, timeout=300)

    def doctor(self, *flags, status=0, **options):
        done = self.call("kiln", "doctor", "--json", NO_CUTILE, *flags, status=status, **options)
        checks = json.loads(done.stdout)["checks"]
        return "\n".join(check["finding"] for check in checks if check["check"] == "gpu")

    def shims(self, *flags, **options):
        done = self.call("kiln", "shims", self.folder / "shims", NO_CUTILE, *flags, **options)
        assert "export PATH=" in done.stdout
        return done.stderr

    def tileiras(self, *words, **options):
        return self.call(self.folder / "shims/bin/tileiras", *words, **options)

    def version(self, **options):
        return self.tileiras("--version", **options).stdout

    def compile(self, source=VADD, chip=None, **options):
        """Gives the messages and the cubin, whose PTX can be searched as text."""
        out = self.folder / "out.cubin"
        out.unlink(missing_ok=True)
        words = [source, "-o", out, "--gpu-name", chip or self.devices, "-O3", "--lineinfo"]
        messages = self.tileiras(*words, **options).stderr
        return messages, out.read_bytes() if out.exists() else None

    def multiply(self, **options):
        """Runs a product through `kiln run`, and checks it. Gives the messages and the PTX."""
        arrays = [self.folder / f"{name}.npy" for name in "abc"]
        np.save(arrays[0], np.ones((64, 256), np.float16))
        np.save(arrays[1], np.ones((256, 64), np.float16))
        np.save(arrays[2], np.zeros((64, 64), np.float32))
        words = [ROOT / "examples/tile_matmul.kir", "--on=gpu", "--grid=1"]
        words += ["--out", self.folder / "out", "--", *arrays, 64, 64, 256]
        messages = self.call("kiln", "run", *words, **options).stderr
        assert (np.load(self.folder / "out/c.npy") == 256).all()
        return messages, self.launches()[-1]

    def launches(self):
        """Those since the last call, each as a line about it and then its PTX."""
        text = self.log.read_text() if self.log.exists() else ""
        self.log.unlink(missing_ok=True)
        return text.split("\f")[1:]


@pytest.fixture
def machine(run, scratch, shared_server, ptxas):
    return Machine(run, scratch, shared_server)


@pytest.fixture
def turing(machine):
    """The chip with the fewest techniques, and so the quickest search."""
    machine.devices = "sm_75"
    return machine


@pytest.fixture
def nvidia(scratch):
    """Stands for NVIDIA's tileiras. It lists an old version, and refuses every probe."""
    path = scratch / "tileiras"
    path.write_text(
        '#!/bin/sh\n[ "$1" = --list-versions ] && echo 13.1 && exit\n'
        '[ "$(wc -c < "$1")" -gt 512 ] || exit 1\necho from NVIDIA > "$3"\n'
    )
    path.chmod(0o755)
    return path


def switched_off(message):
    found = re.search(r"the self-test switched off (\S+) on", message)
    assert found, message
    return found[1]


def test_every_technique_and_risky_form_is_launched_as_cutile_would(machine):
    finding = machine.doctor("--gpu")
    assert finding.startswith("sm_90 passed") and finding.endswith(f"using {','.join(TECHNIQUES)}")
    launches = machine.launches()
    assert all(" block=1,1,1 shared=0\n" in launch for launch in launches)
    assert all(".target sm_90a" in launch for launch in launches)
    forms = [INSTRUCTIONS[name] for name in TECHNIQUES]  # A new technique needs a pattern above.
    forms += [WGMMA_FROM_REGISTERS, r"ldmatrix.*\.trans", r"mma\.sync.*e4m3", r"cp\.async\.wait"]
    # The last two operands of wgmma say which of its matrices is transposed.
    forms += [r"wgmma\.mma_async.*, 1, 0;", r"wgmma\.mma_async.*, 0, 1;"]
    forms += [r"multicast::cluster", r"setmaxnreg", r"swizzle_mode.*, 1;", r"swizzle_mode.*, 2;"]
    forms += [
        r"cp\.async\.bulk\.tensor\.2d\.global",
        r"try_wait[^\0]*tensormap[^\0]*setmaxnreg\.inc",
    ]
    forms += [r"wgmma\.mma_async.*tf32", r"\.reqntid 384[^\0]*wgmma"]
    assert [form for form in forms if not re.search(form, "\0".join(launches))] == []


@long
def test_each_of_tcgen05s_forms_runs(machine):
    """Its rings are long, so a loop that suits Hopper may never reach its tensor copies."""
    folder = machine.folder / "counts"
    folder.mkdir()
    finding = machine.doctor("--gpu", devices="sm_100", counts=folder)
    unused = {"wgmma", "overlap"}
    assert finding.endswith(f"using {','.join(n for n in ALL_TECHNIQUES if n not in unused)}")
    counts = {path.stem: json.loads(path.read_text()) for path in folder.iterdir()}
    forms = "\n".join(form for each in counts.values() for form in each["forms"])
    wanted = [f"kind {kind}:" for kind in ("f16", "tf32", "i8", "f8f6f4", "mxf8f6f4", "mxf4")]
    wanted += ["by ue4m3", "32x32b", "16x32bx2", "A: MN-major", "B: MN-major, 2 x 128"]
    wanted += [f"in tensor memory, 1 x {rows} rows" for rows in (64, 128)]
    wanted += [r"cp\.cta_group::1", r"cp\.cta_group::2", r"tensor\.cta_group::2.*multicast"]
    assert [form for form in wanted if not re.search(form, forms)] == []
    with_maps = {launch.split()[0] for launch in machine.launches() if "bulk.tensor" in launch}
    by_threads = {name for name in with_maps if not counts[name]["tensor_copies"]}
    assert by_threads == {"short_product", "threads_pair_product", "host_empty_product"}


@long
@pytest.mark.parametrize(
    "chip, name, untestable",
    [
        (100, "tcgen05", "scaled-mma,tcgen05,issuer,pairs"),
        (100, "scaled-mma", "scaled-mma"),
        (100, "issuer", "issuer,pairs"),
        (100, "pairs", "pairs"),
        (100, "tma", "tma,issuer,pairs,host-maps"),
        (120, "scaled-mma", "scaled-mma"),
        (120, "tma", "tma,host-maps"),
    ],
)
def test_each_of_blackwells_faults_is_traced_and_avoided(machine, chip, name, untestable):
    machine.devices = f"sm_{chip}"
    fault = {"kernel_fault": f"{INSTRUCTIONS[name]}=wrong"}
    finding = machine.doctor("--gpu", status=3, **fault)
    assert switched_off(finding) == untestable
    assert re.findall(r"with ([\w-]+), ", finding) == [name]
    messages, ptx = machine.multiply(**fault)
    assert switched_off(messages) == untestable and not re.search(INSTRUCTIONS[name], ptx)


@long
@pytest.mark.parametrize("chip", [75, 80, 86, 89, 103, 110, 120, 121])
def test_other_chips_pass_with_no_technique_left_out(machine, chip):
    finding = machine.doctor("--gpu", devices=f"sm_{chip}")
    assert finding.startswith(f"sm_{chip} passed") and "none uses" not in finding


def test_a_wrong_technique_is_switched_off_for_the_stand_in(machine):
    machine.shims(env={"KILN_SELF_TEST": "off"})
    sound_version = machine.version(env={"KILN_SELF_TEST": "off"})
    assert b"wgmma" in machine.compile(MATMUL, env={"KILN_SELF_TEST": "off"})[1]
    assert machine.launches() == []

    message = machine.shims(kernel_fault=f"{WGMMA_FROM_REGISTERS}=wrong")
    assert (
        switched_off(message) == "wgmma,tma,overlap,host-maps"
    )  # Only kernels with wgmma use TMA.
    assert re.search(r"gave c\[\d\] = .* instead of", message)
    confirmed = {launch.split()[0]: launch for launch in machine.launches()}
    assert "mma.sync" in confirmed["chained_products"] and "wgmma" not in str(confirmed)

    without = "Without wgmma,tma,overlap,host-maps on sm_90, by the self-test\n"
    assert machine.version() == sound_version + without
    messages, cubin = machine.compile(MATMUL)
    assert switched_off(messages) == "wgmma,tma,overlap,host-maps"
    assert b"wgmma" not in cubin and b"mma.sync" in cubin and b"cp.async" in cubin
    request = {"source": MATMUL.read_bytes(), "arch": "sm_90a", "emit": "cubin", "line_info": True}
    reply = machine.server.call("compile", **request, disable=["wgmma"])
    assert (reply["cached"], reply["output"]) == ("hit", cubin)
    assert reply["key"] != machine.server.call("compile", **request)["key"]

    assert (
        machine.shims() == message
        and switched_off(machine.doctor()) == "wgmma,tma,overlap,host-maps"
    )
    assert machine.launches() == []
    messages, ptx = machine.multiply()
    assert switched_off(messages) == "wgmma,tma,overlap,host-maps" and "wgmma" not in ptx
    assert "passed" in machine.doctor("--gpu") and machine.version() == sound_version


@long
@pytest.mark.parametrize(
    "knobs",
    [{"kernel_fault": INSTRUCTIONS["host-maps"] + "=wrong"}, {"fault": "cuTensorMapEncodeTiled=1"}],
)
def test_blocks_build_their_own_maps_where_the_hosts_fail(machine, knobs):
    messages, ptx = machine.multiply()
    assert messages == "" and "cvta.param" in ptx and "tensormap.replace" not in ptx
    assert switched_off(machine.doctor("--gpu", status=3, **knobs)) == "host-maps"
    messages, ptx = machine.multiply(**knobs)
    assert switched_off(messages) == "host-maps"
    assert "cvta.param" not in ptx and "tensormap.replace" in ptx
    assert "cvta.param" in machine.multiply(env={"KILN_SELF_TEST": "off"})[1]


@long
@pytest.mark.parametrize("name", TECHNIQUES)
def test_each_techniques_fault_is_traced_to_it(machine, name):
    finding = machine.doctor("--gpu", kernel_fault=f"{INSTRUCTIONS[name]}=wrong", status=3)
    # Only products use these, so without tensor cores they cannot be tested, and stay off.
    untestable = {"mma": ",fp8-mma,wgmma,stmatrix,tma", "wgmma": ",tma", "async-copy": ",tma"}
    untestable = {
        key: f"{names},overlap,host-maps" for key, names in (untestable | {"tma": ""}).items()
    }
    assert switched_off(finding) == name + untestable.get(name, "")
    assert re.findall(r"with ([\w-]+), ", finding) == [name]


@long
def test_two_faults_are_both_found(machine):
    finding = machine.doctor("--gpu", kernel_fault=r"stmatrix|cp\.async=wrong", status=3)
    assert switched_off(finding) == "async-copy,stmatrix,tma,overlap,host-maps"


@pytest.mark.parametrize(
    "effect, complaint",
    [
        ("hang", "did not finish"),
        pytest.param("715", "failed with CUDA_ERROR_ILLEGAL_INSTRUCTION", marks=long),
        pytest.param("refused", "refused with CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", marks=long),
        pytest.param("crash", "crashed the CUDA driver", marks=long),
    ],
)
def test_it_survives_a_hang_or_a_dead_context(turing, effect, complaint):
    short = {"KILN_SELF_TEST_TIMEOUT": "1s"}
    finding = turing.doctor("--gpu", kernel_fault=f"ldmatrix={effect}", env=short, status=3)
    assert switched_off(finding) == "ldmatrix" and complaint in finding


@long
@pytest.mark.parametrize(
    "effect, expected", [("wrong", "switched off ldmatrix on sm_75"), ("hang", "passed")]
)
def test_a_fault_that_strikes_once_counts_unless_it_was_lateness(turing, effect, expected):
    once = {"kernel_fault": f"ldmatrix={effect}", "fault_once": turing.folder / "spent"}
    assert expected in turing.shims(**once, env={"KILN_SELF_TEST_TIMEOUT": "1s"}) + turing.doctor()


def test_a_refused_block_leaves_the_chip_to_nvidia(turing, nvidia):
    message = turing.shims("--tileiras", nvidia, exact_block=1)
    assert "a block of (1, 1, 1) fails" in message and f"use NVIDIA's {nvidia}" in message
    messages, cubin = turing.compile()
    assert cubin == b"from NVIDIA\n" and "(1, 1, 1)" in messages and "using NVIDIA's" in messages
    assert turing.compile(chip="sm_80")[1].startswith(b"\x7fELF")
    assert re.search(r"Not for sm_75, by the self-test\nFalls back to \w{64}", turing.version())
    # Front ends must settle on a version of the bytecode that NVIDIA's reads.
    assert turing.tileiras("--list-versions").stdout == "13.1\n"
    (turing.folder / "probe").write_text("kiln 1\n")
    turing.compile(turing.folder / "probe", chip="sm_120", status=1)
    assert "(1, 1, 1)" in turing.doctor(status=3)


@pytest.mark.parametrize(
    "pattern, complaint",
    [
        ("entry", "even the simplest kernel fails"),
        pytest.param(r"shfl\.sync", "with every technique off, reductions gave", marks=long),
    ],
)
def test_a_fault_with_everything_off_is_an_error_without_nvidia(turing, pattern, complaint):
    bare = {"PATH": "/nowhere", "CUDA_HOME": "/nowhere"}
    if Path("/usr/local/cuda/bin/tileiras").exists():
        pytest.skip("NVIDIA's tileiras is installed where Kiln always finds it")
    assert complaint in turing.shims(kernel_fault=f"{pattern}=wrong", env=bare)
    messages, cubin = turing.compile(env=bare, status=3)
    assert cubin is None and messages.startswith("error: ")
    assert complaint in messages and "install nvidia-cuda-tileiras" in messages


@pytest.mark.parametrize(
    "knobs, complaint",
    [
        ({"fault": "cuMemAlloc=2"}, "CUDA_ERROR_OUT_OF_MEMORY"),
        pytest.param({"fault": "cuDevicePrimaryCtxRetain=46"}, "DEVICE_UNAVAILABLE", marks=long),
        pytest.param({"fault": "cuLibraryLoadData=2"}, "CUDA_ERROR_OUT_OF_MEMORY", marks=long),
        pytest.param({"kernel_fault": "ldmatrix=2"}, "CUDA_ERROR_OUT_OF_MEMORY", marks=long),
        pytest.param({"fault": "cuCtxSetCurrent=crash"}, "driver crashed", marks=long),
        ({"fault": "cuCtxSynchronize=hang"}, "too busy"),
    ],
)
def test_a_busy_gpu_fails_no_technique(turing, knobs, complaint):
    message = turing.shims(**knobs, env={"KILN_SELF_TEST_TIMEOUT": "200ms"})
    assert "sm_75 has not had the self-test" in message and complaint in message
    turing.launches()
    # The stand-in says so, and does not try again at every compile. `kiln shims` does.
    assert turing.compile()[0] == message and "self-test" not in turing.version()
    assert turing.launches() == []
    assert turing.shims() == "" and turing.launches()


def test_processes_that_start_together_share_one_test(turing, run):
    turing.shims(env={"KILN_SELF_TEST": "off"})
    trace = turing.folder / "trace"
    env = run.env | turing.environment(trace=trace) | {"KILN_SERVER": turing.server.address}
    command = [turing.folder / "shims/bin/tileiras", "--version"]
    crowd = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for _ in range(4)]
    assert len({process.communicate(timeout=300)[0] for process in crowd}) == 1
    assert trace.read_text().count("cuDevicePrimaryCtxRetain") == 1
    # Afterwards the stand-in does not even start the driver.
    trace.unlink()
    assert turing.compile(trace=trace)[0] == "" and not trace.exists()


@long
def test_a_new_driver_is_tested_before_the_next_compile(turing):
    library = Path(shutil.copy(FOLDER / "libcuda.so.1", turing.folder))
    own = {"LD_LIBRARY_PATH": str(turing.folder)}

    def upgrade():
        library.write_bytes(library.read_bytes() + b"\0")

    assert turing.shims(env=own) == ""
    upgrade()
    assert switched_off(turing.compile(env=own, kernel_fault="ldmatrix=wrong")[0]) == "ldmatrix"
    # While the next one cannot be tested, what failed stays off.
    for fault in "cuMemAlloc=2", "cuInit=999":
        upgrade()
        messages, cubin = turing.compile(MATMUL, env=own, fault=fault)
        assert "not tested again yet" in messages and b"ldmatrix" not in cubin
    assert "cannot list the GPUs" in messages


@long
def test_a_new_assembler_is_tested_before_the_next_compile(turing, start_server, ptxas):
    def use_assembler(name):
        """Only a program can be swapped, so it claims to be newer than any library."""
        path = turing.folder / name / "ptxas"
        path.parent.mkdir()
        path.write_text(
            f"#!/bin/sh\n# {name}\n# kiln-depends: {ptxas}\n"
            f'[ "$1" = --version ] && echo "release 13.99," && exit\n'
            f'exec "{ptxas}" "$@"\n'
        )
        path.chmod(0o755)
        turing.server = start_server("--toolchain", path)

    use_assembler("old")
    assert turing.shims() == "" and turing.launches()
    use_assembler("new")
    assert "Without ldmatrix" in turing.version(kernel_fault="ldmatrix=wrong")


@long
@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda text: "kiln 2" + text])
def test_a_damaged_or_unknown_record_is_made_again(turing, run, damage):
    turing.shims()
    turing.launches()
    for path in Path(run.env["XDG_CACHE_HOME"], "kiln-self-test").iterdir():
        path.write_text(damage(path.read_text()))
    assert turing.compile()[0] == "" and turing.launches()


@long
def test_a_verdict_is_kept_without_a_cache_folder(turing):
    homeless = {"XDG_CACHE_HOME": "/dev/null"}
    turing.shims(env=homeless, kernel_fault="ldmatrix=wrong")
    assert "Without ldmatrix" in turing.version(env=homeless)


@long
def test_each_kind_of_chip_has_its_own_verdict(machine):
    machine.devices = "sm_70,sm_80,sm_75,sm_80"
    message = machine.shims(kernel_fault=r"cp\.async=wrong")
    assert "sm_70 has not had" in message and "async-copy on sm_80" in message
    assert "sm_75" not in message
    assert {launch.split()[1] for launch in machine.launches()} == {"device=1", "device=2"}
    assert b"cp.async" not in machine.compile(MATMUL, chip="sm_80")[1]
    assert b"cp.async" in machine.compile(MATMUL, chip="sm_86")[1]


def test_with_no_gpu_shims_is_quiet_and_starts_no_server(run, scratch, machine):
    env = machine.environment(devices="")
    assert run("kiln", "shims", scratch / "shims", NO_CUTILE, env=env).stderr == ""
    assert not any(path.is_socket() for path in scratch.rglob("*"))
    assert machine.doctor("--gpu", devices="", status=3) == "there is no GPU to test"
    assert "cannot be listed" in machine.doctor("--gpu", fault="cuInit=999", status=3)


def test_the_named_server_compiles_and_leaves_an_exclusive_gpu_free(turing, run, start_server):
    turing.folder.chmod(0o777)  # The server's assembler may run as another user.
    env = turing.environment(exclusive=turing.folder / "claim")
    server = start_server(env=env)
    run("kiln", "doctor", "--gpu", NO_CUTILE, "--server", server.address, env=env)
    kernels = {launch.split()[0] for launch in turing.launches()}
    assert server.call("stats")["entries"] >= len(kernels) > 1


def test_techniques_are_switched_off_by_hand(machine):
    def by_hand(names):
        return {"env": {"KILN_SELF_TEST": "off", "KILN_DISABLE": names}}

    machine.shims(**by_hand(""))
    assert machine.version(**by_hand("ldmatrix,wgmma")).endswith("\nWithout wgmma,ldmatrix\n")
    cubin = machine.compile(MATMUL, **by_hand("wgmma,ldmatrix"))[1]
    assert b"mma.sync" in cubin and b"wgmma" not in cubin and b"ldmatrix" not in cubin
    compile_ptx = ["kiln", "compile", MATMUL, "--arch", "sm_90a", "--disable", "ldmatrix"]
    ptx = machine.call(*compile_ptx, **by_hand("wgmma")).stdout
    assert "mma.sync" in ptx and "wgmma" not in ptx and "ldmatrix" not in ptx
    assert "by hand: wgmma" in machine.call("kiln", "doctor", NO_CUTILE, **by_hand("wgmma")).stdout

    complaint = f"KILN_DISABLE names 'gmma', but the techniques are {','.join(ALL_TECHNIQUES)}"
    assert complaint in machine.compile(status=2, **by_hand("mma,gmma"))[0]
    assert complaint in machine.call(*compile_ptx, status=2, **by_hand("gmma")).stderr


@long
@pytest.mark.parametrize("knobs", [{}, {"exact_block": 1}], ids=["sound", "refused block"])
def test_cutile_is_guarded_from_its_first_call(machine, run, knobs):
    python = peer_python("cutile")
    lines = f'"{BIN}/kiln" shims "$1" --python "$0" --override-wheel'
    script = f'eval "$(KILN_SELF_TEST=off {lines})" && "$0" "$2"'
    env = machine.environment(**knobs) | {"CUDA_TILE_CACHE_DIR": str(machine.folder / "cutile")}
    env["PYTHONPATH"] = f"{ROOT / 'tests'}:{ROOT / 'tests/tools/driver'}"
    words = [python, machine.folder / "shims", ROOT / "tests/client/programs/cutile_program.py"]
    done = run(Path("/bin/sh"), "-c", script, *words, env=env, status=None, timeout=300)
    assert machine.launches()[0].startswith("elementwise ")
    if knobs:  # NVIDIA's cubins hold no PTX that the test driver could run.
        assert "tileiras" in run("kiln", "ls").stdout and done.stdout == ""
    else:
        assert done.stdout == "right\n", done.stderr
