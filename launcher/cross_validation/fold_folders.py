"""Each fold is a run of its own, whose directory lies in `folds/` of the whole run's."""

from dsbo_node.config.fold import Fold
from dsbo_node.run_directory.layout import RunFolder

_FOLDS = "folds"


def get_fold_folder(whole_run: RunFolder, fold: Fold) -> RunFolder:
    name = f"without-{fold.site}" if fold.site else f"{fold.number}-of-{fold.count}"
    return RunFolder(whole_run.path / _FOLDS / name)


def find_running_fold(whole_run: RunFolder) -> RunFolder | None:
    """Return the fold that has begun last, if the run has finished and that fold has not ended."""
    begun = whole_run.path.glob(f"{_FOLDS}/*/run.json")
    latest = max(begun, key=lambda file: file.stat().st_mtime, default=None)
    if latest is None or whole_run.status != "finished" or RunFolder(latest.parent).status:
        return None
    return RunFolder(latest.parent)
