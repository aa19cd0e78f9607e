"""Under `secure_aggregation`, each exchange is the masked mean of all members."""

from collections.abc import Sequence

from torch import Tensor

from dsbo_node.algorithms.base import Reduction, Sent, unwrap_pushed
from dsbo_node.engine.mixers.mixer import FusedMixer, Message, flatten_message
from dsbo_node.graph.array_types import BoolArray
from dsbo_node.summaries.tensor_disclosures import TensorDisclosureKind


class MeanMixer(FusedMixer):
    """This `Mixer` has the weights 1 / n on a complete graph, whatever the links are.

    All eigenvalues of that matrix but one are zero, so a method has no reason to ask for a gain.
    """

    def _exchange(
        self,
        channel: str,
        variables: Sequence[Sent],
        means: Sequence[Sent],
        maxima: Sequence[Tensor],
        gain: float,
        sitting_out: BoolArray | None,
    ) -> list[Message]:
        assert gain == 1 and sitting_out is None
        self.state.exchanges += 1
        averaged = [unwrap_pushed(each) for each in (*variables, *means)]
        parts, sizes = [*averaged, *maxima], [part[0].numel() for part in averaged]
        mixed = self._average(channel, flatten_message(parts), sizes)
        return [(lambda: mixed, [part.shape for part in parts])]

    def _agree_with_all(self, values: Tensor, reduction: Reduction) -> Tensor:
        """Reduce over all agents. A maximum must be one of sizes, and is rounded up."""
        if reduction == "sum":
            return super()._agree_with_all(values, reduction)
        assert reduction == "max"
        return self._average("maximum", flatten_message([values]), [])[0].view(values.shape[1:])

    def _average(self, channel: str, message: Tensor, sizes: Sequence[int]) -> Tensor:
        content = TensorDisclosureKind.ALGORITHM_MESSAGE
        return self._transport.average(channel, message, sizes, content=content)
