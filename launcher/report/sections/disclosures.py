"""What left each site, and under `privacy` what that has cost."""

from collections.abc import Iterator
from typing import Any

from dsbo_node.folders import NodeFolder
from dsbo_node.summaries.catalog import TopicDescription, describe_what_is_sent
from dsbo_node.summaries.disclosure import Topic
from launcher import formatting
from launcher.report.blocks import Block, Facts, Heading, Paragraph
from launcher.report.records import Records


def disclosed(records: Records, site: NodeFolder | None) -> Iterator[Block]:
    run = records.plan.run
    statement = records.privacy_statements.get(site.path.name) if site else None
    if statement:
        spent = statement.spent
        yield Paragraph(
            f"This site has spent ε = {formatting.epsilon(spent.epsilon)} of its "
            f"{statement.budget.epsilon:g}, with δ = {spent.delta:g}. For a row that is exchanged "
            f"for another, that is ε = {formatting.epsilon(spent.epsilon_exchanged)}.",
            "lead",
        )
    if len(records.plan.graph) == 1:
        return
    if records.folder.is_simulated:
        yield Paragraph("This was a simulation in one process. Real sites would send the same.")
    possible = describe_what_is_sent(run)
    if not run.privacy:
        yield Paragraph(
            "This goes to neighbours, and from them to all. No row or id does, but gradients and "
            "sums can reveal rows. Only a run with privacy gives a guarantee."
        )
        yield _listed(possible)
        return
    uses = statement.spent.uses if statement else (records.privacy_spent or {}).get("uses")
    sent = [item for item in possible if _was_sent(item, uses, records.summary)]
    yield Heading("Protected")
    yield Paragraph("Together, these are differentially private in the content of each row.")
    yield _listed([item for item in sent if item.paid_by])
    yield Heading("Public, and not protected")
    yield _listed([item for item in sent if not item.paid_by])


def _was_sent(item: TopicDescription, uses: Any, summary: dict[str, Any]) -> bool:
    """`uses` are the kinds of release that were paid for, or None where that is unknown."""
    if item.topic == Topic.ERRORS:
        return summary.get("status") in (None, "failed") or bool(summary.get("views"))
    if item.topic == Topic.WARNINGS:
        return bool(summary.get("warnings"))
    return uses is None or not item.paid_by or bool(set(item.paid_by) & set(uses))


def _listed(items: list[TopicDescription]) -> Facts:
    return Facts([(item.topic.value, item.text.replace("`", "")) for item in items])
