"""This module checks files against an encoder that was fitted without them.

That happens to a site which joins later, and to all sites of a warm start or a resumed run.
"""

from collections.abc import Iterator
from dataclasses import replace

from dsbo_node.common.errors import DataError, SettingError, join_limited
from dsbo_node.config.data import TableData
from dsbo_node.data.tables.agreement import levels, site_gaps, units
from dsbo_node.data.tables.agreement.headers import HeaderComparison
from dsbo_node.data.tables.agreement.profiles import ColumnProfile, NumberProfile, TableProfile
from dsbo_node.data.tables.columns.column_types import CategoricalColumn
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoders import CategoryEncoder, NumberEncoder
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.name_normalisation import match_levels, normalise_name
from dsbo_node.data.tables.readers.sparse_cells import index_of
from dsbo_node.summaries.table_disagreements import Disagreement


def list_kinds(encoder: TableEncoder) -> dict[str, str]:
    """Map the name of each of the encoder's columns, and of its target, to its kind."""
    return {normalise_name(column.name): column.kind for column in encoder.all_columns}


def require_same_task(settings: TableData, encoder: TableEncoder, whose: str, setting: str) -> None:
    """Refuse settings whose rates would mean something else than the encoder's."""
    if not (settings.models_rates or encoder.rates):
        return  # Classes and quantities differ in the kind of the target's column.
    duration = encoder.duration.name if encoder.duration else ""
    is_same_duration = normalise_name(duration) == normalise_name(settings.duration or "")
    if settings.task != encoder.task or not is_same_duration:
        with_duration = f"duration: {duration}" if duration else "no duration"
        message = (
            f"{whose} had task: {encoder.task} with {with_duration}; use that, or start afresh"
        )
        raise SettingError(setting, message)


def require_same_columns(
    headers: HeaderComparison, encoder: TableEncoder, whose: str, setting: str, allows_new: bool
) -> None:
    """Refuse files whose columns have other names or kinds than the encoder's.

    Args:
        headers: The files' columns.
        encoder: The stored encoder.
        whose: The words for the run that fitted it.
        setting: The setting that the error blames.
        allows_new: Whether the files may have columns that the encoder lacks.
    """
    stored = list_kinds(encoder)
    changed = []
    if not allows_new:
        changed = [headers.spell(name) for name in headers.kinds if name not in stored]
    for column in encoder.all_columns:
        name = normalise_name(column.name)
        if name not in headers.kinds:
            fits = not headers.outline.header.files and index_of(name) is not None
        elif headers.is_empty(name) or not column.feature_names:
            fits = True
        else:
            is_yes_or_no = headers.outline.columns[name].is_yes_or_no
            fits = headers.kinds[name] == column.kind or (is_yes_or_no and column.kind == "numbers")
        if not fits:
            changed.append(column.name)
    if changed:
        raise SettingError(
            setting,
            f"{whose}'s columns differ in {join_limited(changed)}; start afresh, or make them "
            "alike with a site's rename, data.optional or data.ignore",
        )


def require_known_classes(table: TypedTable, encoder: TableEncoder, whose: str) -> None:
    if not isinstance(table.target, CategoricalColumn):
        return
    labels, known = table.target.list_levels(), encoder.target.levels or []
    positions = match_levels(labels, known)
    if new := [label for label, position in zip(labels, positions, strict=True) if position < 0]:
        raise DataError(
            f"{table.label} has the classes {join_limited(map(repr, new))}, but {whose} had "
            f"{join_limited(map(repr, known))}; rename them under labels, or start afresh"
        )


def compare_with_encoder(
    profile: TableProfile, encoder: TableEncoder, settings: TableData
) -> Iterator[Disagreement]:
    """Yield the columns that a site has in other units, or with other levels, than the encoder."""
    excused = set(map(normalise_name, [*settings.differs, *settings.levels]))
    for stored in encoder.all_columns:
        name = normalise_name(stored.name)
        if name in excused or not (own := profile.columns.get(name)):
            continue
        found = None
        if isinstance(stored, NumberEncoder) and own.numbers:
            is_duration = stored is encoder.duration
            found = _compare_numbers(profile.site, own.name, own.numbers, stored, is_duration)
        elif isinstance(stored, CategoryEncoder) and stored is not encoder.target:
            found = _compare_levels(profile.site, own, stored)
        if found:
            yield replace(found, other_sites=("the rows that the model has learnt from",))


def _compare_numbers(
    site: str, column: str, own: NumberProfile, stored: NumberEncoder, is_duration: bool
) -> Disagreement | None:
    """An encoder keeps only a mean and a deviation, so both sides are estimated from those."""
    if stored.scale == 1:
        return None  # The column was constant or is not standardised, so its spread is unknown.
    ours = units.estimate_profile(own.mean, own.deviation, own.nonzero_rows)
    theirs = units.estimate_profile(stored.shift, stored.scale)
    if not (ours and theirs):
        return None
    return units.compare_units(
        site,
        column,
        ours,
        site_gaps.sum_profile(theirs),
        is_only_difference=False,
        is_duration=is_duration,
    )


def _compare_levels(site: str, own: ColumnProfile, stored: CategoryEncoder) -> Disagreement | None:
    ours = levels.group_levels(own)
    theirs = levels.group_levels(ColumnProfile.of_levels(stored.name, stored.levels))
    if not (ours and theirs):
        return None
    return levels.compare_levels(site, own, theirs.join(ours), is_target=False)
