"""The noise, the bounds and the accounts, each against an independent answer."""

import math
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from prv_accountant import PoissonSubsampledGaussianMechanism, PRVAccountant
from scipy import stats

from dsbo import RunError
from dsbo_node.engine.data_release.non_private import NonPrivateReleasePolicy
from dsbo_node.engine.start.setup_builder import SetupBuilder
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy.accounting import LEVELS_DELTA
from dsbo_node.privacy.budget import PrivacyBudget
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.privacy.gradients import per_row
from dsbo_node.privacy.noise import NoiseSource
from dsbo_node.privacy.setup.scales import PrivateScales
from dsbo_node.summaries.scores import Mean, SplitScores
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind
from launcher.sim.dry_run import set_up_all_agents
from launcher.sim.transport import SimTransport
from tests.privacy.support import BUDGET, own, private, private_sites, statement, table
from tests.support.event_tables import draw_rows, event_sites, write_sites
from tests.support.user_code.private import planted

PROBLEMS = {
    "linear": {"name": "l2-tuning"},
    "mlp": {"name": "l2-tuning", "params": {"model": "mlp", "widths": [6, 5]}},
    "weighted": {"name": "l2-tuning", "params": {"class_weights": {"worn": 20}}},
    "weighted confusion": {"name": "label-correction", "params": {"class_weights": {"worn": 20}}},
    "confusion": {"name": "label-correction"},
    "sources": {"name": "source-weighting", "params": {"model": "mlp", "widths": [6]}},
    "a user's": own("Logistic"),
    "a user's with class weights": own("Weighted"),
    "one that vmap cannot run": own("Logistic", branches=True),
}
ADDITIVE = {"name": "l2-tuning", "params": {"model": "additive", "site_effects": True}}


def test_the_samples_are_poisson():
    source = NoiseSource(bytes(32))
    samples = [source.sample_rows(200, 0.1) for _ in range(4000)]
    sizes = np.array([len(set(each)) for each in samples])
    assert (sizes.mean(), sizes.var()) == pytest.approx((20, 18), rel=0.05)
    by_row = np.bincount(np.concatenate(samples))
    assert len(by_row) == 200
    assert stats.chisquare(by_row).pvalue > 0.01


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
def test_without_clipping_and_noise_the_gradients_are_the_plain_ones(problem, monkeypatch):
    if "class_weights" in problem.get("params", ()):
        problem = problem | {"params": {"class_weights": {"+1": 20}}}
    data = {"name": "synthetic", "features": 8, "rows": 40}
    compare_with_plain_gradients(private(2, problem=problem, data=data), monkeypatch)


@pytest.mark.parametrize("problem", [PROBLEMS["linear"], PROBLEMS["sources"], ADDITIVE])
def test_so_are_those_of_a_baseline_hazard(problem, monkeypatch):
    settings = event_sites("survival") | {"problem": problem, "privacy": BUDGET}
    compare_with_plain_gradients(settings, monkeypatch)


