"""This module gives an ONNX graph an input for each column, as a site's files write it."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from dsbo_node.common.errors import InputError
from dsbo_node.data.tables.name_normalisation import (
    clean_level,
    match_levels,
    parse_numeric_markers,
    simplify_level,
)
from dsbo_node.data.tables.yes_no import find_level_positions
from launcher.prediction.onnx_columns import InputColumn
from launcher.prediction.onnx_encoding import group_into_blocks

_SPACE_PATTERN = r"[\s\pZ]"
_NOTHING_PATTERN = r"[^\s\S]"
_NUMBER_PATTERN = r" *[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)? *"


class _NodeWriter:
    """This collects the nodes in front of one traced input, and names their values after it."""

    def __init__(self, onnx: Any, prefix: str) -> None:
        self.onnx = onnx
        self.nodes: list[Any] = []
        self._prefix = prefix

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        output = f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_constant(self, value: Any, dtype: Any = np.float64) -> str:
        return self.add("Constant", value=self.onnx.numpy_helper.from_array(np.array(value, dtype)))


def replace_graph_inputs(
    onnx: Any, graph: Any, columns: Sequence[InputColumn], has_exposure: bool
) -> None:
    """Put an input for each column in front of the traced ones, or `x` if there are no columns.

    With `has_exposure`, the last column is that of counts.
    """
    helper = onnx.helper
    inputs = []
    nodes = []
    if not columns:
        inputs.append(helper.make_value_info("x", graph.input[0].type))
        nodes.append(helper.make_node("Identity", ["x"], [graph.input[0].name]))
    for column in columns:
        kind = onnx.TensorProto.STRING if _takes_text(column) else onnx.TensorProto.DOUBLE
        inputs.append(helper.make_tensor_value_info(column.name, kind, ["rows"]))
    by_name = {column.field.name: column for column in columns}
    blocks = group_into_blocks([column.field for column in columns[: len(columns) - has_exposure]])
    for traced, block in zip(graph.input, blocks, strict=False):
        writer = _NodeWriter(onnx, prefix=traced.name)
        parts = [_add_column_nodes(writer, by_name[field.name]) for field in block]
        nodes += [*writer.nodes, helper.make_node("Concat", parts, [traced.name], axis=1)]
    if has_exposure:
        traced = graph.input[-1]
        writer = _NodeWriter(onnx, prefix=traced.name)
        exposures = _add_number_nodes(writer, columns[-1])
        nodes += [*writer.nodes, helper.make_node("Identity", [exposures], [traced.name])]
    # ONNX needs the nodes in the order in which they run, so the new ones go first.
    nodes += graph.node
    del graph.node[:]
    graph.node.extend(nodes)
    del graph.input[:]
    graph.input.extend(inputs)


def _add_column_nodes(writer: _NodeWriter, column: InputColumn) -> str:
    """Add nodes that give the column's part of its block, with a row for each row."""
    if column.field.levels:
        return _add_one_hot_nodes(writer, column, column.field.levels)
    numbers = _add_number_nodes(writer, column) if column.field.kind == "numbers" else column.name
    return writer.add("Reshape", numbers, writer.add_constant([-1, 1], np.int64))


def _takes_text(column: InputColumn) -> bool:
    """Say whether the column has categories, or words that `values` turns into numbers."""
    if column.field.kind == "numbers":
        return len(parse_numeric_markers(column.replacements)) < len(column.replacements)
    return column.field.kind == "text"


