"""This module decides which trials this process runs, when several processes divide them."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dsbo_node.common.errors import InputError


@dataclass(frozen=True)
class TrialSharding:
    """The trials are divided into `count` shards, and this process runs one of them.

    `index` numbers that shard from 0. It is None if the process still has to claim one.
    """

    count: int
    index: int | None

    @classmethod
    def from_option(cls, shard: str | None) -> Self:
        """Parse `--shard I/N`. Without it, follow the Slurm array that this process belongs to."""
        if shard is None and "SLURM_ARRAY_TASK_COUNT" in os.environ:
            return cls._from_slurm_array()
        match = re.fullmatch(r"(\d+)/(\d+)", shard or "1/1")
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f"--shard: expected I/N with I from 1 to N, got {shard}")
        return cls(count=int(match[2]), index=int(match[1]) - 1)

    @classmethod
    def _from_slurm_array(cls) -> Self:
        count = _read_slurm_task_variable("COUNT")
        first = _read_slurm_task_variable("MIN")
        step = _read_slurm_task_variable("STEP")
        if _read_slurm_task_variable("MAX") > first + step * (count - 1):
            # The array is a list such as --array=2,5,6, in which no task is told its position.
            return cls(count=count, index=None)
        return cls(count=count, index=(_read_slurm_task_variable("ID") - first) // step)

    def claim_index(self, folder: Path) -> int:
        """Return this process's shard. If that is open, take a free one by a link in `folder`."""
        if self.index is not None:
            return self.index
        job = os.environ.get("SLURM_ARRAY_JOB_ID", "")
        task = f"task-{_read_slurm_task_variable('ID')}"
        for index in range(self.count):
            link = folder / f".share-{job}-{index}"
            # Making a link is atomic, also over NFS. A task that is requeued finds its link again.
            with suppress(FileExistsError):
                link.symlink_to(task)
            if link.readlink().name == task:
                return index
        raise InputError(f"other tasks have taken all {self.count} shares; give --shard I/N")


def _read_slurm_task_variable(suffix: str) -> int:
    return int(os.environ.get(f"SLURM_ARRAY_TASK_{suffix}", 1))
