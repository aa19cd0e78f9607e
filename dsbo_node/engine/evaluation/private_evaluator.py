"""Evaluation under `privacy`, from sums to which each row adds a bounded amount."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import one_hot

from dsbo_node.data.partition import Split
from dsbo_node.data.rows import Rows
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.comm.weights import MixingMatrix
from dsbo_node.engine.evaluation import scores
from dsbo_node.engine.evaluation.evaluator import Evaluation, Evaluator
from dsbo_node.engine.evaluation.scores import Scores, Sums
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.privacy.accounting import Use
from dsbo_node.privacy.disclosures import Disclosure, disclosing
from dsbo_node.problems.oracle import scalar
from dsbo_node.problems.problem import Named, defines
from dsbo_node.problems.row_gradients import for_each_row
from dsbo_node.problems.supervised import Supervised

SPLITS: tuple[Split, ...] = ("val", "holdout", "test")
LARGEST_LOSS, LARGEST_TARGET = 5.0, 4.0  # what a row counts for at most
BINS, WIDEST_MARGIN = 24, 6.0  # for an AUC
ROUGHEST_AUC = 0.02  # with more noise it is left out
ROUNDING_VARIANCE = 1 / 12  # since the noised sums are sent as whole numbers


class PrivateEvaluator(Evaluator):
    """`occasion` gives the round, and whether it is the last, whose scores get less noise.

    A site whose budget for scores is spent adds none. A real node records no time spent
    computing or waiting, since that tells how many rows its secret samples had.
    """

    def __init__(
        self,
        setup: Setup,
        matrix: MixingMatrix,
        transport: Transport,
        occasion: Callable[[], tuple[int, bool]],
    ) -> None:
        super().__init__(setup, matrix, transport)
        self._occasion = occasion

    def evaluate(
        self,
        own: Point,
        hypergradient: Tensor | None,
        counters: Sums,
        seconds: float,
        earlier_losses: Tensor | None,
    ) -> Evaluation:
        mean, squares = self._mean_and_spreads(own, hypergradient)
        exact = [self._tallies(mean, split) for split in SPLITS]
        noised = (
            self._noised(held, mean, dict(zip(SPLITS, tallies, strict=True)))
            for held, tallies in enumerate(zip(*exact, strict=True))
        )
        public = squares | {"bytes_sent": counters["bytes_sent"]}
        with disclosing(Disclosure.SCORES):
            totals = self._transport.merge(reduce(scores.add, noised, public), scores.add)
        if not self._transport.meter.state.is_simulated:
            counters = {name: [0.0, 1.0] for name in counters}
        metrics = scores.finish(counters | {name: totals[name] for name in public})
        metrics |= {name: math.sqrt(max(metrics[name], 0)) for name in squares if name in metrics}
        for split in SPLITS:
            of_split = {
                k.partition(":")[2]: v for k, v in totals.items() if k.startswith(f"{split}:")
            }
            metrics |= {f"{split}_{name}": value for name, value in _finish(of_split).items()}
        return Evaluation(metrics | {"seconds": seconds}, mean, own.y.new_zeros(0), (0.0, math.inf))

    def _tallies(self, point: Point, split: Split) -> list[Sums]:
        """By agent. To each kind but "rows", a row adds a vector of at most unit length."""
        setup, form = self._setup, self._setup.call.form
        problem = setup.problem

        def measure(x: Any, y: Any, rows: Rows) -> Named:
            def of_row(row: Rows) -> Named:
                found = {"targets": row[-1].flatten()}
                if defines(problem, "predict"):
                    found["scores"] = problem.predict(x, y, form.features(row)).flatten()
                if split != "test":
                    upper = problem.row_losses if isinstance(problem, Supervised) else problem.upper
                    found["loss"] = scalar(upper(x, y, form.batch(row)), "upper")
                return found

            return for_each_row(of_row, rows)

        found: list[Sums] = [{} for _ in setup.agents]
        for block, results in self._scorer.apply(measure, point, split):
            for offset, held in enumerate(range(block.agents.start, block.agents.stop)):
                own = {
                    name: values[offset].double().nan_to_num() for name, values in results.items()
                }
                bounded = _bounded(own, setup.description["classifies"])
                sums = {
                    kind: values.sum(0).reshape(-1).tolist() for kind, values in bounded.items()
                }
                found[held] = scores.add(found[held], sums | {"rows": [block.rows.shape[1]]})
        return found

    def _noised(self, held: int, point: Point, exact: dict[Split, Sums]) -> Sums:
        curator, (done, is_last) = self._setup.curators[held], self._occasion()
        query = [each[held].numpy(force=True) for each in (point.x, point.y)]
        query += [np.array(own[kind]) for own in exact.values() for kind in sorted(own)]
        for use in [Use.LAST_SCORES] * is_last + [Use.SCORES]:
            if secret := curator.ask(use, done, *query):
                break
        else:
            return {}
        sent: Sums = {}
        for split, own in exact.items():
            if kinds := sorted(own.keys() - {"rows"}):
                multiplier = curator.schedule["val" if split == "val" else "test"][use].noise
                sensitivity = math.sqrt(len(kinds))
                for kind in kinds:
                    noised = secret.noised(np.array(own[kind]), sensitivity, multiplier)
                    sent[f"{split}:{kind}"] = np.rint(noised).astype(np.int64).tolist()
                variance = (sensitivity * multiplier) ** 2 + ROUNDING_VARIANCE
                sent |= {f"{split}:rows": own["rows"], f"{split}:variance": [variance]}
        return sent


def _bounded(rows: Named, classifies: bool) -> Named:
    found = {"loss": _centred(rows["loss"], LARGEST_LOSS)} if "loss" in rows else {}
    if "scores" not in rows or rows["targets"].shape[1] != 1:
        return found
    outputs, targets = rows["scores"], rows["targets"][:, 0]
    if not classifies:
        return found | {
            "error": _centred((outputs[:, 0] - targets).square(), LARGEST_TARGET**2),
            "target": (targets / LARGEST_TARGET).clamp(-1, 1),
            "square": _centred(targets.square(), LARGEST_TARGET**2),
        }
    classes = max(outputs.shape[1], 2)
    labels = targets.clamp(0, classes - 1).long()
    is_right = scores.guesses(outputs) == labels
    found["right"] = 2.0 * is_right - 1
    found["classes"] = one_hot(labels + classes * ~is_right, 2 * classes).double()
    if classes == 2:
        margins = scores.margins(outputs)
        bins = ((margins / WIDEST_MARGIN + 1) * BINS / 2).clamp(0, BINS - 1).long()
        found["ranking"] = one_hot(bins + BINS * labels, 2 * BINS).double()
    return found


def _centred(values: Tensor, largest: float) -> Tensor:
    """From 0 to `largest` onto −1 to 1, which halves the noise that it needs."""
    return 2 * (values / largest).clamp(0, 1) - 1


def _finish(sums: Sums) -> Scores:
    """One split's metrics. Their standard errors include the noise, and NaN is what it swamps."""
    if not sums:
        return {}
    (rows,), deviation = sums["rows"], math.sqrt(sums["variance"][0])

    def share(kind: str) -> float:
        return min(max((sums[kind][0] / rows + 1) / 2, 0.0), 1.0)

    found, error = {"rows": rows}, deviation / rows / 2
    if "loss" in sums:
        found["loss"] = LARGEST_LOSS * share("loss")
        # The rows' spread is not sent. A loss is usually about as spread out as it is large.
        found["loss_se"] = math.hypot(found["loss"] / math.sqrt(rows), LARGEST_LOSS * error)
    if "error" in sums:
        found["r2"] = math.nan
    if "error" in sums and (spread := share("square") - (sums["target"][0] / rows) ** 2) > 0:
        ratio = share("error") / spread
        by_chance = 2 * ratio / math.sqrt(rows)  # for normal errors and targets
        found |= {
            "r2": 1 - ratio,
            "r2_se": math.hypot(by_chance, error * math.hypot(1, ratio) / spread),
        }
    if "right" in sums:
        hits, misses = np.maximum(sums["classes"], 0.5).reshape(2, -1)
        by_class = scores.finish({":classes": [*hits, *(hits + misses)]})
        found |= {name.removeprefix("_"): value for name, value in by_class.items()}
        on_recalls = deviation * float(np.linalg.norm(1 / (hits + misses))) / len(hits)
        found["balanced_accuracy_se"] = math.hypot(found["balanced_accuracy_se"], on_recalls)
        found |= {
            "accuracy": share("right"),
            "accuracy_se": math.hypot(found["accuracy_se"], error),
        }
    if "ranking" in sums:
        found["auc"] = math.nan
        rarer = min(np.reshape(sums["ranking"], (2, BINS)).sum(1))
        # A bin's noise moves the AUC by its count over the class's, times at most about a half.
        if deviation * math.sqrt(BINS) / 2 < ROUGHEST_AUC * rarer:
            found["auc"] = min(max(scores.finish({":auc": sums["ranking"]})["_auc"], 0.0), 1.0)
    return found
