"""This module turns a run's state into a snapshot of JSON and tensors, and back.

Each component keeps all that changes in one record, and registers that record. A record is a
dataclass or a `State`. Its fields are found by inspection, so none can be forgotten.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.base import State
from dsbo_node.common.errors import InputError, SettingError
from dsbo_node.engine.state.tensor_files import TYPE_NAMES

MAX_DEPTH = 32


class UnsaveableStateError(SettingError):
    """The state holds a value of a kind that a checkpoint cannot store."""

    def __init__(self, path: str, what: str) -> None:
        super().__init__(
            "algorithm",
            f"{path} is {what}, which a checkpoint cannot hold; keep to dense tensors, arrays, "
            "numbers and text, in lists, tuples, dicts or a dsbo.State",
        )


class UnknownStateError(InputError):
    """A checkpoint holds a value that nothing would take, so the run would go on without it."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"cannot resume: the checkpoint holds {path}, which this code does not have; resume "
            "with the code that wrote it, or start a new run with init_from",
            public=True,
        )


@dataclass
class Snapshot:
    """A snapshot holds a run's state as named parts of JSON, which refer to tensors by name.

    The tensors are not copies, so a snapshot is valid only until the run goes on.
    """

    parts: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def put(self, name: str, value: Any) -> None:
        """Store a value as the part `name`. Its tensors are named by their paths in the part."""
        self.parts[name] = _Packer(self.tensors).pack(value, name)

    def get(self, name: str, like: Any = None, device: str = "cpu") -> Any:
        """Return the value of a part, with its tensors on `device`.

        Where `like` has a record, that record is filled in, and so keeps its class and the devices
        of its tensors. A record that it lacks becomes a `State`.

        A dataclass's field that the snapshot lacks keeps its value. A stored field that the
        dataclass lacks is an error, so a field that is renamed or dropped needs a migration.
        """
        return _Unpacker(self.tensors, device).unpack(self.parts[name], like, name)


class StateRegistry:
    """A registry holds the records that, with the run's files, decide all that the run does."""

    def __init__(self, device: str) -> None:
        self._device = device
        self._records: dict[str, Any] = {}
        self._providers: dict[str, Callable[[], Any]] = {}
        self.common_parts: list[str] = []

    def register(self, name: str, record: Any, *, is_common: bool = False) -> None:
        """Save and restore a record as the part `name`.

        A common record is the same at all members and holds nothing of any site's rows. When the
        members change, they all take it from one that stayed. Other records then start afresh.
        """
        if not _is_record(record):
            found = type(record).__name__
            raise SettingError("algorithm", f"`start` returned {found}; return a dsbo.State")
        self._records[name] = record
        if is_common:
            self.common_parts.append(name)

    def register_provider(self, name: str, provide: Callable[[], Any]) -> None:
        """Add a part to checkpoints which `restore` leaves to its owner to read.

        That suits a part that is needed before a run has started, or only by another run. Where
        `provide` returns None, the part is left out.
        """
        self._providers[name] = provide

    def save(self) -> Snapshot:
        """Return a snapshot of the records."""
        snapshot = Snapshot()
        for name, record in self._records.items():
            snapshot.put(name, record)
        return snapshot

    def save_with_provided_parts(self) -> Snapshot:
        snapshot = self.save()
        for name, provide in self._providers.items():
            if (value := provide()) is not None:
                snapshot.put(name, value)
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        """Fill the records in place, so that every component still holds its own.

        A record that the snapshot lacks keeps its starting values. A part of the snapshot that
        nothing would read is an error.
        """
        if unknown := snapshot.parts.keys() - self._records.keys() - self._providers.keys():
            raise UnknownStateError(min(unknown))
        for name, record in self._records.items():
            if name in snapshot.parts:
                snapshot.get(name, record, self._device)

    def check_round_trip(self) -> None:
        """Refuse a state that saving would change. Call it before any round is spent on it."""
        before = self.save()
        text = json.dumps(before.parts)
        self.restore(Snapshot(json.loads(text), before.tensors))
        if json.dumps(self.save().parts) != text:
            raise UnsaveableStateError("the state", "changed by saving and restoring")


def _is_record(value: Any) -> bool:
    if isinstance(value, type) or not hasattr(value, "__dict__"):
        return False
    return isinstance(value, SimpleNamespace) or is_dataclass(value)


class _Packer:
    """This class turns one value into JSON, and collects its tensors.

    docs/contributing/formats.md describes the form.
    """

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self._tensors = tensors
        # A tensor that stands in two places is stored once, and so is restored as one.
        self._name_by_id: dict[int, str] = {}

    def pack(self, value: Any, path: str, depth: int = 0, in_container: bool = False) -> Any:
        """Return `value` as JSON. `in_container` says that a list, tuple or dict is above it."""
        if depth > MAX_DEPTH:
            raise UnsaveableStateError(path[:60], f"nested more than {MAX_DEPTH} deep")
        if isinstance(value, Tensor):
            if id(value) not in self._name_by_id:
                self._name_by_id[id(value)] = self._store(value, path)
            return {"tensor": self._name_by_id[id(value)]}
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            return {kind: self._store(torch.from_numpy(np.array(value, order="C")), path)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return self._pack_items(enumerate(value), path, depth)
        if isinstance(value, tuple):
            return {"tuple": self._pack_items(enumerate(value), path, depth)}
        if isinstance(value, dict):
            keys = self.pack(list(value), f"{path}'s keys", depth + 1)
            return {"dict": [keys, self._pack_items(value.items(), path, depth)]}
        # Inside a container, nothing would tell a record's class when it is restored.
        if _is_record(value) and (type(value) is State or not in_container):
            fields = {
                name: self.pack(item, f"{path}.{name}", depth + 1, in_container)
                for name, item in vars(value).items()
            }
            return {"record": fields}
        raise UnsaveableStateError(path, f"a {type(value).__name__}")

    def _pack_items(self, items: Iterable[tuple[Any, Any]], path: str, depth: int) -> list[Any]:
        return [
            self.pack(item, f"{path}.{key}", depth + 1, in_container=True) for key, item in items
        ]

    def _store(self, tensor: Tensor, name: str) -> str:
        """Add a tensor under `name`, or under a variant of it that is free, and return that."""
        if tensor.layout != torch.strided or tensor.dtype not in TYPE_NAMES:
            raise UnsaveableStateError(name, f"a tensor of {tensor.dtype} in {tensor.layout}")
        while name in self._tensors:
            name += "'"
        self._tensors[name] = tensor
        return name


class _Unpacker:
    """This class turns the JSON of `_Packer` back into a value."""

    def __init__(self, tensors: dict[str, Tensor], device: str) -> None:
        self._tensors = tensors
        self._device = device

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
                like.clear()  # It is filled in place, because it may be a defaultdict.
                like.update(found)
                return like
            case {"record": fields}:
                return self._fill_record(like if _is_record(like) else State(), fields, path)
        return packed

    def _fill_record(self, record: Any, packed_fields: dict[str, Any], path: str) -> Any:
        """Set a record's fields. A `State` loses all others, and a dataclass keeps them."""
        fields = vars(record)
        if is_dataclass(record) and (unknown := packed_fields.keys() - fields.keys()):
            raise UnknownStateError(f"{path}.{min(unknown)}")
        found = {
            name: self.unpack(packed, fields.get(name), f"{path}.{name}")
            for name, packed in packed_fields.items()
        }
        if not is_dataclass(record):
            fields.clear()
        fields.update(found)
        return record
