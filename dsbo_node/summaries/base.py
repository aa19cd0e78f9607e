"""A summary is a document that sites combine, so that all of them end with the same one.

`Transport.merge` passes summaries up a spanning tree. Each site joins its children's to its own,
and the root's result comes back down. To add a statistic, define a frozen dataclass in this
package that derives from `Sum` or `Summary`, declare its `disclosures`, and pass it to `merge`.

Summaries are plain dataclasses, so the simulator builds them at no cost. Pydantic checks their
fields only when one arrives from another site; see `encoding`.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, reduce
from typing import Any, ClassVar, Protocol, Self, TypeVar, get_args, get_type_hints

import numpy as np
from pydantic import ConfigDict

from dsbo_node.summaries.disclosure import Disclosure


class MalformedSummary(ValueError):
    """A summary's fields have the wrong types or sizes, by themselves or beside another's."""


@dataclass(frozen=True, eq=False)
class Summary(ABC):
    """A summary describes some sites, and can be joined with the summary of some others.

    `disclosures` says what its own fields tell. A summary that holds other summaries also makes
    theirs. One that makes none at all, such as a mean, can be sent only as a part of another.
    """

    __pydantic_config__ = ConfigDict(strict=True, extra="forbid", ser_json_inf_nan="constants")

    disclosures: ClassVar[tuple[Disclosure, ...]] = ()

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith(f"{__package__}."):
            raise TypeError(f"define {cls.__name__} in {__package__}, which lists all that is sent")

    @abstractmethod
    def join(self, other: Self) -> Self:
        """Return the summary of both groups of sites.

        The order of joins is fixed by the graph. Where only one of two values can be kept, it is
        that of `self`, which is nearer to the root.
        """


@dataclass(frozen=True, eq=False)
class Sum(Summary):
    """A sum is a summary that is joined by adding up its fields, and in no other way.

    A field is a number, a tuple or array of numbers, another `Sum`, or a dict of sums. None and a
    missing key count as zero. Maxima and lists of names belong in a `Summary` beside the sum.

    Real nodes mask the numbers of every sum, and of every `Maximum`. All else travels as it is, so
    any number that comes from rows belongs in one of the two.
    """

    def join(self, other: Self) -> Self:
        totals = {name: _add(value, getattr(other, name)) for name, value in vars(self).items()}
        return type(self)(**totals)


@dataclass(frozen=True)
class Count(Sum):
    """This is a single count, for a dict or a summary that is no sum itself."""

    value: int = 0


def _add(first: Any, second: Any) -> Any:
    if first is None:
        return second
    if second is None:
        return first
    if isinstance(first, (float, int)):
        return first + second
    if isinstance(first, Sum):
        return first.join(second)
    if isinstance(first, dict):
        return join_by_key(first, second)
    if isinstance(first, tuple | np.ndarray) and len(first) != len(second):
        raise MalformedSummary(f"it has {len(second):,} values where {len(first):,} were due")
    if isinstance(first, tuple):
        return tuple(map(operator.add, first, second))
    return first + second


SummaryT = TypeVar("SummaryT", bound=Summary)


def join_all(summaries: Iterable[SummaryT]) -> SummaryT:
    """Join one or more summaries, from the first to the last."""
    return reduce(lambda joined, summary: joined.join(summary), summaries)


def join_by_key(
    first: Mapping[str, SummaryT], second: Mapping[str, SummaryT]
) -> dict[str, SummaryT]:
    """Join the summaries whose key is in both mappings, and keep the others as they are."""
    joined = dict(first)
    for key, summary in second.items():
        joined[key] = first[key].join(summary) if key in first else summary
    return joined


class MergeFunction(Protocol):
    """This is the type of `Transport.merge`, for code that lies below the engine."""

    def __call__(self, summary: SummaryT, /) -> SummaryT: ...


def merge_alone(summary: SummaryT, /) -> SummaryT:
    """Stand in for `Transport.merge` at a site that sends nothing."""
    return summary


@cache
def disclosures_of(summary_type: type) -> tuple[Disclosure, ...]:
    """Return the disclosures of a type of summary and of its parts. Other types have none."""
    if not issubclass(summary_type, Summary):
        return ()
    return tuple(dict.fromkeys(_find_disclosures(summary_type)))


def _find_disclosures(annotation: Any) -> Iterator[Disclosure]:
    if is_dataclass(annotation):
        yield from getattr(annotation, "disclosures", ())
        annotations = get_type_hints(annotation)
        inner = [annotations[field.name] for field in fields(annotation)]
    else:
        inner = list(get_args(annotation))
    for each in inner:
        yield from _find_disclosures(each)


def require_sendable(summary: object) -> None:
    """Refuse anything but a summary that declares what it discloses."""
    summary_type: type = type(summary)
    if not disclosures_of(summary_type):
        raise TypeError(
            f"`merge` takes a Summary that declares its disclosures, not {summary_type.__name__}"
        )
