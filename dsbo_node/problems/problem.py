"""The interface between dsbo and a bilevel problem."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from torch import Generator, Tensor, nn

from dsbo_node.data.rows import Agent, Data


@dataclass(frozen=True)
class Variable:
    """A tensor or module from `Problem.init`, with more said about it.

    local:    it belongs to one agent, and is never mixed or sent.
    per_row:  local, with one copy of `value` for each training row. `lower` gets the copies of
              its batch's rows, and `upper` gets none. Only in x.
    bounds:   (low, high) for the entries of a variable in x, kept under automatic steps.
    scale:    how large a change in x matters; automatic steps are proportional to it.
              The default is the spread of the starting values, or 1 if they are all equal;
              for a module's parameters it is at most 0.05.
    pretrained: the module's frozen parameters come from elsewhere. Results leave them out, and
              all agents check that theirs are the same.
    convex:   `lower` is convex in this variable of y while the others stand still. Beside a
              network, `dsgda-local` then gives it the update of a linear model.
    """

    value: Tensor | nn.Module
    local: bool = False
    per_row: bool = False
    bounds: tuple[float, float] | None = None
    scale: float | None = None
    pretrained: bool = False
    convex: bool = False


Variables = Mapping[str, Tensor | nn.Module | Variable] | nn.Module | Variable
Named = dict[str, Tensor]
Array = NDArray[Any]
Arrays = dict[str, Array]
ArrayRows = tuple[Array, ...]


class Problem:
    """Minimise the agents' mean of `upper` over x, where y minimises their mean of `lower`.

    Subclasses are built with the run file's `problem.params`. They define `init`, `upper` and
    `lower`; the rest is optional. x and y arrive in the form that `init` gave them.
    """

    def load(self, agent: Agent) -> Data:
        """This agent's rows, if the run file has no `data` section."""
        raise NotImplementedError

    def init(self, data: Data) -> tuple[Variables, Variables]:
        """The starting x and y. Every agent calls this with the same random seed."""
        raise NotImplementedError

    def upper(self, x: Any, y: Any, batch: Any) -> Tensor:
        """f: the mean loss of a batch of validation rows."""
        raise NotImplementedError

    def lower(self, x: Any, y: Any, batch: Any) -> Tensor:
        """g: the mean loss of a batch of training rows."""
        raise NotImplementedError

    def penalty(self, x: Any, y: Any) -> Tensor:
        """The part of `lower` that reads no rows. Under `privacy` it is not clipped or noised."""
        raise NotImplementedError

    def class_weights_in(self, level: str) -> tuple[float, ...]:
        """The weight that the "lower" or "upper" loss gives a row of each class, if it has any.

        Under `privacy`, a row's clipping bound is multiplied by it, or clipping would cancel it.
        """
        return ()

    def augment_training_batch(self, batch: Any, random: Generator) -> Any:
        """A changed copy of a training batch, drawn with `random`. Evaluation never sees one."""
        raise NotImplementedError

    def predict(self, x: Any, y: Any, features: Any) -> Tensor:
        """A score for each row and class; one column is a binary logit or a regression's value."""
        raise NotImplementedError

    def metrics(self, x: Any, y: Any, batch: Any) -> Mapping[str, Tensor]:
        """Means over the batch, reported as `val_NAME`, `test_NAME` and `local_test_NAME`."""
        return {}

    def suspicion(self, x: Any, y: Any, batch: Any) -> Tensor:
        """A score for each training row. Each site gets its rows ranked by it, in suspects.csv."""
        raise NotImplementedError

    def stiffness(self, x: Named) -> Named:
        """The curvature that x adds to single entries of y, such as a penalty's exp(x).

        With it, automatic steps need not all be short for the sake of a few stiff entries.
        Tensors have a leading agent axis, and results broadcast to the variable they name.
        """
        return {}

    def upper_gradients(self, x: Arrays, y: Arrays, batch: ArrayRows) -> tuple[Arrays, Arrays]:
        """(∇x f, ∇y f) in closed form. With `lower_gradients` it replaces autograd on the CPU.

        All are NumPy arrays. Variables have two leading axes, (agents, points), where x has one
        point that serves all of y's; both gradients have y's points. The batch has a leading
        axis of agents. Gradients that are zero may be left out.
        """
        raise NotImplementedError

    def lower_gradients(self, x: Arrays, y: Arrays, batch: ArrayRows) -> tuple[Arrays, Arrays]:
        """(∇x g, ∇y g) in closed form, with the axes of `upper_gradients`."""
        raise NotImplementedError

    def lower_products(self, x: Arrays, y: Arrays, batch: ArrayRows) -> tuple[Arrays, Arrays]:
        """For second-order methods. y has two points: y itself, and a direction.

        The results hold `lower_gradients` at y, then its derivative along the direction.
        """
        raise NotImplementedError


def defines(problem: Problem, method: str) -> bool:
    return getattr(type(problem), method) is not getattr(Problem, method)
