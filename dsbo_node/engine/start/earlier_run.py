"""This module finds the newest state that each site has of the run that `init_from` names."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dsbo_node.engine.state.checkpoint_folder import CheckpointFolder
from dsbo_node.engine.state.state_registry import Snapshot
from dsbo_node.engine.state.tensor_files import read_result
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.problems.problem import NamedTensors
from dsbo_node.run_directory.layout import LOCAL, RESULT, NodeFolder
from dsbo_node.summaries.setup import EarlierInputSpec, EarlierProgress


@dataclass(frozen=True)
class EarlierState:
    """This is what one site finds of an earlier run, in a result or a checkpoint.

    Attributes:
        done: The round that the state is of.
        description: The earlier run's `InputSpec`.
        variables: The variables, under the names that a result gives them.
        is_checkpoint: Whether they come from a checkpoint.
        untrained: Frozen layers and buffers, which only a result has.
        members: The sites that wrote the checkpoint, if it says.
    """

    done: int
    description: dict[str, Any]
    variables: NamedTensors
    is_checkpoint: bool = False
    untrained: NamedTensors = field(default_factory=dict)
    members: list[str] = field(default_factory=list)

    @property
    def progress(self) -> EarlierProgress:
        return EarlierProgress(self.done, not self.is_checkpoint, tuple(self.members))

    @property
    def inputs(self) -> EarlierInputSpec:
        return EarlierInputSpec(
            schema=self.description["schema"],
            base_checksum=self.description.get("base"),
            held_out=self.description.get("held_out"),
            basis=self.description.get("basis"),
        )

    def is_up_to_date(self, site: str, newest: EarlierProgress) -> bool:
        """Say whether this state counts beside the newest one of any site.

        A result is stale beside later checkpoints, and so is all that an absent site has.
        """
        if newest.is_result:
            return not self.is_checkpoint and self.done == newest.round
        return self.is_checkpoint and (not newest.members or site in newest.members)


def read_earlier_result(folder: Path) -> EarlierState | None:
    """Return the result that lies in the folder, if there is one."""
    if not (folder / RESULT).is_file():
        return None
    variables, description = read_result(folder / RESULT)
    return EarlierState(description.pop("round"), description, variables, untrained=variables)


def find_newest_state(site: NodeFolder, shared_result: EarlierState | None) -> EarlierState | None:
    """Return the site's newest checkpoint if that is newer than the result, and else the result."""
    result = shared_result or read_earlier_result(site.path)
    has_local_file = (site.private / LOCAL).is_file()
    if result and has_local_file:
        local_variables, _ = read_result(site.private / LOCAL)
        variables = result.variables | local_variables
        result = replace(result, variables=variables, untrained=variables)

    checkpoints = CheckpointFolder(site.private)
    result_round = result.done if result else 0
    for done in reversed(checkpoints.rounds()):
        if done == 0 or (done <= result_round and has_local_file):
            continue
        saved = checkpoints.try_load(done, lambda _: None)
        if saved is None:
            continue
        if result and done <= result_round:
            # The site may have been absent at the end. Then only this has its local variables.
            own = saved.get("own") if "own" in saved.parts else {}
            return replace(result, variables=own | result.variables)
        return _read_checkpoint(done, saved, result)
    return result


def _read_checkpoint(done: int, saved: Snapshot, result: EarlierState | None) -> EarlierState:
    return EarlierState(
        done=done,
        description=saved.get("description"),
        variables=saved.get("own"),
        is_checkpoint=True,
        untrained=result.untrained if result else {},
        members=ViewHistory.from_snapshot(saved, ()).members,
    )
