"""`dsbo deploy kubernetes` writes a Job for each node, which has only its own key and volumes."""

import base64
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from dsbo_node.common.errors import ErrorKind, InputError
from dsbo_node.files.durable_storage import PRIVATE, write_atomically
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import require_unused
from launcher.deploy import container
from launcher.deploy.container import PORT, ContainerFiles
from launcher.deploy.resource_names import digest_json, name_experiment, name_run_file, to_dns_label
from launcher.provisioning.certificates import ensure_tls, read_key_files
from launcher.provisioning.placement import remove_user

Manifest = dict[str, Any]

MAX_CONFIG_MAP_BYTES = 2**20
DEFAULT_RECONNECT_SECONDS = 1800.0
_MAX_NODE_LABEL_LENGTH = 23  # A Job's whole name must be a DNS label too.
_LABEL_VALUE = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


@dataclass(frozen=True)
class PodSizes:
    """These are the memory that each node asks for and the size of its volume, as in `512Mi`."""

    memory: str = "512Mi"
    storage: str = "1Gi"

    def __post_init__(self) -> None:
        for option, size in asdict(self).items():
            if not re.fullmatch(r"\d+(\.\d+)?[MGT]i?", size):
                raise InputError(f"--{option}: expected a size such as 800Mi or 4Gi, got '{size}'")


def write_kubernetes(plan: Plan, image: str, out: Path, sizes: PodSizes | None = None) -> None:
    """Write the manifests into the new folder `out`, and print how to use them."""
    require_unused(out)
    experiment = name_experiment(plan, image)
    plan = _with_long_reconnect(plan)
    if plan.run.device != "cpu":  # A pod sees only the one GPU that it is given.
        plan = plan.with_settings(device="cuda")
    for name, node in plan.run.topology.nodes.items():
        if node.host and not re.fullmatch(_LABEL_VALUE, remove_user(node.host)):
            raise InputError(
                f"{plan.source}: topology.nodes.{name}.host: '{node.host}' is no name of a "
                "Kubernetes node; give one that `kubectl get nodes` lists, or remove it"
            )
    tls = ensure_tls(plan, out)
    builder = ManifestBuilder(plan, image, experiment, sizes or PodSizes(), has_keys=bool(tls))
    files = container.build_container_files(plan, tls, builder.list_endpoints())
    if sum(map(len, files.config.values())) > MAX_CONFIG_MAP_BYTES:
        raise InputError(
            f"{plan.source}: its settings and code pass the 1 MiB that a ConfigMap holds; "
            "install large modules in the image instead of shipping them"
        )
    manifests = [builder.build_service(), builder.build_config_map(files)]
    secrets = []
    if variables := _read_forwarded_variables(plan):
        secrets.append(builder.build_variables_secret(variables))
    for name, data_mounts in files.data_mounts.items():
        data_claim = None
        if data_mounts:
            data_claim = _name_data_claim(plan, name, data_mounts)
            print(f"Make the volume claim {data_claim}, holding {_describe_data(data_mounts)}")
        manifests.append(builder.build_output_claim(name))
        manifests.append(builder.build_job(name, files, data_claim))
        if tls:
            secrets.append(builder.build_secret(name, read_key_files(tls, [name])))

    manifests_file = out / "kubernetes.yaml"
    write_atomically(manifests_file, _to_yaml(manifests), mode=0o600)
    file_options = f"-f {shlex.quote(str(manifests_file))}"
    if secrets:
        secrets_file = out / PRIVATE / "secrets.yaml"
        write_atomically(secrets_file, _to_yaml(secrets))
        file_options = f"-f {shlex.quote(str(secrets_file))} {file_options}"

    container.print_build_command(plan, image)
    # A plain `apply` copies each object into an annotation, which holds only 256 KiB.
    print(f"Start:   kubectl apply --server-side {file_options}")
    print(f"Watch:   kubectl logs -f job/{builder.name_job(plan.graph.names[0])}")
    print(f"Results: dsbo gather {shlex.quote(str(manifests_file))} --out DIR")
    print(f"Remove:  kubectl delete {file_options}")


