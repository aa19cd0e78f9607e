"""This module reads one table, infers the settings that it needs, and describes it."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dsbo_node.common.errors import InputError
from dsbo_node.config.data import TableData
from dsbo_node.config.table_files import TableFile
from dsbo_node.config.yaml_text import as_yaml_line
from dsbo_node.data.minimum_row_counts import MIN_ROWS
from dsbo_node.data.tables.agreement.classes import ClassComparison, count_labels
from dsbo_node.data.tables.agreement.measuring import count_levels, profile_table
from dsbo_node.data.tables.columns.column_types import CategoricalColumn, as_categories
from dsbo_node.data.tables.columns.table_typing import InferredSetting, infer_settings
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.issues import TableError
from dsbo_node.data.tables.name_normalisation import (
    match_levels,
    normalise_name,
    parse_numeric_markers,
    unify_levels,
)
from dsbo_node.data.tables.readers import read_table
from dsbo_node.data.tables.readers.raw_table import RawTable
from dsbo_node.summaries.base import join_all
from dsbo_node.summaries.table_disagreements import DisagreementKind
from launcher.descriptions.id_columns import choose_id_columns
from launcher.descriptions.site_description import (
    ROLES,
    Settings,
    SiteDescription,
    list_given_settings,
    merge_settings,
    validate_data_settings,
)
from launcher.descriptions.study import Study, join_descriptions
from launcher.terminal.formatting import format_count

FEWEST_ROWS_TO_SHOW_IDS = 20  # In fewer, a category's levels may all differ by chance.
# These markers of missing values tell nothing of a row. Any other word in a cell might.
_HARMLESS_MARKER = re.compile(
    r"\W*|#[\w/]+[!?]?|unknown|unk|missing|none|n\.?[ad]\.?", re.IGNORECASE
)


@dataclass(frozen=True)
class InspectedTable:
    """This is a table's exact description, and what else its owner should know of it.

    Attributes:
        description: The description, whose counts are not yet rounded.
        public_settings: Its settings, without the inferred ones that quote a word from a cell.
        class_counts: The rows of every class, also of the rare ones.
        label: The table's name in messages.
        notes: What was inferred about the file and its columns.
    """

    description: SiteDescription
    public_settings: Settings
    class_counts: dict[str, int]
    label: str
    notes: Sequence[str]

    @property
    def target(self) -> str:
        """The normalised name of the target."""
        return normalise_name(self.description.settings["target"])

    def find_rare_classes(self) -> list[str]:
        """Return the classes that the site would not name in a run."""
        if self.target in map(normalise_name, self.description.settings.get("levels", {})):
            return []
        named = self.description.profile.columns[self.target].levels
        return [label for label in self.class_counts if label not in named]

    def format_summary(self) -> Iterator[str]:
        rows = format_count(self.description.rows, "row")
        yield f"Site {self.description.site}: {rows} of {self.label}"
        for note in self.notes:
            yield f"  {note}"


def inspect_table(path: Path, site: str, file: str, given: Settings) -> InspectedTable:
    """Read the table at `path` once, with the `given` keys of `data`, and describe it.

    `file` is how the run file should name the table.
    """
    data = validate_data_settings(given, "--set")
    table_file = TableFile(file=path, shown_as=str(path), **dict(data.with_defaults(data)))
    try:
        raw = read_table(table_file, data, assume_last_target=True)
        table, inferred = _type_table(raw, data)
    except TableError as error:
        raise InputError(_explain_issues(error)) from None

    settings = list_given_settings(data)
    if raw.file.columns and not data.columns:
        settings["columns"] = raw.file.columns
    settings |= choose_id_columns(raw, table, data, inferred)
    public_settings, notes = settings, list(table.notes)
    for each in inferred:
        if "ignore" not in each.keys:
            settings = merge_settings(settings, each.keys)
            if not _quotes_a_word(each):
                public_settings = merge_settings(public_settings, each.keys)
        if each.column not in (settings.get("id"), settings.get("group")):
            notes.append(_describe_inference(each, table))
    data = validate_data_settings(settings, "--set")
    left_out = _find_unused_columns(table, data, inferred)

    features = {key: each for key, each in table.features.items() if key not in table.identifiers}
    profile = profile_table(site, replace(table, features=features), data, MIN_ROWS)
    if table.indexed is not None:
        # A LIBSVM file need not list a column that holds only zeros, so none are compared.
        target = normalise_name(data.target)
        profile = replace(profile, columns={target: profile.columns[target]})
        notes.append(f"its features are {len(table.index_counts[0]):,} numbers, named by index")
    return InspectedTable(
        description=SiteDescription(profile, file, len(table.row_numbers), settings, left_out),
        public_settings=public_settings,
        class_counts=count_levels(table.target)
        if isinstance(table.target, CategoricalColumn)
        else {},
        label=table.label,
        notes=notes,
    )


def _type_table(raw: RawTable, data: TableData) -> tuple[TypedTable, list[InferredSetting]]:
    """Type a table, and infer its settings.

    A small table cannot pass `max_levels`, so its ids and amounts show by how seldom they repeat.
    """
    table, inferred = infer_settings(raw, data)
    rows = len(table.row_numbers)
    if not FEWEST_ROWS_TO_SHOW_IDS <= rows <= 2 * data.max_levels:
        return table, inferred

    declared = set(map(normalise_name, [*data.categorical, *data.levels]))
    target = table.target
    if isinstance(target, CategoricalColumn) and normalise_name(data.target) not in declared:
        classes = target.list_levels()
        are_amounts = len(parse_numeric_markers(classes)) == len(classes) > rows / 2
        if are_amounts and "task" not in data.model_fields_set:
            task = {"task": "regression"}
            table, inferred = infer_settings(raw, data.model_copy(update=task))
            reason = f"the target '{data.target}' has a different number in most rows"
            inferred.append(InferredSetting(data.target, reason, task, is_unique=False))

    features = dict(table.features)
    for key, column in table.features.items():
        is_text = isinstance(column, CategoricalColumn) and column.numbers is None
        if is_text and key not in declared and len(as_categories(column).list_levels()) == rows:
            name = table.names[key]
            reason = f"column '{name}' has a different text in each row"
            inferred.append(InferredSetting(name, reason, {"ignore": [name]}, is_unique=True))
            del features[key]
    return replace(table, features=features), inferred


def format_option(key: str, value: object) -> str:
    """Return the `--set` option that gives a key this value, quoted for a shell."""
    assignment = f"{key}={as_yaml_line(value)}"
    if "'" in assignment and not re.search(r'["$`\\!]', assignment):
        return f'--set "{assignment}"'  # This is easier to read than what shlex makes of quotes.
    return f"--set {shlex.quote(assignment)}"


def _explain_issues(error: TableError) -> str:
    lines = []
    for issue in error.issues:
        lines.append(issue.message)
        if issue.fix:
            options = (format_option(key, value) for key, value in issue.fix.items())
            lines.append(f"  If that is what the data means, add {' '.join(options)}")
    if not any(issue.fix for issue in error.issues):
        lines.append("Name the column to predict with --target, and any key as --set KEY=VALUE.")
    return "\n".join(lines)


def _find_unused_columns(
    table: TypedTable, data: TableData, inferred: Sequence[InferredSetting]
) -> dict[str, str]:
    """Return the reason why each column that is no feature and has no role is unused.

    The reasons may leave the site, and so quote no cell.
    """
    ignored = set(map(normalise_name, data.ignore))
    with_roles = {normalise_name(getattr(data, role)) for role in ROLES if getattr(data, role)}
    unusable = {each.column: each for each in inferred if "ignore" in each.keys}
    reasons = {}
    for key, name in table.names.items():
        if key in with_roles:
            continue
        if key in ignored:
            reasons[name] = "listed under ignore"
        elif key in table.identifiers:
            reasons[name] = "row numbers or ids"
        elif name in unusable and unusable[name].is_unique:
            reasons[name] = "a different text in each row"
        elif name in unusable:
            reasons[name] = "neither numbers, dates nor a few categories"
        elif data.media:
            reasons[name] = f"the model reads only '{data.media}'"
    return reasons


def _describe_inference(setting: InferredSetting, table: TypedTable) -> str:
    """Say why a setting was added, in the words of a run's refusal without its advice."""
    cause = setting.reason.removeprefix(table.label).lstrip(":, ").partition("; ")[0]
    keys = as_yaml_line(setting.keys)[1:-1]
    if "ignore" in setting.keys:
        return f"{cause}, so the column is left out"
    if "labels" in setting.keys:
        return f"{cause}, so such rows are left out by {keys}"
    return f"{cause}, so it is read with {keys}"


