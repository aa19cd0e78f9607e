"""Settings refer to the user's code as `file.py:Class`, or from Python by the class itself."""

from pathlib import Path
from typing import Any

from pydantic import ValidationInfo

from dsbo_node.common.errors import SettingError
from dsbo_node.config.paths import resolve_path, with_folder_of

# A class that is given as such, as from a notebook, has no file. Settings call it by this prefix
# and its name, under which it is kept here.
IN_PROCESS = "class "
CLASSES_IN_PROCESS: dict[str, type] = {}


def names_a_class(value: Any) -> bool:
    """Say whether a setting refers to the user's code, and not to something built in."""
    if isinstance(value, str):
        return ".py" in value or value.startswith(IN_PROCESS)
    return isinstance(value, type)


def resolve_class(value: str | type, info: ValidationInfo) -> str:
    """Make the file of a `file.py:Class` reference absolute, or remember a class given as such."""
    if isinstance(value, type):
        reference = IN_PROCESS + value.__name__
        CLASSES_IN_PROCESS[reference] = value
        return reference
    if value.startswith(IN_PROCESS):
        return value
    file, _, name = value.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise ValueError(f"'{value}' is not of the form file.py:Class")
    return f"{resolve_path(with_folder_of(value, file), info)}:{name}"


def split_class(reference: str, key: str) -> tuple[Path, str]:
    """Split a resolved `file.py:Class`, the value of the setting `key`. The file must exist."""
    file, _, name = reference.rpartition(":")
    if not Path(file).is_file():
        raise SettingError(key, f"no file {file}; paths start at the run file's folder")
    return Path(file), name
