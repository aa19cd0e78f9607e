import pytest
import torch
from torch.testing import assert_close

from dsbo import InputError, Variable
from dsbo_node.algorithms.parts import low_rank
from dsbo_node.algorithms.parts.input_damping import InputDamping
from dsbo_node.algorithms.parts.matrix_scaling import MatrixScaling, MatrixStatistics
from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.algorithms.parts.preconditioner import Preconditioner
from dsbo_node.algorithms.parts.whitening import Whitening
from dsbo_node.algorithms.preset_step_parameters import PresetStepParameters
from tests.algorithms.quadratic import (
    QuadraticOracle,
    as_matrix,
    context_of,
    layout_of,
    noise,
    point_for,
)
from tests.support.builders import ridge
from tests.support.user_code.ridge import Ridge


@pytest.mark.parametrize("rank", [0, 3, 6])
def test_a_sketch_gives_a_low_rank_matrixs_own_directions(rank):
    factor = noise(20, rank, seed=rank).double()
    matrix, test_matrix = factor @ factor.T, low_rank.make_test_matrix(20, 6, factor)
    directions, values = low_rank.find_top_directions(matrix @ test_matrix, test_matrix)
    assert_close(values, torch.linalg.eigvalsh(matrix)[-6:], rtol=0, atol=1e-6)
    assert_close(directions * values @ directions.T, matrix, rtol=0, atol=1e-6)


@pytest.mark.parametrize("agents", [1, 3])
def test_woodburys_damping_is_the_inverse(agents):
    factor, rows = noise(agents, 5, 2), noise(agents, 2, 4, 5, seed=1)
    expected = rows @ torch.linalg.inv(torch.eye(5) + factor @ factor.mT)[:, None]
    low_rank.invert_identity_plus(factor).apply(rows)
    assert_close(rows, expected)


def test_softening_bounds_each_entrys_stiffness():
    stiffness = torch.tensor([[0.0, 2.0, 1e6]])
    softened = as_matrix(Preconditioner(stiffness, reach=0.5), 3) * stiffness
    assert_close(softened, torch.diag(torch.tensor([0.0, 1.0, 2.0])))


def test_a_stiffness_of_something_that_is_not_in_y_is_refused(run):
    class Misnamed(Ridge):
        def stiffness(self, x):
            return {"wieghts": x["log_l2"].exp()}

    with pytest.raises(InputError, match="`stiffness` names 'wieghts', which is not in y"):
        run(ridge(name="dsgda-fast", rounds=1) | {"problem": {"name": Misnamed}})


def test_whitening_inverts_the_hessian_of_a_linear_model():
    features = noise(256, 1) + 0.3 * noise(256, 6, seed=1)
    penalties = torch.tensor([[0.0, 0.0, 0.1, 1.0, 10.0, 100.0]])
    hessian = 0.25 * features.T @ features / 256 + torch.diag(penalties[0])
    oracle = QuadraticOracle(hessian[None], features, stiffness={"w": penalties})
    whitening = Whitening(oracle, ParameterGroup.from_layout(layout_of(w=torch.zeros(6))))
    state = whitening.start([each[0] for each in whitening.measure()])
    found = as_matrix(whitening.make_preconditioner(state, torch.zeros(1, 1)), 6)
    ridge_term = 0.25 * state.floor
    expected = ridge_term * torch.linalg.inv(hessian + ridge_term * torch.eye(6))
    assert_close(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("variables", "span"),
    [
        ({"b": torch.zeros(3), "w": torch.zeros(3, 5)}, slice(3, 18)),
        ({"w": torch.zeros(3, 4)}, None),
        ({"w": torch.zeros(3, 5), "b": torch.zeros(2)}, None),
        ({"w": Variable(torch.zeros(3, 5), local=True)}, None),
        ({"w": torch.zeros(3, 5), "own": Variable(torch.zeros(3, 5), local=True)}, None),
    ],
)
def test_only_a_shared_weight_with_its_bias_is_a_linear_model(variables, span):
    assert ParameterGroup.from_layout(layout_of(**variables)).find_linear_weight(features=5) == span


def test_a_matrix_is_damped_along_its_dominant_input_direction_unless_scales_are_known():
    mean = torch.tensor([0.6, 0.0, 0.8])
    inputs = 100 * mean.outer(mean) + torch.eye(3)
    oracle = QuadraticOracle(torch.block_diag(inputs, inputs)[None])

    def preconditioner(**changes):
        damping = InputDamping(context_of(oracle, layout_of(w=torch.zeros(2, 3)), **changes))
        at = point_for(oracle)
        return as_matrix(damping.make_preconditioner(damping.start(at), at.x, curvature=1.0), 6)

    assert_close(preconditioner(preset_steps=PresetStepParameters(1, 1, 1, 1)), torch.eye(6))
    assert oracle.calls == 0
    of_a_row = torch.eye(3) - 7 / 8 * mean.outer(mean)
    assert_close(preconditioner(), torch.block_diag(of_a_row, of_a_row), rtol=0, atol=1e-4)


def test_matrix_scaling_is_adafactors_and_clamps_to_one():
    gradient = noise(1, 40, 6) * torch.logspace(-2, 1, 6)
    statistics = MatrixStatistics(torch.zeros(1, 6, 0), torch.zeros(1, 40), torch.zeros(1, 6))
    scaling = MatrixScaling(statistics, test_matrix=torch.zeros(6, 0))
    scaling.observe(gradient, statistics, weight=1.0, active=None)
    scaling.refresh_denominators()
    squares = gradient[0].square()
    estimate = squares.sum(1).outer(squares.sum(0)) / squares.sum()
    found = scaling.apply(gradient[:, None].clone(), slice(None))[0, 0]
    assert_close(found, (gradient[0] / estimate.sqrt()).clamp(-1, 1), rtol=0.02, atol=0)


def test_matrix_scaling_damps_a_strong_direction_to_the_weakest_that_it_knows():
    test_matrix = low_rank.make_test_matrix(3, 2, torch.zeros(0))
    sketch = torch.diag(torch.tensor([100.0, 1.0, 0.0])) @ test_matrix
    statistics = MatrixStatistics(sketch[None], torch.ones(1, 1), torch.ones(1, 3))
    found = MatrixScaling(statistics, test_matrix).apply(torch.ones(1, 1, 1, 3), slice(None))
    assert_close(found.flatten(), torch.tensor([0.01, 1.0, 1.0]), rtol=1e-3, atol=0)
