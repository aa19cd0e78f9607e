"""This module gives an ONNX graph an input for each column, with text for a categorical one."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from dsbo_node.data.tables.encoding.column_encoding import ColumnEncoding

_SPACE_PATTERN = r"[\s\pZ]"


def replace_graph_inputs(onnx: Any, graph: Any, fields: Sequence[ColumnEncoding]) -> None:
    """Put an input for each column in front of the traced ones, or `x` if there are no fields."""
    helper = onnx.helper
    inputs = []
    nodes = []
    for field, traced_input in zip(fields or [ColumnEncoding("x")], graph.input, strict=True):
        if field.levels is None:
            inputs.append(helper.make_value_info(field.name, traced_input.type))
            nodes.append(helper.make_node("Identity", [field.name], [traced_input.name]))
        else:
            string_type = onnx.TensorProto.STRING
            inputs.append(helper.make_tensor_value_info(field.name, string_type, ["rows"]))
            nodes += _make_one_hot_nodes(onnx, graph, field, output=traced_input.name)
    # ONNX needs the nodes in the order in which they run, so the new ones go first.
    nodes += graph.node
    del graph.node[:]
    graph.node.extend(nodes)
    del graph.input[:]
    graph.input.extend(inputs)


def _make_one_hot_nodes(onnx: Any, graph: Any, field: ColumnEncoding, output: str) -> list[Any]:
    """Return nodes that match a column's text with each level. Their constant joins `graph`."""
    helper = onnx.helper
    column = f"{output}/0"
    shape = f"{column}/shape"
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1, 1]), shape))
    nodes = [helper.make_node("Reshape", [field.name, shape], [column])]
    matches = []
    for number, level in enumerate(field.levels or (), start=1):
        match = f"{output}/{number}"
        pattern = _make_level_pattern(level)
        nodes.append(helper.make_node("RegexFullMatch", [column], [match], pattern=pattern))
        matches.append(match)
    nodes.append(helper.make_node("Concat", matches, [output], axis=1))
    return nodes


def _make_level_pattern(level: str) -> str:
    """Return an RE2 pattern for the spellings that `name_normalisation` reads as this level."""
    if integer := re.fullmatch(r"(-?)(\d+)", level, re.ASCII):
        sign, digits = integer.groups()
        return rf"\s*\+?{sign}0*{digits}([.,]00?)?\s*"
    words = ["".join(map(_make_character_pattern, word)) for word in level.split()]
    text = f"{_SPACE_PATTERN}+".join(words)
    return f"(?i){_SPACE_PATTERN}*{text}{_SPACE_PATTERN}*"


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
