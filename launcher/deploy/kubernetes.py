"""`dsbo deploy kubernetes`: a Job for each node, so that each has only its own key and volumes."""

import base64
import os
import shlex
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from dsbo_node.errors import InputError
from dsbo_node.folders import require_unused
from dsbo_node.plan import Plan
from dsbo_node.storage import PRIVATE, write_atomically
from launcher.deploy import container
from launcher.deploy.container import PORT, label
from launcher.provisioning.certificates import ensure_tls, keys_of

Manifest = dict[str, Any]

MOST_CONFIG_BYTES = 2**20
RECONNECT = 1800.0  # seconds


def write_kubernetes(plan: Plan, image: str, out: Path) -> None:
    require_unused(out)
    run, family = container.experiment_name(plan, image), container.family_name(plan)
    plan = _patient(plan)
    jobs = {name: f"{run}-{label(name, room=23)}" for name in plan.graph.names}
    tls = ensure_tls(plan, out)
    places = {
        name: {"address": f"{job}.{run}:{PORT}", "listen": f"[::]:{PORT}"}
        for name, job in jobs.items()
    }
    contents = container.contents(plan, tls, places)
    if sum(map(len, contents.config.values())) > MOST_CONFIG_BYTES:
        raise InputError(
            f"{plan.source}: its settings and code pass the 1 MiB that a ConfigMap holds; "
            "install large modules in the image instead of shipping them"
        )

    def manifest(kind: str, name: str, version: str = "v1", **body: Any) -> Manifest:
        return {
            "apiVersion": version,
            "kind": kind,
            "metadata": {"name": name, "labels": {"dsbo/run": run}},
            **body,
        }

    # Nodes must find each other before they are ready.
    service = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {"dsbo/run": run},
        "ports": [{"port": PORT}],
    }
    manifests = [
        manifest("Service", run, spec=service),
        manifest("ConfigMap", run, binaryData=_encoded(contents.config)),
    ]
    secrets: list[Manifest] = []
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    for name, job in jobs.items():
        volumes: dict[str, Manifest] = {
            container.CONFIG: {"configMap": {"name": run}},
            container.OUT: {"persistentVolumeClaim": {"claimName": job}},
            "/tmp": {"emptyDir": {}},
        }
        manifests.append(manifest("PersistentVolumeClaim", job, spec=claim))
        if tls:
            secrets.append(manifest("Secret", job, data=_encoded(keys_of(tls, [name]))))
            volumes[container.CERTS] = {"secret": {"secretName": job, "defaultMode": 0o440}}
        if files := contents.data[name]:
            # A later experiment on the same files uses it too, and one on others must not.
            held = f"{family}-{label(name, room=23)}-data-{container.digest(files)}"
            volumes[container.DATA] = {
                "persistentVolumeClaim": {"claimName": held, "readOnly": True}
            }
            wanted = ", ".join(
                f"{source} as {PurePosixPath(place).relative_to(container.DATA)}"
                for place, source in files.items()
            )
            print(f"Make the volume claim {held}, holding {wanted}")
        pod = _pod(plan, name, image, volumes) | {"hostname": job, "subdomain": run}
        manifests.append(manifest("Job", job, "batch/v1", spec=_job(plan, run, pod)))
    file = out / "kubernetes.yaml"
    write_atomically(file, yaml.safe_dump_all(manifests, sort_keys=False).encode(), mode=0o600)
    files_option = f"-f {shlex.quote(str(file))}"
    if secrets:
        keys = out / PRIVATE / "secrets.yaml"
        write_atomically(keys, yaml.safe_dump_all(secrets, sort_keys=False).encode())
        files_option = f"-f {shlex.quote(str(keys))} {files_option}"
    container.print_extras(plan, image)
    # A plain `apply` copies each object into an annotation, which holds only 256 KiB.
    print(f"Start:   kubectl apply --server-side {files_option}")
    print(f"Watch:   kubectl logs -f job/{next(iter(jobs.values()))}")
    print(f"Results: dsbo gather {shlex.quote(str(file))} --out DIR")
    print(f"Remove:  kubectl delete {files_option}")


def _patient(plan: Plan) -> Plan:
    """A Job waits up to 6 minutes to replace a pod, and the neighbours must outwait that."""
    timeouts = plan.run.timeouts
    if "reconnect" not in timeouts.model_fields_set:
        timeouts = timeouts.model_copy(update={"reconnect": RECONNECT})
    return plan.with_settings(timeouts=timeouts)


def deployed_settings(manifests: list[Manifest]) -> bytes:
    (config,) = (manifest for manifest in manifests if manifest["kind"] == "ConfigMap")
    return base64.b64decode(config["binaryData"]["run.json"])


def _encoded(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(content).decode() for name, content in files.items()}


def _job(plan: Plan, run: str, pod: Manifest) -> Manifest:
    rules = [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        {
            "action": "FailJob",
            "onExitCodes": {"operator": "In", "values": [2]},
        },  # bad input stays bad
    ]
    return {
        "backoffLimit": plan.run.max_restarts,
        "podFailurePolicy": {"rules": rules},
        "template": {"metadata": {"labels": {"dsbo/run": run}}, "spec": pod},
    }


def _pod(plan: Plan, name: str, image: str, volumes: Mapping[str, Manifest]) -> Manifest:
    probe = {"exec": {"command": container.HEALTH}, "periodSeconds": 15, "timeoutSeconds": 10}
    gpu = {"limits": {"nvidia.com/gpu": 1}} if plan.run.device != "cpu" else {}
    host = plan.run.topology.nodes[name].host
    variables = [
        {"name": key, "value": os.environ[key].replace("$", "$$")}
        for key in container.MLFLOW_VARIABLES
        if "mlflow" in (plan.run.log_to or ()) and key in os.environ
    ]
    return {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        **({"nodeSelector": {"kubernetes.io/hostname": host}} if host else {}),
        "securityContext": {
            "runAsNonRoot": True,
            **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), container.USER),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [
            {
                "name": "node",
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "args": container.node_arguments(name),
                **({"env": variables} if variables else {}),
                "resources": {"requests": {"cpu": str(plan.run.threads), "memory": "512Mi"}, **gpu},
                "startupProbe": probe | {"failureThreshold": 20},
                "livenessProbe": probe | {"failureThreshold": 4},
                "securityContext": {
                    "allowPrivilegeEscalation": False,
                    "capabilities": {"drop": ["ALL"]},
                },
                "volumeMounts": [{"name": path[1:], "mountPath": path} for path in volumes],
            }
        ],
        "volumes": [{"name": path[1:], **source} for path, source in volumes.items()],
    }


def reader_pods(manifests: list[Manifest]) -> list[Manifest]:
    """For each Job, an idle pod with only its output volume."""
    pods = []
    for job in (manifest for manifest in manifests if manifest["kind"] == "Job"):
        spec = job["spec"]["template"]["spec"]
        (node,) = spec["containers"]
        reader = {
            key: node[key] for key in ("name", "image", "imagePullPolicy", "securityContext")
        } | {
            "command": ["sleep", "600"],
            "volumeMounts": [{"name": "out", "mountPath": container.OUT, "readOnly": True}],
        }
        own = {key: spec[key] for key in ("restartPolicy", "securityContext")} | {
            "containers": [reader],
            "volumes": [volume for volume in spec["volumes"] if volume["name"] == "out"],
        }
        pods.append(
            {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": f"{job['metadata']['name']}-read"},
                "spec": own,
            }
        )
    return pods
