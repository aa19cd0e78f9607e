"""Short-lived pods mount a node's output volume, because a finished pod cannot be entered."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from dsbo_node.common.errors import RunError
from launcher.deploy.container import OUT_DIR
from launcher.deploy.kubernetes import Manifest, name_volume

READER_SUFFIX = "-read"  # A reader pod has its Job's name with this suffix.


def build_reader_pods(manifests: list[Manifest]) -> list[Manifest]:
    """Return an idle pod for each Job, which has only that Job's output volume."""
    return [_build_reader_pod(manifest) for manifest in manifests if manifest["kind"] == "Job"]


@contextmanager
def run_pod(pod: Manifest) -> Iterator[str]:
    """Create the pod, provide its name once it is ready, and delete it afterwards."""
    name = pod["metadata"]["name"]
    _run_kubectl("create", "-f", "-", stdin_text=json.dumps(pod))
    try:
        _run_kubectl("wait", "--for=condition=Ready", "--timeout=300s", f"pod/{name}")
        yield name
    finally:
        _run_kubectl("delete", "--wait=false", f"pod/{name}")


def _build_reader_pod(job: Manifest) -> Manifest:
    node_pod = job["spec"]["template"]["spec"]
    (node_container,) = node_pod["containers"]
    output_volume = name_volume(OUT_DIR)
    reader = {
        "name": node_container["name"],
        "image": node_container["image"],
        "securityContext": node_container["securityContext"],
        "command": ["sleep", "600"],
        "volumeMounts": [{"name": output_volume, "mountPath": OUT_DIR, "readOnly": True}],
    }
    if policy := node_container.get("imagePullPolicy"):  # The image may be in no registry.
        reader["imagePullPolicy"] = policy
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"{job['metadata']['name']}{READER_SUFFIX}"},
        "spec": {
            "restartPolicy": node_pod["restartPolicy"],
            "securityContext": node_pod["securityContext"],
            "containers": [reader],
            "volumes": [each for each in node_pod["volumes"] if each["name"] == output_volume],
        },
    }


def _run_kubectl(*arguments: str, stdin_text: str = "") -> None:
    command = ["kubectl", *arguments]
    try:
        subprocess.run(command, input=stdin_text, text=True, check=True, stdout=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError) as error:
        raise RunError(f"kubectl {arguments[0]} failed: {error}") from None
