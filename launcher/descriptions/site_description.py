"""A `SiteDescription` is what one site tells of its table, so that a run file can be written."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dsbo_node.common.errors import InputError
from dsbo_node.config.data import AnyData, TableData
from dsbo_node.config.document import SettingsDocument
from dsbo_node.config.section import Section
from dsbo_node.config.table_files import EVERY_COLUMN
from dsbo_node.data.tables.agreement.profiles import TableProfile
from dsbo_node.data.tables.issues import apply_fix
from dsbo_node.data.tables.name_normalisation import normalise_name

Settings = dict[str, Any]

# Each of these keys of `data` names one column, which is then used in a special way.
ROLES = ("target", "duration", "id", "group", "time", "source", "trusted", "text", "image", "site")
_INNER_SUFFIXES = ("csv", "tsv", "txt", "jsonl", "svm", "libsvm")  # as in north.csv.gz


@dataclass(frozen=True)
class SiteDescription:
    """This describes one site's table, and says how the site has read it.

    Attributes:
        profile: The site's name, and the statistics of its features and its target.
        file: The table's path, as the run file should give it.
        rows: The number of rows.
        settings: The keys of `data` with which the table was read, whether given or inferred.
        left_out: The reason why each of the table's unused columns is unused, by its name.
        address: The host and port at which other sites will reach this one, if it has told them.
    """

    profile: TableProfile
    file: str
    rows: int
    settings: Settings
    left_out: dict[str, str] = field(default_factory=dict)
    address: str | None = None

    @property
    def site(self) -> str:
        return self.profile.site

    def list_columns(self) -> dict[str, str]:
        """Return the spelling of every column that the site tells of, by its normalised name."""
        spellings = {name: column.name for name, column in self.profile.columns.items()}
        with_roles = [self.settings[role] for role in ROLES if self.settings.get(role)]
        for spelling in (*with_roles, *self.left_out):
            spellings.setdefault(normalise_name(spelling), spelling)
        return spellings


def name_sites(paths: Sequence[Path]) -> list[str]:
    """Name each site by the last word that tells its file's path from the others.

    For data/north.csv beside data/south.csv, that is `north`. If this gives no distinct names,
    the sites are numbered.
    """
    words_by_path = []
    for path in paths:
        without_accents = unicodedata.normalize("NFKD", str(path.parent / path.stem))
        words_by_path.append(
            re.findall(r"[\w-]+", without_accents.encode("ascii", "ignore").decode())
        )
    common_words = set.intersection(*map(set, words_by_path))
    names = []
    for all_words in words_by_path:
        words = [word for word in all_words if word not in _INNER_SUFFIXES]
        candidates = [word for word in words if word not in common_words] or words
        names.append(candidates[-1].lstrip("_-")[:63] if candidates else "")
    are_distinct = len({name.lower() for name in names}) == len(names)
    if all(names) and are_distinct:
        return names
    return [f"site-{number}" for number in range(1, len(paths) + 1)]


def merge_settings(settings: Settings, additions: Mapping[str, Any]) -> Settings:
    """Return the settings with the additions. Lists and mappings grow; the rest is replaced."""
    before, added = settings.get("missing"), additions.get("missing")
    if isinstance(before, list) and isinstance(added, dict):
        settings = settings | {"missing": {EVERY_COLUMN: before}}
    elif isinstance(before, dict) and isinstance(added, list):
        additions = {**additions, "missing": {EVERY_COLUMN: added}}
    return settings | apply_fix(settings, additions)


class _DataSection(Section):
    data: AnyData


def list_given_settings(data: TableData) -> Settings:
    """Return the keys that were given, in their validated form, and the columns with roles."""
    listed = data.model_fields_set.union(ROLES)
    settings = {key: value for key, value in data if key in listed and value is not None}
    if settings["name"] == "table":
        del settings["name"]
    return settings


def validate_data_settings(settings: Mapping[str, Any], source: str) -> TableData:
    """Validate keys of `data` that describe tables. Errors call them by their `source`."""
    for key in ("train", "val", "test"):
        if key in settings:
            raise InputError(f"{source}: {key}: add further files to the run file afterwards")
    document = SettingsDocument({"data": {"name": "table", **settings}}, source, Path.cwd())
    data = document.validate(_DataSection).data
    if not isinstance(data, TableData):
        raise InputError(f"{source}: name: expected table or images")
    return data
