"""This module shows how a model's predictions compare with what was observed.

It needs only the content of the prediction files, so any page with a model's scores can use it.
"""

from collections.abc import Iterator, Sequence

from dsbo_node.run_directory.layout import CALIBRATION, CLASSIFICATION
from dsbo_node.run_directory.prediction_files import PredictionFiles
from launcher.report.blocks import Block, Heading
from launcher.report.sections.prediction_calibration import show_calibration
from launcher.report.sections.prediction_classes import (
    show_confusion_matrix,
    show_thresholds,
)
from launcher.results.score_text import SPLIT_DESCRIPTIONS


def show_predictions(
    files: PredictionFiles, class_names: Sequence[str], owner: str
) -> Iterator[Block]:
    """Yield the mistakes, the thresholds and the calibration or the residuals, where they apply.

    `owner` says whose rows were counted, as in "this site's".
    """
    if not files:
        return
    rows = f"{owner} {SPLIT_DESCRIPTIONS[next(iter(files.values()))['split']]}"
    if classification := files.get(CLASSIFICATION):
        numbers = range(len(classification["confusion"]))
        class_names = class_names or [str(number) for number in numbers]
        yield Heading(f"Mistakes on {rows}")
        yield from show_confusion_matrix(classification, class_names)
        yield from show_thresholds(classification, class_names, rows)
    if calibration := files.get(CALIBRATION):
        yield from show_calibration(calibration, class_names, rows)
