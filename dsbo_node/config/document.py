"""Reads a YAML file and validates it, with errors that name the file, line and key."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails
from yaml.composer import Composer

from dsbo_node.config.section import Anchored, BadKey, S, shown
from dsbo_node.errors import InputError

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 24
# Values count with every alias expanded. Only a graph has a use for very many.
MAX_VALUES = 1_000_000
MAX_VALUES_BESIDE_GRAPH = 200_000
_GRAPH_KEYS = ("nodes", "edges", "sequence", "weights")


class _Loader(Composer, yaml.CSafeLoader):
    """YAML 1.2 scalars, so `1e-3` is a number and a node may be called `no`; with limits.

    libyaml parses, for speed, and Python composes, so that a limit can end the reading early.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 (PyYAML's extension point)

    def __init__(self, text: bytes | str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self._depth = self._values = self._values_beside_graph = 0
        self._in_graph = False
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event: Any = self.peek_event()
        before, was_in_graph = self._values, self._in_graph
        if self._depth == MAX_DEPTH:
            raise _error(f"nested more than {MAX_DEPTH} levels deep", event.start_mark)
        self._depth += 1
        is_graph = isinstance(index, yaml.Node) and index.value in _GRAPH_KEYS and self._depth <= 3
        self._in_graph = was_in_graph or is_graph
        node = Composer.compose_node(self, parent, index)
        assert node
        alias = isinstance(event, yaml.AliasEvent)
        # An alias inside its own anchor has no size yet, and would never end.
        self._count(self._sizes.get(id(node), MAX_VALUES) if alias else 1, event.start_mark)
        self._depth, self._in_graph = self._depth - 1, was_in_graph
        if event.anchor and not alias:
            self._sizes[id(node)] = self._values - before
        if isinstance(node, yaml.MappingNode) and not alias:
            _refuse_repeated_keys(node)
        return node

    def _count(self, values: int, mark: Any) -> None:
        self._values += values
        self._values_beside_graph += 0 if self._in_graph else values
        if self._values > MAX_VALUES:
            raise _error(f"more than {MAX_VALUES:,} values once aliases expand", mark)
        if self._values_beside_graph > MAX_VALUES_BESIDE_GRAPH:
            limit = f"more than {MAX_VALUES_BESIDE_GRAPH:,} values once aliases expand"
            raise _error(f"{limit}, beside the graph; keep data in a file of its own", mark)


def _error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if str(key.value) in seen:
            raise _error(f"'{key.value}' appears twice; keep one", key.start_mark)
        seen.add(str(key.value))


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+|\.inf)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)


def _character_at(error: yaml.MarkedYAMLError, text: bytes | str) -> str:
    """Return the character at which the parser has given up, or an empty text."""
    if isinstance(text, bytes):
        text = text.decode("utf-8-sig", errors="replace")
    lines = text.splitlines()
    mark = error.problem_mark
    if mark is None or mark.line >= len(lines):
        return ""
    return lines[mark.line][mark.column : mark.column + 1]


def _parse(text: bytes | str, name: str) -> tuple[Any, yaml.Node | None]:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        return (loader.construct_document(root) if root else None), root
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, [error.context, error.problem]))
        if _character_at(error, text) in ("\t", "@", "`", "%"):
            problem += "; indent with spaces, not tabs, and quote text that starts with a sign"
        raise InputError(f"{name}{line}: not valid YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{name}: not text ({error.reason}); save it as UTF-8") from None
    except (ValueError, LookupError, AttributeError) as error:  # as from `!!bool maybe`
        raise InputError(
            f"{name}: not valid YAML: a value does not fit its type ({error})"
        ) from None


