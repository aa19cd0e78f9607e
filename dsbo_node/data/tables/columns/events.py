"""This module reads the target and the `duration` of counts and of survival, and checks them."""

import numpy as np

from dsbo_node.data.tables.columns.cells import Cells
from dsbo_node.data.tables.columns.column_types import Mask, Numbers
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.name_normalisation import simplify_level
from dsbo_node.data.tables.yes_no import PAIRS

_EVENT_BY_WORD = {word: float(answer) for pair in PAIRS for answer, word in enumerate(pair)}


def parse_events(cells: Cells) -> Numbers:
    """Return 1 where the event happened, 0 where the row was censored, and NaN for no answer."""
    words = [simplify_level(text) for text in cells.texts.to_pylist()]
    events = np.array([_EVENT_BY_WORD.get(word, np.nan) for word in words])
    if (is_unclear := cells.is_filled & np.isnan(events)).any():
        advice = (
            "under task: survival the target is 1 or yes if it did, and 0 or no if the row was "
            "censored, so map every other value under labels, as in {dead: 1, alive: 0} or "
            "{2: 1, 1: 0}; the time belongs under data.duration"
        )
        raise cells.build_error(is_unclear, "does not say whether the event happened", advice)
    return np.where(cells.is_filled, events, np.nan)[cells.codes]


def require_counts(cells: Cells, counts: Numbers) -> None:
    """Refuse a target that is negative or has a fraction."""
    if (counts < 0).any():
        advice = "correct it, leave such rows out under labels, or use task: regression"
        raise _build_error(cells, counts < 0, "is negative, and so is no count", advice)
    if (has_fraction := counts % 1 > 0).any():
        advice = (
            "for a rate, give the count as the target and what it was divided by as "
            "data.duration; for an amount, use task: regression"
        )
        raise _build_error(cells, has_fraction, "has a fraction, and so is no count", advice)


def require_durations(cells: Cells, durations: Numbers, allows_empty: bool = False) -> None:
    """Refuse a duration that is negative or missing. One of zero is an event or a loss at once."""
    if not allows_empty and np.isnan(durations).any():
        advice = "every row needs one, so fill it in or remove the row"
        raise _build_error(cells, np.isnan(durations), "is no duration", advice)
    if (durations < 0).any():
        advice = "correct it, or remove the row"
        raise _build_error(cells, durations < 0, "is negative, and so is no duration", advice)


def require_exposure_for_events(cells: Cells, durations: Numbers, counts: Numbers) -> None:
    """Refuse a count above zero in no time, whose rate would be infinite."""
    if (is_wrong := (durations == 0) & (counts > 0)).any():
        row = cells.table.row_numbers[is_wrong.argmax()]
        raise TableError.of(
            f"{cells.table.label}, row {row}, column '{cells.name}': the exposure is 0, but the "
            f"row counts events ({is_wrong.sum():,} in all); correct it, or remove the row"
        )


def _build_error(cells: Cells, is_wrong_row: Mask, cause: str, advice: str) -> TableError:
    is_wrong_text = np.bincount(cells.codes[is_wrong_row], minlength=len(cells.texts)) > 0
    return cells.build_error(is_wrong_text, cause, advice)
