"""These functions read a classifier's outputs, which are one logit or one score for each class."""

from torch import Tensor

from dsbo_node.common.errors import SettingError


def predict_classes(outputs: Tensor) -> Tensor:
    """Return each row's most likely class. `outputs` has the shape (rows, outputs)."""
    if outputs.shape[1] == 1:
        return (outputs[:, 0] > 0).long()
    return outputs.argmax(1)


def compute_margins(outputs: Tensor) -> Tensor:
    """Return each row's log-odds of the second of two classes."""
    if outputs.shape[1] == 1:
        return outputs[:, 0]
    return outputs[:, 1] - outputs[:, 0]


def count_classes(outputs: Tensor) -> int:
    """Return how many classes the outputs tell apart. A single logit stands for two."""
    return max(outputs.shape[1], 2)


def flatten_labels(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs with the shape (labels, outputs), and the targets with (labels,).

    A row may have several labels. Each then has one logit, or the outputs have an axis of classes,
    which is the second axis as in torch, or else the last.
    """
    labels = targets.numel()
    shapes_fit = labels > 0 and outputs.numel() % labels == 0
    if labels > len(targets) and outputs.numel() > labels:
        if outputs.shape[2:] == targets.shape[1:]:
            outputs = outputs.movedim(1, -1)
        elif outputs.shape[:-1] != targets.shape:
            shapes_fit = False
    if not shapes_fit:
        raise SettingError(
            "problem",
            f"`predict` gives shape {list(outputs.shape)} for targets of {list(targets.shape)}; "
            "give one score for each label, or add an axis of classes after the rows",
        )
    return outputs.reshape(labels, -1), targets.reshape(labels).long()
