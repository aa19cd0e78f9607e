"""The section "What left each site" lists what was sent, and in a private run what that cost."""

from collections.abc import Iterator

from dsbo_node.privacy.statement import PrivacyStatement
from dsbo_node.run_directory.layout import NodeFolder
from dsbo_node.summaries.catalog import TopicDescription, describe_what_is_sent
from dsbo_node.summaries.disclosure import Topic
from launcher.report.blocks import Block, DefinitionList, Heading, Paragraph
from launcher.report.report_inputs import ReportInputs
from launcher.results.summary_file import SummaryFile
from launcher.terminal.formatting import format_epsilon
from launcher.terminal.run_descriptions import describe_masking


def build_disclosures_section(inputs: ReportInputs, site: NodeFolder | None) -> Iterator[Block]:
    """Yield what sites have sent. A private run sets what is protected apart from what is not."""
    statement = inputs.privacy_statements.get(site.path.name) if site else None
    if statement:
        yield Paragraph(_describe_site_spending(statement), "lead")
    if len(inputs.plan.graph) == 1:
        return
    if inputs.folder.is_simulated:
        yield Paragraph("This was a simulation in one process. Real sites would send the same.")
    yield Paragraph(describe_masking(inputs.plan))
    topics = describe_what_is_sent(inputs.plan.run)
    if not inputs.plan.run.privacy:
        yield Paragraph(
            "No row or id leaves a site, but gradients and sums can reveal rows. "
            "Only a run with privacy gives a guarantee."
        )
        yield list_topics(topics)
        return

    release_kinds = _find_release_kinds(inputs, statement)
    sent = [topic for topic in topics if _was_sent(topic, release_kinds, inputs.summary)]
    yield Heading("Protected")
    yield Paragraph("Together, these are differentially private in the content of each row.")
    yield list_topics([topic for topic in sent if topic.paid_by])
    yield Heading("Public, and not protected")
    yield list_topics([topic for topic in sent if not topic.paid_by])


def _describe_site_spending(statement: PrivacyStatement) -> str:
    spent = statement.spent
    return (
        f"This site has spent ε = {format_epsilon(spent.epsilon)} of its "
        f"{statement.budget.epsilon:g}, with δ = {spent.delta:g}. For a row that is exchanged "
        f"for another, that is ε = {format_epsilon(spent.epsilon_exchanged)}."
    )


def _find_release_kinds(
    inputs: ReportInputs, statement: PrivacyStatement | None
) -> list[str] | None:
    """Return the kinds of release that this site, or else any site, has paid for, if known."""
    if statement:
        return statement.spent.uses
    spent = inputs.privacy_spent
    return spent.get("uses") if spent else None


def _was_sent(
    description: TopicDescription, release_kinds: list[str] | None, summary: SummaryFile
) -> bool:
    """Tell whether something that the run may send was sent. In doubt, it counts as sent."""
    if description.topic == Topic.ERRORS:
        return summary.get("status") in (None, "failed") or bool(summary.get("views"))
    if description.topic == Topic.WARNINGS:
        return bool(summary.get("warnings"))
    if release_kinds is None or not description.paid_by:
        return True
    return any(kind in release_kinds for kind in description.paid_by)


def list_topics(descriptions: list[TopicDescription]) -> DefinitionList:
    # The texts are written for the docs, which mark code with backticks.
    return DefinitionList([(each.topic.value, each.text.replace("`", "")) for each in descriptions])
