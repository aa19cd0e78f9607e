"""Reads a topology wherever it is written: in the run file, a topology file or a graph file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from dsbo_node.config.document import Document
from dsbo_node.config.run import Run, RunSource
from dsbo_node.config.section import Anchored, BadKey, FilePath, Section, anchored
from dsbo_node.config.topology import Topology
from dsbo_node.errors import suggest
from dsbo_node.graph.builder import build_graph
from dsbo_node.graph.files import read_graph_file
from dsbo_node.graph.graph import Graph


class _GraphFile(Section):
    file: FilePath
    directed: bool = False
    attributes: dict[Literal["latency", "jitter", "bandwidth", "loss"], tuple[str, str]] = Field(
        default_factory=dict
    )


def read_run(
    source: RunSource, overrides: Mapping[str, Any], base: Path | None = None
) -> tuple[Run, Graph, str]:
    """The run, its graph, and the run file's name for messages. Overrides start at `base`."""
    if isinstance(source, Mapping):
        document = Document(dict(source), "the run settings", Path.cwd())
    else:
        document = Document.read(Path(source))
    for key, value in overrides.items():
        document.set(key, value, base or Path.cwd())
    given = document.content.get("topology")
    if isinstance(given, str | Path):
        folder = given.folder if isinstance(given, Anchored) else document.folder
        if not (path := anchored(given, folder)).is_file():
            raise document.error(
                ["topology"], f"no file {path}; give a topology file or {{kind: ...}}"
            )
        is_yaml = path.suffix.lower() in (".yaml", ".yml", ".json")
        section = Document.read(path) if is_yaml else Document({"file": path}, str(path), folder)
    elif isinstance(given, Mapping):
        section = document.inside("topology")
    else:
        raise document.error(
            ["topology"], "expected a topology file, or such as {kind: ring, nodes: 8}"
        )
    document.content["topology"], graph = read_topology(section)
    return document.validate(Run), graph, document.name


def read_topology(document: Document) -> tuple[Topology, Graph]:
    if "file" in document.content:
        document = _with_graph_file(document)
    topology = document.validate(Topology)
    try:
        return topology, build_graph(topology)
    except BadKey as error:
        raise document.error(error.key, str(error)) from None


def _with_graph_file(document: Document) -> Document:
    rest = dict(document.content)
    document.content = {key: rest.pop(key) for key in _GraphFile.model_fields if key in rest}
    source = document.validate(_GraphFile)
    attributes = {str(key): pair for key, pair in source.attributes.items()}
    usual_link = _usual_link(rest.get("links"))
    content = read_graph_file(source.file, attributes, usual_link, source.directed)
    own = rest.pop("nodes", {})
    if not isinstance(own, Mapping):
        raise document.error(
            ["nodes"], "the file gives the nodes; remove this, or give settings by name"
        )
    if unknown := [name for name in own if name not in content["nodes"]]:
        name = unknown[0]
        raise document.error(
            ["nodes", name], f"not in {source.file}; {suggest(str(name), content['nodes'])}"
        )
    content["nodes"] |= own
    document.content = content | rest | {"directed": source.directed}
    return document


def _usual_link(links: Any) -> dict[str, Any]:
    """The topology's one kind of link, or the first of its mix."""
    first = links[0] if isinstance(links, list) and links else links
    if isinstance(first, str):
        return {"preset": first}
    return dict(first) if isinstance(first, Mapping) else {}
