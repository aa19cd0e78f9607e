"""This module turns disagreements into an error that ends with the run file's missing lines."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import Dialect
from dsbo_node.data.tables.issues import TableIssue, TableMismatchError
from dsbo_node.data.tables.loader import TableLoader
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.summaries.table_disagreements import Disagreement, DisagreementKind

_ABOUT_CONTENTS = (DisagreementKind.UNITS, DisagreementKind.LEVELS, DisagreementKind.CLASSES)


def build_refusal(
    disagreements: Sequence[Disagreement], settings: TableData, loader: TableLoader
) -> TableMismatchError | None:
    """Return the error, or None if there is nothing to refuse."""
    issues: list[TableIssue] = []
    for each in disagreements:
        if settings.train:
            issues += _list_issues_of_divided_file(each)
        elif each.site_settings:
            for owner in each.sites:
                node = owner.partition(" (")[0]
                fix = _follow_conversion(each, loader.files(node)["train"])
                issues.append(TableIssue(each.message, fix, node=node))
        else:
            issues.append(TableIssue(each.message, each.data_settings))
    return loader.explain_disagreement(issues) if issues else None


def _list_issues_of_divided_file(disagreement: Disagreement) -> Iterator[TableIssue]:
    """Sites that share one file have no settings of their own, so the file itself must change.

    A site there may well have levels of its own, such as its towns. Only other spellings count.
    """
    if disagreement.kind not in _ABOUT_CONTENTS or not disagreement.sites:
        fix = disagreement.data_settings | disagreement.site_settings
        yield TableIssue(disagreement.message, fix)
    elif disagreement.site_settings:
        advice = "write it alike in the file, or list it under data.differs if the sites differ so"
        yield TableIssue(replace(disagreement, advice=advice).message)


def _follow_conversion(disagreement: Disagreement, dialect: Dialect) -> dict[str, Any]:
    """Return the site's settings, with a new conversion applied after the one that it has."""
    fix, column = dict(disagreement.site_settings), disagreement.column
    if disagreement.kind is not DisagreementKind.UNITS:
        return fix
    factor = fix.get("scale", {}).get(column, 1)
    for setting, present in (("scale", dialect.scale), ("offset", dialect.offset)):
        for name, value in (present or {}).items():
            if normalise_name(name) == normalise_name(column):
                added = fix.get("offset", {}).get(column, 0) if setting == "offset" else 0
                fix[setting] = {name: float(f"{value * factor + added:.9g}")}
    return fix
