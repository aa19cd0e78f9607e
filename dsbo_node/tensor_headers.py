"""The JSON header of dsbo's safetensors files, read without torch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from dsbo_node.errors import InputError


class DamagedFile(InputError):
    """The bytes are wrong. A file that cannot be read just now is not damaged."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; fix that, and try again") from None
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedFile(f"{path} is damaged ({error})") from None


def read_header(path: Path) -> dict[str, Any]:
    with reading(path), path.open("rb") as file:
        length = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
        header: dict[str, Any] = json.loads(json.loads(file.read(length))["__metadata__"]["dsbo"])
        if header["format"] < 1:
            raise ValueError("it names no format")
    return header


def result_round(path: Path) -> int:
    """0 if there is no result, or only a damaged one."""
    with suppress(DamagedFile):
        return int(read_header(path).get("round", 0)) if path.exists() else 0
    return 0