def read_limited(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    if len(content) > limit:
        raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB")
    return content


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split a `--set KEY=VALUE` argument; the value is YAML."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set {text}: expected KEY=VALUE, such as algorithm.rounds=100")
    if len(value) == 1 and not value.isalnum():  # a lone comma or bar is no YAML
        return key.strip(), value
    return key.strip(), _parse(value, f"--set {key}")[0]


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, Mapping):
        return {key: _anchored(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    return Anchored.at(value, folder) if isinstance(value, str | Path) else value


@dataclass
class Document:
    """Settings before validation, and where they came from."""

    content: dict[str, Any]
    name: str
    folder: Path
    root: yaml.Node | None = None
    overridden: list[str] = field(default_factory=list)
    prefix: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> "Document":
        content, root = _parse(read_limited(path, MAX_BYTES), str(path))
        if not isinstance(content, dict):
            raise InputError(f"{path}: expected lines of 'key: value'; `dsbo init` writes a sample")
        return cls(content, str(path), path.absolute().parent, root)

    def set(self, key: str, value: Any, folder: Path) -> None:
        """Replace the value at a dotted key. `None` removes it, which restores the default."""
        *parents, last = key.split(".")
        section = self.content = dict(self.content)
        for part in parents:
            inner = section.get(part) or {}
            if not isinstance(inner, Mapping):
                raise InputError(f"--set {key}: '{part}' holds no keys; set it as a whole")
            section[part] = section = dict(inner)
        section[last] = _anchored(value, folder)
        if value is None:
            del section[last]
        self.overridden.append(key)

    def inside(self, key: str) -> "Document":
        """The mapping at `key`, whose errors keep their place."""
        return replace(self, content=dict(self.content[key]), prefix=(key,))

    def validate(self, model: type[S]) -> S:
        try:
            return model.model_validate(self.content, context={"folder": self.folder})
        except ValidationError as error:
            key, message = describe(error.errors()[0])
            raise self.error(key, message) from None

    def error(self, key: Sequence[str | int], message: str) -> InputError:
        key = (*self.prefix, *key)
        dotted = ".".join(map(str, key))
        return InputError(": ".join(filter(None, [self._place(key, dotted), dotted, message])))

    def _place(self, key: Sequence[str | int], dotted: str) -> str:
        if any(f"{dotted}.".startswith(f"{changed}.") for changed in self.overridden):
            return f"{self.name} (--set)"
        node, place = self.root, self.name
        for part in key:
            if isinstance(node, yaml.MappingNode):
                found = [pair for pair in node.value if pair[0].value == str(part)]
            elif isinstance(node, yaml.SequenceNode) and isinstance(part, int):
                found = [(item, item) for item in node.value[part : part + 1]]
            else:
                break
            if not found:
                break
            start, node = found[0]
            place = f"{self.name}, line {start.start_mark.line + 1}"
        return place


def describe(error: ErrorDetails) -> tuple[tuple[str | int, ...], str]:
    """The key and the message of a pydantic error, in a run file's terms."""
    key = tuple(part for part in error["loc"] if part != "[key]")
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, ValueError):
        return key + (cause.key if isinstance(cause, BadKey) else ()), str(cause)
    if error["type"].startswith("missing"):
        return key, "missing; add it"
    if error["type"] in ("model_type", "dict_type"):
        expected = "expected a mapping of 'key: value'"
    elif error["type"] in ("tuple_type", "list_type"):
        expected = "expected a list such as [a, b]"
    else:
        expected = error["msg"].replace("Input should be", "expected").split(", unable")[0]
    return key, f"{expected}, got {shown(error['input'])}"


def as_yaml(settings: object, width: int | None = 96) -> str:
    """Each key on a line of its own, with its list beside it."""

    class Dumper(yaml.SafeDumper):
        def represent_list(self, values: Iterable[Any]) -> yaml.SequenceNode:
            return self.represent_sequence("tag:yaml.org,2002:seq", values, flow_style=True)

        def ignore_aliases(self, data: Any) -> bool:
            return True

    Dumper.add_representer(list, Dumper.represent_list)
    return yaml.dump(
        settings, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=width or 2**30
    )
