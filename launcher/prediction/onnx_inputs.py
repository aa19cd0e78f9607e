"""This module gives an ONNX graph an input for each column, with text for a categorical one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from dsbo_node.data.tables.encoding.column_encoders import (
    CategoryEncoder,
    ColumnEncoder,
    NumberEncoder,
)
from dsbo_node.data.tables.name_normalisation import clean_level, simplify_level
from dsbo_node.data.tables.yes_no import find_level_positions

_SPACE_PATTERN = r"[\s\pZ]"


def replace_graph_inputs(onnx: Any, graph: Any, fields: Sequence[ColumnEncoder]) -> None:
    """Put an input for each column in front of the traced ones, or `x` if there are no fields."""
    helper = onnx.helper
    inputs = []
    nodes = []
    traced_inputs = iter(graph.input)
    for field in fields or [NumberEncoder("x")]:
        if isinstance(field, CategoryEncoder):
            string_type = onnx.TensorProto.STRING
            inputs.append(helper.make_tensor_value_info(field.name, string_type, ["rows"]))
            if field.levels:  # Otherwise the column gives no feature, and was not traced.
                nodes += _make_one_hot_nodes(onnx, graph, field, output=next(traced_inputs).name)
        else:
            traced_input = next(traced_inputs)
            inputs.append(helper.make_value_info(field.name, traced_input.type))
            nodes.append(helper.make_node("Identity", [field.name], [traced_input.name]))
    # ONNX needs the nodes in the order in which they run, so the new ones go first.
    nodes += graph.node
    del graph.node[:]
    graph.node.extend(nodes)
    del graph.input[:]
    graph.input.extend(inputs)


def _make_one_hot_nodes(onnx: Any, graph: Any, field: CategoryEncoder, output: str) -> list[Any]:
    """Return nodes that match a column's text with each level. Their constant joins `graph`."""
    helper = onnx.helper
    column = f"{output}/0"
    shape = f"{column}/shape"
    graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1, 1]), shape))
    nodes = [helper.make_node("Reshape", [field.name, shape], [column])]
    matches = []
    for number, pattern in enumerate(_make_level_patterns(field.levels), start=1):
        match = f"{output}/{number}"
        nodes.append(helper.make_node("RegexFullMatch", [column], [match], pattern=pattern))
        matches.append(match)
    nodes.append(helper.make_node("Concat", matches, [output], axis=1))
    return nodes


def _make_level_patterns(levels: Sequence[str]) -> list[str]:
    """Return an RE2 pattern for each level, which accepts the texts that `match_levels` does."""
    levels = [clean_level(level) for level in levels]
    spellings = {level.casefold(): level for level in levels}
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
    return [f"(?i){_SPACE_PATTERN}*({'|'.join(own)}){_SPACE_PATTERN}*" for own in alternatives]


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
