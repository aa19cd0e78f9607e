"""This module decides which model a newcomer gets, from the sites' descriptions."""

from collections.abc import Sequence

from dsbo_node.config.data import TableData
from dsbo_node.data.tables.agreement.profiles import ColumnProfile
from dsbo_node.data.tables.columns.column_types import CYCLES
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.data.tables.readers.limits import fits_dense, is_mostly_zero
from launcher.descriptions.site_description import Settings, validate_data_settings
from launcher.descriptions.study import Study

PRETRAINED_NETWORKS = {
    "text": "hf:sentence-transformers/all-MiniLM-L6-v2",
    "image": "hf:facebook/dinov2-small",
}


def choose_problem(study: Study) -> Settings:
    """Return the `problem` section. Without `params`, its model is linear."""
    problem: Settings = {"name": "l2-tuning"}
    for role, network in PRETRAINED_NETWORKS.items():
        if study.data.get(role):
            return problem | {"params": {"model": network}}
    if _has_dense_standardised_rows(study):
        problem["params"] = {"model": "auto"}
        if len(study.sites) > 1:
            problem["params"]["site_effects"] = True
    return problem


def _has_dense_standardised_rows(study: Study) -> bool:
    data = validate_data_settings(study.data, "the sites' settings")
    if not data.standardize or data.sparse is True:
        return False
    unused = set(map(normalise_name, [data.target, *data.ignore]))
    profiles: dict[str, list[ColumnProfile]] = {}
    for description in study.sites.values():
        for name, column in description.profile.columns.items():
            if name not in unused:
                profiles.setdefault(name, []).append(column)
    if not profiles:  # A LIBSVM file's features are not described, and most such files are sparse.
        return False
    width = sum(_estimate_features(name, own, data) for name, own in profiles.items())
    if not fits_dense(max(each.rows for each in study.sites.values()), width):
        return False
    return data.sparse is False or not is_mostly_zero(width, stored_in_a_row=len(profiles))


def _estimate_features(name: str, profiles: Sequence[ColumnProfile], data: TableData) -> int:
    """Return about how many features a column gives, from its profile at each site."""
    for column, levels in data.levels.items():
        if normalise_name(column) == name:
            return len(levels)
    if any(each.kind in ("dates", "times") for each in profiles):
        return 1 + sum(map(len, CYCLES.values()))
    return len({level for each in profiles for level in each.levels}) or 1
