"""Reads a run's settings by their `Role`."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic.fields import FieldInfo

from dsbo_node.config.section import Role, S, Section

LONGEST_VALUE = 200  # characters; all settings must fit a handshake, and one a message


def flat_settings(section: Section, role: Role | None = None, prefix: str = "") -> dict[str, Any]:
    """The settings with that role, by dotted key. Without a role, those that decide the result."""
    found: dict[str, Any] = {}
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, Section) and not _role(field):
            found |= flat_settings(value, role, f"{prefix}{name}.")
        elif _role(field) == role:
            found.update(_flatten(section.model_dump(mode="json", include={name}), prefix))
    return found


def difference(a: Mapping[str, Any], at_a: str, b: Mapping[str, Any], at_b: str) -> str | None:
    """The first setting on which two identities differ, in words."""
    for key in {**a, **b}:
        if a.get(key) != b.get(key):
            return f"{key} is {a.get(key, 'unset')} {at_a} but {b.get(key, 'unset')} {at_b}"
    return None


def stored_form(section: Section) -> dict[str, Any]:
    """Give all settings as JSON. A null is left out only where it is the default anyway."""
    content = section.model_dump(mode="json", exclude_none=True, by_alias=True)
    _add_meaningful_nulls(section, content)
    return content


def _add_meaningful_nulls(value: object, content: Any) -> None:
    """`content` is `value` as JSON, without any of its sections' nulls."""
    if isinstance(value, Section):
        for name, field in type(value).model_fields.items():
            if (inner := getattr(value, name)) is not None:
                _add_meaningful_nulls(inner, content.get(field.alias or name))
            elif field.default is not None:
                content[field.alias or name] = None
    elif isinstance(value, dict):
        for key, item in value.items():
            _add_meaningful_nulls(item, content[key])
    elif isinstance(value, list):
        for item, dumped in zip(value, content, strict=True):
            _add_meaningful_nulls(item, dumped)


def with_stored_values(section: S, stored: S) -> S:
    """`section`, where each deciding key that it leaves out has the value in `stored`."""
    if _kind(section) != _kind(stored):  # another kind has other keys
        return section
    taken = {}
    for name, field in type(section).model_fields.items():
        ours, theirs = getattr(section, name), getattr(stored, name)
        if _role(field) in (Role.INCIDENTAL, Role.SHARED):
            continue
        if name not in section.model_fields_set:
            taken[name] = theirs
        elif isinstance(ours, Section) and isinstance(theirs, Section):
            taken[name] = with_stored_values(ours, theirs)
        elif name == "params":
            taken[name] = theirs | ours
    return section.model_copy(update=taken)


def _kind(section: Section) -> tuple[object, ...]:
    """A user's class counts without its file, which may have moved."""
    name = getattr(section, "name", "").rpartition(":")[2]
    return type(section), getattr(section, "kind", None), name


def _role(field: FieldInfo) -> Role | None:
    return next((mark for mark in field.metadata if isinstance(mark, Role)), None)


def _flatten(settings: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif len(text := json.dumps(value)) > LONGEST_VALUE:
            yield prefix + key, f"a long value ({hashlib.sha256(text.encode()).hexdigest()[:16]})"
        elif value is not None:
            yield prefix + key, value
