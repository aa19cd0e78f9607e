"""A plan is a validated run with its graph. It identifies the run across nodes and restarts."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import (
    InputError,
    SettingError,
    as_user_error,
    join_limited,
    suggest_choice,
)
from dsbo_node.config.class_references import CLASSES_IN_PROCESS, split_class
from dsbo_node.config.data import TableData
from dsbo_node.config.document import SettingsDocument
from dsbo_node.config.evaluation import EvaluationRun
from dsbo_node.config.run import Run, RunSource
from dsbo_node.config.section import IdentityRole
from dsbo_node.config.settings_comparison import (
    describe_first_difference,
    dump_settings,
    flatten_settings,
)
from dsbo_node.files.durable_storage import read_json, write_atomically, write_json
from dsbo_node.graph.builder import build_graph
from dsbo_node.graph.graph import Graph
from dsbo_node.graph.hubs import HubRoutes
from dsbo_node.graph.membership_schedule import MembershipSchedule
from dsbo_node.graph.reading import read_run
from dsbo_node.migrations.run_record import RUN_RECORD_FORMAT, upgrade_run_record
from dsbo_node.planning import plan_checks
from dsbo_node.run_directory.layout import PROBLEM_COPY, RunFolder
from dsbo_node.user_code.local_imports import digest_imports, digest_methods, digest_source_file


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


def is_evaluation_record(record: Mapping[str, Any]) -> bool:
    """Say whether the content of a `run.json` is that of an evaluation, which has no model."""
    return "models" in record["run"]


@dataclass(frozen=True)
class _UserCodeSnapshot:
    """This is the user's code as it was first read. A later edit is not what this process runs."""

    identity: dict[str, Any]  # It has the classes' names, without their files, and checksums.
    problem_source: bytes | None

    @classmethod
    def take(cls, run: Run) -> "_UserCodeSnapshot":
        identity: dict[str, Any] = {}
        problem_source = None
        for section, (key, reference) in run.user_code.items():
            file, name = split_class(reference, key)
            identity[key] = name
            identity[f"{section} source"] = digest_source_file(file)
            if imported := digest_imports(file):
                identity[f"{section} imports"] = imported
            if section == "problem":
                problem_source = file.read_bytes()
        for section, name in (("problem", run.problem.name), ("algorithm", run.algorithm.name)):
            if name in CLASSES_IN_PROCESS:
                identity[f"{section} methods"] = digest_methods(CLASSES_IN_PROCESS[name])
        return cls(identity, problem_source)


