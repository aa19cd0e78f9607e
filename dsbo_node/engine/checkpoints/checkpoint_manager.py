"""This module finds what a process has stored of a run at a start, and adds to it at each commit.

A commit has three steps. Each node writes its checkpoint, all nodes wait for each other, and each
then records the round as committed. Only after that may a node delete older checkpoints.
"""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

from dsbo_node.common.run_warnings import Warn
from dsbo_node.data.stacked_split import StackedSplit
from dsbo_node.engine.checkpoints.commit_record import CommitRecord
from dsbo_node.engine.checkpoints.input_checksums import InputChecksums
from dsbo_node.engine.comm.transport import Transport, barrier
from dsbo_node.engine.hooks.catalog import is_final_checkpoint
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.state.checkpoint_folder import CheckpointFolder
from dsbo_node.engine.state.state_registry import Snapshot, StateRegistry
from dsbo_node.engine.state.view_history import ViewHistory
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.result_header import result_round
from dsbo_node.summaries.inventory import CheckpointLineage, FolderInventory, digest_views
from dsbo_node.summaries.progress import CommonCheckpoints


class CheckpointManager:
    """A checkpoint manager keeps a process's checkpoints and its record of commits.

    The `lifecycle` package decides where a run goes on from. This class does the reading and
    writing for those decisions.
    """

    def __init__(
        self, plan: Plan, name: str, private: Path, results: list[Path], warn: Warn
    ) -> None:
        """Take as `results` the paths at which this process may write a result, its own first."""
        self._plan = plan
        self._name = name
        self._results = results
        self._warn = warn
        self._folder = CheckpointFolder.of_run(private, plan, results)
        self._record = CommitRecord(private)
        self._inputs: InputChecksums | None = None
        # The checksums are slow, so they are computed again only if these rows are replaced.
        self._rows_of_inputs: StackedSplit | None = None
        # The newest intact checkpoint is kept from `inventory`, so that it is read only once.
        self._newest: Snapshot | None = None
        self._newest_round = 0
        self._previous_round = 0  # The run went on from this round, or last committed it.
        self._settled_round = 0

    def inventory(self) -> FolderInventory:
        """Describe what the folder holds, without changing any file."""
        stamps, lineages = self._read_checkpoints()
        record = self._record
        record.reload()
        horizon = record["horizon"]
        if self._newest and self._newest_round:
            horizon = self._newest.get("progress").horizon
        if "settled" in record:
            self._settled_round = record["settled"]
        else:
            self._settled_round = self._infer_settled_round(lineages)
        return FolderInventory(
            name=self._name,
            checkpoints=stamps,
            result_round=max(map(result_round, self._results)),
            committed_round=record["round"],
            horizon=horizon,
            has_taken_part=self._inputs is not None,
            lineages=lineages,
            term=max([record["term"], *(lineage.term for lineage in lineages.values())]),
            first_term=self._first_term(),
            commit_term=record["committed_in"],
            settled_round=self._settled_round,
            own_result_round=result_round(self._results[0]),
        )

    def _read_checkpoints(self) -> tuple[dict[int, int | None], dict[int, CheckpointLineage]]:
        """Return each round's stamp, which is None for a damaged file, and its lineage.

        There are lineages only where the run's members may change.
        """
        plan = self._plan
        stamps: dict[int, int | None] = {}
        lineages: dict[int, CheckpointLineage] = {}
        self._newest = None
        self._newest_round = 0
        for done in self._folder.rounds():
            saved = self._folder.try_load(done, self._warn)
            if saved is None:
                stamps[done] = None
                continue
            self._newest = saved
            self._newest_round = done
            history = ViewHistory.from_snapshot(saved, plan.first_roster)
            stamps[done] = _compute_stamp(saved, history)
            if done and (plan.is_elastic or plan.former_rosters or history.views):
                lineages[done] = CheckpointLineage(
                    term=history.term,
                    members=tuple(history.members),
                    cut=history.cut_edges,
                    attempt=history.attempt,
                    is_last=is_final_checkpoint(saved, plan.run),
                    view_digests=digest_views(history.views),
                )
        return stamps, lineages

    def _infer_settled_round(self, lineages: Mapping[int, CheckpointLineage]) -> int:
        """Return the round that a result, or the same group's next commit, proves to be settled."""
        committed = self._record["round"]
        if committed not in lineages:
            return 0
        if result_round(self._results[0]) == committed:
            return committed
        term = lineages[committed].term
        rounds_of_term = [done for done, lineage in lineages.items() if lineage.term == term]
        return max((done for done in rounds_of_term if done < committed), default=0)

    def _first_term(self) -> int | None:
        """Return the term since which this folder exists, or None if it has taken part in none."""
        if "since" in self._record:
            return self._record["since"]
        return 0 if any(self._folder.rounds()) else None

    def record_term(self, term: int, done: int) -> None:
        """Store the term of a group that goes on from round `done`.

        Call it before any agreement that could lead another node to a checkpoint of this term.
        """
        if term <= self._record["term"]:
            return
        first_term = self._first_term() if done else 0
        changes = {"term": term, "since": term if first_term is None else first_term}
        if done < self._settled_round:  # Damage has taken that round from all nodes.
            changes["settled"] = 0
        self._record.update(**changes)

    def open(self, done: int) -> Snapshot | None:
        """Return the checkpoint that the run goes on from, or None for round 0."""
        self._previous_round = done
        if not done:
            return None
        if self._newest and self._newest_round == done:
            return self._newest
        return self._folder.load(done)

    def open_checkpoint_of_leaving(self, history: ViewHistory) -> Snapshot | None:
        """Return the checkpoint at which this absent node left, if it still has that one."""
        done = history.last_round_of(self._name)
        if self._name in history.members or not done or done not in self._folder.rounds():
            return None
        saved = self._folder.try_load(done, self._warn)
        if saved and history.continues(
            ViewHistory.from_snapshot(saved, self._plan.first_roster), done
        ):
            return saved
        return None

    def require_same_inputs(self, setup: Setup, used: Snapshot | None) -> None:
        """Refuse other rows or frozen layers than the checkpoints here were computed from.

        `used` is the checkpoint that this process goes on from.
        """
        if self._inputs is None or self._rows_of_inputs is not setup.train:
            self._inputs = InputChecksums.of(setup)
            self._rows_of_inputs = setup.train
        # Where members change, the newest may be from a start that was given up, with other rows.
        if self._newest and self._newest_round and not self._plan.is_elastic:
            reference: Snapshot | None = self._newest
        else:
            reference = used
        self._newest = None  # A large model has no room for this copy during the rounds.
        if reference:
            self._inputs.require_same_as(
                reference.get("inputs", InputChecksums()), setup, self._warn
            )

    def finish_recovery(self, done: int, is_newest: bool, transport: Transport) -> None:
        """Wait until every node has opened its checkpoint, and complete an interrupted commit."""
        common = transport.merge(CommonCheckpoints(tuple(self._folder.rounds()))).rounds
        if is_newest and (earlier := [each for each in common if each < done]):
            self._folder.prune(earlier[-1], done)

    def mark_start(self) -> None:
        """Write the empty checkpoint of round 0, which shows that this node has taken part.

        Call it before any agreement that could lead another node to its first checkpoint.
        """
        self._folder.save(0, Snapshot())

    def register_state(self, registry: StateRegistry) -> None:
        """Give checkpoints the checksums that `require_same_inputs` has computed."""
        assert self._inputs
        registry.register_provider("inputs", lambda: self._inputs)

    def write(self, done: int, snapshot: Snapshot) -> None:
        self._folder.save(done, snapshot)

    def commit(self, done: int, horizon: int, transport: Transport) -> None:
        """Wait until all members have written this round's checkpoint, and delete older ones."""
        self.note_commit(done, horizon, transport)
        self._folder.prune(self._previous_round, done)
        self._previous_round = done

    def note_commit(self, done: int, horizon: int, transport: Transport) -> None:
        """Wait until all members hold this round, and store that; see `lifecycle.view_decision`."""
        barrier(transport)
        # A later term may have gone on from an earlier round, and then it is the one that counts.
        if term := self._record["term"]:
            self._record.update(round=done, horizon=horizon, committed_in=term)
        elif done > self._record["round"]:
            self._record.update(round=done, horizon=horizon)
        if term and self._plan.run.absence:
            barrier(transport)
            self._record.update(settled=done)


def _compute_stamp(saved: Snapshot, history: ViewHistory) -> int:
    """Return a checksum of what all nodes' checkpoints of one round must have in common.

    It tells apart two runs, or two tries at one round, whose settings differ in what may change.
    """
    if "progress" not in saved.parts:
        return 0
    shared = [
        saved.get("progress").horizon,
        vars(saved.get("stop")),
        history.views,
        history.term,
    ]
    return zlib.crc32(json.dumps(shared, sort_keys=True).encode())
