"""One entry for Triton IR serves every folder, and each caller gets its own paths back."""

import re
import subprocess

import pytest
from support import RpcError, peer
from support.triton_ir import KERNEL, files_in, request


def check_paths(reply, folder):
    assert files_in(reply["ptx"]) == {f"{folder}/model.py", f"{folder}/lib/helpers.py"}
    assert f"{folder}/lib\0".encode() in reply["output"]
    assert "kiln-file" not in repr(reply)


def test_every_folder_hits_and_sees_only_itself(rpc):
    folders = [
        "/home/ann",
        "/tmp/torchinductor_bob/ab",
        '/a b/"c"\\d\n',
        "/données/模型",
        "/" * 200,
    ]
    replies = [rpc.call("compile", **request(folder)) for folder in folders * 2]
    assert [reply["cached"] for reply in replies] == ["miss"] + ["hit"] * 9
    for reply, folder in zip(replies, folders * 2):
        check_paths(reply, folder)
    assert not any("/home/ann" in repr(reply) for reply in replies[1:5])
    assert "/home/ann" not in repr(rpc.call("show", key=replies[0]["key"]))


def test_callers_that_join_one_job_get_their_own_paths(rpc):
    folders = [f"/home/user{number % 4}" for number in range(8)]
    waiting = [rpc.send("compile", **request(folder)) for folder in folders]
    for request_id, folder in zip(waiting, folders):
        check_paths(rpc.wait(request_id), folder)
    assert rpc.call("stats")["compiles"] == 1


def test_paths_are_the_callers_after_a_restart_and_at_any_length(server):
    server.call("compile", **request("/home/ann"))
    server.stop()
    server.start()
    for length in 10, 232, 233, 234, 3000:
        folder = "/" + "x" * length
        reply = server.call("compile", **request(folder))
        check_paths(reply, folder)
        assert length > 10 or reply["cached"] == "hit"


@pytest.mark.parametrize("arch", ["sm_80", "sm_100"])
def test_nvidias_disassembler_reads_the_callers_lines(connection, scratch, arch):
    (tool,) = peer("triton").glob("lib/*/site-packages/triton/backends/nvidia/bin/nvdisasm")
    connection.call("compile", **request("/home/ann", arch=arch))
    reply = connection.call("compile", **request("/srv/bob", arch=arch))
    check_paths(reply, "/srv/bob")
    (scratch / "k.cubin").write_bytes(reply["output"])
    listing = subprocess.check_output([tool, "-c", "-g", scratch / "k.cubin"], text=True)
    assert 'File "/srv/bob/model.py", line 4' in listing
    assert 'File "/srv/bob/lib/helpers.py", line 9' in listing


def test_other_lines_are_another_entry(rpc):
    moved = request("/home/bob", emit="ptx")
    moved["source"] = moved["source"].replace(":9:4", ":19:4")
    rpc.call("compile", **request("/home/ann", emit="ptx"))
    reply = rpc.call("compile", **moved)
    assert reply["cached"] == "miss" and re.search(rb"\.loc \d+ 19 ", reply["output"])


def test_a_report_names_the_callers_files(rpc):
    for folder in "/home/ann", "/home/bob":
        reply = rpc.call("compile", **request(folder, emit="ptx", remarks=True))
        assert f"{folder}/model.py" in files_in(reply["output"])
    assert "/home/ann" not in repr(reply)


def test_tritons_options_are_keyed_and_checked(connection):
    settings = [{}, {"num_warps": 2}, {"num_stages": 5}, {"maxnreg": 40}]
    settings += [{"enable_fp_fusion": False}, {"enable_reflect_ftz": False}]
    settings += [{"plain_descriptors": True}, {"num_ctas": 2}]
    settings += [{"rounding_flag": False}, {"scratch_parameters": True}]
    replies = [connection.call("compile", source=KERNEL, triton=each) for each in settings]
    assert len({reply["key"] for reply in replies}) == len(settings)
    assert [len(reply["kernels"][0]["params"]) for reply in replies[-2:]] == [1, 3]
    for wrong in {"num_warps": 3}, {"num_stages": 0}, {"maxnreg": True}, {"num_ctas": 32}, {"x": 1}:
        with pytest.raises(RpcError, match="bad_request: `triton` takes"):
            connection.call("compile", source=KERNEL, triton=wrong)


def test_the_command_line_passes_tritons_options(run, shared_server, scratch):
    (scratch / "k.ttir").write_text(KERNEL)
    flags = ["--num-warps", 2, "--maxnreg", 40, "--scratch-parameters", "-o", "-"]
    ptx = run("kiln", "compile", scratch / "k.ttir", *flags, server=shared_server).stdout
    assert ".reqntid 64" in ptx and ".maxnreg 40" in ptx and ptx.count(".param .") == 3


def test_fallbacks_are_counted_by_reason_and_the_commonest_causes_are_listed(server):
    with server.connect() as client:
        client.call("triton_fallback", reason="option", cause="often", kernel="first", count=2)
        for number in range(100):
            client.call("triton_fallback", reason="unsupported", cause=f"rare {number}" * 100)
        client.call("triton_fallback", reason="option", cause="often", kernel="second")
        for wrong in {"reason": "other"}, {"reason": "option", "count": 0}:
            with pytest.raises(RpcError, match="bad_request"):
                client.call("triton_fallback", **wrong)
    causes = server.call("stats")["triton_fallback_causes"]
    assert causes[0] == {"reason": "option", "cause": "often", "count": 3, "kernel": "second"}
    assert len(causes) == 32 and causes[1]["cause"].startswith("rare 99")
    server.stop()
    counts = server.start().call("stats")["triton_fallbacks"]
    assert (counts["option"], counts["unsupported"], counts["version"]) == (3, 100, 0)
