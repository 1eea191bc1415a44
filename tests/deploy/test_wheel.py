"""Installs the whole product with pip into a fresh environment, and uses it away from the checkout.

A build takes most of a minute, so each way to install is one test of several steps.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import BIN, DEPS, ROOT, SUITE, free_port, peer
from support.toolchains import fake_ptxas

PROGRAMS = Path(__file__).parent / "programs"
SHELL = Path("/bin/sh")
BUILD_SECONDS = 900
GLIBC = re.compile(r"lib[cm]\.so\.6|ld-linux.*")
HIDDEN = ("libssl", "libcrypto", "libuv", "libsqlite", "libzstd", "libinih", "libmsgpack")


class Environment:
    """A virtual environment that has cuTile and NVIDIA's tileiras, as a user's would."""

    def __init__(self, run, folder):
        self.run, self.folder = run, folder
        self.root = folder / "my [venv]"
        run(Path(sys.executable), "-m", "venv", "--without-pip", self.root)
        (self.packages,) = (self.root / "lib").glob("python3*/site-packages")
        self.install("cuda-tile[tileiras]", "numpy", "msgpack")

    def install(self, *requirements):
        pip = [peer("packaging") / "bin/pip", "--python", self.root / "bin/python", "install"]
        offline = ["--no-index", "--find-links", peer("wheelhouse")]
        self.run(*pip, "-q", "--no-compile", *offline, *requirements, timeout=BUILD_SECONDS)

    def versions(self):
        return {path.name for path in self.packages.glob("*.dist-info")}

    def call(self, program, *arguments, env=None, **options):
        """Nothing of the checkout's, and no CUDA toolkit, is within reach."""
        alone = {
            "PATH": str(self.root / "bin"),
            "PYTHONPATH": "",
            "CUDA_HOME": str(self.folder / "no-toolkit"),
            "CUDA_TILE_CACHE_DIR": "off",
            "KILN_STRICT": "1",
        }
        path = self.root / "bin" / program
        return self.run(path, *arguments, env=alone | (env or {}), cwd=self.folder, **options)

    def compile(self, *flags):
        source = shutil.copy(SUITE / "13.3/vadd.tilebc", self.folder)
        command = ["compile", source, "--emit=cubin", "-o", "vadd.cubin", "--json", *flags]
        return json.loads(self.call("kiln", *command).stdout)


@pytest.fixture
def environment(run, scratch):
    return Environment(run, scratch)


def install_beside_cutile(environment, requirement):
    before = environment.versions()
    environment.install(requirement)
    (added,) = environment.versions() ^ before
    version = re.fullmatch(r"kiln_gpu-(.*)\.dist-info", added)[1]
    assert environment.call("kiln", "--version").stdout == f"kiln {version}\n"
    assert "usage" in environment.call("kilnd", "--help").stdout
    assert "usage" in environment.call("ptxsim", "--help").stdout


def compile_with_cutile(environment):
    program = shutil.copy(PROGRAMS / "compile_kernel.py", environment.folder)
    cubin = environment.folder / "add.cubin"
    environment.call("kiln", "exec", "--", "python", program)
    (key,) = re.findall(r"^(\w+) .*add_one", environment.call("kiln", "ls").stdout, re.M)
    environment.call("kiln", "get", key, "-o", "kilns.cubin")
    kilns = (environment.folder / "kilns.cubin").read_bytes()
    assert cubin.read_bytes() == kilns and kilns.startswith(b"\x7fELF")
    environment.call("python", program)
    assert cubin.read_bytes() != kilns
    environment.call("python", program, "enable")
    assert cubin.read_bytes() == kilns


def compile_with_triton(environment):
    (packages,) = peer("triton").glob("lib/*/site-packages")
    folders = [packages, ROOT / "tests/client/programs"]
    env = {"PYTHONPATH": ":".join(map(str, folders)), "TRITON_CACHE_DIR": "triton-cache"}
    script = "import kiln; kiln.enable(); from triton_kernels import *; assert is_kilns(build())"
    environment.call("python", "-c", script, env=env)


def debug_on_the_cpu(environment):
    program = shutil.copy(PROGRAMS / "run_kernels.py", environment.folder)
    message, line = environment.call("python", program).stdout.splitlines()
    assert "data race" in message and line == "ct.store(out, (0,), tile)"


def use_the_library(environment):
    source = ROOT / "tests/deploy/consumer/consumer.c"
    library = environment.packages / "kiln/lib"
    flags = [f"-I{library.parent}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lkiln"]
    consumer = environment.folder / "consumer"
    environment.run(Path(shutil.which("cc")), source, *flags, "-o", consumer)
    with open(SUITE / "13.3/vadd.tilebc", "rb") as bytecode:
        assert environment.call(consumer, stdin=bytecode).stdout == "miss vadd\n"
    assert len(list(Path(environment.run.env["XDG_RUNTIME_DIR"]).rglob("*.sock"))) == 1


