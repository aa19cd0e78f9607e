"""This module splits rows that come as tensors: a built-in set's, or those of a user's `load`."""

import math
from dataclasses import replace

import numpy as np
import torch

from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import Agent, DataWithInfo, Rows
from dsbo_node.data.earlier_splits import EarlierSplits, RowKeys, SplitRecord, row_keys
from dsbo_node.data.minimum_row_counts import SiteSize
from dsbo_node.data.partition import Indices, Split, hold_out
from dsbo_node.data.row_hashes import hash_tensors


def split_tensors(
    data: DataWithInfo, agent: Agent, run: Run, min_rows: int, earlier: EarlierSplits | None
) -> DataWithInfo:
    """Hold rows out, keep them in an earlier run's splits, and record where they are."""
    if not run.data:
        if data.info.lazy:  # Its rows would all have to be loaded in order to be recorded.
            return data
        pools: list[list[Split]] = [["train"], ["val"]]
        if data.test:
            pools.append(["test"])
        return _record_splits(data, pools, earlier)

    fraction = run.holdout_fraction(of_validation_rows=True, node=agent.name)
    if not fraction:
        return data
    staying, held = hold_out(len(data.val[0]), fraction, run.seed, min_rows)
    data = replace(data, val=_take_rows(data.val, staying), holdout=_take_rows(data.val, held))
    # No run fits a built-in set's test rows, so they need no record.
    return _record_splits(data, [["val", "holdout"]], earlier)


def measure_site(data: DataWithInfo, agent: Agent) -> SiteSize:
    """Return the agent's numbers of rows and features, for the rule for small numbers."""
    example = data.info.lazy.example if data.info.lazy else data.train
    features = sum(math.prod(tensor.shape[1:]) for tensor in example[:-1] or example)
    return SiteSize(agent.name, len(data.train[0]), len(data.val[0]), features)


def _record_splits(
    data: DataWithInfo, pools: list[list[Split]], earlier: EarlierSplits | None
) -> DataWithInfo:
    """Record the splits, after rows have moved within their pools to follow an earlier run."""
    keys = {split: _compute_keys(getattr(data, split)) for pool in pools for split in pool}
    if earlier is None:
        return replace(data, info=replace(data.info, split_record=SplitRecord.of(keys)))
    positions, record = earlier.follow(keys, pools)
    if data.holdout:
        joined = tuple(torch.cat(pair) for pair in zip(data.val, data.holdout, strict=True))
        val = _take_rows(joined, positions["val"])
        data = replace(data, val=val, holdout=_take_rows(joined, positions["holdout"]))
    elif data.test:
        data = replace(data, test=_take_rows(data.test, positions["test"]))
    return replace(data, info=replace(data.info, split_record=record))


def _compute_keys(rows: Rows) -> RowKeys:
    if len(rows) == 1:  # These rows have no target.
        return row_keys(hash_tensors(rows), np.zeros(len(rows[0]), np.uint64))
    return row_keys(hash_tensors(rows[:-1]), hash_tensors(rows[-1:]))


def _take_rows(rows: Rows, positions: Indices) -> Rows:
    taken = []
    for tensor in rows:
        if tensor.layout != torch.strided:
            tensor = tensor.to_sparse_coo()
        taken.append(tensor.index_select(0, torch.from_numpy(positions).to(tensor.device)))
    return tuple(taken)
