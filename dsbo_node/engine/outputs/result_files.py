"""These functions write a run's variables, and the rows that its problem finds suspect."""

from collections.abc import Sequence

import torch

from dsbo_node.engine.active_view import ActiveView
from dsbo_node.engine.evaluation.suspects import find_suspects
from dsbo_node.engine.hooks.base import SelectedModel
from dsbo_node.engine.intervals.weight_estimates import INTERVALS, NoEstimates, WeightEstimates
from dsbo_node.engine.outputs.suspect_tables import format_suspect_tables
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.engine.state.tensor_files import write_tensors
from dsbo_node.files.durable_storage import write_atomically
from dsbo_node.migrations.result import RESULT_FORMAT
from dsbo_node.problems.problem import NamedTensors, defines
from dsbo_node.run_directory.layout import LOCAL, RESULT, RunFolder
from dsbo_node.run_directory.metrics_file import LAST_FIT_LOSS


def write_result_files(
    setup: Setup,
    model: SelectedModel,
    estimates: WeightEstimates | NoEstimates,
    done: int,
    folder: RunFolder,
    shared: Sequence[RunFolder],
) -> None:
    """Write the shared variables into the `shared` folders, and the rest into each site's own.

    The model may be from a round before `done`.
    """
    header = {**setup.input_spec, "round": done, INTERVALS: estimates.describe()}
    if model.metrics["round"] != done:
        header["best_round"] = model.metrics["round"]
    fit = {name: torch.tensor(array) for name, array in estimates.to_arrays().items()}
    for each in shared:
        variables = _export_variables(setup, model.point, held=0, is_local=False)
        write_tensors(each.path / RESULT, variables | fit, header, RESULT_FORMAT)
    if setup.x.has_local or setup.y.has_local:
        for held, agent in enumerate(setup.agents):
            variables = _export_variables(setup, model.point, held, is_local=True)
            write_tensors(folder.node(agent.name).private / LOCAL, variables, {}, RESULT_FORMAT)


def _export_variables(
    setup: Setup, point: BilevelIterate, held: int, is_local: bool
) -> NamedTensors:
    """Return one agent's shared or local variables, under their names in a result."""
    named = {}
    for prefix, layout, flat in (("x", setup.x, point.x), ("model", setup.y, point.y)):
        for name, value in layout.export(flat[held], is_local).items():
            named[f"{prefix}.{name}"] = value
    if is_local:
        # A variable with an entry for each row is padded up to the largest agent's rows.
        for name in setup.x.per_row:
            named[f"x.{name}"] = named[f"x.{name}"][: setup.train.counts[held]]
    return named


def write_suspects(active_view: ActiveView, model: SelectedModel, folder: RunFolder) -> None:
    """Write each site's ranking of its rows, if the problem has one. All members must call this."""
    setup = active_view.setup
    if not defines(setup.problem, "suspicion"):
        return
    merge = active_view.transport.merge if active_view.release.shares_exact_scores else None
    loss = max(model.metrics.get(name, 0) for name in ("val_loss", LAST_FIT_LOSS, "holdout_loss"))
    for held, suspects in enumerate(find_suspects(setup, model.point, loss, merge)):
        private = folder.node(setup.agents[held].name).private
        for name, text in format_suspect_tables(setup, held, suspects).items():
            # The byte order mark makes Excel read the file as UTF-8.
            write_atomically(private / name, text.encode("utf-8-sig"))
