"""A job is what a node or the simulator runs: the `Engine`, or other work in its place."""

from typing import Protocol

from dsbo_node.engine.comm.transport import Transport
from dsbo_node.engine.outputs.process_folders import ProcessFolders
from dsbo_node.engine.trainer import Outcome
from dsbo_node.lifecycle.engine_events import EventSink
from dsbo_node.lifecycle.recovery import Resumption
from dsbo_node.planning.plan import Plan
from dsbo_node.summaries.inventory import FolderInventory


class Job(Protocol):
    """A job reads its rows when it is built. `run` is called again whenever a link has broken."""

    def inventory(self) -> FolderInventory:
        """Describe what the process has stored, from which the nodes agree on a `Resumption`."""

    def run(self, transport: Transport, resumption: Resumption) -> Outcome:
        """Do the work together with all other nodes, and write its outputs."""


class JobFactory(Protocol):
    """A factory builds a job for the `held` agents. It has no rounds, and so takes no commands."""

    def __call__(
        self, plan: Plan, *, held: range, folders: ProcessFolders, emit: EventSink
    ) -> Job: ...
