"""This module counts one site's rows, for the totals that problems scale their priors by."""

from collections.abc import Sequence

import torch

from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import DataWithInfo, Rows
from dsbo_node.data.minimum_row_counts import rows_allowed
from dsbo_node.engine.start.setup import find_eval_rows
from dsbo_node.summaries.rows import RowCounts


def count_rows(data: DataWithInfo, run: Run, min_rows: int) -> RowCounts:
    """Return the site's exact counts. A split of fewer than `min_rows` counts as empty."""
    features = data.train[0]
    squares = float(features.values().double().square().sum()) if features.is_sparse else 0.0
    eval_rows = find_eval_rows(run, is_lazy=bool(data.info.lazy))
    counted_by_class = [data.train]
    for rows in (data.val, data.holdout):
        if rows and _may_count_classes(len(rows[0]), eval_rows, min_rows):
            counted_by_class.append(rows)
    return RowCounts(
        agents=1,
        train=len(features),
        val=_count_unless_few(data.val, min_rows),
        holdout=_count_unless_few(data.holdout, min_rows),
        by_class=_count_classes([data.train], data.classes),
        by_class_but_test=_count_classes(counted_by_class, data.classes),
        squares=squares,
    )


def _count_unless_few(rows: Rows | None, min_rows: int) -> int:
    return rows_allowed(len(rows[0]), min_rows) if rows else 0


def _may_count_classes(rows: int, eval_rows: int | None, min_rows: int) -> bool:
    """Say whether a scored split's classes may be counted.

    Scores have counts by class too, so the rows that only these counts cover must not be few.
    """
    unscored = rows - (eval_rows or 0)
    return rows >= min_rows and not 0 < unscored < min_rows


def _count_classes(splits: Sequence[Rows], classes: Sequence[str] | None) -> tuple[int, ...]:
    if not classes:
        return ()
    labels = torch.cat([rows[-1] for rows in splits])
    return tuple(labels.bincount(minlength=len(classes)).tolist())
