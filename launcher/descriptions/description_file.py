"""This module writes a site's description as JSON that may leave the site, and reads such files.

The classes below list all that the file can hold. A profile already has no rare level, no wild cell
and no statistic of only a few rows. Exact counts would still tell of a few rows by subtraction, so
every count is rounded down to a multiple of `MIN_ROWS`. Exact means would too, beside those of the
training rows that a run sends, so they are rounded by more than a usual row can move them.
"""

import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue

from dsbo_node.common.errors import InputError
from dsbo_node.config.addresses import Address
from dsbo_node.config.document import SettingsDocument, read_limited
from dsbo_node.config.section import Section, Whole
from dsbo_node.config.topology import NodeName
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.tables.agreement.profiles import ColumnProfile, NumberProfile, TableProfile
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.files.durable_storage import check_format
from launcher.descriptions.site_description import (
    SiteDescription,
    list_given_settings,
    validate_data_settings,
)

FORMAT = 1
MAX_BYTES = 32 * 2**20
MAX_COLUMNS = 20_000
SIGNIFICANT_DIGITS = 3

_ABOUT = (
    f"Written by dsbo describe. Counts are rounded down to multiples of {MIN_ROWS}, and a level of "
    f"fewer than {MIN_ROWS} rows is not named."
)
_KINDS_IN_FILE = {"text": "categories", "times": "times of day", None: "empty"}
_KINDS_IN_PROFILE = {in_file: kind for kind, in_file in _KINDS_IN_FILE.items()}


def _check_file_name(name: str) -> str:
    """Refuse a path, with which one site could point the run file at any file of its reader."""
    if name in ("", ".", "..") or "/" in name or not name.isprintable():
        raise ValueError("expected a file's name, without its folder")
    return name


_Text = Annotated[str, Field(max_length=10_000)]
_Statistic = Annotated[float, Field(ge=-1e100, le=1e100)]
_Spread = Annotated[_Statistic, Field(ge=0)]


class _Logarithms(Section):
    """These statistics of the nonzero values' logarithms show a change of units."""

    rows: Whole
    mean: Annotated[float, Field(ge=-250, le=250)]
    deviation: Annotated[_Spread, Field(le=250)]


class _Column(Section):
    """This is one line of the file. See `ColumnProfile` for the meaning of its keys."""

    name: _Text
    kind: Literal["numbers", "categories", "codes", "dates", "times of day", "empty"]
    unit: Annotated[str, Field(max_length=100)] | None = None
    empty_rows: Whole = 0
    mean: _Statistic | None = None
    deviation: _Spread = 0.0
    logarithms: _Logarithms | None = None
    has_few_values: bool = False
    is_yes_or_no: bool = False
    levels: Annotated[dict[_Text, Whole], Field(max_length=10_000)] = Field(default_factory=dict)
    rows_of_rare_levels: Whole = 0
    has_hours: bool = False
    clock: Literal["utc", "local"] | None = None


class _DescriptionFile(Section):
    """This is the whole file. See `SiteDescription` for the meaning of its keys."""

    format: int
    about: _Text = ""
    site: NodeName
    address: Address | None = None
    file: Annotated[str, Field(max_length=255), AfterValidator(_check_file_name)]
    rows: Annotated[Whole, Field(ge=MIN_ROWS)]
    settings: dict[str, JsonValue]
    left_out: dict[_Text, _Text] = Field(default_factory=dict)
    columns: Annotated[list[_Column], Field(max_length=MAX_COLUMNS, fail_fast=True)]


def format_description(description: SiteDescription) -> str:
    """Return the text of a description's file, which has a line for each column."""
    head = {
        "format": FORMAT,
        "about": _ABOUT,
        "site": description.site,
        "address": description.address,
        "file": Path(description.file).name,
        "rows": _round_count(description.rows),
        "settings": description.settings,
        "left_out": description.left_out,
    }
    lines = [f"  {_dump(key)}: {_dump(value)}," for key, value in head.items() if value]
    profiles = description.profile.columns.values()
    columns = [f"    {_dump(_round_column(each, description.rows))}" for each in profiles]
    return "\n".join(["{", *lines, '  "columns": [', ",\n".join(columns), "  ]", "}", ""])


def _dump(value: object) -> str:
    """Write letters as they are, unless some character would be hidden from the file's reader."""
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def _round_count(count: int) -> int:
    return count - count % MIN_ROWS


def _round_moments(mean: float, deviation: float, rows: int) -> dict[str, float]:
    """Round both in steps that leave the sum of these rows open by at least two deviations.

    A step is 1, 2 or 5 times a power of ten, and is never finer than the deviation's third digit.
    """
    size = deviation or abs(mean) or 1
    least_step = max(2 * size / rows, 10 ** (math.floor(math.log10(size)) + 1 - SIGNIFICANT_DIGITS))
    exponent = math.floor(math.log10(least_step))
    steps = (factor * 10.0**exponent for factor in (1, 2, 5, 10))
    step = next(step for step in steps if step >= least_step)
    moments = {"mean": mean, "deviation": deviation}
    return {key: round(round(value / step) * step, -exponent) for key, value in moments.items()}


