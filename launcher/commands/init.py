"""`dsbo init` writes a run file: the starter example, or one for the sites' own tables."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from dsbo_node.common.errors import InputError, join_limited
from dsbo_node.config.yaml_text import parse_yaml
from dsbo_node.data.minimum_row_counts import training_rows_needed
from dsbo_node.planning.plan import Plan
from launcher.commands.describe import print_escaped, write_new_file
from launcher.descriptions import column_table
from launcher.descriptions.description_file import read_description
from launcher.descriptions.run_file import format_run_file, needs_certificates
from launcher.descriptions.site_description import Settings, SiteDescription, name_sites
from launcher.descriptions.study import Study, join_descriptions
from launcher.descriptions.table_inspection import inspect_table, join_inspected_tables
from launcher.terminal.formatting import escape_unprintable, format_count

_OTHER_FOLDER = "name another folder: dsbo init FOLDER"


def write_starter(folder: Path) -> None:
    """Write the example run file, which needs no data."""
    path = _require_new_run_file(folder)
    write_new_file(path, files(__package__).joinpath("starter.yaml").read_text(), _OTHER_FOLDER)
    print(f"Wrote {path}. Next: dsbo run {shlex.quote(str(path))}")


def write_for_tables(folder: Path, tables: Sequence[Path], settings: Settings) -> None:
    """Write a run file with a site for each of these tables. `settings` are keys of `data`."""
    path = _require_new_run_file(folder)
    _require_distinct(tables)
    inspected, problems = [], []
    for site, table in zip(name_sites(tables), tables, strict=True):
        try:
            file = os.path.relpath(table.resolve(), folder.resolve())
            inspected.append(inspect_table(table, site, file, settings))
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(dict.fromkeys(problems)))
    for each in inspected:
        print_escaped(each.format_summary())

    study = join_inspected_tables(inspected)
    _show_and_write(study, path, are_files_here=True)
    if not study.disagreements:
        print(f"Wrote {path}. Next: dsbo run {shlex.quote(str(path))}")


def write_for_descriptions(folder: Path, paths: Sequence[Path], settings: Settings) -> None:
    """Write a run file from the files of `dsbo describe` alone. `settings` are keys of `data`."""
    path = _require_new_run_file(folder)
    _require_distinct(paths)
    try:
        study = join_descriptions(_read_descriptions(paths), settings)
        _show_and_write(study, path, are_files_here=False)
    except InputError as error:  # It may quote a description, which anyone may have written.
        raise InputError(escape_unprintable(str(error))) from None
    if not study.disagreements:
        print(f"Wrote {path}.")
    print_escaped(_list_next_steps(study, path))


def _read_descriptions(paths: Sequence[Path]) -> list[SiteDescription]:
    descriptions = [read_description(each) for each in paths]
    if len({each.site.lower() for each in descriptions}) < len(descriptions):
        print("Some sites have the same name, so all are named after their descriptions' paths.")
        descriptions = [
            replace(each, profile=replace(each.profile, site=site))
            for each, site in zip(descriptions, name_sites(paths), strict=True)
        ]
    print_escaped(
        f"Site {each.site}: about {format_count(each.rows, 'row')} of {each.file}"
        for each in descriptions
    )
    return descriptions


def _require_new_run_file(folder: Path) -> Path:
    path = folder / "run.yaml"
    if path.exists():
        raise InputError(f"{path} exists; {_OTHER_FOLDER}")
    return path


def _require_distinct(paths: Sequence[Path]) -> None:
    seen = set()
    for path in paths:
        if path.resolve() in seen:
            raise InputError(f"{path} is given twice; each file is one site")
        seen.add(path.resolve())


def _show_and_write(study: Study, path: Path, are_files_here: bool) -> None:
    text = format_run_file(study, are_files_here)
    Plan.read(parse_yaml(text, str(path))[0])  # No file is written that a run could not read.
    write_new_file(path, text, _OTHER_FOLDER)

    print_escaped(column_table.format_columns(study))
    print_escaped(["", column_table.format_target(study, are_counts_exact=are_files_here)])
    print_escaped(study.notes)
    print_escaped(_describe_small_sites(study))
    if study.data.get("text") or study.data.get("image"):
        print("A pretrained network will read the rows, which needs: pip install 'dsbo[hf]'")
    print_escaped(column_table.format_disagreements(study))
    print()
    if study.disagreements:
        print(f"Wrote {path}, but a run is refused until each disagreement has been decided.")
        print("The mending lines stand in it as comments. Switch on those that are right.")


def _describe_small_sites(study: Study) -> Iterator[str]:
    small = [
        site
        for site, each in study.sites.items()
        if each.rows < training_rows_needed(len(each.profile.columns) - 1)
    ]
    if small:
        yield (
            f"There may be too few rows at {join_limited(small)} to take part on real nodes. "
            "`dsbo check run.yaml --name SITE` tells."
        )


def _list_next_steps(study: Study, path: Path) -> Iterator[str]:
    steps = []
    lacks_addresses = not all(each.address for each in study.sites.values())
    if lacks_addresses:
        steps.append("In the file, give each site its address, and switch on the line of tls.")
    if lacks_addresses or needs_certificates(study):
        steps.append(f"Issue the sites' certificates: dsbo certs {shlex.quote(str(path))}")
        steps.append("Each site puts the file beside its table, and its certificate into certs/.")
    else:
        steps.append("Each site puts the file beside its table.")
    steps.append(
        f"Each site starts its node: dsbo node {path.name} --name {next(iter(study.sites))}"
    )
    yield "Next:"
    for number, step in enumerate(steps, 1):
        yield f"  {number}. {step}"
