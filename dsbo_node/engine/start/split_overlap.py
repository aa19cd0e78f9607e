"""This check refuses a problem whose `load` gives the same rows to several splits."""

from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from dsbo_node.common.errors import SettingError
from dsbo_node.data.agent_data import Agent, DataWithInfo, Rows
from dsbo_node.data.counter_rng import Hashes, fold_in
from dsbo_node.data.global_rng_seeding import seeded
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.overlap_detection import OVERLAP_CONSEQUENCE, splits_overlap
from dsbo_node.data.partition import SPLITS
from dsbo_node.data.row_hashes import hash_tensors


def require_different_rows(data: DataWithInfo, agent: Agent, *, allows_placeholders: bool) -> None:
    """Compare the splits by their rows' values, and by where those rows are stored.

    Only a few rows of a Dataset are loaded. A problem that needs no rows may give equal ones as
    placeholders; with `allows_placeholders`, two splits may share those.
    """
    values: dict[str, Hashes] = {}
    locations: dict[str, Hashes] = {}
    for split in SPLITS:
        rows = getattr(data, split)
        if not rows or not len(rows[0]):
            continue
        if lazy := data.info.lazy:
            with seeded(0):
                values[split] = hash_tensors(lazy.loaders[split]((rows[0][:MIN_ROWS],)))
            locations[split] = _hash_dataset_locations(getattr(data.info.as_given, split))
        else:
            values[split] = hash_tensors(rows)
            locations[split] = _hash_memory_locations(rows)

    for first, second in combinations(values, 2):
        share_storage = bool(np.isin(locations[first], locations[second]).any())
        if allows_placeholders and len({*values[first].tolist(), *values[second].tolist()}) == 1:
            share_storage = False
        if share_storage or splits_overlap(values[first], values[second]):
            raise SettingError(
                "problem",
                f"`load` gave {agent.name} the same rows as `{first}` and as `{second}`, so "
                f"{OVERLAP_CONSEQUENCE}; give each row to one split",
            )


def _hash_memory_locations(rows: Rows) -> Hashes:
    """Return one hash for each row, of its addresses in all the split's tensors."""
    numbers = np.arange(len(rows[0]))
    locations = np.zeros(len(numbers), np.uint64)
    for tensor in rows:
        if tensor.layout == torch.strided:
            step = tensor.stride(0) * tensor.element_size()
            locations = fold_in(locations, tensor.data_ptr() + numbers * step)
        else:
            locations = fold_in(fold_in(locations, id(tensor)), numbers)
    return locations


def _hash_dataset_locations(dataset: Any) -> Hashes:
    """Return one hash for each row, of the innermost Dataset that holds it and its number there."""
    if isinstance(dataset, Subset):
        return _hash_dataset_locations(dataset.dataset)[np.asarray(dataset.indices, np.int64)]
    if isinstance(dataset, ConcatDataset):
        return np.concatenate([_hash_dataset_locations(each) for each in dataset.datasets])
    if isinstance(dataset, list):
        return np.array([id(row) for row in dataset], np.uint64)
    return fold_in(fold_in(np.ones(1, np.uint64), id(dataset)), np.arange(len(dataset)))
