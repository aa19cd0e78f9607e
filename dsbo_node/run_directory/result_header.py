"""This module opens dsbo's safetensors files, and reads results without importing torch."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from dsbo_node.common.errors import InputError
from dsbo_node.files.durable_storage import check_format
from dsbo_node.migrations.result import RESULT_FORMAT, upgrade_result

METADATA_KEY = "dsbo"


class DamagedFileError(InputError):
    """A file's bytes are wrong. A file that cannot be opened just now is not damaged."""


@contextmanager
def open_tensor_file(
    path: Path, framework: Literal["numpy", "pt"]
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the library's reader of a file, and dsbo's header as it is stored."""
    try:
        # The library takes only paths that are UTF-8, so it gets the file by its descriptor. With
        # `pread` it does not map the file, which would count a second time as memory in use.
        with (
            path.open("rb") as file,
            safe_open(f"/dev/fd/{file.fileno()}", framework, backend="pread") as reader,
        ):
            header = json.loads(reader.metadata()[METADATA_KEY])
            if header["format"] < 1:
                raise ValueError("it names no format")
            yield reader, header
    except OSError as error:
        cause = error.strerror or error
        raise InputError(f"cannot read {path}: {cause}; fix that, and try again") from None
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged ({error})") from None


def read_result_header(path: Path) -> dict[str, Any]:
    """Return the header of a result in the current format."""
    with open_tensor_file(path, "numpy") as (_, header):
        check_format(path, header, RESULT_FORMAT)
        return upgrade_result(header)


def read_result_arrays(path: Path, *prefixes: str) -> dict[str, NDArray[Any]]:
    """Return those of a result's tensors whose names start with any of the prefixes."""
    with open_tensor_file(path, "numpy") as (reader, _):
        names = reader.keys()
        return {name: reader.get_tensor(name) for name in names if name.startswith(prefixes)}


def result_round(path: Path) -> int:
    """Return the round of a result, or 0 if there is none, or only a damaged one."""
    if not path.exists():
        return 0
    try:
        return int(read_result_header(path).get("round", 0))
    except DamagedFileError:
        return 0
