"""Hosts of the Slurm allocation that this process runs in. They share its file system."""

import os
import re
import subprocess
import sys
from collections.abc import Sequence

from dsbo_node.errors import InputError
from launcher.backends.host_pipe import HOST_ARGUMENTS
from launcher.backends.remote import RemoteBackend
from launcher.provisioning.placement import spread


def expand_counts(text: str) -> list[int]:
    """Slurm writes 2, 2, 2, 1 as `2(x3),1`."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return [int(count) for count, times in runs for _ in range(int(times or 1))]


class SlurmBackend(RemoteBackend):
    program = "srun"

    def place(self) -> dict[str, list[str]]:
        if "SLURM_JOB_NODELIST" not in os.environ:
            raise InputError("--backend slurm needs an allocation; run it under sbatch or salloc")
        query = ["scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"]]
        hosts = subprocess.check_output(query, text=True).split()
        self._cpus = dict(
            zip(hosts, expand_counts(os.environ["SLURM_JOB_CPUS_PER_NODE"]), strict=True)
        )
        return spread(self.plan.graph.names, self._cpus)

    def network_name(self, host: str) -> str:
        """A NodeName is only Slurm's label, and need not resolve."""
        shown = subprocess.check_output(["scontrol", "show", "node", host], text=True)
        found = re.search(r"\bNodeAddr=(\S+)", shown)
        return found[1] if found else host

    def command(self, host: str, nodes: Sequence[str]) -> list[str]:
        return [
            "srun",
            "--nodes=1",
            "--ntasks=1",
            "--ntasks-per-node=1",
            f"--nodelist={host}",
            f"--cpus-per-task={self._cpus[host]}",  # not every version inherits it
            "--overlap",  # with the step of an interactive shell
            "--export=ALL",
            "--kill-on-bad-exit=0",
            "--wait=0",
            sys.executable,
            *HOST_ARGUMENTS,
        ]
