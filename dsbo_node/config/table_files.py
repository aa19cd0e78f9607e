"""These settings name a table's files, and say how each of them was saved."""

import codecs
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
)

from dsbo_node.config.paths import FilePath, resolve_path
from dsbo_node.config.section import (
    NotInIdentity,
    Number,
    Section,
    Whole,
)

DAY_NUMBERS = "serial"  # Under `dates`, this form stands for a spreadsheet's day numbers.
EVERY_COLUMN = "*"  # In a mapping under `missing`, this key has the markers of all columns.

# Each format has a reader in `data.tables.readers`. Images are a folder, and so have no suffix.
FileFormat = Literal[
    "csv",
    "tsv",
    "jsonl",
    "libsvm",
    "parquet",
    "xlsx",
    "xls",
    "ods",
    "sav",
    "dta",
    "sas7bdat",
    "xpt",
    "npz",
    "images",
]
FILE_SUFFIXES = tuple(f".{name}" for name in get_args(FileFormat) if name != "images")


def _parse_delimiter(value: str) -> str:
    value = "\t" if value in ("tab", "\\t") else value
    if value != "whitespace" and (len(value.encode()) != 1 or value in '"\r\n'):
        raise ValueError("expected one character, such as ';', or tab or whitespace")
    return value


def _check_quote(value: str) -> str:
    if value != "none" and (len(value.encode()) != 1 or value.isspace()):
        raise ValueError("expected one character, or none")
    return value


def _parse_encoding(value: str) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError(f"unknown encoding '{value}'; try utf-8, utf-16 or cp1252") from None
    return codecs.lookup(value).name


def _check_date_format(form: str) -> str:
    if form == DAY_NUMBERS:
        return form
    try:
        example = datetime(2031, 1, 31, tzinfo=UTC).strftime(form)
        datetime.strptime(example, form)
    except (ValueError, re.error):
        raise ValueError(f"'{form}' is no form of dates; write such as %d/%m/%Y %H:%M") from None
    return form


def _check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone '{name}'; write such as Europe/Zurich") from None
    return name


def _refuse_zero(factor: float) -> float:
    if factor == 0:
        raise ValueError("a factor of 0 would erase the column; list it under ignore instead")
    return factor


def _wrap_scalar_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _bool_as_text(value: Any) -> Any:
    """Turn a name such as `true`, which YAML has read as a boolean, back into text."""
    return str(value).lower() if isinstance(value, bool) else value


DateFormat = Annotated[str, AfterValidator(_check_date_format)]
Text = Annotated[str, BeforeValidator(_bool_as_text)]
Names = Annotated[list[Text], BeforeValidator(_wrap_scalar_in_list)]
Renaming = dict[Text, Text | None]


def _validate_missing(value: Any) -> list[str] | dict[str, list[str]] | None:
    """Validate a list or a mapping by itself, so that an error speaks of only that form."""
    if value is None:
        return None
    form: Any = dict[Text, Names] if isinstance(value, Mapping) else Names
    adapter = TypeAdapter(form, config=ConfigDict(coerce_numbers_to_str=True))
    markers: list[str] | dict[str, list[str]] = adapter.validate_python(value)
    return markers


Markers = Annotated[
    list[str] | dict[str, list[str]] | None, PlainValidator(_validate_missing), SerializeAsAny()
]


