"""`Problem` is the interface between dsbo and a bilevel problem. `Variable` describes x and y."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from torch import Generator, Tensor, nn

from dsbo_node.data.agent_data import Agent, Data


@dataclass(frozen=True)
class Variable:
    """A variable wraps a tensor or a module from `Problem.init`, and says how dsbo should treat it.

    Attributes:
        value: The starting tensor, or a module whose trainable parameters are the variable.
        local: Whether each agent has its own. A local variable is never mixed or sent.
        per_row: Whether the variable is local and has one copy of `value` for each training row.
            `lower` gets the copies of its batch's rows, and `upper` gets none. Only a tensor in x
            can be per row.
        bounds: The (low, high) range of the entries of a variable in x. Automatic steps keep the
            entries within it.
        scale: How large a change of a variable in x matters. Automatic steps are proportional to
            it. The default is the standard deviation of the starting values, or 1 if they are all
            equal. For a module's parameters the default is at most 0.05.
        pretrained: Whether the module's frozen parameters come from elsewhere. Results then leave
            them out, and all agents check that theirs are the same.
        convex: Whether `lower` is convex in this variable of y while the others stand still.
            Beside a network, `dsgda-local` then gives it the update of a linear model.
    """

    value: Tensor | nn.Module
    local: bool = False
    per_row: bool = False
    bounds: tuple[float, float] | None = None
    scale: float | None = None
    pretrained: bool = False
    convex: bool = False


Variables = Mapping[str, Tensor | nn.Module | Variable] | nn.Module | Variable
NamedTensors = dict[str, Tensor]
Array = NDArray[Any]
NamedArrays = dict[str, Array]
ArrayRows = tuple[Array, ...]


class Problem:
    """A problem minimises the agents' mean of `upper` over x, where y minimises that of `lower`.

    Usually y is a model, `lower` (g) is its training loss, x holds its hyperparameters, and
    `upper` (f) is its validation loss. A subclass defines `init`, `upper` and `lower`. All other
    methods are optional. Its constructor gets the run file's `problem.params` as keywords.

    Each method is written for one agent, and gets x and y in the form that `init` gave them. The
    simulator shares one object among all agents, so keep no agent's own values on `self`.

    Example:
        class Ridge(dsbo.Problem):
            def init(self, data):
                width = data.train[0].shape[1]
                return {"log_l2": torch.zeros(width)}, {"weight": torch.zeros(width)}

            def upper(self, x, y, batch):
                features, targets = batch
                return (features @ y["weight"] - targets).square().mean()

            def lower(self, x, y, batch):
                return self.upper(x, y, batch) + x["log_l2"].exp() @ y["weight"].square()
    """

    def load(self, agent: Agent) -> Data:
        """Return this agent's rows. It is called only if the run file has no `data` section."""
        raise NotImplementedError

    def init(self, data: Data) -> tuple[Variables, Variables]:
        """Return the starting x and y. Every agent calls this with the same random seed.

        Each of the two is a module, or a dict of named tensors and modules. Wrap any of those in
        a `Variable` to say more about it.
        """
        raise NotImplementedError

    def upper(self, x: Any, y: Any, batch: Any) -> Tensor:
        """Return f, the mean loss of a batch of validation rows, as a scalar tensor."""
        raise NotImplementedError

    def lower(self, x: Any, y: Any, batch: Any) -> Tensor:
        """Return g, the mean loss of a batch of training rows, as a scalar tensor."""
        raise NotImplementedError

    def penalty(self, x: Any, y: Any) -> Tensor:
        """Return the part of `lower` that reads no rows.

        Under `privacy`, that part is neither clipped nor noised.
        """
        raise NotImplementedError

    def class_weights_in(self, level: str) -> tuple[float, ...]:
        """Return the weight that the "lower" or "upper" loss gives a row of each class, if any.

        Under `privacy`, a row's clipping bound is multiplied by its weight, because clipping would
        otherwise cancel the weight.
        """
        return ()

    def augment_training_batch(self, batch: Any, random: Generator) -> Any:
        """Return a changed copy of a training batch, drawing any random numbers from `random`.

        Evaluation never sees an augmented batch.
        """
        raise NotImplementedError

    def predict(self, x: Any, y: Any, features: Any) -> Tensor:
        """Return a score for each row and class.

        A single column is the logit of a binary task, or the value of a regression.
        """
        raise NotImplementedError

    def metrics(self, x: Any, y: Any, batch: Any) -> Mapping[str, Tensor]:
        """Return further metrics by name, each as a mean over the batch.

        They are reported as `val_NAME`, `test_NAME` and `local_test_NAME`.
        """
        return {}

    def suspicion(self, x: Any, y: Any, batch: Any) -> Tensor:
        """Return a score for each training row, which is higher where its label is more doubtful.

        Each site gets its own rows in suspects.csv, ranked by this score.
        """
        raise NotImplementedError

    def stiffness(self, x: NamedTensors) -> NamedTensors:
        """Return the curvature that x adds to single entries of y, such as a penalty's exp(x).

        With it, automatic steps need not all be short for the sake of a few stiff entries. The
        tensors in `x` have a leading agent axis. Each result must broadcast to the variable of y
        that it names.
        """
        return {}

    def upper_gradients(
        self, x: NamedArrays, y: NamedArrays, batch: ArrayRows
    ) -> tuple[NamedArrays, NamedArrays]:
        """Return (∇x f, ∇y f) in closed form.

        If a problem also defines `lower_gradients`, the two replace autograd on the CPU.

        All arguments and results hold NumPy arrays. Variables have two leading axes, (agents,
        points), where x has one point that serves all of y's. Both gradients have y's points. The
        batch has a leading axis of agents. Gradients that are zero may be left out.
        """
        raise NotImplementedError

    def lower_gradients(
        self, x: NamedArrays, y: NamedArrays, batch: ArrayRows
    ) -> tuple[NamedArrays, NamedArrays]:
        """Return (∇x g, ∇y g) in closed form, with the axes of `upper_gradients`."""
        raise NotImplementedError

    def lower_products(
        self, x: NamedArrays, y: NamedArrays, batch: ArrayRows
    ) -> tuple[NamedArrays, NamedArrays]:
        """Return the second derivatives of g along a direction, for second-order algorithms.

        Here y has two points: y itself, and the direction. The results also have two points:
        `lower_gradients` at y, and its derivative along the direction.
        """
        raise NotImplementedError


def defines(problem: Problem, method: str) -> bool:
    """Return whether the problem's class overrides this method of `Problem`."""
    return getattr(type(problem), method) is not getattr(Problem, method)
