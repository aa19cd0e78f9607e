"""This module defines a trial, which is one run of a comparison, and its outcome."""

import hashlib
import json
import secrets
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from dsbo_node.config.class_references import IN_PROCESS
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.metrics_file import Metrics
from launcher.compare.settings import CostLimit
from launcher.provisioning.node_files import list_data_paths

NAME_LENGTH = 16

# A trial is refused if its input is bad, as when the method does not fit the scenario's graph.
TrialStatus = Literal["finished", "diverged", "failed", "refused"]


@dataclass(frozen=True)
class Trial:
    """A trial runs one candidate of a method, in one scenario, with one seed.

    Attributes:
        tuned_values: This candidate's value of each setting that lists several.
        cost_limit: If this is set, the plan's rounds are provisional, and a pilot run finds the
            real number.
    """

    scenario: str
    method: str
    tuned_values: dict[str, Any]
    seed: int
    plan: Plan
    backend: str
    cost_limit: CostLimit | None = None

    @property
    def candidate_key(self) -> str:
        """Return a key that is equal for the trials that differ only in their seed."""
        return json.dumps([self.scenario, self.method, self.tuned_values])

    @property
    def uses_class_in_process(self) -> bool:
        """Tell whether the algorithm or the problem is a class without a file, as in a notebook."""
        run = self.plan.run
        return run.algorithm.name.startswith(IN_PROCESS) or run.problem.name.startswith(IN_PROCESS)

    @cached_property
    def name(self) -> str:
        """Return the name of the trial's folder, under which a later comparison finds it again.

        The name is a hash of everything that can change a result or a time, so that only equal
        trials are reused.
        """
        if self.uses_class_in_process:
            # Such a class may have been edited since any earlier trial, and no hash would show it.
            return secrets.token_hex(NAME_LENGTH // 2)
        inputs: list[Any] = [
            version("dsbo"),
            self.plan.identity(),
            self.plan.to_json()["run"],
            self._stat_data_files(),
            self.backend,
        ]
        if self.cost_limit:
            inputs.append([self.cost_limit.cost, self.cost_limit.amount])
        return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:NAME_LENGTH]

    def describe_candidate(self) -> str:
        """List the tuned values, and the step sizes that the method chooses by itself."""
        parts = [
            f"{key.removeprefix('params.')}={value}" for key, value in self.tuned_values.items()
        ]
        if automatic := self._list_automatic_step_sizes():
            parts.append(f"automatic: {', '.join(automatic)}")
        return " ".join(parts)

    def _list_automatic_step_sizes(self) -> list[str]:
        algorithm = self.plan.run.algorithm
        if not algorithm.can_choose_steps:
            return []
        given = set(algorithm.model_dump(exclude_none=True))
        if "eta_y" in given:  # Then eta_z follows from it.
            given.add("eta_z")
        return [key for key in ("eta_x", "eta_z") if key not in given]

    def _stat_data_files(self) -> list[tuple[int, float]]:
        """Return the size and the time of modification of each data file on this machine."""
        paths = [Path(path) for path in list_data_paths(self.plan, self.plan.graph.names)]
        stats = [path.stat() for path in paths if path.exists()]
        return [(stat.st_size, stat.st_mtime) for stat in stats]


@dataclass(frozen=True)
class TrialOutcome:
    """An outcome says how a trial has ended, and holds its metrics.

    Attributes:
        cause: Why the trial did not finish, in words that quote no rows. It is empty if it did.
        history: The metrics of every evaluation.
        final_metrics: The metrics of the model that the run kept.
    """

    trial: Trial
    status: TrialStatus
    cause: str
    history: list[Metrics]
    final_metrics: Metrics

    @property
    def is_finished(self) -> bool:
        return self.status == "finished"
