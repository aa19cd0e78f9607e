"""Each kind of target has one leading score, by which its models are judged and shown.

The diagnostics, `stop`, the comparisons and the reports all take the names from here.
"""

# A higher value is better for each. If a split has several of them, the earliest one leads.
LEADING_SCORES = ("accuracy", "r2", "deviance_explained", "concordance")


def name_leading_scores(split: str) -> tuple[str, ...]:
    """Return the names that a split's leading score may have, such as `test_accuracy`."""
    return tuple(f"{split}_{score}" for score in LEADING_SCORES)
