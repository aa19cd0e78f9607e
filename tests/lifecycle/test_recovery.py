"""Whom a refusal names."""

import pytest

from dsbo_node.lifecycle.recovery import Resumption, plan_recovery
from dsbo_node.summaries.inventory import FolderInventory


def holding(name, *rounds, **facts):
    return FolderInventory(
        name, dict.fromkeys(rounds, 1), **{"committed_round": max(rounds, default=0)} | facts
    )


@pytest.mark.parametrize(
    "inventories",
    [
        [holding("a", 50, 100), holding("wrong"), holding("c", 50, 100)],
        [holding("a", 0, 5000), holding("wrong", 0), holding("c", 0, 5000)],
        [holding("a", 0, 100), holding("wrong", 0, 300), holding("c", 0, 100)],
        [holding("a", 50, 100, has_taken_part=True), holding("wrong", 250, 300)],
        [holding("a", 250, 300), holding("wrong", 50, 100)],
    ],
    ids=["empty", "an aborted try", "a longer run", "beside a live node", "an old copy"],
)
def test_the_node_with_the_wrong_folder_is_named(inventories):
    assert plan_recovery(inventories).refused_nodes == ("wrong",)


def test_a_crash_in_the_first_checkpoint_starts_again():
    assert plan_recovery([holding("a", 0, 50, committed_round=0), holding("b", 0)]) == Resumption(
        0, 0, 0
    )
