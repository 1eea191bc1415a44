"""Real Triton and Inductor, compiling with Kiln's compiler: docs/guides/triton.md.

With --long they also run on each of OLDER_PEERS that deploy/setup.sh has installed.
"""

import json
import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from driver import FOLDER, driver_environment
from support import BIN, ROOT, peer, peer_python

PROGRAMS = Path(__file__).parent / "programs"
PYTHON = Path(sys.executable)


def stats(run, **options):
    return json.loads(run("kiln", "stats", "--json", **options).stdout)


def fallbacks(run, **options):
    counts = stats(run, **options)["triton_fallbacks"]
    return {reason: count for reason, count in counts.items() if count}


def on_gpu(device, **knobs):
    return driver_environment(devices=device, **knobs) | {"TRITON_LIBCUDA_PATH": str(FOLDER)}


@pytest.fixture
def base(run, scratch):
    folders = [PROGRAMS, ROOT / "client/python", ROOT / "tests/tools/driver", scratch / "packages"]
    # The older Tritons are installed alone.
    (scratch / "packages").mkdir()
    for name in "numpy", "numpy.libs", "msgpack":
        (package,) = peer("triton").glob(f"lib/*/site-packages/{name}")
        (scratch / "packages" / name).symlink_to(package)
    return {
        "PATH": f"{BIN}:{run.env['PATH']}",
        "PYTHONPATH": ":".join(map(str, folders)),
        "TRITON_CACHE_DIR": str(scratch / "triton-cache"),
        "TRITON_DEFAULT_FP_FUSION": "1",  # Triton 3.9 warns without it.
    }


OLDER_PEERS = ["triton-3.8", "triton-3.7", "tilegym"]  # The last has Triton 3.6.


@pytest.fixture(
    params=["triton", *(pytest.param(name, marks=pytest.mark.long) for name in OLDER_PEERS)]
)
def python(request):
    return peer_python(request.param)


@pytest.fixture
def plugged_in(shims, base, python):
    return shims("--python", python, "--triton-compiler", env=base)


@pytest.fixture
def script(run, python):
    """Runs lines of Python after importing triton_kernels.py."""

    def run_script(text, env, **options):
        opening = "from triton_kernels import *\n"
        return run(python, "-c", opening + textwrap.dedent(text), env=env, **options)

    return run_script


@pytest.mark.parametrize(
    "device",
    [
        "sm_90",
        *(pytest.param(device, marks=pytest.mark.long) for device in ("sm_80", "sm_100")),
    ],
)
def test_tritons_launcher_runs_kilns_kernels_and_its_own_refused_one(run, base, python, device):
    command = [python, PROGRAMS / "triton_launches.py"]
    done = run("kiln", "exec", "--strict", "--", *command, env=base | on_gpu(device))
    assert (done.stdout, done.stderr) == ("right\n", "")
    assert fallbacks(run) == {"unsupported": 1} | ({"input": 1} if device != "sm_80" else {})
    assert re.search(r" 1  .*norm4d.* \(latest: refused\)", run("kiln", "stats").stdout)


def test_two_folders_share_an_entry_and_keep_their_own_lines(run, plugged_in, script, scratch):
    """They even share Triton's cache, whose own keys leave the folder out."""
    for user, other in ("ann", "bartholomew"), ("bartholomew", "ann"):
        (scratch / user).mkdir()
        shutil.copy(PROGRAMS / "triton_kernels.py", scratch / user)
        text = f"""
            kernel = build(softmax)
            assert is_kilns(kernel)
            assert '"{scratch / user}/triton_kernels.py"' in kernel.asm["ptx"]
            assert b"{scratch / user}" in kernel.asm["cubin"]
            assert b"{scratch / other}" not in kernel.asm["cubin"] + kernel.asm["ptx"].encode()
        """
        script(text, plugged_in, cwd=scratch / user)
    assert (stats(run)["misses"], stats(run)["hits"]) == (1, 1)
    without = plugged_in | {"KILN_TRITON_COMPILER": "0"}
    script("assert not is_kilns(build(softmax))", without, cwd=scratch / "ann")


@pytest.mark.long
def test_options_are_honoured_or_left_to_triton(run, plugged_in, script):
    text = """
        # The assembler fuses only what names no rounding.
        assert "mul.rn." not in build(enable_fp_fusion=True).asm["ptx"]
        assert "mul.rn." in build(enable_fp_fusion=False).asm["ptx"]
        assert ".maxnreg 40" in build(maxnreg=40).asm["ptx"]
        assert not is_kilns(build(thread_numbers))
        clustered = build(arch=90, num_ctas=2)
        assert not is_kilns(clustered) and clustered.metadata.num_ctas == 2
        assert "num_ctas" in clustered.metadata.kiln_fallback
        assert "ptx_version" in build(ptx_version=84).metadata.kiln_fallback
        for _ in range(2):
            assert not is_kilns(build(refused))
    """
    script(text, plugged_in)
    assert fallbacks(run) == {"option": 1, "resources": 1, "unsupported": 3}
    assert stats(run)["errors"] == 2, "a refusal was not remembered"


