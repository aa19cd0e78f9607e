"""These functions find where a run has diverged, and advise what to change."""

from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from typing import Any

import torch

from dsbo_node.algorithms.base import Algorithm
from dsbo_node.common.errors import DivergenceError
from dsbo_node.common.tensor_checks import is_finite
from dsbo_node.data.agent_data import Agent
from dsbo_node.engine.state.progress import Progress

ADVICE_AT_START = "so early, the cause is usually a NaN in the data or in the problem's losses"


def find_tensors(state: Any, searches_parts: bool) -> Iterator[torch.Tensor]:
    """Yield the tensors of an algorithm's state, and if asked those of the dataclasses in it."""
    for value in vars(state).values():
        if torch.is_tensor(value):
            yield value
        elif searches_parts and is_dataclass(value):
            yield from find_tensors(value, searches_parts)


def explain_divergence(
    algorithm: Algorithm[Any], state: Any, agents: Sequence[Agent], progress: Progress
) -> DivergenceError:
    """Return an error that names the first variable and agent with a value that is not finite."""
    advice = advise_on_divergence(algorithm, state, progress)
    for name, value in algorithm.variables(state).items():
        for agent, row in zip(agents, torch.atleast_1d(value), strict=False):
            if not is_finite(row):
                return DivergenceError.of(name, progress.round, advice, agent.name)
    return DivergenceError.of("a gradient", progress.round, advice)


def advise_on_divergence(algorithm: Algorithm[Any], state: Any, progress: Progress) -> str:
    """Return the likely fix, which depends on how early the run has diverged."""
    if not progress.round and not progress.evaluations:
        return ADVICE_AT_START
    advice = f"lower {algorithm.culprit(state)}"
    if progress.round <= 1:
        return f"{advice}; if the steps are small already, the problem's gradients have a NaN"
    return advice
