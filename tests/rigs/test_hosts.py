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

from launcher.backends.ssh_commands import build_ssh_command
from tests.rigs.conftest import ADDRESSES, KERNEL_CHOICES, PACED, sh
from tests.support.builders import (
    FAST,
    MASKED,
    NORTH,
    ROOT,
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
from tests.support.pages import Report
from tests.support.processes import DSBO, cli, free_ports, wait_until

pytestmark = pytest.mark.rig


def host_processes():
    return [
        p for p in psutil.process_iter(["cmdline"]) if "launcher.backends.host" in p.info["cmdline"]
    ]


@pytest.fixture
def hosts(namespaces, daemon, tmp_path):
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
            " IdentitiesOnly yes\n RemoteCommand tmux attach\n"
            f" IdentityFile {tmp_path}/{'stranger' if alias == 'locked' else 'user'}\n"
            for alias, address in aliases.items()
        )
    )
    for host in ADDRESSES:
        Path(f"home-{host}").mkdir()
        script = f"mount --bind {home}-{host} {home} && "
        script += f"exec /usr/sbin/sshd -D -e -f {tmp_path}/sshd.conf"
        daemon("nsenter", f"--net=/run/netns/{host}", "unshare", "--mount", "sh", "-c", script)
        wait_until(
            lambda host=host: (
                subprocess.run(
                    [*build_ssh_command(Path("ssh.conf")), host, "true"], capture_output=True
                ).returncode
                == 0
            )
        )
    return {"config": "ssh.conf", "python": sys.executable, "workdir": f"{home}/dsbo's runs"}


def test_ssh_to_three_hosts_through_a_partition_and_a_death(hosts, run, spawn, tmp_path):
    settings = sites([NORTH, SOUTH, SOUTH, NORTH], rounds=1000) | {"checkpoint_every": 100}
    expected = result_bytes(run(settings, "local").path)
    settings["topology"] |= PACED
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
    (log,) = Path().glob("home-*/*/*/nodes/b/private/node.log")
    sh("ip", "link", "set", "h2", "nomaster")
    time.sleep(5)  # This is the partition's least duration, which ssh must outlast.
    wait_until(lambda: "link lost" in log.read_text())
    sh("ip", "link", "set", "h2", "master", "rig")
    wait_for_round("out", metrics_of("out")[-1]["round"] + 200)
    (card,) = Path("home-h3").glob("*/*/nodes/d/node.json")
    os.kill(json.loads(card.read_text())["pid"], signal.SIGKILL)
    assert launcher.wait(120) == 0, launcher.stderr.read()
    assert result_bytes("out") == result_bytes("out/nodes/d") == expected
    assert not list(Path("out").rglob("node.log"))
    assert [line["round"] for line in metrics_of("out")] == list(range(0, 1001, 50))
    assert [key.name for key in Path("home-h2").rglob("*.key")] == ["c.key"]
    assert [path.name for path in Path("out/private").iterdir()] == ["certs"]  # the launcher's own
    assert not [*Path("out/nodes").rglob("private"), *host_processes()]


def test_masks_work_over_ssh(hosts, run):
    nodes = {name: {"host": f"h{number}"} for number, name in enumerate("abc", start=1)}
    settings = small(topology={"kind": "complete", "nodes": nodes}) | MASKED
    over_ssh = run(settings | {"ssh": hosts}, "ssh")
    assert result_bytes(over_ssh.path) == result_bytes(run(settings, "local").path)


def test_ssh_carries_init_from_and_leaves_each_site_its_report(hosts, run):
    """Each site's x is local, so only its own files can start it where it was."""
    settings = small(2, problem={"name": "data-cleaning"}, algorithm=FAST)
    remote = settings | {"ssh": hosts}
    remote["topology"] = {
        "kind": "ring",
        "nodes": {f"node-{i}": {"host": f"h{i + 1}"} for i in (0, 1)},
    }
    here, there = run(settings, "local"), run(remote, "ssh", overrides={"report": True})
    pages = list(Path().glob("home-h?/*/*/nodes/*/private/report.html"))
    assert ["simulation" in Report(page.parent).text for page in pages] == [False, False]
    expected = result_bytes(run(settings | {"init_from": str(here.path)}, "local").path)
    assert expected != result_bytes(here.path)
    for earlier in (here, there):
        assert result_bytes(run(remote | {"init_from": str(earlier.path)}, "ssh").path) == expected


