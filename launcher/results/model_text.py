"""This module says in a few lines what an additive model has fitted, and what matters most."""

from collections.abc import Iterator

from dsbo_node.config.run import Run
from launcher.results.summary_file import SummaryFile
from launcher.terminal.formatting import LabelledLine, escape_unprintable

MAX_NAMED_TERMS = 5
# A term is not worth naming or drawing if its importance is under this share of the largest.
NEGLIGIBLE_IMPORTANCE = 0.02


def describe_fitted_model(summary: SummaryFile, run: Run) -> Iterator[LabelledLine]:
    """Yield the parts of an additive model, if the run has left one."""
    problem = run.problem
    if not problem.has_basis or summary["status"] == "failed":
        return
    text = "a curve for each column, and any pairs that matter" if problem.has_curves else "linear"
    if problem.has_site_effects:
        text += "; each site has its own effects"
    yield "model", text
    if problem.may_have_network:
        yield "network", _describe_network(summary, run)


def name_important_terms(summary: SummaryFile) -> Iterator[LabelledLine]:
    """Yield the columns and pairs that matter most to the shared model, if it has curves."""
    terms = summary.get("most_important", [])[:MAX_NAMED_TERMS]
    names = [
        escape_unprintable(term["term"])
        for term in terms
        if term["importance"] > NEGLIGIBLE_IMPORTANCE * terms[0]["importance"]
    ]
    if names:
        yield "matters most", ", ".join(names)


def _describe_network(summary: SummaryFile, run: Run) -> str:
    if not run.may_have_network:
        return "not used under privacy" if run.privacy else f"not used by {run.algorithm.name}"
    share = summary["metrics"].get("network_share")
    if share is None:
        return "not used, since nothing showed that one would help"
    if not share:
        return "not used, since held-out rows have shown no gain from it"
    text = f"has {share:.0%} of the blend"
    if (explained := summary.get("explained_by_curves")) is not None:
        text += f"; curves and pairs explain {explained:.1%} of the prediction"
    return text
