"""What can be checked without root. tests/rigs runs the engines themselves."""

import errno
import fcntl
import json
import os
import shutil
import socket
import stat
import subprocess
from pathlib import Path

import pytest
import yaml

from dsbo import InputError
from dsbo_node.files.durable_storage import write_atomically
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.public_files import store_public_file
from launcher.backends.mpi_hostfile import read_hostfile
from launcher.backends.slurm import expand_counts
from launcher.backends.ssh_commands import quote_remote_path
from launcher.commands.gather import gather_outputs
from launcher.compare.sharding import TrialSharding
from launcher.deploy.compose import write_compose
from launcher.deploy.kubernetes import extract_run_record, write_kubernetes
from launcher.provisioning.placement import spread_nodes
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
    Path("hosts").write_text("a slots=2 max_slots=4\r\n\nb:3 # big\nuser@c\na\nd cpu=4\n")
    assert read_hostfile(Path("hosts")) == {"a": 3, "b": 3, "user@c": None, "d": 4}
    Path("hosts").write_text("a\n-oProxyCommand=x\n")
    with pytest.raises(InputError, match="hosts, line 2"):
        read_hostfile(Path("hosts"))
    assert expand_counts("2(x3),1") == [2, 2, 2, 1]
    assert spread_nodes("uvwxyz", {"a": 2, "b": 1}) == {"a": list("uvwx"), "b": list("yz")}


@pytest.mark.parametrize(
    "name", ["../x", "/run.json", "nodes/../run.json", "nodes/a/private/token", "certs/ca.key"]
)
def test_another_machine_cannot_name_what_is_written(tmp_path, name):
    store_public_file(RunFolder(tmp_path / "out"), name, b"")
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
    assert checked.returncode == 0
    assert f"ok       edge to b: [::1]:{first} answers" in checked.stdout
    assert f"waiting  edge to c: localhost:{second} refuses" in checked.stdout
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


def test_the_modules_that_a_problem_imports_travel_with_it():
    Path("own.py").write_text("from first import Problem")
    Path("first.py").write_text("from second import Problem")
    Path("second.py").write_text("from dsbo import Problem")
    Path("unused.py").touch()
    write_compose(Plan.read(small(problem={"name": "own.py:Problem"})), "dsbo", Path("out"))
    assert {file.stem for file in Path("out/config").glob("*.py")} == {"own", "first", "second"}


def test_a_file_system_that_cannot_sync_a_folder_can_be_written(monkeypatch):
    def sync_only_files(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync_only_files)
    write_atomically(Path("result"), b"whole")
    assert Path("result").read_bytes() == b"whole"


def test_code_that_no_config_map_holds_is_refused():
    for name in "ab":
        Path(name).write_bytes(bytes(600_000))
    with pytest.raises(InputError, match="1 MiB that a ConfigMap holds"):
        write_kubernetes(Plan.read(small(ssh={"ship": ["a", "b"]})), "dsbo", Path("out"))


def test_kubernetes_outwaits_a_jobs_back_off_and_keeps_the_data_claims_names(capsys):
    for rounds, given, expected in ((10, {}, 1800), (11, {"reconnect": "1min"}, 60)):
        plan = Plan.read(sites([NORTH, SOUTH], rounds=rounds) | {"timeouts": given})
        write_kubernetes(plan, "dsbo", out := Path(str(rounds)))
        manifests = list(yaml.safe_load_all((out / "kubernetes.yaml").read_text()))
        assert json.loads(extract_run_record(manifests))["run"]["timeouts"]["reconnect"] == expected
    assert len({line for line in capsys.readouterr().out.splitlines() if "claim" in line}) == 2


def test_an_experiment_on_other_files_gets_other_data_claims(capsys):
    settings = sites([NORTH, SOUTH])
    shutil.copy("a.csv", "c.csv")
    for file in ("a.csv", "c.csv"):
        plan = Plan.read(settings, {"topology.nodes.a.data": file})
        write_kubernetes(plan, "dsbo", Path(file[0]))
    lines = capsys.readouterr().out.splitlines()
    assert len({line.partition(",")[0] for line in lines if "claim" in line}) == 3


