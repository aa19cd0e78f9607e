"""This module says where a model's intervals or bands come from, or why it has none."""

from dsbo_node.engine.intervals.weight_estimates import NoEstimates, WeightEstimates
from launcher.prediction.saved_model import SavedModel
from launcher.report.blocks import Paragraph


def describe_intervals(model: SavedModel) -> Paragraph:
    """Return the paragraph that follows the coefficients or the curves."""
    estimates = model.estimates
    name = "bands" if model.run.problem.has_curves else "intervals"
    if isinstance(estimates, NoEstimates):
        return Paragraph(f"There are no 95% {name}, because {estimates.reason}.", "note")
    return Paragraph(" ".join(_list_assumptions(model, estimates, name)), "note")


def _list_assumptions(model: SavedModel, estimates: WeightEstimates, name: str) -> list[str]:
    rows = f"all {estimates.rows:,} rows that are not test rows"
    if model.run.problem.has_curves:
        sentences = [
            f"The bands hold 95% at each point, on average along a curve. They lie around the "
            f"exact fit on {rows}, and take the tuned smoothness and the pairs as given."
        ]
    else:
        sentences = [
            f"Estimates and intervals come from the exact fit without a penalty, on {rows}. They "
            "assume that each effect is a straight line."
        ]
    if estimates.is_robust:
        sentences.append(
            f"The {name} are robust (sandwich) ones, which allow for unequal spread and weights. "
            "Rows count as independent unless they share a group or an id."
        )
    else:
        sentences.append("Rows count as independent.")
    if model.rates and model.rates.task == "survival":
        sentences.append("Hazards are taken to be proportional.")
    if model.run.problem.has_site_effects:
        sentences.append("Each site has its own intercept, and the effects are common to all.")
    else:
        sentences.append("All sites are taken to share the same intercept and effects.")
    return [*sentences, "An effect is an association, and need not be a cause."]
