"""The exact release policy adds no noise. Only the rule for small numbers protects a row."""

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import Agent, DataWithInfo, SplitContents
from dsbo_node.data.basis.basis import Basis
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.evaluation import model_quality_warnings
from dsbo_node.engine.evaluation.averaging import ModelAverager
from dsbo_node.engine.evaluation.evaluator import NonPrivateEvaluator
from dsbo_node.engine.start.basis_agreement import agree_on_exact_basis
from dsbo_node.engine.start.oracles import build_exact_oracle, build_priors
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.engine.start.split_overlap import require_different_rows
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.problems.oracles.non_private import NonPrivateOracle
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.metrics_file import Metrics
from dsbo_node.summaries.base import MergeFunction, join_all
from dsbo_node.summaries.rows import RowCounts

if TYPE_CHECKING:
    from dsbo_node.data.tables.agreement.protocol import TableRelease


class NonPrivateSetupRelease:
    """This `SetupRelease` sends exact statistics of enough rows. It has no accounts to keep."""

    min_rows = MIN_ROWS

    def reset(self) -> None:
        pass

    def for_tables(self) -> "TableRelease":
        from dsbo_node.data.tables.agreement.exact_protocol import (
            ExactTableRelease,  # It imports Arrow.
        )

        return ExactTableRelease()

    def check_loaded_rows(self, data: DataWithInfo, agent: Agent) -> None:
        require_different_rows(data, agent, allows_placeholders=True)

    def record_rows(self, sites: Iterable[tuple[str, SplitContents]]) -> None:
        pass

    def record_agreement(self, *values: object) -> None:
        pass

    def agree_on_row_counts(self, own: Mapping[str, RowCounts], merge: MergeFunction) -> RowCounts:
        return merge(join_all(own.values()))

    def agree_on_basis(
        self,
        run: Run,
        sites: Mapping[str, DataWithInfo],
        row_counts: RowCounts,
        merge: MergeFunction,
        min_rows: int,
    ) -> Basis:
        return agree_on_exact_basis(run, sites, row_counts, merge, min_rows)

    def prepare_for_init(self, data: DataWithInfo) -> DataWithInfo:
        return data

    def finish(
        self,
        setup: Setup,
        metadata: SharedMetadata,
        first_members: Collection[str],
        transport: Transport,
    ) -> None:
        pass


class NonPrivateReleasePolicy:
    """This `ReleasePolicy` sends gradients, scores and times as they are, without any limit."""

    setup = NonPrivateSetupRelease()
    repeats_last_evaluation = False
    allows_guard = True
    shares_exact_scores = True

    def require_resumable(
        self, saved: Snapshot | None, site: str, last_round: int, transport: Transport
    ) -> None:
        pass

    def build_hooks(self, folder: RunFolder, warn: Warn) -> tuple[()]:
        return ()

    def wrap_transport(self, transport: Transport) -> Transport:
        return transport

    def may_send_times(self, transport: Transport) -> bool:
        return True

    def build_oracle(self, setup: Setup) -> NonPrivateOracle:
        return build_exact_oracle(setup, build_priors(setup))

    def find_preset_steps(self, setup: Setup) -> None:
        return None

    def build_evaluator(
        self, setup: Setup, averager: ModelAverager, transport: Transport
    ) -> NonPrivateEvaluator:
        return NonPrivateEvaluator(setup, averager, transport)

    def compute_noise_margin(self, name: str, metrics: Metrics) -> float:
        return 0.0

    def explain_undefined_metric(self, name: str) -> RunWarning:
        message = f"{name} is left out where it is not a finite number, as 0 / 0 is not"
        return RunWarning(WarningKind.UNDEFINED_METRIC, message)

    def explain_trivial_scores(self, metrics: Metrics, could_weigh_classes: bool) -> str | None:
        return model_quality_warnings.diagnose_trivial_model(metrics, could_weigh_classes)
