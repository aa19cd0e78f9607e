"""This is the `Transport` of a real node, which masks sums before they leave it.

With three or more members, it masks the numbers of every summary, and every sum of tensors but that
of the variables. Neighbours see those anyway, unless the run mixes by `average`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic

import numpy as np
import torch
from torch import Tensor

from dsbo_node.algorithms.base import Reduction
from dsbo_node.engine.comm.transport import is_masked
from dsbo_node.graph.graph import Graph
from dsbo_node.masking.fixed_point import COUNTS, WORD_BYTES, Numbers, Words
from dsbo_node.masking.maxima import read_maxima, spread_over_grid
from dsbo_node.masking.pairwise_masks import PairwiseMasks
from dsbo_node.masking.pending_sums import PendingSums, Summand
from dsbo_node.masking.summary_numbers import (
    Layout,
    SummaryNumbers,
    digest_layout,
    fill_in_totals,
    is_masked_among,
)
from dsbo_node.masking.tensor_messages import TensorMessage, plan_messages
from dsbo_node.net.connection_epoch import ConnectionEpoch
from dsbo_node.net.engine_thread_status import EngineActivity
from dsbo_node.net.key_agreement import agree_on_masks
from dsbo_node.net.mesh import Mesh
from dsbo_node.net.security import TlsCredentials
from dsbo_node.net.transport import LinkTransport, array_to_bytes, summary_to_bytes
from dsbo_node.summaries.base import MalformedSummary, SummaryT, require_sendable
from dsbo_node.summaries.encoding import decode_summary
from dsbo_node.summaries.maximum import round_up_to_grid
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind

MAX_MASKED_SUMMARY_BYTES = 256 * 2**20
_DIGEST_BYTES = 32
_HEADER_BYTES = _DIGEST_BYTES + 8
_NO_DIGEST = bytes(_DIGEST_BYTES)


@dataclass(frozen=True)
class _MaskedSummary(Generic[SummaryT]):
    """This is some sites' joined skeleton, with the sum of their words under one layout.

    If their layouts differ, it has `_NO_DIGEST` and no words.
    """

    skeleton: SummaryT
    layout_digest: bytes
    words: Words

    def to_bytes(self) -> memoryview:
        header = self.layout_digest + len(self.words).to_bytes(8, "little")
        words, skeleton = array_to_bytes(self.words), summary_to_bytes(self.skeleton)
        return memoryview(b"".join([header, words, skeleton]))

    @classmethod
    def from_bytes(cls, kind: type[SummaryT], payload: memoryview) -> "_MaskedSummary[SummaryT]":
        count = int.from_bytes(payload[_DIGEST_BYTES:_HEADER_BYTES], "little")
        end = _HEADER_BYTES + count * WORD_BYTES
        skeleton = decode_summary(kind, bytes(payload[end:]))
        words = np.frombuffer(payload[_HEADER_BYTES:end], np.uint64)
        return cls(skeleton, bytes(payload[:_DIGEST_BYTES]), words)


class MaskedTransport(LinkTransport):
    """This transport agrees on masks when it first needs them, and keeps them for its epoch."""

    def __init__(
        self,
        mesh: Mesh,
        epoch: ConnectionEpoch,
        activity: EngineActivity,
        graph: Graph,
        seed: int,
        credentials: TlsCredentials | None,
    ) -> None:
        super().__init__(mesh, epoch, activity, graph, seed)
        self._graph = graph
        self._credentials = credentials
        # These are the layouts that all members have used so far, by the type of summary.
        self._layouts: dict[type, Layout] = {}

    @cached_property
    def _masks(self) -> PairwiseMasks:
        return agree_on_masks(
            self._mesh.name, self._names, self._epoch.number, self._credentials, self.merge
        )

    def merge(self, summary: SummaryT) -> SummaryT:
        """Join all nodes' summaries, in one agreement if they have the same layout, else in two."""
        if not is_masked_among(summary, len(self._graph)):
            return super().merge(summary)
        require_sendable(summary)
        numbers = SummaryNumbers(summary)
        earlier = self._layouts.get(type(summary), {})
        layout = earlier | numbers.layout
        digest = digest_layout(layout)
        sums = PendingSums(numbers.to_summands(layout), self._masks)
        own = _MaskedSummary[SummaryT](numbers.skeleton, digest, sums.build_message(digest))
        joined = self._join_summaries(own, sums)
        if joined.layout_digest == digest:
            sums.accept(joined.words)
        else:
            layout = earlier | SummaryNumbers(joined.skeleton).layout
            sums = PendingSums(numbers.to_summands(layout), self._masks)
        self._layouts[type(summary)] = layout
        totals = self._complete(sums, type(summary).__name__, goes_directly=False)
        return fill_in_totals(joined.skeleton, layout, totals)

    def _join_summaries(
        self, own: _MaskedSummary[SummaryT], sums: PendingSums
    ) -> _MaskedSummary[SummaryT]:
        kind = type(own.skeleton)
        channel = kind.__name__

        def receive(peer: int, step: int) -> _MaskedSummary[SummaryT]:
            payload = self._receive(peer, step, channel, range(MAX_MASKED_SUMMARY_BYTES))
            with self._blaming_for_malformed(peer, channel):
                theirs = _MaskedSummary.from_bytes(kind, payload)
                if theirs.layout_digest == own.layout_digest and len(theirs.words) != len(
                    own.words
                ):
                    raise MalformedSummary("its words do not fit its layout")
                return theirs

        def combine(
            ours: _MaskedSummary[SummaryT], peer: int, step: int
        ) -> _MaskedSummary[SummaryT]:
            theirs = receive(peer, step)
            with self._blaming_for_malformed(peer, channel):
                skeleton = ours.skeleton.join(theirs.skeleton)
            if ours.layout_digest == theirs.layout_digest != _NO_DIGEST:
                words = sums.add(ours.words, theirs.words)
                return _MaskedSummary(skeleton, ours.layout_digest, words)
            return _MaskedSummary(skeleton, _NO_DIGEST, ours.words[:0])

        return self._all_reduce(own, channel, _MaskedSummary.to_bytes, receive, combine)

    def agree(
        self, values: Tensor, reduction: Reduction, *, content: TensorDisclosureKind
    ) -> Tensor:
        if not is_masked(reduction, content, len(self._graph)):
            return super().agree(values, reduction, content=content)
        flat = values.cpu().numpy().flatten()
        for message in plan_messages([len(flat)], flat.itemsize):
            self._sum_spans("agree", flat, message, goes_directly=False, divisor=1)
        return torch.from_numpy(flat).reshape(values.shape[1:]).to(values.device)

    def average(
        self,
        channel: str,
        values: Tensor,
        sizes: Sequence[int],
        *,
        content: TensorDisclosureKind,
    ) -> Tensor:
        ours = values.cpu().numpy()
        flat = ours[0]
        for message in plan_messages(sizes, flat.itemsize, maxima=len(flat) - sum(sizes)):
            goes_directly = message.goes_directly(self._graph)
            self._sum_spans(channel, flat, message, goes_directly, divisor=len(self._graph))
        return values if values.is_cpu else torch.from_numpy(ours).to(values.device)

    def _sum_spans(
        self, channel: str, flat: Numbers, message: TensorMessage, goes_directly: bool, divisor: int
    ) -> None:
        """Overwrite the message's spans with their totals over `divisor`, and its maxima."""
        summands = [Summand(flat[span], number_format) for span, number_format in message.spans]
        if message.maxima:
            words = spread_over_grid(round_up_to_grid(flat[-message.maxima :]))
            summands.append(Summand(words, COUNTS))
        totals = self._complete(PendingSums(summands, self._masks), channel, goes_directly)
        for (span, _), total in zip(message.spans, totals, strict=False):
            flat[span] = total / divisor
        if message.maxima:
            flat[-message.maxima :] = read_maxima(totals[-1])

    def _complete(self, sums: PendingSums, channel: str, goes_directly: bool) -> list[Numbers]:
        """Add up the members' messages until every total is known."""
        while not sums.is_complete:
            sums.accept(self._add_messages(sums, channel, goes_directly))
        return sums.totals

    def _add_messages(self, sums: PendingSums, channel: str, goes_directly: bool) -> Words:
        own = sums.build_message()

        def receive(peer: int, step: int) -> Words:
            return self._receive_like(own, peer, step, channel)

        def combine(total: Words, peer: int, step: int) -> Words:
            return sums.add(total, receive(peer, step))

        if not goes_directly:
            return self._all_reduce(own, channel, array_to_bytes, receive, combine)
        step, peers = self._begin_step(), list(self._arc_to)
        self._finish_exchanges()
        every_arc = np.ones(len(self.timing_model.arcs), bool)
        self._send(peers, step, channel, array_to_bytes(own), every_arc)
        for peer in peers:
            combine(own, peer, step)
        return own
