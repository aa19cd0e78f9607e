"""This module turns the scores of counts and of survival into what users read."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dsbo_node.common.errors import InputError
from dsbo_node.config.section import describe_value
from dsbo_node.data.event_rates import EventRates
from dsbo_node.data.tables.columns.column_types import as_numbers
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.name_normalisation import normalise_name
from dsbo_node.problems.rate_losses import SurvivalLoss
from launcher.terminal.console import warn

MOST_TIMES = 1000


def predict_events(
    scores: Tensor, rates: EventRates, exposures: Tensor | None, times: Sequence[float]
) -> dict[str, Tensor]:
    """Return a value for each row under each of the `list_event_outputs`, in double precision.

    A survival model's `prediction` is the row's hazard over the baseline hazard. For counts it is
    the expected count, and a row whose exposure is NaN gets that of one unit.
    """
    scores = scores.double()
    ratios = scores[:, 0].exp()
    if rates.task == "survival":
        loss = SurvivalLoss(rates=rates)
        values = [ratios, *(loss.compute_survival(scores, time) for time in times)]
    else:
        by_unit = ratios * scores.new_tensor(rates.rates)
        values = [by_unit]
        if exposures is not None:
            values = [torch.where(exposures.isnan(), by_unit, by_unit * exposures), by_unit]
    return dict(zip(list_event_outputs(exposures is not None, times), values, strict=True))


def list_event_outputs(has_exposure: bool, times: Sequence[float]) -> list[str]:
    survival = [f"survival_{time:.15g}" for time in times]
    return ["prediction", "rate", *survival] if has_exposure else ["prediction", *survival]


def read_exposures(encoder: TableEncoder, table: TypedTable) -> Tensor | None:
    """Return the rows' exposures if the model counts by them, with NaN for a row that has none."""
    if encoder.task != "counts" or not encoder.duration:
        return None
    name = encoder.duration.name
    absent = np.full(len(table.row_numbers), np.nan)
    exposures = as_numbers(table.features.get(normalise_name(name), absent))
    return torch.tensor(exposures, dtype=torch.float64)


def describe_lacking_exposures(encoder: TableEncoder, label: str, lacking: int, rows: int) -> str:
    assert encoder.duration
    which = "any row" if lacking == rows else f"{lacking:,} of its rows"
    return (
        f"{label} has no '{encoder.duration.name}' for {which}; their prediction is the count for "
        "an exposure of 1, which is the rate"
    )


def parse_survival_times(at: Any, rates: EventRates | None) -> list[float]:
    """Check the times that a user has named, and warn of those that no rows were followed to."""
    if at is None:
        return []
    given = list(at) if isinstance(at, Iterable) and not isinstance(at, str) else [at]
    if given and (rates is None or rates.task != "survival"):
        raise InputError("at: only a model of task: survival predicts for a time; remove it")
    if len(given) > MOST_TIMES:
        raise InputError(f"at: give at most {MOST_TIMES:,} times")
    for time in given:
        if isinstance(time, bool) or not isinstance(time, Real) or not 0 <= float(time) < math.inf:
            raise InputError(
                f"at: expected times of 0 or more, in the unit of data.duration, but got "
                f"{describe_value(time)}"
            )
    times = list(dict.fromkeys(float(f"{float(time):.15g}") for time in given))
    if rates and times and max(times) > rates.last_time:
        warn(
            f"few training rows, if any, were followed beyond {rates.last_time:,.4g}; after that, "
            "survival assumes that the hazard stays as it was"
        )
    return times
