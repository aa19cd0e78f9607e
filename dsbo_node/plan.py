"""A validated run with its graph, and what identifies it across nodes and restarts."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from dsbo_node.config.algorithms import AlgorithmSettings
from dsbo_node.config.compatibility import Combination, find_conflict
from dsbo_node.config.compression import Sparsification
from dsbo_node.config.data import TableData
from dsbo_node.config.document import Document
from dsbo_node.config.features import Feature
from dsbo_node.config.roles import difference, flat_settings, stored_form
from dsbo_node.config.run import Run, RunSource, split_class
from dsbo_node.config.section import CLASSES_IN_PROCESS, Role
from dsbo_node.errors import InputError, SettingError, explained, some, suggest
from dsbo_node.folders import PROBLEM_COPY, RunFolder
from dsbo_node.graph.builder import build_graph
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.reading import read_run
from dsbo_node.graph.timetable import Timetable
from dsbo_node.local_code import digest, imports_digest, methods_digest
from dsbo_node.migrations.run_record import RUN_RECORD_FORMAT, upgrade_run_record
from dsbo_node.storage import read_json, write_atomically, write_json


def read_run_record(path: Path) -> dict[str, Any] | None:
    """Return the content of a `run.json` in the current format, or None if it is not there."""
    stored = read_json(path, RUN_RECORD_FORMAT)
    if stored is None:
        return None
    try:
        return upgrade_run_record(stored)
    except (KeyError, ValueError):
        raise InputError(
            f"{path} is not the run.json of a run or deployment; give a run file"
        ) from None


@dataclass(frozen=True)
class Plan:
    """All that is known of a run before any data is read. Nodes and launchers pass it as JSON."""

    run: Run
    graph: Graph
    source: str  # the run file's name, for messages
    former_rosters: tuple[tuple[str, ...], ...] = ()  # the nodes before each change, oldest first

    @classmethod
    def read(
        cls,
        source: RunSource,
        overrides: Mapping[str, Any] | None = None,
        base: Path | None = None,
        any_method: bool = False,
    ) -> "Plan":
        """With `any_method`, the caller must see to `require_fitting_method`."""
        if not isinstance(source, Mapping) and Path(source).name == "run.json":
            if not overrides:
                return cls._recorded(Path(source))
            if "run" in Document.read(Path(source)).content:
                raise InputError(f"--set cannot change {source}, a run's record; give a run file")
        plan = cls(*read_run(source, overrides or {}, base))
        try:
            plan._require_compatible(None if any_method else plan.run.algorithm)
            plan._require_cuts_are_edges()
            plan.identity()  # reads the user's source files, so a missing one is reported now
        except SettingError as error:
            raise explained(error, plan.source) from None
        return plan

    def require_fitting_method(self) -> None:
        """Refuse a method that does not support the way in which this run's agents mix."""
        self._require_compatible(self.run.algorithm)

    def _require_compatible(self, method: AlgorithmSettings | None) -> None:
        """Check all the run's features against each other, and against the method if given."""
        compression = self.run.compression
        combination = Combination(
            features=self.run.used_features | self._mixing_features(),
            method=method,
            problem=self.run.problem,
            compression=compression.name
            if isinstance(compression, Sparsification)
            else compression,
            has_lossy_links=self.graph.fleet.is_lossy,
        )
        if conflict := find_conflict(combination):
            raise conflict.as_error()

    def _mixing_features(self) -> set[Feature]:
        """Return the features that say how the agents mix."""
        features = set()
        if self.graph.schedule.is_directed:
            features.add(Feature.DIRECTED_GRAPH)
        if not self.graph.schedule.is_static_undirected:
            features.add(Feature.DIRECTED_OR_CHANGING_GRAPH)
        if not self.graph.is_balanced:
            features.add(Feature.UNBALANCED_WEIGHTS)
        if self.run.compression != "none":
            features.add(Feature.COMPRESSION)
        if isinstance(self.run.compression, Sparsification):
            features.add(Feature.SPARSIFICATION)
        if self.is_elastic:
            features.add(Feature.MEMBERSHIP_CHANGES)
        return features

    def _require_cuts_are_edges(self) -> None:
        views = self.run.topology.views or []
        edges = {frozenset(pair) for pair in self._named_edges()} if views else set()
        for number, view in enumerate(views):
            for a, b in view.cut:
                if frozenset((a, b)) not in edges:
                    key = f"topology.views.{number}.cut"
                    raise SettingError(key, f"[{a}, {b}] is no edge; remove it", public=True)

    def _named_edges(self) -> Iterator[tuple[str, str]]:
        names = self.graph.names
        return ((names[a], names[b]) for a, b in self.graph.edges.tolist())

    @classmethod
    def _recorded(cls, path: Path) -> "Plan":
        """As a run directory or a deployment holds it."""
        try:
            return cls.from_json(read_run_record(path) or {})
        except (KeyError, ValueError):
            raise InputError(
                f"{path} is not the run.json of a run or deployment; give a run file"
            ) from None

    @classmethod
    def stored_in(cls, folder: RunFolder) -> "Plan":
        if not (stored := read_run_record(folder.settings)):
            raise InputError(f"{folder.path} holds no run; name the folder that a run wrote")
        return cls.from_json(stored)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Plan":
        run = Run.model_validate(content["run"])
        former = tuple(map(tuple, content.get("former_rosters", ())))
        return cls(run, build_graph(run.topology), content["source"], former)

    def to_json(self) -> dict[str, Any]:
        former = {"former_rosters": self.former_rosters} if self.former_rosters else {}
        return {
            "format": RUN_RECORD_FORMAT,
            "source": self.source,
            "run": stored_form(self.run),
        } | former

    @cached_property
    def timetable(self) -> Timetable:
        return Timetable(self.run.topology, self._named_edges(), self.run.algorithm.rounds)

    @cached_property
    def is_elastic(self) -> bool:
        """Whether the run may go on without some of its nodes."""
        has_planned_changes = self.run.topology.plans_membership_changes
        return bool(self.run.absence) or has_planned_changes or self.graph.fleet.comes_and_goes

    @property
    def first_roster(self) -> tuple[str, ...]:
        return (*self.former_rosters, self.graph.names)[0]

    @cached_property
    def everyone(self) -> tuple[str, ...]:
        """All nodes that the run has ever had. A node keeps its place here, and so its rows."""
        return tuple(dict.fromkeys(chain(*self.former_rosters, self.graph.names)))

    def index(self, name: str) -> int:
        if name not in self.graph.names:
            fix = suggest(name, self.graph.names)
            raise InputError(f"--name: {self.source} has no node '{name}'; {fix}")
        return self.graph.names.index(name)

    def identity(self) -> dict[str, Any]:
        """The settings that decide the result, by dotted key."""
        return self._as_first_read[0]

    @cached_property
    def _as_first_read(self) -> tuple[dict[str, Any], bytes | None]:
        """The identity and the problem's source. A later edit is not what this process runs."""
        problem_source = None
        identity = flat_settings(self.run) | {"topology": self.graph.digest()}
        if self.run.init_from:  # each site may keep the earlier run in another place
            identity["init_from"] = "given"
        if Path(self.run.problem.pretrained or "").is_absolute():  # its checksum is compared
            identity["problem.params.model"] = "a folder"
        for section, (key, reference) in self.run.user_code.items():
            file, identity[key] = split_class(reference, key)
            identity[f"{section} source"] = digest(file)
            if imported := imports_digest(file):
                identity[f"{section} imports"] = imported
            if section == "problem":
                problem_source = file.read_bytes()
        names = {"problem": self.run.problem.name, "algorithm": self.run.algorithm.name}
        for section, name in names.items():
            if name in CLASSES_IN_PROCESS:
                identity[f"{section} methods"] = methods_digest(CLASSES_IN_PROCESS[name])
        return identity, problem_source

    def shared_settings(self) -> dict[str, Any]:
        """Settings that may change on resuming, but that all nodes must share."""
        shared = flat_settings(self.run, Role.SHARED)
        if self.run.topology.plans_membership_changes:
            topology = self.run.topology
            planned = repr([[node.away for node in topology.nodes.values()], topology.views])
            shared["the checksum of `away` and `views`"] = zlib.crc32(planned.encode())
        has_own_files = isinstance(self.run.data, TableData) and not self.run.divides_rows
        if self.everyone != self.graph.names and not has_own_files:  # a node's place picks its rows
            shared["the list of all nodes so far, from a member's run.json,"] = some(
                self.everyone, 256
            )
        return shared

    def difference_from(self, other: "Plan", here: str, there: str) -> str | None:
        """The first setting that makes the other another experiment. It reads no file."""

        def settings(plan: Plan) -> dict[str, Any]:
            graph = {"topology": plan.graph.digest()}
            return flat_settings(plan.run) | graph | flat_settings(plan.run, Role.SHARED)

        return difference(settings(self), here, settings(other), there)

    def with_settings(self, **changes: Any) -> "Plan":
        """For sections of the run other than its topology."""
        return replace(self, run=self.run.model_copy(update=changes))

    def record(self, path: Path) -> None:
        if source := self._as_first_read[1]:  # so that the folder can predict after a move
            write_atomically(path.with_name(PROBLEM_COPY), source)
        write_json(path, self.to_json() | {"identity": self.identity()})
