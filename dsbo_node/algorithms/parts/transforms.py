"""A transform turns gradients into updates, and transforms chain as they do in optax.

Each function here returns a `Transform`. One that remembers something is given the tensor to keep
it in, which belongs to the method's state and is updated in place. For example, a preconditioned
step with momentum is

    update = chain(preconditioner, nesterov(state.m, decay=0.9))(gradient)

Every tensor has a leading agent axis. A transform may overwrite its input and return it, since a
large model has no room for copies.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Transform = Callable[[Tensor], Tensor]

# This is 1 for each agent that takes the current step and 0 for each that has no time for it. It
# is None if all agents take all steps.
Active = Tensor | None


def identity(updates: Tensor) -> Tensor:
    return updates


def chain(*transforms: Transform) -> Transform:
    """Return the transform that applies the given ones from left to right."""

    def apply(updates: Tensor) -> Tensor:
        for transform in transforms:
            updates = transform(updates)
        return updates

    return apply


def move_towards(values: Tensor, target: Tensor, weight: float, active: Active = None) -> Tensor:
    """Move the active agents' values by `weight` of the way to the target, in place."""
    if active is None:
        return values.lerp_(target, weight)
    return values.lerp_(target, weight * active.view(-1, *[1] * (values.dim() - 1)))


def moving_average(average: Tensor, *, decay: float = 0.9, active: Active = None) -> Transform:
    """Replace each update by the exponential moving average of all so far.

    The transform returns `average` itself, so the next one must leave its input alone.
    """
    return lambda updates: move_towards(average, updates, 1 - decay, active)


def nesterov(momentum: Tensor, *, decay: float = 0.9, active: Active = None) -> Transform:
    """Apply Nesterov's momentum: m ← β m + (1 − β) u, and the update is β m + (1 − β) u.

    On a quadratic of curvature L, a step η is stable while η L < 2 (1 + β) / ((1 − β)(1 + 2β)).

    Args:
        momentum: m, which starts at zero.
        decay: β.
        active: The agents whose momentum moves.
    """

    def apply(updates: Tensor) -> Tensor:
        move_towards(momentum, updates, 1 - decay, active)
        return updates.lerp_(momentum, decay)

    return apply


def scale_by_rms(
    squares: Tensor, count: int, *, decay: float = 0.99, epsilon: float | Tensor = 1e-13
) -> Transform:
    """Divide each entry by its root mean square so far, as Adam does. The input is left alone.

    Args:
        squares: The moving average of the squared updates, which starts at zero.
        count: The number of updates, including this one. It corrects the average's bias.
        decay: The decay of that average.
        epsilon: It keeps an entry that has always been zero at zero.
    """

    def apply(updates: Tensor) -> Tensor:
        squares.lerp_(updates.square(), 1 - decay)
        return (updates / squares.sqrt().add_(epsilon)).mul_(math.sqrt(1 - decay**count))

    return apply


def scale_and_add(step_size: Tensor, offset: Tensor) -> Transform:
    """Turn each update u into `step_size` × u + `offset`."""
    return lambda updates: torch.addcmul(offset, updates, step_size, out=updates)


def clip_by_usual_norm(
    usual_norm: Tensor, *, factor: float = 3.0, decay: float = 0.9, active: Active = None
) -> Transform:
    """Shorten the updates of θ = (y, z) alike, at each agent where one is unusually long.

    One far row can make a batch a hundred times stiffer than the rest. If it is a validation row,
    only y's update shows it, so the longer of the two decides.

    Args:
        usual_norm: Each agent's moving average of the clipped norms. Where it is 0, it is unknown.
        factor: An update may be this many times as long as the usual one.
        decay: The decay of that average.
        active: The agents whose average moves.
    """

    def apply(updates: Tensor) -> Tensor:
        norm = updates.norm(dim=2).amax(1)
        allowed = torch.where(usual_norm > 0, torch.minimum(norm, factor * usual_norm), norm)
        move_towards(usual_norm, allowed, 1 - decay, active)
        return updates.mul_((allowed / norm).nan_to_num_(1.0).view(-1, 1, 1))

    return apply


def favour_means(
    trends: Tensor,
    spans: Sequence[slice],
    *,
    boost: float = 10.0,
    trend_decay: float = 0.8,
    longest_mean: float = 2.5,
    few_entries: int = 16,
    least_share: float = 0.4,
) -> Transform:
    """Move the mean of each tensor faster than the differences among its entries.

    A few validation rows can pin down a mean, such as the general size of many penalties, while
    the differences overfit them. The updates' entries should be about 1 in size.

    Args:
        trends: A moving average of the sign of each mean, of shape (agents, tensors).
        spans: Where each tensor lies in the updates.
        boost: A mean that has always kept its sign is multiplied by 1 + `boost`.
        trend_decay: The decay of `trends`.
        longest_mean: The limit of a mean after the boost.
        few_entries: The differences among n entries are multiplied by √(`few_entries` / n).
        least_share: That factor stays between this and 1.
    """

    def apply(updates: Tensor) -> Tensor:
        for span, trend in zip(spans, trends.unbind(1), strict=True):
            mean = updates[:, span].mean(1, keepdim=True)
            differences = updates[:, span] - mean
            sign = mean[:, 0].sign()
            factor = 1 + boost * (trend * sign).clamp_min(0).pow(4).unsqueeze(1)
            trend.lerp_(sign, 1 - trend_decay)
            boosted = (factor * mean).clamp_(-longest_mean, longest_mean)
            share = math.sqrt(few_entries / max(differences.shape[1], 1))
            updates[:, span] = boosted + min(max(share, least_share), 1) * differences
        return updates

    return apply
