"""These sums say how far the model misses labels that are known to be right."""

from dataclasses import dataclass

from dsbo_node.summaries.base import Sum
from dsbo_node.summaries.disclosure import Disclosure, Topic


@dataclass(frozen=True)
class TrustedRowErrors(Sum):
    """Sites pool these, so that `label-correction` does not blame labels for the model's errors.

    A classifier fills in the first three fields, and a regression the other two.

    Attributes:
        confident_rows: The number of trusted rows whose class the model is nearly sure of.
        confident_mistakes: How many of those it gets wrong.
        expected_mistakes: How many it should get wrong, by its own probabilities.
        rows: The number of trusted rows.
        rows_beyond: For each of some fixed sizes, how many of their errors are at least as large.
    """

    disclosures = (
        Disclosure(
            Topic.SCORES,
            plain="for wrong labels, counts of the model's gross errors on trusted rows",
            applies_to=lambda run: run.problem.needs_trusted_rows,
        ),
    )

    confident_rows: int = 0
    confident_mistakes: int = 0
    expected_mistakes: float = 0.0
    rows: int = 0
    rows_beyond: tuple[int, ...] | None = None
