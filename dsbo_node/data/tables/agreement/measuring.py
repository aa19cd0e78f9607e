"""This module measures one site's table. Numeric columns are measured in blocks, many at once."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dsbo_node.config.data import TableData
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.tables import yes_no
from dsbo_node.data.tables.agreement.classes import is_harmless_class
from dsbo_node.data.tables.agreement.profiles import ColumnProfile, NumberProfile, TableProfile
from dsbo_node.data.tables.columns.column_types import (
    ALL_ROWS,
    FEW_LEVELS,
    CategoricalColumn,
    Column,
    Mask,
    Numbers,
    Rows,
    TimeColumn,
    as_numbers,
)
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding import wild_cells
from dsbo_node.data.tables.name_normalisation import normalise_name, sort_levels
from dsbo_node.summaries.table_outlines import OrdinaryRange
from dsbo_node.summaries.table_statistics import NumberStatistics

MOST_CELLS_IN_A_BLOCK = 2**21
# A profile is made from at most so many rows, since more would not sharpen the comparison.
MOST_PROFILED_ROWS = 30_000

Columns = Mapping[str, Column]  # The keys are normalised names.


def profile_table(
    site: str, table: TypedTable, settings: TableData, min_rows: int, rows: Rows = ALL_ROWS
) -> TableProfile:
    """Profile a table by itself, with no level or number from fewer than `min_rows` rows."""
    columns = list_columns(table, settings)
    profile = profile_columns(site, table, columns, settings, min_rows, rows)
    compared = {name: columns[name] for name in list_quantities(table, columns, settings)}
    rows = np.arange(len(table.row_numbers))[rows]
    rows = rows[_sample_rows(len(rows))]
    ranges = measure_ranges(compared, rows, settings, min_rows)
    _, numbers = measure_numbers(compared, rows, ranges, min_rows, is_profiled=True)
    return add_number_profiles(profile, numbers)


def list_columns(table: TypedTable, settings: TableData, features: Sequence[str] = ()) -> Columns:
    """Return the target and these features, or else all features that the file names."""
    assert table.target is not None
    columns = {name: table.feature(name) for name in features} or table.features
    return {**columns, normalise_name(settings.target): table.target}


def list_quantities(table: TypedTable, columns: Columns, settings: TableData) -> list[str]:
    """Return the columns that could be in another unit. No embedding or LIBSVM index could."""
    outcome = list_outcome_names(settings)
    return [
        name
        for name, column in columns.items()
        if name in outcome or (name in table.features and not settings.media)
        if has_numbers(column) and not isinstance(column, TimeColumn)
    ]


def list_outcome_names(settings: TableData) -> list[str]:
    """Return the normalised names of the target, and of the duration if there is one."""
    return [
        normalise_name(settings.target),
        *map(normalise_name, filter(None, [settings.duration])),
    ]


def has_numbers(column: Column) -> bool:
    return not isinstance(column, CategoricalColumn) or column.numbers is not None


def profile_columns(
    owner: str,
    table: TypedTable,
    columns: Columns,
    settings: TableData,
    min_rows: int,
    rows: Rows = ALL_ROWS,
) -> TableProfile:
    """Profile the columns' kinds and levels. `add_number_profiles` adds what their numbers are."""
    plain = {name: column for name, column in columns.items() if isinstance(column, np.ndarray)}
    counts = _count_numbers(plain, rows)

    profiles, target = {}, normalise_name(settings.target)
    for name, column in columns.items():
        spelling = table.names.get(name, name)
        if isinstance(column, CategoricalColumn):
            fewest = min_rows if name == target else max(min_rows, settings.min_level_rows)
            profile = _profile_levels(spelling, column, rows, fewest, name == target)
        elif isinstance(column, TimeColumn):
            profile = _profile_times(spelling, column, rows)
        else:
            filled_rows, is_yes_or_no = counts[name]
            profile = ColumnProfile(
                spelling, "numbers" if filled_rows else None, filled_rows, is_yes_or_no=is_yes_or_no
            )
        if name in table.identifiers or name in table.units:
            is_identifier = name in table.identifiers
            profile = replace(profile, is_identifier=is_identifier, unit=table.units.get(name))
        profiles[name] = profile
    ignored = [name for name in map(normalise_name, settings.ignore) if name in table.names]
    return TableProfile(owner, profiles, tuple(ignored))


