"""Hosts log in by turns, and give their nodes ranks, ports and GPUs."""

import socket
import sys
from pathlib import Path

import pytest

from launcher.backends.host.port_reservations import PortReservations
from launcher.backends.slurm import count_gpus
from tests.support.builders import (
    small,
    write,
)
from tests.support.processes import cli


def test_a_host_gives_each_of_its_nodes_a_rank(run):
    Path("ranked.py").write_text(
        "import os, pathlib, torch\n\n"
        "def build(features, outputs):\n"
        "    pathlib.Path('rank-' + os.environ.get('LOCAL_RANK', 'none')).touch()\n"
        "    return torch.nn.Linear(features, outputs)\n"
    )
    problem = {"name": "l2-tuning", "params": {"model": "ranked.py:build"}}
    run(small(rounds=2, problem=problem), "local")
    assert {file.name for file in Path().glob("rank-[0-9]")} == {"rank-0", "rank-1", "rank-2"}


def test_many_hosts_log_in_a_few_at_a_time(tmp_path, monkeypatch):
    """This ssh notes how many logins are under way, and then fails."""
    Path("logins").mkdir()
    ssh = tmp_path / "bin" / "ssh"
    ssh.parent.mkdir()
    ssh.write_text(
        "#!/bin/sh\ntouch logins/$$; sleep 0.3; ls logins | wc -l >>counts\n"
        "rm logins/$$; exit 255\n"
    )
    ssh.chmod(0o700)
    monkeypatch.setenv("PATH", str(ssh.parent), prepend=":")
    nodes = {f"n{number}": {"host": f"h{number}"} for number in range(20)}
    file = write(tmp_path, small(topology={"kind": "ring", "nodes": nodes}))
    assert cli("run", file, "--backend", "ssh").returncode == 2
    counts = [int(line) for line in Path("counts").read_text().split()]
    assert len(counts) == 20 and max(counts) <= 8


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can keep a port for another")
def test_a_reserved_port_is_kept_from_others_and_open_to_a_node():
    reservations = PortReservations()
    (port,) = reservations.reserve(1)
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(("127.0.0.1", port))
    with socket.create_server(("127.0.0.1", port)):  # Like gRPC, this sets SO_REUSEADDR.
        socket.create_connection(("127.0.0.1", port)).close()
    reservations.release()


@pytest.mark.parametrize(
    ("resources", "count"),
    [("gpu:2(IDX:0,2)", 2), ("nic:1,gpu:a100:3(IDX:0-2),gpu:t4:1(IDX:3)", 4), ("", 0)],
)
def test_the_gpus_of_a_slurm_host(resources, count):
    assert count_gpus(resources) == count
