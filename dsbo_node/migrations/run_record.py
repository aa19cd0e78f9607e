"""This module upgrades a stored `run.json`: the settings, and the identity made from them."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from dsbo_node.config.topology import Topology
from dsbo_node.graph.builder import build_graph

RUN_RECORD_FORMAT = 2

Record = dict[str, Any]


def upgrade_run_record(stored: Mapping[str, Any]) -> Record:
    """Return the content of a `run.json` in the current format.

    A record holds every setting, and unknown keys are refused, so a step must drop each key that
    has been removed. A setting that was added since takes its default, unless a step gives it the
    value under which the run's rows and variables keep their meaning.
    """
    record = copy.deepcopy(dict(stored))
    if record["format"] < 2:
        _upgrade_to_format_2(record)
    return record | {"format": RUN_RECORD_FORMAT}


def _upgrade_to_format_2(record: Record) -> None:
    run = record["run"]
    data_name = run.get("data", {}).get("name")
    if "guard" not in run:
        _add_setting(record, "guard", False)
        if data_name:
            _add_setting(record, "data.holdout_fraction", 0.0)
    if run["algorithm"]["name"] == "dsgda-local":
        _add_setting(record, "algorithm.stragglers", "wait")
    if data_name == "table":
        _add_setting(record, "data.sparse", False)
        _add_setting(record, "data.min_level_rows", 1)
    if data_name == "images":
        # Format 1 left out a null, even where the default is something else.
        run["data"] = {"format": None, "image": None, "id": None} | run["data"]
    if data_name in ("table", "images"):
        _drop_setting(record, "data.strict")
        _add_setting(record, "data.missing_indicators", False)
        # The guard used to switch clipping, and checkpoints have checksums of the clipped rows.
        _add_setting(record, "data.wild_cells", "clip" if run["guard"] else "keep")
        # Rows with one id could lie in several splits, and must stay where they are.
        _add_setting(record, "data.group_by_id", False)
        # Every row and column must be read as before, also one that a new run would leave out.
        _add_setting(record, "data.infer_formats", False)
        _drop_repeated_levels(record)
    if run.get("data", {}).get("text"):
        # The model has learnt from these embeddings, whatever settings the network ships.
        _add_setting(record, "data.pooling", "mean")
    _drop_offline_periods(record)


def _drop_repeated_levels(record: Record) -> None:
    """Format 1 accepted a level that is listed twice, and read `250.0` and `250.00` as such."""
    listed = record["run"]["data"].get("levels", {})
    for column, levels in listed.items():
        listed[column] = list(dict.fromkeys(levels))
        if (key := f"data.levels.{column}") in record.get("identity", {}):
            record["identity"][key] = listed[column]


def _drop_offline_periods(record: Record) -> None:
    """Remove the devices' `offline`, which was also part of the digest of every lossy graph."""
    topology = record["run"]["topology"]
    was_lossy = False
    for mapping in list(_mappings_in(topology)):
        # Only the profiles of devices and links have a share. A node may be called `offline`.
        if isinstance(mapping.get("share"), int | float):
            periods = mapping.pop("offline", [])
            was_lossy = was_lossy or bool(periods or mapping.get("loss"))
    if was_lossy and "identity" in record:
        record["identity"]["topology"] = build_graph(Topology.model_validate(topology)).digest()


def _mappings_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _mappings_in(item)


def _add_setting(record: Record, dotted_key: str, value: Any) -> None:
    """Give a setting that decides the result this value, unless the record has one."""
    section, key = _find_section(record, dotted_key)
    if key not in section:
        section[key] = value
        record.get("identity", {})[dotted_key] = value


def _drop_setting(record: Record, dotted_key: str) -> None:
    section, key = _find_section(record, dotted_key)
    section.pop(key, None)
    record.get("identity", {}).pop(dotted_key, None)


def _find_section(record: Record, dotted_key: str) -> tuple[dict[str, Any], str]:
    """Return the mapping that holds a setting, and the setting's key in it."""
    *section_names, key = dotted_key.split(".")
    section = record["run"]
    for name in section_names:
        section = section[name]
    return section, key
