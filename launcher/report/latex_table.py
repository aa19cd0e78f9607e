"""This module writes a comparison's table for LaTeX with booktabs.

Users' text is escaped, and stays text.
"""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from dsbo_node.files.durable_storage import write_atomically
from launcher.report.comparison_file import TUNING_COLUMNS

_LEFT_ALIGNED_COLUMNS = ("scenario", "method", "status")
_SPECIAL_CHARACTERS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After the end of a row, [ and * would be read as options of the line break.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}
# pdfLaTeX knows these letters only in mathematics.
_GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


def write_latex_table(path: Path, table: list[list[str]]) -> None:
    """Write a table whose first row is its header, without the columns about tuning.

    Those would make it too wide for a paper.
    """
    kept = [index for index, title in enumerate(table[0]) if title not in TUNING_COLUMNS]
    header, *rows = [[row[index] for index in kept] for row in table]
    write_atomically(path, format_tabular(header, rows).encode())


def format_tabular(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a `tabular` environment. Each scenario begins with a rule, and is named only once."""
    alignment = "".join("l" if title in _LEFT_ALIGNED_COLUMNS else "r" for title in header)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        _format_row(header),
    ]
    has_scenarios = header[0] == "scenario"
    for index, row in enumerate(rows):
        if index == 0 or (has_scenarios and row[0] != rows[index - 1][0]):
            lines += [r"\midrule", _format_row(row)]
        elif has_scenarios:
            lines.append(_format_row(["", *row[1:]]))
        else:
            lines.append(_format_row(row))
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _format_row(cells: Sequence[str]) -> str:
    return " & ".join(_escape_text(cell) for cell in cells) + r" \\"


def _escape_text(text: str) -> str:
    escaped = "".join(_escape_character(character) for character in text)
    # LaTeX would join two hyphens into a dash.
    return re.sub("-(?=-)", "-{}", escaped)


def _escape_character(character: str) -> str:
    if not character.isprintable():
        return " "
    if character in _GREEK_LETTERS:
        # Unicode's name for a letter ends in LaTeX's name for it, apart from one spelling.
        name = unicodedata.name(character).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.title() if character.isupper() else name}$"
    return _SPECIAL_CHARACTERS.get(character, character)
