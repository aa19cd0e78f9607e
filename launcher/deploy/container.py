"""A node's container has these paths, files and command, which are the same under every engine."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dsbo_node.config.data import BenchmarkImageData
from dsbo_node.config.problem import PRETRAINED
from dsbo_node.config.run import TlsSettings
from dsbo_node.data.tables.readers.text_files import get_whole_suffix
from dsbo_node.planning.plan import Plan
from dsbo_node.planning.real_node_requirements import require_distributable, require_no_hubs
from launcher.provisioning.node_files import (
    DataPathSetting,
    RunSettings,
    find_data_settings,
    find_init_from_files,
    find_pretrained_folder,
    relocate_code,
    require_mountable,
)

PORT = 7400
USER_ID = 10001

CONFIG_DIR = "/config"
CERTS_DIR = "/certs"
DATA_DIR = "/data"
OUT_DIR = "/out"
INIT_FROM_DIR = f"{DATA_DIR}/earlier"
PRETRAINED_DIR = f"{DATA_DIR}/network"
# Downloaded networks and data sets go on the node's volume, so a new container still has them.
CACHE_VARIABLES = {"XDG_CACHE_HOME": f"{OUT_DIR}/.cache"}

HEALTH_COMMAND = ["python3", "-m", "dsbo_node.health", OUT_DIR]


@dataclass(frozen=True)
class ContainerFiles:
    """These are the files that the containers of a run need, apart from keys.

    Attributes:
        config: The content of each file in `CONFIG_DIR`, which is the same for all nodes.
        data_mounts: For each node, the source on this machine of each path in `DATA_DIR`.
    """

    config: dict[str, bytes]
    data_mounts: dict[str, dict[str, str]]


def build_container_files(
    plan: Plan, tls: TlsSettings | None, endpoints: Mapping[str, Mapping[str, str]]
) -> ContainerFiles:
    """Rewrite the run's settings for the paths inside a container, and list what to put there.

    `endpoints` gives each node its `address` and `listen`.
    """
    require_distributable(plan)
    require_no_hubs(plan, "`dsbo deploy`")
    require_mountable(plan)
    record = plan.to_json()
    settings = record["run"]
    _name_downloaded_images(plan, settings)
    data_mounts = _relocate_data(plan, settings)
    if plan.run.init_from:
        settings["init_from"] = INIT_FROM_DIR
        for name, mounts in data_mounts.items():
            for relative, source in find_init_from_files(plan, name).items():
                mounts[f"{INIT_FROM_DIR}/{relative}"] = str(source)
    if network := find_pretrained_folder(plan):
        settings["problem"]["params"]["model"] = PRETRAINED + PRETRAINED_DIR
        for mounts in data_mounts.values():
            mounts[PRETRAINED_DIR] = network
    for name in plan.graph.names:
        settings["topology"]["nodes"][name] |= endpoints[name]
    if tls:
        settings["tls"] = {"path": CERTS_DIR, "operator": tls.operator}
    del settings["ssh"]
    config = relocate_code(plan, settings, PurePosixPath(CONFIG_DIR))
    config["run.json"] = json.dumps(record, indent=1).encode()
    return ContainerFiles(config, data_mounts)


def build_node_arguments(name: str) -> list[str]:
    """Return the arguments of `dsbo`, which is the image's entry point."""
    return ["node", f"{CONFIG_DIR}/run.json", "--name", name, "--out", OUT_DIR]


def list_forwarded_variables(plan: Plan) -> list[str]:
    """Name the user's environment variables that the nodes need too."""
    if "mlflow" in (plan.run.log_to or ()):
        return ["MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME"]
    return []


def print_build_command(plan: Plan, image: str) -> None:
    """Tell the user how to build the image, if the run needs more than the plain one has."""
    extras: set[str] = set(plan.run.log_to or ())
    if plan.run.problem.pretrained:
        extras.add("hf")
    if plan.run.privacy:
        extras.add("privacy")
    options = ["--build-arg", f"EXTRAS={','.join(sorted(extras))}"] if extras else []
    if plan.run.device != "cpu":  # Without options, pip takes torch's usual build, which has CUDA.
        options += ["--build-arg", "TORCH_OPTIONS="]
    if options:
        print(f"Image:   docker build {shlex.join([*options, '-t', image])} .")


def _name_downloaded_images(plan: Plan, settings: RunSettings) -> None:
    """Name this machine's copy of a built-in image data set as `data.path`, to have it mounted."""
    data_dir = os.environ.get("DSBO_DATA_DIR")
    if data_dir and isinstance(plan.run.data, BenchmarkImageData):
        folder = Path(data_dir, plan.run.data.name)
        if folder.is_dir():
            settings["data"].setdefault("path", str(folder.absolute()))


def _relocate_data(plan: Plan, settings: RunSettings) -> dict[str, dict[str, str]]:
    """Point `settings` at data in `DATA_DIR`, and return each node's mounts of that data."""
    sources: dict[str, str] = {}  # This maps a path in the container to the one on this machine.
    data_mounts: dict[str, dict[str, str]] = {}
    for name in plan.graph.names:
        data_mounts[name] = {}
        for setting in find_data_settings(settings, name):
            if setting.path not in sources:  # A shared setting is changed only for the first node.
                target = _choose_data_path(setting, name)
                sources[target] = setting.path
                setting.replace_path(target)
            data_mounts[name][setting.path] = sources[setting.path]
    return data_mounts


def _choose_data_path(setting: DataPathSetting, node: str) -> str:
    prefix = "" if setting.is_shared else f"{node}-"
    # A file keeps its suffix, which tells its format. The key `path` names a folder.
    suffix = "" if setting.key == "path" else get_whole_suffix(Path(setting.path))
    return f"{DATA_DIR}/{prefix}{setting.key}{suffix}"
