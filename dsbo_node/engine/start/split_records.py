"""Each site's file of which rows were in which split. A later run with `init_from` reads it."""

import numpy as np
import torch

from dsbo_node.data.earlier_splits import SplitRecord
from dsbo_node.engine.saving.tensor_files import read_tensors, write_tensors
from dsbo_node.engine.start.setup import Setup
from dsbo_node.folders import MOST_SCORED_AGENTS, SPLIT_RECORD, NodeFolder, RunFolder


def write_split_records(setup: Setup, folder: RunFolder) -> None:
    for agent, origin in zip(setup.agents, setup.origins, strict=True):
        if (record := origin.split_record) and agent.count <= MOST_SCORED_AGENTS:
            arrays = {"keys": record.keys.view(np.int64), "splits": record.splits}
            tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
            path = folder.node(agent.name).private / SPLIT_RECORD
            write_tensors(path, tensors, {"sites": setup.recording_sites})


def read_split_record(site: NodeFolder) -> tuple[SplitRecord, list[str] | None] | None:
    """Return the record and the run's `Setup.recording_sites`, if the site has such a file."""
    if not (path := site.private / SPLIT_RECORD).is_file():
        return None
    tensors, header = read_tensors(path)
    keys, splits = tensors["keys"].numpy().view(np.uint64), tensors["splits"].numpy()
    return SplitRecord(keys, splits), header["sites"]
