"""This module fixes and describes what decides the last bits of a result, beside its files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_info, threadpool_limits
from torch.nn.attention import SDPBackend, sdpa_kernel

from dsbo_node.common.errors import SettingError
from dsbo_node.common.local_rank import read_local_rank
from dsbo_node.config.run import Run
from dsbo_node.user_code.local_imports import local_imports


@contextmanager
def process_settings(run: Run, runs_user_code: bool = True) -> Iterator[None]:
    """Give this process the run's type, threads and device, so that the run is repeatable.

    All of it is undone after the block, because a run may take place inside a user's process.

    Args:
        run: The run's settings.
        runs_user_code: Whether modules may be imported from the folders of the user's files.
    """
    earlier_dtype = torch.get_default_dtype()
    earlier_threads = torch.get_num_threads()
    code_folders = []
    if runs_user_code:
        for _, reference in run.user_code.values():
            code_folders.append(Path(reference.rpartition(":")[0]).parent)
    with (
        torch.random.fork_rng(devices=[]) if run.device == "cpu" else _use_gpu(run.device),
        # BLAS gets one thread, as on nodes. Its idle threads spin, and slow other runs tenfold.
        threadpool_limits(1, "blas"),
        local_imports(code_folders),
    ):
        torch.set_default_dtype(getattr(torch, run.dtype))
        torch.set_num_threads(run.threads)
        try:
            yield
        finally:
            torch.set_default_dtype(earlier_dtype)
            torch.set_num_threads(earlier_threads)


@contextmanager
def _use_gpu(device: str) -> Iterator[None]:
    """Select this node's GPU, and ask for deterministic kernels, until the block ends.

    The nodes of a machine take its GPUs in turn, by their `LOCAL_RANK`.
    """
    gpu_count = torch.cuda.device_count()
    named_index = torch.device(device).index
    if (named_index or 0) >= gpu_count:
        raise SettingError("device", f"torch sees no {device}; use cpu, or a CUDA build")
    index = read_local_rank() % gpu_count if named_index is None else named_index
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with (
            torch.cuda.device(index),
            torch.random.fork_rng(devices=[index]),
            # Under `warn_only`, the fused kernels of attention would not repeat their gradients.
            sdpa_kernel(SDPBackend.MATH),
        ):
            yield
    finally:
        torch.use_deterministic_algorithms(was_deterministic, warn_only=only_warned)


def describe_numerics(run: Run) -> dict[str, str]:
    """Return the libraries' versions, and the kernels that they chose for this processor."""
    blas = {str(pool.get("architecture")) for pool in threadpool_info() if "architecture" in pool}
    return {
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "torch_kernels": torch.backends.cpu.get_cpu_capability(),
        "blas_kernels": ",".join(sorted(blas)),
        "threads": str(run.threads),
        "device": run.device.partition(":")[0],
    }
