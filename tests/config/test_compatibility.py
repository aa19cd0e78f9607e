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
