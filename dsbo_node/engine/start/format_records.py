"""Each site keeps a file of how its training file writes numbers and dates, for `predict`."""

from dsbo_node.engine.start.setup import Setup
from dsbo_node.files.durable_storage import write_json
from dsbo_node.run_directory.layout import CELL_FORMATS, MOST_SCORED_AGENTS, RunFolder


def write_format_records(setup: Setup, folder: RunFolder) -> None:
    """Write the file of each held site whose cells are not written in the plain way."""
    for agent, info in zip(setup.agents, setup.data_infos, strict=True):
        if info.cell_formats and agent.count <= MOST_SCORED_AGENTS:
            write_json(folder.node(agent.name).private / CELL_FORMATS, info.cell_formats)
