"""This module shows an additive model's terms, and how a site's own effects change them."""

from collections.abc import Iterator
from pathlib import Path

from dsbo_node.data.basis.effects import TermEffects
from dsbo_node.run_directory.layout import NodeFolder
from launcher.prediction.curves import evaluate_model_terms
from launcher.prediction.saved_model import SavedModel
from launcher.report.blocks import BarChart, Block, ChartGrid, Heading, Paragraph
from launcher.report.report_inputs import ReportInputs
from launcher.report.sections.model_intervals import describe_intervals
from launcher.report.shared_model import load_shared_model, load_shared_terms
from launcher.report.term_charts import MAX_CLASSES, Curve, label_effects, plot_curves, plot_pair
from launcher.results.model_text import NEGLIGIBLE_IMPORTANCE
from launcher.terminal.formatting import format_number

MAX_BARS = 15
MAX_CURVES = 12
MAX_PAIRS = 3
MAX_SITE_TERMS = 6


def show_terms(inputs: ReportInputs, model_file: Path) -> Iterator[Block]:
    """Yield the shared model's terms by importance, and its strongest curves and pairs."""
    terms = load_shared_terms(model_file)
    if inputs.final_metrics.get("network_share"):
        yield Paragraph(
            "The charts show the curves and pairs, which are fitted as a whole model of their own. "
            "The network cannot be drawn. For a model that is only these, use model: additive."
        )
    smallest = _find_smallest_shown(model_file)
    important = [term for term in terms if term.deviations[0] > smallest]
    if not important:
        return

    yield Heading("What matters")
    text = f"How much each term moves {inputs.score_name}, as a standard deviation over the rows."
    bars = [(term.name, term.deviations[0]) for term in important[:MAX_BARS]]
    if len(bars) < len(terms):
        text += f" These are the largest {len(bars)} of {len(terms):,}; importance() has all."
    yield Paragraph(text)
    yield BarChart(bars)
    curves = [term for term in important if term.kind == "curve"]
    yield from _show_curves(inputs, load_shared_model(model_file), curves)
    yield from _show_pairs(inputs, [term for term in important if term.kind == "pair"])


def show_site_terms(inputs: ReportInputs, model_file: Path, site: NodeFolder) -> Iterator[Block]:
    """Yield the terms in which a site's own model differs most from the shared one."""
    intercept, *terms = evaluate_model_terms(SavedModel(site.path))
    yield Paragraph(_describe_site_intercept(inputs, intercept))
    smallest = _find_smallest_shown(model_file)
    ranked = sorted(terms, key=lambda term: -term.deviations[1])[:MAX_SITE_TERMS]
    differing = [term for term in ranked if term.deviations[1] > smallest]
    if not differing:
        yield Paragraph("Its curves are nearly those of the shared model.")
        return

    yield Paragraph("These terms differ most, by the standard deviation of the difference.")
    yield BarChart([(term.name, term.deviations[1]) for term in differing])
    classes = inputs.class_names
    if len(classes) > 2:
        yield Paragraph("Each chart shows what this site adds to the shared term.")
    curves = [_compare_with_shared(term, classes) for term in differing if term.kind == "curve"]
    if curves:
        yield plot_curves(curves, is_noised=bool(inputs.plan.run.privacy))
    if pairs := [term for term in differing if term.kind == "pair"]:
        yield Paragraph("This site adds the following to the shared pairs.")
        yield ChartGrid([plot_pair(term, term.effects[:, 1], classes) for term in pairs])


def _find_smallest_shown(model_file: Path) -> float:
    """Return the deviation up to which a term, or a site's change to it, is left out."""
    return NEGLIGIBLE_IMPORTANCE * load_shared_terms(model_file)[0].deviations[0]


def _show_curves(
    inputs: ReportInputs, model: SavedModel, terms: list[TermEffects]
) -> Iterator[Block]:
    if not terms:
        return
    classes = inputs.class_names
    text = (
        f"What a column's value adds to {inputs.score_name}, compared with the average row. Grey "
        "bars and percentages show where all sites' training rows lie; a curve is unsure where "
        "they are few."
    )
    if any(term.band for term in terms):
        text += " Shaded bands and black lines are 95% intervals."
    if inputs.plan.run.privacy:
        text += " Those counts carry noise, so the outermost values are left out."
    if len(classes) > MAX_CLASSES:
        text += f" Each chart has the {MAX_CLASSES} classes that its column moves most."
    if len(terms) > MAX_CURVES:
        text += f" These are the {MAX_CURVES} that matter most; curves() has all."
    yield Heading("Curves")
    yield Paragraph(text)
    curves = [Curve.of(term, classes) for term in terms[:MAX_CURVES]]
    yield plot_curves(curves, is_noised=bool(inputs.plan.run.privacy))
    yield describe_intervals(model)


def _show_pairs(inputs: ReportInputs, terms: list[TermEffects]) -> Iterator[Block]:
    if not terms:
        return
    yield Heading("The strongest pairs")
    yield Paragraph(
        f"What two columns together add to {inputs.score_name}, beyond their curves. A cell means "
        "little if no rows have both of its values."
    )
    yield ChartGrid(
        [plot_pair(term, term.effects[:, 0], inputs.class_names) for term in terms[:MAX_PAIRS]]
    )


def _describe_site_intercept(inputs: ReportInputs, intercept: TermEffects) -> str:
    by_label = label_effects(intercept, intercept.effects[:, 1], inputs.class_names)
    shifts = {label: float(values[0]) for label, values in by_label.items()}
    if len(shifts) == 1:
        (shift,) = shifts.values()
        return f"For an average row, this site adds {format_number(shift)} to {inputs.score_name}."
    listed = ", ".join(f"{format_number(shift)} for '{label}'" for label, shift in shifts.items())
    return f"For an average row, this site adds to the classes' scores: {listed}."


def _compare_with_shared(term: TermEffects, classes: list[str]) -> Curve:
    """Return the shared curve beside the site's, or for many classes only their differences."""
    own, difference = term.effects[:, 0], term.effects[:, 1]
    if own.shape[1] > 1:
        return Curve(term.axes[0], label_effects(term, difference, classes))
    return Curve(term.axes[0], {"shared": (own - difference)[:, 0], "this site": own[:, 0]})
