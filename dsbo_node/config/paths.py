"""Paths in settings are made absolute. They start at the folder of the file that names them."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from dsbo_node.config.section import describe_value

MAX_PATH_LENGTH = 4096


class OverrideString(str):
    """This text overrides a run file's. As a path it starts at `folder`, not at the run file."""

    folder: Path

    @classmethod
    def at(cls, text: str | Path, folder: Path) -> "OverrideString":
        override = cls(text)
        override.folder = folder
        return override


def with_folder_of(whole: str, part: str) -> str:
    """Return a part of a setting's text so that, as a path, it starts where the whole would."""
    return OverrideString.at(part, whole.folder) if isinstance(whole, OverrideString) else part


def absolute_path(path: str | Path, default_folder: Path) -> Path:
    """Make a path absolute. It starts at `default_folder`, unless it is an override."""
    folder = path.folder if isinstance(path, OverrideString) else default_folder
    # Unlike `Path.expanduser`, this leaves a name such as ~data.csv as it is.
    return folder / os.path.expanduser(path)  # noqa: PTH111


def resolve_path(value: Any, info: ValidationInfo) -> Path:
    """Validate a setting as a path, and make it absolute."""
    if not isinstance(value, str | Path):
        raise ValueError(f"expected a path, got {describe_value(value)}")
    if len(str(value)) > MAX_PATH_LENGTH or "\n" in str(value):
        raise ValueError("expected a path, got what may be a file's content")
    return absolute_path(value, info.context["folder"] if info.context else Path.cwd())


FilePath = Annotated[Path, BeforeValidator(resolve_path)]
