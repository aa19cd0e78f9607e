from dataclasses import replace

import pytest

from dsbo import Algorithm, InputError
from dsbo_node.algorithms import catalog as methods
from dsbo_node.algorithms.base import AutoStepSizeAlgorithm
from dsbo_node.config.algorithms import BUILT_IN_METHODS, DsgdaGtSettings
from dsbo_node.config.compatibility import RULES, Combination, MethodMustSupport, find_conflict
from dsbo_node.config.problem import BUILT_IN_PROBLEMS, ProblemSettings
from dsbo_node.config.run_capabilities import RunCapability
from dsbo_node.planning.plan import Plan
from dsbo_node.problems import catalog as problems

STEPS = {"eta_x": 1, "eta_y": 1}
DIRECTED_RING = {"kind": "ring", "nodes": 3, "directed": True}


def read(**changes):
    run = {
        "topology": {"kind": "ring", "nodes": 3},
        "problem": {"name": "l2-tuning"},
        "data": {"name": "synthetic"},
        "algorithm": {"name": "dsgda-fast"},
    }
    return Plan.read(run | changes)


def test_every_built_in_class_has_a_declaration():
    assert methods.BUILT_IN.keys() == BUILT_IN_METHODS.keys()
    assert problems.BUILT_IN.keys() == BUILT_IN_PROBLEMS.keys()


@pytest.mark.parametrize("name", BUILT_IN_METHODS)
def test_a_method_declares_what_its_class_does(name):
    kind, declared = methods.BUILT_IN[name], BUILT_IN_METHODS[name]
    defines_change_view = kind.change_view is not Algorithm.change_view
    assert (RunCapability.MEMBERSHIP_CHANGES in declared.supported_features) == defines_change_view
    assert declared.can_choose_steps == issubclass(kind, AutoStepSizeAlgorithm)


def test_every_feature_has_a_rule_and_every_message_can_be_written():
    spoken_of = {rule.feature for rule in RULES} | {getattr(rule, "other", None) for rule in RULES}
    assert spoken_of >= set(RunCapability)
    empty = Combination(set(), DsgdaGtSettings(name="dsgda-gt"), ProblemSettings(name="l2-tuning"))
    assert find_conflict(empty) is None
    for rule in RULES:
        conflict = rule.conflict(replace(empty, features={rule.feature}))
        cause, _, fix = conflict.message.partition("; ")
        assert cause and fix.removeprefix("use "), rule


def test_some_method_supports_everything_so_that_there_is_always_one_to_suggest():
    asked = {rule.feature for rule in RULES if isinstance(rule, MethodMustSupport)}
    asked.remove(RunCapability.SECURE_AGGREGATION)  # Its rules come first, and name their own fix.
    assert any(asked <= method.supported_features for method in BUILT_IN_METHODS.values())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"topology": DIRECTED_RING}, "directed or changes; use dsgda-local or dsgda-gt$"),
        (
            {"topology": DIRECTED_RING | {"links": {"loss": 0.1}}},
            "directed or changes; use dsgda-gt$",
        ),
        ({"compression": "random-k"}, "under random-k; use 4-bit, or dsgda-local or dsgda-gt$"),
        (
            {"algorithm": {"name": "dsbo-jhip"} | STEPS, "compression": "top-k"},
            "compression: dsbo-jhip cannot compress",
        ),
        (
            {"algorithm": {"name": "ma-dsbo"} | STEPS, "absence": {"after": "5s"}},
            "come or go; use dsgda-local, dsgda-fast or dsgda-gt$",
        ),
        (
            {"problem": {"name": "data-cleaning"}, "privacy": {"epsilon": 1}},
            "data-cleaning; use l2-tuning, label-correction or source-weighting$",
        ),
        (
            {"problem": {"name": "l2-tuning", "params": {"model": "hf:"}}},
            "model: missing a name or a folder",
        ),
    ],
)
def test_a_refusal_suggests_only_what_fits_the_whole_run(changes, message):
    with pytest.raises(InputError, match=message):
        read(**changes)


def test_what_d_soba_supports_follows_from_its_correction():
    def read_d_soba(correction):
        algorithm = {"name": "d-soba", "correction": correction} | STEPS
        return read(algorithm=algorithm, topology=DIRECTED_RING, compression="top-k")

    read_d_soba("none")
    read_d_soba("tracking")
    with pytest.raises(InputError, match=r"one symmetric W.*use correction: tracking"):
        read_d_soba("exact-diffusion")


TABLE = {"name": "table", "train": "rows.csv"}


def read_model(problem="l2-tuning", data=TABLE, method=None, more=None, **params):
    algorithm = method or {"name": "dsgda-local"}
    problem = {"name": problem, "params": params}
    return read(problem=problem, data=data, algorithm=algorithm, **more or {}).run


@pytest.mark.parametrize(
    "params", [{"model": "additive"}, {"model": "auto"}, {"site_effects": True}]
)
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"problem": "data-cleaning"}, "use l2-tuning, label-correction or source-weighting$"),
        ({"problem": "hyper-representation"}, "has no curves or site effects"),
        ({"data": {"name": "synthetic"}}, "need a table's columns"),
        ({"data": TABLE | {"text": "note"}}, "not text or images"),
        ({"data": {"name": "images", "train": "photos"}}, "not text or images"),
        ({"data": TABLE | {"sparse": True}}, "data.sparse: .* need dense rows"),
        ({"data": TABLE | {"standardize": False}}, "data.standardize: .* remove it"),
    ],
)
def test_curves_and_site_effects_need_dense_standardised_columns(params, changes, message):
    read_model(**params)
    with pytest.raises(InputError, match=message):
        read_model(**changes, **params)


def test_site_effects_are_a_switch_for_three_models():
    with pytest.raises(InputError, match="site_effects: only the models linear, additive and auto"):
        read_model(model="mlp", site_effects=True)
    with pytest.raises(InputError, match="site_effects: expected true or false"):
        read_model(site_effects="false")
    read_model(model="mlp", site_effects=False)


def test_additive_models_take_fifty_rounds_unless_the_run_file_says_otherwise():
    assert read_model().algorithm.rounds == 100
    assert read_model(model="auto").algorithm.rounds == 50
    assert read_model(site_effects=True).algorithm.rounds == 50
    given = {"name": "dsgda-local", "rounds": 100}
    assert read_model(model="auto", method=given).algorithm.rounds == 100
    assert read_model(model="auto", method={"name": "dsgda-fast"}).algorithm.rounds == 1000


def test_auto_has_a_network_only_where_it_can_be_trained():
    assert read_model(model="auto").may_have_network
    assert not read_model(model="additive").may_have_network
    assert not read_model(model="auto", method={"name": "dsgda-fast"}).may_have_network
    assert not read_model(model="auto", more={"privacy": {"epsilon": 2}}).may_have_network
