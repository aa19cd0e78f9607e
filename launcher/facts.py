"""A run's summary as people read it: first what the model is worth, then what it cost."""

import html
from collections.abc import Iterator, Sequence
from typing import Any

from dsbo_node.data.small_numbers import MIN_ROWS
from dsbo_node.doubts import (
    UNFITTED_SPLITS,
    compute_error_margin,
    has_reached_target,
    leading_score,
)
from dsbo_node.errors import some
from dsbo_node.history import Metrics
from dsbo_node.plan import Plan
from launcher import formatting
from launcher.results.result import Result

Rows = Iterator[tuple[str, str]]

MOST_SOURCES, MOST_ABSENT = 12, 8
ROLES = {
    "test": "test rows",
    "holdout": "held-out rows",
    "val": "validation rows, which x was fitted on",
}
_BY_CLASS = ("balanced_accuracy", "recall", "average_precision", "auc")
_STANDARD = ("accuracy", "r2", "loss", "rows", "rows_withheld")
_TRIVIAL = [
    f"{split}_trivial_accuracy" for split in ROLES
]  # only our own scores of classes have it


def opening(result: Result) -> str:
    summary = result.summary
    if summary["status"] == "failed":
        return (
            f"Failed. The last evaluation was at round {summary['rounds']:,}."
            if summary["metrics"]
            else "Failed."
        )
    rounds = formatting.counted(summary["rounds"], "round")
    took, sent = formatting.duration(summary["seconds"]), formatting.size(summary["bytes_sent"])
    return f"{summary['status'].capitalize()} after {rounds} in {took}; {sent} sent."


def facts(result: Result, plan: Plan) -> list[tuple[str, str]]:
    presence = presence_facts(result.summary, plan.graph.names)
    weights = _source_weights(result.summary)
    scored = worth(result, plan, result.summary.get("privacy"))
    return [*scored, *weights, *presence, *workings(result, plan)]


def worth(result: Result, plan: Plan, spent: dict[str, Any] | None) -> list[tuple[str, str]]:
    summary, history = result.summary, result.metrics
    rows: list[tuple[str, str]] = []
    if history:
        kept = summary.get("metrics") or history[-1]
        found = scores(kept, summary.get("positive_class"))
        rows += _own_models_first(kept, found) if plan.graph.fleet.has_profiles else found
    if plan.run.privacy:
        rows += [("", "these scores carry noise; a site's exact ones are in private/scores.json")]
    rows += privacy_facts(spent, plan)
    return [*rows, *_missed_target(plan, history), *_decisions(summary)]


def workings(result: Result, plan: Plan) -> list[tuple[str, str]]:
    summary, history = result.summary, result.metrics
    return [
        *(_losses(history[0], summary.get("metrics") or history[-1]) if history else ()),
        *(_costs(history[-1], len(plan.graph)) if history else ()),
        *_bottlenecks(summary),
    ]


def privacy_facts(spent: dict[str, Any] | None, plan: Plan) -> Rows:
    """`spent` is as in a summary. Without it, only the budget is known."""
    if not (budget := plan.run.privacy):
        return
    if not spent:
        yield "privacy", f"each site's budget is ε = {budget.epsilon:g}, with δ = {budget.delta:g}"
        return
    epsilon = formatting.epsilon(spent["epsilon"])
    yield "privacy", f"at most ε = {epsilon} spent at any site, with δ = {spent['delta']:g}"
    if exchanged := spent.get("epsilon_exchanged"):
        yield "", f"for a row that is exchanged for another, ε = {formatting.epsilon(exchanged)}"


def _missed_target(plan: Plan, history: list[Metrics]) -> Rows:
    """Without this line, the run's time would pass for the time to the target."""
    stop = plan.run.stop
    if not stop or stop.target is None:
        return
    for line in history:
        margin = compute_error_margin(stop.metric_in(line), line) if plan.run.privacy else 0.0
        if has_reached_target(stop, line, margin):
            return
    name = stop.metric_in({name for line in history for name in line})
    yield "target", f"{name} has not reached {stop.target:g}"


def describe(result: Result, plan: Plan) -> str:
    rows = [*facts(result, plan), ("results in", str(result.path))]
    width = max(len(label) for label, _ in rows)
    return "\n".join([opening(result), *(f"  {label:<{width}}  {text}" for label, text in rows)])


def as_html(result: Result) -> str:
    """For a notebook: what the model is worth, and any reason to doubt it."""
    summary = result.summary
    if not summary:
        return f"<p>{html.escape(str(result.path))} has no summary yet.</p>"
    rows = [*scores(summary["metrics"], summary.get("positive_class"))]
    rows += [*_source_weights(summary), *_decisions(summary)]
    rows += [("warning", warning) for warning in summary.get("warnings", ())]
    cells = "".join(
        f'<tr><th style="text-align: left">{html.escape(label)}</th>'
        f'<td style="text-align: left">{html.escape(text)}</td></tr>'
        for label, text in [*rows, ("results in", str(result.path))]
    )
    return f"<p>{html.escape(opening(result))}</p><table>{cells}</table>"


