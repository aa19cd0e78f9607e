"""This module turns the graph files that users have into a topology's nodes, edges and weights."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dsbo_node.common.errors import InputError, join_limited, suggest_choice
from dsbo_node.config.document import read_limited
from dsbo_node.config.topology import MAX_EDGES, MAX_NODES

MAX_BYTES = 32 * 2**20
MAX_MATRIX_NODES = 2000

# An edge of a file has the labels of its two ends, and its attributes.
_Edge = tuple[str, str, Mapping[str, Any]]
# This gives each setting of a link an edge's attribute and its unit, as in latency: (km, 5us).
AttributeMap = Mapping[str, tuple[str, str]]

_NODE_NUMBER = re.compile("[0-9]{1,9}")
# After its two nodes, networkx may write an edge's attributes or its weight.
_EDGE_DATA = re.compile(r"(\{.*\}|[-+.\deE]*)\s*")


@dataclass(frozen=True)
class _ParsedGraph:
    """This is a graph as its file has it, with the file's own labels for the nodes."""

    labels: list[str]
    edges: Iterable[_Edge]
    weights: list[list[float]] | None = None


def read_graph_file(
    path: Path, *, attributes: AttributeMap, default_link: dict[str, Any], is_directed: bool
) -> dict[str, Any]:
    """Read a graph file as the keys `nodes`, `edges` and perhaps `weights` of a topology.

    The links get their settings from the edges' `attributes`. An edge that has only some of those
    takes the rest from `default_link`.
    """
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise InputError(
            f"{path}: unknown kind of graph file; use .yaml, {join_limited(_PARSERS, 9)}"
        )
    try:
        parsed = parse(path, read_limited(path, MAX_BYTES), is_directed)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None

    names = _name_nodes(path, parsed.labels)
    edges = [(names[a], names[b], found) for a, b, found in parsed.edges if a != b]
    _require_attributes(path, edges, attributes)
    content: dict[str, Any] = {
        "nodes": {name: {} for name in names.values()},
        "edges": [[*edge[:2], _link_of(path, edge, attributes, default_link)] for edge in edges],
    }
    if parsed.weights is not None:
        content["weights"] = parsed.weights
    return content


def _name_nodes(path: Path, labels: list[str]) -> dict[str, str]:
    """Give each label a node's name, in the order that the nodes are to have.

    If all labels are numbers, they become node-N, in ascending order. Other labels keep their
    order, and lose the characters that a name cannot have.
    """
    if not labels:
        raise InputError(f"{path} holds no nodes; list at least one edge")
    if all(_NODE_NUMBER.fullmatch(label) for label in labels):
        names = {label: f"node-{int(label)}" for label in sorted(labels, key=int)}
    else:
        names = {label: _slugify(label) or f"node-{index}" for index, label in enumerate(labels)}
    label_of: dict[str, str] = {}
    for label, name in names.items():
        first = label_of.setdefault(name.lower(), label)
        if first != label:
            raise InputError(
                f"{path}: '{first}' and '{label}' would both be called {name}; rename one"
            )
    return names


def _slugify(label: str) -> str:
    without_accents = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", label))
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", without_accents).strip("-._")[:63]


def _require_attributes(path: Path, edges: list[_Edge], attributes: AttributeMap) -> None:
    """Refuse an attribute that no edge has, since it is probably misspelt."""
    for attribute, _ in attributes.values():
        known = {name for _, _, found in edges for name in found}
        if attribute not in known:
            fix = suggest_choice(attribute, known) if known else "remove `attributes`"
            raise InputError(f"{path}: no edge has the attribute '{attribute}'; {fix}")


def _link_of(
    path: Path, edge: _Edge, attributes: AttributeMap, default_link: dict[str, Any]
) -> dict[str, Any] | None:
    """Return the settings of an edge's link, or None if it has none of the attributes."""
    a, b, found = edge
    link = {}
    for setting, (attribute, unit) in attributes.items():
        value = found.get(attribute)
        if value in (None, ""):
            continue
        try:
            link[setting] = _times_unit(float(value), unit)
        except (ValueError, TypeError):
            raise InputError(
                f"{path}: edge {a}-{b} gives no {setting} from '{attribute}', {unit}; "
                "the attribute must be a number, and the unit like 5us"
            ) from None
    if not link:
        return None
    return link if len(link) == len(attributes) else default_link | link


