import base64
import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
import yaml

from launcher.deploy.kubernetes_reader_pods import build_reader_pods
from tests.rigs.conftest import ADDRESSES, KERNEL_CHOICES, PACED, PODMAN_SETTINGS, RIG, sh
from tests.support.builders import (
    MASKED,
    NORTH,
    SOUTH,
    sites,
    small,
    write,
)
from tests.support.outputs import (
    result_bytes,
    summary_of,
    wait_for_round,
)
from tests.support.processes import cli, wait_until

pytestmark = pytest.mark.rig
KINDS = "job,pvc,secret,configmap,service"


def compose_up(folder, services, prefix=()):
    """Gives the project's name."""
    command = [*prefix, "podman-compose", "up", "-d", *services]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    assert "Error" not in done.stderr, done.stderr  # it exits with 0 whatever Podman says
    return yaml.safe_load(Path(folder, "compose.yaml").read_text())["name"]


def own_podman(folder):
    """A command's prefix, for an engine that shares only its images with the rig's."""
    folder.mkdir()
    (folder / "containers.conf").write_text(
        f'{PODMAN_SETTINGS}network_config_dir = "{folder}"\n'.replace(
            "[engine]\n", f'[engine]\ntmp_dir = "/run/{folder.name}/libpod"\n'
        )
    )
    (folder / "storage.conf").write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/store"\n'
        f'runroot = "/run/{folder.name}/store"\n'
        f'[storage.options]\nadditionalimagestores = ["{RIG}/store"]\n'
    )
    return [
        "env",
        f"CONTAINERS_CONF={folder}/containers.conf",
        f"CONTAINERS_STORAGE_CONF={folder}/storage.conf",
    ]


def test_the_image_is_not_root_and_ends_on_sigterm_as_pid_1(image, tmp_path):
    write(tmp_path, small(rounds=10**6)).chmod(0o644)
    mount = f"--volume={tmp_path}/run.yaml:/run.yaml:ro"
    sh(
        "podman",
        "run",
        "-d",
        "--name=lone",
        "--network=none",
        mount,
        image,
        "node",
        "/run.yaml",
        "--name=node-0",
        "--out=/out",
    )
    wait_until(lambda: "listening" in sh("podman", "logs", "lone"))
    assert sh("podman", "exec", "lone", "id", "-u") == "10001\n"
    sh("podman", "healthcheck", "run", "lone")
    sh("podman", "stop", "--time=20", "lone")
    assert sh("podman", "wait", "lone") == "143\n"  # not 137, from SIGKILL


def test_compose_survives_a_kill_and_a_second_experiment_has_its_own_result(image, run, tmp_path):
    settings = sites([NORTH, SOUTH, SOUTH, NORTH], rounds=900) | {"checkpoint_every": 100}
    expected = result_bytes(run(settings, "local").path)
    settings["topology"] |= PACED
    Path("b.csv").rename("it's b.csv")
    settings["topology"]["nodes"]["b"]["data"] = "it's b.csv"
    file = write(tmp_path, settings)
    assert cli("deploy", "compose", file, "--image", image).returncode == 0
    sh("docker-compose", "-f", "deploy/compose.yaml", "config")
    project = compose_up("deploy", "abcd")
    seen = sh("podman", "exec", f"{project}-c", "find", "/certs", "/data", "-type", "f").split()
    assert sorted(seen) == ["/certs/c.key", "/certs/c.pem", "/certs/ca.pem", "/data/c-train.csv"]
    pid = int(sh("podman", "inspect", "-f", "{{.State.Pid}}", f"{project}-c"))
    wait_for_round("deploy/out/a", 200)
    os.kill(pid, signal.SIGKILL)
    ask = ["run", "--rm", "-T", "operator", "status", "/config/run.json"]
    assert "round" in sh("podman-compose", *ask, cwd="deploy")
    wait_until(Path("deploy/out/a/summary.json").exists, seconds=180)
    assert sh("podman", "wait", *(f"{project}-{name}" for name in "abcd")).split() == ["0"] * 4
    assert Path("deploy/out/c/nodes/c/private/node.log").read_text().count("event=listening") == 2
    assert cli("gather", "deploy", "--out", "all").returncode == 0
    assert result_bytes("all") == result_bytes("all/nodes/c") == expected
    assert not list(Path("all").rglob("private"))

    # From the same file and into a folder of the same name, with the first one's containers left.
    file = write(tmp_path, settings | {"init_from": "all"} | MASKED)
    Path("deploy").rename("first")
    assert cli("deploy", "compose", file, "--image", image).returncode == 0
    second = compose_up("deploy", "abcd")
    assert sh("podman", "wait", *(f"{second}-{name}" for name in "abcd")).split() == ["0"] * 4
    assert cli("gather", "deploy", "--out", "second").returncode == 0
    assert result_bytes("all") != result_bytes("second") == result_bytes(run(file, "local").path)


