"""This module records calls to an oracle and a mixer, and replays them as one agent saw them."""

import inspect
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from launcher.checks.agent_isolation.agent_rows import (
    AgentRowSelector,
    are_close,
    copy_tensors,
    flatten,
)

# These change nothing, and give what cannot be copied: a graph for autograd, or an iterator.
_NOT_RECORDED = ("oracle.losses", "oracle.features", "oracle.only_for")


class ReplayMismatch(BaseException):
    """A shadow has made another call than the recorded one.

    This is no `Exception`, so that an `except` in the user's code lets it pass.
    """


@dataclass(frozen=True)
class MethodCall:
    """This is a call of a method of the oracle or the mixer. `name` is such as "mixer.send"."""

    name: str
    method: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def bind_arguments(self) -> dict[str, Any]:
        """Return the arguments by name, without `spare`, which is a buffer that is never read."""
        bound = inspect.signature(self.method).bind(*self.args, **self.kwargs).arguments
        return {name: value for name, value in bound.items() if name != "spare"}


CallHandler = Callable[[MethodCall], Any]


class CallInterceptor:
    """This stands in for the oracle or the mixer, and gives each call of a method to a handler."""

    def __init__(self, name: str, target: object, handler: CallHandler) -> None:
        self._name = name
        self._target = target
        self._handler = handler

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(self._target, attribute)
        name = f"{self._name}.{attribute}"
        if not inspect.ismethod(value) or name in _NOT_RECORDED:
            return value
        return lambda *args, **kwargs: self._handler(MethodCall(name, value, args, kwargs))


class _PendingExchange:
    """This stands in for what `mixer.send` returns. A second wait gives the same tensors again."""

    def __init__(self, wait: Callable[[], list[Tensor]]) -> None:
        self.wait = cache(wait)


class CallReplayer:
    """This answers a shadow's calls from a recording, while its agent's row makes the same calls.

    Attributes:
        recording: For each call, an entry with its arguments and then one with its answer, both
            under the call's name. The answer of `mixer.send` comes later, under "wait".
    """

    def __init__(self, selector: AgentRowSelector) -> None:
        self.selector = selector
        self.recording: deque[tuple[str, Any]] = deque()

    def __call__(self, call: MethodCall) -> Any:
        arguments = call.bind_arguments()
        expected = self.selector.select(self._pop_entry(call.name))
        found = self.selector.select(list(flatten(arguments)))
        if not are_close(expected, found):
            raise ReplayMismatch(f"what it gives to {call.name}")
        if call.name != "mixer.send":
            return copy_tensors(self._pop_entry(call.name))

        def wait() -> Any:
            mixed, maxima = copy_tensors(self._pop_entry("wait"))
            for gossip, (values, hops_left) in zip(
                arguments.get("maxima", ()), maxima, strict=True
            ):
                gossip.values = values
                gossip.hops_left = hops_left
            return mixed

        return _PendingExchange(wait)

    def require_all_replayed(self) -> None:
        if self.recording:
            name, _ = self.recording[0]
            raise ReplayMismatch(f"whether it calls {name}")

    def _pop_entry(self, expected_name: str) -> Any:
        if self.recording:
            name, value = self.recording.popleft()
            if name == expected_name:
                return value
        raise ReplayMismatch(f"whether it calls {expected_name}")


class CallRecorder:
    """A recorder makes the real calls, and gives each replayer what its agent saw of them."""

    def __init__(self, replayers: Sequence[CallReplayer], device: torch.device) -> None:
        self._replayers = replayers
        self._gpus = [device] if device.type == "cuda" else []

    def __call__(self, call: MethodCall) -> Any:
        arguments = call.bind_arguments()
        self._record(call.name, list(flatten(arguments)))
        # A problem's dropout advances torch's generator, and would not do so in the replay.
        with torch.random.fork_rng(self._gpus):
            answer = call.method(*call.args, **call.kwargs)
        if call.name != "mixer.send":
            self._record(call.name, answer, has_agent_axis=call.name != "mixer.agree")
            return copy_tensors(answer)

        def wait() -> Any:
            mixed = answer.wait()
            # The exchange also changes, in place, the maxima that travel with it.
            maxima = [(gossip.values, gossip.hops_left) for gossip in arguments.get("maxima", ())]
            self._record("wait", [mixed, maxima])
            return copy_tensors(mixed)

        return _PendingExchange(wait)

    def _record(self, name: str, value: Any, has_agent_axis: bool = True) -> None:
        for replayer in self._replayers:
            seen = replayer.selector.broadcast(value) if has_agent_axis else copy_tensors(value)
            replayer.recording.append((name, seen))
