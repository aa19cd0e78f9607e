"""The `data` section says where the rows come from. A node may also name files of its own."""

import codecs
import re
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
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
    field_validator,
    model_validator,
)

from dsbo_node.config.paths import FilePath, resolve_path
from dsbo_node.config.run_capabilities import RunCapability
from dsbo_node.config.section import (
    BadKey,
    Count,
    NonNegative,
    NotInIdentity,
    Number,
    Positive,
    Section,
    Whole,
    validate_by_name,
)
from dsbo_node.config.task import RATE_TASKS, Task

IMAGE_COLUMN = "file"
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
_FILE_SUFFIXES = tuple(f".{name}" for name in get_args(FileFormat) if name != "images")

Fraction = Annotated[NonNegative, Field(lt=1)]


class DataSettings(Section):
    """These settings are common to all sources of rows, and say how agents get their shares."""

    name: str
    partition: Literal["iid", "by-label", "dirichlet", "by-column"] = "iid"
    concentration: Positive = 0.5
    label_noise: Annotated[NonNegative, Field(le=1)] = 0.0
    holdout_fraction: Fraction | None = None

    @model_validator(mode="after")
    def _check_partition(self) -> Self:
        if self.partition == "by-column" and not getattr(self, "site", None):
            raise BadKey("partition", "by-column needs a table, and `site` to name its column")
        return self

    @property
    def used_features(self) -> set[RunCapability]:
        """The features that these settings turn on."""
        return set()

    @property
    def has_numeric_target(self) -> bool:
        """Whether the run file makes the target a number, in place of a class."""
        return False

    @property
    def models_rates(self) -> bool:
        """Whether the target counts events, as it does for counts and for survival."""
        return False


class SyntheticData(DataSettings):
    """These settings describe the synthetic task, whose `rows` are drawn for each agent."""

    features: Annotated[Count, Field(le=1_000_000)] = 100
    rows: Annotated[Count, Field(le=10_000_000)] = 1000
    noise: NonNegative = 0.1
    scale: Positive = 1.0

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.features * self.rows > 10**8:
            raise BadKey("rows", "rows × features may be at most 100 million; lower one")
        return self


class BenchmarkImageData(DataSettings):
    """These settings describe MNIST or Fashion-MNIST, which are downloaded if need be."""

    path: NotInIdentity[FilePath | None] = None
    train_rows: Count = 50_000
    val_rows: Count = 10_000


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


def _refuse_repeats(levels: list[str]) -> list[str]:
    if repeated := [level for level, count in Counter(levels).items() if count > 1]:
        raise ValueError(f"'{repeated[0]}' is listed twice; write codes such as '250.00' in quotes")
    return levels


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


def _check_sparse(value: Any) -> Any:
    if value != "auto" and not isinstance(value, bool):
        raise ValueError(f"expected auto, true or false, got {value!r}")
    return value


