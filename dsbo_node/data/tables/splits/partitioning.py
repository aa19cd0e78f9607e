"""This module divides the rows of one table among all nodes, for an experiment."""

from collections.abc import Sequence

import numpy as np

from dsbo_node.common.errors import DataError, join_limited
from dsbo_node.config.data import TableData
from dsbo_node.data.partition import Indices, Split, partition
from dsbo_node.data.tables.columns.column_types import CategoricalColumn, as_numbers
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.name_normalisation import normalise_name, simplify_level, sort_levels
from dsbo_node.data.tables.splits.site_splits import TableRows


def partition_rows(
    part: TableRows,
    split: Split,
    *,
    groups: Indices | None,
    settings: TableData,
    nodes: Sequence[str],
    seed: int,
) -> list[Indices]:
    """Return the rows of one split that each node gets, as `data.partition` asks.

    A group goes whole to one node, by the label of its first row, unless a column names the nodes.
    """
    if settings.partition == "by-column":
        owners = find_named_nodes(part.table, settings, nodes)[part.rows]
        return _collect_by_owner(part.rows, owners, len(nodes))
    if groups is None:
        shares = partition(get_labels(part.table, part.rows), split, settings, len(nodes), seed)
        return [part.rows[share] for share in shares]

    first_rows, group_of_row = np.unique(groups[part.rows], return_inverse=True)
    if split == "train" and len(first_rows) < len(nodes):
        raise DataError(
            f"{part.table.label}: {len(first_rows)} groups of training rows cannot give "
            f"{len(nodes)} nodes one each, and a group stays at one node; use fewer nodes"
        )
    shares = partition(get_labels(part.table, first_rows), split, settings, len(nodes), seed)
    owner_of_group = np.empty(len(first_rows), np.int64)
    for node, share in enumerate(shares):
        owner_of_group[share] = node
    return _collect_by_owner(part.rows, owner_of_group[group_of_row], len(nodes))


def find_named_nodes(table: TypedTable, settings: TableData, nodes: Sequence[str]) -> Indices:
    """Return the number of the node that the `site` column gives each row to.

    Values that are nodes' names go to those nodes. Other values go to the nodes in sorted order.
    """
    sites = table.sites
    if sites is None:
        raise DataError(f"{table.label} has no column '{settings.site}', which data.site needs")
    if (sites.codes < 0).any():
        row = table.row_numbers[sites.codes.argmin()]
        raise DataError(f"{table.label}, row {row}, column '{settings.site}': name a site")
    found = sites.list_levels()
    are_node_names = set(map(_normalise_site, found)) <= set(map(_normalise_site, nodes))
    if not are_node_names and len(found) != len(nodes):
        raise DataError(
            f"{table.label}: column '{settings.site}' has {len(found)} sites "
            f"({join_limited(found)}) but the topology has {len(nodes)} nodes; make them equal"
        )
    in_order = nodes if are_node_names else found
    numbers = {_normalise_site(site): number for number, site in enumerate(in_order)}
    node_of_level = np.array([numbers.get(_normalise_site(level), -1) for level in sites.levels])
    owners: Indices = node_of_level[sites.codes]
    return owners


def _normalise_site(name: str) -> str:
    return normalise_name(simplify_level(name))


def _collect_by_owner(rows: Indices, owners: Indices, node_count: int) -> list[Indices]:
    counts = np.bincount(owners, minlength=node_count)
    return np.split(rows[np.argsort(owners, kind="stable")], np.cumsum(counts)[:-1])


def get_labels(table: TypedTable, rows: Indices) -> np.ndarray:
    """Return numbers that sort as the rows' targets do."""
    target = table.target
    assert target is not None
    if not isinstance(target, CategoricalColumn):
        return as_numbers(target)[rows]
    ranks = {level.casefold(): rank for rank, level in enumerate(sort_levels(target.levels))}
    return np.array([ranks[level.casefold()] for level in target.levels])[target.codes[rows]]