def _round_column(column: ColumnProfile, rows: int) -> dict[str, Any]:
    """Return the keys of a `_Column` that differ from their defaults."""
    if column.filled_rows < MIN_ROWS:
        return {"name": column.name, "kind": "empty"}
    entry: dict[str, Any] = {
        "name": column.name,
        "kind": _KINDS_IN_FILE.get(column.kind, column.kind),
    }
    if column.unit:
        entry["unit"] = column.unit
    empty_rows = _round_count(rows - column.filled_rows)
    # A few rows that are set apart count with the rest. Two counts could otherwise lie on either
    # side of a round number, and so show that there are such rows.
    filled_rows = column.filled_rows if empty_rows else rows
    if empty_rows:
        entry["empty_rows"] = empty_rows
    if column.numbers and column.kind in ("numbers", "codes"):
        entry |= _round_numbers(column.numbers, filled_rows)
    if column.level_count:
        entry |= _round_levels(column, filled_rows)
    flags = {"is_yes_or_no": column.is_yes_or_no, "has_hours": column.has_hours}
    return entry | {key: value for key, value in (flags | {"clock": column.clock}).items() if value}


def _round_numbers(numbers: NumberProfile, filled_rows: int) -> dict[str, Any]:
    entry: dict[str, Any] = _round_moments(
        numbers.mean, numbers.deviation, _round_count(filled_rows)
    )
    if numbers.log_deviation:
        are_nearly_all = filled_rows - numbers.nonzero_rows < MIN_ROWS
        rows = _round_count(filled_rows if are_nearly_all else numbers.nonzero_rows)
        moments = _round_moments(numbers.log_mean, numbers.log_deviation, rows)
        entry["logarithms"] = {"rows": rows, **moments}
    if numbers.has_few_values:
        entry["has_few_values"] = True
    return entry


def _round_levels(column: ColumnProfile, filled_rows: int) -> dict[str, Any]:
    levels = {level: rows for level, rows in column.levels.items() if rows >= MIN_ROWS}
    rare_rows = _round_count(column.filled_rows - sum(levels.values()))
    if levels and not rare_rows:
        levels[max(levels, key=levels.__getitem__)] += filled_rows - sum(levels.values())
    entry: dict[str, Any] = {"levels": {name: _round_count(rows) for name, rows in levels.items()}}
    if rare_rows:
        entry["rows_of_rare_levels"] = rare_rows
    return entry


def read_description(path: Path) -> SiteDescription:
    """Read and validate a description's file, which may come from anyone."""
    try:
        content = json.loads(read_limited(path, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        cause = f" ({error})" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(
            f"{path} is not valid JSON{cause}; give a file that `dsbo describe` wrote, "
            "or give tables with --data"
        ) from None
    if not isinstance(content, dict) or "columns" not in content:
        raise InputError(f"{path} describes no table; give a file that `dsbo describe` wrote")
    return parse_description(content, str(path))


def parse_description(content: dict[str, Any], source: str) -> SiteDescription:
    """Validate the content of a description's file. Errors call it by its `source`."""
    check_format(Path(source), content, FORMAT)
    file = SettingsDocument(content, source, Path.cwd()).validate(_DescriptionFile)
    data = validate_data_settings(file.settings, f"{source}: settings")
    columns = {normalise_name(each.name): _build_profile(each, file.rows) for each in file.columns}
    if len(columns) < len(file.columns):
        raise InputError(f"{source}: columns: a name appears twice; describe the table again")
    if normalise_name(data.target) not in columns:
        raise InputError(f"{source}: columns: the target '{data.target}' is missing; keep its line")
    return SiteDescription(
        profile=TableProfile(file.site, columns),
        file=file.file,
        rows=file.rows,
        settings=list_given_settings(data),
        left_out=file.left_out,
        address=file.address,
    )


def _build_profile(column: _Column, rows: int) -> ColumnProfile:
    kind: Any = _KINDS_IN_PROFILE.get(column.kind, column.kind)
    if kind is None:
        return ColumnProfile(column.name, None)
    numbers = None
    if column.mean is not None:
        logarithms = column.logarithms or _Logarithms(rows=0, mean=0, deviation=0)
        numbers = NumberProfile(
            mean=column.mean,
            deviation=column.deviation,
            nonzero_rows=logarithms.rows,
            log_mean=logarithms.mean,
            log_deviation=logarithms.deviation if column.deviation else 0.0,
            has_few_values=column.has_few_values,
        )
    return ColumnProfile(
        name=column.name,
        kind=kind,
        filled_rows=max(rows - column.empty_rows, MIN_ROWS),
        # No rare level has `MIN_ROWS` rows, so there are at least this many.
        level_count=len(column.levels) + math.ceil(column.rows_of_rare_levels / (MIN_ROWS - 1)),
        levels=column.levels,
        numbers=numbers,
        is_yes_or_no=column.is_yes_or_no,
        has_hours=column.has_hours,
        clock=column.clock,
        unit=column.unit,
    )
