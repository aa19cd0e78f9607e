"""What a simulation does to the process that calls it."""

import gc
from contextlib import nullcontext, suppress

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from dsbo import RunError
from dsbo_node.data.stacked_split import StackedSplit
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.planning.plan import Plan
from tests.support.builders import small


def live_shards():
    return sum(type(each) is StackedSplit for each in gc.get_objects())


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_a_run_gives_numpy_one_thread_and_then_puts_the_callers_back():
    with threadpool_limits(2, "blas"):
        with process_settings(Plan.read(small()).run):
            assert blas_threads() == {1}
        assert blas_threads() == {2}


@pytest.mark.parametrize("step", [0.01, 1e20])
def test_a_simulation_leaves_none_of_its_rows_behind(run, step):
    gc.collect()
    gc.disable()
    try:
        before = live_shards()
        with suppress(RunError):
            run(small(rounds=5), overrides={"algorithm.eta_z": step})
        assert live_shards() == before
    finally:
        gc.enable()


@pytest.mark.parametrize(("device", "expected"), [("cuda", [0, 1, 0]), ("cuda:1", [1, 1, 1])])
def test_nodes_spread_over_gpus_and_leave_deterministic_mode_off(monkeypatch, device, expected):
    """torch.cuda is a stand-in, so this shows what is asked of it, not that a GPU obeys."""
    chosen = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "device", lambda index: nullcontext(chosen.append(index)))
    monkeypatch.setattr(torch.random, "fork_rng", lambda devices: nullcontext())
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    for rank in range(3):
        monkeypatch.setenv("LOCAL_RANK", str(rank))
        with process_settings(Plan.read(small(device=device)).run):
            assert torch.are_deterministic_algorithms_enabled()
            assert not torch.backends.cuda.mem_efficient_sdp_enabled()
    assert torch.backends.cuda.mem_efficient_sdp_enabled()
    assert (chosen, torch.are_deterministic_algorithms_enabled()) == (expected, False)
