"""The JSON header of dsbo's safetensors files, read without torch."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from dsbo_node.errors import InputError


class DamagedFile(InputError):
    """The bytes are wrong. A file that cannot be read just now is not damaged."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; fix that, and try again") from None
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as error:
        raise DamagedFile(f"{path} is damaged ({error})") from None


def read_table(file: BinaryIO) -> tuple[dict[str, Any], dict[str, Any]]:
    """Where each tensor lies, and dsbo's header. The file is left at the first tensor."""
    length = min(int.from_bytes(file.read(8), "little"), os.fstat(file.fileno()).st_size)
    table = json.loads(file.read(length))
    header = json.loads(table.pop("__metadata__")["dsbo"])
    if header["format"] < 1:
        raise ValueError("it names no format")
    return table, header


def read_header(path: Path) -> dict[str, Any]:
    with reading(path), path.open("rb") as file:
        return read_table(file)[1]


def result_round(path: Path) -> int:
    """0 if there is no result, or only a damaged one."""
    with suppress(DamagedFile):
        return int(read_header(path).get("round", 0)) if path.exists() else 0
    return 0
