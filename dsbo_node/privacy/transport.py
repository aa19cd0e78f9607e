"""A private run's engine sends everything through the transport that this module defines."""

from collections.abc import Callable, Sequence

from torch import Tensor

from dsbo_node.algorithms.base import Reduction
from dsbo_node.common.errors import RunError
from dsbo_node.engine.comm.mixing_matrix import MixingMatrix
from dsbo_node.engine.comm.transport import Transport
from dsbo_node.graph.array_types import BoolArray
from dsbo_node.privacy.ledger import PrivacyLedger
from dsbo_node.summaries.base import SummaryT, disclosures_of
from dsbo_node.summaries.disclosure import Disclosure, are_allowed_under_privacy
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind


class PrivateTransport:
    """This `Transport` sends only what has a private form, and only once the ledger is on disk.

    So code that was written without privacy in mind fails in a private run, and does not leak.
    """

    def __init__(self, inner: Transport, ledger: PrivacyLedger) -> None:
        self._inner = inner
        self._ledger = ledger
        self.stays_in_process = inner.stays_in_process
        self.meter = inner.meter
        self.timing_model = inner.timing_model
        self.compute = inner.compute

    def mix(
        self,
        channel: str,
        values: Tensor,
        matrix: MixingMatrix,
        gain: float,
        maxima: int = 0,
        pushed: BoolArray | None = None,
        *,
        content: TensorDisclosureKind,
    ) -> Callable[[], Tensor]:
        self._prepare_to_send(content.disclosures)
        return self._inner.mix(channel, values, matrix, gain, maxima, pushed, content=content)

    def swap(
        self, channel: str, payloads: Tensor, matrix: MixingMatrix, *, content: TensorDisclosureKind
    ) -> Callable[[], Tensor]:
        self._prepare_to_send(content.disclosures)
        return self._inner.swap(channel, payloads, matrix, content=content)

    def agree(
        self, values: Tensor, reduction: Reduction, *, content: TensorDisclosureKind
    ) -> Tensor:
        self._prepare_to_send(content.disclosures)
        return self._inner.agree(values, reduction, content=content)

    def average(
        self, channel: str, values: Tensor, sizes: Sequence[int], *, content: TensorDisclosureKind
    ) -> Tensor:
        self._prepare_to_send(content.disclosures)
        return self._inner.average(channel, values, sizes, content=content)

    def merge(self, summary: SummaryT) -> SummaryT:
        summary_type: type = type(summary)
        self._prepare_to_send(disclosures_of(summary_type))
        return self._inner.merge(summary)

    def _prepare_to_send(self, disclosures: tuple[Disclosure, ...]) -> None:
        if not (disclosures and are_allowed_under_privacy(disclosures)):
            raise RunError("dsbo was about to send what `privacy` does not cover; please report it")
        self._ledger.sync()
