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

_GPU_REQUESTS = (
    "SLURM_GPUS",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPUS_PER_SOCKET",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_CPUS_PER_GPU",
    "SLURM_TRES_PER_TASK",
    "SLURM_GPU_BIND",
    "SLURM_TRES_BIND",
)


class SlurmBackend(RemoteBackend):
    """This class starts one `srun` step on each host.

    The hosts share the launcher's file system.
    """

    program = "srun"

    @cached_property
    def _cpus_by_host(self) -> dict[str, int]:
        if "SLURM_JOB_NODELIST" not in os.environ:
            raise InputError("--backend slurm needs an allocation; run it under sbatch or salloc")
        hosts = _show("hostnames", os.environ["SLURM_JOB_NODELIST"]).split()
        cpus = expand_counts(os.environ["SLURM_JOB_CPUS_PER_NODE"])
        return dict(zip(hosts, cpus, strict=True))

    @cached_property
    def _gpus_by_host(self) -> dict[str, int]:
        details = _show("--details", "job", os.environ["SLURM_JOB_ID"])
        gpus: dict[str, int] = {}
        for hosts, resources in re.findall(r"(?m)^\s*Nodes=(\S+) .*\bGRES=(\S*)", details):
            gpus |= dict.fromkeys(_show("hostnames", hosts).split(), count_gpus(resources))
        return gpus

    def place_nodes(self) -> dict[str, list[str]]:
        return spread_nodes(self.plan.graph.names, self._cpus_by_host)

    def resolve_host(self, host: str) -> str:
        """Look up the host's NodeAddr, because its NodeName is a label that need not resolve."""
        description = _show("node", host)
        found = re.search(r"\bNodeAddr=(\S+)", description)
        return found[1] if found else host

    def build_host_command(self, host: str, nodes: Sequence[str]) -> list[str]:
        # A step takes over the job's request for GPUs, unless it makes its own. That request is for
        # other numbers of hosts and tasks, so the step would get too few GPUs, or none.
        gpus = self._gpus_by_host.get(host)
        return [
            "env",
            *(f"--unset={name}" for name in _GPU_REQUESTS),
            "srun",
            *([f"--gpus-per-node={gpus}"] if gpus else []),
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


def _show(*what: str) -> str:
    return subprocess.check_output(["scontrol", "show", *what], text=True)


def count_gpus(resources: str) -> int:
    """Count the GPUs in a host's generic resources, such as `gpu:a100:2(IDX:0-1),nic:1`."""
    return sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)?(\d+)", resources)))


def expand_counts(text: str) -> list[int]:
    """Expand a list of counts in Slurm's short form, so that `2(x3),1` gives [2, 2, 2, 1]."""
    counts = []
    for count, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", text):
        counts.extend([int(count)] * int(repeats or 1))
    return counts