def _times_unit(value: float, unit: str) -> str:
    """Write so many of a unit as a quantity. The unit may have a factor: 3 times 5us is 15us."""
    parts = re.fullmatch(r"(\d+(?:\.\d+)?)?\s*(\D*)", unit)
    if not parts:
        raise ValueError(unit)
    factor, symbol = parts.groups()
    return f"{value * float(factor or 1):.9f}{symbol}"


def _require_at_most(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{path} has more than the limit of {limit:,} {what}; use fewer")


def _parse_edge_list(path: Path, raw: bytes, is_directed: bool) -> _ParsedGraph:
    """Parse networkx's edge list, or DecentralizePy's, which starts with the number of nodes."""
    _require_at_most(path, raw.count(b"\n") or raw.count(b"\r"), 2 * MAX_EDGES + 1, "lines")
    import networkx  # It is slow to import, and most runs never need it.

    graph: networkx.Graph[str] = networkx.DiGraph() if is_directed else networkx.Graph()
    lines = raw.decode("utf-8-sig").splitlines()
    declared = _declared_labels(path, lines)
    # An edge's weight or attributes are no mixing weights, so they are not read.
    networkx.parse_edgelist(
        _checked_edge_lines(path, lines, declared, nodes_so_far=graph),
        create_using=graph,
        data=False,
    )
    _require_at_most(path, len(graph), MAX_NODES, "nodes")
    return _ParsedGraph(declared or list(graph), graph.edges(data=True))


def _declared_labels(path: Path, lines: list[str]) -> list[str]:
    """Return the labels 0 to N - 1 if an edge list starts with a count N, and blank that line."""
    for index, line in enumerate(lines):
        content = line.partition("#")[0].strip()
        if not content:
            continue
        if not _NODE_NUMBER.fullmatch(content) or int(content) == 0:
            break
        if int(content) > MAX_NODES:
            raise InputError(
                f"{path}, line {index + 1}: more than the limit of {MAX_NODES:,} nodes"
            )
        lines[index] = ""
        return [str(number) for number in range(int(content))]
    return []


def _checked_edge_lines(
    path: Path, lines: list[str], declared: list[str], nodes_so_far: Sized
) -> Iterator[str]:
    """Pass lines on to networkx, which would skip a malformed one in silence and has no limits."""
    allowed = set(declared)
    for number, line in enumerate(lines, start=1):
        cells = line.partition("#")[0].split(maxsplit=2)
        if not cells:
            continue
        if len(cells) == 1 or not _EDGE_DATA.fullmatch("".join(cells[2:])):
            raise InputError(
                f"{path}, line {number}: expected two nodes and a space, got {line[:60]!r}"
            )
        if declared and not allowed.issuperset(cells[:2]):
            raise InputError(
                f"{path}, line {number}: nodes run from 0 to {declared[-1]}; fix the line"
            )
        _require_at_most(path, len(nodes_so_far), MAX_NODES, "nodes")
        yield line


def _parse_gml(path: Path, raw: bytes, is_directed: bool) -> _ParsedGraph:
    _require_at_most(path, len(re.findall(rb"\bnode\s*\[", raw)), MAX_NODES, "nodes")
    import networkx

    text = _adapt_gml_for_networkx(raw.decode("utf-8-sig"))
    try:
        graph = networkx.parse_gml(text, label="id")
    except Exception as error:  # networkx lets many kinds through.
        line = _line_in_message(str(error)) or _line_of_gml_entry(str(error), text)
        raise _invalid_graph_error(path, line, error) from None
    return _from_networkx(path, graph, is_directed)


def _parse_graphml(path: Path, raw: bytes, is_directed: bool) -> _ParsedGraph:
    _require_at_most(path, len(re.findall(rb"<node\b", raw)), MAX_NODES, "nodes")
    import networkx

    try:
        graph = networkx.read_graphml(io.BytesIO(raw))
    except Exception as error:  # networkx lets many kinds through.
        raise _invalid_graph_error(path, _line_in_message(str(error)), error) from None
    return _from_networkx(path, graph, is_directed)


def _from_networkx(path: Path, graph: Any, is_directed: bool) -> _ParsedGraph:
    """Label the nodes by their attribute `label` if those all differ, and else by their ids."""
    if is_directed and not graph.is_directed():
        raise InputError(
            f"{path} says that its graph is undirected; remove `directed`, or save a directed graph"
        )
    # networkx keeps GraphML's default attributes apart from those of the nodes and edges.
    node_defaults = graph.graph.get("node_default", {})
    edge_defaults = graph.graph.get("edge_default", {})
    label_of = {
        node: str((node_defaults | own).get("label", node)) for node, own in graph.nodes(data=True)
    }
    if len(set(label_of.values())) < len(label_of):
        label_of = {node: str(node) for node in label_of}
    edges = [
        (label_of[a], label_of[b], edge_defaults | own) for a, b, own in graph.edges(data=True)
    ]
    return _ParsedGraph(list(label_of.values()), edges)


def _adapt_gml_for_networkx(gml: str) -> str:
    """Rewrite the two things in GML that networkx would misread, outside strings and comments.

    networkx takes 1e+09 for 1, so such numbers get a decimal point. It refuses parallel links
    unless the graph says that it has some, so every graph is made to say so.
    """
    string_or_comment = r'"[^"]*"|#.*'

    def substitute(pattern: str, template: str, text: str) -> str:
        return re.sub(
            f"({string_or_comment})|{pattern}",
            lambda found: found[1] or found.expand(template),
            text,
        )

    gml = substitute(r"(?<![\w.])\d+(?=[eE][-+]?\d)", r"\g<0>.0", gml)
    gml = substitute(r"\bmultigraph[ \t]+[01]\b", "", gml)
    return substitute(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", gml)


def _line_in_message(message: str) -> int | None:
    found = re.search(r"at \((\d+), \d+\)|line (\d+)", message)
    return int(found[1] or found[2]) if found else None


def _line_of_gml_entry(message: str, gml: str) -> int | None:
    """Find the line of the entry that a message of networkx calls such as "edge #3"."""
    named = re.match(r"(node|edge) #(\d+)", message)
    if not named:
        return None
    for index, entry in enumerate(re.finditer(rf"\b{named[1]}\s*\[", gml)):
        if index == int(named[2]):
            return gml.count("\n", 0, entry.start()) + 1
    return None


def _invalid_graph_error(path: Path, line: int | None, cause: Exception) -> InputError:
    place = f"{path}, line {line}" if line else str(path)
    return InputError(f"{place}: not a valid graph: {str(cause)[:200]}")


def _parse_csv_matrix(path: Path, raw: bytes, is_directed: bool) -> _ParsedGraph:
    rows: list[list[float]] = []
    reader = csv.reader(raw.decode("utf-8-sig").splitlines())
    try:
        for cells in reader:
            while cells and not cells[-1].strip():  # A spreadsheet leaves empty cells at the end.
                cells.pop()
            if not cells:
                continue
            size = max(len(rows) + 1, len(cells))
            _require_at_most(path, size, MAX_MATRIX_NODES, "rows or columns")
            rows.append([float(cell) for cell in cells])
            if len(rows[-1]) != len(rows[0]) or not np.isfinite(rows[-1]).all():
                raise ValueError(f"expected {len(rows[0])} finite numbers, as in the first row")
    except (ValueError, csv.Error) as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {str(error)[:80]}; "
            "write the weight matrix as numbers with commas between, and no header"
        ) from None
    return _from_matrix(path, np.array(rows), is_directed)


def _parse_npy_matrix(path: Path, raw: bytes, is_directed: bool) -> _ParsedGraph:
    try:
        # The file is mapped, so that a header that overstates the shape allocates nothing.
        matrix = np.load(path, mmap_mode="r", allow_pickle=False)
        return _from_matrix(path, matrix, is_directed)
    except (ValueError, EOFError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is not a matrix from numpy.save: {error}") from None


def _from_matrix(path: Path, matrix: np.ndarray, is_directed: bool) -> _ParsedGraph:
    """Take a matrix as the mixing weights, with an edge for each entry that is not 0."""
    is_square = matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1]
    if not is_square or len(matrix) > MAX_MATRIX_NODES:
        raise InputError(
            f"{path}: shape {matrix.shape}; give a square matrix of up to {MAX_MATRIX_NODES:,} rows"
        )
    matrix = matrix.astype(np.float64)
    sends = matrix.T != 0  # W[i, j] weighs what i receives from j.
    pairs = np.argwhere(sends if is_directed else np.triu(sends | sends.T, 1)).tolist()
    return _ParsedGraph(
        labels=[str(number) for number in range(len(matrix))],
        edges=((str(a), str(b), {}) for a, b in pairs),
        weights=matrix.tolist(),
    )


_PARSERS: dict[str, Callable[[Path, bytes, bool], _ParsedGraph]] = {
    ".edges": _parse_edge_list,
    ".edgelist": _parse_edge_list,
    ".txt": _parse_edge_list,
    ".gml": _parse_gml,
    ".graphml": _parse_graphml,
    ".csv": _parse_csv_matrix,
    ".npy": _parse_npy_matrix,
}
