"""`EvaluationRun` is the model of a run file as `dsbo evaluate` reads it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from dsbo_node.config.data import TableData
from dsbo_node.config.paths import FilePath
from dsbo_node.config.run import Run
from dsbo_node.config.section import BadKey, NotInIdentity
from dsbo_node.config.table_files import SplitFiles

# An evaluation reads these keys of a run file. All others are about training, and are ignored.
_USED_KEYS = (
    "format",
    "topology",
    "data",
    "seed",
    "report",
    "max_restarts",
    "timeouts",
    "tls",
    "insecure",
    "ssh",
)
# Links and the lifecycle take a whole `Run`. Nothing is built from these sections.
_UNUSED_SECTIONS = {
    "problem": {"name": "l2-tuning"},
    "algorithm": {"name": "dsgda-local", "rounds": 1},
}
_PRIVACY_REFUSAL = (
    "it does not cover `dsbo evaluate`, whose sums carry no noise. Give the rows as `test` files "
    "to the private run, which scores them within its budget; or remove `privacy`, if the sites "
    "may share exact scores or if each evaluates alone, in a topology of one node"
)


class EvaluationRun(Run):
    """An evaluation is a run without rounds, whose sites score stored models on their rows.

    Attributes:
        models: The run directories of the models. Each site may keep them in another place.
    """

    models: NotInIdentity[Annotated[list[FilePath], Field(min_length=1, max_length=2)]]

    @model_validator(mode="before")
    @classmethod
    def _ignore_training(cls, value: Any) -> Any:
        if not isinstance(value, Mapping):
            return value
        if value.get("privacy"):
            raise BadKey("privacy", _PRIVACY_REFUSAL)
        ignored = Run.model_fields.keys() - _USED_KEYS
        return {key: each for key, each in value.items() if key not in ignored} | _UNUSED_SECTIONS

    # The next three replace the checks of `Run` that have the same names.

    @model_validator(mode="after")
    def _check_compatibility(self) -> Self:
        if self.data is None:
            message = "a problem's own `load` is not called; name files, with data: {name: table}"
            raise BadKey("data", message)
        return self

    @model_validator(mode="after")
    def _check_node_budgets(self) -> Self:
        for name, node in self.topology.nodes.items():
            if node.privacy:
                raise BadKey(("topology", "nodes", name, "privacy"), _PRIVACY_REFUSAL)
        return self

    @model_validator(mode="after")
    def _check_data_files(self) -> Self:
        nodes_have_files = isinstance(self.data, TableData) and not self.divides_rows
        for name, node in self.topology.nodes.items():
            if nodes_have_files and not (node.data and choose_scored_split(node.data)):
                fix = "give every node `data: {test: FILE}`, or give one data.test to divide"
                raise BadKey("data", f"node {name} has no file to score; {fix}")
            if node.data and not nodes_have_files:
                fix = "use {name: table} without files, or remove the node's"
                raise BadKey("data", f"node {name} names its own files; {fix}")
        names_sites = isinstance(self.data, TableData) and self.data.site and self.divides_rows
        if names_sites and self.data and self.data.partition != "by-column":
            raise BadKey(("data", "site"), "add partition: by-column, or remove it")
        return self

    @property
    def divides_rows(self) -> bool:
        if isinstance(self.data, TableData):
            return choose_scored_split(self.data) is not None
        return super().divides_rows

    @property
    def model_names(self) -> list[str]:
        """What messages call the models: their folders' last parts, as many as tell them apart."""
        paths = [Path(*model.parts[1:]) for model in self.models]
        for count in range(1, max(len(path.parts) for path in paths) + 1):
            names = ["/".join(path.parts[-count:]) for path in paths]
            if len(set(names)) == len(names):
                return names
        return [f"{path.name} ({number})" for number, path in enumerate(paths, 1)]


def choose_scored_split(files: SplitFiles) -> str | None:
    """Return the key of the one file that is scored, which is the one that is least fitted."""
    return next((split for split in ("test", "val", "train") if getattr(files, split)), None)
