"""A validated run with its graph, and what identifies it across nodes and restarts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dsbo_node.config.roles import flat_settings, with_stored_values
from dsbo_node.config.run import Run, RunSource, split_class
from dsbo_node.config.section import IN_PROCESS, Role
from dsbo_node.errors import InputError, SettingError, explained, suggest
from dsbo_node.folders import PROBLEM_COPY
from dsbo_node.graph.graph import Graph, build_graph
from dsbo_node.graph.reading import read_run
from dsbo_node.local_code import digest, imports_digest
from dsbo_node.storage import read_json, write_atomically, write_json


@dataclass(frozen=True)
class Plan:
    """All that is known of a run before any data is read. Nodes and launchers pass it as JSON."""

    run: Run
    graph: Graph
    source: str  # the run file's name, for messages

    @classmethod
    def read(
        cls, source: RunSource, overrides: Mapping[str, Any] | None = None, base: Path | None = None
    ) -> "Plan":
        if not isinstance(source, Mapping) and Path(source).name == "run.json" and not overrides:
            return cls._recorded(Path(source))
        plan = cls(*read_run(source, overrides or {}, base))
        try:
            plan.identity()  # reads the user's source files, so a missing one is reported now
        except SettingError as error:
            raise explained(error, plan.source) from None
        return plan

    @classmethod
    def _recorded(cls, path: Path) -> "Plan":
        """As a run directory or a deployment holds it."""
        try:
            return cls.from_json(read_json(path) or {})
        except (KeyError, ValueError):
            raise InputError(
                f"{path} is not the run.json of a run or deployment; give a run file"
            ) from None

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Plan":
        run = Run.from_stored(content["run"])
        return cls(run, build_graph(run.topology), content["source"])

    def to_json(self) -> dict[str, Any]:
        return {"source": self.source, "run": self.run.model_dump(mode="json", exclude_none=True)}

    def require_distributable(self) -> None:
        """Refuses what only the simulator can do."""
        if self.run.true_hypergradient:
            raise InputError(
                f"{self.source}: true_hypergradient needs all rows in one place; use --backend sim"
            )
        for name in (self.run.problem.name, self.run.algorithm.name):
            if name.startswith(IN_PROCESS):
                raise InputError(
                    f"nodes cannot import {name}; use backend='sim', or put it in a file"
                )

    def require_guarded(self) -> None:
        """For nodes that start as they are. Backends and deployments bring their own TLS."""
        exposed = [name for name, node in self.run.topology.nodes.items() if node.exposed]
        if exposed and not self.run.tls and not self.run.insecure:
            raise InputError(
                f"{self.source}: tls: missing, but other machines can reach {exposed[0]}; "
                "run `dsbo certs` and add tls: {path: certs}, or say insecure: true"
            )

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
        return identity, problem_source

    def schedule(self) -> dict[str, Any]:
        """Settings that may change on resuming, but that all nodes must share."""
        return flat_settings(self.run, Role.SHARED)

    def continuing(self, path: Path) -> "Plan":
        """This plan as it goes on from the run whose settings are at `path`, if there is one.

        What the run file leaves out takes the stored value, so a new default changes no old run.
        """
        if not (stored := read_json(path)):
            return self
        try:
            earlier = Run.from_stored(stored["run"])
        except (KeyError, ValueError):
            raise InputError(f"cannot resume: this dsbo cannot read {path}; upgrade it") from None
        plan = self._with_values_of(earlier)
        now = plan.identity()
        # A release records no setting that came after it, and not always the imported files.
        imports = {key: value for key, value in now.items() if key.endswith(" imports")}
        before = imports | flat_settings(earlier) | stored["identity"]
        if change := difference(before, "in the earlier run", now, "now"):
            raise InputError(
                f"cannot resume {path.parent}: {change}; "
                "undo that, or start a new run (with init_from, from this one's variables)"
            )
        return plan

    def _with_values_of(self, earlier: Run) -> "Plan":
        run = with_stored_values(self.run, earlier)
        if run.topology == self.run.topology:
            return replace(self, run=run)
        try:
            return replace(self, run=run, graph=build_graph(run.topology))
        except ValueError:  # the nodes have changed, which the identity will tell
            return self

    def record(self, path: Path) -> None:
        if source := self._as_first_read[1]:  # so that the folder can predict after a move
            write_atomically(path.with_name(PROBLEM_COPY), source)
        write_json(path, self.to_json() | {"identity": self.identity()})


def difference(a: Mapping[str, Any], at_a: str, b: Mapping[str, Any], at_b: str) -> str | None:
    """The first setting on which two identities differ, in words."""
    for key in {**a, **b}:
        if a.get(key) != b.get(key):
            return f"{key} is {a.get(key, 'unset')} {at_a} but {b.get(key, 'unset')} {at_b}"
    return None
