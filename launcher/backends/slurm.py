"""The `slurm` backend runs nodes on the hosts of the allocation that the launcher runs in."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property

from dsbo_node.common.errors import InputError
from launcher.backends.host import HOST_ARGUMENTS
from launcher.backends.remote import RemoteBackend
from launcher.provisioning.placement import spread_nodes


class SlurmBackend(RemoteBackend):
    """This class starts one `srun` step on each host.

    The hosts share the launcher's file system.
    """

    program = "srun"

    @cached_property
    def _cpus_by_host(self) -> dict[str, int]:
        if "SLURM_JOB_NODELIST" not in os.environ:
            raise InputError("--backend slurm needs an allocation; run it under sbatch or salloc")
        query = ["scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]
        hosts = subprocess.check_output(query, text=True).split()
        cpus = expand_counts(os.environ["SLURM_JOB_CPUS_PER_NODE"])
        return dict(zip(hosts, cpus, strict=True))

    def place_nodes(self) -> dict[str, list[str]]:
        return spread_nodes(self.plan.graph.names, self._cpus_by_host)

    def resolve_host(self, host: str) -> str:
        """Look up the host's NodeAddr, because its NodeName is a label that need not resolve."""
        description = subprocess.check_output(["scontrol", "show", "node", host], text=True)
        found = re.search(r"\bNodeAddr=(\S+)", description)
        return found[1] if found else host

    def build_host_command(self, host: str, nodes: Sequence[str]) -> list[str]:
        return [
            "srun",
            "--nodes=1",
            "--ntasks=1",
            "--ntasks-per-node=1",
            f"--nodelist={host}",
            f"--cpus-per-task={self._cpus_by_host[host]}",  # Not every version inherits this.
            "--overlap",  # An interactive shell is a step too, and may hold the same CPUs.
            "--export=ALL",
            "--kill-on-bad-exit=0",
            "--wait=0",
            sys.executable,
            *HOST_ARGUMENTS,
        ]


def expand_counts(text: str) -> list[int]:
    """Expand a list of counts in Slurm's short form, so that `2(x3),1` gives [2, 2, 2, 1]."""
    counts = []
    for count, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", text):
        counts.extend([int(count)] * int(repeats or 1))
    return counts