def _count_numbers(columns: Columns, rows: Rows) -> dict[str, tuple[int, bool]]:
    """Return each column's number of filled cells, and whether they are all 0 or 1."""

    def have_only_bits(block: Numbers) -> Mask:
        only_bits: Mask = ((block == 0) | (block == 1) | np.isnan(block)).all(1)
        return only_bits

    counts = {}
    for names, block in _iterate_blocks(columns, rows):
        filled = block.shape[1] - np.count_nonzero(np.isnan(block), axis=1)
        # The first rows rule out most columns.
        is_binary = have_only_bits(block[:, :20])
        is_binary[is_binary] = have_only_bits(block[is_binary])
        for name, count, only_bits in zip(names, filled.tolist(), is_binary.tolist(), strict=True):
            counts[name] = count, only_bits
    return counts


def count_levels(column: CategoricalColumn, rows: Rows = ALL_ROWS) -> dict[str, int]:
    """Count the rows of each level that these rows have, whatever its letter case."""
    counts, present = Counter[str](), []
    for level, count in zip(column.levels, column.count_levels(rows).tolist(), strict=True):
        if count:
            counts[level.casefold()] += count
            present.append(level)
    return {level: counts[level.casefold()] for level in sort_levels(present)}


def _profile_levels(
    name: str, column: CategoricalColumn, rows: Rows, min_rows: int, is_target: bool
) -> ColumnProfile:
    counts = count_levels(column, rows)
    named = {
        level: count
        for level, count in counts.items()
        if count >= min_rows or (is_target and is_harmless_class(level))
    }
    profile = ColumnProfile(
        name,
        kind="text",
        filled_rows=sum(counts.values()),
        level_count=len(counts),
        levels=named,
        is_yes_or_no=yes_no.are_yes_or_no(counts),
    )
    if column.numbers is None:
        return profile
    return replace(profile, kind="codes" if counts else None)


def _profile_times(name: str, column: TimeColumn, rows: Rows) -> ColumnProfile:
    filled_rows = int(np.count_nonzero(~np.isnan(column.seconds[rows])))
    if not filled_rows:
        return ColumnProfile(name, kind=None)
    profile = ColumnProfile(name, "dates" if column.has_date else "times", filled_rows)
    if not column.has_hours(rows):
        return profile
    return replace(profile, has_hours=True, clock="utc" if column.is_utc else "local")


def add_number_profiles(
    profile: TableProfile, numbers: Mapping[str, NumberProfile]
) -> TableProfile:
    columns = dict(profile.columns)
    for name in numbers.keys() & columns.keys():
        columns[name] = replace(columns[name], numbers=numbers[name])
    return replace(profile, columns=columns)


def may_be_wild(name: str, settings: TableData) -> bool:
    """Say whether a column's far values count as missing. Nobody has typed an embedding's."""
    is_embedding = settings.media and name not in list_outcome_names(settings)
    return settings.wild_cells == "missing" and not is_embedding


def measure_ranges(
    columns: Columns, rows: Rows, settings: TableData, min_rows: int
) -> dict[str, OrdinaryRange]:
    """Return the range of the ordinary values in each column that has enough of them."""
    outcome, measured = list_outcome_names(settings), {}
    columns = {name: each for name, each in columns.items() if may_be_wild(name, settings)}
    for names, block in _iterate_blocks(columns, rows):
        ranges = wild_cells.measure_ranges(
            block,
            min_rows,
            are_dates=np.array([getattr(columns[name], "has_date", False) for name in names]),
            are_targets=np.array([name in outcome for name in names]),
        )
        ends = zip(ranges.low.tolist(), ranges.high.tolist(), ranges.reach.tolist(), strict=True)
        for name, (low, high, reach) in zip(names, ends, strict=True):
            if not math.isnan(reach):
                measured[name] = OrdinaryRange(low, high, reach)
    return measured