def test_a_name_that_only_the_systems_resolver_knows(spawn, tmp_path):
    (port,), (wrapper,) = free_ports(1), Path("/usr/lib").glob("*/libnss_wrapper.so")
    Path("names").write_text("127.0.0.1 pi.local\n")
    system = os.environ | {"LD_PRELOAD": str(wrapper), "NSS_WRAPPER_HOSTS": str(tmp_path / "names")}
    nodes = {"a": {"inbound": False}, "b": {"address": f"pi.local:{port}"}}
    settings = small(topology={"kind": "path", "nodes": nodes}, timeouts={"start": "20s"})
    file = write(tmp_path, settings | {"insecure": True})
    started = [spawn("node", file, "--name", name, "--out", name, env=system) for name in nodes]
    assert [node.wait() for node in started] == [0, 0]


def test_ssh_ships_the_problem_into_containers_on_a_hostfile(image, hosts, run, tmp_path):
    Path("hostfile").write_text("h1 cpu=100\n# a comment\nh2\n")
    remote = awkward() | {
        "ssh": hosts | {"hostfile": "hostfile", "image": image, "engine": "podman"}
    }
    assert result_bytes(run(remote, "ssh").path) == result_bytes(run(awkward(), "local").path)
    assert len(list(Path("home-h1").glob("*/*/nodes/*"))) == 3
    assert json.loads(Path("out-0/remote.json").read_text())["cores"] == {"h2": os.cpu_count()}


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
        "AuthInfo=socket=/run/munge.socket,cred_expire=10\nProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n"
        "SelectType=select/cons_tres\nSlurmdParameters=config_overrides\nMpiDefault=none\n"
        f"StateSaveLocation={tmp_path}/state\nSlurmdSpoolDir=/run/slurmd\n"
        f"NodeName=nowhere NodeHostname={name} NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:2\n"
        "GresTypes=gpu\n"
        "PartitionName=p Nodes=ALL Default=YES State=UP\n"
    )
    Path("gres.conf").write_text("Name=gpu File=/dev/zero,/dev/full\n")  # They stand in for GPUs.
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    daemon("slurmctld", "-D", "-i")
    daemon("slurmd", "-D", "-N", "nowhere")
    wait_until(
        lambda: (
            "idle\n" in subprocess.run(["sinfo", "-ho%T"], capture_output=True, text=True).stdout
        )
    )
    yield
    sh("umount", "/etc/hosts")


def test_the_manuals_slurm_script_survives_a_requeue_and_both_signals(slurm, run, monkeypatch):
    manual = (ROOT / "docs/deployment.md").read_text().partition("## Slurm")[2]
    Path("job.sh").write_text(manual.partition("```sh\n")[2].partition("```")[0])
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    settings, out = small(4, rounds=800, checkpoint_every=100), "runs/big"
    write(Path(), settings | {"topology": settings["topology"] | PACED})

    def go_on():
        wait_for_round(out, (metrics_of(out) or [{"round": 0}])[-1]["round"] + 200)

    job = sh("sbatch", "--parsable", "job.sh").strip()
    go_on()
    sh("scontrol", "requeue", job)  # it sends SIGTERM to all, as the time limit does
    wait_until(lambda: sh("squeue", "-ho%T") == "PENDING\n")
    assert summary_of(out)["status"] == "stopped" and not host_processes()
    sh("scontrol", "update", f"JobId={job}", "StartTime=now")
    go_on()
    sh("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: not sh("squeue", "-h"))
    assert summary_of(out)["status"] == "stopped" and not host_processes()
    sh("salloc", "-n4", "sh", "job.sh")
    assert result_bytes(out) == result_bytes(run(settings, "local").path)


@pytest.mark.parametrize("request_", ["--gpus-per-task=1", "--gpus=2"])
def test_slurms_one_step_gets_all_gpus_of_its_host_and_masks_work(slurm, run, request_):
    Path("seen.py").write_text(
        "import os, pathlib, torch\n\n"
        "def build(features, outputs):\n"
        "    pathlib.Path('seen').write_text(os.environ.get('CUDA_VISIBLE_DEVICES', ''))\n"
        "    return torch.nn.Linear(features, outputs)\n"
    )
    problem = {"name": "l2-tuning", "params": {"model": "seen.py:build"}}
    file = write(Path(), small(problem=problem) | MASKED)
    sh("salloc", "-n2", request_, *DSBO, "run", file, "--backend", "slurm", "--out", "out")
    assert len(Path("seen").read_text().split(",")) == 2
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
