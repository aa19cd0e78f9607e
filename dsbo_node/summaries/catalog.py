"""The list of what leaves a site is derived here, from the types that are sent.

`dsbo check --name` and the report print it, and the manual's table is tested against it.
"""

import importlib
import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass

from dsbo_node import summaries
from dsbo_node.config.evaluation import EvaluationRun
from dsbo_node.config.run import Run
from dsbo_node.summaries.base import Summary, disclosures_of
from dsbo_node.summaries.control_message_disclosures import SIGNAL_DISCLOSURES
from dsbo_node.summaries.disclosure import Disclosure, ReleaseKind, Topic
from dsbo_node.summaries.stored_models import EVALUATION_SUMMARIES
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind


@dataclass(frozen=True)
class TopicDescription:
    """This is all that is sent on one topic. See `Disclosure` for `paid_by`."""

    topic: Topic
    text: str
    paid_by: frozenset[ReleaseKind]


def find_summary_types() -> list[type[Summary]]:
    """Return every type of summary. `Summary` lets none be defined outside this package."""
    found = []
    for module_info in pkgutil.iter_modules(summaries.__path__, f"{summaries.__name__}."):
        for value in vars(importlib.import_module(module_info.name)).values():
            is_summary = isinstance(value, type) and issubclass(value, Summary)
            if is_summary and value.__module__ == module_info.name:
                found.append(value)
    return found


def find_disclosures() -> list[Disclosure]:
    """Return the disclosures of all signals, tensors and summaries."""
    found = list(SIGNAL_DISCLOSURES)
    for content in TensorDisclosureKind:
        found += content.disclosures
    for summary_type in find_summary_types():
        found += summary_type.disclosures
    return found


def describe_what_is_sent(run: Run) -> list[TopicDescription]:
    """Describe what a site can send in a run with these settings."""
    disclosures = find_disclosures()
    if isinstance(run, EvaluationRun):
        disclosures = list(SIGNAL_DISCLOSURES)
        for summary_type in EVALUATION_SUMMARIES:
            disclosures += disclosures_of(summary_type)
    possible = [each for each in disclosures if each.applies_to(run)]
    return describe_disclosures(possible, is_private=bool(run.privacy))


def describe_disclosures(
    disclosures: Iterable[Disclosure], is_private: bool
) -> list[TopicDescription]:
    """Gather the disclosures by topic. A topic on which nothing is sent is left out."""
    texts: dict[Topic, list[str]] = {topic: [] for topic in Topic}
    paid_by: dict[Topic, set[ReleaseKind]] = {topic: set() for topic in Topic}
    for disclosure in disclosures:
        text = disclosure.private if is_private else disclosure.plain
        if text and text not in texts[disclosure.topic]:
            texts[disclosure.topic].append(text)
            paid_by[disclosure.topic].update(disclosure.paid_by)

    descriptions = []
    for topic in Topic:
        if text := "; ".join(texts[topic]):
            capitalized = text[0].upper() + text[1:]
            descriptions.append(TopicDescription(topic, capitalized, frozenset(paid_by[topic])))
    return descriptions
