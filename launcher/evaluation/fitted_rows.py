"""This module finds the rows of a file that a stored model was fitted on.

Each site of the model's run has recorded its rows' hashes and splits. A row that is equal to one of
those by chance is no training row. So a record counts only if the file shares many rows with it,
or is named as its file was, or if its rows are too varied to be repeated by chance.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import TableFile
from dsbo_node.data.counter_rng import Hashes
from dsbo_node.data.earlier_splits import (
    FEATURES_KEY,
    GROUP_KEY,
    WHOLE_ROW_KEY,
    RowKeys,
    SplitRecord,
)
from dsbo_node.data.overlap_detection import splits_overlap
from dsbo_node.data.tables.columns.column_types import Mask
from dsbo_node.engine.start.split_records import read_split_record
from dsbo_node.run_directory.layout import SPLIT_RECORD, NodeFolder
from launcher.evaluation.stored_model import StoredModel

# Rows are too varied to be equal by chance if no larger share of them repeats another.
LARGEST_SHARE_OF_REPEATS = 0.001


@dataclass(frozen=True)
class FittedRows:
    """This says what a model's run has done with the rows of a file.

    Attributes:
        fitted: The rows that it was fitted on, and those of the same groups.
        used: Those, and the rows that it held out, if it also drew test rows from the file.
        is_in_doubt: Whether the file may be a training file whose rows cannot be recognised.
    """

    fitted: Mask
    used: Mask
    is_in_doubt: bool


class _Record:
    """This is the record of one file's rows, with what makes it quick to search."""

    def __init__(self, rows: SplitRecord) -> None:
        self.rows = rows
        self._sorted_features = np.sort(rows.keys[:, FEATURES_KEY])

    def has_any_of(self, keys: RowKeys) -> bool:
        return bool(_are_among(np.sort(keys[:, FEATURES_KEY]), self._sorted_features).any())

    def overlaps(self, keys: RowKeys) -> bool:
        return any(
            splits_overlap(self.rows.keys[:, key], keys[:, key])
            for key in (WHOLE_ROW_KEY, FEATURES_KEY)
        )

    @cached_property
    def has_varied_rows(self) -> bool:
        repeats = np.count_nonzero(np.diff(self._sorted_features) == 0)
        return bool(repeats <= LARGEST_SHARE_OF_REPEATS * len(self._sorted_features))


class FittedRowFinder:
    """A finder holds those of a model's records of rows that this user may read.

    A record belongs to a site, or to None if the model's run has divided one file among its nodes.
    """

    def __init__(self, model: StoredModel) -> None:
        self._run = model.common.run
        self._has_named_groups = bool(model.common.table_settings.group)
        by_site = {}
        for site, path in sorted(model.node_folders.items()):
            folder = NodeFolder(path)
            is_readable = os.access(folder.private / SPLIT_RECORD, os.R_OK)
            if is_readable and (stored := read_split_record(folder)):
                by_site[site] = stored.record
        self._records: dict[str | None, _Record] = {}
        self._lacks_shares = False
        if not self._run.divides_rows:
            self._records = {site: _Record(record) for site, record in by_site.items()}
        elif by_site:
            self._records[None] = _Record(SplitRecord.concatenate(list(by_site.values())))
            self._lacks_shares = not by_site.keys() >= self._run.topology.nodes.keys()

    def find(
        self, site: str | None, file: TableFile, is_test_file: bool, hashings: Iterable[RowKeys]
    ) -> FittedRows:
        """Look for the file's rows in the records.

        Args:
            site: The site that has the file, or None if it is divided among the nodes.
            hashings: The keys of all rows, in one or more ways that training may have read them.
        """
        named = self._find_owners_by_name(site, file, is_test_file)
        keys, touched = self._choose_hashing(hashings)
        overlapping = {owner for owner in touched if self._records[owner].overlaps(keys)}
        related = [owner for owner in touched if owner in named or owner in overlapping]

        fitted = used = is_recognised = np.zeros(len(keys), bool)
        if related:
            record = SplitRecord.concatenate([self._records[owner].rows for owner in related])
            found = record.recognise(keys, by_id=bool(overlapping))
            fitted, is_recognised = found.fitted, found.fitted | found.held_out | found.test
            if found.test.any():
                used = found.held_out
        for owner, each in self._records.items():
            if owner in touched and each.has_varied_rows:
                fitted = fitted | (~is_recognised & _share_key(keys, each.rows, WHOLE_ROW_KEY))
            # Other files may number their groups from 1 again, and their ids even more likely.
            if owner in related or (owner == site and self._has_named_groups):
                fitted = fitted | _share_key(keys, each.rows, GROUP_KEY)

        # Sites on other machines may keep their own files under the same path as this site's.
        suspected = {site} if site in related else set(named)
        if not is_test_file and site in self._list_training_files() and site not in self._records:
            suspected.add(site)
        is_in_doubt = bool(suspected.difference(related)) or (
            self._lacks_shares and None in (*suspected, *related)
        )
        return FittedRows(fitted, fitted | used, is_in_doubt)

    def _choose_hashing(self, hashings: Iterable[RowKeys]) -> tuple[RowKeys, list[str | None]]:
        """Return the first keys that any records know, with the owners of those records."""
        for keys in hashings:
            touched = [owner for owner, each in self._records.items() if each.has_any_of(keys)]
            if touched or not self._records:
                break
        return keys, touched

    def _find_owners_by_name(
        self, site: str | None, file: TableFile, is_test_file: bool
    ) -> set[str | None]:
        """Return who has trained on a file of this path.

        At the same site the file's name is enough, as it may have moved. That does not hold for a
        test file, since train/north.csv and test/north.csv are a common pair.
        """
        return {
            owner
            for owner, files in self._list_training_files().items()
            for trained in files
            if os.path.realpath(trained.file) == os.path.realpath(file.file)
            or (owner == site and not is_test_file and trained.file.name == file.file.name)
        }

    def _list_training_files(self) -> dict[str | None, list[TableFile]]:
        data = self._run.data
        if not isinstance(data, TableData):
            return {}
        return {
            name if node.data else None: [
                file
                for split, file in (node.data or data).by_split(data).items()
                if split != "test"
            ]
            for name, node in self._run.topology.nodes.items()
        }


def _share_key(keys: RowKeys, record: SplitRecord, key: int) -> Mask:
    """Return which rows have the same key of this kind as a fitted row. A key of 0 is none."""
    if not keys[:, key].any():
        return np.zeros(len(keys), bool)
    shared: Mask = (keys[:, key] > 0) & _are_among(
        keys[:, key], np.sort(record.fitted_keys[:, key])
    )
    return shared


def _are_among(hashes: Hashes, ascending: Hashes) -> Mask:
    found: Mask = ascending.searchsorted(hashes, "right") > ascending.searchsorted(hashes)
    return found
