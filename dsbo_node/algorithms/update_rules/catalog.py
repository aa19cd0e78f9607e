"""This module chooses an update rule for each variable of y."""

from itertools import groupby
from typing import Any

from dsbo_node.algorithms.base import Context
from dsbo_node.algorithms.parts.parameter_groups import ParameterGroup
from dsbo_node.algorithms.update_rules.adafactor import AdafactorRule
from dsbo_node.algorithms.update_rules.base import UpdateRule
from dsbo_node.algorithms.update_rules.muon import MuonRule
from dsbo_node.algorithms.update_rules.nesterov import FixedStepNesterovRule, NesterovRule
from dsbo_node.problems.models.blended_network import BlendedVariable
from dsbo_node.problems.variable_layout import LayoutEntry, VariableLayout


def is_in_network(layout: VariableLayout, entry: LayoutEntry) -> bool:
    """Return whether an entry of y counts as a part of a network that x is tuned for.

    Where y stacks weight matrices, all of its variables do, except those declared `convex`.
    """
    is_tuned = not isinstance(entry.variable, BlendedVariable)
    return layout.has_hidden_layer and is_tuned and not entry.variable.convex


def choose_update_rules(
    context: Context, step_size: float | None, connectivity: float
) -> list[UpdateRule[Any]]:
    """Return rules whose blocks cover y. Neighbouring variables of one kind share a block.

    Args:
        step_size: The run file's `eta_z`, or None for automatic steps.
        connectivity: The factor by which a graph that mixes badly shortens automatic steps.
    """
    layout = context.y_layout
    if context.preset_steps:  # The other rules measure the problem.
        block = ParameterGroup.from_layout(layout)
        return [
            FixedStepNesterovRule(context, block, step_size, connectivity, context.preset_steps)
        ]

    rules: list[UpdateRule[Any]] = []
    start = 0
    for kind, entries in groupby(layout.entries, lambda entry: _choose_rule(layout, entry)):
        block = ParameterGroup.from_entries(list(entries), start)
        rules.append(kind(context, block, step_size, connectivity))
        start += block.size
    return rules


def _choose_rule(
    layout: VariableLayout, entry: LayoutEntry
) -> type[MuonRule | AdafactorRule | NesterovRule]:
    if isinstance(entry.variable, BlendedVariable):
        return MuonRule
    return AdafactorRule if is_in_network(layout, entry) else NesterovRule
