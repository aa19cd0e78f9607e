"""A node refuses a summary that is malformed, or too large to send."""

from types import SimpleNamespace

import pytest

from dsbo_node.common.errors import RunError
from dsbo_node.net import transport as link_transport
from dsbo_node.planning.plan import Plan
from dsbo_node.summaries.rows import RowCounts
from tests.support.builders import small


def root_that_receives(document):
    graph = Plan.read(small(topology={"kind": "path", "nodes": ["a", "b"]})).graph
    mesh, epoch = SimpleNamespace(name="a"), SimpleNamespace(has_ended=False)
    transport = link_transport.LinkTransport(mesh, epoch, None, graph, seed=0)
    transport._receive = lambda *expected: memoryview(document)
    return transport


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b"[1, 2]", "should be an object"),
        (b'{"train": 1.5}', "'train': Input should be a valid integer"),
        (b'{"by_class": [1, 2, 3]}', "3 values where 2 were due"),
    ],
)
def test_a_malformed_summary_is_blamed_on_its_sender(document, cause):
    with pytest.raises(RunError, match=f"b sent a malformed RowCounts .*{cause}"):
        root_that_receives(document).merge(RowCounts(by_class=(1, 2)))


def test_a_summary_that_fits_no_message_is_refused_by_its_sender(monkeypatch):
    monkeypatch.setattr(link_transport, "MAX_DOCUMENT_BYTES", 10)
    with pytest.raises(RunError, match="RowCounts is larger than"):
        root_that_receives(b"{}").merge(RowCounts(train=10**9))
