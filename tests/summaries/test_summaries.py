"""What may be sent, how it is joined, and that it arrives as it was."""

import math
import struct
import subprocess
import sys
from dataclasses import dataclass, fields
from typing import get_args, get_origin, get_type_hints

import numpy as np
import pytest

from dsbo_node.planning.plan import Plan
from dsbo_node.summaries.base import MalformedSummary, Sum, Summary, disclosures_of
from dsbo_node.summaries.catalog import find_disclosures, find_summary_types
from dsbo_node.summaries.disclosure import are_allowed_under_privacy
from dsbo_node.summaries.encoding import decode_summary, encode_summary
from dsbo_node.summaries.evaluation import NonPrivateEvaluationSummary
from dsbo_node.summaries.membership import CommonState, CommonStateOffer, TensorSpec
from dsbo_node.summaries.scores import ClassCounts, Mean, SplitScores
from dsbo_node.summaries.setup import NoisedGradientNorms
from dsbo_node.summaries.sparse_tables import IndexTotals
from dsbo_node.summaries.table_outlines import TableHeader, TableOutline
from dsbo_node.summaries.table_statistics import NumberStatistics, NumberSums
from launcher.sim.transport import SimTransport
from tests.privacy.support import private_sites, table
from tests.support.builders import small


def subclasses_of(base):
    return {each for child in base.__subclasses__() for each in (child, *subclasses_of(child))}


def field_types(summary_type):
    annotations = get_type_hints(summary_type)
    return [annotations[field.name] for field in fields(summary_type)]


def types_within(annotation):
    return {annotation}.union(*map(types_within, get_args(annotation)))


def test_every_summary_is_listed_or_is_a_part_of_one_that_is():
    summary_types = set(find_summary_types()) - {Summary, Sum}
    in_package = {each for each in subclasses_of(Summary) if each.__module__ != __name__}
    assert summary_types == in_package - {Sum}
    listed, parts = find_disclosures(), set()
    for summary_type in summary_types:
        assert summary_type.__dataclass_params__.frozen
        assert all(each in listed for each in disclosures_of(summary_type))
        parts.update(*map(types_within, field_types(summary_type)))
    assert {each for each in summary_types if not disclosures_of(each)} <= parts


def test_no_summary_can_be_defined_elsewhere():
    with pytest.raises(TypeError, match=r"define Secret in dsbo_node\.summaries"):

        @dataclass(frozen=True)
        class Secret(Sum):
            rows: int


def is_additive(annotation):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None:
        return annotation in (int, float, type(None)) or issubclass(annotation, Sum)
    if origin is tuple:
        return arguments in ((int, ...), (float, ...))
    if origin is dict:
        return issubclass(arguments[1], Sum)
    return "ndarray" in repr(annotation).lower() or all(map(is_additive, arguments))


def test_a_sum_holds_only_numbers_and_is_only_added():
    for summary_type in find_summary_types():
        if issubclass(summary_type, Sum):
            assert summary_type.join is Sum.join
            assert all(map(is_additive, field_types(summary_type))), summary_type


def test_sums_add_what_both_have_and_keep_the_rest():
    first = SplitScores(3, classes=ClassCounts((1, 0), (2, 1)), user_metrics={"a": Mean(1, 2)})
    second = SplitScores(
        rows=1,
        classes=ClassCounts((0, 1), (0, 1)),
        loss=Mean(0.5, 1),
        user_metrics={"a": Mean(2, 2), "b": Mean(1, 1)},
    )
    metrics = first.join(second).metrics()
    assert [metrics[name] for name in ("rows", "accuracy", "loss", "a", "b")] == [
        4,
        0.5,
        0.5,
        0.75,
        1,
    ]
    with pytest.raises(MalformedSummary, match="3 values where 2 were due"):
        first.join(SplitScores(classes=ClassCounts((0, 0, 0), (1, 1, 1))))


