"""Nodes that are hard to reach, and what is said when they cannot be."""

import selectors
import socket
import socketserver
import threading

import pytest

from dsbo import InputError, RunError
from dsbo_node.planning.plan import Plan
from tests.support.builders import addressed, small, write
from tests.support.outputs import log_of
from tests.support.processes import cli, free_ports, wait_until


@pytest.fixture
def http_proxy():
    """Whatever name it is asked for, it connects to that port on loopback."""
    asked = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            asked.append(target := self.request.recv(4096).split()[1].decode())
            with (
                socket.create_connection(("127.0.0.1", int(target.split(":")[1]))) as far,
                selectors.DefaultSelector() as ends,
            ):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                ends.register(far, selectors.EVENT_READ, self.request)
                ends.register(self.request, selectors.EVENT_READ, far)
                while data := (ready := ends.select()[0][0]).fileobj.recv(2**16):
                    ready.data.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", asked
        server.shutdown()


@pytest.mark.slow
def test_a_site_dials_out_through_its_proxy(http_proxy, spawn, tmp_path, monkeypatch):
    (url, asked), (port,) = http_proxy, free_ports(1)
    for name in ("no_proxy", "NO_PROXY", "grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("https_proxy", url)
    nodes = {
        "a": {"inbound": False, "proxy": url},
        "b": {"address": f"localhost:{port}", "listen": f"127.0.0.1:{port}"},
        "c": {"inbound": False, "proxy": "environment"},
    }
    file = write(tmp_path, small(topology={"kind": "path", "nodes": nodes}, tls={"path": "certs"}))
    assert cli("certs", file).returncode == 0
    started = [spawn("node", file, "--name", "b", "--out", "b")]
    wait_until(lambda: "listening" in log_of("b", "b"))
    assert "answers through the proxy" in cli("check", file, "--name", "a").stdout
    started += [spawn("node", file, "--name", name, "--out", name) for name in "ac"]
    assert [node.wait() for node in started] == [0, 0, 0]
    assert asked == [f"localhost:{port}"] * 3


def test_a_proxys_password_stays_out_of_the_settings():
    with pytest.raises(InputError, match="with a password: environment"):
        Plan.read(small(topology={"nodes": {"a": {"proxy": "http://me:secret@proxy:3128"}}}))


@pytest.mark.slow
def test_status_names_tls_when_that_is_what_differs(spawn, tmp_path):
    file = write(tmp_path, small(topology=addressed("ab"), tls={"path": "certs"}))
    for folder in ("certs", "foreign"):
        assert cli("certs", file, "--out", folder).returncode == 0
    spawn("node", file, "--name", "b", "--out", "out")
    wait_until(lambda: "listening" in log_of("out", "b"))
    for command, setting in (("status", "tls=null"), ("stop", "tls.path=foreign")):
        said = cli(command, file, "--set", setting).stderr
        assert "TLS" in said and "resume" not in said


@pytest.mark.slow
def test_of_two_nodes_that_cannot_meet_the_dialler_gives_the_cause(run):
    wrong, right = (f"127.0.0.1:{port}" for port in free_ports(2))
    nodes = {"a": {"address": wrong, "listen": right}, "b": {"inbound": False}}
    settings = small(topology={"kind": "path", "nodes": nodes}, timeouts={"start": "1s"})
    with pytest.raises(RunError, match=f"{wrong} gave: "):
        run(settings, "local")


@pytest.mark.slow
def test_both_ends_name_tls_when_their_authorities_differ(spawn, tmp_path):
    settings = small(topology=addressed("ab"), tls={"path": "certs"})
    file = write(tmp_path, settings)
    for folder in ("certs", "foreign"):
        assert cli("certs", file, "--out", folder).returncode == 0
    dialler = spawn("node", file, "--name", "a", "--out", "a", "--set=tls.path=foreign")
    wait_until(lambda: "listening" in log_of("a", "a"))
    listener = spawn("node", file, "--name", "b", "--out", "b", "--set=timeouts.start=1s")
    wait_until(lambda: "the TLS handshake failed" in log_of("a", "a"))
    assert listener.wait() == 1
    (line,) = listener.stderr.read().splitlines()
    assert "it has not dialled in, or its TLS handshake failed" in line
    assert log_of("a", "a").count("cannot link") == 1
    dialler.kill()
    assert dialler.stderr.read() == ""