def scores(metrics: Metrics, positive: str | None) -> Rows:
    leader = leading_score(metrics)
    for split, role in ROLES.items():
        for name in metrics.keys() & {f"{split}_accuracy", f"{split}_r2"}:
            count = f"{metrics[f'{split}_rows']:,} " if f"{split}_rows" in metrics else ""
            yield _label(name), f"{_beside_trivial(name, metrics)} on {count}{role}"
        if leader and leader.startswith(split) and f"{split}_trivial_accuracy" in metrics:
            for score in _BY_CLASS:
                if (name := f"{split}_{score}") in metrics:
                    whose = f" for '{positive}'" if positive and score in _BY_CLASS[1:3] else ""
                    yield f"  {_label(score)}", _beside_trivial(name, metrics) + whose
    withheld = [
        f"{metrics[name]:,} {role.partition(' ')[0]}"
        for split, role in ROLES.items()
        if (name := f"{split}_rows_withheld") in metrics
    ]
    if withheld:
        yield "rows left out", f"{', '.join(withheld)}; a site sends no scores of under {MIN_ROWS}"
    for name, value in metrics.items():
        if _is_another_score(name, has_classes=any(map(metrics.get, _TRIVIAL))):
            yield _label(name), formatting.metric(name, value)


def _own_models_first(metrics: Metrics, of_mean: Rows) -> Rows:
    if not (own := formatting.own_models_score(metrics)):
        yield from of_mean
        return
    score = _label(own.removeprefix("local_"))
    yield "own models", f"{score} {formatting.metric(own, metrics[own])}, each on its device's rows"
    yield "mean model", "which no device holds:"
    yield from ((f"  {label}", text) for label, text in of_mean if label != _label(own))


def presence_facts(summary: dict[str, Any], roster: Sequence[str]) -> Rows:
    if not summary.get("views"):
        return
    periods = absences(summary)
    count = len(summary["members"])
    views = formatting.counted(len(summary["views"]), "change")
    yield "members", f"{count:,} of {len(roster):,} at the end, after {views} of view"
    if len(periods) > MOST_ABSENT:
        away = sum(last - first + 1 for own in periods.values() for first, last in own)
        share = away / (len({*roster, *periods}) * max(summary["rounds"], 1))
        yield "  absent", f"{len(periods):,} nodes at some time; {share:.0%} in a mean round"
    else:
        for name, own in periods.items():
            yield f"  {name}", f"absent in rounds {some(f'{a:,} to {b:,}' for a, b in own)}"


def absences(summary: dict[str, Any]) -> dict[str, list[tuple[int, int]]]:
    """By node, the first and last round of each."""
    periods: dict[str, list[tuple[int, int]]] = {}
    for view in summary.get("views", ()):
        for name in view.get("left", ()):
            periods.setdefault(name, []).append((view["from"], summary["rounds"]))
        for name in view.get("joined", ()):
            own = periods.setdefault(name, [(1, 0)])  # it was added to the roster
            own[-1] = own[-1][0], view["from"] - 1
    return {
        name: kept for name, own in periods.items() if (kept := [p for p in own if p[0] <= p[1]])
    }


def _beside_trivial(name: str, metrics: Metrics) -> str:
    trivial = metrics.get(name.replace("_", "_trivial_", 1))
    is_shown = trivial is not None and (
        name.startswith(UNFITTED_SPLITS) or str(leading_score(metrics)).startswith("val")
    )
    beside = f" (trivial: {formatting.metric(name, trivial or 0)})" if is_shown else ""
    return formatting.with_error(name, metrics) + beside


def _is_another_score(name: str, has_classes: bool) -> bool:
    """Of the agents' own models, of the suspects, or the user's own."""
    split, _, score = name.partition("_")
    if split in ROLES:
        return (
            score.removeprefix("trivial_").removesuffix("_se")
            not in _STANDARD + _BY_CLASS * has_classes
        )
    return name.startswith(("local_test_", "own_test_", "suspect_"))


def _losses(first: Metrics, kept: Metrics) -> Rows:
    for name in ("holdout_loss", "val_loss", "train_loss"):
        if name in kept:
            start = f" (from {formatting.metric(name, first[name])})" if name in first else ""
            yield _label(name), formatting.with_error(name, kept) + start


def _source_weights(summary: dict[str, Any]) -> Rows:
    if weights := summary.get("source_weights"):
        lowest_first = sorted(weights.items(), key=lambda item: item[1])
        yield "source weights", some((f"{n} {w:.2f}" for n, w in lowest_first), MOST_SOURCES)


def _decisions(summary: dict[str, Any]) -> Rows:
    if "reason" in summary:
        yield "because", summary["reason"]
    if "best_round" in summary:
        is_last = summary["best_round"] == summary["rounds"]
        why = "the last" if is_last else "since the last was worse"
        yield "model kept", f"of round {summary['best_round']:,}, {why}"


def _costs(last: Metrics, agents: int) -> Rows:
    yield "disagreement", f"{last['disagreement']:.3g}"
    if last["compute_seconds"] or last["wait_seconds"]:
        compute, wait = (
            formatting.duration(last[f"{part}_seconds"]) for part in ("compute", "wait")
        )
        sent = formatting.size(last["bytes_sent"] / agents)
        yield "per agent", f"{compute} computing, {wait} waiting, {sent} sent"


def _bottlenecks(summary: dict[str, Any]) -> Rows:
    if took := summary.get("agreement_seconds"):
        count = formatting.counted(summary["agreements"], "agreement")
        yield "agreeing", f"{formatting.duration(took)} in {count}"
    if summary.get("simulated_seconds"):
        yield "simulated time", formatting.duration(summary["simulated_seconds"])
    if link := summary.get("slowest_link"):
        took = f"{formatting.duration(link['seconds'])} a message, mostly {link['limit']}"
        yield "slowest link", f"{link['from']} to {link['to']}: {took}"
    if (device := summary.get("slowest_device")) and device["seconds"]:
        yield "slowest device", f"{device['node']}: {formatting.duration(device['seconds'])} a step"


def _label(name: str) -> str:
    return name.replace("_", " ")
