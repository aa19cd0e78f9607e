"""The section "Settings" shows the run file without the keys that had no effect."""

from collections.abc import Iterator
from typing import Any

from dsbo_node.config.run import Run
from dsbo_node.run_directory.layout import RunFolder
from launcher.report.blocks import Block, CodeBlock, Paragraph
from launcher.report.report_inputs import ReportInputs

# A longer list of nodes or edges is replaced by its length.
MAX_TOPOLOGY_ENTRIES = 20
_KEYS_FOR_REAL_NODES = ("timeouts", "max_restarts", "max_lead", "tls", "insecure")
_RANDOM_GRAPH_KINDS = ("random-regular", "erdos-renyi", "geometric")


def build_settings_section(inputs: ReportInputs) -> Iterator[Block]:
    """Yield the run's settings as YAML."""
    settings = _simplify_top_level(inputs.plan.to_json()["run"], inputs.folder)
    settings["topology"] = _simplify_topology(settings["topology"])
    if settings.get("data"):
        settings["data"] = _simplify_data(settings["data"], inputs.plan.run)
    yield Paragraph("Times are in seconds, and rates in bytes a second. run.json has every key.")
    yield CodeBlock.from_settings(_drop_empty_values(settings))


def _simplify_top_level(settings: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    unused = {"format", "report"}
    if folder.is_simulated:
        unused.update(_KEYS_FOR_REAL_NODES)
    if not folder.remote.exists():
        unused.add("ssh")
    for key in ("insecure", "true_hypergradient"):
        if not settings[key]:
            unused.add(key)
    return _drop_keys(settings, unused)


def _simplify_data(data: dict[str, Any], run: Run) -> dict[str, Any]:
    unused = {key for key in ("label_noise", "test_fraction") if not data.get(key)}
    if not run.divides_rows:
        unused.add("partition")
    if data["partition"] != "dirichlet":
        unused.add("concentration")
    if data["name"] == "table" and not data.get("image"):
        unused.add("size")
    return _drop_keys(data, unused)


def _simplify_topology(topology: dict[str, Any]) -> dict[str, Any]:
    unused = {"format"}
    if topology.get("kind") not in _RANDOM_GRAPH_KINDS:
        unused.add("seed")
    if not topology["directed"]:
        unused.add("directed")
    simplified = _drop_keys(topology, unused)
    simplified["nodes"] = _simplify_nodes(topology["nodes"])
    for key, value in simplified.items():
        if isinstance(value, list | dict) and len(value) > MAX_TOPOLOGY_ENTRIES:
            simplified[key] = len(value)
    return simplified


def _simplify_nodes(nodes: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]] | list[str]:
    """Drop the default `inbound: true`, and list only the names if no node has another setting."""
    simplified = {
        name: _drop_keys(node, {"inbound"}) if node.get("inbound") else node
        for name, node in nodes.items()
    }
    return simplified if any(simplified.values()) else list(nodes)


def _drop_keys(settings: dict[str, Any], keys: set[str]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}


def _drop_empty_values(settings: dict[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in settings.items():
        if value in ([], {}, ""):
            continue
        # A node without settings must still be listed.
        if isinstance(value, dict) and key != "nodes":
            kept[key] = _drop_empty_values(value)
        else:
            kept[key] = value
    return kept
