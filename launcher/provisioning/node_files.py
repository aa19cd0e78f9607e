"""Which files a node needs on another machine, and how its settings point at them there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from dsbo_node.config.class_references import split_class
from dsbo_node.config.data import TableData
from dsbo_node.config.document import read_limited
from dsbo_node.errors import InputError
from dsbo_node.folders import LOCAL, RESULT, SPLIT_RECORD, RunFolder
from dsbo_node.local_code import imported_files
from dsbo_node.plan import Plan
from dsbo_node.trusted_code import remember_code

Settings = dict[str, Any]  # a run as JSON
MAX_CODE_BYTES = 2**20
_FILE_KEYS = ("train", "val", "test", "path")


@dataclass(frozen=True)
class DataSlot:
    """Where the settings name a file: `holder[key]` is its path."""

    is_shared: bool  # by all nodes
    role: str  # such as train
    holder: Settings
    key: str


def data_slots(settings: Settings, name: str) -> Iterator[DataSlot]:
    """Of the files that this node reads."""
    shared = settings.get("data")
    for section in filter(None, [shared, settings["topology"]["nodes"][name].get("data")]):
        for role in filter(section.__contains__, _FILE_KEYS):
            place = (section[role], "file") if isinstance(section[role], dict) else (section, role)
            yield DataSlot(section is shared, role, *place)


def data_paths(plan: Plan, names: Sequence[str]) -> list[str]:
    """All that these nodes read, but for the images that a table names."""
    settings = plan.to_json()["run"]
    paths = {slot.holder[slot.key] for name in names for slot in data_slots(settings, name)}
    return sorted(paths.union(filter(None, [pretrained_folder(plan)])))


def pretrained_folder(plan: Plan) -> str | None:
    network = plan.run.problem.pretrained
    return network if network and Path(network).is_absolute() else None


def require_mountable(plan: Plan) -> None:
    """A container sees only the files that the settings name."""
    if isinstance(data := plan.run.data, TableData) and data.name == "table" and data.image:
        raise InputError(
            f"{plan.source}: data.image: the files that a column names do not reach a container; "
            "give folders of images, with data: {name: images}"
        )


def earlier_files(plan: Plan, name: str) -> dict[str, Path]:
    """What a node needs of `init_from`, by its path in there. Of private files, only its own."""
    if not (earlier := plan.run.init_from):
        return {}
    own = RunFolder(earlier).node(name)
    wanted = [earlier / RESULT, own.path / RESULT, own.private / LOCAL]
    wanted.append(own.private / SPLIT_RECORD)
    wanted += own.private.glob("checkpoint-*")
    if not any(earlier.glob("**/*.safetensors")):
        raise InputError(
            f"{plan.source}: init_from: {earlier} has no result or checkpoint; name a run directory"
        )
    return {path.relative_to(earlier).as_posix(): path for path in wanted if path.is_file()}


def move_code(plan: Plan, settings: Settings, place: Callable[[str], str]) -> dict[str, bytes]:
    """Point `settings` at `place(file name)` for the user's code, and return that code by name."""
    remember_code(plan.run)  # the results will come back, and need it to predict
    paths, listed = list(plan.run.ssh.ship), {path.name for path in plan.run.ssh.ship}
    for key, reference in plan.run.user_code.values():
        path, name = split_class(reference, key)
        *sections, last = key.split(".")
        reduce(getitem, sections, settings)[last] = f"{place(path.name)}:{name}"
        beside = (each for each in imported_files(path) if each.parent == path.parent)
        paths += [path, *(each for each in beside if each.name not in listed)]
    files: dict[str, Path] = {}
    for path in paths:
        if (other := files.setdefault(path.name, path)) != path:
            raise InputError(f"{other} and {path} travel in one folder; rename one")
    return {name: read_limited(path, MAX_CODE_BYTES) for name, path in files.items()}