def test_compose_on_two_hosts_under_privacy_goes_on_without_a_lost_container(
    image, namespaces, tmp_path
):
    hosts = {"a": "h1", "b": "h1", "c": "h2", "d": "h2"}
    nodes = {name: {"host": ADDRESSES[host]} for name, host in hosts.items()}
    settings = small(
        topology={"kind": "complete", "nodes": nodes, "links": {"latency": "50ms"}},
        data={"name": "synthetic", "features": 8, "rows": 2000},
        algorithm={"name": "dsgda-local", "rounds": 100, "local_steps": 2},
        privacy={"epsilon": 4},
        absence={"after": "3s"},
        eval_every=10,
    )
    deployed = cli("deploy", "compose", write(tmp_path, settings), "--image", image)
    assert "EXTRAS=privacy" in deployed.stdout
    on, folders = {}, dict(zip(["h1", "h2"], sorted(Path("deploy").glob("n-*")), strict=True))
    for host, folder in folders.items():
        on[host] = ["nsenter", f"--net=/run/netns/{host}", *own_podman(tmp_path / host)]
        project = compose_up(folder, [name for name in hosts if hosts[name] == host], on[host])
    assert sh(*on["h2"], "podman", "exec", f"{project}-c", "ls", "/certs").split() == [
        *("c.key", "c.pem", "ca.pem")
    ]
    wait_for_round(folders["h1"] / "out/a", 20)
    sh(*on["h2"], "podman", "rm", "--force", "--time=0", f"{project}-d")
    for name in "abc":
        assert sh(*on[hosts[name]], "podman", "wait", f"{project}-{name}") == "0\n"
    assert cli("gather", "deploy", "--out", "all").returncode == 0
    summary = summary_of("all")
    assert (summary["status"], summary["members"]) == ("finished", list("abc"))
    assert summary["privacy"]["epsilon"] <= 4 and summary["metrics"]["test_accuracy"] > 0.85


def test_compose_as_an_ordinary_user(image, tmp_path):
    """The user exists only in this rig's mount namespace, and borrows the image."""
    user, home = 20_000, Path(tempfile.mkdtemp(dir=RIG))
    entries = {
        "passwd": f"rig:x:{user}:{user}::{home}:/bin/sh\n",
        "group": f"rig:x:{user}:\n",
        **dict.fromkeys(("subuid", "subgid"), "rig:200000:65536\n"),
    }
    for name, entry in entries.items():
        Path(name).write_text(Path("/etc", name).read_text() + entry)
        sh("mount", "--bind", name, f"/etc/{name}")
    sh("mknod", "-m", "666", "/run/tun", "c", "10", "200")  # the usual mode, which /dev may lack
    sh("mount", "--bind", "/run/tun", "/dev/net/tun")
    (running := Path(f"/run/user/{user}")).mkdir(mode=0o700, parents=True)
    (home / "containers.conf").write_text(PODMAN_SETTINGS)
    (settings := home / ".config/containers").mkdir(parents=True)
    (settings / "storage.conf").write_text('[storage]\ndriver = "overlay"\n')  # vfs copies layers
    assert (
        cli("deploy", "compose", write(home, small(2)), "--image", image, cwd=home).returncode == 0
    )
    sh("podman", "save", "-o", home / "image.tar", image)
    sh("chown", "-R", f"{user}:{user}", home, running)
    as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", "env", "-i"]
    as_user += [f"HOME={home}", "USER=rig", "PATH=/usr/sbin:/usr/bin", f"XDG_RUNTIME_DIR={running}"]
    as_user += [f"CONTAINERS_CONF={home}/containers.conf"]
    try:
        sh(*as_user, "podman", "load", "-i", "image.tar", cwd=home)
        manual = ["PODMAN_USERNS=keep-id", f"DSBO_USER={user}:{user}"]
        project = compose_up(home / "deploy", ["node-0", "node-1"], [*as_user, *manual])
        assert sh(*as_user, "podman", "wait", f"{project}-node-0", cwd=home) == "0\n"
        result = home / "deploy/out/node-0/result.safetensors"
        assert result.stat().st_uid == user
    finally:
        subprocess.run([*as_user, "podman", "system", "reset", "--force"], cwd=home)
        sh("umount", "/dev/net/tun", *(f"/etc/{name}" for name in entries))
        shutil.rmtree(home)


