"""`dsbo init`."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from dsbo_node.config.yaml_text import as_yaml
from dsbo_node.errors import InputError, SettingError, explained
from launcher.terminal.console import warn

MOST_TRIES = 6  # each mends all that the last one found
_ABOVE = """\
# Written by `dsbo init`. Check what it took the columns for, with `dsbo check run.yaml`.
# Paths start at this file's folder.

"""

Settings = dict[str, Any]


def write_starter(folder: Path) -> None:
    _write(_new_file(folder), files(__package__).joinpath("starter.yaml").read_text())


def write_for_tables(
    folder: Path, tables: Sequence[Path], target: str, options: Mapping[str, Any]
) -> None:
    """One site for each table. Whatever a run would ask to have added is added."""
    from dsbo_node.data.tables.labels import has_unsent_classes  # these import Arrow and torch
    from launcher.commands.init_columns import describe_columns

    path = _new_file(folder)
    nodes = {name: {"data": {"train": str(table.absolute())}} for name, table in _sites(tables)}
    own = {name.removeprefix("data."): value for name, value in options.items()}
    settings, source = _mended(
        {
            "topology": {"kind": "ring" if len(nodes) > 2 else "path", "nodes": nodes},
            "problem": {"name": "l2-tuning"},
            "data": {"name": "table", "target": target} | own,
            "algorithm": {"name": "dsgda-local"},
        }
    )
    print("\n".join(describe_columns(source)))
    if has_unsent_classes(source.sheets.values()):  # a run would ask for their names
        levels = {source.schema.target.name: source.schema.target.levels} | settings["data"].get(
            "levels", {}
        )
        settings["data"]["levels"] = levels
    if added := [name for name in settings["data"] if name not in ("name", "target", *own)]:
        print(f"To read them so, it added under data: {', '.join(added)}")
    if "columns" in added and "skip_rows" not in added:
        print("It found no header. Check the target's place under `columns`, and name the rest.")
    for node in settings["topology"]["nodes"].values():
        node["data"]["train"] = os.path.relpath(
            Path(node["data"]["train"]).resolve(), folder.resolve()
        )
        if node["data"].keys() == {"train"}:
            node["data"] = node["data"]["train"]
    _write(path, _ABOVE + as_yaml(settings))


def _mended(settings: Settings) -> tuple[Settings, Any]:
    """The settings under which all tables can be read, and the tables as read."""
    from dsbo_node.data.tables.findings import Unreadable, with_fix
    from dsbo_node.data.tables.source import read_pooled
    from dsbo_node.plan import Plan

    for tries_left in reversed(range(MOST_TRIES)):
        try:
            return settings, read_pooled(Plan.read(settings).run, warn)
        except SettingError as error:
            raise explained(error, "the tables") from None
        except Unreadable as error:
            mended = settings | with_fix(settings, error.to_paste)
            if mended == settings or not tries_left:
                problems = "\n".join(finding.message for finding in error.findings)
                raise InputError(f"{problems}\nGive any key of `data` as --set KEY=VALUE") from None
            settings = mended
    raise AssertionError


def _sites(tables: Sequence[Path]) -> list[tuple[str, Path]]:
    """Named by what tells their paths apart: `north` for data/north.csv beside data/south.csv."""
    words = [re.findall(r"[A-Za-z0-9_-]+", str(table.with_suffix(""))) for table in tables]
    common = set.intersection(*map(set, words)) | {"csv", "tsv"}
    names = [
        "-".join([word for word in own if word not in common][-1:] or own[-1:]).lstrip("_-")[:63]
        for own in words
    ]
    if not all(names) or len(set(map(str.lower, names))) < len(names):
        names = [f"site-{number}" for number in range(1, len(tables) + 1)]
    return list(zip(names, tables, strict=True))


def _new_file(folder: Path) -> Path:
    if (path := folder / "run.yaml").exists():
        raise InputError(f"{path} exists; name another folder: dsbo init FOLDER")
    return path


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; name another folder") from None
    print(f"Wrote {path}. Next: dsbo run {shlex.quote(str(path))}")