@dataclass(frozen=True)
class Plan:
    """A plan is all that is known of a run before any data is read.

    Launchers pass it to their nodes as JSON, and a run directory stores it as `run.json`.
    """

    run: Run
    graph: Graph
    source: str  # This is the run file's name, for messages.
    former_rosters: tuple[tuple[str, ...], ...] = ()  # Each change adds one, oldest first.
    # This is the year in which the run began. Years of two digits in its tables are no later.
    year: int = field(default_factory=lambda: date.today().year)

    @classmethod
    def read(
        cls,
        source: RunSource,
        overrides: Mapping[str, Any] | None = None,
        base: Path | None = None,
        any_method: bool = False,
    ) -> "Plan":
        """Read and check a run file, the content of one, or a stored `run.json`.

        `overrides` replace settings by dotted key, and their relative paths start at `base`. With
        `any_method`, the caller must call `require_fitting_method` before it runs the plan.
        """
        if not isinstance(source, Mapping) and Path(source).name == "run.json":
            if not overrides:
                return cls._read_record(Path(source))
            if "run" in SettingsDocument.read(Path(source)).content:
                raise InputError(f"--set cannot change {source}, a run's record; give a run file")
        run, graph, name = read_run(source, overrides or {}, base)
        plan = cls(run, graph, name)
        try:
            plan_checks.require_compatible(
                run, graph, plan.is_elastic, None if any_method else plan.run.algorithm
            )
            plan_checks.require_cuts_are_edges(run, plan._named_edges())
            if run.secure_aggregation:
                plan_checks.require_sites_to_hide_among(plan.membership_schedule)
            plan.identity()  # This reads the user's source files, and so reports a missing one.
        except SettingError as error:
            raise as_user_error(error, plan.source) from None
        return plan

    def require_fitting_method(self) -> None:
        """Refuse a method that does not support the way in which this run's agents mix."""
        plan_checks.require_compatible(self.run, self.graph, self.is_elastic, self.run.algorithm)

    def _named_edges(self) -> Iterator[tuple[str, str]]:
        names = self.graph.names
        return ((names[a], names[b]) for a, b in self.graph.edges.tolist())

    @classmethod
    def _read_record(cls, path: Path) -> "Plan":
        """Read the `run.json` of a run directory or of a deployment."""
        try:
            plan = cls.from_json(read_run_record(path) or {})
        except (KeyError, ValueError):
            raise InputError(
                f"{path} is not the run.json of a run or deployment; give a run file"
            ) from None
        if plan.is_evaluation:
            raise InputError(f"{path} is the record of an evaluation; give a run file")
        return plan

    @classmethod
    def stored_in(cls, folder: RunFolder) -> "Plan":
        """Return the plan of the run that wrote this folder."""
        if not (stored := read_run_record(folder.settings)):
            raise InputError(f"{folder.path} holds no run; name the folder that a run wrote")
        return cls.from_json(stored)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Plan":
        """Rebuild a plan from what `to_json` gave, in the current format."""
        run_class = EvaluationRun if is_evaluation_record(content) else Run
        run = run_class.model_validate(content["run"])
        former = tuple(map(tuple, content.get("former_rosters", ())))
        year = content.get("year") or date.today().year
        return cls(run, build_graph(run.topology), content["source"], former, year)

    def to_json(self) -> dict[str, Any]:
        content: dict[str, Any] = {
            "format": RUN_RECORD_FORMAT,
            "source": self.source,
            "year": self.year,
            "run": dump_settings(self.run),
        }
        if self.former_rosters:
            content["former_rosters"] = self.former_rosters
        return content

    @cached_property
    def membership_schedule(self) -> MembershipSchedule:
        """The views that the run file plans."""
        return MembershipSchedule(self.run.topology, self._named_edges(), self.run.algorithm.rounds)

    @cached_property
    def hubs(self) -> HubRoutes:
        return HubRoutes(self.run.topology)

    @cached_property
    def is_elastic(self) -> bool:
        """Whether the run may go on without some of its nodes."""
        if self.is_evaluation:  # Its scores are of every site's rows.
            return False
        has_planned_changes = self.run.topology.plans_membership_changes
        return (
            bool(self.run.absence)
            or has_planned_changes
            or self.graph.fleet.has_availability_patterns
        )

    @property
    def is_evaluation(self) -> bool:
        """Whether the sites score stored models, and train nothing."""
        return isinstance(self.run, EvaluationRun)

    @property
    def first_roster(self) -> tuple[str, ...]:
        """The nodes with which the run began."""
        return self.former_rosters[0] if self.former_rosters else self.graph.names

    @cached_property
    def all_nodes_ever(self) -> tuple[str, ...]:
        """These are all nodes that the run has ever had. Each keeps its place, and so its rows."""
        whole_run = self.run.fold.roster if self.run.fold else ()
        return tuple(dict.fromkeys(chain(whole_run, *self.former_rosters, self.graph.names)))

    def is_hub(self, name: str) -> bool:
        """Say whether `--name` names a hub or else a site, and refuse any other name."""
        if name not in self.run.topology.hubs:
            self.index(name)
        return name in self.run.topology.hubs

    def index(self, name: str) -> int:
        """Return the number of the node that `--name` names."""
        if name not in self.graph.names:
            fix = suggest_choice(name, self.run.topology.nodes_and_hubs)
            raise InputError(f"--name: {self.source} has no node '{name}'; {fix}")
        return self.graph.names.index(name)

    def identity(self) -> dict[str, Any]:
        """Return the settings that decide the result, by dotted key, and checksums of user code."""
        return self._deciding_settings | self._user_code.identity

    @cached_property
    def _deciding_settings(self) -> dict[str, Any]:
        settings = flatten_settings(self.run) | {"topology": self.graph.digest()}
        # Each site may keep these in another place, so checksums of their content are compared.
        if self.run.init_from:
            settings["init_from"] = "given"
        if Path(self.run.problem.pretrained or "").is_absolute():
            settings["problem.params.model"] = "a folder"
        if isinstance(self.run, EvaluationRun):
            settings = {"the number of models to evaluate": len(self.run.models)} | settings
        return settings

    @cached_property
    def _user_code(self) -> _UserCodeSnapshot:
        return _UserCodeSnapshot.take(self.run)

    def shared_settings(self) -> dict[str, Any]:
        """Return the settings that may change on resuming, but must be the same at all nodes."""
        shared = flatten_settings(self.run, IdentityRole.SAME_AT_ALL_NODES)
        topology = self.run.topology
        if topology.plans_membership_changes:
            planned = repr([[node.away for node in topology.nodes.values()], topology.views])
            shared["the checksum of `away` and `views`"] = zlib.crc32(planned.encode())
        # Unless the nodes have files of their own, a node's place in `everyone` picks its rows.
        has_own_files = isinstance(self.run.data, TableData) and not self.run.divides_rows
        if self.all_nodes_ever != self.graph.names and not has_own_files:
            everyone = join_limited(self.all_nodes_ever, 256)
            shared["the list of all nodes so far, from a member's run.json,"] = everyone
        return shared

    def difference_from(self, other: "Plan", here: str, there: str) -> str | None:
        """Describe the first setting that makes `other` another experiment. No file is read.

        `here` and `there` say where each of the two plans comes from.
        """

        def settings_of(plan: Plan) -> dict[str, Any]:
            return (
                flatten_settings(plan.run)
                | {"topology": plan.graph.digest()}
                | flatten_settings(plan.run, IdentityRole.SAME_AT_ALL_NODES)
            )

        return describe_first_difference(settings_of(self), here, settings_of(other), there)

    def with_settings(self, **changes: Any) -> "Plan":
        """Return this plan with other settings, which are not validated, and the same graph."""
        return replace(self, run=self.run.model_copy(update=changes))

    def record(self, path: Path) -> None:
        """Write the plan as a `run.json`, with a copy of the user's problem beside it.

        The copy lets the folder predict after it has been moved.
        """
        if source := self._user_code.problem_source:
            write_atomically(path.with_name(PROBLEM_COPY), source)
        write_json(path, self.to_json() | {"identity": self.identity()})