@pytest.fixture
def kubectl(daemon, tmp_path):
    daemon("etcd", "--data-dir", tmp_path / "etcd")
    Path("tokens.csv").write_text('rig,admin,1,"system:masters"\n')
    sh("openssl", "genrsa", "-out", "accounts.key", "2048")
    flags = {
        "etcd-servers": "http://127.0.0.1:2379",
        "bind-address": "127.0.0.1",
        "advertise-address": "192.0.2.1",
        "endpoint-reconciler-type": "none",
        "cert-dir": "api",
        "token-auth-file": "tokens.csv",
        "service-account-key-file": "accounts.key",
        "service-account-signing-key-file": "accounts.key",
        "service-account-issuer": "rig",
        "disable-admission-plugins": "ServiceAccount",  # no controller is here to make one
    }
    daemon("kube-apiserver", *(f"--{name}={value}" for name, value in flags.items()))
    command = [
        "kubectl",
        "--server=https://127.0.0.1:6443",
        "--token=rig",
        "--insecure-skip-tls-verify",
        "--cache-dir=cache",
    ]
    wait_until(
        lambda: (
            subprocess.run([*command, "get", "ns", "default"], capture_output=True).returncode == 0
        )
    )
    return lambda *arguments, **options: sh(*command, *arguments, **options)


def test_kubernetes_accepts_the_manifests_and_their_pods_run(image, kubectl, run, tmp_path):
    file = write(
        tmp_path, small(topology={"kind": "path", "nodes": ["a", "Site_B.2", "c"]}) | MASKED
    )
    assert cli("deploy", "kubernetes", file, "--image", image).returncode == 0
    written = [Path("deploy/kubernetes.yaml"), Path("deploy/private/secrets.yaml")]
    manifests = [each for path in written for each in yaml.safe_load_all(path.read_text())]
    strict = ["--validate=strict", "--warnings-as-errors"]
    kubectl("label", "ns", "default", "pod-security.kubernetes.io/warn=restricted")
    kubectl("apply", "--server-side", *strict, "-f", written[1], "-f", written[0])
    first = set(kubectl("get", KINDS, "-l", "dsbo/run", "-o", "name").split())
    Path("my helpers.py").write_text("# a long module\n" * 30_000)
    other = ["--set", "seed=1", "--set", "ssh.ship=[my helpers.py]", "--out", "second"]
    assert cli("deploy", "kubernetes", file, "--image", image, *other).returncode == 0
    for path in ("second/private/secrets.yaml", "second/kubernetes.yaml"):
        kubectl("apply", "--server-side", *strict, "-f", path)
    assert (
        len(kubectl("get", KINDS, "-l", "dsbo/run", "-o", "name").split()) == 2 * len(first) == 22
    )
    for pod in build_reader_pods(manifests):
        kubectl("create", *strict, "-f", "-", input=json.dumps(pod))

    # Podman stands in for the kubelet, and hostAliases for the headless Service.
    sh("podman", "network", "create", "--internal", "--subnet=10.90.0.0/24", "pods")
    specs = [each["spec"]["template"]["spec"] for each in manifests if each["kind"] == "Job"]
    aliases = [
        {"ip": f"10.90.0.{10 + i}", "hostnames": [f"{s['hostname']}.{s['subdomain']}"]}
        for i, s in enumerate(specs)
    ]
    files = {
        (m["kind"], m["metadata"]["name"]): m.get("data") or m.get("binaryData") for m in manifests
    }
    for spec, alias in zip(specs, aliases, strict=True):
        name = spec["hostname"]
        mounted = {"config": files["ConfigMap", spec["subdomain"]], "certs": files["Secret", name]}
        for volume in spec["volumes"]:  # as a kubelet would, with the owner that fsGroup gives
            (folder := tmp_path / name / volume["name"]).mkdir(parents=True)
            for key, text in mounted.get(volume["name"], {}).items():
                (folder / key).write_bytes(base64.b64decode(text))
            shutil.chown(folder, spec["securityContext"]["fsGroup"])
        volumes = [
            {"name": v["name"], "hostPath": {"path": str(tmp_path / name / v["name"])}}
            for v in spec["volumes"]
        ]
        choices = (each.split("=", 1) for each in KERNEL_CHOICES)  # play kube has its own defaults
        spec["containers"][0]["env"] += [{"name": key, "value": value} for key, value in choices]
        spec["containers"][0]["imagePullPolicy"] = "Never"  # The image is in no registry.
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name},
            "spec": spec | {"hostAliases": aliases, "volumes": volumes},
        }
        sh(
            "podman",
            "play",
            "kube",
            "--network=pods",
            f"--ip={alias['ip']}",
            write(tmp_path, pod, "pod.yaml"),
        )
    assert (
        sh("podman", "wait", *(f"{spec['hostname']}-node" for spec in specs)).split() == ["0"] * 3
    )
    assert (
        cli("gather", *(f"{spec['hostname']}/out" for spec in specs), "--out", "all").returncode
        == 0
    )
    assert result_bytes("all") == result_bytes(run(file, "local").path)
