"""An additive model's knots, pairs and site effects lie inside the guarantee."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from dsbo_node.data.basis.basis import Basis, BasisColumn
from dsbo_node.data.basis.knots import GriddedColumn, make_grid
from dsbo_node.engine.data_release.non_private import NonPrivateReleasePolicy
from dsbo_node.engine.start.setup_builder import SetupBuilder
from dsbo_node.engine.start.shared_metadata import SharedMetadata
from dsbo_node.planning.plan import Plan
from dsbo_node.privacy import planning
from dsbo_node.privacy.accounting import GaussianMechanism
from dsbo_node.privacy.factory import choose_release_policy
from dsbo_node.privacy.gradients import per_row
from dsbo_node.privacy.noise import NoiseSource
from dsbo_node.privacy.setup import basis_pairs
from dsbo_node.privacy.setup.basis_knots import place_clear_knots, release_histograms
from dsbo_node.privacy.setup.basis_scales import build_scaled_curves
from dsbo_node.privacy.setup.scales import PrivateScales
from dsbo_node.summaries.disclosure import ReleaseKind
from dsbo_node.summaries.encoding import decode_summary, encode_summary
from launcher.sim.dry_run import set_up_all_agents
from launcher.sim.transport import SimTransport
from tests.privacy.support import private_sites, statement, table
from tests.support.outputs import schema_of

pytestmark = pytest.mark.usefixtures("known_key")

BASIS_KINDS = (ReleaseKind.KNOTS, ReleaseKind.ROUGH_FIT, ReleaseKind.PAIRS)
COLUMNS = [
    GriddedColumn(BasisColumn("a", "a", [0], True), make_grid(zero=-0.3, density=4)),
    GriddedColumn(BasisColumn("b", "b", [1], True), make_grid(zero=9, density=4)),
    GriddedColumn(BasisColumn("c", "c", [2, 3, 4], False)),
]


class NoiselessBudget:
    """This adds no noise, and keeps the last sum in units of its stated sensitivity."""

    def __init__(self, noise=1e-3):
        self.schedule = {"train": dict.fromkeys(BASIS_KINDS, GaussianMechanism(noise))}

    def try_spend(self, *query):
        return SimpleNamespace(add_noise=self.keep)

    def keep(self, values, sensitivity, multiplier):
        self.last = values / sensitivity
        return values


def make_features(rows):
    random = np.random.default_rng(0)
    levels = np.eye(3)[random.integers(3, size=rows)]
    return np.column_stack([random.normal(size=(rows, 2)), levels]).astype(np.float32)


def additive(contents, rounds=3, problem="l2-tuning", **params):
    problem = {"name": problem, "params": {"model": "additive"} | params}
    return private_sites(contents, rounds, holdout_fraction=0) | {"problem": problem}


@pytest.mark.parametrize("label", [None, 1])
@pytest.mark.parametrize("weight", [0.1, 1e200, np.nan])
def test_one_row_moves_each_sum_by_at_most_its_sensitivity(label, weight):
    features, budget = make_features(200), NoiselessBudget()
    histograms = release_histograms(budget, COLUMNS, features)
    curves = build_scaled_curves(place_clear_knots(COLUMNS, histograms))
    search = basis_pairs._PairSearch(curves, label)
    weights = np.resize([weight, -weight], curves.size)

    def release_all(rows, targets):
        site = basis_pairs.SiteRows(budget, torch.tensor(rows).float(), torch.tensor(targets))
        residuals = basis_pairs._SiteResiduals(search, site)
        release_histograms(budget, COLUMNS, rows)
        yield budget.last
        residuals.release_gradient(weights, 0)
        yield budget.last
        residuals.release_products(weights)
        yield budget.last

    targets = np.arange(200.0) % 2
    without = list(release_all(features, targets))
    moves = []
    for row in ([4, -4, 1, 0, 0], [1e30, 1e9, 1, 1, 1], [np.nan, np.inf, 0, 0, 0], [0] * 5):
        for target in (1, -1e9):
            found = release_all(np.vstack([features, row]), np.append(targets, target))
            moves.append([np.linalg.norm(a - b) for a, b in zip(found, without, strict=True)])
    assert np.max(moves) <= 1 + 1e-4
    if weight < 1:
        assert (np.max(moves, axis=0) > 0.99).all()


def test_a_column_that_is_mostly_zero_gets_a_curve_over_values_that_the_noise_hides():
    features = make_features(10_000)
    features[:, 0] = -0.3
    features[:800, 0] = np.linspace(0.5, 5, 800)
    histograms = release_histograms(NoiselessBudget(noise=30), COLUMNS, features)
    column = place_clear_knots(COLUMNS, histograms)[0]
    assert column.knots[0] == pytest.approx(-0.3)
    assert column.degree > 5
    assert np.diff(np.interp([0.5, 2, 3.5, 5], column.knots, column.ranks)).min() > 0.08


def test_noise_in_one_far_bin_makes_no_knot():
    histograms = release_histograms(NoiselessBudget(noise=30), COLUMNS, make_features(10_000))
    histograms.sums[0] = 4 * histograms.noise_variance**0.5
    assert place_clear_knots(COLUMNS, histograms)[0].knots[0] > -4


@pytest.mark.parametrize("problem", ["l2-tuning", "label-correction", "source-weighting"])
def test_without_clipping_and_noise_the_gradients_are_the_plain_ones(problem, monkeypatch):
    monkeypatch.setattr(NoiseSource, "add_noise", lambda self, values, *noise: values)
    monkeypatch.setattr("dsbo_node.privacy.gradients.oracle.X_BOUND", 1e9)
    monkeypatch.setattr(PrivateScales, "clipping_bound", 1e9)
    monkeypatch.delattr(per_row, "_RowByRow")
    settings = additive([table(0, 900), table(1, 900)], problem=problem, site_effects=True)
    plan = Plan.read(settings, {"algorithm.batch_size": "full"})
    release = choose_release_policy(plan, ledger_path=None)
    setup = set_up_all_agents(plan, release, lambda _: None)
    random = torch.Generator().manual_seed(0)
    x = setup.start.x + torch.randn(setup.start.x.shape, generator=random) / 10
    theta = torch.randn(2, 2, setup.y.size, generator=random) / 10
    ours, plain = (
        oracle.penalty_gradients(x, theta, 3.0, oracle.draw())
        for oracle in (release.build_oracle(setup), NonPrivateReleasePolicy().build_oracle(setup))
    )
    torch.testing.assert_close(ours, plain, rtol=1e-3, atol=1e-4)


def test_nothing_but_the_noised_sums_depends_on_a_row(run, monkeypatch):
    """The second run gets the first one's noised sums, and must then send and learn the same."""
    monkeypatch.setattr(planning, "ROWS_PER_NOISE_FOR_PAIRS", 0)
    answers, sent, add_noise, merge = [], [], NoiseSource.add_noise, SimTransport.merge

    def record(*arguments):
        answers.append(add_noise(*arguments))
        return answers[-1].copy()

    def spy(transport, summary):
        if "Noised" in type(summary).__name__ and not hasattr(summary, "splits"):
            document = encode_summary(summary)
            decode_summary(type(summary), document)
            sent[-1].append((type(summary).__name__, document))
        return merge(transport, summary)

    monkeypatch.setattr(SimTransport, "merge", spy)
    results = []
    for row, answer in [
        ("x,1990,0,east,worn,0\n", record),
        ("x,2030,9e4,west,fine,0\n", lambda *arguments: answers.pop(0)),
    ]:
        monkeypatch.setattr(NoiseSource, "add_noise", answer)
        sent.append([])
        settings = additive([table(0, 900), table(1, 900) + row], model="auto", site_effects=True)
        results.append(run(settings))
    assert sent[0] == sent[1]
    assert [name for name, _ in sent[0]].count("NoisedBasisSums") == planning.ROUGH_FIT_STEPS + 2
    assert torch.equal(results[0].model["weight"], results[1].model["weight"])
    assert not schema_of(results[0])["basis"]["has_network"]


