"""This module reads, sets, moves and drops a stored checkpoint's values by their dotted paths."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor


class StoredDataclassFields(dict[str, Any]):
    """These fields are stored as a record, which restores a dataclass or a `State`.

    A plain dict is stored as a dict.
    """


@dataclass(frozen=True)
class Array:
    """This tensor is restored as a NumPy array."""

    tensor: Tensor


@dataclass
class CheckpointEditor:
    """This edits a checkpoint's parts in the packed form of docs/contributing/formats.md.

    A path is a part's name and then fields of records, such as `state.curvature.probe`. Tensors
    are named by their paths, and a change of members finds them by those names. So the names
    follow every edit, also in the state that the simulator keeps for absent agents.
    """

    parts: dict[str, Any]
    tensors: dict[str, Tensor]

    def has(self, path: str) -> bool:
        fields, name = self._find(path)
        return name in fields

    def get(self, path: str) -> Any:
        """Return the value at a path, or None if there is none."""
        fields, name = self._find(path)
        return self._unpack(fields.get(name))

    def set(self, path: str, value: Any) -> None:
        """Put a value at a path. Records on the way are made if they are missing."""
        self._drop_value(path)
        fields, name = self._find(path, makes_records=True)
        fields[name] = self._pack(value, path)

    def drop(self, *paths: str) -> None:
        """Remove values with their tensors. A path that is not there is skipped."""
        for path in paths:
            self._drop_value(path)
            paths_of_absent, tensors_of_absent = self._absent_agents_state()
            for index in reversed(range(len(paths_of_absent))):
                if _is_under(paths_of_absent[index], path):
                    del paths_of_absent[index]
                    del self.tensors[tensors_of_absent.pop(index)["tensor"]]

    def move(self, old: str, new: str) -> None:
        """Rename a field or a part, or put it into another record. A missing one is skipped."""
        if not self.has(old):
            return
        fields, name = self._find(old)
        packed = fields.pop(name)
        self.drop(new)
        fields, name = self._find(new, makes_records=True)
        fields[name] = packed

        def renamed(path: str) -> str:
            return new + path.removeprefix(old) if _is_under(path, old) else path

        self.tensors = {renamed(name): tensor for name, tensor in self.tensors.items()}
        for reference, kind in _tensor_references(list(self.parts.values())):
            reference[kind] = renamed(reference[kind])
        paths_of_absent, _ = self._absent_agents_state()
        paths_of_absent[:] = [renamed(path) for path in paths_of_absent]

    def list_tensors(self) -> list[tuple[str, str]]:
        """Return each tensor's path and its name in `tensors`, which differ for absent agents'."""
        paths, references = self._absent_agents_state()
        of_absent = [(path, each["tensor"]) for path, each in zip(paths, references, strict=True)]
        return [(name, name) for name in self.tensors] + of_absent

    def _find(self, path: str, makes_records: bool = False) -> tuple[dict[str, Any], str]:
        """Return the packed fields of the record that holds a path, and the path's last name."""
        *record_names, last_name = path.split(".")
        fields = self.parts
        for name in record_names:
            packed = fields.get(name)
            if not (isinstance(packed, dict) and "record" in packed):
                if not makes_records:
                    return {}, last_name
                packed = fields[name] = {"record": {}}
            fields = packed["record"]
        return fields, last_name

    def _drop_value(self, path: str) -> None:
        fields, name = self._find(path)
        dropped = _tensor_names(fields.pop(name, None))
        # Two fields may share one tensor.
        for tensor_name in dropped - _tensor_names(list(self.parts.values())):
            del self.tensors[tensor_name]

    def _absent_agents_state(self) -> tuple[list[str], list[Any]]:
        """Return the paths of the absent agents' tensors, and the references to those tensors."""
        fields, name = self._find("absent_agents.tensors")
        paths, references = fields[name]["dict"] if name in fields else ([], [])
        return paths, references

    def _pack(self, value: Any, path: str) -> Any:
        match value:
            case Tensor():
                return {"tensor": self._add_tensor(value, path)}
            case Array(tensor):
                return {"array": self._add_tensor(tensor, path)}
            case StoredDataclassFields():
                return {"record": {k: self._pack(v, f"{path}.{k}") for k, v in value.items()}}
            case dict():
                values = [self._pack(item, f"{path}.{key}") for key, item in value.items()]
                return {"dict": [list(value), values]}
            case list():
                return [self._pack(item, f"{path}.{index}") for index, item in enumerate(value)]
            case tuple():
                return {"tuple": self._pack(list(value), path)}
        return value

    def _add_tensor(self, tensor: Tensor, name: str) -> str:
        while name in self.tensors:
            name += "'"
        self.tensors[name] = tensor
        return name

    def _unpack(self, packed: Any) -> Any:
        match packed:
            case list():
                return [self._unpack(item) for item in packed]
            case {"tensor": name}:
                return self.tensors[name]
            case {"array": name} | {"scalar": name}:
                return Array(self.tensors[name])
            case {"tuple": items}:
                return tuple(self._unpack(items))
            case {"dict": [keys, values]}:
                return dict(zip(self._unpack(keys), self._unpack(values), strict=True))
            case {"record": fields}:
                return StoredDataclassFields(
                    {name: self._unpack(item) for name, item in fields.items()}
                )
        return packed


def _is_under(path: str, prefix: str) -> bool:
    return path == prefix or path.startswith(f"{prefix}.")


def _tensor_references(packed: Any) -> Iterator[tuple[dict[str, str], str]]:
    """Yield each `{kind: name}` in a packed value, with its kind."""
    match packed:
        case list():
            for item in packed:
                yield from _tensor_references(item)
        case {"record": fields}:
            yield from _tensor_references(list(fields.values()))
        case {"tuple": items} | {"dict": items}:
            yield from _tensor_references(items)
        case dict():
            (kind,) = packed
            yield packed, kind


def _tensor_names(packed: Any) -> set[str]:
    return {reference[kind] for reference, kind in _tensor_references(packed)}
