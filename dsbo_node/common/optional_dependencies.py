"""This module imports the libraries that only some runs need."""

import importlib
from typing import Any

from dsbo_node.common.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, or tell the user that `purpose` needs it and which `extra` installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module} ({error}); install dsbo's extra, in its checkout: "
            f"pip install '.[{extra}]'"
        ) from None