def choose_the_newest_assembler(environment):
    nvidias = environment.call(next(environment.packages.glob("nvidia/*/bin/ptxas")), "--version")
    release = re.search(r"release ([\d.]+)", nvidias.stdout)[1]
    # The wheel holds none of NVIDIA's code.
    environment.call("kiln", "compile", SUITE / "13.3/vadd.tilebc", "--emit=cubin", "-o", "x",
                     "--assembler=library", status=3)  # fmt: skip
    tools = environment.packages / "triton/backends/nvidia/bin"
    # Each is installed while a server is running.
    for tritons, wanted in ("12.9", release), ("13.99", "13.99"):
        tools.mkdir(parents=True)
        fake_ptxas(tools, release=tritons, name="ptxas-blackwell")
        assert environment.compile()["assembler"] == f"ptxas {wanted}"
        socket = Path(environment.call("kiln", "start").stdout.strip().removeprefix("unix:"))
        started = socket.stat().st_mtime_ns
        environment.compile()
        assert socket.stat().st_mtime_ns == started, "the server was replaced again"
        shutil.rmtree(environment.packages / "triton")
    assert environment.compile()["assembler"] == f"ptxas {release}"
    environment.call("kiln", "stop")


def do_the_main_jobs(environment):
    compile_with_cutile(environment)
    compile_with_triton(environment)
    debug_on_the_cpu(environment)
    use_the_library(environment)
    # Another install's server would not know this environment's assemblers.
    assert environment.run("kiln", "start").stdout != environment.call("kiln", "start").stdout
    choose_the_newest_assembler(environment)


def libraries_of(program):
    listing = subprocess.check_output(["ldd", program], text=True)
    return [Path(path).resolve() for path in re.findall(r"=> (.*) \(0x", listing)]


def check_what_is_bundled(environment):
    package = environment.packages / "kiln"
    for program in [*package.glob("bin/*"), *package.glob("lib/*.so*")]:
        outside = [path for path in libraries_of(program) if environment.root not in path.parents]
        assert all(GLIBC.fullmatch(path.name) for path in outside), (program, outside)
    (licences,) = environment.packages.glob("kiln_gpu-*.dist-info/licenses")
    assert "Apache License" in (licences / "LICENSE").read_text()
    for library in "libuv", "libssl", "libsqlite", "libmicrohttpd":
        (notice,) = licences.glob(f"bundled/{library}*.txt")
        assert "source package" in notice.read_text()


def compile_over_tls_without_the_systems_libraries(environment):
    """`kiln` loads OpenSSL only when it needs it, which ldd cannot show."""
    unshare = [Path(shutil.which("unshare")), "--map-root-user", "--mount"]
    if environment.run(*unshare, "true", status=None).returncode:
        pytest.skip("all passed but the last step, which needs a mount namespace to hide libraries")
    hidden = [path for path in libraries_of(BIN / "kilnd") if path.name.startswith(HIDDEN)]
    hide = "".join(f"/bin/mount --bind /dev/null {path} && " for path in hidden)
    certify = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key -out cert"
    environment.run(SHELL, "-c", certify, cwd=environment.folder)
    address = f"tls:localhost:{free_port()}"
    script = f"""{hide} true || exit
        kilnd --listen {address} --tls-cert cert --tls-key key --metrics 127.0.0.1:{free_port()} &
        trap "kill $!; wait" EXIT
        export KILN_SERVER={address} KILN_CA_FILE=cert
        until kiln stats >/dev/null 2>&1; do
            [ $((tries += 1)) -lt 300 ] || break
            /bin/sleep 0.1
        done
        kiln compile vadd.tilebc --arch sm_120 --emit cubin -o tls.cubin"""
    environment.call(*unshare, SHELL, "-c", script)
    assert (environment.folder / "tls.cubin").read_bytes().startswith(b"\x7fELF")


@pytest.mark.long
def test_the_manylinux_wheel(run, scratch, environment):
    options = {"env": {"KILN_DEPS": str(DEPS)}, "timeout": BUILD_SECONDS}
    wheel = Path(run(ROOT / "deploy/wheel/build", scratch / "dist", **options).stdout.strip())
    assert "-py3-none-manylinux_" in wheel.name
    install_beside_cutile(environment, wheel)
    check_what_is_bundled(environment)
    do_the_main_jobs(environment)
    compile_over_tls_without_the_systems_libraries(environment)


@pytest.mark.long
def test_a_git_url(run, scratch, environment):
    """The repository is made here, so that it has the changes that are not yet committed."""
    repository = scratch / "repository"
    script = """git ls-files -z --cached --others --exclude-standard |
            tar --null --ignore-failed-read -c -T - | tar -x -C "$0"
        cd "$0" && git init -q && git add . &&
            git -c user.name=t -c user.email=t@t commit -qm all"""
    repository.mkdir()
    run(SHELL, "-c", script, repository, cwd=ROOT)
    install_beside_cutile(environment, f"git+file://{repository}")
    shutil.rmtree(repository)
    do_the_main_jobs(environment)


def test_a_machine_without_the_libraries_is_told_what_to_install(run, scratch):
    pip = [peer("packaging") / "bin/pip", "wheel", "--no-deps", "--no-build-isolation", ROOT]
    done = run(*pip, env={"PKG_CONFIG_LIBDIR": str(scratch)}, cwd=scratch, status=1)
    missing = re.search(r"deploy/setup.sh:\s+(lib.*)", done.stderr)[1].split()
    advice = done.stderr.partition("sudo apt install")[2]
    assert len(missing) == 6 and all(package in advice for package in missing)


def test_the_wheel_has_all_that_the_client_has():
    tomllib = pytest.importorskip("tomllib", reason="it needs Python 3.11")
    whole, client = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "client/python")
    )
    assert set(client["dependencies"]) <= set(whole["dependencies"])
    for key in "requires-python", "entry-points", "optional-dependencies":
        assert whole.get(key) == client.get(key)