@pytest.mark.long
def test_a_dependent_launch_waits_before_it_loads(plugged_in, script):
    text = """
        kernel = build(dependent, arch=90, launch_pdl=True)
        assert is_kilns(kernel) and kernel.metadata.launch_pdl
        assert kernel.asm["ptx"].index("griddepcontrol.wait") < kernel.asm["ptx"].index("ld.global")
    """
    script(text, plugged_in)


@pytest.mark.long
def test_files_of_ir_and_tritons_own_settings(run, plugged_in, script, scratch):
    text = """
        import os, pathlib
        from triton import knobs
        target = GPUTarget("cuda", 80, 32)
        pathlib.Path("k.ttir").write_text(build().asm["ttir"])
        assert is_kilns(triton.compile("k.ttir", target))
        pathlib.Path("k.ttgir").write_text(build(refused).asm["ttgir"])
        assert not is_kilns(triton.compile("k.ttgir", target))

        knobs.compilation.dump_ir, knobs.cache.dump_dir = True, "dumped"
        ptx = build(block=32).asm["ptx"]
        assert [file.read_text() for file in pathlib.Path("dumped").glob("*/*.ptx")] == [ptx]
        heard = []
        knobs.compilation.listener = lambda cache_hit, **rest: heard.append(cache_hit)
        assert "assertfail" in build(debug=True).asm["ptx"]
        assert "assertfail" not in build().asm["ptx"]
        assert heard == [False, True]
        os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
        assert is_kilns(build()) and ".loc" not in build().asm["ptx"]
    """
    script(text, plugged_in, cwd=scratch)
    assert fallbacks(run) == {"unsupported": 1, "input": 1}


@pytest.mark.long
def test_a_kernel_with_a_mistake_raises_tritons_error(run, plugged_in, script):
    text = """
        try:
            build(block=100)
        except triton.CompilationError as error:
            print(error, error.__cause__)
        assert is_kilns(build())
    """
    assert "power of 2" in script(text, plugged_in).stdout
    assert fallbacks(run) == {}


@pytest.mark.long
def test_what_does_not_fit_is_left_to_triton(run, plugged_in, script):
    """Its kernel then raises OutOfResources as it is loaded, which tuners rely on."""
    text = """
        crowded = build(matmul, block=64, arch=90, maxnreg=32, num_stages=1, num_warps=1)
        assert ".maxnreg 32" in crowded.asm["ptx"]
        whole = build(softmax, block=16384, num_warps=1, launch_cooperative_grid=True)
        assert whole.metadata.num_warps == 1
    """
    script(text, plugged_in)
    assert fallbacks(run).keys() == {"resources"}


@pytest.mark.long
def test_one_cache_keeps_compilers_and_builds_apart(run, shims, plugged_in, script, python):
    text = """
        from triton.runtime.autotuner import triton_key
        kernel = build()
        print(is_kilns(kernel), kernel.hash, triton_key()[-64:])
    """
    plain = shims("--python", python, env=plugged_in)
    environments = [plugged_in, plain, plugged_in | {"KILN_DISABLE": "redux"}, plugged_in]
    kilns, tritons, other_builds, again = (script(text, env).stdout.split() for env in environments)
    assert [kilns[0], tritons[0], other_builds[0]] == ["True", "False", "True"]
    for column in 1, 2:
        assert len({kilns[column], tritons[column], other_builds[column]}) == 3
    assert again == kilns and stats(run)["hits"] == 0


@pytest.mark.long
def test_enable_works_after_triton_is_imported_in_threads_and_in_children(run, base, script):
    text = """
        import os, subprocess, sys
        from concurrent.futures import ThreadPoolExecutor
        import kiln
        kiln.enable()
        with ThreadPoolExecutor(3) as pool:
            assert all(pool.map(lambda block: is_kilns(build(block=block)), [32, 64, 128]))
        if os.fork() == 0:
            os._exit(0 if is_kilns(build(block=256)) else 1)
        assert is_kilns(build(block=512)) and os.wait()[1] == 0
        child = "from triton_kernels import *; assert is_kilns(build(block=1024))"
        subprocess.run([sys.executable, "-c", child], check=True)
    """
    script(text, base)
    assert stats(run)["misses"] == 6


