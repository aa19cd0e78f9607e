"""A validated run with its graph, and what identifies it across nodes and restarts."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsbo_node.config.data import Files
from dsbo_node.config.run import Run, RunSource, split_class
from dsbo_node.config.section import IN_PROCESS
from dsbo_node.errors import InputError, SettingError, explained, suggest
from dsbo_node.folders import PROBLEM_COPY, read_json, write_atomically, write_json
from dsbo_node.graph.graph import Graph, build_graph
from dsbo_node.graph.reading import read_run

# Where things are and how long a run goes on do not change its mathematics.
_MATHEMATICS = {"problem", "data", "algorithm", "weighting", "compression", "seed", "dtype"}
_NOT_MATHEMATICS = {"algorithm": {"rounds"}, "data": {"path", *Files.model_fields}}


@dataclass(frozen=True)
class Plan:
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
        run = Run.model_validate(content["run"])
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
        settings = self.run.model_dump(mode="json", include=_MATHEMATICS, exclude=_NOT_MATHEMATICS)
        identity = dict(_flatten(settings)) | {"topology": self.graph.digest()}
        if self.run.init_from:
            identity["init_from"] = "given"
        for section in ("problem", "algorithm"):
            if ":" in (reference := settings[section]["name"]):
                file, identity[f"{section}.name"] = split_class(reference, f"{section}.name")
                # A checkout on another system may have changed the line ends.
                source = b"\n".join(file.read_bytes().splitlines())
                identity[f"{section} source"] = hashlib.sha256(source).hexdigest()[:16]
        return identity

    def record(self, path: Path) -> None:
        """Write the settings to `path`, unless it holds a run that this one cannot continue."""
        identity = self.identity()
        if earlier := read_json(path):
            change = difference(earlier["identity"], "in the earlier run", identity, "now")
            if change:
                raise InputError(
                    f"cannot resume {path.parent}: {change}; "
                    "undo that, or start a new run (with init_from, from this one's variables)"
                )
        if ":" in self.run.problem.name:  # so that the folder can predict after a move
            source, _ = split_class(self.run.problem.name, "problem.name")
            write_atomically(path.with_name(PROBLEM_COPY), source.read_bytes())
        write_json(path, self.to_json() | {"identity": identity})

    def schedule(self) -> dict[str, Any]:
        """Settings that may change on resuming, but that all nodes must share."""
        shared = self.run.model_dump(
            mode="json", include={"eval_every", "checkpoint_every", "stop"}
        )
        return dict(_flatten(shared)) | {"algorithm.rounds": self.run.algorithm.rounds}


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif len(text := json.dumps(value)) > 200:  # it must fit a handshake and a message
            yield prefix + key, f"a long value ({hashlib.sha256(text.encode()).hexdigest()[:16]})"
        elif value is not None:
            yield prefix + key, value


def difference(a: Mapping[str, Any], at_a: str, b: Mapping[str, Any], at_b: str) -> str | None:
    """The first setting on which two identities differ, in words."""
    for key in {**a, **b}:
        if a.get(key) != b.get(key):
            return f"{key} is {a.get(key, 'unset')} {at_a} but {b.get(key, 'unset')} {at_b}"
    return None
