"""This module runs trials in a comparison's trials/ folder, and reads back how they have ended."""

from pathlib import Path
from typing import TypedDict, cast

from dsbo_node.common.errors import DivergenceError, DsboError, InputError, as_user_error
from dsbo_node.config.algorithms import OwnAlgorithmSettings
from dsbo_node.files.durable_storage import PRIVATE, read_json, write_atomically, write_json
from dsbo_node.run_directory.layout import RunFolder
from launcher.checks.agent_isolation.check import require_isolated
from launcher.compare.cost_limit import fit_rounds_to_limit
from launcher.compare.trial import Trial, TrialOutcome, TrialStatus
from launcher.results.summary_file import read_summary_file
from launcher.runner.execution import run_plan


class TrialStatusFile(TypedDict):
    """This is the content of trials/NAME.json, which is written when a trial has ended."""

    status: TrialStatus
    cause: str


class TrialExecutor:
    """The folder holds a run directory NAME and a status file NAME.json for each trial.

    Only the shard that a trial belongs to writes either, so shards need no lock.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._isolated_candidates: set[str] = set()

    def needs_running(self, trial: Trial) -> bool:
        """Tell whether the trial is new, or has failed or been refused, which may be mended now."""
        status_file = self._read_status_file(trial)
        return not status_file or status_file["status"] not in ("finished", "diverged")

    def run_trial(self, trial: Trial) -> str:
        """Run or resume a trial and record its status. Return that, with any cause, as text."""
        try:
            self._run(trial)
        except DsboError as error:
            status = _classify_error(error)
            full_cause = str(as_user_error(error, trial.plan.source))
            self._write_status_file(trial, status, self._store_cause(trial, error, full_cause))
            return f"{status}: {full_cause}"
        self._write_status_file(trial, "finished", cause="")
        return "finished"

    def read_outcome(self, trial: Trial) -> TrialOutcome | None:
        """Return how the trial has ended, or None if it has not."""
        status_file = self._read_status_file(trial)
        if not status_file:
            return None
        # A trial that was refused has no run directory, and so gets no metrics.
        folder = RunFolder(self._path / trial.name)
        return TrialOutcome(
            trial=trial,
            status=status_file["status"],
            cause=status_file["cause"],
            history=folder.read_metrics(),
            final_metrics=read_summary_file(folder).get("metrics", {}),
        )

    def read_full_cause(self, outcome: TrialOutcome) -> str:
        """Return why a trial did not finish, in words that may quote its rows."""
        log = self._get_log_path(outcome.trial)
        if outcome.cause and log.is_file():
            return log.read_text("utf-8")
        return outcome.cause

    def _run(self, trial: Trial) -> None:
        trial.plan.require_fitting_method()
        self._require_isolated(trial)
        plan = trial.plan
        if trial.cost_limit:
            plan = fit_rounds_to_limit(plan, trial.cost_limit, trial.backend)
        result = run_plan(plan, trial.backend, RunFolder(self._path / trial.name), quiet=True)
        if result.summary["status"] == "stopped":
            # The run has caught the user's Ctrl-C, which must end the whole comparison.
            raise KeyboardInterrupt

    def _require_isolated(self, trial: Trial) -> None:
        """Check that the agents of a user's algorithm meet only through the mixer.

        The check always has the same seed, so that all of a candidate's trials get the same answer.
        """
        is_users_algorithm = isinstance(trial.plan.run.algorithm, OwnAlgorithmSettings)
        if is_users_algorithm and trial.candidate_key not in self._isolated_candidates:
            require_isolated(trial.plan.with_settings(seed=0))
            self._isolated_candidates.add(trial.candidate_key)

    def _store_cause(self, trial: Trial, error: DsboError, full_cause: str) -> str:
        """Keep a cause that may quote rows in a private log, and return what tables may say."""
        log = self._get_log_path(trial)
        if error.is_public:
            log.unlink(missing_ok=True)
            return full_cause
        write_atomically(log, full_cause.encode(errors="backslashreplace"))
        return f"{error.public_message} ({PRIVATE}/{log.name})"

    def _get_log_path(self, trial: Trial) -> Path:
        return self._path.with_name(PRIVATE) / f"{trial.name}.log"

    def _read_status_file(self, trial: Trial) -> TrialStatusFile | None:
        return cast(TrialStatusFile | None, read_json(self._path / f"{trial.name}.json"))

    def _write_status_file(self, trial: Trial, status: TrialStatus, cause: str) -> None:
        content = TrialStatusFile(status=status, cause=cause)
        write_json(self._path / f"{trial.name}.json", dict(content))


def _classify_error(error: DsboError) -> TrialStatus:
    if isinstance(error, InputError):
        return "refused"
    if isinstance(error, DivergenceError):
        return "diverged"
    return "failed"
