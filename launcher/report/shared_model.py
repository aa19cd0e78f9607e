"""These functions load a run's model without any site's effects, for what every site may read.

The newest answers are cached, because every site's page needs them, and a live page is built
again and again.
"""

from functools import lru_cache
from pathlib import Path

from dsbo_node.data.basis.effects import TermEffects, rank_terms
from launcher.prediction.curves import evaluate_model_terms
from launcher.prediction.saved_model import SavedModel


def load_shared_model(model_file: Path) -> SavedModel:
    """Return the shared model, even if its file lies in a node's folder beside that site's own."""
    return _load_model(model_file.absolute().parent, model_file.stat().st_mtime_ns)


def load_shared_terms(model_file: Path) -> list[TermEffects]:
    """Return the shared model's curves and pairs, with the most important first."""
    return _rank_terms(load_shared_model(model_file))


@lru_cache(maxsize=1)
def _load_model(folder: Path, modified_at: int) -> SavedModel:
    """`modified_at` is there so that a newer model misses the cache."""
    return SavedModel(folder, shared_only=True)


@lru_cache(maxsize=1)
def _rank_terms(model: SavedModel) -> list[TermEffects]:
    return rank_terms(evaluate_model_terms(model))
