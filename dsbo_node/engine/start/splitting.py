"""Splits the rows that come as tensors: those of a built-in set, or of a problem's own `load`."""

import math
from dataclasses import replace

import numpy as np
import torch

from dsbo_node.config.run import Run
from dsbo_node.data.earlier_splits import EarlierSplits, RowKeys, SplitRecord, row_keys
from dsbo_node.data.partition import Indices, Split, hold_out
from dsbo_node.data.row_hashes import hash_tensors
from dsbo_node.data.rows import Agent, Rows, SourcedData
from dsbo_node.data.small_numbers import SiteSize


def with_splits(
    data: SourcedData, agent: Agent, run: Run, min_rows: int, earlier: EarlierSplits | None
) -> SourcedData:
    """Hold rows out, keep them in an earlier run's splits, and record where they are."""
    groups: list[list[Split]] = []
    if not run.data:
        groups = [] if data.origin.lazy else [["train"], ["val"], ["test"]]
    elif fraction := run.holdout_fraction(of_validation_rows=True, node=agent.name):
        staying, held = hold_out(len(data.val[0]), fraction, run.seed, min_rows)
        data = replace(data, val=_taken(data.val, staying), holdout=_taken(data.val, held))
        groups = [["val", "holdout"]]  # no run fits a built-in set's test rows
    if not (groups := [group for group in groups if getattr(data, group[0])]):
        return data
    keys = {split: _keys(getattr(data, split)) for group in groups for split in group}
    record = SplitRecord.of(keys)
    if earlier:
        positions, record = earlier.follow(keys, groups)
        if data.holdout:
            joined = tuple(map(torch.cat, zip(data.val, data.holdout, strict=True)))
            val, holdout = (_taken(joined, positions[split]) for split in groups[0])
            data = replace(data, val=val, holdout=holdout)
        elif data.test:
            data = replace(data, test=_taken(data.test, positions["test"]))
    return replace(data, origin=replace(data.origin, split_record=record))


def size_of(data: SourcedData, agent: Agent) -> SiteSize:
    example = data.origin.lazy.example if data.origin.lazy else data.train
    features = sum(math.prod(tensor.shape[1:]) for tensor in example[:-1] or example)
    return SiteSize(agent.name, len(data.train[0]), len(data.val[0]), features)


def _keys(rows: Rows) -> RowKeys:
    targets = hash_tensors(rows[-1:]) if len(rows) > 1 else np.zeros(len(rows[0]), np.uint64)
    return row_keys(hash_tensors(rows[:-1] or rows), targets)


def _taken(rows: Rows, positions: Indices) -> Rows:
    tensors = (each if each.layout == torch.strided else each.to_sparse_coo() for each in rows)
    return tuple(t.index_select(0, torch.from_numpy(positions).to(t.device)) for t in tensors)
