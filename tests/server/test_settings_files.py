"""Configuration and token files, as people write them."""

import os
import pwd

import pytest
from serving import listening
from support import RpcClient

HOME = {"HOME": "/home/ada"}
ACCOUNT = pwd.getpwuid(os.getuid())


@pytest.fixture
def check(run, scratch):
    def check_config(text, status=0):
        (scratch / "kilnd.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        flags = ["--config", scratch / "kilnd.conf", "--check-config"]
        return run("kilnd", *flags, env=HOME, status=status)

    return check_config


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("cache-dir = /fast # the new disk", "cache-dir = /fast"),
        ("cache-dir = /fast\t; the new disk", "cache-dir = /fast"),
        ("cache-dir = /a b/c#1;2=3:4", "cache-dir = /a b/c#1;2=3:4"),
        ("cache-dir = /ada's", "cache-dir = /ada's"),
        ('cache-dir = "/a b" # quoted', "cache-dir = /a b"),
        ('cache-dir = "/a # b"', "cache-dir = '/a # b'"),
        ("cache-dir = '/a$b'", "cache-dir = '/a$b'"),
        ("cache-dir = ~", "cache-dir = /home/ada"),
        ('cache-dir = "~/a b"', "cache-dir = /home/ada/a b"),
        (f"cache-dir = ~{ACCOUNT.pw_name}/a", f"cache-dir = {ACCOUNT.pw_dir}/a"),
        ("cache-dir = /a/~", "cache-dir = /a/~"),
        ("listen = unix:~/socket", "listen = unix:/home/ada/socket"),
        ('toolchain = "/a,b"', "toolchain = '/a,b'"),
        ("\ufeffworkers=3\r\n", "workers = 3"),
        ("[kilnd]\n; note\ndeadline = 1s\n  workers: 3", "workers = 3"),
        ("cache-size = '2 KB'", "cache-size = 2048"),
        ("allow-insecure-remote = Yes", "allow-insecure-remote = true"),
    ],
)
def test_a_setting_means_what_was_meant_and_reads_back(check, text, meaning):
    printed = check(text).stdout
    assert meaning in printed.splitlines()
    assert check(printed).stdout == printed


def test_a_long_line_is_read_whole_or_refused(check):
    path = "/deep" * 200
    done = check(f"cache-dir = {path}", status=None)
    assert f"cache-dir = {path}\n" in done.stdout or ":1: the line is too long" in done.stderr
    assert ":1: the line is too long" in check(f"cache-dir = {path * 9}", status=2).stderr


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("workers 3", "NAME = VALUE"),
        ('cache-dir = "/a', "never closed"),
        ('cache-dir = "/a" b', "only a comment"),
        ("cache-dir = \u201c/a\u201d", "straight quotes"),
        ("cache-dir =\u00a0/a", "no-break space"),
        ("cache-dir = /scratch/$USER", "not expanded"),
        ('cache-dir = "${HOME}/a"', "not expanded"),
        ("cache-dir = ~no-such-user/a", "no home folder"),
        ("token-file = # /etc/kiln/tokens", "it is empty"),
        ('tls-client-ca = ""', "it is empty"),
        ("toolchain = /a, /b", "one line for each"),
        ("cache-dir = /a\rworkers = 3", "carriage return"),
    ],
)
def test_the_first_unclear_line_is_refused(check, line, complaint):
    message = check(f"# Settings\n{line}\nworkers = many\n", status=2).stderr
    assert "kilnd.conf:2: " in message and complaint in message


def test_an_empty_flag_does_not_switch_tokens_off(run):
    assert "it is empty" in run("kilnd", "--token-file", "", "--check-config", status=2).stderr


def test_files_that_are_no_settings_of_one_server_are_refused(check):
    assert "UTF-16" in check("workers = 3\n".encode("utf-16"), status=2).stderr
    assert "[section]" in check("[test]\nworkers = 1\n[live]\nworkers = 8\n", status=2).stderr


def test_a_tilde_works_in_flags_and_variables_too(run, scratch):
    (scratch / "kilnd.conf").write_text("workers = 3\n")
    env = {"HOME": str(scratch), "KILND_TOOLCHAIN": "~/one,~/two"}
    flags = ["--config=~/kilnd.conf", "--cache-dir=~/store", "--check-config"]
    assert set(run("kilnd", *flags, env=env).stdout.splitlines()) >= {
        "workers = 3",
        f"cache-dir = {scratch}/store",
        f"toolchain = {scratch}/two",
    }


def test_tokens_are_read_as_they_were_meant(start_server, scratch):
    lines = {
        "\ufeff# Tokens\r\n; of the team\r\n\r\nplain read {}\r": "0123456789abcdef",
        "commented read {} # until May": "1123456789abcdef",
        "  indented\tread\t{}\t; until May": "2123456789abcdef",
        'quoted "read" "{}"': "3123456789abcdef",
        "'two words' read '{}' # and a comment": "#4123456789 #abcdef",
        "base64 read {}": "5123456789a+c/e==",
        "signs read {}": "6123:456#789;a'b\"c",
        "spaced read, read {}": "7123456789abcdef",
    }
    text = "\n".join(line.format(token) for line, token in lines.items())
    (scratch / "tokens").write_bytes(text.encode())
    server = start_server("--listen", "tcp:127.0.0.1:0", "--token-file", scratch / "tokens")
    with RpcClient(listening(server, "tcp")) as client:
        for token in lines.values():
            assert client.call("hello", token=token)["roles"] == ["read"]
