"""How sites agree on a schema under `privacy`."""

from collections.abc import Mapping, Sequence

from dsbo_node.config.run import Run
from dsbo_node.data.rows import Merge
from dsbo_node.data.tables.agreement import Agreement, Contents, join_contents
from dsbo_node.data.tables.cells import Categories
from dsbo_node.data.tables.fields import Field, quantities
from dsbo_node.data.tables.findings import FileKey
from dsbo_node.data.tables.holdings import Holding, Part
from dsbo_node.data.tables.noised_contents import noised_levels, noised_moments
from dsbo_node.data.tables.outline import Outline, conflicts, join_outlines, outline_of
from dsbo_node.data.tables.readers.table import MAX_FEATURES
from dsbo_node.data.tables.schema import Schema
from dsbo_node.data.tables.sheet import Sheet
from dsbo_node.data.tables.spelling import key
from dsbo_node.data.tables.survey import Survey
from dsbo_node.errors import SettingError, some, suggest
from dsbo_node.privacy.accounting import Use
from dsbo_node.privacy.curator import Curator
from dsbo_node.privacy.disclosures import Disclosure, disclosing
from dsbo_node.run_warnings import RunWarning, Warn, WarningKind


class PrivateAgreement(Agreement):
    """Only the columns' names and kinds are sent as they are. No check compares sites' rows."""

    def __init__(
        self,
        run: Run,
        survey: Survey,
        sheets: dict[FileKey, Sheet],
        holdings: Sequence[Holding],
        merge: Merge,
        warn: Warn,
        curators: Mapping[str, Curator],
    ) -> None:
        super().__init__(run, survey, sheets, holdings, merge, warn)
        assert run.privacy
        self._sites = [(curators[each.agent.name], each.parts["train"]) for each in holdings]
        self._ranges = {key(name): ends for name, ends in run.privacy.ranges.items()}
        if any(sheet.indexed for sheet in sheets.values()):
            raise SettingError("privacy", "it does not cover LIBSVM files; give a dense table")

    def schema(self) -> Schema:
        columns = self._outline(spreads_indices=False)["columns"]
        numeric = [name for name, column in columns.items() if "text" not in column["kinds"]]
        if unknown := sorted(self._ranges.keys() - numeric):
            fix = suggest(unknown[0], numeric)
            raise SettingError(f"privacy.ranges.{unknown[0]}", f"no such numeric column; {fix}")
        contents: Contents = {}
        for item, of_site in (
            (Disclosure.LEVELS, self._levels),
            (Disclosure.MOMENTS, self._moments),
        ):
            with disclosing(item):
                contents |= self._agree(
                    (of_site(*site, columns) for site in self._sites), join_contents
                )
        for name, (low, high) in self._ranges.items():
            contents[name] = {"moments": [1, (low + high) / 2, ((high - low) / 4) ** 2]}
        fields = {
            name: self._field(name, each, contents.get(name)) for name, each in columns.items()
        }
        scaled = {name for name in numeric if name in contents and contents[name]["moments"][2]}
        self._warn_of_hidden([fields[name] for name in numeric if name not in scaled], fields)
        target = fields.pop(self._target)
        if target.levels is not None and len(target.levels) < 2:
            raise SettingError(
                "data.levels",
                f"under privacy, too few rows show the classes of '{target.name}'; list them, as "
                f"in levels: {{{target.name}: [no, yes]}}",
            )
        schema = Schema(list(fields.values()), target)
        if not 0 < (width := len(schema.feature_names)) <= MAX_FEATURES:
            raise SettingError(
                "data.levels", f"the columns give {width:,} features; list their levels"
            )
        return schema

    def sources(self) -> Field:
        name = self._settings.source or ""
        if key(name) not in self._declared:
            raise SettingError("data.levels", f"under privacy, list the sources of '{name}' here")
        self._require_named_sources()
        return Field(name, self._declared[key(name)])

    def _require_known_classes(self, earlier: Schema, whose: str) -> None:
        """A rare class stays at its site, so it is no reason to fail; see `TableSource`."""

    def _outline(self, spreads_indices: bool, earlier: object = ()) -> Outline:
        with disclosing(Disclosure.COLUMNS):
            outline: Outline = self._agree(
                (self._names_and_kinds(owner, part) for owner, _, part in self._parts),
                join_outlines,
            )
        self._refuse(conflicts(outline))
        return outline

    def _names_and_kinds(self, owner: str, part: Part) -> Outline:
        outline = outline_of(owner, Part.whole(part.sheet), False, self._target)
        for column in outline["columns"].values():
            kinds = {"text" if kind == "codes" else kind: owner for kind in column["kinds"]}
            column |= {"kinds": kinds, "most": 0, "largest": [0, 0], "hours": True}
        return outline

    def _levels(self, curator: Curator, part: Part, columns: Outline) -> Contents:
        found = {
            name: column
            for name, outline in sorted(columns.items())
            if "text" in outline["kinds"] and name not in self._declared
            if isinstance(column := self._column(part, name), Categories)
        }
        classes = {self._target: found.pop(self._target)} if self._target in found else {}
        levels = noised_levels(curator, Use.CLASSES, classes, part.rows)
        levels |= noised_levels(curator, Use.LEVELS, found, part.rows)
        return {name: {"levels": own} for name, own in levels.items()}

    def _moments(self, curator: Curator, part: Part, columns: Outline) -> Contents:
        found = {
            name: quantities(self._column(part, name), part.rows)
            for name, outline in sorted(columns.items())
            if "text" not in outline["kinds"] and name not in self._ranges
        }
        return {name: {"moments": own} for name, own in noised_moments(curator, found).items()}

    def _warn_of_hidden(self, unscaled: Sequence[Field], fields: Mapping[str, Field]) -> None:
        if names := some(repr(field.name) for field in unscaled):
            message = (
                f"under privacy, too few rows show the scale of {names}; "
                "unless the values are near 1, give [lowest, highest] under privacy.ranges"
            )
            self._warn(RunWarning(WarningKind.HIDDEN_SCALES, message))
        if empty := [
            repr(f.name) for name, f in fields.items() if f.levels == [] and name != self._target
        ]:
            message = (
                f"under privacy, no level of {some(empty)} has enough rows to be sent, so the "
                "model goes without; list the levels under data.levels"
            )
            self._warn(RunWarning(WarningKind.HIDDEN_LEVELS, message))
