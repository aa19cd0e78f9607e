"""How good the model is, and whether tuning and joining made it so."""

from collections.abc import Iterator

from dsbo_node.doubts import UNFITTED_SPLITS, leading_score
from dsbo_node.folders import MOST_SCORED_AGENTS, NodeFolder
from dsbo_node.history import Metrics
from dsbo_node.storage import read_json
from launcher import facts, formatting
from launcher.report.blocks import Block, Chart, Charts, Facts, Heading, Paragraph, Table, Tone
from launcher.report.records import Records
from launcher.verdicts import Contrast, against_alone, against_frozen

_TONES: dict[int, Tone] = {1: "good", 0: "neutral", -1: "bad"}


def learned(records: Records, site: NodeFolder | None) -> Iterator[Block]:
    if not records.kept:
        if spent := list(facts.privacy_facts(records.privacy_spent, records.plan)):
            yield Facts(spent)
        return
    yield Paragraph(_task(records))
    if site and records.model_file and (own := read_json(site.scores)):
        yield Heading("On this site's own rows")
        yield from _own_headline(own)
        yield Facts(list(facts.scores(own, records.summary.get("positive_class"))))
        yield Heading("On all sites' rows together")
    yield from _headline(records)
    yield Facts(facts.worth(records.result, records.plan, records.privacy_spent))
    yield _curves(records)


def _own_headline(own: Metrics) -> Iterator[Block]:
    """A pooled score can hide that the model fails at one site, so that site's comes first."""
    on_training_rows = (name for name in ("train_accuracy", "train_r2") if name in own)
    if not (name := leading_score(own) or next(on_training_rows, None)):
        return
    split, _, score = name.partition("_")
    rows = facts.ROLES.get(split, "training rows, which it was fitted on")
    count = f"{own[f'{split}_rows']:,} " if f"{split}_rows" in own else ""
    value = formatting.with_error(name, own)
    yield Paragraph(f"Here its {score.replace('r2', 'R²')} is {value}, on {count}{rows}.", "lead")


def _task(records: Records) -> str:
    run, description = records.plan.run, records.description
    target, classes = getattr(run.data, "target", None), description.get("classes") or ()
    subject = f"'{target}'" if target else f"the {run.data.name} data" if run.data else "your rows"
    model = f"A model of {subject}"
    model += f" with {len(classes):,} classes" * (len(classes) > 2)
    if features := description.get("features"):
        model += f", from {formatting.counted(len(features), 'feature')}"
    tuned = run.problem.declaration.meaning_of_x
    return f"{model}. Tuning sets x{f', which is {tuned}' if tuned else ''}."


def _headline(records: Records) -> Iterator[Block]:
    kept = records.kept
    own = records.plan.graph.fleet.has_profiles and formatting.own_models_score(kept)
    if not (name := own or leading_score(kept)):
        return
    score, value = name.rpartition("_")[2].replace("r2", "R²"), formatting.with_error(name, kept)
    if own:
        yield Paragraph(f"The devices' own models have {score} {value} on test rows.", "lead")
    elif name.startswith(UNFITTED_SPLITS):
        yield Paragraph(f"Its {score} is {value} on rows that it was not fitted on.", "lead")
    else:
        yield Paragraph(
            f"Its {score} is {value} on the validation rows. x was fitted on those, so that "
            "flatters it; give test rows, or set data.holdout_fraction.",
            "warning",
        )


def _curves(records: Records) -> Charts:
    histories = {"this run": records.result.metrics}
    if records.frozen:
        histories["x frozen"] = records.frozen.metrics
    kept, is_fleet = records.kept, records.plan.graph.fleet.has_profiles
    own = formatting.own_models_score(kept) if is_fleet else None
    names = [n for n in (own, leading_score(kept), "holdout_loss", "val_loss") if n and n in kept]
    return Charts([Chart.of(name, histories, is_log=False) for name in names[:3]])


def tuning(records: Records) -> Iterator[Block]:
    run = records.plan.run
    if records.summary.get("status") != "finished":
        return
    if contrast := against_frozen(records.summary, records.frozen):
        yield from _contrasted(contrast, "this run", "x frozen")
    elif not run.algorithm.moves_x:
        yield Paragraph("This run does not tune: eta_x is 0.")
    elif run.privacy:
        yield Paragraph("Not measured: a run with x frozen would spend the privacy budget again.")
    else:
        yield Paragraph("Not measured here. dsbo run --baselines repeats the run with x frozen.")


def joining(records: Records, site: NodeFolder | None) -> Iterator[Block]:
    if records.summary.get("status") != "finished" or len(records.plan.graph) == 1:
        return
    if records.folder.is_simulated and len(records.plan.graph) > MOST_SCORED_AGENTS:
        yield Paragraph(f"Not measured in a simulation of over {MOST_SCORED_AGENTS} nodes.")
    elif not site:
        yield Paragraph("The answer comes from a site's own rows, so only its own report has it.")
    elif isinstance(found := against_alone(records.summary, site), Contrast):
        yield from _contrasted(found, "together", "alone")
        yield Paragraph(
            "Alone, the site trains for as many rounds, with the run's preprocessing. Both models "
            "are scored on the same rows of this site."
        )
    elif found:
        yield Paragraph(f"This site cannot train alone: {found}", "neutral")
    else:
        yield Paragraph("Not measured. dsbo report --alone trains this site on its own rows.")


def _contrasted(contrast: Contrast, ours: str, theirs: str) -> Iterator[Block]:
    yield Paragraph(f"{contrast.verdict}.", _TONES[contrast.sign if contrast.names else 0])
    both: tuple[Metrics, ...] = contrast.ours, contrast.theirs
    rows = [
        [name.replace("_", " "), *(formatting.with_error(name, each) for each in both)]
        for name in contrast.names
    ]
    if rows:
        yield Table(["", ours, theirs], rows)
        yield Paragraph("± is one standard error. A gap counts as clear beyond two.")
