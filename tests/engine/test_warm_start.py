"""`init_from`."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

import dsbo
from dsbo import InputError
from dsbo_node.engine.state.tensor_files import read_result, write_tensors
from tests.support.builders import NORTH, SOUTH, network, sites
from tests.support.outputs import result_bytes, schema_of

STILL = {"algorithm.eta_x": 0, "algorithm.eta_z": 1e-30}


@pytest.mark.slow
def test_init_from_carries_on_when_a_site_leaves_and_another_joins(run):
    old = run(sites([NORTH, SOUTH], rounds=100), "local")
    settings = sites([None, SOUTH, NORTH], rounds=1) | {"init_from": str(old.path)}
    del settings["topology"]["nodes"]["a"]
    new = run(settings, overrides=STILL)
    torch.testing.assert_close((new.x, new.model), (old.x, old.model))
    assert schema_of(new)["schema"] == schema_of(old)["schema"]
    # A run that failed has checkpoints newer than its result; the site that left took its own.
    shutil.rmtree(old.path / "nodes/a")
    tensors, header = read_result(old.path / "result.safetensors")
    stale = {name: value + 1 for name, value in tensors.items()}
    write_tensors(old.path / "result.safetensors", stale, header | {"round": 20})
    own = load_file(old.path / "nodes/b/private/checkpoint-100.safetensors")["own.model.weight"]
    torch.testing.assert_close(run(settings, "local", overrides=STILL).model["weight"], own)
    with pytest.raises(InputError, match="no node finds a result"):
        run(settings | {"init_from": "nowhere"})


def test_an_inherited_frozen_layer_outlasts_a_resume(run):
    old = run(network() | {"seed": 7})
    settings = network() | {"init_from": str(old.path), "checkpoint_every": 20}
    new = run(settings)
    whole = result_bytes(new.path)
    (new.path / "private/checkpoint-40.safetensors").unlink()
    resumed = run(settings, out=new.path, resume=True)
    assert torch.equal(resumed.model["frozen.weight"], old.model["frozen.weight"])
    assert result_bytes(resumed.path) == whole
    shutil.rmtree(old.path)
    run(network() | {"seed": 8}, out=old.path)
    with pytest.raises(InputError, match="the frozen layers or buffers of node-0 have changed"):
        run(settings, out=new.path, resume=True)


@pytest.mark.slow
def test_a_site_without_a_copy_of_the_earlier_run_gets_its_frozen_layer(run):
    old = run(network() | {"seed": 7}, "local")
    for gone in (old.path / "result.safetensors", old.path / "nodes/node-2/result.safetensors"):
        gone.unlink()
    shutil.rmtree(old.path / "nodes/node-2")
    new = run(network() | {"init_from": str(old.path)}, "local")
    assert result_bytes(new.path / "nodes/node-2") == result_bytes(new.path)
    frozen = dsbo.Result(old.path / "nodes/node-0").model["frozen.weight"]
    assert torch.equal(new.model["frozen.weight"], frozen)


def test_uneven_sites_keep_their_per_row_variables_in_the_simulator(run):
    settings = sites([NORTH, SOUTH], rounds=30) | {"problem": {"name": "data-cleaning"}}
    old = run(settings)
    new = run(settings | {"init_from": str(old.path)}, overrides=STILL)
    for name in "ab":
        before, after = (
            load_file(each.path / f"nodes/{name}/private/local.safetensors") for each in (old, new)
        )
        assert before["x.belief"].any()
        torch.testing.assert_close(after, before)
