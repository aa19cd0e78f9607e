"""Nodes that are hard to reach, and what is said when they cannot be."""

import time

import pytest

from dsbo import InputError, RunError
from dsbo_node.net.proxies import resolve_proxy
from dsbo_node.net.redialling import RedialTimer
from dsbo_node.planning.plan import Plan
from tests.support.builders import addressed, small, write
from tests.support.outputs import log_of
from tests.support.processes import cli, free_ports, wait_until


@pytest.mark.slow
def test_a_site_dials_out_through_its_proxy(http_proxy, spawn, tmp_path, monkeypatch):
    url, (port,) = http_proxy.url, free_ports(1)
    monkeypatch.setenv("HTTPS_PROXY", url.removeprefix("http://"))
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
    assert http_proxy.asked == [f"localhost:{port}"] * 4  # The check asks twice.
    assert "listening" not in log_of("a", "a")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"HTTPS_PROXY": "http://me:pw@proxy:3128"}, "http://me:pw@proxy:3128"),
        ({"https_proxy": "proxy:3128", "http_proxy": "other:1"}, "http://proxy:3128"),
        ({"ALL_PROXY": "http://proxy:1"}, "http://proxy:1"),
        ({"https_proxy": "proxy:3128", "NO_PROXY": ".example"}, None),
    ],
)
def test_the_environments_proxy_is_found_however_it_is_written(
    http_proxy, monkeypatch, variables, expected
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert resolve_proxy("environment", "north.example:443") == expected
    assert resolve_proxy(None, "north.example:443") is None


@pytest.mark.parametrize("url", ["https://me:secret@proxy:3128", "socks5://proxy:1080", ""])
def test_a_site_that_asks_for_a_proxy_never_dials_without_one(http_proxy, monkeypatch, url):
    monkeypatch.setenv("https_proxy", url)
    with pytest.raises(InputError, match="proxy: environment, but") as refusal:
        resolve_proxy("environment", "north.example:443")
    assert "secret" not in str(refusal.value)


@pytest.mark.slow
def test_a_node_with_an_unusable_proxy_ends_at_once(http_proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("https_proxy", "https://127.0.0.1:1")
    topology = addressed("ab")
    topology["nodes"]["a"] = {"inbound": False, "proxy": "environment"}
    node = cli("node", write(tmp_path, small(topology=topology)), "--name", "a", "--out", "a")
    assert node.returncode == 2
    assert "names a proxy of https://" in node.stderr and "Traceback" not in node.stderr


def test_the_delay_between_dials_grows_and_is_partly_random(monkeypatch):
    timer, now = RedialTimer(silence=60), time.monotonic()
    assert timer.draw_delay() < 0.1
    monkeypatch.setattr(time, "monotonic", lambda: now + 3600)
    delays = {timer.draw_delay() for _ in range(20)}
    assert len(delays) == 20 and all(10 < delay <= 15 for delay in delays)
    timer.reset()
    assert timer.draw_delay() < 0.1


@pytest.mark.slow
def test_a_site_is_reached_through_an_ingress_that_knows_only_its_host_name(
    http_proxy, spawn, tmp_path
):
    """The proxy stands in for DNS and for the ingress, which reads the name in the TLS hello."""
    (port,) = free_ports(1)
    http_proxy.required_server_name = b"clinic.example"
    nodes = {
        "a": {"inbound": False, "proxy": http_proxy.url},
        "b": {"address": f"clinic.example:{port}", "listen": f"127.0.0.1:{port}"},
    }
    file = write(tmp_path, small(topology={"kind": "path", "nodes": nodes}, tls={"path": "certs"}))
    assert cli("certs", file).returncode == 0
    started = [spawn("node", file, "--name", "b", "--out", "b")]
    wait_until(lambda: "listening" in log_of("b", "b"))
    assert "answers through the proxy" in cli("check", file, "--name", "a").stdout
    started.append(spawn("node", file, "--name", "a", "--out", "a"))
    assert [node.wait() for node in started] == [0, 0]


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
