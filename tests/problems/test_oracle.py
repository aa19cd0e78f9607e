import pytest
import torch
from torch.nn.functional import cross_entropy, softplus

from dsbo import Agent, Data, Problem
from dsbo_node.data.minimum_row_counts import NO_MINIMUM
from dsbo_node.engine.data_release.non_private import NonPrivateSetupRelease
from dsbo_node.engine.start.local_setup import build_local_setup
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.engine.start.oracles import build_exact_oracle
from dsbo_node.planning.plan import Plan
from dsbo_node.problems.builtin.data_cleaning import DataCleaning
from dsbo_node.problems.builtin.l2_tuning import L2Tuning
from tests.support.builders import network, small
from tests.support.outputs import log_of


def rows(count, classes):
    targets = torch.randint(classes, (count,)) if classes else torch.randn(count)
    return torch.randn(count, 5), targets


def by_autograd(kind):
    return type("Plain", (kind,), {"upper_gradients": Problem.upper_gradients})


@pytest.mark.parametrize("batch_size", [4, "full"])
@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize(
    ("kind", "params"),
    [
        (L2Tuning, {}),
        (L2Tuning, {"intercept": True, "pooling": 0.3}),
        (DataCleaning, {}),
        (DataCleaning, {"tune_l2": True, "intercept": True}),
    ],
)
def test_closed_forms_equal_autograd(kind, params, classes, batch_size):
    run = Plan.read(small(dtype="float64"), {"algorithm.batch_size": batch_size}).run
    with process_settings(run):
        torch.manual_seed(0)
        names = tuple("abc"[:classes]) or None
        data = [
            Data(rows(n, classes), rows(6, classes), rows(1, classes), names) for n in (7, 7, 9)
        ]
        agents, found = [Agent(index, 3, "") for index in range(3)], []
        for problem in (kind(**params), by_autograd(kind)(**params)):
            setup = build_local_setup(
                run=run,
                problem=problem,
                agents=agents,
                data=data,
                release=NonPrivateSetupRelease(),
                min_rows=NO_MINIMUM,
                warn=pytest.fail,
            )
            oracle = build_exact_oracle(setup, priors=None)
            assert (oracle._closed_form is None) == bool(found)
            torch.manual_seed(1)
            x, theta = torch.randn(3, setup.x.size), torch.randn(3, 2, setup.y.size)
            batch = oracle.draw()
            terms = oracle.implicit_terms(x, theta[:, 0], theta[:, 1], batch)
            found.append((*oracle.penalty_gradients(x, theta, 7.0, batch), *terms))
        torch.testing.assert_close(*found, rtol=0, atol=1e-12)


@pytest.mark.parametrize("classes", [2, 3])
def test_l2_tuning_is_the_papers_loss(classes):
    problem, (features, labels) = L2Tuning(), rows(9, classes)
    _, y = problem.init(
        Data((features, labels), (features, labels), classes=tuple("abc"[:classes]))
    )
    log_l2, w = torch.randn(5), torch.randn_like(y["weight"])
    if classes == 2:
        loss, factor = softplus(-(2 * labels - 1) * (features @ w[0])).mean(), 1 / 2
    else:
        loss, factor = cross_entropy(features @ w.T, labels), 1 / (3 * 5)
    arguments = {"log_l2": log_l2}, {"weight": w}, (features, labels)
    torch.testing.assert_close(problem.upper(*arguments), loss)
    torch.testing.assert_close(
        problem.lower(*arguments), loss + factor * (log_l2.exp() * w * w).sum()
    )


def test_a_node_takes_gradients_without_importing_sympy(run, monkeypatch):
    """It would cost each node over a second, and memory that it shares with no other."""
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")  # into each node's log
    imports = log_of(run(network(), "local").path, "node-0")
    assert "| dsbo\n" in imports and "sympy" not in imports