class TableData(DataSettings, SplitFiles):
    """These settings name the user's own files, and say what their columns mean.

    To add a `task`, see `problems.losses`.

    Attributes:
        duration: For survival, the column of the time followed, and for counts of the exposure.
    """

    target: str = "y"
    task: Task = "classification"
    duration: str | None = None
    id: str | None = None
    group: str | None = None
    group_by_id: bool = True
    time: str | None = None
    site: str | None = None
    source: str | None = None
    trusted: str | None = None
    text: str | None = None
    prompt: str | None = None
    pooling: Literal["auto", "mean"] = "auto"
    image: str | None = None
    size: Annotated[Count, Field(le=1024)] = 32
    ignore: Names = Field(default_factory=list)
    optional: Names = Field(default_factory=list)
    differs: NotInIdentity[Names] = Field(default_factory=list)
    categorical: Names = Field(default_factory=list)
    numeric: Names = Field(default_factory=list)
    infer_formats: bool = True
    levels: dict[str, Annotated[list[Text], AfterValidator(_refuse_repeats)]] = Field(
        default_factory=dict
    )
    max_levels: Count = 50
    min_level_rows: Count = 5
    standardize: bool = True
    sparse: Annotated[Literal["auto"] | bool, PlainValidator(_check_sparse)] = "auto"
    missing_indicators: bool = True
    wild_cells: Literal["missing", "clip", "keep"] = "missing"
    val_fraction: Annotated[Fraction, Field(gt=0)] = 0.2
    test_fraction: Fraction = 0.0

    @field_validator("target", mode="before")
    @classmethod
    def _refuse_several_targets(cls, target: Any) -> Any:
        if isinstance(target, list | tuple | Mapping):
            raise ValueError(
                "expected one column; for a time to an event, set task: survival, name the column "
                "that says whether it happened as target, and that of the time as data.duration"
            )
        return target

    @model_validator(mode="after")
    def _check_duration(self) -> Self:
        if self.task == "survival" and not self.duration:
            raise BadKey(
                "duration",
                "missing; task: survival needs the column of the time that each row was followed, "
                "while the target says whether the event happened",
            )
        if self.duration and not self.models_rates:
            raise BadKey("duration", "only survival and counts have one; set task, or remove it")
        return self

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.val_fraction + self.test_fraction >= 1:
            raise BadKey("test_fraction", "with val_fraction it leaves no training rows; lower one")
        if self.has_numeric_target and (self.partition == "dirichlet" or self.label_noise):
            raise BadKey("task", "dirichlet and label_noise need classes; remove them")
        if self.trusted and self.trusted.lower().endswith(_FILE_SUFFIXES):
            raise BadKey("trusted", "names a column; give a file of trusted rows as `val`")
        if self.text and self.image:
            raise BadKey("text", "a model reads either text or images; remove one")
        if self.site and self.train and self.partition != "by-column":
            raise BadKey("site", "add partition: by-column, or list the column under ignore")
        return self

    @property
    def media(self) -> str | None:
        """The column of texts or images, if the model reads such a column and no other."""
        return self.text or self.image

    @property
    def used_features(self) -> set[RunCapability]:
        features = {RunCapability.TABLE}
        if not self.standardize:
            features.add(RunCapability.UNSCALED_COLUMNS)
        if self.models_rates:
            features.add(RunCapability.EVENT_RATES)
        if self.source:
            features.add(RunCapability.SOURCES)
        if self.sparse is True:
            features.add(RunCapability.SPARSE_ROWS)
        if self.time:
            features.add(RunCapability.SPLIT_BY_TIME)
        if self.text:
            features.add(RunCapability.TEXT)
        if self.media:
            features.add(RunCapability.TEXT_OR_IMAGE_FILES)
        return features

    @property
    def has_numeric_target(self) -> bool:
        return self.task != "classification"

    @property
    def models_rates(self) -> bool:
        return self.task in RATE_TASKS


class ImageFolders(TableData):
    """This is a table whose rows are a folder's image files, and whose target is the subfolder."""

    format: NotInIdentity[FileFormat | None] = "images"
    image: str | None = IMAGE_COLUMN
    id: str | None = IMAGE_COLUMN
    target: str = "label"
    max_levels: Count = 10_000


_DATA_SOURCES: dict[str, type[DataSettings]] = {
    "synthetic": SyntheticData,
    "mnist": BenchmarkImageData,
    "fashion-mnist": BenchmarkImageData,
    "table": TableData,
    "images": ImageFolders,
}


def _validate_data(value: Any, info: ValidationInfo) -> DataSettings | None:
    return None if value is None else validate_by_name(_DATA_SOURCES, value, info)


def _expand_training_file(value: Any) -> Any:
    """Let a node's `data` be just the path of its training file."""
    return value if isinstance(value, Mapping) else {"train": value}


AnyData = Annotated[DataSettings | None, PlainValidator(_validate_data), SerializeAsAny()]
NodeFiles = Annotated[SplitFiles, BeforeValidator(_expand_training_file)]
