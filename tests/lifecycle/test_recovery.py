"""Whom a refusal names."""

import pytest

from dsbo_node.lifecycle.recovery import Inventory, Resumption, plan_recovery


def holding(name, *rounds, **facts):
    return Inventory(
        name, dict.fromkeys(rounds, 1), **{"committed": max(rounds, default=0)} | facts
    )


@pytest.mark.parametrize(
    "inventories",
    [
        [holding("a", 50, 100), holding("wrong"), holding("c", 50, 100)],
        [holding("a", 0, 5000), holding("wrong", 0), holding("c", 0, 5000)],
        [holding("a", 0, 100), holding("wrong", 0, 300), holding("c", 0, 100)],
        [holding("a", 50, 100, has_run=True), holding("wrong", 250, 300)],
        [holding("a", 250, 300), holding("wrong", 50, 100)],
    ],
    ids=["empty", "an aborted try", "a longer run", "beside a live node", "an old copy"],
)
def test_the_node_with_the_wrong_folder_is_named(inventories):
    assert plan_recovery(inventories).culprits == ("wrong",)


def test_a_crash_in_the_first_checkpoint_starts_again_in_either_format():
    assert plan_recovery([holding("a", 0, 50, committed=0), holding("b", 0)]) == Resumption(0, 0, 0)
    released = [holding("a", 50, committed=0, is_format_1=True), holding("b")]
    assert plan_recovery(released) == Resumption(0, 50, 0)
