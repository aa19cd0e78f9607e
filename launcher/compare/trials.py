"""The folder of a comparison's trials: running one, and reading what came of it."""

import json
from pathlib import Path
from typing import Any

from dsbo_node.config.algorithms import OwnAlgorithmSettings
from dsbo_node.errors import Divergence, DsboError, InputError, explained
from dsbo_node.folders import RunFolder
from dsbo_node.storage import PRIVATE, read_json, write_atomically, write_json
from launcher.checks.isolation import require_isolated
from launcher.compare.design import Trial
from launcher.compare.equal import within
from launcher.compare.results import Outcome
from launcher.runner.execution import run_plan


class TrialFolder:
    """Holds a run directory NAME for each trial, and its verdict NAME.json once it has ended.

    Only the shard that a trial falls to writes either.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._isolated: set[str] = set()  # the candidates that have passed the check

    def is_settled(self, trial: Trial) -> bool:
        """A failure or a refusal may have been mended, so those are tried again."""
        verdict = self._verdict(trial)
        return bool(verdict and verdict["status"] in ("finished", "diverged"))

    def attempt(self, trial: Trial) -> str:
        folder = RunFolder(self._path / trial.name)
        status, cause, public_cause = "finished", "", ""
        try:
            trial.plan.require_fitting_method()
            self._require_isolated(trial)
            plan = within(trial.plan, trial.equal, trial.backend) if trial.equal else trial.plan
            result = run_plan(plan, trial.backend, folder, quiet=True)
            if result.summary["status"] == "stopped":
                raise KeyboardInterrupt
        except DsboError as error:
            status, cause = _status_after(error), str(explained(error, trial.plan.source))
            public_cause = self._keep_full_cause(trial, error, cause)
        verdict = {"status": status, "cause": public_cause}
        write_json(self._path / f"{trial.name}.json", verdict)
        return f"{status}: {cause}" if cause else status

    def _keep_full_cause(self, trial: Trial, error: DsboError, cause: str) -> str:
        """Return what the comparison's tables may say, since the full cause may quote a cell."""
        if error.is_public:
            self._log(trial).unlink(missing_ok=True)
            return cause
        write_atomically(self._log(trial), cause.encode(errors="backslashreplace"))
        return f"{error.public_message} ({PRIVATE}/{self._log(trial).name})"

    def full_cause(self, outcome: Outcome) -> str:
        log = self._log(outcome.trial)
        return log.read_text("utf-8") if outcome.cause and log.is_file() else outcome.cause

    def _log(self, trial: Trial) -> Path:
        return self._path.with_name(PRIVATE) / f"{trial.name}.log"

    def outcome(self, trial: Trial) -> Outcome | None:
        if not (verdict := self._verdict(trial)):
            return None
        folder = RunFolder(self._path / trial.name)  # a trial that was refused has none
        final = (read_json(folder.summary) or {}).get("metrics", {})
        return Outcome(trial, verdict["status"], verdict["cause"], folder.read_metrics(), final)

    def _verdict(self, trial: Trial) -> dict[str, Any] | None:
        return read_json(self._path / f"{trial.name}.json")

    def _require_isolated(self, trial: Trial) -> None:
        """Always with one seed, so that all of a candidate's trials get the same answer."""
        candidate = json.dumps([trial.scenario, trial.method, trial.tuned])
        if _is_users(trial) and candidate not in self._isolated:
            require_isolated(trial.plan.with_settings(seed=0))
            self._isolated.add(candidate)


def _status_after(error: DsboError) -> str:
    if isinstance(error, InputError):
        return "refused"
    return "diverged" if isinstance(error, Divergence) else "failed"


def _is_users(trial: Trial) -> bool:
    return isinstance(trial.plan.run.algorithm, OwnAlgorithmSettings)
