"""Without noise, a site names only the levels and classes that enough of its rows hold."""

from collections.abc import Iterator, Sequence

import numpy as np

from dsbo_node.common.errors import join_limited
from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.config.data import TableData
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.tables.agreement.classes import ClassComparison, count_labels, is_harmless_class
from dsbo_node.data.tables.agreement.measuring import count_levels, list_columns
from dsbo_node.data.tables.agreement.protocol import AgreementInputs
from dsbo_node.data.tables.columns.column_types import (
    CategoricalColumn,
    as_categories,
    list_common_levels,
)
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoders import CategoryEncoder
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.issues import TableError, TableIssue, describe_owner
from dsbo_node.data.tables.name_normalisation import (
    has_look_alike_codes,
    match_levels,
    normalise_name,
    sort_levels,
)
from dsbo_node.summaries.base import join_all
from dsbo_node.summaries.table_statistics import ColumnStatistics
from dsbo_node.summaries.tables import LabelCounts, Levels, TableContents


def to_levels(names: Sequence[str]) -> Levels:
    """Return the summary of the levels that one site names."""
    return Levels(tuple(names), has_look_alike_codes(names))


def list_sent_levels(
    tables: Sequence[TypedTable], name: str, settings: TableData, min_rows: int
) -> list[str]:
    """Return the levels of a feature or the target that a site with these files may name."""
    if name != normalise_name(settings.target):
        columns = [as_categories(table.feature(name)) for table in tables]
        return list_common_levels(columns, max(min_rows, settings.min_level_rows))
    columns = [_get_classes(table) for table in tables]
    harmless = [x for column in columns for x in column.list_levels() if is_harmless_class(x)]
    return sort_levels([*list_common_levels(columns, min_rows), *harmless])


def list_sent_names(
    tables: Sequence[TypedTable], settings: TableData
) -> tuple[list[str], dict[str, list[str]]]:
    """Return the columns of a site with these files, and by column the levels that it names."""
    first, declared = tables[0], set(map(normalise_name, settings.levels))
    columns = list_columns(first, settings)
    levels = {
        name: list_sent_levels(tables, name, settings, MIN_ROWS)
        for name, column in columns.items()
        if isinstance(column, CategoricalColumn) and name not in {*declared, *first.identifiers}
    }
    source = normalise_name(settings.source or "")
    if first.sources and source not in declared:
        levels[source] = list_common_levels([first.sources], MIN_ROWS)
    spellings = [first.names.get(name, name) for name in columns]
    return spellings, {first.names.get(name, name): own for name, own in levels.items()}


def list_site_levels(names: Sequence[str], inputs: AgreementInputs) -> TableContents:
    """Return what the held sites tell of these columns of text, which may include the target.

    Files that are divided count as one site's, since every node has read them whole.
    """
    settings = inputs.settings
    by_site: dict[str | None, dict[str, TypedTable]] = {}
    for (site, split), table in inputs.tables.items():
        by_site.setdefault(site, {})[split] = table
    training_rows = {site.agent.name: site.parts["train"].rows for site in inputs.sites}

    contents = []
    for site, files in by_site.items():
        tables = list(files.values())
        sent = {name: list_sent_levels(tables, name, settings, inputs.min_rows) for name in names}
        labels = LabelCounts()
        if classes := sent.get(normalise_name(settings.target)):
            # Counts of other rows than the training ones would differ from theirs by a few rows.
            rows = training_rows[site] if site else np.concatenate([*training_rows.values()])
            trained = count_levels(_get_classes(files["train"]), rows)
            for split, table in files.items():
                if len(table.row_numbers) >= inputs.min_rows or site is None:
                    counts = _count_sent_classes(
                        table, classes, trained if split == "train" else {}
                    )
                    owner = describe_owner(site, split)
                    labels = labels.join(count_labels(owner, counts, is_test=split == "test"))
        levels = {name: to_levels(own) for name, own in sent.items()}
        contents.append(TableContents(levels=levels, labels=labels))
    return join_all(contents)


def _count_sent_classes(
    table: TypedTable, sent: Sequence[str], trained: dict[str, int]
) -> dict[str, int]:
    """Map the classes of the whole file, which one person wrote, to their training rows."""
    allowed = set(map(str.casefold, sent))
    rows = {label.casefold(): count for label, count in trained.items()}
    labels = _get_classes(table).list_levels()
    return {x: rows.get(x.casefold(), 0) for x in labels if x.casefold() in allowed}


def require_sent_classes(target: ColumnStatistics, inputs: AgreementInputs) -> None:
    """Refuse a class that is too rare for any site to have named it. The error stays here."""
    files = {file: count_levels(_get_classes(table)) for file, table in inputs.tables.items()}
    present = sort_levels(label for counts in files.values() for label in counts)
    positions = match_levels(present, target.levels)
    if not (rare := [x for x, position in zip(present, positions, strict=True) if position < 0]):
        return
    labels = [count_labels(describe_owner(*at), own, at[1] == "test") for at, own in files.items()]
    if target.levels:
        labels.insert(0, count_labels("the run", dict.fromkeys(target.levels, 0)))
    classes = ClassComparison(join_all(labels), target.name)
    mistakes = classes.find_mistakes()
    if not mistakes:
        mistakes = [classes.describe_rare_classes(rare, target.levels, inputs.min_rows)]
    issues = [TableIssue(each.message, each.data_settings) for each in mistakes]
    report = inputs.loader.explain_disagreement(issues)
    raise TableError(issues, str(report), report.to_paste)


def find_unused_levels(encoder: TableEncoder, inputs: AgreementInputs) -> Iterator[RunWarning]:
    """Warn each site of its levels and LIBSVM indices that were too rare to get a feature."""
    fewest = max(inputs.min_rows, inputs.settings.min_level_rows)
    categories = [column for column in encoder.columns if isinstance(column, CategoryEncoder)]
    for (site, _), table in inputs.tables.items():
        lacking = [
            repr(column.name)
            for column in categories
            if column.find_unseen(table.feature(normalise_name(column.name))).any()
        ]
        if lacking:
            message = (
                f"levels of {join_limited(lacking)} that fewer than {fewest} "
                "rows hold stay at their site and count as empty; to use them, see data.levels"
            )
            yield RunWarning(WarningKind.RARE_LEVELS, message, site)
        if not np.isin(table.index_counts[0], encoder.indices).all():
            message = (
                f"indices that fewer than {inputs.min_rows} rows of {table.label} list stay at "
                "their site and count as zero; sparse rows keep those below 2 million"
            )
            yield RunWarning(WarningKind.RARE_INDICES, message, site)


def _get_classes(table: TypedTable) -> CategoricalColumn:
    assert isinstance(table.target, CategoricalColumn)
    return table.target
