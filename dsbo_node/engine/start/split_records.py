"""Each site keeps a file of which rows were in which split, for a later run with `init_from`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from dsbo_node.data.earlier_splits import SplitRecord
from dsbo_node.engine.start.setup import Setup
from dsbo_node.engine.state.tensor_files import read_tensors, write_tensors
from dsbo_node.run_directory.layout import MOST_SCORED_AGENTS, SPLIT_RECORD, NodeFolder, RunFolder
from dsbo_node.run_directory.result_header import DamagedFileError


class StoredSplitRecord(NamedTuple):
    """This is a site's record, with the `Setup.recording_sites` of the run that wrote it."""

    record: SplitRecord
    recording_sites: list[str] | None


def write_split_records(setup: Setup, folder: RunFolder) -> None:
    """Write each held site's file, unless an earlier start has written the same already."""
    for agent, info in zip(setup.agents, setup.data_infos, strict=True):
        record = info.split_record
        if record is None or agent.count > MOST_SCORED_AGENTS:
            continue
        site = folder.node(agent.name)
        if _is_stored(site, record, setup.recording_sites):
            continue
        tensors = {
            "keys": torch.from_numpy(record.keys.view(np.int64)),
            "splits": torch.from_numpy(record.splits),
        }
        write_tensors(site.private / SPLIT_RECORD, tensors, {"sites": setup.recording_sites})


def read_split_record(site: NodeFolder) -> StoredSplitRecord | None:
    """Return what the site's file holds, or None if it has no such file."""
    path = site.private / SPLIT_RECORD
    if not path.is_file():
        return None
    tensors, header = read_tensors(path)
    record = SplitRecord(tensors["keys"].numpy().view(np.uint64), tensors["splits"].numpy())
    return StoredSplitRecord(record, header["sites"])


def _is_stored(
    site: NodeFolder, record: SplitRecord, recording_sites: Sequence[str] | None
) -> bool:
    try:
        stored = read_split_record(site)
    except DamagedFileError:
        return False
    return (
        stored is not None
        and stored.recording_sites == recording_sites
        and np.array_equal(stored.record.keys, record.keys)
        and np.array_equal(stored.record.splits, record.splits)
    )
