"""This module gives a deployment's services, Jobs and volumes names that are valid DNS labels."""

import hashlib
import json
import re
from pathlib import Path

from dsbo_node.planning.plan import Plan
from launcher.provisioning.node_files import find_init_from_files, list_data_paths


def to_dns_label(name: str, max_length: int = 63) -> str:
    """Return `name` as a DNS label. One that must change gets a digest, to keep names distinct."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    if plain == name and name[:1].isalpha() and len(name) <= max_length:
        return name
    prefix = "n-"
    suffix = "-" + hashlib.sha256(name.encode()).hexdigest()[:6]
    room = max_length - len(prefix) - len(suffix)
    return prefix + plain[:room].strip("-") + suffix


def name_run_file(plan: Plan) -> str:
    """Return the prefix that the names of all experiments from one run file share."""
    return to_dns_label(f"dsbo-{Path(plan.source).stem}", max_length=24)


def name_experiment(plan: Plan, image: str) -> str:
    """Return a name that changes with the settings, the image and the files that the nodes read.

    Another experiment therefore never meets this one's finished Jobs, volumes or containers.
    """
    files = [Path(path) for path in list_data_paths(plan, plan.graph.names)]
    for name in plan.graph.names:
        files.extend(find_init_from_files(plan, name).values())
    modified_at = [file.stat().st_mtime for file in files if file.is_file()]
    digest = digest_json([plan.to_json()["run"], plan.identity(), image, modified_at])
    return f"{name_run_file(plan)}-{digest}"


def digest_json(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:8]