class Dialect(Section):
    """A dialect says how a table was saved. What it leaves open is worked out from the file."""

    format: NotInIdentity[FileFormat | None] = None
    columns: NotInIdentity[list[Text] | None] = None
    rename: NotInIdentity[dict[Text, Text] | None] = None
    missing: NotInIdentity[Markers] = None
    labels: NotInIdentity[Renaming | None] = None
    values: NotInIdentity[dict[Text, Renaming] | None] = None
    scale: NotInIdentity[dict[Text, Annotated[Number, AfterValidator(_refuse_zero)]] | None] = None
    offset: NotInIdentity[dict[Text, Number] | None] = None
    timezone: NotInIdentity[Annotated[str, AfterValidator(_check_timezone)] | None] = None
    latest_year: NotInIdentity[Annotated[Whole, Field(ge=1100, le=9999)] | None] = None
    dates: NotInIdentity[dict[str, DateFormat] | None] = None
    delimiter: NotInIdentity[Annotated[str, AfterValidator(_parse_delimiter)] | None] = None
    decimal: NotInIdentity[Literal[".", ","] | None] = None
    quote: NotInIdentity[Annotated[str, AfterValidator(_check_quote)] | None] = None
    escape: NotInIdentity[Literal["backslash", "none"] | None] = None
    encoding: NotInIdentity[Annotated[str, AfterValidator(_parse_encoding)] | None] = None
    skip_rows: NotInIdentity[Annotated[Whole, Field(le=10_000)] | None] = None
    skip_footer: NotInIdentity[Annotated[Whole, Field(le=10_000)] | None] = None
    sheet: NotInIdentity[str | None] = None
    first_index: NotInIdentity[Annotated[Whole, Field(le=1)] | None] = None

    @property
    def missing_by_column(self) -> dict[str, list[str]]:
        """The markers under `missing` as a mapping, in which a list stands under `EVERY_COLUMN`."""
        if isinstance(self.missing, list):
            return {EVERY_COLUMN: self.missing}
        return self.missing or {}

    @property
    def missing_everywhere(self) -> list[str]:
        """The markers under `missing` that hold for every column."""
        return self.missing_by_column.get(EVERY_COLUMN, [])

    def with_defaults(self, defaults: "Dialect") -> "Dialect":
        """Return this dialect with its gaps filled from `defaults`, also inside mappings."""
        merged: dict[str, Any] = {}
        for name in Dialect.model_fields:
            ours, theirs = getattr(self, name), getattr(defaults, name)
            if isinstance(ours, dict) and isinstance(theirs, dict):
                merged[name] = theirs | ours
            elif ours is None:
                merged[name] = theirs
            else:
                merged[name] = ours
        if isinstance(self.missing, dict) or isinstance(defaults.missing, dict):
            merged["missing"] = defaults.missing_by_column | self.missing_by_column
        for column in (self.values or {}).keys() & (defaults.values or {}).keys():
            assert self.values and defaults.values
            merged["values"][column] = defaults.values[column] | self.values[column]
        return Dialect(**merged)


class TableFile(Dialect):
    """This is a file with a dialect of its own, for one saved unlike its node's other files.

    Attributes:
        shown_as: What messages call the file in place of its path. A table in memory has this.
    """

    file: NotInIdentity[FilePath]
    shown_as: NotInIdentity[str | None] = None

    @property
    def label(self) -> str:
        """The name of the file in messages."""
        return self.shown_as or str(self.file)


def _validate_file(value: Any, info: ValidationInfo) -> Path | TableFile | None:
    if isinstance(value, Mapping):
        return TableFile.model_validate(value, context=info.context)
    return None if value is None else Path(resolve_path(value, info))


AnyFile = Annotated[Path | TableFile | None, PlainValidator(_validate_file), SerializeAsAny()]


class SplitFiles(Dialect):
    """These are a file for each split, and the dialect that they share."""

    train: NotInIdentity[AnyFile] = None
    val: NotInIdentity[AnyFile] = None
    test: NotInIdentity[AnyFile] = None

    def by_split(self, defaults: Dialect) -> dict[str, TableFile]:
        """Return the file of each split that has one, with its whole dialect."""
        shared = self.with_defaults(defaults)
        files = {}
        for split in ("train", "val", "test"):
            if given := getattr(self, split):
                own = given if isinstance(given, TableFile) else TableFile(file=given)
                files[split] = own.model_copy(update=dict(own.with_defaults(shared)))
        return files