def _add_number_nodes(writer: _NodeWriter, column: InputColumn) -> str:
    """Add nodes that give the column's numbers in the run's units, with NaN for a missing one."""
    add, constant = writer.add, writer.add_constant
    if _takes_text(column):
        is_number = add("RegexFullMatch", column.name, pattern=_NUMBER_PATTERN)
        texts = add("Where", is_number, column.name, constant("NaN", object))
        numbers = add("Cast", texts, to=writer.onnx.TensorProto.DOUBLE)
        matches = _add_replacement_matches(writer, column, column.name)
    else:
        numbers = column.name
        keys = parse_numeric_markers(column.replacements)
        matches = [add("Equal", numbers, constant(key)) for key in keys]
    for marker in column.markers:
        numbers = add("Where", add("Equal", numbers, constant(marker)), constant(math.nan), numbers)
    for match, replacement in zip(matches, column.replacements.values(), strict=True):
        parsed = parse_numeric_markers([replacement or "nan"])
        if not parsed:
            raise InputError(
                f"column '{column.name}': `values` gives {replacement!r}, but ONNX can only take a "
                "plain number there; use `dsbo predict`"
            )
        numbers = add("Where", match, constant(parsed[0]), numbers)
    if column.scale != 1 or column.offset:
        numbers = add("Add", add("Mul", numbers, constant(column.scale)), constant(column.offset))
    return numbers


def _add_one_hot_nodes(writer: _NodeWriter, column: InputColumn, levels: Sequence[str]) -> str:
    """Add nodes that match a column's text with each level, after its `values`."""
    add = writer.add
    texts = add("Reshape", column.name, writer.add_constant([-1, 1], np.int64))
    matches = [add("RegexFullMatch", texts, pattern=each) for each in _make_level_patterns(levels)]
    one_hot = add("Concat", *matches, axis=1)
    positions = match_levels([new or "" for new in column.replacements.values()], levels)
    is_replaced = _add_replacement_matches(writer, column, texts)
    for match, position in zip(is_replaced, positions, strict=True):
        new_level = writer.add_constant(np.arange(len(levels)) == position, bool)
        one_hot = add("Or", add("And", match, new_level), add("And", add("Not", match), one_hot))
    return one_hot


def _add_replacement_matches(writer: _NodeWriter, column: InputColumn, texts: str) -> list[str]:
    patterns = _make_level_patterns(list(column.replacements), with_yes_and_no=False)
    return [writer.add("RegexFullMatch", texts, pattern=pattern) for pattern in patterns]


def _make_level_patterns(levels: Sequence[str], with_yes_and_no: bool = True) -> list[str]:
    """Return an RE2 pattern for each level, which accepts the texts that `match_levels` does."""
    levels = [clean_level(level) for level in levels]
    spellings = {level.casefold(): level for level in levels}
    positions = {level.casefold(): position for position, level in enumerate(levels)}
    if with_yes_and_no:
        positions = find_level_positions(levels)
    simplified_counts = Counter(map(simplify_level, positions))
    alternatives: list[list[str]] = [[] for _ in levels]
    for text, position in positions.items():
        integer = re.fullmatch(r"(-?)(\d+)", simplify_level(text), re.ASCII)
        if integer and simplified_counts[integer[0]] == 1:
            sign, digits = integer.groups()
            alternatives[position].append(rf"\+?{sign}0*{digits}([.,]00?)?")
        else:
            words = spellings.get(text, text).split()
            patterns = ["".join(map(_make_character_pattern, word)) for word in words]
            alternatives[position].append(f"{_SPACE_PATTERN}+".join(patterns))
    # A key of `values` has no pattern if a later one differs only in letter case.
    return [
        f"(?i){_SPACE_PATTERN}*({'|'.join(own or [_NOTHING_PATTERN])}){_SPACE_PATTERN}*"
        for own in alternatives
    ]


def _make_character_pattern(character: str) -> str:
    """Return a pattern for all that NFKC turns into the character.

    Examples are ² for 2, and a letter followed by its accent for the accented letter.
    """
    forms = {character, unicodedata.normalize("NFD", character)}
    forms.update(_list_compatibility_forms().get(character, ()))
    escaped = ["".join(f"\\x{{{ord(part):x}}}" for part in form) for form in sorted(forms)]
    return f"(?:{'|'.join(escaped)})"


@cache
def _list_compatibility_forms() -> dict[str, list[str]]:
    """Return, for each normal form, the other characters that NFKC turns into it."""
    forms: dict[str, list[str]] = {}
    for code_point in range(0xA0, 0x10000):
        character = chr(code_point)
        normal_form = unicodedata.normalize("NFKC", character)
        if normal_form != character:
            forms.setdefault(normal_form, []).append(character)
    return forms