def test_joined_moments_are_those_of_the_pooled_values():
    values = 1e9 + np.random.default_rng(0).normal(size=100)
    first, second = (
        NumberSums.of(NumberStatistics(len(v), v.mean(), v.var() * len(v)))
        for v in np.split(values, [30])
    )
    joined = first.join(second).to_statistics()
    assert joined.mean == pytest.approx(values.mean(), abs=1e-5)
    assert joined.squared_deviations == pytest.approx(values.var() * 100, rel=1e-5)


def test_an_exact_part_keeps_the_whole_summary_out_of_a_private_run():
    assert are_allowed_under_privacy(disclosures_of(TableHeader))
    assert not are_allowed_under_privacy(disclosures_of(TableOutline))
    assert not are_allowed_under_privacy(disclosures_of(NonPrivateEvaluationSummary))


@pytest.mark.parametrize("document", [[1, 2], {"rows": 1}, Mean(1.0, 1.0)])
def test_merge_takes_only_summaries_with_a_disclosure(document):
    with pytest.raises(TypeError, match="takes a Summary that declares"):
        SimTransport(Plan.read(small(2)).graph, 0).merge(document)


def test_every_float_arrives_with_its_bits():
    drawn = np.frombuffer(np.random.default_rng(0).bytes(8000))
    values = (*drawn[np.isfinite(drawn)].tolist(), math.inf, -math.inf, -0.0, 5e-324, math.nan)
    layout = f"{len(values)}d"
    as_text = decode_summary(NoisedGradientNorms, encode_summary(NoisedGradientNorms(values)))
    as_bytes = decode_summary(IndexTotals, encode_summary(IndexTotals(np.array(values))))
    assert struct.pack(layout, *as_text.histogram) == struct.pack(layout, *values)
    assert as_bytes.totals.tobytes() == struct.pack(layout, *values)


@pytest.mark.parametrize("value", [math.inf, -math.inf, math.nan])
def test_a_number_in_an_algorithms_state_need_not_be_finite_to_reach_new_members(value):
    state = CommonState(
        stored_parts={"state": {"record": {"best_loss": value}}},
        agent_tensors={},
        common_tensors={"state.limit": TensorSpec("float32", (), value)},
    )
    received = decode_summary(CommonStateOffer, encode_summary(CommonStateOffer(state)))
    assert repr(received.state) == repr(state)


@pytest.mark.parametrize(
    ("summary_type", "document", "cause"),
    [
        (SplitScores, b"\xff", "Invalid JSON"),
        (SplitScores, b"[" * 10_000, "Invalid JSON"),
        (SplitScores, b"[1]", "should be an object"),
        (SplitScores, b'{"rows": "1"}', "'rows': Input should be a valid integer"),
        (SplitScores, b'{"secret": 1}', "'secret': Unexpected"),
        (SplitScores, b'{"loss": {"total": 1}}', "'loss.weight': Field required"),
        (SplitScores, b'{"classes": {"correct": [], "rows": [1]}}', "numbers of classes"),
        (IndexTotals, b'{"totals": "AAAA"}', "'totals'"),
        (IndexTotals, b'{"totals": "?"}', "'totals'"),
    ],
    ids=range(9),
)
def test_a_malformed_document_is_refused_with_its_fault(summary_type, document, cause):
    with pytest.raises(MalformedSummary, match=cause):
        decode_summary(summary_type, document)


@pytest.mark.parametrize("is_private", [False, True])
def test_what_the_simulator_merges_would_arrive_unchanged(run, monkeypatch, is_private):
    merged = set()

    def merge(transport, summary):
        merged.add(type(summary).__name__)
        document = encode_summary(summary)
        received = decode_summary(type(summary), document)
        assert encode_summary(received) == document
        return received

    monkeypatch.setattr(SimTransport, "merge", merge)
    settings = private_sites([table(0), table(1)], 4)
    settings["topology"]["nodes"]["b"]["away"] = {"from": 2, "to": 3}
    run(settings if is_private else settings | {"privacy": None})
    assert {"SetupSummary", "CommonStateOffer", "Traffic"} < merged


def test_the_package_imports_no_torch():
    code = (
        "import sys; from dsbo_node.summaries.catalog import find_disclosures; "
        "find_disclosures(); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
