"""This module checks the types of the arguments of dsbo's Python functions."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dsbo_node.common.errors import InputError


def require_type(name: str, value: object, kind: Any, expected: str) -> None:
    """Refuse an argument that is not of `kind`, a type or a union that `expected` puts in words."""
    if not isinstance(value, kind):
        raise InputError(f"{name}: expected {expected}, got {type(value).__name__}")


def require_flags(**flags: object) -> None:
    for name, value in flags.items():
        require_type(name, value, bool | np.bool_, "True or False")


def require_path(name: str, value: object) -> None:
    require_type(name, value, str | os.PathLike, "a path")


def require_source(source: object) -> None:
    require_type("source", source, str | os.PathLike | Mapping, "a path or a dict of settings")


def require_overrides(overrides: Mapping[str, Any]) -> None:
    example = "such as {'algorithm.rounds': 100}"
    require_type("overrides", overrides, Mapping, f"a dict {example}")
    for key in overrides:
        require_type("overrides", key, str, f"dotted keys, {example}")


def require_callback(callback: object) -> None:
    require_type("callback", callback, Callable, "a function that takes a dict of metrics")
