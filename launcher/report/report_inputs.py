"""This module reads the files of a run directory that every page of its report is made from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

from dsbo_node.migrations.run_directory import upgrade_summary
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.statement import PrivacyStatement
from dsbo_node.run_directory.layout import RESULT, RunFolder
from dsbo_node.run_directory.metrics_file import Metrics
from dsbo_node.run_directory.result_header import read_result_header
from launcher.baselines.baseline_comparison import find_frozen_x_run
from launcher.results.privacy_spent import find_most_privacy_spent, read_privacy_statements
from launcher.results.result import Result
from launcher.results.summary_file import PrivacySpentRecord, SummaryFile
from launcher.results.summary_text import get_final_metrics

_SCORE_NAMES_BY_TASK = {"counts": "the log of the rate", "survival": "the log of the hazard"}


@dataclass(frozen=True)
class ReportInputs:
    """This gives what every site may know of a run, and reads each file only once.

    Only the privacy that was spent comes from `private/`, and sites tell each other that anyway.

    Attributes:
        folder: The run directory.
        shared_files: The folder with the most advanced copy of the shared files, which is the run
            directory or a node's folder in it.
        plan: The plan that is stored with those files.
    """

    folder: RunFolder
    shared_files: RunFolder
    plan: Plan

    @classmethod
    def read(cls, folder: RunFolder) -> Self:
        """Read the run's plan. The other files are read when they are first needed."""
        shared_files = folder.furthest()
        return cls(folder, shared_files, Plan.stored_in(shared_files))

    @cached_property
    def _result(self) -> Result:
        return Result(self.shared_files.path)

    @property
    def summary(self) -> SummaryFile:
        """Return the content of summary.json, which is empty until the run has ended."""
        return cast(SummaryFile, upgrade_summary(self._result.summary))

    @property
    def history(self) -> list[Metrics]:
        """Return the metrics of every evaluation, oldest first."""
        return self._result.metrics

    @property
    def final_metrics(self) -> Metrics:
        """Return the metrics of the model that the run kept, or else of its last evaluation."""
        return get_final_metrics(self.summary, self.history)

    @property
    def kept_round(self) -> int | None:
        """Return the round of the model that the run kept, if that is not its last."""
        best_round = self.summary.get("best_round")
        return None if best_round == self.summary.get("rounds") else best_round

    @cached_property
    def model_file(self) -> Path | None:
        """Return the file of the model that the summary describes.

        A run that was resumed may still have the model of an earlier stop, which does not count.
        """
        file = self.shared_files.path / RESULT
        if not self.summary or not file.exists():
            return None
        if read_result_header(file).get("round") not in (None, self.summary["rounds"]):
            return None
        return file

    @property
    def class_names(self) -> list[str]:
        """Return the names of the model's classes, if there is a model and it has named classes."""
        return self._model_header.get("classes") or []

    @property
    def feature_names(self) -> list[str]:
        """Return the names of the model's features, if there is a model and they have names."""
        return self._model_header.get("features") or []

    @property
    def score_name(self) -> str:
        """Return what the model's weights add to, such as "the log odds of 'worn'"."""
        if not self.class_names:
            return _SCORE_NAMES_BY_TASK.get(self.summary.get("task", ""), "the prediction")
        if positive_class := self.summary.get("positive_class"):
            return f"the log odds of '{positive_class}'"
        return "each class's score"

    @cached_property
    def _model_header(self) -> dict[str, Any]:
        return read_result_header(self.model_file) if self.model_file else {}

    @cached_property
    def privacy_statements(self) -> dict[str, PrivacyStatement]:
        """Return the statement of each site whose ledger this user can read."""
        return read_privacy_statements(self.folder, self.plan)

    @property
    def privacy_spent(self) -> PrivacySpentRecord | None:
        """Return the most that any site has spent, if that is known here."""
        return find_most_privacy_spent(self.privacy_statements, self.plan, self.summary)

    @cached_property
    def frozen_x_run(self) -> Result | None:
        """Return the run's baseline with x frozen, if it has one."""
        return find_frozen_x_run(self.folder, self.plan)
