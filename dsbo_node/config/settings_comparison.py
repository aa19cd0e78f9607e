"""These functions list, compare and store a run's settings, by what each means for its identity.

A run's identity is the settings that decide its result. Nodes compare it when they connect, and a
resumed run compares it with the stored one.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic.fields import FieldInfo

from dsbo_node.config.section import IdentityRole, S, Section

# A longer value is listed by its checksum, since all settings must fit a handshake.
MAX_VALUE_LENGTH = 200


def flatten_settings(
    section: Section, role: IdentityRole | None = None, prefix: str = ""
) -> dict[str, Any]:
    """List the settings with this role by dotted key, or without a role, those of the identity."""
    found: dict[str, Any] = {}
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, Section) and _role_of(field) is None:
            found |= flatten_settings(value, role, f"{prefix}{name}.")
        elif _role_of(field) == role:
            found.update(_flatten_json(section.model_dump(mode="json", include={name}), prefix))
    return found


def describe_first_difference(
    a: Mapping[str, Any], at_a: str, b: Mapping[str, Any], at_b: str
) -> str | None:
    """Describe the first setting on which two flat mappings differ, if any does.

    `at_a` and `at_b` say where each mapping comes from, as in "here" and "at south".
    """
    for key in {**a, **b}:
        if a.get(key) != b.get(key):
            return f"{key} is {a.get(key, 'unset')} {at_a} but {b.get(key, 'unset')} {at_b}"
    return None


def dump_settings(section: Section) -> dict[str, Any]:
    """Give all settings as JSON. A null is left out only where it is the default anyway."""
    content = section.model_dump(mode="json", exclude_none=True, by_alias=True)
    _add_meaningful_nulls(section, content)
    return content


def _add_meaningful_nulls(value: object, content: Any) -> None:
    """Put back the nulls that override a default. `content` is `value` as JSON, without nulls."""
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


def fill_from_stored(section: S, stored: S) -> S:
    """Give each key that decides the result, and that `section` leaves out, its `stored` value.

    So a resumed run keeps the defaults that it started with.
    """
    if _kind_of(section) != _kind_of(stored):  # Another kind of section has other keys.
        return section
    taken = {}
    for name, field in type(section).model_fields.items():
        if _role_of(field) in (IdentityRole.NOT_IN_IDENTITY, IdentityRole.SAME_AT_ALL_NODES):
            continue
        ours, theirs = getattr(section, name), getattr(stored, name)
        if name not in section.model_fields_set:
            taken[name] = theirs
        elif isinstance(ours, Section) and isinstance(theirs, Section):
            taken[name] = fill_from_stored(ours, theirs)
        elif name == "params":
            taken[name] = theirs | ours
    return section.model_copy(update=taken)


def _kind_of(section: Section) -> tuple[object, ...]:
    """Return a section's class, `kind` and `name`. The file of the user's class may have moved."""
    name_without_file = getattr(section, "name", "").rpartition(":")[2]
    return type(section), getattr(section, "kind", None), name_without_file


def _role_of(field: FieldInfo) -> IdentityRole | None:
    for mark in field.metadata:
        if isinstance(mark, IdentityRole):
            return mark
    return None


def _flatten_json(settings: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten_json(value, f"{prefix}{key}.")
        elif len(text := json.dumps(value)) > MAX_VALUE_LENGTH:
            yield prefix + key, f"a long value ({hashlib.sha256(text.encode()).hexdigest()[:16]})"
        elif value is not None:
            yield prefix + key, value
