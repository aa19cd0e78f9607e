"""What every method must do."""

import numpy as np
import pytest
import torch

import dsbo
from tests.support.answers import distance_to_solution, true_hypergradient
from tests.support.builders import (
    ROOT,
    awkward,
    quick_ridge,
    ridge,
    small,
)
from tests.support.outputs import (
    result_bytes,
)
from tests.support.user_code.ridge import Ridge

# Each method's settings at the lower step b. For the first-order ones, the bias is 1 / α.
METHODS = {
    "dsgda-gt": lambda b: {"eta_x": 20 * b, "eta_z": b, "alpha": 0.3 / b},
    "dsgda-fast": lambda b: {"alpha": 0.3 / b},
    "dsgda-local": lambda b: {"alpha": 0.3 / b},
    "d-soba": lambda b: {"eta_x": 20 * b, "eta_y": b},
    "ma-dsbo": lambda b: {"eta_x": 20 * b, "eta_y": b, "eta_z": 0.1},
    "dsbo-jhip": lambda b: {"eta_x": 20 * b, "eta_y": b, "eta_z": 0.1},
    "gbdsbo": lambda b: {"eta_x": 20 * b, "eta_y": b, "terms": 40, "curvature": 5},
}
SECOND_ORDER = list(METHODS)[3:]
TOLERANCES = {0.03: 0.2, 0.01: 0.08}  # on ‖x − x*‖, which starts at 4.2


def settings_of(name, rounds=20, **more):
    return {"name": name, "rounds": rounds, "batch_size": 8, **METHODS[name](0.003), **more}


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_reaches_the_exact_solution_ever_closer_as_steps_shrink(run, name):
    distances = []
    for b, tolerance in TOLERANCES.items():
        rounds = 1000 if name in ("dsgda-fast", "dsgda-local") else round(36 / b)
        result = run(quick_ridge(name=name, rounds=rounds, **METHODS[name](b)))
        distances.append(distance_to_solution(result))
        assert distances[-1] < tolerance
    assert distances[1] < distances[0] / 2


@pytest.mark.slow
@pytest.mark.parametrize("name", SECOND_ORDER)  # the first-order ones: test_automatic_steps.py
def test_real_nodes_equal_the_simulator(run, name):
    algorithm = (
        settings_of(name, eta_z=0.003)
        if name != "gbdsbo"
        else settings_of(name, terms=3, curvature=50)
    )
    real, simulated = (
        run(small(algorithm=algorithm, dtype="float64"), b) for b in ("local", "sim")
    )
    assert real.x["log_l2"].all()
    torch.testing.assert_close(
        (real.x, real.model), (simulated.x, simulated.model), rtol=0, atol=1e-10
    )


@pytest.mark.parametrize("name", METHODS)
def test_resuming_changes_nothing(run, capsys, name):
    settings = ridge(**settings_of(name, 26)) | {"checkpoint_every": 13, "report": False}
    first = run(settings)
    whole = result_bytes(first.path)
    for lost in ("private/checkpoint-26.safetensors", "result.safetensors"):
        (first.path / lost).unlink()
    dsbo.run(settings, backend="sim", out=first.path, resume=True)
    assert "Going on from round 13" in capsys.readouterr().out
    assert result_bytes(first.path) == whole


@pytest.mark.parametrize("name", METHODS)
def test_only_first_order_methods_run_without_a_second_derivative(run, name):
    settings = awkward(kind="FirstOrderOnly") | {"algorithm": settings_of(name)}
    if name in SECOND_ORDER:
        with pytest.raises(dsbo.InputError, match="no second derivative for `lower`; use dsgda"):
            run(settings)
    else:
        metrics = run(settings).metrics
        assert metrics[-1]["val_loss"] < metrics[0]["val_loss"]


@pytest.mark.parametrize("name", ["dsbo-jhip", "gbdsbo"])
def test_matrix_methods_refuse_by_name(run, name):
    for settings, message in [
        (awkward(size=20_000), rf"20,000 in y, {name} needs [\d.]+ GiB"),
        (small(problem={"name": "data-cleaning"}), f"{name} cannot keep local variables"),
        (small(compression="8-bit"), f"compression: {name} cannot"),
    ]:
        with pytest.raises(dsbo.InputError, match=message):
            run(settings | {"algorithm": settings_of(name)})


def test_the_true_hypergradient_is_the_papers_definition(run):
    settings = ridge(**settings_of("d-soba", 100)) | {"true_hypergradient": True}
    result = run(settings)
    expected = np.linalg.norm(true_hypergradient(result.x["log_l2"].numpy()))
    assert result.metrics[-1]["true_hypergradient_norm"] == pytest.approx(expected, rel=1e-7)
    with pytest.raises(dsbo.InputError, match="use --backend sim"):
        run(settings, "local")


@pytest.mark.slow
def test_a_users_algorithm_runs_on_nodes(run):
    file = ROOT / "docs/examples/algorithm/run.yaml"
    assert run(file, "local").metrics[-1]["test_accuracy"] > 0.9
    with pytest.raises(dsbo.InputError, match=r"algorithm.params.eta_zz: .*'eta_z'"):
        run(file, overrides={"algorithm.params.eta_zz": 1})


def test_classes_without_a_file_run_in_the_simulator(run):
    class Descent(dsbo.Algorithm):
        def start(self, x, y):
            return dsbo.State(x=x, y=y)

        def step(self, s, done):
            gradient = self.oracle.lower_gradient(s.x, s.y, self.oracle.draw())
            s.y = self.mixer.send("y", y=[s.y]).wait()[0] - gradient / (30 - done)

    settings = ridge(name=Descent, rounds=20) | {"problem": {"name": Ridge}}
    assert run(settings).metrics[-1]["train_loss"] < run(settings).metrics[0]["train_loss"]
    with pytest.raises(dsbo.InputError, match="nodes cannot import class Ridge"):
        run(settings, "local")
    with pytest.raises(dsbo.RunError, match=r"(?s)the algorithm's code raised.*30 - done"):
        run(
            settings,
            overrides={"algorithm.rounds": 40, "problem.name": Ridge}
            | {
                "algorithm.name": type(
                    "Broken", (Descent,), {"step": lambda self, s, done: 1 // (30 - done)}
                )
            },
        )