def test_gather_refuses_the_output_of_another_experiment(run):
    write_compose(Plan.read(small(1, rounds=40)), "dsbo", Path("deploy"))
    shutil.copytree(run(small(1, rounds=20)).path, "deploy/out/node-0", dirs_exist_ok=True)
    with pytest.raises(InputError, match=r"another experiment: algorithm\.rounds is 20 there"):
        gather_outputs(["deploy"], Path("all"))


def test_gather_heeds_a_connection_that_fails_after_some_files(run, monkeypatch, tmp_path):
    out = run(small(1, rounds=20)).path
    ssh = tmp_path / "bin" / "ssh"
    ssh.parent.mkdir()
    monkeypatch.setenv("PATH", str(ssh.parent), prepend=":")
    script = f"#!/bin/sh\ntar -cf - -C '{out}' run.json metrics.jsonl\n"
    ssh.write_text(script + "exit 255\n")
    ssh.chmod(0o700)
    with pytest.raises(InputError, match="ssh or tar exited with code 255"):
        gather_outputs(["host:out"], Path("all"))
    assert not Path("all").exists()
    ssh.write_text(script)
    gather_outputs(["host:out"], Path("all"))
    assert Path("all/metrics.jsonl").read_bytes() == (out / "metrics.jsonl").read_bytes()


def test_containers_get_a_networks_folder_and_a_gpu_but_no_column_of_image_paths():
    Path("network").mkdir()
    settings = sites([NORTH], text="seal") | {"device": "cuda"}
    settings["problem"]["params"] = {"model": "hf:network"}
    write_compose(Plan.read(settings), "dsbo", Path("deploy"))
    service = yaml.safe_load(Path("deploy/compose.yaml").read_text())["services"]["a"]
    inside = Plan.read(Path("deploy/config/run.json")).run.problem.pretrained
    assert {m["target"]: m["source"] for m in service["volumes"]}[inside].endswith("/network")
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    with pytest.raises(InputError, match="do not reach a container"):
        write_compose(Plan.read(sites([NORTH], image="seal")), "dsbo", Path("other"))


@pytest.mark.parametrize(
    ("path", "expected"), [("~/my out", "/h/my out"), ("~", "/h/"), ("$a", "$a")]
)
def test_a_remote_path_may_start_at_home_and_is_otherwise_text(path, expected):
    said = subprocess.check_output(
        ["/bin/sh", "-c", f"echo {quote_remote_path(path)}"], env={"HOME": "/h"}
    )
    assert said.decode().strip() == expected


@pytest.mark.parametrize(("tasks", "step"), [([2, 5], 1), ([1, 2, 7, 8], 1), ([3, 5, 7], 2)])
def test_the_tasks_of_any_slurm_array_take_all_shares(monkeypatch, tmp_path, tasks, step):
    def share(task):
        given = {"ID": task, "MIN": tasks[0], "MAX": tasks[-1], "STEP": step, "COUNT": len(tasks)}
        for key, value in given.items():
            monkeypatch.setenv(f"SLURM_ARRAY_TASK_{key}", str(value))
        return TrialSharding.from_option(None).claim_index(tmp_path)

    first = {task: share(task) for task in reversed(tasks)}
    assert sorted(first.values()) == list(range(len(tasks)))
    assert {task: share(task) for task in tasks} == first  # as when they are requeued


def test_resuming_starts_a_run_in_a_new_folder_but_not_in_a_used_one(run):
    assert run(small(), out="new", resume=True).summary["status"] == "finished"
    with pytest.raises(InputError, match="holds no run to resume"):
        run(small(), out="new/nodes", resume=True)


def test_a_file_system_without_locks_gets_a_message(run, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.raises(InputError, match=r"cannot lock .* another file system"):
        run(small())
