"""This job takes the engine's place in a node or the simulator, and scores stored models."""

from collections.abc import Sequence
from typing import Any

from dsbo_node.common.errors import InputError
from dsbo_node.common.run_warnings import RunWarning, WarningKind
from dsbo_node.config.data import TableData
from dsbo_node.config.evaluation import EvaluationRun
from dsbo_node.data.agent_data import number_agents
from dsbo_node.data.minimum_row_counts import MIN_ROWS, NO_MINIMUM
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.outputs.process_folders import ProcessFolders
from dsbo_node.engine.outputs.score_files import warn_if_worse_than_chance
from dsbo_node.engine.trainer import Outcome
from dsbo_node.files.durable_storage import write_json
from dsbo_node.lifecycle.engine_events import EventSink, RunStarted, WarningIssued
from dsbo_node.lifecycle.recovery import Resumption
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import FAILURE, MOST_SCORED_AGENTS
from dsbo_node.run_directory.warning_log import WarningLog
from dsbo_node.summaries.inventory import FolderInventory
from dsbo_node.summaries.stored_models import ModelChecksums, ScoredRowCounts
from launcher.evaluation.pooling import ScorePool
from launcher.evaluation.site_rows import predict_at_sites
from launcher.evaluation.stored_model import StoredModel, divides_at_random
from launcher.evaluation.summary_file import ModelRecord


class EvaluationJob:
    """This `Job` predicts for the held sites' rows when it is built, and pools sums when it runs.

    It saves no state. After a link has broken, all nodes pool the same sums again.
    """

    def __init__(
        self, plan: Plan, *, held: range, folders: ProcessFolders, emit: EventSink
    ) -> None:
        run = plan.run
        assert isinstance(run, EvaluationRun)
        self._folders = folders
        self._emit = emit
        self._is_root = held.start == 0
        self._target = run.data.target if isinstance(run.data, TableData) else None
        self._warnings = WarningLog(folders.private, folders.private_by_site)
        names = [plan.graph.names[number] for number in held]
        self._models = [
            StoredModel(folder, name, names, has_random_shares=divides_at_random(run))
            for folder, name in zip(run.models, run.model_names, strict=True)
        ]
        _require_comparable(self._models)
        agents = number_agents(names, plan.all_nodes_ever)
        self._sites = predict_at_sites(plan, self._models, agents, self._warn)

    def inventory(self) -> FolderInventory:
        return FolderInventory(self._sites[0].name, checkpoints={})

    def run(self, transport: Transport, resumption: Resumption) -> Outcome:
        checksums = tuple(model.checksum for model in self._models)
        transport.merge(ModelChecksums(self._sites[0].name, checksums))
        min_rows = MIN_ROWS
        # As in training, the simulator gives the rule up where real nodes would be refused.
        if transport.stays_in_process and all(s.counts.scored < MIN_ROWS for s in self._sites):
            min_rows = NO_MINIMUM
        pool = ScorePool(self._models, self._sites, min_rows=min_rows, merge=transport.merge)
        _require_scored_rows(pool.counts)

        (self._folders.private / FAILURE).unlink(missing_ok=True)
        self._warnings.begin(is_resumed=False)
        self._emit(RunStarted(round=0, achieved=0, steps={}))
        scores = pool.compute_scores(self._target)
        self._write_own_scores()
        summary: dict[str, Any] = {"status": "finished", **scores}
        for model in scores["models"]:
            if message := _describe_fitted_rows(model, pool.counts.scored):
                summary.setdefault("warnings", []).append(message)
                self._warn(RunWarning(WarningKind.FITTED_ROWS_SCORED, message))
        for folder in self._folders.list_shared(self._is_root):
            write_json(folder.summary, summary)
        return "finished"

    def _write_own_scores(self) -> None:
        """Write each site's exact results, which pooled ones hide, and which stay at the site."""
        if len(self._sites) > MOST_SCORED_AGENTS:
            return
        for site in self._sites:
            if site.counts.scored:
                scores = ScorePool(self._models, [site]).compute_scores(self._target)
                path = self._folders.run.node(site.name).scores
                write_json(path, dict(scores))
                for model in scores["models"]:
                    subject = f"the model '{model['name']}'"
                    warn_if_worse_than_chance(
                        model["metrics"], subject, site.name, path, self._warn
                    )

    def _warn(self, warning: RunWarning) -> None:
        if self._warnings.add(warning):
            self._emit(WarningIssued(warning))


def _require_comparable(models: Sequence[StoredModel]) -> None:
    first, second = models[0], models[-1]
    if first.task != second.task:
        raise InputError(
            f"--model: {first.name} is a model for {first.task} and {second.name} one for "
            f"{second.task}, so no score compares them; evaluate them one at a time",
            public=True,
        )


def _require_scored_rows(counts: ScoredRowCounts) -> None:
    if counts.scored:
        return
    cause = "no site has a row to score"
    if counts.withheld:
        cause = f"no site has {MIN_ROWS} rows to score, and scores of fewer would give them away"
    if counts.fitted_left_out:
        cause += f" ({counts.fitted_left_out:,} rows are left out, as a model was fitted on them)"
    raise InputError(f"{cause}; give a site more rows, as `data: {{test: FILE}}`", public=True)


def _describe_fitted_rows(model: ModelRecord, scored: int) -> str | None:
    fix = "for fair scores, give each site a test file of its own, with rows that it has not seen"
    if model["possibly_fitted_rows"] > model["fitted_rows"]:
        return (
            f"'{model['name']}' may have been fitted on {model['possibly_fitted_rows']:,} of the "
            f"{scored:,} scored rows: they come from a training file, and no record here says "
            f"which of its rows were fitted; {fix}"
        )
    if model["fitted_rows"]:
        return (
            f"'{model['name']}' was fitted on {model['fitted_rows']:,} of the {scored:,} scored "
            f"rows, or on others of their groups, which flatters it; {fix}"
        )
    return None
