"""Compose projects and Kubernetes manifests have what their engines need, or are refused."""

import base64
import json
import re
from pathlib import Path

import pytest
import yaml

from dsbo_node.planning.plan import Plan
from launcher.deploy.compose import write_compose
from launcher.deploy.kubernetes import extract_run_record
from tests.support.builders import (
    small,
    write,
)
from tests.support.processes import cli


def write_own_package():
    Path("tools").mkdir()
    Path("tools/__init__.py").touch()
    Path("tools/größe.py").write_text("from dsbo import Problem")
    Path("my model.py").write_text("from tools.größe import Problem")
    return {"name": "my model.py:Problem"}


def test_a_local_package_travels_too():
    write_compose(Plan.read(small(problem=write_own_package())), "dsbo", Path("out"))
    assert Path("out/config/tools/größe.py").read_text() == "from dsbo import Problem"
    assert Path("out/config/tools/__init__.py").exists()


def deploy_on_kubernetes(settings, *options):
    done = cli("deploy", "kubernetes", write(Path(), settings), *options)
    assert done.returncode == 0, done.stderr
    manifests = list(yaml.safe_load_all(Path("deploy/kubernetes.yaml").read_text()))
    by_kind = {manifest["kind"]: manifest for manifest in manifests}
    return by_kind, by_kind["Job"]["spec"]["template"]["spec"], done.stdout


def test_kubernetes_gets_valid_keys_for_any_files_name():
    by_kind, pod, _ = deploy_on_kubernetes(small(problem=write_own_package()))
    paths = {item["key"]: item["path"] for item in pod["volumes"][0]["configMap"]["items"]}
    assert paths.keys() == by_kind["ConfigMap"]["binaryData"].keys()
    assert all(re.fullmatch(r"[-._a-zA-Z0-9]+", key) for key in paths)
    assert {*paths.values()} == {"run.json", "my model.py", "tools/__init__.py", "tools/größe.py"}


def test_a_pod_has_its_sizes_its_host_one_gpu_and_no_password(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "https://me:swordfish@tracking.example")
    nodes = {"a": {"host": "me@alpha"}}
    settings = small(topology={"nodes": nodes}, device="cuda:1", log_to="mlflow", insecure=True)
    by_kind, pod, printed = deploy_on_kubernetes(settings, "--memory", "6Gi", "--storage", "20Gi")
    (container,) = pod["containers"]
    assert container["resources"]["requests"]["memory"] == "6Gi"
    assert by_kind["PersistentVolumeClaim"]["spec"]["resources"]["requests"]["storage"] == "20Gi"
    assert pod["nodeSelector"] == {"kubernetes.io/hostname": "alpha"}
    assert json.loads(extract_run_record(by_kind.values()))["run"]["device"] == "cuda"
    assert "--build-arg TORCH_OPTIONS= " in printed
    assert "imagePullPolicy" not in container
    assert container["env"] == [{"name": "XDG_CACHE_HOME", "value": "/out/.cache"}]
    assert pod["securityContext"]["fsGroupChangePolicy"] == "OnRootMismatch"

    assert "swordfish" not in Path("deploy/kubernetes.yaml").read_text()
    (secret,) = yaml.safe_load_all(Path("deploy/private/secrets.yaml").read_text())
    assert container["envFrom"] == [{"secretRef": {"name": secret["metadata"]["name"]}}]
    assert b"swordfish" in base64.b64decode(secret["data"]["MLFLOW_TRACKING_URI"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["kubernetes", "--memory", "512"], "--memory: expected a size"),
        (["kubernetes", "--set", "topology.nodes={a: {host: 'fe80::1'}}"], "no name of a Kub"),
        (["compose", "--storage", "4Gi"], "only for kubernetes"),
        (["compose", "--model", "runs/old"], "does not evaluate models"),
    ],
)
def test_what_a_deployment_cannot_do_is_refused_by_name(arguments, message):
    engine, *options = arguments
    done = cli("deploy", engine, write(Path(), small()), *options)
    assert done.returncode == 2 and message in done.stderr
    assert not Path("deploy").exists()


def test_nodes_are_ranked_within_their_host():
    nodes = {name: {"host": host} for name, host in zip("abcd", "xyxy", strict=True)}
    plan = Plan.read(small(topology={"kind": "ring", "nodes": nodes}, device="cuda"))
    write_compose(plan, "dsbo", Path("deploy"))
    services = yaml.safe_load(Path("deploy/y/compose.yaml").read_text())["services"]
    assert [services[name]["environment"][-1] for name in "bd"] == ["LOCAL_RANK=0", "LOCAL_RANK=1"]
