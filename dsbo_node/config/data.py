"""The `data` section, and a node's own files."""

import codecs
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    SerializeAsAny,
    ValidationInfo,
    model_validator,
)

from dsbo_node.config.features import Feature
from dsbo_node.config.section import (
    BadKey,
    Count,
    FilePath,
    Incidental,
    NonNegative,
    Positive,
    Section,
    Whole,
    choose,
    resolve,
)

IMAGE_COLUMN = "file"

FileFormat = Literal["csv", "tsv", "libsvm", "parquet", "xlsx", "npz", "images"]
Fraction = Annotated[NonNegative, Field(lt=1)]


class DataSettings(Section):
    name: str
    partition: Literal["iid", "by-label", "dirichlet", "by-column"] = "iid"
    concentration: Positive = 0.5
    label_noise: Annotated[NonNegative, Field(le=1)] = 0.0
    holdout_fraction: Fraction | None = None

    @model_validator(mode="after")
    def _has_columns(self) -> Self:
        if self.partition == "by-column" and not getattr(self, "site", None):
            raise BadKey("partition", "by-column needs a table, and `site` to name its column")
        return self

    @property
    def used_features(self) -> set[Feature]:
        """The features that these settings turn on."""
        return set()

    @property
    def is_regression(self) -> bool:
        return False


class SyntheticData(DataSettings):
    features: Annotated[Count, Field(le=1_000_000)] = 100
    rows: Annotated[Count, Field(le=10_000_000)] = 1000
    noise: NonNegative = 0.1
    scale: Positive = 1.0

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.features * self.rows > 10**8:
            raise BadKey("rows", "rows × features may be at most 100 million; lower one")
        return self


class ImageData(DataSettings):
    path: Incidental[FilePath | None] = None
    train_rows: Count = 50_000
    val_rows: Count = 10_000


def _delimiter(value: str) -> str:
    value = "\t" if value in ("tab", "\\t") else value
    if value != "whitespace" and (len(value.encode()) != 1 or value in '"\r\n'):
        raise ValueError("expected one character, such as ';', or tab or whitespace")
    return value


def _quote(value: str) -> str:
    if value != "none" and (len(value.encode()) != 1 or value.isspace()):
        raise ValueError("expected one character, or none")
    return value


def _encoding(value: str) -> str:
    try:
        "".encode(value)
    except LookupError:
        raise ValueError(f"unknown encoding '{value}'; try utf-8, utf-16 or cp1252") from None
    return codecs.lookup(value).name


def _date_form(form: str) -> str:
    try:
        example = datetime(2031, 1, 31, tzinfo=UTC).strftime(form)
        datetime.strptime(example, form)
    except (ValueError, re.error):
        raise ValueError(f"'{form}' is no form of dates; write such as %d/%m/%Y %H:%M") from None
    return form


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


Text = Annotated[str, BeforeValidator(_as_text)]
Names = Annotated[list[Text], BeforeValidator(_one_or_more)]


class Dialect(Section):
    """How a table was saved. Nothing is guessed."""

    format: Incidental[FileFormat | None] = None
    columns: Incidental[list[Text] | None] = None
    missing: Incidental[Names | None] = None
    labels: Incidental[dict[Text, Text | None] | None] = None
    dates: Incidental[dict[str, Annotated[str, AfterValidator(_date_form)]] | None] = None
    delimiter: Incidental[Annotated[str, AfterValidator(_delimiter)] | None] = None
    decimal: Incidental[Literal[".", ","] | None] = None
    quote: Incidental[Annotated[str, AfterValidator(_quote)] | None] = None
    encoding: Incidental[Annotated[str, AfterValidator(_encoding)] | None] = None
    skip_rows: Incidental[Annotated[Whole, Field(le=10_000)] | None] = None
    skip_footer: Incidental[Annotated[Whole, Field(le=10_000)] | None] = None
    sheet: Incidental[str | None] = None
    first_index: Incidental[Annotated[Whole, Field(le=1)] | None] = None

    def over(self, defaults: "Dialect") -> "Dialect":
        """Our values come first, also among the entries of a mapping."""
        merged = {}
        for name in Dialect.model_fields:
            ours, theirs = getattr(self, name), getattr(defaults, name)
            is_mapping = isinstance(ours, dict) and isinstance(theirs, dict)
            merged[name] = theirs | ours if is_mapping else theirs if ours is None else ours
        return Dialect(**merged)


