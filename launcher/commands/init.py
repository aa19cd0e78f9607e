"""`dsbo init`."""

import shlex
from importlib.resources import files
from pathlib import Path

from dsbo_node.errors import InputError


def write_starter(folder: Path) -> None:
    path = folder / "run.yaml"
    if path.exists():
        raise InputError(f"{path} exists; name another folder: dsbo init FOLDER")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(files(__package__).joinpath("starter.yaml").read_bytes())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; name another folder") from None
    print(f"Wrote {path}. Next: dsbo run {shlex.quote(str(path))}")