@pytest.mark.long
def test_triton_goes_on_without_a_server_unless_strict(run, plugged_in, script, scratch):
    text = """
        import os
        assert not is_kilns(build()) and not is_kilns(build())
        os.environ["KILN_STRICT"] = "1"
        build()
    """
    done = script(text, plugged_in | {"KILN_SERVER": f"unix:{scratch}/absent"}, status=1)
    assert done.stderr.count("; Triton compiles alone\n") == 1
    assert done.stderr.splitlines()[-1].startswith("RuntimeError: Kiln: ")


@pytest.mark.long
def test_a_server_or_a_child_that_stops_is_started_again(run, plugged_in, script):
    text = """
        import os, pathlib, signal, subprocess
        assert is_kilns(build(block=32))
        subprocess.run(["kiln", "stop"], check=True)
        assert is_kilns(build(block=64))
        (child,) = pathlib.Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()
        os.kill(int(child), signal.SIGKILL)
        os.waitid(os.P_PID, int(child), os.WEXITED | os.WNOWAIT)
        assert is_kilns(build(block=128))
    """
    script(text, plugged_in)


@pytest.mark.long
@pytest.mark.parametrize("pattern", ["wgmma", "entry"])
def test_the_self_test_guards_it(run, base, python, pattern):
    """A technique that fails on the chip is done without. If every kernel fails, Kiln is."""
    env = base | on_gpu("sm_90", kernel_fault=f"{pattern}=wrong") | {"KILN_SELF_TEST": ""}
    text = (
        "from triton_kernels import *; kernel = build(matmul, arch=90);"
        "print(is_kilns(kernel), 'wgmma' in kernel.asm['ptx'])"
    )
    done = run("kiln", "exec", "--", python, "-c", text, env=env, timeout=900)
    assert "RuntimeWarning: Kiln: " in done.stderr and "self-test" in done.stderr
    assert done.stdout == ("True False\n" if pattern == "wgmma" else "False True\n")
    assert fallbacks(run) == ({} if pattern == "wgmma" else {"self_test": 1})


@pytest.fixture
def inductor(run, base, scratch):
    """Gives whether Kiln made the kernel that ran, and whether Inductor's cache had the graph."""

    def run_inductor(user, way, **variables):
        command = [peer_python("tilegym"), PROGRAMS / "inductor_program.py", way]
        command = [BIN / "kiln", "exec", "--", *command] if way == "exec" else command
        env = base | on_gpu("sm_90") | variables
        env["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / f"torchinductor_{user}")
        del env["TRITON_CACHE_DIR"]
        report = json.loads(run(*command, env=env, cwd=scratch, timeout=900).stdout)
        assert not report["compiled_here"], "the workers did not compile it"
        return report["kiln"], report["graph_was_cached"]

    return run_inductor


@pytest.mark.long
def test_two_users_of_inductor_share_an_entry(run, inductor):
    assert inductor("ann", "exec") == inductor("bob", "enable") == (True, False)
    assert (stats(run)["misses"], stats(run)["hits"]) == (1, 1)


@pytest.mark.long
def test_inductors_cache_keeps_the_compilers_apart(inductor):
    assert inductor("ann", "exec") == (True, False)
    assert inductor("ann", "alone") == (False, False)
    assert inductor("ann", "exec") == (True, True)


@pytest.mark.long
def test_a_cached_graph_does_not_keep_a_kernel_that_fell_back(inductor):
    assert inductor("ann", "exec", DISABLE_PTXAS_OPT="1") == (False, False)
    assert inductor("ann", "exec") == (True, True)


@pytest.mark.parametrize("release", ["3.5.1", "3.10.0+git", "3.9.0+fork"])
def test_an_untested_release_is_left_alone_and_says_so(run, scratch, release):
    (scratch / "triton.py").write_text(f"__version__ = '{release}'\ncompile = print\n")
    text = "import triton; assert triton.compile is print"
    done = run("kiln", "exec", "--", PYTHON, "-c", text, cwd=scratch)
    assert re.search(f"Kiln: .*{re.escape(release)}.*; Triton compiles alone", done.stderr)
    assert fallbacks(run) == {"version": 1}


@pytest.mark.parametrize(
    ("flags", "variable"), [(["--no-triton-compiler"], "1"), ([], "0")], ids=["flag", "variable"]
)
def test_exec_can_leave_triton_its_compiler(run, scratch, flags, variable):
    (scratch / "triton.py").write_text("__version__ = '3.9.0'\ncompile = print\n")
    text = "import sys, triton; assert 'kiln_triton' not in sys.modules"
    env = {"KILN_TRITON_COMPILER": variable}
    run("kiln", "exec", *flags, "--", PYTHON, "-c", text, cwd=scratch, env=env)
