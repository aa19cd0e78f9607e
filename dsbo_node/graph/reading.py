"""This module reads a run file and its topology, which may be in a topology or graph file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from dsbo_node.common.errors import suggest_choice
from dsbo_node.config.document import SettingsDocument
from dsbo_node.config.paths import FilePath, absolute_path
from dsbo_node.config.run import Run, RunSource
from dsbo_node.config.section import BadKey, Section
from dsbo_node.config.topology import Topology
from dsbo_node.graph.builder import build_graph
from dsbo_node.graph.file_formats import read_graph_file
from dsbo_node.graph.graph import Graph


class _GraphFileSettings(Section):
    """These keys of a topology say how to read a graph file, whose content then replaces them."""

    file: FilePath
    directed: bool = False
    attributes: dict[Literal["latency", "jitter", "bandwidth", "loss"], tuple[str, str]] = Field(
        default_factory=dict
    )


def read_run(
    source: RunSource, overrides: Mapping[str, Any], base: Path | None = None
) -> tuple[Run, Graph, str]:
    """Return the validated run, its graph, and the run file's name for messages.

    Relative paths in the `overrides` start at `base`, or else at the working directory.
    """
    document = read_run_document(source, overrides, base)
    return *validate_run(document, Run), document.name


def read_run_document(
    source: RunSource, overrides: Mapping[str, Any], base: Path | None = None
) -> SettingsDocument:
    """Return a run file's settings with the overrides, before they are validated."""
    if isinstance(source, Mapping):
        document = SettingsDocument(dict(source), "the run settings", Path.cwd())
    else:
        document = SettingsDocument.read(Path(source))
    for key, value in overrides.items():
        document.set(key, value, base or Path.cwd())
    return document


def validate_run(document: SettingsDocument, run_class: type[Run]) -> tuple[Run, Graph]:
    """Return the document as a run of this class, and the run's graph."""
    topology, graph = read_topology(_find_topology(document))
    document.content["topology"] = topology
    return document.validate(run_class), graph


def _find_topology(run: SettingsDocument) -> SettingsDocument:
    """Return the run file's `topology` section, or the file that it names."""
    given = run.content.get("topology")
    if isinstance(given, Mapping):
        return run.subsection("topology")
    if not isinstance(given, str | Path):
        raise run.error(["topology"], "expected a topology file, or such as {kind: ring, nodes: 8}")
    path = absolute_path(given, run.folder)
    if not path.is_file():
        raise run.error(["topology"], f"no file {path}; give a topology file or {{kind: ...}}")
    if path.suffix.lower() in (".yaml", ".yml", ".json"):
        return SettingsDocument.read(path)
    return SettingsDocument({"file": path}, str(path), path.parent)


def read_topology(document: SettingsDocument) -> tuple[Topology, Graph]:
    """Validate a topology, with any graph file that it names, and build its graph."""
    if "file" in document.content:
        _expand_graph_file(document)
    topology = document.validate(Topology)
    try:
        return topology, build_graph(topology)
    except BadKey as error:
        raise document.error(error.key, str(error)) from None


def _expand_graph_file(document: SettingsDocument) -> None:
    """Replace the document's `file` and `attributes` by the nodes and edges that they give."""
    others = dict(document.content)
    document.content = {
        key: others.pop(key) for key in _GraphFileSettings.model_fields if key in others
    }
    settings = document.validate(_GraphFileSettings)
    content = read_graph_file(
        settings.file,
        attributes={str(key): pair for key, pair in settings.attributes.items()},
        default_link=_default_link(others.get("links")),
        is_directed=settings.directed,
    )

    node_settings = others.pop("nodes", {})
    if not isinstance(node_settings, Mapping):
        raise document.error(
            ["nodes"], "the file gives the nodes; remove this, or give settings by name"
        )
    for name in node_settings:
        if name not in content["nodes"]:
            fix = suggest_choice(str(name), content["nodes"])
            raise document.error(["nodes", name], f"not in {settings.file}; {fix}")
    content["nodes"] |= node_settings
    document.content = content | others | {"directed": settings.directed}


def _default_link(links: Any) -> dict[str, Any]:
    """Return the topology's one profile of links, or the first of several, not yet validated."""
    first = links[0] if isinstance(links, list) and links else links
    if isinstance(first, str):
        return {"preset": first}
    return dict(first) if isinstance(first, Mapping) else {}
