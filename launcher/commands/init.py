"""`dsbo init` writes a run file: the starter example, or one for the user's own tables."""

import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsbo_node.common.errors import InputError, SettingError, as_user_error
from dsbo_node.config.yaml_text import as_yaml
from dsbo_node.planning.plan import Plan
from launcher.terminal.console import warn

if TYPE_CHECKING:
    from dsbo_node.data.tables.pipeline import TablePipeline

MAX_READ_ATTEMPTS = 6  # Each attempt applies all the fixes that the one before has found.
_HEADER = """\
# Written by `dsbo init`. Check what it took the columns for, with `dsbo check run.yaml`.
# Paths start at this file's folder.

"""

Settings = dict[str, Any]


def write_starter(folder: Path) -> None:
    """Write the example run file, which needs no data."""
    path = _require_new_run_file(folder)
    _write_run_file(path, files(__package__).joinpath("starter.yaml").read_text())


def write_for_tables(
    folder: Path, tables: Sequence[Path], target: str, options: Mapping[str, Any]
) -> None:
    """Write a run file with one site for each table, and print how the columns were understood.

    Every setting that a run would ask to have added is added. `options` holds keys of `data`.
    """
    # These import Arrow and torch, which the starter does not need.
    from dsbo_node.data.tables.agreement.label_spelling_check import has_unsent_classes
    from launcher.commands.init_column_summary import describe_columns

    path = _require_new_run_file(folder)
    given = {"name": "table", "target": target}
    for key, value in options.items():
        given[key.removeprefix("data.")] = value
    settings, source = _read_tables_with_fixes(_build_settings(tables, data_section=given))
    print("\n".join(describe_columns(source)))
    if has_unsent_classes(source.tables.values()):  # A run would ask for their names.
        target_levels = {source.encoder.target.name: source.encoder.target.levels}
        settings["data"]["levels"] = target_levels | settings["data"].get("levels", {})
    _print_added_keys([key for key in settings["data"] if key not in given])
    _make_paths_relative(settings, folder)
    _write_run_file(path, _HEADER + as_yaml(settings))


def _build_settings(tables: Sequence[Path], data_section: Mapping[str, Any]) -> Settings:
    nodes = {
        name: {"data": {"train": str(table.absolute())}}
        for name, table in zip(_name_sites(tables), tables, strict=True)
    }
    return {
        "topology": {"kind": "ring" if len(nodes) > 2 else "path", "nodes": nodes},
        "problem": {"name": "l2-tuning"},
        "data": dict(data_section),
        "algorithm": {"name": "dsgda-local"},
    }


def _name_sites(tables: Sequence[Path]) -> list[str]:
    """Name each site by the last word that tells its table's path from the others.

    For data/north.csv beside data/south.csv, that is `north`. If this gives no distinct names,
    the sites are numbered.
    """
    words_by_table = [re.findall(r"[A-Za-z0-9_-]+", str(path.with_suffix(""))) for path in tables]
    common_words = set.intersection(*map(set, words_by_table)) | {"csv", "tsv"}
    names = []
    for words in words_by_table:
        candidates = [word for word in words if word not in common_words] or words
        names.append(candidates[-1].lstrip("_-")[:63] if candidates else "")
    are_distinct = len({name.lower() for name in names}) == len(names)
    if all(names) and are_distinct:
        return names
    return [f"site-{number}" for number in range(1, len(tables) + 1)]


def _read_tables_with_fixes(settings: Settings) -> "tuple[Settings, TablePipeline]":
    """Apply the fixes that the readers propose until all tables can be read.

    Returns the settings with those fixes, and the tables as they were read.
    """
    from dsbo_node.data.tables.issues import TableError, with_fix
    from dsbo_node.data.tables.pipeline import read_pooled

    attempts = 0
    while True:
        attempts += 1
        try:
            return settings, read_pooled(Plan.read(settings).run, warn)
        except SettingError as error:
            raise as_user_error(error, "the tables") from None
        except TableError as error:
            fixed = settings | with_fix(settings, error.to_paste)
            if fixed == settings or attempts == MAX_READ_ATTEMPTS:
                problems = "\n".join(finding.message for finding in error.issues)
                raise InputError(f"{problems}\nGive any key of `data` as --set KEY=VALUE") from None
            settings = fixed


def _print_added_keys(added: Collection[str]) -> None:
    if added:
        print(f"To read them so, it added under data: {', '.join(added)}")
    if "columns" in added and "skip_rows" not in added:
        print("It found no header. Check the target's place under `columns`, and name the rest.")


def _make_paths_relative(settings: Settings, folder: Path) -> None:
    """Let each table's path start at `folder`, and write it in the short form where possible."""
    for node in settings["topology"]["nodes"].values():
        data = node["data"]
        data["train"] = os.path.relpath(Path(data["train"]).resolve(), folder.resolve())
        if data.keys() == {"train"}:
            node["data"] = data["train"]


def _require_new_run_file(folder: Path) -> Path:
    path = folder / "run.yaml"
    if path.exists():
        raise InputError(f"{path} exists; name another folder: dsbo init FOLDER")
    return path


def _write_run_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; name another folder") from None
    print(f"Wrote {path}. Next: dsbo run {shlex.quote(str(path))}")
