"""This module runs an algorithm in step with its shadows, which each see only one agent's rows."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.base import Algorithm, Context
from dsbo_node.algorithms.catalog import Method
from dsbo_node.common.errors import join_limited
from launcher.checks.agent_isolation.agent_rows import AgentRowSelector, are_close
from launcher.checks.agent_isolation.call_recording import (
    CallHandler,
    CallInterceptor,
    CallRecorder,
    CallReplayer,
    ReplayMismatch,
)


class IsolationViolation(BaseException):
    """A shadow differs from the algorithm in `round`, which is 0 for the start.

    This is no `Exception`, so that it is not reported as an error in the user's code.
    """

    def __init__(self, round: int, what: str) -> None:
        when = f"in round {round:,}" if round else "at the start"
        super().__init__(f"{when}, other agents' rows decide {what}")
        self.round = round


@dataclass(frozen=True)
class ShadowSettings:
    """These are the settings of a `ShadowedAlgorithm`.

    Attributes:
        method: The algorithm under test.
        shadows: For each shadow, its own copy of that method, by the agent whose rows it sees. The
            shadow under None sees all rows.
    """

    method: Method
    shadows: dict[int | None, Method]
    device: torch.device


class ShadowedAlgorithm(Algorithm[Any]):
    """This acts as the algorithm under test, and raises `IsolationViolation` if a shadow differs.

    All instances take each step before any takes the next, so only one round is ever recorded.
    """

    def __init__(self, context: Context, settings: ShadowSettings) -> None:
        super().__init__(context, settings)
        self._shadows: list[tuple[_AlgorithmInstance, CallReplayer]] = []
        for agent, method in settings.shadows.items():
            selector = AgentRowSelector(agent, context.agents)
            replayer = CallReplayer(selector)
            self._shadows.append((_AlgorithmInstance(method, selector, replayer), replayer))
        recorder = CallRecorder([replayer for _, replayer in self._shadows], settings.device)
        all_rows = AgentRowSelector(None, context.agents)
        self._original = _AlgorithmInstance(settings.method, all_rows, recorder)

    def start(self, x: Tensor, y: Tensor) -> Any:
        self._apply_to_all(0, lambda instance: instance.start(self.context, x, y))
        return self._original.state

    def step(self, s: Any, done: int) -> None:
        self._apply_to_all(done + 1, lambda instance: instance.step(done))

    def _apply_to_all(self, round: int, action: Callable[["_AlgorithmInstance"], None]) -> None:
        """Apply the action to the algorithm and then to each shadow, and compare the outcomes."""
        random_state = _RandomStateSnapshot(self._list_generators())
        action(self._original)
        expected = self._original.compute_outputs()
        for shadow, replayer in self._shadows:
            random_state.restore()
            try:
                action(shadow)
                found = shadow.compute_outputs()
                replayer.require_all_replayed()
            except ReplayMismatch as mismatch:
                raise IsolationViolation(round, str(mismatch)) from None
            except Exception as error:
                what = f"whether it raises {type(error).__name__}"
                raise IsolationViolation(round, what) from None
            for name in expected:
                if not shadow.agrees(expected[name], found[name]):
                    raise IsolationViolation(round, name + self._hint_at_state(shadow))

    def _hint_at_state(self, shadow: "_AlgorithmInstance") -> str:
        """Name the fields of the state that differ. This is a hint, since unused ones may."""
        shadow_fields = vars(shadow.state)
        names = [
            f"s.{name}"
            for name, value in vars(self._original.state).items()
            if not shadow.agrees(value, shadow_fields.get(name))
        ]
        return f", by way of {join_limited(names)}" if names else ""

    def _list_generators(self) -> list[torch.Generator]:
        generators = [self.context.random, torch.default_generator]
        device = self.settings.device
        if device.type != "cpu":
            generators.append(torch.cuda.default_generators[device.index or 0])
        return generators


class _AlgorithmInstance:
    """An instance is the algorithm or a shadow, with its own state and the rows that it may see."""

    def __init__(self, method: Method, selector: AgentRowSelector, handler: CallHandler) -> None:
        self._method = method
        self._selector = selector
        self._handler = handler
        self._algorithm: Any = None
        self.state: Any = None

    def start(self, real_context: Context, x: Tensor, y: Tensor) -> None:
        oracle: Any = CallInterceptor("oracle", real_context.oracle, self._handler)
        if stragglers := real_context.stragglers:
            held = self._selector.repeat(torch.from_numpy(stragglers.held)).numpy()
            stragglers = replace(stragglers, held=held)
        context = replace(
            real_context,
            oracle=oracle,
            mixer=CallInterceptor("mixer", real_context.mixer, self._handler),
            stragglers=stragglers,
        )
        self._algorithm = self._method.kind(context, self._method.settings)
        self.state = self._algorithm.start(self._selector.repeat(x), self._selector.repeat(y))

    def step(self, done: int) -> None:
        self._algorithm.step(self.state, done)

    def compute_outputs(self) -> dict[str, Any]:
        """Return all that a run takes from an algorithm, by its name in messages."""
        return {
            "its result": self._algorithm.result(self.state),
            "its hypergradient": self._algorithm.hypergradient(self.state),
        }

    def agrees(self, expected: Any, found: Any) -> bool:
        """Tell whether two values are the same in the rows of this instance's agent."""
        return are_close(self._selector.select(expected), self._selector.select(found))


class _RandomStateSnapshot:
    """This holds the states of some torch generators, and of Python's and NumPy's global ones."""

    def __init__(self, generators: Sequence[torch.Generator]) -> None:
        self._torch_states = [(generator, generator.get_state()) for generator in generators]
        self._python_state = random.getstate()
        self._numpy_state = np.random.get_state()

    def restore(self) -> None:
        for generator, state in self._torch_states:
            generator.set_state(state)
        random.setstate(self._python_state)
        np.random.set_state(self._numpy_state)
