"""This module formats numbers and metrics for people, alike in the terminal and in reports."""

import math
from collections.abc import Iterable
from decimal import Decimal

from dsbo_node.run_directory.metrics_file import Metrics

# A label and the text beside it. Spaces in front of a label put it under the line before.
LabelledLine = tuple[str, str]

# A number is written out in full if its first digit stands for one of these powers of ten.
WRITTEN_OUT_POWERS = range(-6, 15)
# These words of metrics' names are written in another way for people.
_SPELLINGS = {
    "r2": "R²",
    "auc": "AUC",
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "poisson": "Poisson",
}


def align_lines(heading: str, lines: Iterable[LabelledLine]) -> str:
    """Put the lines under the heading, with their texts in one column. No lines give no text."""
    lines = list(lines)
    if not lines:
        return ""
    width = max(len(label) for label, _ in lines)
    return "\n".join([heading, *(f"  {label:<{width}}  {text}" for label, text in lines)])


def escape_unprintable(text: str) -> str:
    """Write control characters as escapes, so that a name cannot move the cursor or add a line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def format_fingerprint(digest: bytes) -> str:
    """Write the first 128 bits of a digest in groups that people can read to each other."""
    return digest[:16].hex("-", 2)


def format_bytes(count: float) -> str:
    """Format a number of bytes with a decimal unit, as in "1.5 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"


def format_duration(seconds: float) -> str:
    """Format a time in milliseconds, seconds, minutes or hours, whichever suits its length."""
    if seconds < 0.9995:
        return f"{format_number(seconds / 1e-3)} ms"
    if seconds < 120:
        return f"{seconds:.3g} s"
    if seconds < 7200:
        return f"{seconds / 60:.3g} min"
    return f"{seconds / 3600:,.1f} h"


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 round" or "2,000 rounds"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def format_number(value: float, digits: int = 3) -> str:
    """Format a number to so many significant digits, as in "0.0125" or "12,500".

    Only a number that is too long to be written out gets an exponent.
    """
    rounded = Decimal(f"{value + 0.0:.{digits}g}")  # Adding zero turns −0 into 0.
    if not math.isfinite(value) or rounded.adjusted() not in WRITTEN_OUT_POWERS:
        return f"{value:.{digits}g}"
    return f"{rounded:,f}"


def format_epsilon(epsilon: float) -> str:
    """Format a privacy loss to three decimals, rounded up so that it is never understated."""
    return f"{math.ceil(1000 * epsilon) / 1000:g}"


def format_name(name: str) -> str:
    """Turn the name of a metric or a column into words, as in "val loss" or "test R²"."""
    return " ".join(_SPELLINGS.get(word, word) for word in name.split("_"))


def format_metric(name: str, value: float) -> str:
    """Format an accuracy or a recall as a percentage, and other scores to four digits."""
    if name.endswith(("accuracy", "recall")):
        return f"{value:.2%}"
    if name.endswith("_events"):
        return f"{value:,.0f}"
    return format_number(value, 4)


def format_plus_minus(name: str, value: float, deviation: float) -> str:
    """Format a metric with its standard error or deviation, as in "91.20% ± 1.05"."""
    if name.endswith("accuracy"):
        return f"{format_metric(name, value)} ± {100 * deviation:.2f}"
    return f"{format_metric(name, value)} ± {format_number(deviation, 2)}"


def format_metric_with_error(name: str, metrics: Metrics) -> str:
    """Format one of the metrics, with its standard error if the metrics include that."""
    standard_error = metrics.get(f"{name}_se")
    if standard_error is None:
        return format_metric(name, metrics[name])
    return format_plus_minus(name, metrics[name], standard_error)
