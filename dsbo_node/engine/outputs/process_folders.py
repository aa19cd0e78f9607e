"""This module says where in the run directory one process writes."""

from dataclasses import dataclass, field
from pathlib import Path

from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import MOST_SCORED_AGENTS, RESULT, RunFolder


@dataclass(frozen=True)
class ProcessFolders:
    """These are the folders of a node's process, or of the simulator's.

    Attributes:
        run: The run directory. The first member writes the files at its top.
        private: The folder of the process's checkpoints, warnings and privacy ledger.
        results: The paths at which the process may write a result, its own one first.
        own_copy: The folder in which a node keeps a copy of the files at the top.
        private_by_site: The folders for warnings about single sites, where it holds several.
    """

    run: RunFolder
    private: Path
    results: list[Path]
    own_copy: RunFolder | None = None
    private_by_site: dict[str, Path] = field(default_factory=dict)

    @classmethod
    def of_node(cls, plan: Plan, run: RunFolder, name: str) -> "ProcessFolders":
        own = run.node(name)
        results = [own.path / RESULT]
        # Under `absence`, any node may come to be the first member.
        if name == plan.graph.names[0] or plan.run.absence:
            results.append(run.path / RESULT)
        return cls(run, own.private, results, own_copy=own.copy)

    @classmethod
    def of_simulator(cls, plan: Plan, run: RunFolder) -> "ProcessFolders":
        names = plan.graph.names
        private_by_site = {}
        if len(names) <= MOST_SCORED_AGENTS:
            private_by_site = {name: run.node(name).private for name in names}
        return cls(run, run.simulator, [run.path / RESULT], private_by_site=private_by_site)

    def list_shared(self, is_root: bool) -> list[RunFolder]:
        """Return where the process writes what all sites may know, its own copy first."""
        folders = []
        if self.own_copy:
            folders.append(self.own_copy)
        if is_root:
            folders.append(self.run)
        return folders
