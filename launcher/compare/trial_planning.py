"""This module reads a comparison file, and plans the trials that it asks for."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dsbo_node.common.errors import InputError
from dsbo_node.config.class_references import CLASSES_IN_PROCESS, IN_PROCESS
from dsbo_node.config.document import SettingsDocument
from dsbo_node.config.run import RunSource
from dsbo_node.planning.plan import Plan
from launcher.compare.parameter_grid import ParameterGrid
from launcher.compare.settings import ComparisonSettings
from launcher.compare.trial import Trial

MAX_TRIALS = 10_000
# Under a cost limit, a trial plans this many rounds until its pilot run has found the real number.
PROVISIONAL_ROUNDS = 1000
# Every method takes these keys over from the `algorithm` of the run file, and no others.
_INHERITED_ALGORITHM_KEYS = {"rounds", "batch_size", "val_batch_size", "consensus_steps"}


def plan_comparison(source: RunSource) -> tuple[ComparisonSettings, list[Trial]]:
    """Validate a comparison file, or the same settings as a dict, and return it with its trials.

    The trials are ordered by scenario, then by method, then by candidate, and then by seed.
    """
    if isinstance(source, Mapping):
        content = _convert_python_values(source, classes_by_name={})
        document = SettingsDocument(content, "the comparison", Path.cwd())
    else:
        document = SettingsDocument.read(Path(source))
    settings = document.validate(ComparisonSettings)
    candidates = _sample_candidates(settings, document)
    planner = _TrialPlanner(settings, document)
    trials: list[Trial] = []
    for scenario in settings.scenarios:
        for method in settings.methods:
            for tuned_values in candidates[method]:
                trials += planner.plan_trials(scenario, method, tuned_values)
    return settings, trials


def _sample_candidates(
    settings: ComparisonSettings, document: SettingsDocument
) -> dict[str, list[dict[str, Any]]]:
    """Return the candidates of each method. Every method that is tuned gets equally many."""
    grids = {method: ParameterGrid(keys) for method, keys in settings.methods.items()}
    smallest_tuned_size = min((grid.size for grid in grids.values() if grid.size > 1), default=1)
    budget = settings.budget or smallest_tuned_size
    for method, grid in grids.items():
        if grid.size == 0 or 1 < grid.size < budget:
            message = f"has {grid.size} candidates, fewer than the budget; add values"
            raise document.error(["methods", method], message)
    candidate_count = sum(min(grid.size, budget) for grid in grids.values())
    trial_count = len(settings.scenarios) * len(settings.seeds) * candidate_count
    if trial_count > MAX_TRIALS:
        message = f"{trial_count:,} trials pass the limit of {MAX_TRIALS:,}; set a budget"
        raise document.error(["methods"], message)
    return {method: grid.sample_candidates(budget) for method, grid in grids.items()}


class _TrialPlanner:
    """The planner applies a scenario and a candidate to the run file, and checks the result."""

    def __init__(self, settings: ComparisonSettings, document: SettingsDocument) -> None:
        self._settings = settings
        self._document = document
        self._run_source = _resolve_run(settings, document.folder)
        algorithm = Plan.read(self._run_source, any_method=True).run.algorithm
        self._inherited = algorithm.model_dump(include=_INHERITED_ALGORITHM_KEYS, exclude_none=True)

    def plan_trials(
        self, scenario: str, method: str, tuned_values: dict[str, Any]
    ) -> Iterator[Trial]:
        """Yield one candidate's trial for each seed."""
        overrides = {"algorithm": self._inherited, **self._settings.scenarios[scenario]}
        for key, value in self._make_algorithm_settings(method, tuned_values).items():
            overrides[f"algorithm.{key}"] = value
        if self._settings.equal:
            overrides["algorithm.rounds"] = PROVISIONAL_ROUNDS
        for seed in dict.fromkeys(self._settings.seeds):
            yield Trial(
                scenario=scenario,
                method=method,
                tuned_values=tuned_values,
                seed=seed,
                plan=self._read_plan(scenario, method, overrides | {"seed": seed, "report": False}),
                backend=self._settings.backend,
                cost_limit=self._settings.equal,
            )

    def _make_algorithm_settings(self, method: str, tuned_values: dict[str, Any]) -> dict[str, Any]:
        """Return a candidate's keys of `algorithm`. The method's label is its name by default."""
        method_settings = ParameterGrid(self._settings.methods[method]).settings
        name = str(method_settings.get("name", method))
        if ".py:" in name:
            name = str(self._document.folder / name)
        return method_settings | tuned_values | {"name": name}

    def _read_plan(self, scenario: str, method: str, overrides: dict[str, Any]) -> Plan:
        # A method that does not fit a scenario is refused later, as a row of the results.
        try:
            plan = Plan.read(self._run_source, overrides, self._document.folder, any_method=True)
        except InputError as error:
            cause = f"in {scenario}: {error}" if scenario else str(error)
            raise self._document.error(["methods", method], cause) from None
        selects_on_holdout = self._settings.select.startswith("holdout_")
        if selects_on_holdout and not plan.run.holdout_fraction(of_validation_rows=True):
            message = "this run holds out no rows; set data.holdout_fraction"
            raise self._document.error(["select"], message)
        return plan


def _resolve_run(settings: ComparisonSettings, folder: Path) -> RunSource:
    """Return the path of the run file, or the run's settings with paths that start at `folder`."""
    if not isinstance(settings.run, Mapping):
        return Path(settings.run)
    document = SettingsDocument({}, "", folder)
    for key, value in settings.run.items():
        document.set(str(key), value, folder)
    return document.content


def _convert_python_values(value: Any, classes_by_name: dict[str, type]) -> Any:
    """Replace arrays, paths and classes by what a comparison file would have in their place."""
    if isinstance(value, Mapping):
        return {key: _convert_python_values(item, classes_by_name) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_convert_python_values(item, classes_by_name) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, type):
        return _register_class(value, classes_by_name)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def _register_class(user_class: type, classes_by_name: dict[str, type]) -> str:
    """Return a name under which a run finds the class, and which no other class here has."""
    name = IN_PROCESS + user_class.__name__
    while name in classes_by_name and classes_by_name[name] is not user_class:
        name += "'"
    classes_by_name[name] = user_class
    CLASSES_IN_PROCESS[name] = user_class
    return name
