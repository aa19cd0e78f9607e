"""Three sites whose firewalls drop every inbound connection meet at a hub on port 443."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.masking.support import secure_sites
from tests.rigs.conftest import ADDRESSES, sh
from tests.support.builders import ROOT, write
from tests.support.outputs import log_of, result_bytes, wait_for_round
from tests.support.processes import DSBO, cli, wait_until

pytestmark = pytest.mark.rig
OUTSIDE = "10.91.0.254"  # The hub and the proxy are at the bridge's own address.
HOSTS = dict(zip("abc", ADDRESSES, strict=True))
FIREWALL = """
table inet site {
    chain input {
        type filter hook input priority 0; policy drop;
        iif lo accept
        ct state established accept
    }
    chain output {
        type filter hook output priority 0; policy drop;
        oif lo accept
        ip daddr OUTSIDE tcp dport PORT accept
    }
}
"""


def can_connect(host, address, port):
    code = f"import socket; socket.create_connection(({address!r}, {port}), 1)"
    command = [*["ip", "netns", "exec", host] * bool(host), sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True).returncode == 0


def test_they_finish_under_tls_and_a_kill_of_the_hub_changes_no_byte(
    namespaces, daemon, spawn, tmp_path
):
    for name, host in HOSTS.items():
        rules = FIREWALL.replace("OUTSIDE", OUTSIDE).replace(
            "PORT", "3128" if name == "c" else "443"
        )
        sh("ip", "netns", "exec", host, "nft", "-f", "-", input=rules)
    daemon(sys.executable, ROOT / "tests/support/http_proxy.py", f"{OUTSIDE}:3128", OUTSIDE)
    daemon("ip", "netns", "exec", "h1", sys.executable, "-m", "http.server", "7400")
    wait_until(lambda: can_connect("h1", "127.0.0.1", 7400))
    assert not can_connect("", ADDRESSES["h1"], 7400)

    settings = secure_sites(rounds=60, model="auto", tls={"path": "certs"})
    settings |= {"checkpoint_every": 10, "eval_every": 5}
    nodes = settings["topology"]["nodes"]
    for name in HOSTS:
        nodes[name]["inbound"] = False
    nodes["c"]["proxy"] = f"http://{OUTSIDE}:3128"
    nodes["hub"] = {"role": "hub", "address": f"{OUTSIDE}:443"}
    settings["topology"] = {"nodes": nodes, "devices": {"step": "5ms"}}
    file = write(tmp_path, settings)
    assert cli("certs", file).returncode == 0

    def run_all(out, kills_hub):
        hub = spawn("node", file, "--name", "hub", "--out", f"{out}/hub")
        for name, host in HOSTS.items():
            command = "node", file, "--name", name, "--out", f"{out}/{name}"
            daemon("ip", "netns", "exec", host, *DSBO, *command)
        wait_for_round(Path(out, "a/nodes/a"), 15)
        if kills_hub:
            hub.kill()
            hub.wait()
            hub = spawn("node", file, "--name", "hub", "--out", f"{out}/hub")
        else:
            assert can_connect("h1", OUTSIDE, 443) and not can_connect("h3", OUTSIDE, 443)
        wait_until(lambda: all("event=finished" in log_of(f"{out}/{n}", n) for n in HOSTS), 180)
        assert hub.wait(60) == 0
        assert log_of(f"{out}/c", "c").count("event=connected hub=") == 1 + kills_hub
        return {result_bytes(Path(out, name, "nodes", name)) for name in HOSTS}

    assert len(run_all("calm", kills_hub=False) | run_all("killed", kills_hub=True)) == 1
