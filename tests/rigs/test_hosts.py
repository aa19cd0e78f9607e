"""SSH and Slurm, and a disk that is really full."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.rigs.conftest import KERNEL_CHOICES, sh
from tests.support.builders import (
    NORTH,
    SOUTH,
    awkward,
    sites,
    small,
    write,
)
from tests.support.outputs import (
    metrics_of,
    result_bytes,
    summary_of,
    wait_for_round,
)
from tests.support.processes import DSBO, cli, wait_until

pytestmark = pytest.mark.rig
ADDRESSES = {"h1": "10.91.0.1", "h2": "10.91.0.2", "h3": "10.91.0.3"}


def host_processes():
    return [
        p for p in psutil.process_iter(["cmdline"]) if "launcher.backends.host" in p.info["cmdline"]
    ]


@pytest.fixture
def bridge():
    sh("ip", "link", "add", "rig", "type", "bridge")
    sh("ip", "addr", "add", "10.91.0.254/24", "dev", "rig")
    sh("ip", "link", "set", "rig", "up")
    yield
    sh("ip", "link", "del", "rig")


@pytest.fixture
def hosts(bridge, daemon, tmp_path):
    """Three machines. Each sees its own folder, `home-HOST`, at the place of `home`."""
    Path("/run/sshd").mkdir(exist_ok=True)
    (home := tmp_path / "home").mkdir()
    for key in ("host", "user", "stranger"):
        sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    podman = " ".join(f"{k}={v}" for k, v in os.environ.items() if k.startswith("CONTAINERS_"))
    Path("sshd.conf").write_text(
        f"HostKey {tmp_path}/host\nAuthorizedKeysFile {tmp_path}/user.pub\n"
        f"StrictModes no\nPidFile none\nSetEnv RIG=1 {podman} {' '.join(KERNEL_CHOICES)}\n"
    )
    Path("known").write_text(f"* {Path('host.pub').read_text()}")
    aliases = ADDRESSES | {"locked": ADDRESSES["h1"], "gone": "10.91.0.9"}
    Path("ssh.conf").write_text(
        "".join(
            f"Host {alias}\n HostName {address}\n UserKnownHostsFile {tmp_path}/known\n"
            " IdentitiesOnly yes\n"
            f" IdentityFile {tmp_path}/{'stranger' if alias == 'locked' else 'user'}\n"
            for alias, address in aliases.items()
        )
    )
    for host, address in ADDRESSES.items():
        Path(f"home-{host}").mkdir()
        sh("ip", "netns", "add", host)
        sh("ip", "link", "add", host, "type", "veth", "peer", "name", "eth0", "netns", host)
        sh("ip", "link", "set", host, "master", "rig", "up")
        for command in (
            ["addr", "add", f"{address}/24", "dev", "eth0"],
            ["link", "set", "eth0", "up"],
            ["link", "set", "lo", "up"],
        ):
            sh("ip", "-n", host, *command)
        script = f"mount --bind {home}-{host} {home} && "
        script += f"exec /usr/sbin/sshd -D -e -f {tmp_path}/sshd.conf"
        daemon("nsenter", f"--net=/run/netns/{host}", "unshare", "--mount", "sh", "-c", script)
        wait_until(
            lambda host=host: (
                subprocess.run(
                    ["ssh", "-F", "ssh.conf", host, "true"], capture_output=True
                ).returncode
                == 0
            )
        )
    yield {"config": "ssh.conf", "python": sys.executable, "workdir": f"{home}/dsbo's runs"}
    for host in ADDRESSES:
        sh("ip", "link", "del", host)
        sh("ip", "netns", "del", host)


def test_ssh_to_three_hosts_through_a_partition_and_a_death(hosts, run, spawn, tmp_path):
    settings = sites([NORTH, SOUTH, SOUTH, NORTH], rounds=2000) | {"checkpoint_every": 100}
    expected = result_bytes(run(settings, "local").path)
    for name, host in zip("abcd", ["h1", "h1", "h2", "h3"], strict=True):
        Path(f"{name}.csv").rename(f"home-{host}/{name}'s $HOME.csv")
        settings["topology"]["nodes"][name] = {
            "host": host,
            "data": f"home/{name}'s $HOME.csv",
            "inbound": name != "d",
        }
    file = write(tmp_path, settings | {"ssh": hosts, "timeouts": {"silence": "2s"}})
    launcher = spawn("run", file, "--backend", "ssh", "--out", "out")
    wait_for_round("out", 200)
    assert "running" in cli("status", "out").stdout
    sh("ip", "link", "set", "h2", "nomaster")
    time.sleep(5)
    sh("ip", "link", "set", "h2", "master", "rig")
    wait_for_round("out", metrics_of("out")[-1]["round"] + 200)
    (card,) = Path("home-h3").glob("*/*/nodes/d/node.json")
    os.kill(json.loads(card.read_text())["pid"], signal.SIGKILL)
    assert launcher.wait(120) == 0, launcher.stderr.read()
    assert result_bytes("out") == result_bytes("out/nodes/d") == expected
    assert "link lost" in Path("out/nodes/b/node.log").read_text()
    assert [line["round"] for line in metrics_of("out")] == list(range(0, 2001, 50))
    assert [key.name for key in Path("home-h2").rglob("*.key")] == ["c.key"]
    assert not [*Path("out").rglob("private"), *host_processes()]


def test_ssh_ships_the_problem_into_containers_on_a_hostfile(image, hosts, run, tmp_path):
    Path("hostfile").write_text("h1 slots=2\n# a comment\nh2:1\n")
    remote = awkward() | {
        "ssh": hosts | {"hostfile": "hostfile", "image": image, "engine": "podman"}
    }
    assert result_bytes(run(remote, "ssh").path) == result_bytes(run(awkward(), "local").path)
    assert len(list(Path("home-h1").glob("*/*/nodes/*"))) == 2


def test_ssh_reports_every_bad_host_at_once(hosts, tmp_path):
    settings = sites([None] * 4) | {"ssh": hosts | {"python": f"{tmp_path}/home/python"}}
    settings["topology"]["nodes"] = {
        f"n{i}": {"host": host, "data": "home/rows.csv"}
        for i, host in enumerate(["locked", "gone", "h1", "h2", "h3"])
    }
    Path("old/dsbo-0.0.1.dist-info").mkdir(parents=True)
    Path("old/dsbo-0.0.1.dist-info/METADATA").write_text("Name: dsbo\nVersion: 0.0.1\n")
    for host, path in (("h2", ""), ("h3", tmp_path / "old")):
        Path(f"home-{host}/python").write_text(
            f'#!/bin/sh\nPYTHONPATH={path} exec {sys.executable} "$@"\n'
        )
        Path(f"home-{host}/python").chmod(0o755)
    done = cli("run", write(tmp_path, settings), "--backend", "ssh")
    assert done.returncode == 2
    causes = [
        "Permission denied",
        "No route to host",
        "install dsbo there",
        "rows.csv",
        "has dsbo 0.0.1",
    ]
    assert all(
        cause in line for cause, line in zip(causes, done.stderr.splitlines()[1:], strict=True)
    ), done.stderr
    assert not host_processes()


@pytest.fixture
def slurm(bridge, daemon, tmp_path, monkeypatch):
    name = socket.gethostname().partition(".")[0]
    Path("hosts").write_text(f"127.0.0.1 localhost\n10.91.0.254 {name}\n")
    sh("mount", "--bind", "hosts", "/etc/hosts")
    sh("mungekey", "--create", "--keyfile", tmp_path / "munge.key")
    files = {"key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "munge.seed"}
    daemon(
        "munged",
        "--foreground",
        "--force",
        "--socket=/run/munge.socket",
        *(f"--{k}={tmp_path / v}" for k, v in files.items()),
    )
    wait_until(Path("/run/munge.socket").exists)
    Path("slurm.conf").write_text(
        f"ClusterName=rig\nSlurmctldHost={name}(127.0.0.1)\nSlurmUser=root\nAuthType=auth/munge\n"
        "AuthInfo=socket=/run/munge.socket\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n"
        "SelectType=select/cons_tres\nSlurmdParameters=config_overrides\nMpiDefault=none\n"
        f"StateSaveLocation={tmp_path}/state\nSlurmdSpoolDir=/run/slurmd\n"
        f"NodeName={name} NodeAddr=127.0.0.1 CPUs=8\n"
        "PartitionName=p Nodes=ALL Default=YES State=UP\n"
    )
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    daemon("slurmctld", "-D", "-i")
    daemon("slurmd", "-D")
    wait_until(
        lambda: (
            "idle\n" in subprocess.run(["sinfo", "-ho%T"], capture_output=True, text=True).stdout
        )
    )
    yield
    sh("umount", "/etc/hosts")


def test_slurm_stops_at_its_signals_and_resumes(slurm, run, tmp_path):
    file = write(tmp_path, small(4, rounds=3000, checkpoint_every=100))
    command = " ".join([*DSBO, "run", str(file), "--backend=slurm", "--out=out"])
    for flags, scancel in (("", ["--batch", "--signal=USR1"]), ("--resume", [])):
        reached = metrics_of("out")[-1]["round"] if flags else 0
        job = sh("sbatch", "--parsable", "-n4", f"--wrap=exec {command} {flags}").strip()
        wait_for_round("out", reached + 200)
        sh("scancel", *scancel, job)  # plain, it sends SIGTERM to all, as the time limit does
        wait_until(lambda: not sh("squeue", "-h"))
        assert summary_of("out")["status"] == "stopped"
        assert list(Path("out/nodes/node-3/private").glob("checkpoint-*"))
        assert not host_processes()
    sh("salloc", "-n4", *command.split(), "--resume")
    assert result_bytes("out") == result_bytes(run(file, "local").path)


def test_a_full_disk_ends_clearly_and_the_run_resumes(run, tmp_path):
    file = write(tmp_path, awkward(rounds=40, size=20_000) | {"checkpoint_every": 10})
    Path("disk").mkdir()
    sh("mount", "-t", "tmpfs", "-o", "size=2500k", "tmpfs", "disk")
    done = cli("run", file, "--out", "disk/out")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert "No space left on device; free some space" in done.stderr
    sh("mount", "-o", "remount,size=50m", "disk")
    assert result_bytes(run(file, "local", out="disk/out", resume=True).path) == result_bytes(
        run(file, "local").path
    )
    sh("umount", "disk")
