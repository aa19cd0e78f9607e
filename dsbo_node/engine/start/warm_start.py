"""`init_from`: a new run starts at an earlier one's variables."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dsbo_node.config.data import TableData
from dsbo_node.config.run import Run
from dsbo_node.data.earlier_splits import NO_RECORD, EarlierSplits
from dsbo_node.data.rows import Agent
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.saving.checkpoints import Checkpoints
from dsbo_node.engine.saving.state import Snapshot
from dsbo_node.engine.saving.tensor_files import read_result, under
from dsbo_node.engine.start.setup import Point, Setup
from dsbo_node.engine.start.split_records import read_split_record
from dsbo_node.engine.views.attendance import Attendance
from dsbo_node.errors import SettingError
from dsbo_node.folders import LOCAL, RESULT, RunFolder
from dsbo_node.plan import Plan
from dsbo_node.problems.layout import VariableLayout
from dsbo_node.problems.problem import Named
from dsbo_node.problems.supervised import Supervised
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind
from dsbo_node.summaries.setup import EarlierInputs, EarlierProgress, EarlierRunSummary
from dsbo_node.summaries.tensors import TensorContent


@dataclass(frozen=True)
class EarlierRun:
    """What one agent finds of it, under the names of a result."""

    done: int
    description: dict[str, Any]
    variables: Named
    is_checkpoint: bool = False
    untrained: Named = field(default_factory=dict)  # only a result has frozen layers and buffers
    members: list[str] = field(default_factory=list)  # that wrote the checkpoint, if it says

    @property
    def progress(self) -> EarlierProgress:
        return EarlierProgress(self.done, not self.is_checkpoint, tuple(self.members))

    @property
    def inputs(self) -> EarlierInputs:
        return EarlierInputs(
            schema=self.description["schema"],
            base_checksum=self.description.get("base"),
            held_out=self.description.get("held_out"),
        )

    def is_up_to_date(self, site: str, newest: EarlierProgress) -> bool:
        """A result is stale beside later checkpoints, and so is all that an absent site has."""
        if newest.is_result:
            return not self.is_checkpoint and self.done == newest.round
        return self.is_checkpoint and (not newest.members or site in newest.members)


def add_own_variables(snapshot: Snapshot, setup: Setup, point: Point) -> None:
    """For a node's checkpoint, so that a new run can start from one that lost a site for good."""
    if len(setup.agents) == 1:
        levels = (("x", setup.x, point.x), ("model", setup.y, point.y))
        own = {
            f"{prefix}.{name}": view
            for prefix, layout, flat in levels
            for name, view in layout.views(flat[0]).items()
        }
        snapshot.put("description", setup.description)
        snapshot.put("own", own)


def has_own_rows(run: Run) -> bool:
    """Whether each site brings its own rows, rather than getting a share of one set."""
    return run.data is None or (isinstance(run.data, TableData) and not run.divides_rows)


