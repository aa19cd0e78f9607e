"""This module calls a problem's own `load`, and turns what it gives into tuples of tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from dsbo_node.common.errors import SettingError
from dsbo_node.data.agent_data import (
    Agent,
    BatchFormat,
    Data,
    DataInfo,
    DataWithInfo,
    LazyRowLoaders,
    RowIdentifiers,
    Rows,
    move_rows_to_device,
)
from dsbo_node.data.counter_rng import RandomStreamId, hash_counters
from dsbo_node.data.global_rng_seeding import seed_torch, seeded
from dsbo_node.data.partition import SPLITS
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.problems.problem import Problem, defines
from dsbo_node.problems.user_code import user_code

ROWS_AT_ONCE = 16  # A Dataset's rows may be large, so its checksum loads only this many at a time.


class BadSplitError(SettingError):
    """A problem's `load` has given a split in a form that cannot be used."""

    def __init__(self, agent: Agent, split: str) -> None:
        super().__init__(
            "problem",
            f"`load` gave {agent.name} a bad `{split}`; give a tuple of torch tensors, not arrays, "
            "with equally many rows, or a dict of them, or a map-style Dataset, and all splits "
            "alike; `train` needs at least one row",
        )


def load_user_rows(problem: Problem, agent: Agent, seed: int, device: str) -> DataWithInfo:
    """Return one agent's checked rows. Of a Dataset, only the rows' numbers are stored."""
    if not defines(problem, "load"):
        raise SettingError("data", "missing; add one such as {name: synthetic}")
    seed_torch(int(hash_counters(seed, RandomStreamId.LOAD, agent.index)[0]), device)
    with user_code():
        data = problem.load(agent)
    if not isinstance(data, Data):
        raise SettingError("problem", f"`load` returned {type(data).__name__}; return dsbo.Data")

    given = {"train": data.train, "val": data.val}
    if data.test is not None:
        given["test"] = data.test
    splits: dict[str, Rows]
    if _is_dataset(data.train):
        info = _open_datasets(data, given, agent)
        splits = {split: (torch.arange(len(dataset)),) for split, dataset in given.items()}
    else:
        form = BatchFormat.of(data.train)
        splits = {split: _read_batch(batch, form, agent, split) for split, batch in given.items()}
        info = DataInfo({}, form=form, as_given=replace(data, train=(), val=(), test=None))

    count = len(splits["train"][0])
    if not count:
        raise BadSplitError(agent, "train")
    row_names = RowIdentifiers(np.arange(count) + 1, _read_ids(data, count))
    return DataWithInfo(
        train=splits["train"],
        val=splits["val"],
        test=splits.get("test"),
        classes=data.classes,
        features=data.features,
        info=replace(info, unchecked={"train": row_names}),
    )


def _is_dataset(rows: Any) -> bool:
    if isinstance(rows, list):  # A list holds rows, unless it lists the tensors themselves.
        return bool(rows) and isinstance(rows[0], tuple | Mapping)
    is_indexed = hasattr(rows, "__getitem__") and hasattr(rows, "__len__")
    return is_indexed and not isinstance(rows, tuple | Mapping | Tensor | np.ndarray | str)


def _read_batch(batch: Any, form: BatchFormat, agent: Agent, split: str) -> Rows:
    """Return a batch's tensors, which must have the given form and equally many rows."""
    if not isinstance(batch, tuple | list | Mapping):
        raise BadSplitError(agent, split)
    if set(BatchFormat.of(batch).keys) != set(form.keys):
        raise BadSplitError(agent, split)
    rows = form.rows(batch)
    if not all(isinstance(part, Tensor) and part.dim() > 0 for part in rows):
        raise BadSplitError(agent, split)
    if len({len(part) for part in rows}) != 1:
        raise BadSplitError(agent, split)
    return rows


def _open_datasets(data: Data, datasets: Mapping[str, Any], agent: Agent) -> DataInfo:
    """Check the Datasets, and return the functions that load their rows by number."""
    if not len(datasets["train"]):
        raise BadSplitError(agent, "train")
    for split, dataset in datasets.items():
        if not (_is_dataset(dataset) or dataset == []):
            raise BadSplitError(agent, split)
    with seeded(0):
        first_batch = _collate(data.train, [0, 0])
    form = BatchFormat.of(first_batch)

    def load(split: str, numbers: Rows) -> Rows:
        return _read_batch(_collate(datasets[split], numbers[0].tolist()), form, agent, split)

    @cache
    def compute_full_checksum() -> int:
        total = 0
        with seeded(0):
            for split, dataset in datasets.items():
                for start in range(0, len(dataset), ROWS_AT_ONCE):
                    numbers = torch.arange(start, min(start + ROWS_AT_ONCE, len(dataset)))
                    total = checksum(move_rows_to_device(load(split, (numbers,)), "cpu"), total)
        return total

    example = move_rows_to_device(_read_batch(first_batch, form, agent, "train"), "cpu")
    lazy = LazyRowLoaders(
        loaders={split: partial(load, split) for split in (*SPLITS, "holdout")},
        example=example,
        fingerprint=checksum(example),
        full_checksum=compute_full_checksum,
    )
    return DataInfo({}, form=form, lazy=lazy, as_given=data)


def _collate(dataset: Any, numbers: Sequence[int]) -> Any:
    with user_code():
        items = [dataset[number] for number in numbers]
    try:
        batch = default_collate(items)
    except (RuntimeError, TypeError, KeyError) as error:
        raise SettingError(
            "problem",
            f"a Dataset's rows cannot be stacked ({str(error)[:200]}); give each as a tuple or "
            "dict of tensors or numbers, padded to one shape",
        ) from None
    return (batch,) if isinstance(batch, Tensor) else batch


def _read_ids(data: Data, count: int) -> Any:
    """Return the training rows' ids as an Arrow array of text, if the user has given any."""
    if data.ids is None:
        return None
    import pyarrow as pa

    ids = data.ids.tolist() if hasattr(data.ids, "tolist") else list(data.ids)
    if len(ids) != count:
        raise SettingError("problem", f"`ids` has {len(ids):,} entries for {count:,} training rows")
    return pa.array([str(each) for each in ids], pa.string())
