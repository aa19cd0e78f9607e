"""For `dsbo check` and `compare`: whether an algorithm reaches other agents only by the mixer.

In the simulator a tensor holds all agents' rows, so `y.mean(0)` or `gradient.norm()` reads what no
node could. To notice, we run shadows beside the algorithm. A shadow is a second instance that gets
the same start and the same answers from the oracle and the mixer, but with one agent's row in
place of every row. That is all that this agent's node would know, so in that row the shadow must
ask the same questions and reach the same result. It keeps the length of the agent axis, so that
it draws the same random numbers and rounds in the same way.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.base import Algorithm, Context
from dsbo_node.algorithms.catalog import Method, find_algorithm
from dsbo_node.engine.numerics import process_settings
from dsbo_node.engine.release.policy import ReleasePolicy
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.trainer import Trainer
from dsbo_node.errors import RunError, SettingError, UserCodeError, some
from dsbo_node.plan import Plan
from dsbo_node.privacy.factory import choose_release_policy
from launcher.checks.replay import (
    Differs,
    Handler,
    Proxy,
    Recorder,
    Replayer,
    Viewpoint,
    are_alike,
)
from launcher.sim.dry_run import run_without_evaluating, set_up_all_agents, start_runner
from launcher.terminal.console import ignore
from launcher.terminal.formatting import format_count

# Small problems get more rounds, for what an algorithm does only now and then.
FEWEST_ROUNDS, MOST_ROUNDS, VALUES_IN_ALL_ROUNDS = 5, 120, 2_000_000


def require_isolated(plan: Plan) -> None:
    with process_settings(plan.run):
        release = choose_release_policy(plan, ledger_path=None)
        check_isolation(plan, set_up_all_agents(plan, release, ignore), release)


@torch.no_grad()
def check_isolation(plan: Plan, setup: Setup, release: ReleasePolicy) -> str:
    agents = len(plan.graph)
    if agents == 1:
        return "not checked: there is only one agent"
    affordable = VALUES_IN_ALL_ROUNDS // (agents * (setup.x.size + setup.y.size))
    rounds = min(max(affordable, FEWEST_ROUNDS), MOST_ROUNDS, plan.run.algorithm.rounds)
    try:
        # Two, since one may be the very agent that `y[0]` or a maximum picks.
        done = _run_shadowed(plan, setup, release, [agents - 1, 0], rounds)
    except _Leak as leak:
        try:
            _run_shadowed(plan, setup, release, [None], leak.round)
        except _Leak:  # even a shadow that sees all rows differs
            return "not checked: the algorithm does not repeat itself on the same inputs"
        raise SettingError(
            "algorithm",
            f"{plan.run.algorithm.short_name} reads other agents without the mixer, "
            f"so nodes and the simulator would differ: {leak}. Axis 0 of a tensor is the agents; "
            "reduce and index only the others, as in g.norm(dim=1, keepdim=True), and reach other "
            "agents by self.mixer.send or self.mixer.agree",
            public=True,
        ) from None
    return f"in {format_count(done, 'round')}, agents met only through the mixer"


def _run_shadowed(
    plan: Plan, setup: Setup, release: ReleasePolicy, watched: Sequence[int | None], rounds: int
) -> int:
    """Gives the rounds that it got through."""
    # Each instance has its file run afresh, as in a process of its own.
    methods = [find_algorithm(plan.run.algorithm) for _ in range(1 + len(watched))]
    cast = _Cast(methods, watched, setup.start.x.device)
    shadowed = replace(methods[0], kind=_Shadowed, settings=cast)
    runner = start_runner(plan, setup, release, ignore, method=shadowed)
    trainer = Trainer(runner)
    try:
        run_without_evaluating(trainer, last_round=rounds)
    except UserCodeError:
        raise
    except RunError:
        pass  # it has diverged, which a run will explain
    return runner.done


class _Leak(BaseException):
    def __init__(self, round: int, what: str) -> None:
        when = f"in round {round:,}" if round else "at the start"
        super().__init__(f"{when}, other agents' rows decide {what}")
        self.round = round


@dataclass(frozen=True)
class _Cast:
    methods: Sequence[Method]  # the algorithm's, and then one for each shadow
    watched: Sequence[int | None]
    device: torch.device


@dataclass
class _Player:
    """An instance of the algorithm, with what it may see."""

    method: Method
    viewpoint: Viewpoint
    handler: Handler
    algorithm: Any = None
    state: Any = None

    def start(self, real: Context, x: Tensor, y: Tensor) -> None:
        context = replace(
            real,
            oracle=Proxy("oracle", real.oracle, self.handler),  # type: ignore[arg-type]
            mixer=Proxy("mixer", real.mixer, self.handler),
            relative_speed=self.viewpoint.seen(real.relative_speed),
        )
        self.algorithm = self.method.kind(context, self.method.settings)
        self.state = self.algorithm.start(*self.viewpoint.seen([x, y]))

    def outputs(self) -> dict[str, Any]:
        return {
            "its result": self.algorithm.result(self.state),
            "its hypergradient": self.algorithm.hypergradient(self.state),
        }


class _Shadowed(Algorithm[Any]):
    """Runs an algorithm and its shadows in step, so that only one round is ever recorded."""

    def __init__(self, context: Context, settings: _Cast) -> None:
        super().__init__(context, settings)
        replayers = [Replayer(Viewpoint(agent, context.agents)) for agent in settings.watched]
        recorder = Recorder(replayers, settings.device)
        self._real = _Player(settings.methods[0], Viewpoint(None, context.agents), recorder)
        self._shadows = [
            (_Player(method, replayer.viewpoint, replayer), replayer)
            for method, replayer in zip(settings.methods[1:], replayers, strict=True)
        ]

    def start(self, x: Tensor, y: Tensor) -> Any:
        self._play(0, lambda player: player.start(self.context, x, y))
        return self._real.state

    def step(self, s: Any, done: int) -> None:
        self._play(done + 1, lambda player: player.algorithm.step(player.state, done))

    def _play(self, round: int, act: Callable[[_Player], None]) -> None:
        rewind_generators = self._note_generators()
        act(self._real)
        expected = self._real.outputs()
        for shadow, replayer in self._shadows:
            rewind_generators()
            own = shadow.viewpoint.own
            try:
                act(shadow)
                found = shadow.outputs()
                replayer.require_all_replayed()
            except Differs as difference:
                raise _Leak(round, str(difference)) from None
            except Exception as error:
                raise _Leak(round, f"whether it raises {type(error).__name__}") from None
            for name in expected:
                if not are_alike(own(expected[name]), own(found[name])):
                    raise _Leak(round, name + self._differing_state(shadow))

    def _differing_state(self, shadow: _Player) -> str:
        """A hint at where to look. State that nothing uses may differ, so it decides nothing."""
        own, theirs = shadow.viewpoint.own, vars(shadow.state)
        names = [
            f"s.{name}"
            for name, value in vars(self._real.state).items()
            if not are_alike(own(value), own(theirs.get(name)))
        ]
        return f", by way of {some(names)}" if names else ""

    def _note_generators(self) -> Callable[[], None]:
        """Gives a function that puts every generator back to where it is now."""
        device = self.settings.device
        usual = (
            torch.default_generator
            if device.type == "cpu"
            else torch.cuda.default_generators[device.index or 0]
        )
        generators = [self.context.random, torch.default_generator, usual]
        states = [generator.get_state() for generator in generators]
        of_python, of_numpy = random.getstate(), np.random.get_state()

        def rewind() -> None:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
            random.setstate(of_python)
            np.random.set_state(of_numpy)

        return rewind
