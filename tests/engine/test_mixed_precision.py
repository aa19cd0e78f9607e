"""Under `mixed_precision`, networks compute in bf16, and all that is trained stays in float32."""

from typing import ClassVar

import pytest
import torch

from dsbo import InputError, Problem, Variable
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


class Recording(Problem):
    """This notes the type of a product, in the augmentation and in a loss."""

    types: ClassVar[set] = set()

    def init(self, data):
        return {"unused": torch.zeros(1)}, {"w": torch.zeros(8, 1)}

    def augment_training_batch(self, batch, random):
        self.types.add(("augmentation", (batch[0] @ batch[0].T).dtype))
        return batch

    def upper(self, x, y, batch):
        scores = batch[0] @ y["w"]
        self.types.add(("loss", scores.dtype))
        return (scores[:, 0] - batch[1]).square().mean()

    lower = upper


def test_losses_run_under_autocast_and_augmentation_does_not(run):
    run(small(problem={"name": Recording}, algorithm=LOCAL) | MIXED)
    assert Recording.types == {("augmentation", torch.float32), ("loss", torch.bfloat16)}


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


@pytest.mark.parametrize(
    "other", [{"dtype": "float64"}, {"privacy": {"epsilon": 4}}, {"true_hypergradient": True}]
)
def test_what_needs_exact_arithmetic_is_refused(run, other):
    with pytest.raises(InputError, match="mixed_precision: it does not work with"):
        run(small(algorithm=LOCAL, dtype="float32") | MIXED | other)
