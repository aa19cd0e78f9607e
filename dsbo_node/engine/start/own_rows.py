"""What a problem's `load` gives, in the form that the engine stores: tuples of tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from dsbo_node.data.hashing import Purpose, hashed
from dsbo_node.data.partition import SPLITS
from dsbo_node.data.rows import (
    Agent,
    BatchForm,
    Data,
    LazyRows,
    Origin,
    RowNames,
    Rows,
    SourcedData,
    placed,
)
from dsbo_node.data.seeding import seed_torch, seeded
from dsbo_node.data.sparse import stored
from dsbo_node.data.tensor_bytes import checksum
from dsbo_node.errors import SettingError
from dsbo_node.problems.problem import Problem, defines
from dsbo_node.problems.user_code import user_code

ROWS_AT_ONCE = 16  # of a Dataset, whose rows may be large


def load_own_rows(problem: Problem, agent: Agent, seed: int, device: str) -> SourcedData:
    if not defines(problem, "load"):
        raise SettingError("data", "missing; add one such as {name: synthetic}")
    seed_torch(int(hashed(seed, Purpose.LOAD, agent.index)[0]), device)
    with user_code():
        data = problem.load(agent)
    if not isinstance(data, Data):
        raise SettingError("problem", f"`load` returned {type(data).__name__}; return dsbo.Data")
    given: dict[str, Any] = {
        s: getattr(data, s) for s in SPLITS if s != "test" or data.test is not None
    }
    if _is_dataset(data.train):
        splits, origin = _numbered(data, given, agent)
    else:
        form = BatchForm.of(data.train)
        splits = {split: _checked(rows, form, agent, split) for split, rows in given.items()}
        origin = Origin({}, form=form, as_given=replace(data, train=(), val=(), test=None))
    if not (count := len(splits["train"][0])):
        raise _bad(agent, "train")
    origin = replace(origin, unchecked={"train": RowNames(np.arange(count) + 1, _ids(data, count))})
    return SourcedData(
        splits["train"], splits["val"], splits.get("test"), data.classes, data.features, origin
    )


def _is_dataset(rows: Any) -> bool:
    is_indexed = hasattr(rows, "__getitem__") and hasattr(rows, "__len__")
    if isinstance(rows, list):  # of rows, unless it lists the tensors themselves
        return bool(rows) and isinstance(rows[0], tuple | Mapping)
    return is_indexed and not isinstance(rows, tuple | Mapping | Tensor | np.ndarray | str)


def _bad(agent: Agent, split: str) -> SettingError:
    return SettingError(
        "problem",
        f"`load` gave {agent.name} a bad `{split}`; give a tuple of torch tensors, not arrays, "
        "with equally many rows, or a dict of them, or a map-style Dataset, and all splits alike; "
        "`train` needs at least one row",
    )


def _checked(batch: Any, form: BatchForm, agent: Agent, split: str) -> Rows:
    if not isinstance(batch, tuple | list | Mapping) or set(BatchForm.of(batch).keys) != set(
        form.keys
    ):
        raise _bad(agent, split)
    rows = form.rows(batch)
    if not all(isinstance(t, Tensor) and t.dim() for t in rows) or len({*map(len, rows)}) != 1:
        raise _bad(agent, split)
    return rows


def _numbered(data: Data, datasets: dict[str, Any], agent: Agent) -> tuple[dict[str, Rows], Origin]:
    """Only the rows' numbers are stored."""
    for split, dataset in datasets.items():
        if not (_is_dataset(dataset) or dataset == []) or (split == "train" and not len(dataset)):
            raise _bad(agent, split)
    with seeded(0):
        form = BatchForm.of(first := _collate(data.train, [0, 0]))

    def load(split: str, numbers: Rows) -> Rows:
        return _checked(_collate(datasets[split], numbers[0].tolist()), form, agent, split)

    @cache
    def full_checksum() -> int:
        found = 0
        with seeded(0):
            for split, dataset in datasets.items():
                for start in range(0, len(dataset), ROWS_AT_ONCE):
                    numbers = torch.arange(start, min(start + ROWS_AT_ONCE, len(dataset)))
                    found = _checksum_of(placed(load(split, (numbers,)), "cpu"), found)
        return found

    example = placed(_checked(first, form, agent, "train"), "cpu")
    lazy = LazyRows(
        {split: partial(load, split) for split in (*SPLITS, "holdout")},
        example,
        _checksum_of(example),
        full_checksum,
    )
    splits: dict[str, Rows] = {
        split: (torch.arange(len(rows)),) for split, rows in datasets.items()
    }
    return splits, Origin({}, form=form, lazy=lazy, as_given=data)


def _checksum_of(rows: Rows, start: int = 0) -> int:
    return checksum((part for tensor in rows for part in stored(tensor)), start)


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


def _ids(data: Data, count: int) -> Any:
    if data.ids is None:
        return None
    import pyarrow as pa

    ids = data.ids.tolist() if hasattr(data.ids, "tolist") else list(data.ids)
    if len(ids) != count:
        raise SettingError("problem", f"`ids` has {len(ids):,} entries for {count:,} training rows")
    return pa.array([str(each) for each in ids], pa.string())
