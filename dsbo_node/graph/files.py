"""Graph files that users already have, as the `nodes`, `edges` and `weights` of a topology."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dsbo_node.config.document import read_limited
from dsbo_node.config.topology import MAX_NODES
from dsbo_node.errors import InputError, some

MAX_BYTES = 32 * 2**20
MAX_MATRIX_NODES = 2000

Content = dict[str, Any]
Edge = tuple[str, str, Mapping[str, Any]]


def read_graph_file(path: Path, attributes: Mapping[str, tuple[str, str]]) -> Content:
    """`attributes` gives a link setting from an edge attribute: latency: (distance, 5us)."""
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path}: unknown kind of graph file; use .yaml, {some(_READERS, 9)}")
    try:
        content = reader(path, read_limited(path, MAX_BYTES))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None
    content["edges"] = [
        [a, b, _link(path, (a, b, found), attributes)] for a, b, found in content["edges"]
    ]
    return content


def _link(path: Path, edge: Edge, attributes: Mapping[str, tuple[str, str]]) -> Content | None:
    link = {}
    for setting, (attribute, unit) in attributes.items():
        value, parts = edge[2].get(attribute), re.fullmatch(r"(\d+(?:\.\d+)?)?\s*(\D*)", unit)
        if not isinstance(value, int | float) or not parts:
            raise InputError(
                f"{path}: edge {edge[0]}-{edge[1]} gives no {setting} from '{attribute}', {unit}; "
                "every edge needs a number there, and the unit must be like 5us"
            )
        link[setting] = f"{value * float(parts[1] or 1):.9f}{parts[2]}"
    return link or None


def _named(path: Path, nodes: Iterable[str], edges: Iterable[Edge]) -> Content:
    """Numbers become node-N, in order. Other labels keep their order and lose odd characters."""
    labels = list(nodes)
    if all(re.fullmatch("[0-9]{1,9}", label) for label in labels):
        names = {label: f"node-{int(label)}" for label in sorted(labels, key=int)}
    else:
        plain = (
            re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", label)) for label in labels
        )
        tidy = (re.sub(r"[^A-Za-z0-9_.-]+", "-", label).strip("-._")[:63] for label in plain)
        names = {
            label: name or f"node-{i}"
            for i, (label, name) in enumerate(zip(labels, tidy, strict=True))
        }
    owners: dict[str, str] = {}
    for label, name in names.items():
        if (owner := owners.setdefault(name.lower(), label)) != label:
            raise InputError(
                f"{path}: '{owner}' and '{label}' would both be called {name}; rename one"
            )
    if not names:
        raise InputError(f"{path} holds no nodes; list at least one edge")
    joined = [(names[a], names[b], found) for a, b, found in edges if a != b]
    return {"nodes": {name: {} for name in names.values()}, "edges": joined}


def _edge_list(path: Path, raw: bytes) -> Content:
    """NetworkX's, or DecentralizePy's, which starts with the number of nodes."""
    nodes: dict[str, None] = {}
    edges: list[Edge] = []
    counted = False
    for number, line in enumerate(raw.decode("utf-8-sig").splitlines(), 1):
        cells = line.partition("#")[0].split(maxsplit=2)
        if len(cells) == 1 and not nodes and re.fullmatch("[0-9]{1,9}", cells[0]):
            if int(cells[0]) > MAX_NODES:
                raise InputError(
                    f"{path}, line {number}: more than the limit of {MAX_NODES:,} nodes"
                )
            nodes, counted = dict.fromkeys(map(str, range(int(cells[0])))), True
        elif cells:
            # A third cell is NetworkX's weight or attributes, which are no mixing weights.
            if len(cells) == 1 or not re.fullmatch(r"(\{.*\}|[-+.\deE]*)\s*", "".join(cells[2:])):
                raise InputError(
                    f"{path}, line {number}: expected two nodes and a space, got {line[:60]!r}"
                )
            if counted and not {*cells[:2]} <= nodes.keys():
                raise InputError(
                    f"{path}, line {number}: nodes run from 0 to {len(nodes) - 1}; fix the line"
                )
            nodes |= dict.fromkeys(cells[:2])
            edges.append((cells[0], cells[1], {}))
    return _named(path, nodes, edges)


def _markup(path: Path, raw: bytes) -> Content:
    import networkx  # slow to import

    is_gml = path.suffix.lower() == ".gml"
    source = raw.decode("utf-8-sig") if is_gml else io.BytesIO(raw)
    try:
        graph = (
            networkx.parse_gml(source, label="id")
            if isinstance(source, str)
            else networkx.read_graphml(source)
        )
    except Exception as error:  # networkx lets many kinds through
        place = re.search(r"at \((\d+), \d+\)|line (\d+)", str(error))
        line = (place[1] or place[2]) if place else _line_of(str(error), source)
        raise InputError(
            f"{path}{f', line {line}' if line else ''}: not a valid graph: {str(error)[:200]}"
        ) from None
    label = {node: str(found.get("label", node)) for node, found in graph.nodes(data=True)}
    if len(set(label.values())) < len(label):
        label = {node: str(node) for node in label}
    edges = ((label[a], label[b], found) for a, b, found in graph.edges(data=True))
    return _named(path, label.values(), edges)


def _line_of(message: str, source: object) -> int | None:
    """networkx says "edge #3" of a GML file."""
    if isinstance(source, str) and (named := re.match(r"(node|edge) #(\d+)", message)):
        for index, found in enumerate(re.finditer(rf"\b{named[1]}\s*\[", source)):
            if index == int(named[2]):
                return source.count("\n", 0, found.start()) + 1
    return None


def _csv_matrix(path: Path, raw: bytes) -> Content:
    rows, reader = list[list[float]](), csv.reader(raw.decode("utf-8-sig").splitlines())
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                rows.append([float(cell) for cell in cells])
                if len(rows[-1]) != len(rows[0]) or not np.isfinite(rows[-1]).all():
                    raise ValueError(f"expected {len(rows[0])} finite numbers, as in the first row")
    except (ValueError, csv.Error) as error:
        raise InputError(
            f"{path}, line {reader.line_num}: {str(error)[:80]}; "
            "write the weight matrix as numbers with commas between, and no header"
        ) from None
    return _matrix(path, np.array(rows))


def _npy_matrix(path: Path, raw: bytes) -> Content:
    try:  # mapped, so that a lying header allocates nothing
        return _matrix(path, np.load(path, mmap_mode="r", allow_pickle=False).astype(np.float64))
    except (ValueError, EOFError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is not a matrix from numpy.save: {error}") from None


def _matrix(path: Path, matrix: np.ndarray) -> Content:
    if matrix.ndim != 2 or not len(matrix) == matrix.shape[1] <= MAX_MATRIX_NODES:
        raise InputError(
            f"{path}: shape {matrix.shape}; give a square matrix of up to {MAX_MATRIX_NODES:,} rows"
        )
    pairs = np.argwhere(np.triu((matrix != 0) | (matrix.T != 0), 1)).tolist()
    content = _named(path, map(str, range(len(matrix))), ((str(a), str(b), {}) for a, b in pairs))
    return content | {"weights": matrix.tolist()}


_READERS: dict[str, Callable[[Path, bytes], Content]] = {
    ".edges": _edge_list,
    ".edgelist": _edge_list,
    ".txt": _edge_list,
    ".gml": _markup,
    ".graphml": _markup,
    ".csv": _csv_matrix,
    ".npy": _npy_matrix,
}
