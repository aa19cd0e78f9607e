"""Records what an algorithm asks of its oracle and mixer, and replays it as one agent saw it."""

import inspect
import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from dsbo_node.problems.oracle import Batch

ROUNDING = 100  # units in the last place of a row's largest entry
# These change nothing, and give what cannot be copied: a graph for autograd, or an iterator.
_NOT_RECORDED = ("oracle.losses", "oracle.features", "oracle.only_for")


class Differs(BaseException):
    """A replay has left its recording. It is no Exception, so a user's `except` lets it pass."""


@dataclass(frozen=True)
class Viewpoint:
    """One agent's row of every tensor, or with `agent` None all rows."""

    agent: int | None
    agents: int

    def own(self, value: Any) -> Any:
        """With only this agent's row of each tensor."""
        return _mapped(value, self._row)

    def seen(self, value: Any) -> Any:
        """A copy in which all rows are this agent's, so that no other's can be read."""
        return _mapped(self.kept(value), _packed)

    def kept(self, value: Any) -> Any:
        """As `seen`, but in the memory of one row, and so only to be read."""
        return _mapped(value, lambda tensor: _packed(self._row(tensor)).expand_as(tensor))

    def _row(self, tensor: Tensor) -> Tensor:
        is_whole = self.agent is None or not tensor.dim() or len(tensor) != self.agents
        return tensor if is_whole else tensor[self.agent, None]


def _packed(tensor: Tensor) -> Tensor:
    """Run and replay must have one layout in memory, since that decides how sums round."""
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _mapped(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_mapped(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Batch):
        yield value.draw
    elif is_dataclass(value):
        yield from _leaves([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    else:
        yield value


def are_alike(a: Any, b: Any) -> bool:
    """Up to rounding, in which values that are the same at all agents may still differ."""
    first, second = list(_leaves(a)), list(_leaves(b))
    return len(first) == len(second) and all(map(_is_alike, first, second))


def _is_alike(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return False
        if torch.equal(a, b) or not a.is_floating_point():
            return torch.equal(a, b)
        slack = ROUNDING * torch.finfo(a.dtype).eps * float(a.nan_to_num(0, 0, 0).abs().max())
        return torch.allclose(a, b, rtol=0, atol=slack, equal_nan=True)
    if isinstance(a, float) and isinstance(b, float):
        rounding = ROUNDING * torch.finfo().eps
        return math.isclose(a, b, rel_tol=rounding) or (math.isnan(a) and math.isnan(b))
    return type(a) is type(b) and (not isinstance(a, int | str) or a == b)


Handler = Callable[[str, Callable[..., Any], Any, Any], Any]


class Proxy:
    """Stands in for the oracle or the mixer, and gives each call of a method to a handler."""

    def __init__(self, name: str, real: object, handler: Handler) -> None:
        self._name, self._real, self._handler = name, real, handler

    def __getattr__(self, attribute: str) -> Any:
        found, name = getattr(self._real, attribute), f"{self._name}.{attribute}"
        if not inspect.ismethod(found) or name in _NOT_RECORDED:
            return found
        return lambda *args, **keywords: self._handler(name, found, args, keywords)


class _Exchange:
    """What `mixer.send` returns. As with the real one, a second wait gives the same tensors."""

    def __init__(self, wait: Callable[[], list[Tensor]]) -> None:
        self.wait = cache(wait)


def _arguments(method: Callable[..., Any], args: Any, keywords: Any) -> dict[str, Any]:
    given = inspect.signature(method).bind(*args, **keywords).arguments
    return {name: value for name, value in given.items() if name != "spare"}  # it is never read


class Recorder:
    """Makes the real calls, and adds to each replayer's recording what its agent saw of them."""

    def __init__(self, replayers: Sequence["Replayer"], device: torch.device) -> None:
        self._replayers, self._gpus = replayers, [device] if device.type == "cuda" else []

    def __call__(self, name: str, method: Callable[..., Any], args: Any, keywords: Any) -> Any:
        given = _arguments(method, args, keywords)
        self._record(name, list(_leaves(given)))
        # A problem's dropout uses torch's generator, and would not do so in the replay.
        with torch.random.fork_rng(self._gpus):
            answer = method(*args, **keywords)
        if name != "mixer.send":
            self._record(name, answer, has_agent_axis=name != "mixer.agree")
            return _mapped(answer, _packed)

        def wait() -> Any:
            mixed = answer.wait()
            self._record(
                "wait", [mixed, [(r.values, r.hops_left) for r in given.get("maxima", ())]]
            )
            return _mapped(mixed, _packed)

        return _Exchange(wait)

    def _record(self, name: str, value: Any, has_agent_axis: bool = True) -> None:
        for replayer in self._replayers:
            kept = replayer.viewpoint.kept(value) if has_agent_axis else _mapped(value, _packed)
            replayer.recording.append((name, kept))


class Replayer:
    """Answers from the recording, and raises `Differs` unless the agent's own row asks the same."""

    def __init__(self, viewpoint: Viewpoint) -> None:
        self.viewpoint = viewpoint
        # Under the name of each call, its arguments and then its answer.
        self.recording: deque[tuple[str, Any]] = deque()

    def __call__(self, name: str, method: Callable[..., Any], args: Any, keywords: Any) -> Any:
        given, own = _arguments(method, args, keywords), self.viewpoint.own
        if not are_alike(own(self._next(name)), own(list(_leaves(given)))):
            raise Differs(f"what it gives to {name}")
        if name != "mixer.send":
            return _mapped(self._next(name), _packed)

        def wait() -> Any:
            mixed, moved = _mapped(self._next("wait"), _packed)
            for gossip, (values, hops_left) in zip(given.get("maxima", ()), moved, strict=True):
                gossip.values, gossip.hops_left = values, hops_left
            return mixed

        return _Exchange(wait)

    def _next(self, name: str) -> Any:
        if not self.recording or self.recording[0][0] != name:
            raise Differs(f"whether it calls {name}")
        return self.recording.popleft()[1]

    def require_all_replayed(self) -> None:
        if self.recording:
            raise Differs(f"whether it calls {self.recording[0][0]}")
