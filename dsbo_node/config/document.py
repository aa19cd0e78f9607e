"""This module reads a file of settings and validates it. Errors name the file, line and key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dsbo_node.common.errors import InputError
from dsbo_node.config.paths import OverrideString
from dsbo_node.config.section import BadKey, S, describe_value
from dsbo_node.config.yaml_text import parse_yaml

MAX_BYTES = 4 * 2**20


def read_limited(path: Path, limit: int) -> bytes:
    """Read a file, and refuse it without reading on if it has more than `limit` bytes."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    if len(content) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB")
    return content


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split a `--set KEY=VALUE` argument, and parse its value as YAML."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {text}: expected KEY=VALUE, such as algorithm.rounds=100")
    if len(value) == 1 and not value.isalnum():  # A delimiter such as a lone comma is not YAML.
        return key.strip(), value
    content, _ = parse_yaml(value, f"--set {key}")
    return key.strip(), content


@dataclass
class SettingsDocument:
    """A document holds settings before they are validated, and knows where each came from."""

    content: dict[str, Any]
    name: str  # Messages use this name.
    folder: Path  # Its relative paths start here.
    root: yaml.Node | None = None  # This is the parsed file, which has the line of each key.
    overridden: list[str] = field(default_factory=list)  # `set` has changed these dotted keys.
    prefix: tuple[str, ...] = ()  # This is the key of `content` within the file.

    @classmethod
    def read(cls, path: Path) -> "SettingsDocument":
        content, root = parse_yaml(read_limited(path, MAX_BYTES), str(path))
        if not isinstance(content, dict):
            raise InputError(f"{path}: expected lines of 'key: value'; `dsbo init` writes a sample")
        return cls(content, str(path), path.absolute().parent, root)

    def set(self, key: str, value: Any, folder: Path) -> None:
        """Replace the value at a dotted key. `None` removes it, which restores the default.

        Relative paths in the value start at `folder`. The mappings on the way to the key are
        copied, since they may be the caller's.
        """
        *parents, last = key.split(".")
        self.content = dict(self.content)
        section = self.content
        for part in parents:
            inner = section.get(part) or {}
            if not isinstance(inner, Mapping):
                raise InputError(f"--set {key}: '{part}' holds no keys; set it as a whole")
            section[part] = dict(inner)
            section = section[part]
        if value is None:
            section.pop(last, None)
        else:
            section[last] = _as_override(value, folder)
        self.overridden.append(key)

    def subsection(self, key: str) -> "SettingsDocument":
        """Return the mapping at `key` as a document whose errors still point into this file."""
        return replace(self, content=dict(self.content[key]), prefix=(key,))

    def validate(self, model: type[S]) -> S:
        """Return the content as this class of section, or raise `InputError` for a fault."""
        try:
            return model.model_validate(self.content, context={"folder": self.folder})
        except ValidationError as error:
            key, message = describe_validation_error(error.errors()[0])
            raise self.error(key, message) from None

    def error(self, key: Sequence[str | int], message: str) -> InputError:
        """Build the error for a key, with the file and the line in which it stands."""
        key = (*self.prefix, *key)
        dotted = ".".join(map(str, key))
        parts = [self._locate(key, dotted), dotted, message]
        return InputError(": ".join(part for part in parts if part))

    def _locate(self, key: Sequence[str | int], dotted: str) -> str:
        """Say where a key was given. For one that is missing, say where its section was."""
        if any(f"{dotted}.".startswith(f"{changed}.") for changed in self.overridden):
            return f"{self.name} (--set)"
        node = self.root
        place = self.name
        for part in key:
            entry = _find_entry(node, part)
            if entry is None:
                break
            start, node = entry
            place = f"{self.name}, line {start.start_mark.line + 1}"
        return place


def _find_entry(node: yaml.Node | None, key: str | int) -> tuple[yaml.Node, yaml.Node] | None:
    """Return the node at which an entry of a mapping or a list starts, and that of its value."""
    if isinstance(node, yaml.MappingNode):
        for key_node, value_node in node.value:
            if key_node.value == str(key):
                return key_node, value_node
    if isinstance(node, yaml.SequenceNode) and isinstance(key, int) and key < len(node.value):
        return node.value[key], node.value[key]
    return None


def _as_override(value: Any, folder: Path) -> Any:
    """Mark every text in a value, so that it starts at `folder` if it turns out to be a path."""
    if isinstance(value, Mapping):
        return {key: _as_override(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_override(item, folder) for item in value]
    return OverrideString.at(value, folder) if isinstance(value, str | Path) else value


def describe_validation_error(error: ErrorDetails) -> tuple[tuple[str | int, ...], str]:
    """Return the key and the message of a pydantic error, in a run file's terms."""
    key = tuple(part for part in error["loc"] if part != "[key]")
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, BadKey):
        return key + cause.key, str(cause)
    if isinstance(cause, ValueError):
        return key, str(cause)
    if error["type"].startswith("missing"):
        return key, "missing; add it"
    if error["type"] in ("model_type", "dict_type"):
        expected = "expected a mapping of 'key: value'"
    elif error["type"] in ("tuple_type", "list_type"):
        expected = "expected a list such as [a, b]"
    else:
        expected = error["msg"].replace("Input should be", "expected").split(", unable")[0]
    return key, f"{expected}, got {describe_value(error['input'])}"
