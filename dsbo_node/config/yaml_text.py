"""This module parses the YAML of settings, within limits on its size, and writes such YAML."""

import re
from collections.abc import Iterable
from typing import Any

import yaml
from yaml.composer import Composer

from dsbo_node.common.errors import InputError

MAX_DEPTH = 24
# Values are counted with every alias expanded. Only a graph has a use for very many.
MAX_VALUES = 1_000_000
MAX_VALUES_BESIDE_GRAPH = 200_000

_GRAPH_KEYS = ("nodes", "edges", "sequence", "weights")
_KEYS_OF_CODES = ("levels", "labels", "values")
_SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+|\.inf)",
    "merge": r"<<",
}


class _LimitedLoader(Composer, yaml.CSafeLoader):
    """This loader refuses a document that is too deep or too large, or that repeats a key.

    libyaml parses, for speed, and Python composes, so that a limit can end the reading early.
    Scalars follow YAML 1.2, so `1e-3` is a number, and a node may be called `no`.
    """

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 (PyYAML's extension point)

    def __init__(self, text: bytes | str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self._depth = 0
        self._values = 0
        self._values_beside_graph = 0
        self._is_in_graph = False
        self._keys: list[object] = []  # These lead to the value that is being composed.
        self._anchor_sizes: dict[int, int] = {}  # The keys are the ids of the anchors' nodes.

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event: Any = self.peek_event()
        if self._depth == MAX_DEPTH:
            raise _yaml_error(f"nested more than {MAX_DEPTH} levels deep", event.start_mark)
        values_before = self._values
        was_in_graph = self._is_in_graph
        self._depth += 1
        if isinstance(index, yaml.Node) and index.value in _GRAPH_KEYS and self._depth <= 3:
            self._is_in_graph = True

        self._keys.append(index.value if isinstance(index, yaml.Node) else None)
        node = Composer.compose_node(self, parent, index)
        assert node
        self._keep_code_as_text(node)
        self._keys.pop()
        if isinstance(event, yaml.AliasEvent):
            # An alias inside its own anchor has no size yet, and would never end.
            self._count_values(self._anchor_sizes.get(id(node), MAX_VALUES), event.start_mark)
        else:
            self._count_values(1, event.start_mark)
            if event.anchor:
                self._anchor_sizes[id(node)] = self._values - values_before
            if isinstance(node, yaml.MappingNode):
                _refuse_repeated_keys(node)

        self._depth -= 1
        self._is_in_graph = was_in_graph
        return node

    def _keep_code_as_text(self, node: yaml.Node) -> None:
        """Keep a table's levels `250.0` and `250.00` apart, which as numbers would equal `250`."""
        if node.tag.endswith(":float") and re.fullmatch(r"\d+\.0+", str(node.value)):
            keys = self._keys
            if "data" in keys and "params" not in keys and any(k in keys for k in _KEYS_OF_CODES):
                node.tag = "tag:yaml.org,2002:str"

    def _count_values(self, values: int, mark: Any) -> None:
        self._values += values
        if not self._is_in_graph:
            self._values_beside_graph += values
        if self._values > MAX_VALUES:
            raise _yaml_error(f"more than {MAX_VALUES:,} values once aliases expand", mark)
        if self._values_beside_graph > MAX_VALUES_BESIDE_GRAPH:
            limit = f"more than {MAX_VALUES_BESIDE_GRAPH:,} values once aliases expand"
            raise _yaml_error(f"{limit}, beside the graph; keep data in a file of its own", mark)


def _yaml_error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if str(key.value) in seen:
            raise _yaml_error(f"'{key.value}' appears twice; keep one", key.start_mark)
        seen.add(str(key.value))


def _character_at(error: yaml.MarkedYAMLError, text: bytes | str) -> str:
    """Return the character at which the parser has given up, or an empty text."""
    if isinstance(text, bytes):
        text = text.decode("utf-8-sig", errors="replace")
    lines = text.splitlines()
    mark = error.problem_mark
    if mark is None or mark.line >= len(lines):
        return ""
    return lines[mark.line][mark.column : mark.column + 1]


def parse_yaml(text: bytes | str, name: str) -> tuple[Any, yaml.Node | None]:
    """Return the text's content, and its tree of nodes, which knows the line of each value.

    Errors call the text by its `name`.
    """
    try:
        loader = _LimitedLoader(text)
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
    except (ValueError, LookupError, AttributeError) as error:  # These come from `!!bool maybe`.
        raise InputError(
            f"{name}: not valid YAML: a value does not fit its type ({error})"
        ) from None


class _InlineListDumper(yaml.SafeDumper):
    """This dumper writes lists in brackets, and repeats a value where PyYAML would use an alias."""

    def represent_list(self, values: Iterable[Any]) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", values, flow_style=True)

    def represent_str(self, text: str) -> yaml.ScalarNode:
        """Escape line breaks and control characters, so that a text takes up one line."""
        style = None if text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def check_simple_key(self) -> bool:
        """Let an empty text be a key too, which PyYAML would write behind a question mark."""
        is_empty = isinstance(self.event, yaml.ScalarEvent) and not self.event.value
        return is_empty or super().check_simple_key()

    def ignore_aliases(self, data: Any) -> bool:
        return True


_InlineListDumper.add_representer(list, _InlineListDumper.represent_list)
_InlineListDumper.add_representer(str, _InlineListDumper.represent_str)

# The dumper needs the loader's rules too, in order to quote a text such as `1e3`.
for _tag, _pattern in _SCALAR_PATTERNS.items():
    for _class in (_LimitedLoader, _InlineListDumper):
        _class.add_implicit_resolver(
            f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None
        )


def as_yaml(settings: object, width: int | None = 96) -> str:
    """Write settings with each key on a line of its own. Without a `width`, no line is wrapped."""
    return yaml.dump(
        settings,
        Dumper=_InlineListDumper,
        sort_keys=False,
        allow_unicode=True,
        width=width or 2**30,
    )


def as_yaml_line(value: object) -> str:
    """Write any value on one line, with mappings in braces and lists in brackets."""
    return as_yaml([value], width=None).strip()[1:-1]
