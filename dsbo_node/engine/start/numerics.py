"""What decides the last bits of a result, beside the run's files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from dsbo_node.common.errors import SettingError
from dsbo_node.config.run import Run
from dsbo_node.user_code.local_imports import local_imports


@contextmanager
def process_settings(run: Run, place: int = 0, runs_user_code: bool = True) -> Iterator[None]:
    """What makes a run repeatable. It is undone afterwards, for runs inside a user's process.

    A node gives its `place` in the topology, by which nodes spread over a machine's GPUs.
    Without `runs_user_code`, nothing can be imported from the folders of the user's files.
    """
    dtype, threads = torch.get_default_dtype(), torch.get_num_threads()
    files = [Path(reference.rpartition(":")[0]) for _, reference in run.user_code.values()]
    with (
        torch.random.fork_rng(devices=[]) if run.device == "cpu" else _on_gpu(run.device, place),
        # As on nodes. NumPy's idle threads spin, and slow other runs on the machine tenfold.
        threadpool_limits(1, "blas"),
        local_imports([file.parent for file in files if runs_user_code]),
    ):
        torch.set_default_dtype(getattr(torch, run.dtype))
        torch.set_num_threads(run.threads)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)
            torch.set_num_threads(threads)


@contextmanager
def _on_gpu(device: str, place: int) -> Iterator[None]:
    count, named = torch.cuda.device_count(), torch.device(device).index
    if (named or 0) >= count:
        raise SettingError("device", f"torch sees no {device}; use cpu, or a CUDA build")
    index = place % count if named is None else named
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with torch.cuda.device(index), torch.random.fork_rng(devices=[index]):
            yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)


def describe_numerics(run: Run) -> dict[str, str]:
    """Library versions, and the kernels that they chose for this processor."""
    blas = {str(pool.get("architecture")) for pool in threadpool_info() if "architecture" in pool}
    return {
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "torch_kernels": torch.backends.cpu.get_cpu_capability(),
        "blas_kernels": ",".join(sorted(blas)),
        "threads": str(run.threads),
        "device": run.device.partition(":")[0],
    }
