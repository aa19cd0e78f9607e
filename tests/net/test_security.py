"""Strangers and faulty neighbours, played against our own nodes on loopback."""

import queue
import shutil
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from dsbo import InputError
from dsbo_node.net import frames
from dsbo_node.net.connector import encode_settings
from dsbo_node.net.gen.control_pb2 import StatusReply
from dsbo_node.net.gen.mixing_pb2 import Frame, Hello
from dsbo_node.net.tokens import Tokens
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.real_node_requirements import require_tls
from dsbo_node.run_directory.layout import RunFolder
from launcher.commands import certs
from launcher.provisioning.certificates import CertificateAuthority
from tests.support.builders import (
    addressed,
    small,
    write,
)
from tests.support.outputs import (
    card,
    result_bytes,
    wait_for_round,
)
from tests.support.processes import cli, wait_until

LINK, STOP = "/dsbo.v1.Mixing/Link", "/dsbo.v1.Control/Stop"
STATUS = "/dsbo.v1.Control/Status"
DIRECT = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
NO_TOKENS = Tokens()


def hello(file, sender, recipient, tokens=NO_TOKENS):
    greeting = Hello(
        version=frames.WIRE_VERSION,
        sender=sender,
        recipient=recipient,
        settings=encode_settings(Plan.read(file).identity()),
        run_token=tokens.run,
        user_token=tokens.user,
    )
    return Frame(hello=greeting).SerializeToString()


def our_tokens(file, recipient):
    return Tokens.for_recipient(Plan.read(file), RunFolder(Path("out")), recipient)


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        list(call())
    return caught.value.code()


def test_only_neighbours_mix_and_only_the_operator_controls(run, spawn, tmp_path):
    file = write(tmp_path, small(rounds=100, topology=addressed("abc"), tls={"path": "certs"}))
    assert cli("certs", file).returncode == 0
    CertificateAuthority(Path("foreign")).issue("a", days=1)
    shutil.copytree("certs", "expired", ignore=shutil.ignore_patterns("a.*"))
    CertificateAuthority(Path("expired")).issue("a", days=-1)
    nodes = [spawn("node", file, "--name", name, "--out", "out") for name in "bc"]
    log = Path("out/nodes/b/private/node.log")
    wait_until(lambda: log.exists() and "linked" in log.read_text())

    def channel(identity=None, to="b"):
        pair = (
            [Path(f"{identity}.{part}").read_bytes() for part in ("key", "pem")] if identity else []
        )
        credentials = grpc.ssl_channel_credentials(Path("certs/ca.pem").read_bytes(), *pair)
        options = [*DIRECT, ("grpc.ssl_target_name_override", to)]
        return grpc.secure_channel(card("out", to)["address"], credentials, options)

    def mix(identity, sender="a", to="b"):
        with channel(identity, to) as opened:
            return refusal(
                lambda: opened.stream_stream(LINK)(iter([hello(file, sender, to)]), timeout=10)
            )

    for identity in (None, "foreign/a", "expired/a"):
        assert mix(identity) == grpc.StatusCode.UNAVAILABLE
    denied = grpc.StatusCode.PERMISSION_DENIED
    assert mix("certs/c") == mix("certs/operator") == mix("certs/a", to="c") == denied
    assert "its certificate names ['c'], not 'a'" in log.read_text()
    with channel("certs/a") as opened:
        assert refusal(lambda: opened.unary_unary(STOP)(b"", timeout=10)) == denied
        health = health_pb2_grpc.HealthStub(opened).Check(
            health_pb2.HealthCheckRequest(), timeout=10
        )
        assert health.status == health.SERVING
    assert "waiting for a" in cli("status", file).stdout
    nodes.append(spawn("node", file, "--name", "a", "--out", "out"))
    assert [(node.wait(), node.stderr.read()) for node in nodes] == [(0, "")] * 3
    assert result_bytes("out") == result_bytes(run(file, "local", overrides={"tls": None}).path)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_sites_keep_their_keys_under_our_authority_or_their_own(run, tmp_path):
    file = write(tmp_path, small(topology=addressed("ab"), tls={"path": "certs"}))
    for name in "ab":
        certs.request_certificate(name, Path("certs"))
    certs.issue_certificates(
        file, Path("office"), [Path("certs/a.csr"), Path("certs/b.csr")], days=1
    )
    assert not list(Path("office").glob("[ab].key"))
    assert Path("certs/a.key").stat().st_mode & 0o077 == 0
    subprocess.run(["openssl", "verify", "-CAfile", "office/ca.pem", "office/a.pem"], check=True)
    own = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=org -keyout org.key -out certs/ca.pem"
    )
    subprocess.run(own.split(), check=True)
    shutil.copy("office/a.pem", "certs")
    shutil.copy("office/b.pem", "certs")
    with pytest.raises(InputError, match=r"pem: it was not signed by ca.pem"):
        run(file, "local")
    for name in "ab":
        sign = f"openssl x509 -req -in certs/{name}.csr -out certs/{name}.pem "
        sign += "-CA certs/ca.pem -CAkey org.key -copy_extensions copy"
        subprocess.run(sign.split(), check=True)
    assert run(file, "local").summary["status"] == "finished"