def test_a_curve_and_the_one_real_pair_are_learned_and_paid_for(run):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(6000, 4)), columns=list("abcd"))
    rows["state"] = 2 * np.cos(2 * rows.a) + rows.b * rows.c + random.normal(0, 0.3, 6000)
    contents = [rows[start::2].assign(pump=rows.index[start::2]) for start in (0, 1)]
    settings = private_sites([each.to_csv(index=False) for each in contents], 20, task="regression")
    del settings["data"]["trusted"]
    result = run(settings | {"problem": {"name": "l2-tuning", "params": {"model": "additive"}}})
    basis = Basis.from_json(schema_of(result)["basis"])
    assert [term.name for term in basis.terms if term.kind == "pair"] == ["b × c"]
    errors = rows.state - np.array(result.predict(rows)["prediction"])
    assert errors.var() < 0.25 * rows.state.var()
    releases = statement(result.path, "a")["releases"]["train"]
    assert [releases[kind]["count"] for kind in BASIS_KINDS] == [1, planning.ROUGH_FIT_STEPS, 1]


def test_a_repeated_start_is_free_and_another_basis_gets_other_noise():
    plan = Plan.read(additive([table(0, 900), table(1, 900)]), {"algorithm.batch_size": "full"})
    release = choose_release_policy(plan, ledger_path=None)

    def start(metadata):
        release.setup.reset()
        builder = SetupBuilder(plan, range(2), release.setup, print, is_real_node=False)
        builder.build(SimTransport(plan.graph, 0), metadata, plan.graph.names)
        return release.budgets["a"].spend(ReleaseKind.STEP, 1).draw_seed()

    first, second = SharedMetadata(), SharedMetadata()
    seed = start(first)
    spent = release.ledger.count_releases()
    assert start(second) == seed
    assert (second.basis, release.ledger.count_releases()) == (first.basis, spent)
    assert ReleaseKind.PAIRS not in release.budgets["a"].schedule["train"]  # The rows are too few.
    assert start(replace(first, basis=first.basis | {"damping": 0.9})) != seed
