"""With `init_from`, a new run starts at the variables of an earlier one."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import torch
from torch import Tensor

from dsbo_node.common.errors import SettingError
from dsbo_node.common.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.agent_data import Agent
from dsbo_node.data.earlier_splits import NO_RECORD, EarlierSplits
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.start.earlier_run import find_newest_state, read_earlier_result
from dsbo_node.engine.start.setup import BilevelIterate, Setup
from dsbo_node.engine.start.split_records import read_split_record
from dsbo_node.engine.state.state_registry import StateRegistry
from dsbo_node.engine.state.tensor_files import select_by_prefix
from dsbo_node.planning.plan import Plan
from dsbo_node.problems.builtin.supervised_problem import SupervisedProblem
from dsbo_node.problems.problem import NamedTensors
from dsbo_node.problems.variable_layout import VariableLayout
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.summaries.setup import EarlierInputSpec, EarlierRunSummary
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind


def register_own_variables(
    registry: StateRegistry, setup: Setup, get_point: Callable[[], BilevelIterate]
) -> None:
    """Give a node's checkpoints its variables, under their names in a result.

    A new run can then start from one that has no result, because it lost a site for good.
    """
    holds_one_agent = len(setup.agents) == 1

    def name_variables() -> NamedTensors:
        point = get_point()
        named = {}
        for prefix, layout, flat in (("x", setup.x, point.x), ("model", setup.y, point.y)):
            for name, view in layout.views(flat[0]).items():
                named[f"{prefix}.{name}"] = view
        return named

    registry.register_provider("description", lambda: setup.input_spec if holds_one_agent else None)
    registry.register_provider("own", lambda: name_variables() if holds_one_agent else None)


def has_own_rows(run: Run) -> bool:
    """Say whether each site brings its own rows, rather than getting a share of one set."""
    return run.data is None or (isinstance(run.data, TableData) and not run.divides_rows)


class WarmStart:
    """A warm start reads what the held agents have of an earlier run, and continues from there.

    A site that is new needs no copy of the earlier run, since it takes the others' mean.
    """

    def __init__(self, path: Path, agents: Sequence[Agent], warn: Warn) -> None:
        self._path = path
        self._warn = warn
        shared_result = read_earlier_result(path)
        sites = {agent.name: RunFolder(path).node(agent.name) for agent in agents}
        self._states = [find_newest_state(site, shared_result) for site in sites.values()]
        self._records = {name: read_split_record(site) for name, site in sites.items()}

    def find_earlier_run(self, transport: Transport) -> EarlierRunSummary:
        """Pool what all sites have found, and refuse the run if none has found anything."""
        states = [state for state in self._states if state]
        records = [stored for stored in self._records.values() if stored]
        agreed = transport.merge(
            EarlierRunSummary(
                inputs=states[0].inputs if states else None,
                newest=max((state.progress for state in states), default=None),
                some_lack_a_result=not self._has_untrained_tensors(),
                recording_sites=records[0].recording_sites if records else None,
            )
        )
        if agreed.inputs is None:
            raise SettingError(
                "init_from",
                f"no node finds a result or checkpoint in {self._path}; name a run directory",
            )
        return agreed

    def find_earlier_splits(
        self, recording_sites: Sequence[str], plan: Plan
    ) -> dict[str, EarlierSplits]:
        """Return the splits that each held site's rows had, by the site's name."""
        # The rows of a site that has left may now be anywhere, under another name.
        are_all_here = bool(recording_sites) and set(recording_sites) <= set(plan.first_roster)
        splits = {}
        for name, stored in self._records.items():
            has_lost_record = stored is None and name in recording_sites
            is_complete = are_all_here and has_own_rows(plan.run) and not has_lost_record
            splits[name] = EarlierSplits(stored.record if stored else NO_RECORD, is_complete)
        return splits

    def load_start(
        self, setup: Setup, earlier_run: EarlierRunSummary, transport: Transport
    ) -> BilevelIterate:
        """Return the starting point, whose shared variables are the up-to-date sites' mean.

        Frozen layers are loaded into the modules themselves, which no checkpoint holds.
        """
        assert earlier_run.inputs and earlier_run.newest
        is_up_to_date = [
            state is not None and state.is_up_to_date(agent.name, earlier_run.newest)
            for agent, state in zip(setup.agents, self._states, strict=True)
        ]
        self._warn_of_held_out_rows(setup, earlier_run.inputs)
        if earlier_run.inputs.base_checksum not in (None, setup.input_spec.get("base")):
            raise SettingError("init_from", "the earlier run had another pretrained network")

        start = BilevelIterate(setup.start.x.clone(), setup.start.y.clone())
        for prefix, layout, flat in (("x.", setup.x, start.x), ("model.", setup.y, start.y)):
            self._load_variables(setup, prefix, layout, flat)
            _average_shared_variables(flat[:, : layout.shared], is_up_to_date, transport)
            if earlier_run.some_lack_a_result:
                self._share_untrained_tensors(layout, transport)
        return start

    def _has_untrained_tensors(self) -> bool:
        return any(state and state.untrained for state in self._states)

    def _warn_of_held_out_rows(self, setup: Setup, earlier: EarlierInputSpec) -> None:
        held_out = setup.input_spec.get("held_out")
        has_unrecorded_splits = not setup.data_infos[0].split_record
        if not held_out and setup.run.data and setup.run.holdout_fraction(of_validation_rows=True):
            message = (
                "the earlier run may have been fitted on the rows that could be held out, so there "
                "are no held-out scores; for a score to believe, give a test file of new rows"
            )
        elif has_unrecorded_splits and held_out not in (None, earlier.held_out):
            message = (
                "the earlier run held out other rows, or none, so its model may have been fitted "
                "on this run's held-out rows; believe only scores on test rows"
            )
        else:
            return
        self._warn(RunWarning(WarningKind.OTHER_HELD_OUT_ROWS, message))

    def _load_variables(
        self, setup: Setup, prefix: str, layout: VariableLayout, flat: Tensor
    ) -> None:
        """Overwrite each agent's row of `flat` with the variables that it has found."""
        for held, state in enumerate(self._states):
            if state is None:
                continue
            layout.load_untrained(select_by_prefix(prefix, state.untrained))
            stored = select_by_prefix(prefix, state.variables)
            if isinstance(setup.problem, SupervisedProblem) and layout is setup.x:
                stored = setup.problem.inherit(stored, state.description)
            lacking = layout.load(flat[held], stored, int(setup.train.counts[held]))
            self._report_lacking(setup.agents[held].name, prefix, layout, lacking, stored)

    def _report_lacking(
        self,
        site: str,
        prefix: str,
        layout: VariableLayout,
        lacking: Collection[str],
        stored: NamedTensors,
    ) -> None:
        """Refuse a shared variable that could not be loaded. A local one starts afresh."""
        for entry in layout.entries:
            if entry.name not in lacking:
                continue
            if not entry.local:
                raise SettingError(
                    "init_from",
                    f"{self._path} has no {prefix}{entry.name} of shape {list(entry.shape)}; "
                    "use the same problem and features",
                )
            if entry.name in stored:
                message = (
                    f"{site}'s {prefix}{entry.name} has changed its shape, so it starts afresh"
                )
                self._warn(RunWarning(WarningKind.LOCAL_VARIABLE_RESET, message, site))

    def _share_untrained_tensors(self, layout: VariableLayout, transport: Transport) -> None:
        """Give the frozen layers and buffers to the sites that have no result to read them from."""
        shared = layout.untrained(lambda variable: not (variable.local or variable.pretrained))
        tensors = list(shared.values())
        if not tensors:
            return
        own = torch.cat([tensor.double().flatten() for tensor in tensors])
        lowest = torch.finfo(own.dtype).min
        # A mask may hold infinities, which cannot travel. Those entries are left as they are.
        offered = own.where(own.isfinite() & self._has_untrained_tensors(), lowest)
        agreed = transport.agree(
            offered[None], "max", content=TensorDisclosureKind.EARLIER_VARIABLES
        )
        pieces = agreed.where(agreed > lowest, own).split([tensor.numel() for tensor in tensors])
        for tensor, piece in zip(tensors, pieces, strict=True):
            tensor.copy_(piece.view(tensor.shape))


def _average_shared_variables(shared: Tensor, counts: Sequence[bool], transport: Transport) -> None:
    """Overwrite every row with the mean over all sites' agents for which `counts` is true."""
    # In float64 the mean of equal float32 values is exact.
    weights = shared.new_tensor(counts).double()[:, None]
    weighted = torch.cat([weights, shared * weights], 1)
    sums = transport.agree(weighted, "sum", content=TensorDisclosureKind.EARLIER_VARIABLES)
    shared[:] = sums[1:] / sums[0]
