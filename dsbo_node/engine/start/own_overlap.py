"""Refuses a problem whose `load` gives the same rows to several splits."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from dsbo_node.data.hashing import Hashes, absorb
from dsbo_node.data.overlap import CONSEQUENCE, share_rows
from dsbo_node.data.partition import SPLITS
from dsbo_node.data.row_hashes import hash_tensors
from dsbo_node.data.rows import Agent, Rows, SourcedData
from dsbo_node.data.seeding import seeded
from dsbo_node.data.small_numbers import MIN_ROWS
from dsbo_node.errors import SettingError


def require_different_rows(data: SourcedData, agent: Agent, is_private: bool) -> None:
    """It compares where the rows are stored, and their values. Of a Dataset it loads only a few."""
    splits: Mapping[str, Rows] = {s: r for s in SPLITS if (r := getattr(data, s)) and len(r[0])}
    values, places = dict[str, Hashes](), dict[str, Hashes]()
    for split, rows in splits.items():
        if lazy := data.origin.lazy:
            with seeded(0):
                values[split] = hash_tensors(lazy.loaders[split]((rows[0][:MIN_ROWS],)))
            places[split] = _places_in_dataset(getattr(data.origin.as_given, split))
        else:
            values[split], places[split] = hash_tensors(rows), _places_in_memory(rows)
    for a, b in combinations(splits, 2):
        # A problem that needs no rows gives equal ones as placeholders. Under privacy no row's
        # value may decide that.
        are_placeholders = not is_private and len({*values[a].tolist(), *values[b].tolist()}) == 1
        are_same = np.isin(places[a], places[b]).any() and not are_placeholders
        if are_same or share_rows(values[a], values[b]):
            raise SettingError(
                "problem",
                f"`load` gave {agent.name} the same rows as `{a}` and as `{b}`, so {CONSEQUENCE}; "
                "give each row to one split",
            )


def _places_in_memory(rows: Rows) -> Hashes:
    """One hash for each row, of its addresses in all the split's tensors."""
    numbers = np.arange(len(rows[0]))
    places = np.zeros(len(numbers), np.uint64)
    for tensor in rows:
        if tensor.layout == torch.strided:
            step = tensor.stride(0) * tensor.element_size()
            places = absorb(places, tensor.data_ptr() + numbers * step)
        else:
            places = absorb(absorb(places, id(tensor)), numbers)
    return places


def _places_in_dataset(dataset: Any) -> Hashes:
    """One hash for each row, of the innermost Dataset that holds it and its number there."""
    if isinstance(dataset, Subset):
        return _places_in_dataset(dataset.dataset)[np.asarray(dataset.indices, np.int64)]
    if isinstance(dataset, ConcatDataset):
        return np.concatenate([_places_in_dataset(each) for each in dataset.datasets])
    if isinstance(dataset, list):
        return np.array([id(row) for row in dataset], np.uint64)
    return absorb(absorb(np.ones(1, np.uint64), id(dataset)), np.arange(len(dataset)))
