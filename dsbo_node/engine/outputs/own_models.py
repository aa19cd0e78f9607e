"""How well each simulated device's own model does. A real site keeps its scores to itself."""

from collections.abc import Sequence

from dsbo_node.engine.evaluation.scorer import Scorer
from dsbo_node.engine.start.setup import Point, Setup


def own_accuracies(everyone: Setup, names: Sequence[str], point: Point | None) -> dict[str, float]:
    """On each one's own test rows. `point` has a row for each name, which may have left the run."""
    held = {agent.name for agent in everyone.agents}
    rows = [row for row, name in enumerate(names) if name in held]
    if not (point and rows and everyone.description["classifies"]):
        return {}
    setup = everyone.among([names[row] for row in rows])
    by_agent = Scorer(setup, for_sending=False).score_each_agent(
        Point(point.x[rows], point.y[rows]), "test"
    )
    found = (sums.metrics().get("accuracy") for sums in by_agent)
    return {a.name: own for a, own in zip(setup.agents, found, strict=True) if own is not None}