def extract_run_record(manifests: list[Manifest]) -> bytes:
    """Return the run.json that these manifests deploy."""
    (config_map,) = (manifest for manifest in manifests if manifest["kind"] == "ConfigMap")
    return base64.b64decode(config_map["binaryData"]["run.json"])


class ManifestBuilder:
    """This class builds the Kubernetes objects of one experiment.

    The Service, the ConfigMap and the Secret of forwarded variables have the experiment's name. A
    node's output claim and its Secret have the name of its Job.
    """

    def __init__(
        self, plan: Plan, image: str, experiment: str, sizes: PodSizes, has_keys: bool
    ) -> None:
        self._sizes = sizes
        self._plan = plan
        self._image = image
        self._experiment = experiment
        self._has_keys = has_keys

    def name_job(self, node: str) -> str:
        return f"{self._experiment}-{to_dns_label(node, _MAX_NODE_LABEL_LENGTH)}"

    def list_endpoints(self) -> dict[str, dict[str, str]]:
        """Return each node's `address` under the Service, and its `listen`."""
        return {
            node: {
                "address": f"{self.name_job(node)}.{self._experiment}:{PORT}",
                "listen": f"[::]:{PORT}",
            }
            for node in self._plan.graph.names
        }

    def build_service(self) -> Manifest:
        """Build the headless Service that gives each pod a name in DNS."""
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,  # Nodes must find each other before they are ready.
            "selector": self._build_labels(),
            "ports": [{"port": PORT}],
        }
        return self._build_object("Service", self._experiment, spec=spec)

    def build_config_map(self, files: ContainerFiles) -> Manifest:
        content = _encode_files({_to_key(path): text for path, text in files.config.items()})
        return self._build_object("ConfigMap", self._experiment, binaryData=content)

    def build_output_claim(self, node: str) -> Manifest:
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": self._sizes.storage}},
        }
        return self._build_object("PersistentVolumeClaim", self.name_job(node), spec=spec)

    def build_secret(self, node: str, key_files: Mapping[str, bytes]) -> Manifest:
        return self._build_object("Secret", self.name_job(node), data=_encode_files(key_files))

    def build_variables_secret(self, variables: Mapping[str, str]) -> Manifest:
        """Build the Secret of the user's variables, since a server's URI may hold a password."""
        content = _encode_files({name: value.encode() for name, value in variables.items()})
        return self._build_object("Secret", self._experiment, data=content)

    def build_job(self, node: str, files: ContainerFiles, data_claim: str | None) -> Manifest:
        """Build a node's Job. `data_claim` names the volume with its data, if it has any."""
        is_evicted = {"type": "DisruptionTarget", "status": "True"}
        has_bad_input = {"operator": "In", "values": [ErrorKind.INPUT.exit_code]}
        failure_rules = [
            {"action": "Ignore", "onPodConditions": [is_evicted]},
            {"action": "FailJob", "onExitCodes": has_bad_input},  # A restart would not mend it.
        ]
        spec = {
            "backoffLimit": self._plan.run.max_restarts,
            "podFailurePolicy": {"rules": failure_rules},
            "template": {
                "metadata": {"labels": self._build_labels()},
                "spec": self._build_pod_spec(node, files, data_claim),
            },
        }
        return self._build_object("Job", self.name_job(node), api_version="batch/v1", spec=spec)

    def _build_pod_spec(self, node: str, files: ContainerFiles, data_claim: str | None) -> Manifest:
        volumes = self._list_volumes(node, files, data_claim)
        node_container = self._build_container(node)
        node_container["volumeMounts"] = [
            {"name": name_volume(path), "mountPath": path} for path in volumes
        ]
        spec: Manifest = {"restartPolicy": "Never", "automountServiceAccountToken": False}
        if host := self._plan.run.topology.nodes[node].host:
            spec["nodeSelector"] = {"kubernetes.io/hostname": remove_user(host)}
        return spec | {
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": container.USER_ID,
                "runAsGroup": container.USER_ID,
                "fsGroup": container.USER_ID,
                # Otherwise each mount would give the group every file, those in `private/` too.
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [node_container],
            "volumes": [{"name": name_volume(path), **source} for path, source in volumes.items()],
            "hostname": self.name_job(node),
            "subdomain": self._experiment,
        }

    def _list_volumes(
        self, node: str, files: ContainerFiles, data_claim: str | None
    ) -> dict[str, Manifest]:
        """Return the source of each of the node's volumes, by the path where it is mounted."""
        job = self.name_job(node)
        items = [{"key": _to_key(path), "path": path} for path in files.config]
        volumes: dict[str, Manifest] = {
            container.CONFIG_DIR: {"configMap": {"name": self._experiment, "items": items}},
            container.OUT_DIR: {"persistentVolumeClaim": {"claimName": job}},
            "/tmp": {"emptyDir": {}},
        }
        if self._has_keys:
            volumes[container.CERTS_DIR] = {"secret": {"secretName": job, "defaultMode": 0o440}}
        if data_claim:
            claim = {"claimName": data_claim, "readOnly": True}
            volumes[container.DATA_DIR] = {"persistentVolumeClaim": claim}
        return volumes

    def _build_container(self, node: str) -> Manifest:
        run = self._plan.run
        # Without an `imagePullPolicy`, an image that has no tag or `latest` is pulled each time.
        spec: Manifest = {
            "name": "node",
            "image": self._image,
            "args": container.build_node_arguments(node),
        }
        spec["env"] = [
            {"name": name, "value": value} for name, value in container.CACHE_VARIABLES.items()
        ]
        if _read_forwarded_variables(self._plan):
            spec["envFrom"] = [{"secretRef": {"name": self._experiment}}]
        spec["resources"] = {"requests": {"cpu": str(run.threads), "memory": self._sizes.memory}}
        if run.device != "cpu":
            spec["resources"]["limits"] = {"nvidia.com/gpu": 1}
        probe = {
            "exec": {"command": container.HEALTH_COMMAND},
            "periodSeconds": 15,
            "timeoutSeconds": 10,
        }
        spec["startupProbe"] = probe | {"failureThreshold": 20}
        spec["livenessProbe"] = probe | {"failureThreshold": 4}
        spec["securityContext"] = {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        }
        return spec

    def _build_object(self, kind: str, name: str, api_version: str = "v1", **body: Any) -> Manifest:
        metadata = {"name": name, "labels": self._build_labels()}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}

    def _build_labels(self) -> dict[str, str]:
        return {"dsbo/run": self._experiment}