class TableFile(Dialect):
    """A file that was saved otherwise than its node's other ones."""

    file: Incidental[FilePath]


def _file(value: Any, info: ValidationInfo) -> Path | TableFile | None:
    if isinstance(value, Mapping):
        return TableFile.model_validate(value, context=info.context)
    return None if value is None else Path(resolve(value, info))


AnyFile = Annotated[Path | TableFile | None, PlainValidator(_file), SerializeAsAny()]


class Files(Dialect):
    train: Incidental[AnyFile] = None
    val: Incidental[AnyFile] = None
    test: Incidental[AnyFile] = None

    def by_split(self, defaults: Dialect) -> dict[str, TableFile]:
        """Each file with all that describes it."""
        files, usual = {}, self.over(defaults)
        for split in ("train", "val", "test"):
            if given := getattr(self, split):
                own = given if isinstance(given, TableFile) else TableFile(file=given)
                files[split] = TableFile(file=own.file, **dict(own.over(usual)))
        return files


def _sparse(value: Any) -> Any:
    if value != "auto" and not isinstance(value, bool):
        raise ValueError(f"expected auto, true or false, got {value!r}")
    return value


class TableData(DataSettings, Files):
    """The user's own files, and what their columns mean."""

    target: str = "y"
    task: Literal["classification", "regression"] = "classification"
    id: str | None = None
    site: str | None = None
    source: str | None = None
    trusted: str | None = None
    text: str | None = None
    image: str | None = None
    size: Annotated[Count, Field(le=1024)] = 32
    ignore: Names = Field(default_factory=list)
    categorical: Names = Field(default_factory=list)
    levels: dict[str, list[Text]] = Field(default_factory=dict)
    max_levels: Count = 50
    min_level_rows: Count = 5
    standardize: bool = True
    sparse: Annotated[Literal["auto"] | bool, PlainValidator(_sparse)] = "auto"
    clip_outliers: bool = True
    val_fraction: Annotated[Fraction, Field(gt=0)] = 0.2
    test_fraction: Fraction = 0.0

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.val_fraction + self.test_fraction >= 1:
            raise BadKey("test_fraction", "with val_fraction it leaves no training rows; lower one")
        if self.task == "regression" and (self.partition == "dirichlet" or self.label_noise):
            raise BadKey("task", "dirichlet and label_noise need classes; remove them")
        if self.trusted and self.trusted.lower().endswith((".csv", ".tsv", ".parquet", ".npz")):
            raise BadKey("trusted", "names a column; give a file of trusted rows as `val`")
        if self.text and self.image:
            raise BadKey("text", "a model reads either text or images; remove one")
        if self.site and self.train and self.partition != "by-column":
            raise BadKey("site", "add partition: by-column, or list the column under ignore")
        return self

    @property
    def media(self) -> str | None:
        """The column of texts or images, which then is all that the model reads."""
        return self.text or self.image

    @property
    def used_features(self) -> set[Feature]:
        features = set()
        if self.source:
            features.add(Feature.SOURCES)
        if self.sparse is True:
            features.add(Feature.SPARSE_ROWS)
        if self.text:
            features.add(Feature.TEXT)
        if self.media:
            features.add(Feature.TEXT_OR_IMAGE_FILES)
        return features

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"


class ImageFolders(TableData):
    """A table whose rows are a folder's image files, and whose target is their subfolder."""

    format: Incidental[FileFormat | None] = "images"
    image: str | None = IMAGE_COLUMN
    id: str | None = IMAGE_COLUMN
    target: str = "label"
    max_levels: Count = 10_000


_KINDS: dict[str, type[DataSettings]] = {
    "synthetic": SyntheticData,
    "mnist": ImageData,
    "fashion-mnist": ImageData,
    "table": TableData,
    "images": ImageFolders,
}


def _data(value: Any, info: ValidationInfo) -> DataSettings | None:
    return None if value is None else choose("name", _KINDS, value, info)


def _files(value: Any) -> Any:
    return value if isinstance(value, Mapping) else {"train": value}


AnyData = Annotated[DataSettings | None, PlainValidator(_data), SerializeAsAny()]
NodeFiles = Annotated[Files, BeforeValidator(_files)]
