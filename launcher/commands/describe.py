"""`dsbo describe` writes what one site is willing to tell about its table."""

import json
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dsbo_node.common.errors import InputError, join_limited
from dsbo_node.config.addresses import split_address
from dsbo_node.config.topology import check_node_name
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from launcher.descriptions import column_table
from launcher.descriptions.description_file import format_description, parse_description
from launcher.descriptions.site_description import Settings, name_sites
from launcher.descriptions.study import join_descriptions
from launcher.descriptions.table_inspection import InspectedTable, format_option, inspect_table
from launcher.terminal.formatting import escape_unprintable

_OTHER_FILE = "remove it, or name another with --out"


def write_description(
    table: Path, settings: Settings, out: Path | None, site: str | None, address: str | None
) -> None:
    """Describe a table in the file `out`, and show its owner what that tells.

    `settings` are keys of `data`. The site is named after `out` by default, and `out` after the
    site or the table.
    """
    site = site or name_sites([Path((out or table).name)])[0]
    out = out or Path(f"{site}.json")
    for option, check, value in (
        ("name", check_node_name, site),
        ("address", split_address, address),
    ):
        try:
            if value:
                check(value)
        except ValueError as error:
            raise InputError(f"--{option}: {error}") from None
    if out.exists():
        raise InputError(f"{out} exists; {_OTHER_FILE}")

    inspected = inspect_table(table, site, table.absolute().name, settings)
    if inspected.description.rows < MIN_ROWS:
        raise InputError(
            f"{table} has fewer than {MIN_ROWS} rows, so anything said of it would give them away"
        )
    description = replace(
        inspected.description, settings=inspected.public_settings, address=address
    )
    text = format_description(description)
    # The owner is shown what the others will read, and not the exact numbers.
    study = join_descriptions([parse_description(json.loads(text), str(out))], {})
    if study.disagreements:  # One site can disagree only with its own settings.
        raise InputError("\n".join(each.message for each in study.disagreements))
    write_new_file(out, text, _OTHER_FILE)

    print_escaped(inspected.format_summary())
    print_escaped(column_table.format_columns(study))
    print_escaped(["", column_table.format_target(study, are_counts_exact=False)])
    print_escaped(_describe_withheld(inspected))
    print(
        f"\nWrote {out}. It tells the names of the table and its columns, the settings, rounded\n"
        "counts, the means and deviations of numbers and of their logarithms, and each level\n"
        f"that at least {MIN_ROWS} rows hold. It is outside the guarantee of `privacy`.\n"
        "Read it before you send it. To tell only a column's name, add --set 'ignore=[COLUMN]'.\n"
        f"Next, whoever gets all descriptions runs: dsbo init --sites {shlex.quote(out.name)} ..."
    )


def _describe_withheld(inspected: InspectedTable) -> Iterable[str]:
    """Tell the owner what a run will need, but the description does not tell by itself."""
    if rare := inspected.find_rare_classes():
        levels = {inspected.description.settings["target"]: list(inspected.class_counts)}
        yield (
            f"Fewer than {MIN_ROWS} rows have {join_limited(map(repr, rare))}, which is not told. "
            "Unless another site has more of them, a run needs all classes listed. To tell "
            f"them, add {format_option('levels', levels)}"
        )
    for key, value in inspected.description.settings.items():
        if inspected.public_settings.get(key) != value:
            yield (
                f"The setting {key} quotes cells, and so is not told. Add it to your own copy of "
                f"the run file, or tell it with {format_option(key, value)}"
            )


def print_escaped(lines: Iterable[str]) -> None:
    """Print lines that hold names and levels from a file, which may have any characters."""
    with suppress(BrokenPipeError):  # A pipe into `head` is no failure.
        for line in lines:
            print(escape_unprintable(line))


def write_new_file(path: Path, text: str, fix: str) -> None:
    """Write a file that must not exist yet. `fix` says how to choose another place."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; {fix}") from None
