"""This module provides `dsbo.compare`, the Python interface to comparisons."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsbo_node.config.run import RunSource
from launcher.inputs.api_argument_checks import (
    require_flags,
    require_path,
    require_source,
    require_type,
)


@dataclass(frozen=True)
class Comparison:
    """A comparison has its files in the folder at `path`.

    `rows` holds its results.csv, with one dict for each scenario and method. There are no rows
    while trials are left to other shards.
    """

    path: Path
    rows: list[dict[str, Any]]


def compare(
    source: RunSource,
    *,
    out: str | os.PathLike[str] | None = None,
    shard: str | None = None,
    quiet: bool = False,
) -> Comparison:
    """Tune and compare the methods of a comparison file, or of the same settings as a dict.

    Trials that `out` already holds are kept. A trial that diverges, fails or is refused shows in
    the status of its row. Only bad input raises an error, which is an InputError.
    """
    require_source(source)
    require_flags(quiet=quiet)
    require_type("shard", shard, str | None, "a text such as '1/4'")
    if out is not None:
        require_path("out", out)
    # Nodes import `dsbo` too, and should not have to wait for what a comparison imports.
    from launcher.compare.runner import run_comparison

    stem = "compare" if isinstance(source, Mapping) else Path(source).stem
    path = Path(out) if out else Path("runs", stem)
    return Comparison(path, run_comparison(source, path, shard=shard, quiet=quiet))
