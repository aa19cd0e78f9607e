"""What can be checked without root. tests/rigs runs the engines themselves."""

import socket
from pathlib import Path

import pytest
import yaml

from dsbo import InputError
from dsbo_node.folders import RunFolder
from dsbo_node.plan import Plan
from launcher.backends.slurm import expand_counts
from launcher.backends.ssh import read_hostfile
from launcher.deploy.compose import write_compose
from launcher.deploy.kubernetes import write_kubernetes
from launcher.placement import spread
from tests.support.builders import (
    NORTH,
    SOUTH,
    sites,
    small,
    write,
)
from tests.support.outputs import (
    result_bytes,
)
from tests.support.processes import cli, free_ports, wait_until


def test_each_host_gets_only_its_own_keys_data_and_ports(capsys):
    settings = sites([NORTH, SOUTH, SOUTH])
    nodes = settings["topology"]["nodes"]
    nodes["a"] |= {"address": "one.example:7500", "data": "cost $HOME.csv"}
    nodes["b"] |= {"host": "me@two.example"}
    nodes["c"] |= {"host": "me@two.example", "inbound": False}
    plan = Plan.read(settings)
    write_compose(plan, "dsbo", Path("deploy"))
    printed = capsys.readouterr().out
    assert ("open TCP 7500\n" in printed, "open TCP 7401\n" in printed) == (True, True)
    one, two = sorted(path.parent for path in Path("deploy").glob("*/compose.yaml"))[::-1]
    assert [key.name for key in one.rglob("*.key")] == ["a.key"]
    (service,) = yaml.safe_load((one / "compose.yaml").read_text())["services"].values()
    assert service["ports"] == ["7500:7400"]
    assert service["volumes"][-1]["source"].endswith("cost $$HOME.csv")
    inside = Plan.read(two / "config/run.json")
    assert inside.identity() == plan.identity()
    assert inside.run.topology.nodes["b"].address == "two.example:7401"


def test_hostfiles_and_allocations():
    Path("hosts").write_text("a slots=2 max_slots=4\r\n\nb:3 # big\nuser@c\na\n")
    assert read_hostfile(Path("hosts")) == {"a": 3, "b": 3, "user@c": 1}
    Path("hosts").write_text("a\n-oProxyCommand=x\n")
    with pytest.raises(InputError, match="hosts, line 2"):
        read_hostfile(Path("hosts"))
    assert expand_counts("2(x3),1") == [2, 2, 2, 1]
    assert spread("uvwxyz", {"a": 2, "b": 1}) == {"a": list("uvwx"), "b": list("yz")}


@pytest.mark.parametrize(
    "name", ["../x", "/run.json", "nodes/../run.json", "nodes/a/private/token", "certs/ca.key"]
)
def test_another_machine_cannot_name_what_is_written(tmp_path, name):
    RunFolder(tmp_path / "out").store_public(name, b"")
    assert not list(tmp_path.rglob("*"))


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="no IPv6")
@pytest.mark.slow
def test_ipv6_names_and_a_site_that_only_dials_then_check_and_gather(run, spawn, tmp_path):
    first, second = free_ports(2)
    nodes = {
        "a": {"inbound": False},
        "b": {"address": f"[::1]:{first}"},
        "c": {"address": f"localhost:{second}"},
    }
    file = write(tmp_path, small(topology={"kind": "ring", "nodes": nodes}))
    started = [spawn("node", file, "--name", "b", "--out", "b")]
    wait_until(Path("b/nodes/b/node.json").exists)
    checked = cli("check", file, "--name", "a")
    assert checked.returncode == 1
    assert f"ok       edge to b: [::1]:{first} answers" in checked.stdout
    assert f"BLOCKED  edge to c: localhost:{second} refuses" in checked.stdout
    started += [spawn("node", file, "--name", name, "--out", name) for name in "ac"]
    assert cli("status", file, "--follow").returncode == 0
    assert [node.wait() for node in started] == [0, 0, 0]
    assert "Finished" in cli("gather", *"abc", "--out", "all").stdout
    assert result_bytes("all/nodes/c") == result_bytes(run(file, "local").path)
    assert not list(Path("all").rglob("private"))


def test_shipped_files_may_be_binary_but_not_share_a_name():
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "table.bin").write_bytes(b"\xff")
    write_kubernetes(Plan.read(small(ssh={"ship": ["a/table.bin"]})), "dsbo", Path("one"))
    assert "table.bin: /w==" in Path("one/kubernetes.yaml").read_text()
    with pytest.raises(InputError, match="travel in one folder"):
        write_kubernetes(
            Plan.read(small(ssh={"ship": ["a/table.bin", "b/table.bin"]})), "dsbo", Path("two")
        )
