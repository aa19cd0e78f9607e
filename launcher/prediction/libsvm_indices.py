"""This module matches the indices in a LIBSVM file of new rows with those of the trained model.

Such a file does not say whether it counts from 0 or from 1. A wrong guess would shift every feature
by one and still give predictions, so the user is asked whenever there is reason to doubt.
"""

import numpy as np

from dsbo_node.common.errors import DataError, InputError
from dsbo_node.data.tables.agreement.sparse_index_agreement import CLEAR
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.readers.sparse_cells import (
    CsrArray,
    count_indices,
    measure_shift_evidence,
)


def require_same_first_index(
    label: str, cells: CsrArray, encoder: TableEncoder, declared_first_index: int | None
) -> None:
    """Raise an error if the file seems to count from another number than the training files.

    `declared_first_index` is what the run's settings say of the training files, if anything.
    """
    if not len(cells.indices):
        return
    if not len(encoder.indices):
        raise DataError(f"{label} has indices, but the model learnt from named columns")
    used_indices, _ = count_indices(cells)
    training_counts_from_zero = encoder.indices.min() == 0 or declared_first_index == 0
    if not training_counts_from_zero and used_indices[0] == 0:
        raise DataError(
            f"{label} counts its indices from 0, and the run's files from 1; "
            "add --set first_index=0"
        )
    if training_counts_from_zero and _seems_shifted_up(cells, encoder):
        raise DataError(
            f"{label} seems to count its indices from 1, and the run's files from 0; "
            "add --set first_index=1, or =0 if it does not"
        )


def infer_feature_indices(
    label: str, cells: CsrArray, feature_count: int, states_first_index: bool
) -> list[int]:
    """Return the file's index of each feature, for a model that has stored only their number."""
    used_indices: list[int] = count_indices(cells)[0].tolist()
    if len(used_indices) == feature_count:
        return used_indices
    first_index = 0 if 0 in used_indices else 1
    if used_indices and used_indices[-1] >= first_index + feature_count:
        raise InputError(
            f"{label} has the index {used_indices[-1]}, "
            f"but the model takes {feature_count} features"
        )
    # Only a file that counts from 0 has the index 0, and only one that counts from 1 has the last.
    is_evident = first_index == 0 or feature_count in used_indices
    if not is_evident and not states_first_index:
        raise InputError(
            f"{label} may count its indices from 0 or 1; add --set first_index=0 or =1"
        )
    return list(range(first_index, first_index + feature_count))


def _seems_shifted_up(cells: CsrArray, encoder: TableEncoder) -> bool:
    """Tell whether the file's indices would fit the training files' better if they were 1 lower."""
    used_indices, _ = count_indices(cells)
    known = encoder.indices
    range_is_shifted = bool(used_indices[0] > known.min() and used_indices[-1] == known.max() + 1)
    if not encoder.indexed:
        return range_is_shifted
    # How often each index occurs outweighs their range, if it points clearly in either direction.
    evidence = measure_shift_evidence(
        cells, np.array(encoder.indexed.indices), np.array(encoder.indexed.counts)
    )
    return evidence > CLEAR or (range_is_shifted and evidence > -CLEAR)
