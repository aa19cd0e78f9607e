"""The deviance and the concordance that sites' sums give, against those of the pooled rows."""

import numpy as np
import pytest
import torch
from sklearn.metrics import d2_tweedie_score, mean_poisson_deviance

from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.tables.agreement.rate_estimation import count_durations, estimate_hazard
from dsbo_node.engine.evaluation.concordance import SurvivalHistogramBuilder
from dsbo_node.engine.evaluation.prediction_sums import sum_deviances
from tests.support.event_tables import AGE, DOSE, compute_concordance, draw_rows

COUNTS = EventRates("counts", mean_events=2.0, rates=(1.3,))


def as_tensors(rows):
    scores = AGE * (rows["age"] - 60) + DOSE * rows["dose"]
    return torch.tensor(scores.to_numpy())[:, None], torch.tensor(rows[["events", "time"]].values)


def score_counts(rows):
    scores, targets = as_tensors(rows)
    first, second = map(sum_deviances, scores.chunk(2), targets.chunk(2), [COUNTS] * 2)
    return first.join(second).metrics()


def score_survival(rows, min_rows=1):
    scores, targets = as_tensors(rows)
    rates = estimate_hazard(count_durations(*targets.T.numpy(), min_rows), "events")
    builder = SurvivalHistogramBuilder(rates, min_rows)
    builder.add(slice(0, 4), scores, targets)
    return builder.build().metrics()


def test_the_deviance_is_scikit_learns():
    rows = draw_rows("counts", 300, seed=0)
    rates, found = 1.3 * as_tensors(rows)[0][:, 0].exp().numpy(), score_counts(rows)
    counts, exposures = rows["events"], rows["time"]
    deviance = mean_poisson_deviance(counts, rates * exposures)
    explained = d2_tweedie_score(counts / exposures, rates, sample_weight=exposures, power=1)
    assert found["poisson_deviance"] == pytest.approx(deviance)
    assert found["deviance_explained"] == pytest.approx(explained)


@pytest.mark.parametrize("min_rows", [1, 10])
@pytest.mark.parametrize("days_in_unit", [1, 30, 200], ids=["days", "months", "many ties"])
def test_the_concordance_is_harrells(days_in_unit, min_rows):
    rows = draw_rows("survival", 800, seed=0)
    rows["time"] = np.ceil(rows["time"] / days_in_unit)
    pooled = compute_concordance(rows, as_tensors(rows)[0][:, 0].numpy())
    assert score_survival(rows, min_rows)["concordance"] == pytest.approx(pooled, abs=0.002)


@pytest.mark.parametrize(
    ("task", "name"),
    [("counts", "poisson_deviance"), ("counts", "deviance_explained"), ("survival", "concordance")],
)
def test_a_standard_error_is_the_spread_over_new_rows(task, name):
    score = score_counts if task == "counts" else score_survival
    found = [score(draw_rows(task, 400, seed)) for seed in range(100)]
    spread = np.std([each[name] for each in found])
    assert np.mean([each[f"{name}_se"] for each in found]) == pytest.approx(spread, rel=0.2)


def test_rows_without_events_have_no_share_explained_and_no_concordance():
    assert set(score_counts(draw_rows("counts", 20, 0).assign(events=0))) == {
        "poisson_deviance",
        "poisson_deviance_se",
    }
    builder = SurvivalHistogramBuilder(EventRates("survival", 0.5, rates=(0.01,)), min_rows=1)
    builder.add(slice(0, 1), *as_tensors(draw_rows("survival", 20, 0).assign(events=0)))
    assert builder.build().metrics() == {"events": 0}


def test_one_pair_in_the_wrong_order_is_no_proof_of_a_bad_model():
    builder = SurvivalHistogramBuilder(EventRates("survival", 0.5, rates=(0.01,)), min_rows=1)
    builder.add(slice(0, 1), torch.tensor([[0.0], [1.0]]), torch.tensor([[1, 0.2], [0, 0.9]]))
    found = builder.build().metrics()
    assert (found["concordance"], found["concordance_se"]) == (0, 0.5)


def test_no_bin_of_the_times_that_a_site_sends_has_only_a_few_rows():
    rows = draw_rows("survival", 95, seed=0)
    sent = count_durations(rows["events"].to_numpy(), rows["time"].to_numpy(), min_rows=10)
    assert sent.rows[sent.rows > 0].min() >= 10
    assert (sent.rows.sum(), sent.events.sum()) == (95, rows["events"].sum())