def test_an_address_beyond_loopback_needs_tls_or_consent():
    settings = small(topology={"kind": "path", "nodes": {"a": {"address": "a.example:1"}, "b": {}}})
    file = write(Path(), settings)
    for command in (["run"], ["check"], ["node", "--name", "b"]):
        done = cli(command[0], file, *command[1:])
        assert (done.returncode, "tls: missing, but other machines can reach a" in done.stderr) == (
            2,
            True,
        )
    require_tls(Plan.read(settings | {"insecure": True}))


def test_check_expects_certificates_from_the_backend_that_reads_hosts():
    nodes = {"a": {"host": "a.example", "address": "a.example:1"}, "b": {"host": "b.example"}}
    file = write(Path(), small(topology={"kind": "path", "nodes": nodes}))
    assert "is valid" in cli("check", file).stdout
    assert "tls: missing" in cli("check", file, "--name", "b").stderr


def test_without_the_token_nobody_joins_or_stops_a_local_run(spawn, tmp_path):
    file = write(tmp_path, small(rounds=10**6))
    launcher = spawn("run", file, "--out", "out")
    wait_for_round("out", 20)
    assert Path("out/nodes/node-1/private").stat().st_mode & 0o077 == 0
    with grpc.insecure_channel(card("out", "node-1")["address"], DIRECT) as opened:
        join = refusal(lambda: opened.stream_stream(LINK)(iter([hello(file, "node-0", "node-1")])))
        assert (
            join
            == refusal(lambda: opened.unary_unary(STOP)(b""))
            == grpc.StatusCode.PERMISSION_DENIED
        )
    assert launcher.poll() is None
    assert "link lost" not in Path("out/nodes/node-1/private/node.log").read_text()


def test_a_token_from_before_the_node_held_its_port_is_refused(spawn, tmp_path):
    file = write(tmp_path, small(topology=addressed("ab")))
    early = our_tokens(file, "b")
    spawn("node", file, "--name", "b", "--out", "out")
    wait_until(Path("out/nodes/b/node.json").exists)
    with grpc.insecure_channel(card("out", "b")["address"], DIRECT) as opened:

        def status(tokens):
            return opened.unary_unary(STATUS)(b"", metadata=tokens.to_metadata(), timeout=30)

        malformed = [Tokens(user=text) for text in ("", "inf/0", "1e99")]
        for tokens in (early, our_tokens(file, "a"), *malformed):
            assert (
                refusal(lambda tokens=tokens: status(tokens)) == grpc.StatusCode.PERMISSION_DENIED
            )
        assert StatusReply.FromString(status(our_tokens(file, "b"))).name == "b"


class Impostor:
    """Plays node a to a real node b, and echoes what b sends until `spoil` changes it."""

    def __init__(self, spawn, folder):
        self.file = write(folder, small(topology=addressed("ab")))
        self.node = spawn("node", self.file, "--name", "b", "--out", "out")
        wait_until(Path("out/nodes/b/node.json").exists)
        self.channel = grpc.insecure_channel(card("out", "b")["address"], DIRECT)

    def echo(self, spoil):
        outbox = queue.SimpleQueue()
        outbox.put(hello(self.file, "a", "b", our_tokens(self.file, "b")))
        for raw in self.channel.stream_stream(LINK)(iter(outbox.get, None)):
            frame = Frame.FromString(raw)
            if frame.HasField("goodbye"):
                outbox.put(None)
                return frame.goodbye.failure.cause
            if frame.HasField("chunk"):
                if frame.chunk.channel == "first":
                    spoil(frame)
                outbox.put(frame.SerializeToString())
        return None


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda frame: setattr(frame.chunk, "step", 10**9), "a sent step 1000000000"),
        (lambda frame: setattr(frame.chunk, "total", 2**60), f"a sent a message of {2**60} bytes"),
        (
            lambda frame: setattr(frame, "data", np.full(48, np.nan, "f4").tobytes()),
            "a sent values that are not finite",
        ),
    ],
    ids=["step", "size", "nan"],
)
def test_a_neighbours_bad_frame_is_refused_with_its_name(spawn, tmp_path, spoil, cause):
    impostor = Impostor(spawn, tmp_path)
    assert cause in impostor.echo(spoil)
    assert impostor.node.wait() == 1


def test_a_flood_from_a_neighbour_is_held_back_not_stored(spawn, tmp_path):
    file = write(tmp_path, small(topology=addressed("abc")))  # b waits for c, so it reads nothing
    node = spawn("node", file, "--name", "b", "--out", "out")
    wait_until(Path("out/nodes/b/node.json").exists)
    (chunk,), taken = frames.encode_chunks(5, 1, "first", memoryview(bytes(frames.CHUNK_BYTES))), []

    def flood():
        yield hello(file, "a", "b", our_tokens(file, "b"))
        for number in range(400):
            taken.append(number)
            yield chunk

    with grpc.insecure_channel(card("out", "b")["address"], DIRECT) as opened:
        assert (
            refusal(lambda: opened.stream_stream(LINK)(flood(), timeout=4))
            == grpc.StatusCode.DEADLINE_EXCEEDED
        )
    assert 8 <= len(taken) < 150
    assert node.poll() is None
