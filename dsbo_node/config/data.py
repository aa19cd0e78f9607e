"""The `data` section says where the rows come from. A node may also name files of its own."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dsbo_node.config.paths import FilePath
from dsbo_node.config.run_capabilities import RunCapability
from dsbo_node.config.section import (
    BadKey,
    Count,
    NonNegative,
    NotInIdentity,
    Positive,
    Section,
    validate_by_name,
)
from dsbo_node.config.table_files import FILE_SUFFIXES, FileFormat, Names, SplitFiles, Text
from dsbo_node.config.task import RATE_TASKS, Task

IMAGE_COLUMN = "file"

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


def _refuse_repeats(levels: list[str]) -> list[str]:
    if repeated := [level for level, count in Counter(levels).items() if count > 1]:
        raise ValueError(f"'{repeated[0]}' is listed twice; write codes such as '250.00' in quotes")
    return levels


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
        if self.trusted and self.trusted.lower().endswith(FILE_SUFFIXES):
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
