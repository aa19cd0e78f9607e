"""`label-correction` does not report its model's own errors as wrong labels."""

import numpy as np
import pytest
import torch

from dsbo_node.problems.builtin.model_misfit import (
    TrustedErrors,
    bound_log_odds,
    count_confident_mistakes,
    count_large_errors,
    estimate_misfit_rate,
)
from dsbo_node.summaries.trusted_rows import TrustedRowErrors
from tests.support.tables import suspects_of, two_sites

ROWS = 600


def find_accused(result):
    rows = suspects_of(result)
    return [number for number, row in rows.items() if float(row["probability_wrong"]) > 0.9]


def make_costs_with_an_interaction(random):
    """A linear model misses the costs of every smoker by far."""
    age, smokes, is_obese = random.normal(size=ROWS), *(random.random((2, ROWS)) < [[0.2], [0.5]])
    costs = 3 * age + smokes * (13 + 20 * is_obese) + 0.7 * random.normal(size=ROWS)
    return np.column_stack([age, smokes, is_obese]), costs


def test_a_subgroup_that_the_model_misfits_is_not_accused(run):
    x, costs = make_costs_with_an_interaction(np.random.default_rng(0))
    result = run(two_sites(x, costs, "label-correction", trusted=np.arange(ROWS) % 10 == 0))
    assert len(find_accused(result)) <= 0.02 * ROWS


def test_wrong_numbers_are_still_found_beside_such_a_subgroup(run):
    x, costs = make_costs_with_an_interaction(np.random.default_rng(1))
    trusted, is_wrong = np.arange(ROWS) % 4 == 0, np.arange(ROWS) % 10 == 1
    result = run(two_sites(x, costs + 70 * is_wrong, "label-correction", trusted=trusted))
    accused = find_accused(result)
    assert is_wrong[accused].mean() > 0.9 and len(accused) > 0.8 * is_wrong.sum()


def test_a_few_easy_trusted_rows_do_not_make_it_sure_of_mistakes(run):
    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, 2))
    labels = (2 * x[:, 0] + random.logistic(size=ROWS) > 0).astype(int)
    is_easy = (abs(x[:, 0]) > 0.3) & ((x[:, 0] > 0) == labels)
    trusted = is_easy & (np.arange(ROWS) % 12 == 0)
    result = run(two_sites(x, labels, "label-correction", 100, trusted=trusted))
    assert len(find_accused(result)) <= 0.02 * ROWS


@pytest.mark.parametrize(("trusted_misses", "is_accused"), [(0, True), (20, False)])
def test_large_errors_count_as_wrong_only_if_trusted_rows_lack_them(trusted_misses, is_accused):
    generator = torch.Generator().manual_seed(0)
    unchecked, trusted = (0.1 * torch.randn(rows, generator=generator) for rows in (1000, 200))
    unchecked[:100] += 2
    trusted[:trusted_misses] += 2
    counts = count_large_errors(trusted)
    bounds = bound_log_odds(unchecked, TrustedErrors(counts, counts, loss=0.0)).sigmoid()
    assert ((bounds[:100] > 0.9) == is_accused).all()
    assert bounds[100:].max() < 0.9


def test_small_errors_are_not_cleared_at_a_site_whose_labels_are_mostly_wrong():
    generator = torch.Generator().manual_seed(0)
    unchecked, trusted = (scale * torch.randn(2000, generator=generator) for scale in (2, 0.2))
    counts = count_large_errors(trusted)
    assert bound_log_odds(unchecked, TrustedErrors(counts, counts, loss=0.0)).sigmoid().min() > 0.1


def test_a_site_that_the_model_fits_worse_goes_by_its_own_trusted_rows():
    logits = torch.tensor([[0.0, 9.0]]).expand(50, 2)
    fitted = count_confident_mistakes(logits, torch.ones(50).long())
    misfitted = count_confident_mistakes(logits, (torch.arange(50) >= 15).long())
    pooled = TrustedRowErrors(confident_rows=1000, confident_mistakes=15)
    assert estimate_misfit_rate(TrustedErrors(fitted, pooled, loss=0.0)) < 0.02
    assert estimate_misfit_rate(TrustedErrors(misfitted, pooled, loss=0.0)) > 0.2
