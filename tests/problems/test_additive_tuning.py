import pytest
import torch

from dsbo import Problem
from dsbo_node.engine.data_release.non_private import NonPrivateReleasePolicy
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.engine.start.oracles import build_exact_oracle
from dsbo_node.planning.plan import Plan
from dsbo_node.problems.builtin.additive_tuning import AdditiveTuning
from dsbo_node.problems.oracles.closed_form import has_closed_form
from launcher.sim.dry_run import set_up_all_agents
from launcher.terminal.console import ignore_warning
from tests.support.curved_tables import curved_sites, write_site


@pytest.mark.parametrize(
    ("classes", "params"),
    [
        (0, {}),
        (2, {"class_weights": "balanced"}),
        (3, {"model": "additive", "site_effects": False}),
        (3, {"model": "linear"}),
    ],
)
def test_closed_forms_equal_autograd(monkeypatch, classes, params):
    settings = curved_sites(classes=classes, **params) | {"dtype": "float64"}
    write_site("b", 300, seed=1, classes=classes)
    plan = Plan.read(settings)
    with process_settings(plan.run):
        setup = set_up_all_agents(plan, NonPrivateReleasePolicy(), ignore_warning)
        x = setup.start.x + torch.rand_like(setup.start.x) * 3
        theta = torch.randn(2, 2, setup.y.size) / 5

        def differentiate():
            oracle = build_exact_oracle(setup, priors=None)
            return oracle.penalty_gradients(x, theta, 7.0, oracle.draw())

        assert has_closed_form(setup.problem)
        closed = differentiate()
        monkeypatch.setattr(AdditiveTuning, "upper_gradients", Problem.upper_gradients)
        assert not has_closed_form(setup.problem)
        torch.testing.assert_close(closed, differentiate(), rtol=1e-9, atol=1e-10)
        assert closed[0].any() and closed[1].any()
