"""Libraries that only some runs need."""

import importlib
from typing import Any

from dsbo_node.common.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module} ({error}); install dsbo's extra, in its checkout: "
            f"pip install '.[{extra}]'"
        ) from None
