import base64
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from launcher.deploy.kubernetes import reader_pods
from tests.rigs.conftest import KERNEL_CHOICES, sh
from tests.support.builders import (
    NORTH,
    SOUTH,
    sites,
    small,
    write,
)
from tests.support.outputs import (
    result_bytes,
    wait_for_round,
)
from tests.support.processes import cli, wait_until

pytestmark = pytest.mark.rig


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


def test_compose_with_tls_survives_a_kill(image, run, tmp_path):
    settings = sites([NORTH, SOUTH, SOUTH, NORTH], rounds=2500) | {"checkpoint_every": 100}
    Path("b.csv").rename("it's b.csv")
    settings["topology"]["nodes"]["b"]["data"] = "it's b.csv"
    file = write(tmp_path, settings)
    assert cli("deploy", "compose", file, "--image", image).returncode == 0
    sh("docker-compose", "-f", "deploy/compose.yaml", "config")
    compose = ["podman-compose", "-p", "rig", "-f", "compose.yaml"]
    sh(*compose, "up", "-d", *"abcd", cwd="deploy")
    wait_for_round("deploy/out/a", 200)
    seen = sh("podman", "exec", "rig_c_1", "find", "/certs", "/data", "-type", "f").split()
    assert sorted(seen) == ["/certs/c.key", "/certs/c.pem", "/certs/ca.pem", "/data/c-train.csv"]
    os.kill(int(sh("podman", "inspect", "-f", "{{.State.Pid}}", "rig_c_1")), signal.SIGKILL)
    assert "round" in sh(
        *compose, "run", "--rm", "-T", "operator", "status", "/config/run.json", cwd="deploy"
    )
    wait_until(Path("deploy/out/a/summary.json").exists, seconds=180)
    assert sh("podman", "wait", *(f"rig_{name}_1" for name in "abcd")).split() == ["0"] * 4
    assert Path("deploy/out/c/nodes/c/node.log").read_text().count("event=listening") == 2
    assert cli("gather", "deploy", "--out", "all").returncode == 0
    assert (
        result_bytes("all") == result_bytes("all/nodes/c") == result_bytes(run(file, "local").path)
    )
    assert not list(Path("all").rglob("private"))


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
    file = write(tmp_path, small(topology={"kind": "path", "nodes": ["a", "Site_B.2"]}))
    assert cli("deploy", "kubernetes", file, "--image", image).returncode == 0
    manifests = list(yaml.safe_load_all(Path("deploy/kubernetes.yaml").read_text()))
    strict = ["--validate=strict", "--warnings-as-errors"]
    kubectl("label", "ns", "default", "pod-security.kubernetes.io/warn=restricted")
    kubectl("apply", *strict, "-f", "deploy/kubernetes.yaml")
    for pod in reader_pods(manifests):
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
        spec["containers"][0]["env"] = [{"name": key, "value": value} for key, value in choices]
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
    assert sh("podman", "wait", *(f"{spec['hostname']}-node" for spec in specs)).split() == [
        "0",
        "0",
    ]
    assert (
        cli("gather", *(f"{spec['hostname']}/out" for spec in specs), "--out", "all").returncode
        == 0
    )
    assert result_bytes("all") == result_bytes(run(file, "local").path)
