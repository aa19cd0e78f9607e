"""The `timeouts` section says how long a node waits."""

from typing import Annotated

from pydantic import AfterValidator, Field

from dsbo_node.config.section import Seconds, Section

Deadline = Annotated[Seconds, Field(ge=0.1)]


def _check_fits_grpc(seconds: float) -> float:
    # gRPC gets two thirds of this time, in milliseconds, as a 32-bit integer.
    if seconds > 37 * 86400:
        raise ValueError("expected at most 37d; a lost link is noticed only after this time")
    return seconds


class Timeouts(Section):
    """These are the seconds that a node waits for each thing before it gives up."""

    start: Deadline = 600.0
    reconnect: Deadline = 300.0
    silence: Annotated[Deadline, AfterValidator(_check_fits_grpc)] = 30.0
    step: Deadline = 3600.0