def name_volume(mount_path: str) -> str:
    return mount_path.removeprefix("/")


def _to_key(path: str) -> str:
    """Return a ConfigMap's key for a file. A key has no spaces, slashes or accents."""
    is_valid = re.fullmatch(r"\w[\w.-]{0,252}", path, re.ASCII)
    return path if is_valid else to_dns_label(path)


def _read_forwarded_variables(plan: Plan) -> dict[str, str]:
    names = container.list_forwarded_variables(plan)
    return {name: os.environ[name] for name in names if name in os.environ}


def _with_long_reconnect(plan: Plan) -> Plan:
    """Raise the default of `timeouts.reconnect`, as a Job may take 6 minutes to replace a pod."""
    timeouts = plan.run.timeouts
    if "reconnect" not in timeouts.model_fields_set:
        timeouts = timeouts.model_copy(update={"reconnect": DEFAULT_RECONNECT_SECONDS})
    return plan.with_settings(timeouts=timeouts)


def _name_data_claim(plan: Plan, node: str, data_mounts: Mapping[str, str]) -> str:
    """Name the claim by its files, so that only experiments on the same files share it."""
    label = to_dns_label(node, _MAX_NODE_LABEL_LENGTH)
    return f"{name_run_file(plan)}-{label}-data-{digest_json(data_mounts)}"


def _describe_data(data_mounts: Mapping[str, str]) -> str:
    return ", ".join(
        f"{source} as {PurePosixPath(target).relative_to(container.DATA_DIR)}"
        for target, source in data_mounts.items()
    )


def _encode_files(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(content).decode() for name, content in files.items()}


def _to_yaml(manifests: list[Manifest]) -> bytes:
    return yaml.safe_dump_all(manifests, sort_keys=False).encode()
