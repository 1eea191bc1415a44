"""TLS, tokens, roles and the limits on strangers."""

import shutil
import signal
import socket
import ssl
import subprocess

import pytest
from serving import fails_with, frame, is_closed, listening, padded_ptx
from support import RpcClient, RpcError, sample_ptx, wait_until

TOKENS = {
    "reader": ("read", "reader-0123456789abcdef"),
    "builder": ("read,compile", "builder-0123456789abcdef"),
    "operator": ("admin", "operator-0123456789abcdef"),
}


def secret(name):
    return TOKENS[name][1]


def write_tokens(path, tokens):
    path.write_text("".join(f"{name} {roles} {token}\n" for name, (roles, token) in tokens.items()))


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Two authorities, `good` and `other`, each with a `-server` and a `-client` certificate."""
    folder = tmp_path_factory.mktemp("certificates")

    def issue(name, *more):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(
            [*command.split(), *files, *more], cwd=folder, check=True, capture_output=True
        )

    for authority in "good", "other":
        issue(authority, "-addext", "keyUsage=keyCertSign")
        signed = ["-CA", f"{authority}.pem", "-CAkey", f"{authority}.key"]
        issue(f"{authority}-server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
        issue(f"{authority}-client", *signed)
    return folder


class Secured:
    """A server with a TLS and a plain TCP listener, whose credentials the test may replace."""

    def __init__(self, start_server, certificates, folder, *flags, tokens=True):
        self.certificates, self.folder = certificates, folder
        self.use_certificate("good")
        write_tokens(folder / "tokens", TOKENS)
        self.server = start_server(
            *("--listen", "tls:127.0.0.1:0", "--listen", "tcp:127.0.0.1:0", "--log-level", "debug"),
            *("--tls-cert", folder / "server.pem", "--tls-key", folder / "server.key"),
            *(("--token-file", folder / "tokens") if tokens else ()),
            *flags,
        )
        self.address = listening(self.server, "tls")

    def use_certificate(self, authority):
        for suffix in "pem", "key":
            source = self.certificates / f"{authority}-server.{suffix}"
            shutil.copy(source, self.folder / f"server.{suffix}")

    def context(self, trusted="good", certificate=None):
        context = ssl.create_default_context(cafile=self.certificates / f"{trusted}.pem")
        if certificate:
            base = self.certificates / certificate
            context.load_cert_chain(f"{base}.pem", f"{base}.key")
        return context

    def connect(self, token=None, **tls):
        client = RpcClient(self.address, tls=self.context(**tls))
        if token:
            client.call("hello", token=secret(token))
        return client

    def reload(self, outcome):
        before = self.server.log.count(outcome)
        self.server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.server.log.count(outcome) > before, "the reload")


@pytest.fixture
def secure(start_server, certificates, scratch):
    return lambda *flags, **options: Secured(start_server, certificates, scratch, *flags, **options)


def test_pipelined_requests_of_any_size_cross_tls(secure):
    sources = [padded_ptx(size) for size in (300, 16_000, 40_000, 700_000)] * 3
    with secure().connect() as client:
        client.socket.sendall(
            frame(100, "hello", token=secret("builder"))
            + b"".join(frame(n, "compile", source=source) for n, source in enumerate(sources))
        )
        assert [client.wait(n)["output"] for n in range(len(sources))] == sources
        assert client.wait(100)["roles"] == ["read", "compile"]


def test_a_wrong_authority_or_host_name_is_refused(secure):
    secured = secure()
    with pytest.raises(ssl.SSLCertVerificationError, match="issuer"):
        secured.connect(trusted="other")
    port = int(secured.address.rpartition(":")[2])
    with (
        socket.create_connection(("127.0.0.1", port)) as stream,
        pytest.raises(ssl.SSLCertVerificationError, match="mismatch"),
    ):
        secured.context().wrap_socket(stream, server_hostname="elsewhere.invalid")
    with RpcClient(secured.address) as plain, fails_with("bad_request", "tls:"):
        plain.call("hello")
    with secured.connect("reader") as client:
        assert client.call("stats")["compiles"] == 0


def test_tokens_grant_only_their_roles_and_never_reach_the_log(secure):
    secured = secure()
    with secured.connect() as client:
        assert "pid" not in client.call("hello")
        with fails_with("unauthenticated", "needs a token"):
            client.call("stats")
        with fails_with("unauthenticated", "does not know"):
            client.call("hello", token=secret("builder")[:-1])
        with pytest.raises(OSError):
            client.call("hello", token=secret("builder"))
    with secured.connect("builder") as client:
        for cached in "miss", "hit", "hit":
            assert client.call("compile", source=sample_ptx())["cached"] == cached
        with secured.connect("reader") as reader, fails_with("forbidden", "compile role"):
            reader.call("compile", source=sample_ptx())
        with fails_with("forbidden", "admin role"):
            client.call("stop")
        with fails_with("bad_request"):
            client.call("stats", token=secret("builder"))
    with secured.connect("operator") as client:
        client.call("stop")
    assert secured.server.process.wait(60) == 0
    assert "token=builder" in secured.server.log
    assert "0123456789" not in secured.server.log


def test_with_a_token_file_loopback_tcp_needs_a_token_too(secure):
    secured = secure()
    for _ in range(3):  # A repeated hit takes a shorter path.
        assert secured.server.call("compile", source=sample_ptx())["output"]
    with RpcClient(listening(secured.server, "tcp")) as client:
        assert client.call("hello")["roles"] == []
        for method in "stats", "jobs", "ls", "export", "stop":
            with fails_with("unauthenticated", "needs a token"):
                client.call(method)
        with fails_with("unauthenticated", "needs a token"):
            client.call("compile", source=sample_ptx())
        client.call("hello", token=secret("builder"))
        assert client.call("compile", source=sample_ptx())["cached"] == "hit"


def test_with_no_token_file_loopback_tcp_may_read_and_compile(secure):
    with RpcClient(listening(secure(tokens=False).server, "tcp")) as client:
        assert client.call("compile", source=sample_ptx())["cached"] == "miss"
        with fails_with("forbidden", "token"):
            client.call("stop")
        assert client.call("hello", token=secret("operator"))["roles"] == ["read", "compile"]


def test_client_certificates(secure, certificates):
    secured = secure("--tls-client-ca", certificates / "good.pem", tokens=False)
    for certificate in None, "other-client":
        with pytest.raises(ssl.SSLError), secured.connect(certificate=certificate) as client:
            client.call("hello")
    with secured.connect(certificate="good-client") as client:
        assert client.call("compile", source=padded_ptx(50_000))["cached"] == "miss"


def test_sighup_reloads_without_dropping_a_connection(secure):
    secured = secure()
    with secured.connect("builder") as kept, secured.connect("reader") as revoked:
        write_tokens(secured.folder / "tokens", {"late": ("nonsense", "x" * 16)})
        secured.reload("kept the old")
        assert "hits" in revoked.call("stats")

        write_tokens(secured.folder / "tokens", {n: TOKENS[n] for n in ("builder", "operator")})
        secured.use_certificate("other")
        secured.reload("reloaded")
        assert kept.call("compile", source=sample_ptx())["cached"] == "miss"
        with fails_with("unauthenticated", "revoked"):
            revoked.call("stats")
        assert "admin" in revoked.call("hello", token=secret("operator"))["roles"]
    secured.connect("builder", trusted="other").close()
    with pytest.raises(ssl.SSLCertVerificationError):
        secured.connect(trusted="good")


def test_strangers_get_little_memory_and_little_time(secure):
    secured = secure("--auth-timeout", "2s")
    with secured.connect() as client, fails_with("unauthenticated"):
        client.call("compile", source=padded_ptx(5000))
    with (
        RpcClient(secured.address) as silent,
        secured.connect() as chatty,
        secured.connect("reader") as known,
    ):

        def is_cut_off():
            try:
                chatty.call("hello")
            except OSError:
                return True

        wait_until(is_cut_off, "a stranger that keeps talking to be closed")
        assert is_closed(silent)
        assert "hits" in known.call("stats")


def test_silent_connections_cannot_keep_a_client_out(secure):
    secured = secure("--auth-timeout", "1h")
    silent = [RpcClient(secured.address) for _ in range(600)]
    with secured.connect("reader") as client:
        assert client.call("stats")["connections"] <= 514
    assert is_closed(silent[0])
    for connection in silent:
        connection.close()


def test_limits_on_each_client(start_server):
    server = start_server(
        "--listen", "tcp:127.0.0.1:0", "--client-connections", 3, "--client-bytes", "1M"
    )
    address = listening(server, "tcp")
    with RpcClient(address) as first, RpcClient(address) as second, RpcClient(address) as third:
        third.call("hello")
        with RpcClient(address) as surplus:
            assert surplus.receive()[1]["code"] == "busy"
        assert server.call("compile", source=padded_ptx(600_000))["cached"] == "miss"
        first.socket.sendall(frame(1, "compile", source=padded_ptx(700_000))[:-1])
        try:
            second.call("compile", source=padded_ptx(900_000))
        except RpcError as error:
            assert error.code == "busy"
        else:
            assert first.receive()[1]["code"] == "busy"


@pytest.mark.parametrize(
    ("flags", "allowed"),
    [
        ("--listen tcp:0.0.0.0:0", False),
        ("--listen tcp:[::]:0", False),
        ("--listen tcp:0.0.0.0:0 TOKENS", False),
        ("--listen tls:0.0.0.0:0 CERTIFICATE", False),
        ("--listen tls:0.0.0.0:0 CERTIFICATE TOKENS", True),
        ("--listen tls:0.0.0.0:0 CERTIFICATE --tls-client-ca good.pem", True),
        ("--listen tcp:0.0.0.0:0 --allow-insecure-remote", True),
        ("--listen tcp:localhost:0 --listen tcp:[::1]:0", True),
        ("--metrics 0.0.0.0:0 --allow-insecure-remote", False),
        ("--metrics 0.0.0.0:0 --allow-insecure-metrics", True),
    ],
)
def test_listening_beyond_loopback_needs_tls_and_authentication(
    run, scratch, certificates, flags, allowed
):
    write_tokens(scratch / "tokens", TOKENS)
    flags = flags.replace("TOKENS", f"--token-file {scratch}/tokens")
    flags = flags.replace("CERTIFICATE", "--tls-cert good-server.pem --tls-key good-server.key")
    done = run("kilnd", "--check-config", *flags.split(), status=None, cwd=certificates)
    assert (done.returncode, "--allow-insecure" in done.stderr) == (
        (0, False) if allowed else (2, True)
    )


def test_bad_credentials_are_explained_without_quoting_them(run, scratch, certificates):
    for line in "hunter2", "a read hunter2", "a hunter2hunter2hunter2 read", "a b c hunter2":
        (scratch / "tokens").write_text(f"# Tokens\n{line}\n")
        message = run(
            "kilnd", "--check-config", "--token-file", scratch / "tokens", status=2
        ).stderr
        assert "tokens:2: " in message
        assert "hunter2" not in message
    mismatched = ["--tls-cert", "good-server.pem", "--tls-key", "other.key"]
    done = run("kilnd", "--check-config", *mismatched, status=2, cwd=certificates)
    assert "other.key" in done.stderr