def measure_numbers(
    columns: Columns,
    rows: Rows,
    ranges: Mapping[str, OrdinaryRange],
    min_rows: int,
    is_profiled: bool,
) -> tuple[dict[str, NumberStatistics], dict[str, NumberProfile]]:
    """Return the columns' statistics, and their profiles if those are wanted.

    Cells that are wild under the `ranges` count as missing. So do all cells of a column that has
    fewer than `min_rows` others.
    """
    statistics: dict[str, NumberStatistics] = {}
    profiles: dict[str, NumberProfile] = {}
    unknown = OrdinaryRange(math.nan, math.nan, math.nan)
    for names, block in _iterate_blocks(columns, rows):
        own_ranges = [ranges.get(name, unknown) for name in names]
        ends = np.array([(each.low, each.high, each.reach) for each in own_ranges])
        block[wild_cells.Ranges(*ends.T).to_bounds().find_wild_cells(block)] = np.nan
        counts, means, squares = _compute_moments(block)
        for name, count, mean, square in zip(
            names, counts.tolist(), means.tolist(), squares.tolist(), strict=True
        ):
            if count >= min_rows:
                statistics[name] = NumberStatistics(
                    count, mean, square, missing=block.shape[1] - count
                )
            else:
                statistics[name] = NumberStatistics(missing=block.shape[1])
        if is_profiled:
            sample = block[:, _sample_rows(block.shape[1])]
            profiles.update(_profile_numbers(names, sample, statistics))
    return statistics, profiles


def _profile_numbers(
    names: Sequence[str], block: Numbers, statistics: Mapping[str, NumberStatistics]
) -> Iterator[tuple[str, NumberProfile]]:
    """Yield the profiles of the columns in which enough values differ from the median."""
    if block.shape[1] < MIN_ROWS:
        return
    ascending = np.sort(block, axis=1)
    filled = block.shape[1] - np.isnan(ascending).sum(1)
    medians = ascending[np.arange(len(names)), filled // 2, None]
    varying = (ascending < medians).sum(1) + (ascending > medians).sum(1)
    steps = (ascending[:, 1:] > ascending[:, :-1]).sum(1)

    # A few negative values among positive ones are usually codes, such as -1 for "not asked".
    is_signed = 3 * (block < 0).sum(1) > (block > 0).sum(1)
    sizes = np.where(is_signed[:, None], np.abs(block), block)
    counts, log_means, log_squares = _compute_moments(np.log(np.where(sizes > 0, sizes, np.nan)))
    log_deviations = np.sqrt(log_squares / np.maximum(counts, 1))
    has_logarithms = (counts >= MIN_ROWS) & (log_deviations > 1e-9)

    for position in np.flatnonzero(varying >= MIN_ROWS).tolist():
        name = names[position]
        mean, deviation = statistics[name].mean, statistics[name].deviation
        if not has_logarithms[position]:
            yield name, NumberProfile(mean, deviation)
            continue
        profile = NumberProfile(
            mean=mean,
            deviation=deviation,
            nonzero_rows=int(counts[position]),
            log_mean=float(log_means[position]),
            log_deviation=float(log_deviations[position]),
            has_few_values=bool(steps[position] < FEW_LEVELS),
        )
        yield name, profile


def _compute_moments(block: Numbers) -> tuple[NDArray[np.int64], Numbers, Numbers]:
    """Return each column's number of values, their mean, and their summed squared deviations."""
    is_missing = np.isnan(block)
    counts = block.shape[1] - is_missing.sum(1)
    values = np.where(is_missing, 0.0, block)
    means = values.sum(1) / np.maximum(counts, 1)
    values -= means[:, None]
    values[is_missing] = 0.0
    return counts, means, np.square(values, out=values).sum(1)


def _iterate_blocks(columns: Columns, rows: Rows) -> Iterator[tuple[list[str], Numbers]]:
    """Yield some names, with a copy of their values in an array of shape (columns, rows)."""
    names: list[str] = []
    values = []
    for position, (name, column) in enumerate(columns.items(), 1):
        names.append(name)
        values.append(as_numbers(column)[rows])
        if position == len(columns) or len(values) * len(values[0]) >= MOST_CELLS_IN_A_BLOCK:
            yield names, np.array(values, np.float64)
            names, values = [], []


def _sample_rows(count: int) -> Rows:
    """Spread a sample over the rows. Steps of the golden ratio follow no period that they have."""
    if count <= MOST_PROFILED_ROWS:
        return ALL_ROWS
    places = np.arange(MOST_PROFILED_ROWS // 2) * (math.sqrt(5) - 1) / 2 % 1
    rows: Rows = (np.sort(places) * count).astype(np.int64)
    return rows
