"""How a node looks from inside its container, under any engine."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dsbo_node.config.data import ImageData
from dsbo_node.config.problem import PRETRAINED
from dsbo_node.config.run import Tls
from dsbo_node.data.tables.readers.packing import whole_suffix
from dsbo_node.plan import Plan
from dsbo_node.requirements import require_distributable
from launcher.provisioning.node_files import (
    data_paths,
    data_slots,
    earlier_files,
    move_code,
    pretrained_folder,
    require_mountable,
)

PORT = 7400
USER = 10001
CONFIG, CERTS, DATA, OUT = "/config", "/certs", "/data", "/out"
EARLIER, NETWORK = f"{DATA}/earlier", f"{DATA}/network"
MLFLOW_VARIABLES = ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME")
HEALTH = ["python3", "-m", "dsbo_node.health", OUT]


def label(name: str, room: int = 63) -> str:
    """A DNS label. Names that need changing get a suffix, so that they stay distinct."""
    plain = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    if plain == name and name[:1].isalpha() and len(name) <= room:
        return name
    return f"n-{plain[: room - 9].strip('-')}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def family_name(plan: Plan) -> str:
    """What all experiments from one run file share."""
    return label(f"dsbo-{Path(plan.source).stem}", room=24)


def experiment_name(plan: Plan, image: str) -> str:
    """Another experiment must not meet this one's finished Jobs, volumes or containers."""
    files = [Path(path) for path in data_paths(plan, plan.graph.names)]
    files += [f for name in plan.graph.names for f in earlier_files(plan, name).values()]
    changed = [file.stat().st_mtime for file in files if file.is_file()]
    return f"{family_name(plan)}-{digest([plan.to_json()['run'], plan.identity(), image, changed])}"


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:8]


def print_extras(plan: Plan, image: str) -> None:
    if extras := needed_extras(plan):
        build = ["--build-arg", f"EXTRAS={','.join(extras)}", "-t", image]
        print(f"Image:   docker build {shlex.join(build)} .")


def node_arguments(name: str) -> list[str]:
    return ["node", f"{CONFIG}/run.json", "--name", name, "--out", OUT]


@dataclass(frozen=True)
class Contents:
    config: dict[str, bytes]  # the files in CONFIG, the same for all nodes
    data: dict[str, dict[str, str]]  # for each node: the place in the container, and the source


def contents(plan: Plan, tls: Tls | None, places: Mapping[str, Mapping[str, str]]) -> Contents:
    """`places` gives each node its `address` and `listen`."""
    stored = plan.to_json()
    settings, sources = stored["run"], dict[str, str]()
    require_distributable(plan)
    require_mountable(plan)
    root = os.environ.get("DSBO_DATA_DIR")
    if isinstance(images := plan.run.data, ImageData) and root and Path(root, images.name).is_dir():
        settings["data"].setdefault("path", str(Path(root, images.name).absolute()))
    network = pretrained_folder(plan)
    data: dict[str, dict[str, str]] = {name: {} for name in plan.graph.names}
    for name in plan.graph.names:
        for slot in data_slots(settings, name):
            if (path := slot.holder[slot.key]) not in sources:
                owner = "" if slot.is_shared else f"{name}-"
                suffix = whole_suffix(Path(path)) if slot.role != "path" else ""
                slot.holder[slot.key] = f"{DATA}/{owner}{slot.role}{suffix}"
                sources[slot.holder[slot.key]] = path
            data[name][slot.holder[slot.key]] = sources[slot.holder[slot.key]]
        settings["topology"]["nodes"][name] |= places[name]
        data[name] |= {f"{EARLIER}/{at}": str(f) for at, f in earlier_files(plan, name).items()}
        data[name] |= {NETWORK: network} if network else {}
    if plan.run.init_from:
        settings["init_from"] = EARLIER
    if network:
        settings["problem"]["params"]["model"] = PRETRAINED + NETWORK
    if tls:
        settings["tls"] = {"path": CERTS, "operator": tls.operator}
    settings.pop("ssh")
    files = move_code(plan, settings, lambda name: f"{CONFIG}/{name}")
    return Contents(files | {"run.json": json.dumps(stored, indent=1).encode()}, data)


def needed_extras(plan: Plan) -> list[str]:
    run = plan.run
    needed = {"hf": run.problem.pretrained, "privacy": run.privacy}
    return sorted({*filter(needed.get, needed), *(run.log_to or ())})
