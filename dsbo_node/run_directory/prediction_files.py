"""This module declares the files that compare a model's predictions with what was observed.

The files at the top of a run directory are made of pooled sums. Those in a site's `private/` are
made of its own rows. `engine.evaluation.prediction_checks` computes both.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from dsbo_node.files.durable_storage import read_json, write_json
from dsbo_node.run_directory.layout import CALIBRATION, CLASSIFICATION

# A model with more classes gets neither file.
MOST_CLASSES = 100

# "probability" is that of the second of two classes. With more classes, "confidence" is that of the
# predicted one, and what is observed is whether that was right. For "counts" and "survival", what
# is predicted is the number of events in the time for which a row was followed.
PredictionKind = Literal["probability", "confidence", "quantity", "counts", "survival"]
# This has the content of each file by its name.
PredictionFiles = Mapping[str, Any]


class ThresholdRecord(TypedDict):
    """This counts the rows of each class whose probability of the second is over the threshold."""

    threshold: float
    false_positives: int
    true_positives: int


class ClassificationFile(TypedDict):
    """This is the content of classification.json. Only two classes have the optional keys."""

    split: str
    confusion: list[list[int]]
    ranking: NotRequired[list[list[int]]]
    thresholds: NotRequired[list[ThresholdRecord]]


class CalibrationGroup(TypedDict):
    """This has the means of rows with similar predictions, and the deviation of their residuals."""

    rows: int
    predicted: float
    observed: float
    deviation: NotRequired[float]


class CalibrationFile(TypedDict):
    """This is the content of calibration.json. Its groups are in the order of their scores.

    `points` has the predictions and the residuals of single rows. Only a site's own file has it.
    """

    split: str
    kind: PredictionKind
    target: str
    groups: list[CalibrationGroup]
    points: NotRequired[list[list[float]]]


def write_prediction_files(folder: Path, files: PredictionFiles) -> None:
    """Write these files, and delete any other that an earlier model has left."""
    for name in (CLASSIFICATION, CALIBRATION):
        if name in files:
            write_json(folder / name, files[name])
        else:
            (folder / name).unlink(missing_ok=True)


def read_prediction_files(folder: Path) -> PredictionFiles:
    """Return those of the files that the folder has."""
    contents = {name: read_json(folder / name) for name in (CLASSIFICATION, CALIBRATION)}
    return {name: content for name, content in contents.items() if content}
