import pytest
import torch
from torch import nn
from torch.testing import assert_close

from dsbo import Data, Problem, Variable
from dsbo_node.algorithms.parts.power_iteration import draw_sample
from dsbo_node.algorithms.preset_step_parameters import PresetStepParameters
from dsbo_node.algorithms.update_rules.adafactor import AdafactorRule
from dsbo_node.algorithms.update_rules.base import LocalStep, RoundTensors
from dsbo_node.algorithms.update_rules.catalog import choose_update_rules
from dsbo_node.algorithms.update_rules.nesterov import FixedStepNesterovRule, NesterovRule
from tests.algorithms.quadratic import (
    QuadraticOracle,
    context_of,
    diagonal_oracle,
    layout_of,
    point_for,
)
from tests.support.builders import small
from tests.support.outputs import result_bytes

KNOWN = PresetStepParameters(curvature=15.0, longest_step=1.0, local_steps=7, alpha=10.0)


def network():
    return nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))


def rules_for(oracle, y=None, **changes):
    return choose_update_rules(context_of(oracle, y, **changes), step_size=None, connectivity=1.0)


def take_steps(rule, count):
    """Return θ, which starts at 1, after one round of steps at the full rate."""
    oracle = rule.context.oracle
    at = point_for(oracle)
    state, _ = rule.start(at)
    round_ = RoundTensors(at, torch.zeros_like(at.theta), at.theta[:, 1].clone(), count)
    update = rule.begin_round(state, round_)
    for done in range(count):
        step = LocalStep(draw_sample(oracle, at), done, 1.0, None)
        update.observe(step)
        update.apply(step)
    return at.theta


@pytest.mark.parametrize(
    ("convex", "known", "expected"),
    [
        (False, None, [(AdafactorRule, slice(0, 36))]),
        (True, None, [(NesterovRule, slice(0, 3)), (AdafactorRule, slice(3, 36))]),
        (True, KNOWN, [(FixedStepNesterovRule, slice(0, 36))]),
    ],
)
def test_each_variable_gets_its_own_rule(convex, known, expected):
    y = layout_of(w=Variable(torch.zeros(3), convex=convex), network=network())
    rules = rules_for(diagonal_oracle([1.0] * 36), y, preset_steps=known)
    assert [(type(rule), rule.block.span) for rule in rules] == expected


@pytest.mark.parametrize("known", [None, KNOWN])
def test_nesterovs_rules_take_the_steps_of_torchs_sgd(known):
    eigenvalues = torch.tensor([15.0, 0.2, 0.1])
    oracle = diagonal_oracle(eigenvalues.tolist())
    (rule,) = rules_for(oracle, preset_steps=known)
    weights = torch.ones(3)
    sgd = torch.optim.SGD([weights], lr=0.15 * 7.5 / 15, momentum=0.85, nesterov=True)
    for _ in range(6):
        weights.grad = eigenvalues * weights
        sgd.step()
    assert_close(take_steps(rule, 6)[0, 1], weights, rtol=0, atol=1e-3)
    if known:
        assert oracle.calls == 6


def test_agents_whose_gradients_differ_take_fewer_local_steps():
    def local_steps(hessians):
        oracle = QuadraticOracle(torch.diag_embed(hessians))
        return rules_for(oracle)[0].start(point_for(oracle))[1]

    assert local_steps(torch.ones(4, 4)) == 16
    assert local_steps(torch.eye(4)) == round(16 / 4**0.75)


@pytest.mark.parametrize("size", [1e-3, 1e3])
def test_a_networks_step_is_a_share_of_its_scale_whatever_the_gradients_size(size):
    y = layout_of(network=Variable(network(), scale=0.1, pretrained=True))
    (rule,) = rules_for(diagonal_oracle([size] * 33), y)
    moved = y.views(1 - take_steps(rule, 1)[0, 1])
    for name, share in (("network.0.weight", 1.0), ("network.0.bias", 0.1)):
        assert_close(
            moved[name], torch.full_like(moved[name], 0.14 * 0.1 * share), rtol=1e-3, atol=0
        )


class LineAndNetwork(Problem):
    """The target is a steep line in three features, plus the product of two others."""

    def load(self, agent):
        splits = torch.randn(2, 200, 5)
        slopes = torch.tensor([30.0, -20.0, 10.0])
        return Data(*((rows, rows[:, :3] @ slopes + rows[:, 3] * rows[:, 4]) for rows in splits))

    def init(self, data):
        line = Variable(torch.zeros(3), convex=True)
        return {"unused": torch.zeros(1)}, {"network": Variable(network(), scale=0.3), "line": line}

    def upper(self, x, y, batch):
        rows, targets = batch
        return (rows[:, :3] @ y["line"] + y["network"](rows[:, 3:])[:, 0] - targets).square().mean()

    lower = upper


def test_a_convex_variable_and_a_network_learn_together_through_an_absence_and_a_resume(run):
    nodes = {"a": {}, "b": {}, "c": {"away": {"from": 8, "to": 10}}}
    settings = small(nodes, problem={"name": LineAndNetwork}, data=None, checkpoint_every=20)
    settings["algorithm"] = {"name": "dsgda-local", "rounds": 24, "local_steps": 8}
    result = run(settings)
    assert_close(result.model["line"], torch.tensor([30.0, -20.0, 10.0]), rtol=0, atol=0.2)
    assert result.metrics[-1]["val_loss"] < 0.5  # The line alone leaves 1.
    assert {"eta_z", "eta_z_2", "curvature_2"} <= result.summary["steps"].keys()
    whole = result_bytes(result.path)
    (result.path / "private/checkpoint-24.safetensors").unlink()
    assert result_bytes(run(settings, out=result.path, resume=True).path) == whole
