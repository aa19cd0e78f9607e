"""Under `mixed_precision`, networks compute in bf16, and all that is trained stays in float32."""

import pytest
import torch

from dsbo import InputError, Variable
from dsbo_node.problems.variable_layout import VariableLayout
from tests.support.builders import network, small
from tests.support.outputs import result_bytes

MIXED = {"mixed_precision": "bf16"}
MLP = {"name": "l2-tuning", "params": {"model": "mlp", "widths": [16]}}
LOCAL = {"name": "dsgda-local", "rounds": 6, "batch_size": 32}


@pytest.mark.parametrize("settings", [small(problem=MLP), network()], ids=["built-in", "own"])
def test_a_network_learns_nearly_the_same(run, settings):
    settings = settings | {"algorithm": LOCAL, "dtype": "float32"}
    full, mixed = run(settings), run(settings | MIXED)
    assert result_bytes(mixed.path) != result_bytes(full.path)
    assert mixed.metrics[-1]["val_loss"] == pytest.approx(full.metrics[-1]["val_loss"], abs=0.02)
    assert torch.bfloat16 not in {values.dtype for values in mixed.model.values()}


def test_only_the_frozen_matrices_of_a_pretrained_module_are_kept_in_bf16():
    def build():
        module = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
        module[0].requires_grad_(False)
        return module

    variables = {"base": Variable(build(), pretrained=True), "own": build()}
    VariableLayout("y", variables, 0, "cpu", torch.bfloat16)
    base, own = variables["base"].value, variables["own"]
    assert [each.dtype == torch.bfloat16 for each in base.parameters()] == [True] + [False] * 3
    assert {each.dtype for each in own.parameters()} == {torch.float32}


@pytest.mark.parametrize("other", [{"dtype": "float64"}, {"privacy": {"epsilon": 4}}])
def test_what_needs_exact_arithmetic_is_refused(run, other):
    with pytest.raises(InputError, match="mixed_precision: it does not work with"):
        run(small(algorithm=LOCAL, dtype="float32") | MIXED | other)
