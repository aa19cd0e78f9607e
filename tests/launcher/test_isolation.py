"""An algorithm that reads other agents without the mixer is caught, and no other is."""

import pytest
import torch

import dsbo
from dsbo_node.engine.data_release.non_private import NonPrivateReleasePolicy
from dsbo_node.engine.start.numerics import process_settings
from dsbo_node.planning.plan import Plan
from launcher.checks.agent_isolation.check import check_isolation
from launcher.commands.check import check_run
from launcher.sim.dry_run import set_up_all_agents
from tests.support.builders import PROBLEMS, ROOT, network, small

SECOND_ORDER = {"eta_x": 0.05, "eta_y": 0.003}


def own(kind, **params):
    return {"name": f"{PROBLEMS / 'algorithms.py'}:{kind}", "params": params}


def verdict(algorithm, settings=None, rounds=16):
    algorithm = algorithm | {"rounds": rounds, "batch_size": 8}
    plan = Plan.read((settings or small(4)) | {"algorithm": algorithm})
    with process_settings(plan.run):
        release = NonPrivateReleasePolicy()
        return check_isolation(plan, set_up_all_agents(plan, release, print), release)


@pytest.mark.parametrize(
    ("leak", "where"),
    [
        *(
            (leak, "in round 1, .* its result, by way of s.y")
            for leak in ("norm", "mean", "first", "last", "roll", "max", "noisy")
        ),
        ("start", "at the start, .* its result"),
        ("result", "in round 1, .* its result. "),
        ("late", "in round 15, "),
        ("branch", "in round 1, .* whether it calls mixer.send"),
    ],
)
def test_every_way_around_the_mixer_is_found(leak, where):
    with pytest.raises(dsbo.InputError, match=f"Bypassing reads other agents .*{where}"):
        verdict(own("Bypassing", leak=leak))


@pytest.mark.parametrize(
    "algorithm",
    [
        *(own(kind) for kind in ("Bypassing", "Noisy", "Careful", "DrawsFromPython")),
        {"name": f"{ROOT}/docs/examples/algorithm/gossip.py:GossipDsgda"},
        *({"name": name} for name in ("dsgda-gt", "dsgda-fast")),
        {"name": "dsgda-local", "local_steps": 2},
        *({"name": name, **SECOND_ORDER} for name in ("d-soba", "ma-dsbo", "dsbo-jhip")),
        {"name": "gbdsbo", "terms": 2, "curvature": 50, **SECOND_ORDER},
    ],
    ids=lambda algorithm: algorithm["name"].rpartition(":")[2],
)
def test_honest_algorithms_pass(algorithm):
    assert verdict(algorithm, rounds=12).startswith("in 12 rounds, agents met only")


def test_dropout_in_the_problem_does_not_move_an_algorithms_random_numbers():
    assert verdict(own("Noisy"), network(dropout=0.3), rounds=3).startswith("in 3 rounds")


def test_an_algorithm_that_never_repeats_itself_is_not_accused():
    assert verdict(own("DrawsUnseeded")).startswith("not checked")


def test_check_names_the_cause_and_the_fix():
    with pytest.raises(dsbo.InputError, match=r"without the mixer.*dim=1.*self\.mixer\.agree"):
        check_run(Plan.read(small(algorithm=own("Bypassing", leak="norm"))))


def test_a_comparison_refuses_such_a_candidate_and_goes_on(capsys):
    methods = {
        "cheat": own("Bypassing", leak="mean"),
        "mixed": own("Bypassing", leak=["mean", "none"]),
    }
    design = {"run": small(rounds=20), "methods": methods, "seeds": [0, 1], "figures": []}
    cheat, mixed = dsbo.compare(design, quiet=True).rows
    assert (cheat["status"], "val_loss" in cheat) == ("refused in 2 of 2", False)
    assert (mixed["status"], mixed["settings"]) == ("finished", "leak=none")
    assert "cheat was refused: " in (said := capsys.readouterr().err)
    assert "reads other agents without the mixer" in said


@pytest.mark.slow
@pytest.mark.parametrize(("leak", "is_same"), [("norm", False), ("none", True)])
def test_what_is_refused_does_differ_on_real_nodes(run, leak, is_same):
    settings = small(algorithm=own("Bypassing", leak=leak) | {"rounds": 10}, dtype="float64")
    simulated, real = (run(settings, backend).model["weight"] for backend in ("sim", "local"))
    assert torch.allclose(simulated, real, rtol=1e-9) == is_same
