"""TLS, certificates and tokens, for the command and for the Python package alike."""

import json

import kiln
import pytest
from support import free_port, sample_ptx

TOKEN = "compile-token-0123456789"
READ_TOKEN = "reading-token-0123456789"


@pytest.fixture
def start_farm(start_server, certificates, scratch):
    def start(*flags):
        (scratch / "tokens").write_text(f"ci read,compile {TOKEN}\nviewer read {READ_TOKEN}\n")
        (scratch / "tokens").chmod(0o600)
        port = free_port()
        server = start_server(
            *["--listen", f"tls:127.0.0.1:{port}", "--token-file", scratch / "tokens"],
            *["--tls-cert", certificates / "server.crt", "--tls-key", certificates / "server.key"],
            *flags,
        )
        env = {"KILN_SERVER": f"tls:localhost:{port}", "KILN_TOKEN": TOKEN}
        return server, env | {"KILN_CA_FILE": str(certificates / "ca.crt")}

    return start


@pytest.fixture(params=["command", "python"])
def attempt(request, run, monkeypatch):
    """`attempt(env, source)` gives (the output, None) or (None, the error's message)."""

    def with_command(env, source=None):
        done = run("kiln", "compile", "-", input=source or sample_ptx(), env=env, status=None)
        assert done.returncode in (0, 3) and "locally" not in done.stderr
        return (None, done.stderr) if done.returncode else (done.stdout, None)

    def with_python(env, source=None):
        with monkeypatch.context() as patch:
            for name, value in (run.env | env).items():
                patch.setenv(name, value)
            with kiln.Client() as client:
                try:
                    return client.compile(source or sample_ptx()).output.decode(), None
                except kiln.KilnError as error:
                    return None, str(error)

    return with_command if request.param == "command" else with_python


def test_a_large_source_crosses_tls(attempt, start_farm):
    server, env = start_farm()
    source = sample_ptx() + "// padding\n" * 300_000
    assert attempt(env, source) == (source, None)
    assert server.call("stats")["misses"] == 1


@pytest.mark.parametrize(
    "text", ["{}", "\ufeff{}\r\n", "# For CI\n\n  {}  # until May\n", '"{}"\n', "'{}' # ci"]
)
def test_a_token_file_takes_comments_and_quotes(attempt, start_farm, scratch, text):
    (scratch / "token").write_bytes(text.format(TOKEN).encode())
    env = start_farm()[1] | {"KILN_TOKEN": "", "KILN_TOKEN_FILE": "~/token", "HOME": str(scratch)}
    assert attempt(env) == (sample_ptx(), None)


def test_mistrust_is_refused_and_no_secret_shows(attempt, start_farm, certificates):
    server, env = start_farm()
    by_number = env["KILN_SERVER"].replace("localhost", "127.0.0.1")
    for change, cause in [
        ({"KILN_CA_FILE": str(certificates / "other-ca.crt")}, "certificate"),
        ({"KILN_CA_FILE": ""}, "certificate"),
        ({"KILN_CA_FILE": str(certificates / "missing.crt")}, "No such file"),
        ({"KILN_SERVER": by_number}, "mismatch"),
        ({"KILN_TOKEN": "wrong-token-0123456789"}, "token"),
        ({"KILN_TOKEN": ""}, "token"),
        ({"KILN_TOKEN": READ_TOKEN}, "role"),
    ]:
        output, error = attempt(env | change)
        assert output is None and cause in error, change
        assert "0123456789" not in error + server.log
    assert server.call("stats")["compiles"] == 0


def test_a_host_name_must_be_the_certificates(attempt, start_farm, certificates):
    other = ["--tls-cert", certificates / "client.crt", "--tls-key", certificates / "client.key"]
    _, env = start_farm(*other)
    assert "mismatch" in attempt(env)[1]


def test_client_certificates(attempt, start_farm, certificates):
    _, env = start_farm("--tls-client-ca", certificates / "ca.crt")

    def presenting(name):
        files = {"KILN_CLIENT_CERT": f"{name}.crt", "KILN_CLIENT_KEY": f"{name}.key"}
        return env | {variable: str(certificates / file) for variable, file in files.items()}

    assert attempt(presenting("client")) == (sample_ptx(), None)
    for refused in env, presenting("other-ca"):
        assert attempt(refused | {"KILN_STRICT": "1"})[0] is None


@pytest.mark.filterwarnings("ignore::kiln.FallbackWarning")
def test_a_token_file_and_failover_to_a_tls_server(attempt, start_farm, scratch):
    server, env = start_farm()
    (scratch / "token").write_text(TOKEN + "\n")
    servers = f"unix:{scratch}/absent,{env['KILN_SERVER']}"
    env |= {"KILN_TOKEN": "", "KILN_TOKEN_FILE": str(scratch / "token"), "KILN_SERVER": servers}
    assert attempt(env) == (sample_ptx(), None)
    assert server.call("stats")["misses"] == 1


def test_stopping_needs_the_admin_role(run, start_farm):
    _, env = start_farm()
    assert "admin" in run("kiln", "stop", env=env, status=3).stderr
    assert json.loads(run("kiln", "stats", "--json", env=env).stdout)["hits"] == 0