def compare_with_plain_gradients(settings, monkeypatch):
    monkeypatch.setattr(NoiseSource, "add_noise", lambda self, values, *noise: values)
    monkeypatch.setattr("dsbo_node.privacy.gradients.oracle.X_BOUND", 1e9)
    monkeypatch.setattr(PrivateScales, "clipping_bound", 1e9)
    monkeypatch.setattr(per_row._LayerByLayer, "rows_at_once", 16)
    plan = Plan.read(settings, {"algorithm.batch_size": "full"})
    release = choose_release_policy(plan, ledger_path=None)
    setup = set_up_all_agents(plan, release, lambda _: None)
    random = torch.Generator().manual_seed(0)
    x = setup.start.x + torch.randn(setup.start.x.shape, generator=random) / 3
    theta = torch.randn(2, 2, setup.y.size, generator=random) / 3
    ours, plain = (
        oracle.penalty_gradients(x, theta, 3.0, oracle.draw())
        for oracle in (release.build_oracle(setup), NonPrivateReleasePolicy().build_oracle(setup))
    )
    torch.testing.assert_close(ours, plain, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", [name for name in PROBLEMS if "vmap" not in name] + ["additive"])
@pytest.mark.parametrize("split", ["train", "val"])
def test_no_row_moves_a_release_by_more_than_its_noise_allows(run, monkeypatch, name, split):
    def write_run(is_second):
        row = "x,2400,1e7,east,worn" if is_second else "x,1950,9e4,west,fine"
        rows = table(1, 900) + f"{row},{int(split == 'val')}\n"
        settings = private_sites([table(0, 900), rows], 2, holdout_fraction=0)
        return settings | {"problem": PROBLEMS.get(name, ADDITIVE)}

    assert measure_largest_shift(run, monkeypatch, split, write_run) > 1


@pytest.mark.parametrize("task", ["counts", "survival"])
@pytest.mark.parametrize("split", ["train", "val"])
def test_nor_does_a_row_of_events(run, monkeypatch, task, split):
    def write_run(is_second):
        tables = [draw_rows(task, 900, seed).assign(checked=[1, 0, 0] * 300) for seed in (0, 1)]
        time, events = (1e-3, 5000 if task == "counts" else 1) if is_second else (1e5, 0)
        tables[1].loc[900] = [90, -3, "b", time, events, int(split == "val")]
        settings = write_sites(task, tables, rounds=2) | {"problem": ADDITIVE, "privacy": BUDGET}
        settings["data"] |= {"trusted": "checked", "holdout_fraction": 0, "wild_cells": "keep"}
        return settings

    assert measure_largest_shift(run, monkeypatch, split, write_run) > 0.9


def measure_largest_shift(run, monkeypatch, split, write_run):
    """The second run gets the first one's answers, so the two are asked the same queries.

    One row is replaced by an extreme one, which is two steps of the guarantee apart.
    """
    releases, try_spend = [[], []], PrivacyBudget.try_spend

    def spy(self, use, *query, **about):
        source, sums = try_spend(self, use, *query, **about), []
        noised, number, parts = source.add_noise, len(releases[second]), count()
        noise = [m.noise for at in (split, "train") if (m := self.schedule[at].get(use))]
        releases[second].append((use, noise, sums))

        def recorded(values, *noise):
            answer = releases[0][number][2][next(parts)][1] if second else noised(values, *noise)
            sums.append((values / math.prod(noise), answer))
            return answer

        source.add_noise = recorded
        return source

    monkeypatch.setattr(PrivacyBudget, "try_spend", spy)
    monkeypatch.setattr("dsbo_node.privacy.planning.ROWS_PER_NOISE_FOR_PAIRS", 0)
    for second in (False, True):
        settings = write_run(second)
        settings["algorithm"] |= {"batch_size": "full", "local_steps": 3}
        run(settings)
    largest = 0
    for (use, noise, first), (_, _, other) in zip(*releases, strict=True):
        gap = math.hypot(*(np.linalg.norm(a[0] - b[0]) for a, b in zip(first, other, strict=True)))
        largest = max(largest, gap * noise[0] if noise else gap * 1e9)
        assert largest <= 2.001, use
    return largest


def audited_epsilon(run):
    """With 95% confidence, from guesses at the canaries (Steinke et al., arXiv:2305.08846)."""
    settings = private(2, 4, problem=own("Canaries"), data=None, privacy={"epsilon": 2})
    order = run(settings, overrides={"algorithm.batch_size": 256}).model["w"].argsort()
    right = int(planted()[order[-100:]].sum() + (~planted()[order[:100]]).sum())
    chance = stats.beta.ppf(0.05, right, 200 - right + 1)
    return math.log(chance / (1 - chance))


def test_canaries_stay_below_the_stated_epsilon_and_pass_it_without_noise(
    run, known_key, monkeypatch
):
    assert audited_epsilon(run) < 2
    noised = NoiseSource.add_noise
    for share in (0.1, 1e-9):
        monkeypatch.setattr(
            NoiseSource, "add_noise", lambda s, v, d, m, share=share: noised(s, v, d, share * m)
        )
        assert audited_epsilon(run) > 2


@pytest.mark.parametrize(
    ("epsilon", "model"),
    [
        (1, "linear"),
        pytest.param(2, "additive", marks=pytest.mark.slow),
        pytest.param(4, "linear", marks=pytest.mark.slow),
    ],
)
def test_a_second_accountant_agrees(run, epsilon, model):
    settings = private_sites([table(0, 3000), table(1, 3000)], 20) | {
        "privacy": {"epsilon": epsilon}
    }
    result = run(settings, overrides={"problem.params.model": model})
    stated, found = statement(result.path, "a"), []
    for mechanisms in stated["releases"].values():
        used = [each for each in mechanisms.values() if each["count"]]
        counts = [each["count"] for each in used]
        losses = [PoissonSubsampledGaussianMechanism(m["sampling"], m["noise"]) for m in used]
        accountant = PRVAccountant(losses, epsilon / 100, 1e-9, counts)
        found.append(accountant.compute_epsilon((1 - LEVELS_DELTA) * 1e-5, counts)[1])
    assert min(found) > 0.9 * epsilon
    assert max(found) == pytest.approx(result.summary["privacy"]["epsilon"], rel=0.005)
    assert result.summary["privacy"]["epsilon"] <= epsilon


@pytest.mark.parametrize(
    "send",
    [
        lambda transport: transport.merge("a row"),
        lambda transport: transport.merge(Mean(1.0, 1.0)),
        lambda transport: transport.merge(SplitScores(rows=1)),
        lambda transport: transport.agree(
            torch.ones(2, 1), "sum", content=TensorDisclosureKind.BATCH_NORM_MOMENTS
        ),
    ],
    ids=["no summary", "no disclosure", "exact scores", "exact tensor"],
)
def test_what_has_no_private_form_cannot_be_sent(run, monkeypatch, send):
    def chatty(self, transport, *rest):
        send(transport)

    monkeypatch.setattr(SetupBuilder, "build", chatty)
    with pytest.raises(RunError, match="about to send what `privacy` does not cover"):
        run(private())


def test_every_release_is_on_disk_before_anything_is_sent(run, monkeypatch):
    asked, try_spend, mix = [], PrivacyBudget.try_spend, SimTransport.mix

    def checked(*given, **named):
        assert Path("out/private/ledger.jsonl").read_text().count('"use"') == len(asked) > 0
        return mix(*given, **named)

    monkeypatch.setattr(
        PrivacyBudget,
        "try_spend",
        lambda *query, **about: asked.append(1) or try_spend(*query, **about),
    )
    monkeypatch.setattr(SimTransport, "mix", checked)
    run(private(method="dsgda-gt"), out="out")
    assert Path("out/private/ledger.jsonl").stat().st_mode & 0o077 == 0
