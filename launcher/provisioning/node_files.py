"""This module finds the files that a node needs elsewhere: data, code and an earlier run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from dsbo_node.common.errors import InputError
from dsbo_node.config.class_references import split_class
from dsbo_node.config.data import TableData
from dsbo_node.config.document import read_limited
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import LOCAL, RESULT, SPLIT_RECORD, RunFolder
from dsbo_node.user_code.local_imports import find_imported_files
from dsbo_node.user_code.trust_store import remember_code

RunSettings = dict[str, Any]  # This is the `run` entry of `Plan.to_json()`.
MAX_CODE_BYTES = 2**20
_PATH_KEYS = ("train", "val", "test", "path")


@dataclass(frozen=True)
class DataPathSetting:
    """This is a place in a run's settings that names a data file or folder.

    Attributes:
        section: The `data` section of the run or of one node.
        key: The key in that section, such as `train`. Its value is either a path, or a file's
            settings with the path as `file`.
        is_shared: Whether the section is the run's, which holds for all nodes.
    """

    section: dict[str, Any]
    key: str
    is_shared: bool

    @property
    def path(self) -> str:
        value = self.section[self.key]
        return str(value["file"] if isinstance(value, dict) else value)

    def replace_path(self, path: str) -> None:
        """Change the settings in place, so that they name `path`."""
        if isinstance(self.section[self.key], dict):
            self.section[self.key]["file"] = path
        else:
            self.section[self.key] = path


def find_data_settings(settings: RunSettings, name: str) -> Iterator[DataPathSetting]:
    """Yield the setting of each data file or folder that the node reads."""
    shared = settings.get("data") or {}
    own = settings["topology"]["nodes"][name].get("data") or {}
    for section in (shared, own):
        for key in _PATH_KEYS:
            if key in section:
                yield DataPathSetting(section, key, is_shared=section is shared)


def list_data_paths(plan: Plan, names: Sequence[str]) -> list[str]:
    """List the data that these nodes read, and the folder of any pretrained network.

    The images that a table's column names are not listed.
    """
    settings = plan.to_json()["run"]
    paths = {setting.path for name in names for setting in find_data_settings(settings, name)}
    if network := find_pretrained_folder(plan):
        paths.add(network)
    return sorted(paths)


def find_pretrained_folder(plan: Plan) -> str | None:
    """Return the folder of the run's pretrained network, unless it has none or names a hub's."""
    network = plan.run.problem.pretrained
    return network if network and Path(network).is_absolute() else None


def require_mountable(plan: Plan) -> None:
    """Refuse data that a container would not see, which is any that the settings do not name."""
    data = plan.run.data
    if isinstance(data, TableData) and data.name == "table" and data.image:
        raise InputError(
            f"{plan.source}: data.image: the files that a column names do not reach a container; "
            "give folders of images, with data: {name: images}"
        )


def find_init_from_files(plan: Plan, name: str) -> dict[str, Path]:
    """Return the files of `init_from` that a node needs, by their paths within that run.

    Of the private files, a node gets only its own.
    """
    earlier = plan.run.init_from
    if not earlier:
        return {}
    if not any(earlier.glob("**/*.safetensors")):
        raise InputError(
            f"{plan.source}: init_from: {earlier} has no result or checkpoint; name a run directory"
        )
    own = RunFolder(earlier).node(name)
    wanted = [
        earlier / RESULT,
        own.path / RESULT,
        own.private / LOCAL,
        own.private / SPLIT_RECORD,
        *own.private.glob("checkpoint-*"),
    ]
    return {path.relative_to(earlier).as_posix(): path for path in wanted if path.is_file()}


def relocate_code(
    plan: Plan, settings: RunSettings, destination: PurePosixPath
) -> dict[str, bytes]:
    """Point `settings` at the user's code in `destination`, and return the files to put there.

    These are the files that the run names, the modules and packages beside them that they import,
    and those of `ssh.ship`. The keys are paths within `destination`.
    """
    remember_code(plan.run)  # The results will come back, and need this code to predict.
    named_paths = [(path.name, path) for path in plan.run.ssh.ship]
    listed_names = {name for name, _ in named_paths}
    for key, reference in plan.run.user_code.values():
        path, class_name = split_class(reference, key)
        _set_dotted_key(settings, key, f"{destination / path.name}:{class_name}")
        named_paths.append((path.name, path))
        for imported in find_imported_files(path):
            name = imported.relative_to(path.parent).as_posix()
            if name not in listed_names:
                named_paths.append((name, imported))
    paths_by_name: dict[str, Path] = {}
    for name, path in named_paths:
        first = paths_by_name.setdefault(name, path)
        if first != path:
            raise InputError(f"{first} and {path} travel in one folder; rename one")
    return {name: read_limited(path, MAX_CODE_BYTES) for name, path in paths_by_name.items()}


def _set_dotted_key(settings: RunSettings, key: str, value: str) -> None:
    *parents, last = key.split(".")
    section = settings
    for parent in parents:
        section = section[parent]
    section[last] = value
