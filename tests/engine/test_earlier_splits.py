"""After `init_from`, no score is of rows that the earlier run was fitted on."""

import numpy as np
import pytest
import torch

import dsbo
from tests.support.builders import small
from tests.support.tables import NAMES, rows_of, two_sites, write_table

X, Y = rows_of(800, features=150, signal=0)  # coin flips, which a model can learn by heart
FIRST = np.r_[0:100, 400:500]
GROWN = np.r_[0:130, 400:530]


def coin_flips(rows, labels=Y, **data):
    """x stays at a weak penalty, so the model is right on all its training rows."""
    settings = two_sites(
        X[rows], labels[rows], rounds=5, data=data | {"ignore": ["id"], "id": None}
    )
    settings["problem"]["params"] = {"log_l2": -9}
    return settings | {
        "algorithm": {"name": "dsgda-local", "rounds": 5, "eta_x": 0},
        "guard": False,
    }


def at_the_start(run, settings, earlier):
    """The earlier model's scores on the new run's rows."""
    return run(settings | {"init_from": str(earlier.path)}).metrics[0]


def shuffled_at_each_site(rows):
    random = np.random.default_rng(0)
    return np.concatenate([random.permutation(own) for own in np.split(rows, 2)])


def test_a_row_keeps_its_split_when_files_grow_and_the_seed_changes(run):
    first = run(coin_flips(FIRST, test_fraction=0.2))
    same = coin_flips(shuffled_at_each_site(FIRST), test_fraction=0.2) | {"seed": 1}
    found, expected = at_the_start(run, same, first), first.summary["metrics"]
    for name in ("val_loss", "holdout_loss", "holdout_rows", "test_accuracy", "test_rows"):
        assert found[name] == pytest.approx(expected[name], rel=1e-4)
    grown = at_the_start(run, coin_flips(GROWN, test_fraction=0.2), first)
    assert grown["test_rows"] > expected["test_rows"]
    assert max(grown["holdout_accuracy"], grown["test_accuracy"]) < 0.7


def test_a_row_that_was_fitted_stays_so_through_an_edit_and_a_run_without_it(run):
    first = run(coin_flips(FIRST))
    second = run(coin_flips(np.r_[130:230, 530:630]) | {"init_from": str(first.path)})
    mended = coin_flips(FIRST, 1 - Y) | {"seed": 1}
    assert at_the_start(run, mended, first)["holdout_rows"] == 20
    assert at_the_start(run, mended, first)["holdout_accuracy"] == pytest.approx(
        1 - first.summary["metrics"]["holdout_accuracy"]
    )
    # Of the rows that this seed would hold out, nearly all were fitted two runs ago.
    assert "holdout_accuracy" not in at_the_start(run, mended, second)


def test_fitted_rows_leave_a_test_file(run):
    first = run(coin_flips(FIRST))
    settings = coin_flips(np.r_[130:230, 530:630])
    test = np.r_[0:100, 700:720]
    settings["topology"]["nodes"]["north"]["data"]["test"] = write_table("t.csv", X[test], Y[test])
    assert at_the_start(run, settings, first)["test_rows"] == 10 + 20  # held out, and new


@pytest.mark.parametrize("change", ["older release", "renamed sites"])
def test_there_are_no_such_scores_where_the_earlier_rows_are_unknown(run, capsys, change):
    first, settings = run(coin_flips(FIRST)), coin_flips(GROWN, test_fraction=0.2)
    if change == "older release":
        for record in first.path.rglob("splits.safetensors"):
            record.unlink()
    else:
        nodes = settings["topology"]["nodes"]
        settings["topology"]["nodes"] = {f"{name}-2": nodes[name] for name in NAMES}
    assert not [n for n in at_the_start(run, settings, first) if n.startswith(("holdout", "test"))]
    assert "there are no held-out scores" in capsys.readouterr().err


def test_a_built_in_set_holds_out_the_same_rows_or_none(run):
    def settings(**data):
        return small(data={"name": "synthetic", "features": 8, "rows": 100} | data, rounds=20)

    first = run(settings(holdout_fraction=0.2))
    again = at_the_start(run, settings(holdout_fraction=0.5), first)
    assert again["holdout_loss"] == pytest.approx(first.summary["metrics"]["holdout_loss"])
    assert "holdout_loss" not in at_the_start(run, settings(holdout_fraction=0.2), run(settings()))


class RandomSplit(dsbo.Problem):
    def load(self, agent):
        order = torch.randperm(300)
        x, y = torch.tensor(X[:300, :3]), torch.tensor(Y[:300]).float()
        return dsbo.Data(*((x[rows], y[rows]) for rows in order.split(100)))

    def init(self, data):
        return {"unused": torch.zeros(1)}, {"w": torch.zeros(3)}

    def upper(self, x, y, batch):
        return (batch[0] @ y["w"] - batch[1]).square().mean()

    lower = upper


def test_a_problems_test_rows_lose_those_that_it_fitted_under_another_seed(run):
    settings = small(1, 1, problem={"name": RandomSplit}, data=None)
    first = run(settings)
    assert at_the_start(run, settings, first)["test_rows"] == 100
    assert 20 < at_the_start(run, settings | {"seed": 1}, first)["test_rows"] < 50


@pytest.mark.slow
def test_real_nodes_follow_their_own_records_and_resume(run):
    first = run(coin_flips(FIRST), "local")
    settings = coin_flips(GROWN) | {"init_from": str(first.path)}
    real, simulated = run(settings, "local"), run(settings)
    for name in ("holdout_rows", "holdout_loss", "val_loss"):
        assert real.metrics[0][name] == pytest.approx(simulated.metrics[0][name], rel=1e-4)
    longer = run(settings, "local", out=real.path, resume=True, overrides={"algorithm.rounds": 6})
    assert longer.summary["metrics"]["holdout_rows"] == real.metrics[0]["holdout_rows"]


def test_a_resume_writes_a_split_record_again_only_if_it_is_damaged(run):
    first = run(coin_flips(FIRST))
    kept, damaged = sorted(first.path.rglob("splits.safetensors"))
    stamp, content = (kept.stat().st_ino, kept.stat().st_mtime_ns), damaged.read_bytes()
    damaged.write_bytes(content[:20])
    run(coin_flips(FIRST), out=first.path, resume=True)
    assert (kept.stat().st_ino, kept.stat().st_mtime_ns) == stamp
    assert damaged.read_bytes() == content
