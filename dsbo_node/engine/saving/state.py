"""Saving and restoring. Each component keeps all that changes in one record, and registers it.

A record is a dataclass or a `State`. Its fields are found, not listed, so none can be missed.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.base import State
from dsbo_node.engine.saving.tensor_files import TYPE_NAMES
from dsbo_node.errors import InputError, SettingError

MAX_DEPTH = 32
# The parts of a checkpoint that their owners read by themselves, without the registry.
UNREGISTERED_PARTS = frozenset(
    {"attendance", "description", "founding", "inputs", "own", "parked", "releases"}
)


class Unsaveable(SettingError):
    def __init__(self, path: str, what: str) -> None:
        super().__init__(
            "algorithm",
            f"{path} is {what}, which a checkpoint cannot hold; keep to dense tensors, arrays, "
            "numbers and text, in lists, tuples, dicts or a dsbo.State",
        )


class UnknownState(InputError):
    """A checkpoint holds a value that nothing would take, so the run would go on without it."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"cannot resume: the checkpoint holds {path}, which this code does not have; resume "
            "with the code that wrote it, or start a new run with init_from",
            public=True,
        )


@dataclass
class Snapshot:
    """Named parts as JSON, in which each tensor is a reference. The tensors are not copies."""

    parts: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def put(self, name: str, value: Any) -> None:
        self.parts[name] = _Packer(self.tensors).pack(value, name, 0)

    def get(self, name: str, like: Any = None, device: str = "cpu") -> Any:
        """Records are filled in where `like` has them, so they keep their classes.

        A dataclass's field that the snapshot lacks keeps its value. A stored field that the
        dataclass lacks is an error, so a field that is renamed or dropped needs a migration.
        """
        return _Unpacker(self.tensors, device).unpack(self.parts[name], like, name)


class StateRegistry:
    """The records that, with the run's files, decide all that a run does from here on."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._records: dict[str, Any] = {}

    def register(self, name: str, record: Any) -> None:
        if not _is_record(record):
            found = type(record).__name__
            raise SettingError("algorithm", f"`start` returned {found}; return a dsbo.State")
        self._records[name] = record

    def save(self) -> Snapshot:
        snapshot = Snapshot()
        for name, record in self._records.items():
            snapshot.put(name, record)
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        """In place, so that every component still holds its own record.

        A record that the snapshot lacks keeps its starting values. A part of the snapshot that
        nothing would read is an error.
        """
        if unknown := snapshot.parts.keys() - self._records.keys() - UNREGISTERED_PARTS:
            raise UnknownState(min(unknown))
        for name, record in self._records.items():
            if name in snapshot.parts:
                snapshot.get(name, record, self._device)

    def check_round_trip(self) -> None:
        """Before round 1, so that state that cannot be saved costs nothing."""
        before = self.save()
        text = json.dumps(before.parts)
        self.restore(Snapshot(json.loads(text), before.tensors))
        if json.dumps(self.save().parts) != text:
            raise Unsaveable("the state", "changed by saving and restoring")


def _is_record(value: Any) -> bool:
    is_kind = isinstance(value, SimpleNamespace) or is_dataclass(value)
    return is_kind and hasattr(value, "__dict__") and not isinstance(value, type)


class _Packer:
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self._tensors = tensors
        self._names: dict[int, str] = {}  # so that one tensor under two names stays one

    def pack(self, value: Any, path: str, depth: int, in_container: bool = False) -> Any:
        def items(pairs: Any) -> Iterator[tuple[Any, Any]]:
            inside = in_container or not _is_record(value)
            return ((k, self.pack(v, f"{path}.{k}", depth + 1, inside)) for k, v in pairs)

        if depth > MAX_DEPTH:
            raise Unsaveable(path[:60], f"nested more than {MAX_DEPTH} deep")
        if isinstance(value, Tensor):
            if id(value) not in self._names:
                self._names[id(value)] = self._store(value, path)
            return {"tensor": self._names[id(value)]}
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            return {kind: self._store(torch.from_numpy(np.array(value, order="C")), path)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [item for _, item in items(enumerate(value))]
        if isinstance(value, tuple):
            return {"tuple": [item for _, item in items(enumerate(value))]}
        if isinstance(value, dict):
            keys = self.pack(list(value), f"{path}'s keys", depth + 1)
            return {"dict": [keys, [item for _, item in items(value.items())]]}
        # Inside a container nothing would tell a record's class when it is restored.
        if _is_record(value) and (type(value) is State or not in_container):
            return {"record": dict(items(vars(value).items()))}
        raise Unsaveable(path, f"a {type(value).__name__}")

    def _store(self, tensor: Tensor, name: str) -> str:
        if tensor.layout != torch.strided or tensor.dtype not in TYPE_NAMES:
            raise Unsaveable(name, f"a tensor of {tensor.dtype} in {tensor.layout}")
        while name in self._tensors:
            name += "'"
        self._tensors[name] = tensor
        return name


class _Unpacker:
    def __init__(self, tensors: dict[str, Tensor], device: str) -> None:
        self._tensors, self._device = tensors, device

    def unpack(self, packed: Any, like: Any = None, path: str = "") -> Any:
        match packed:
            case list():
                return [self.unpack(item) for item in packed]
            case {"tensor": name}:
                device = like.device if isinstance(like, Tensor) else self._device
                self._tensors[name] = self._tensors[name].to(device)
                return self._tensors[name]
            case {"array": name}:
                return self._tensors[name].numpy()
            case {"scalar": name}:
                return self._tensors[name].numpy()[()]
            case {"tuple": items}:
                return tuple(self.unpack(items))
            case {"dict": [keys, values]}:
                found = dict(zip(self.unpack(keys), self.unpack(values), strict=True))
                if not isinstance(like, dict):
                    return found
                like.clear()  # it may be a defaultdict
                like.update(found)
                return like
            case {"record": fields}:
                record = like if _is_record(like) else State()
                own = vars(record)
                if is_dataclass(record) and (unknown := fields.keys() - own.keys()):
                    raise UnknownState(f"{path}.{min(unknown)}")
                found = {
                    name: self.unpack(item, own.get(name), f"{path}.{name}")
                    for name, item in fields.items()
                }
                if not is_dataclass(record):  # whose newer fields keep their starting values
                    own.clear()
                own.update(found)
                return record
        return packed