def _quotes_a_word(setting: InferredSetting) -> bool:
    quoted = list(setting.keys.get("labels", {}))
    markers = setting.keys.get("missing", [])
    for each in markers.values() if isinstance(markers, dict) else [markers]:
        quoted += each
    return not all(_HARMLESS_MARKER.fullmatch(text) for text in quoted)


def join_inspected_tables(tables: Sequence[InspectedTable]) -> Study:
    """Join tables that are all on this machine, where their rare classes are no secret.

    A run needs those classes listed, so they are, unless the sites disagree about the classes.
    """
    descriptions = []
    named: list[str] = []
    for table in tables:
        profile = table.description.profile
        target = profile.columns[table.target]
        named += target.levels
        columns = profile.columns | {table.target: replace(target, levels=table.class_counts)}
        descriptions.append(replace(table.description, profile=replace(profile, columns=columns)))
    study = join_descriptions(descriptions, {})

    rare = unify_levels((x for table in tables for x in table.find_rare_classes()), True)
    named = unify_levels(named, keep_look_alike_codes=True)
    rare = [x for x, position in zip(rare, match_levels(rare, named), strict=True) if position < 0]
    are_classes_disputed = any(x.kind is DisagreementKind.CLASSES for x in study.disagreements)
    if (
        not rare
        or are_classes_disputed
        or study.data.get("task", "classification") != "classification"
    ):
        return study
    labels = join_all(count_labels(x.description.site, x.class_counts) for x in tables)
    finding = ClassComparison(labels, study.data["target"]).describe_rare_classes(
        rare, named, MIN_ROWS
    )
    if "levels" in finding.data_settings:
        study.data = merge_settings(study.data, finding.data_settings)
        study.notes.append(f"The target {finding.problem}, so all are listed under levels.")
    else:
        study.disagreements.append(finding)
    return study