class WarmStart:
    """A site that is new needs no copy of the earlier run: it takes the others' mean."""

    def __init__(self, path: Path, agents: Sequence[Agent], warn: Warn) -> None:
        self._path, self._warn, shared = path, warn, _from_result(path)
        self._found = [_newest(RunFolder(path), agent.name, shared) for agent in agents]
        self._records = {a.name: read_split_record(RunFolder(path).node(a.name)) for a in agents}

    def survey(self, transport: Transport) -> EarlierRunSummary:
        found = [earlier for earlier in self._found if earlier]
        agreed = transport.merge(
            EarlierRunSummary(
                inputs=found[0].inputs if found else None,
                newest=max((earlier.progress for earlier in found), default=None),
                some_lack_a_result=not any(earlier.untrained for earlier in found),
                recording_sites=next((each[1] for each in self._records.values() if each), None),
            )
        )
        if agreed.inputs is None:
            raise SettingError(
                "init_from",
                f"no node finds a result or checkpoint in {self._path}; name a run directory",
            )
        return agreed

    def earlier_splits(self, sites: Sequence[str], plan: Plan) -> dict[str, EarlierSplits]:
        """By site. The rows of a site that has left may now be anywhere, under another name."""
        splits = {}
        are_all_here = bool(sites) and {*sites} <= {*plan.first_roster} and has_own_rows(plan.run)
        for name, found in self._records.items():
            is_complete = are_all_here and (found is not None or name not in sites)
            splits[name] = EarlierSplits(found[0] if found else NO_RECORD, is_complete)
        return splits

    def apply(self, setup: Setup, survey: EarlierRunSummary, transport: Transport) -> Point:
        """The starting point. Frozen layers go into the modules, which no checkpoint holds."""
        assert survey.inputs and survey.newest
        counts = [
            earlier is not None and earlier.is_up_to_date(agent.name, survey.newest)
            for agent, earlier in zip(setup.agents, self._found, strict=True)
        ]
        self._warn_of_held_out_rows(setup, survey.inputs)
        if survey.inputs.base_checksum not in (None, setup.description.get("base")):
            raise SettingError("init_from", "the earlier run had another pretrained network")
        starts = []
        for prefix, layout, usual in (
            ("x.", setup.x, setup.start.x),
            ("model.", setup.y, setup.start.y),
        ):
            start = self._load(prefix, layout, usual.clone(), setup)
            # In float64 the mean of equal float32 values is exact.
            held = start.new_tensor(counts).double()[:, None]
            weighted = torch.cat([held, start[:, : layout.shared] * held], 1)
            sums = transport.agree(weighted, "sum", content=TensorContent.EARLIER_VARIABLES)
            start[:, : layout.shared] = sums[1:] / sums[0]
            starts.append(start)
            if survey.some_lack_a_result:
                self._share_untrained(layout, transport)
        return Point(*starts)

    def _warn_of_held_out_rows(self, setup: Setup, earlier: EarlierInputs) -> None:
        held_out = setup.description.get("held_out")
        has_unrecorded_splits = not setup.origins[0].split_record
        if not held_out and setup.run.data and setup.run.holdout_fraction(True):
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

    def _load(self, prefix: str, layout: VariableLayout, start: Tensor, setup: Setup) -> Tensor:
        for held, earlier in enumerate(self._found):
            if not earlier:
                continue
            layout.load_untrained(under(prefix, earlier.untrained))
            stored = under(prefix, earlier.variables)
            if isinstance(setup.problem, Supervised) and layout is setup.x:
                stored = setup.problem.inherit(stored, earlier.description)
            lacking = layout.load(start[held], stored, int(setup.train.counts[held]))
            for entry in (entry for entry in layout.entries if entry.name in lacking):
                if not entry.local:
                    raise SettingError(
                        "init_from",
                        f"{self._path} has no {prefix}{entry.name} of shape {list(entry.shape)}; "
                        "use the same problem and features",
                    )
                if entry.name in stored:
                    name = setup.agents[held].name
                    message = (
                        f"{name}'s {prefix}{entry.name} has changed its shape, so it starts afresh"
                    )
                    self._warn(RunWarning(WarningKind.LOCAL_VARIABLE_RESET, message, name))
        return start

    def _share_untrained(self, layout: VariableLayout, transport: Transport) -> None:
        shared = layout.untrained(lambda variable: not (variable.local or variable.pretrained))
        if not (tensors := list(shared.values())):
            return
        own = torch.cat([tensor.double().flatten() for tensor in tensors])
        lowest = torch.finfo(own.dtype).min
        has_them = any(earlier and earlier.untrained for earlier in self._found)
        # A mask may hold infinities, which cannot travel. Those entries are left as they are.
        offered = own.where(own.isfinite() & has_them, lowest)
        agreed = transport.agree(offered[None], "max", content=TensorContent.EARLIER_VARIABLES)
        pieces = agreed.where(agreed > lowest, own).split([tensor.numel() for tensor in tensors])
        for tensor, piece in zip(tensors, pieces, strict=True):
            tensor.copy_(piece.view(tensor.shape))


def _from_result(folder: Path) -> EarlierRun | None:
    if not (folder / RESULT).is_file():
        return None
    variables, description = read_result(folder / RESULT)
    return EarlierRun(description.pop("round"), description, variables, untrained=variables)


def _newest(folder: RunFolder, name: str, shared: EarlierRun | None) -> EarlierRun | None:
    own = folder.node(name)
    result, checkpoints = shared or _from_result(own.path), Checkpoints(own.private)
    has_local = (own.private / LOCAL).is_file()
    if result and has_local:
        variables = result.variables | read_result(own.private / LOCAL)[0]
        result = replace(result, variables=variables, untrained=variables)
    for done in reversed(checkpoints.rounds()):
        is_newer = done > (result.done if result else 0)
        if (is_newer or (done and not has_local)) and (
            saved := checkpoints.try_load(done, lambda _: None)
        ):
            if result and not is_newer:  # it was absent at the end, with its local variables
                kept = saved.get("own") if "own" in saved.parts else {}
                return replace(result, variables=kept | result.variables)
            untrained, members = (
                result.untrained if result else {},
                Attendance.of(saved, ()).members,
            )
            return EarlierRun(
                done, saved.get("description"), saved.get("own"), True, untrained, members
            )
    return result
