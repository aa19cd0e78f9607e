"""The run's moving parts between one start or recovery and the next."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import torch
from torch import Tensor

from dsbo_node.algorithms.algorithm import Context, State
from dsbo_node.engine.checkpoints import Snapshot
from dsbo_node.engine.compression import Compressor
from dsbo_node.engine.evaluation import Evaluator, Point
from dsbo_node.engine.mixer import FusedMixer, NotFinite, is_finite
from dsbo_node.engine.stopping import Record
from dsbo_node.engine.tensor_files import under
from dsbo_node.engine.transport import Transport
from dsbo_node.engine.workspace import Workspace
from dsbo_node.errors import RunError
from dsbo_node.folders import Metrics
from dsbo_node.graph.graph import Graph
from dsbo_node.problems.user_code import user_code

_LEADING = ("train_loss", "val_loss", "test_accuracy", "local_test_accuracy")


class Attempt:
    def __init__(
        self, work: Workspace, graph: Graph, transport: Transport, start: Snapshot | Point
    ) -> None:
        self._work, self._transport, self._agents = work, transport, len(graph)
        bits = {"8-bit": 8, "4-bit": 4}.get(work.run.compression)
        compressor = Compressor(transport, graph, work.agents[0].index, bits) if bits else None
        self._copies = compressor.copies if compressor else {}
        self._oracle, self._mixer = work.oracle(), FusedMixer(transport, work.x, work.y, compressor)
        self._oracle.on_work = transport.compute
        self._horizon: int = (
            work.run.algorithm.rounds if isinstance(start, Point) else start["horizon"]
        )
        context = Context(
            self._oracle,
            self._mixer,
            work.x,
            work.y,
            len(graph),
            graph.spectrum,
            self._horizon,
            bool(bits),
        )
        kind, settings = work.method
        with user_code("algorithm"):
            self.algorithm = kind(context, settings)
        self.evaluator = Evaluator(work, graph, transport)
        self.done, self.state, self.record = 0, State(), Record()
        self._origin = time.perf_counter()
        if isinstance(start, Point):
            transport.meter.waited[:] = 0
            with self._explaining_divergence():
                self.state = self.algorithm.start(start.x.clone(), start.y.clone())
        else:
            self._restore(start)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._origin

    @property
    def point(self) -> Point:
        return Point(*self.algorithm.result(self.state))

    @property
    def reason_to_stop(self) -> str | None:
        return self.record.reason_to_stop(self._work.run.stop, self.done)

    @property
    def complete(self) -> bool:
        return self.done == self._work.run.algorithm.rounds or bool(self.reason_to_stop)

    @property
    def message_bytes(self) -> int:
        """The mean size of an exchange's message on the busiest arc."""
        return int(self._transport.meter.sent.max(initial=0)) // max(self._mixer.exchanges, 1)

    def step(self) -> None:
        self._mixer.done = self.done
        with self._explaining_divergence():
            self.algorithm.step(self.state, self.done)
        self.done += 1

    def meet(self, wants_to_stop: bool) -> tuple[float, bool]:
        """Wait for all agents; the slowest one's seconds, and whether any wants to stop."""
        with self._explaining_divergence():
            if not all(is_finite(v) for v in vars(self.state).values() if isinstance(v, Tensor)):
                raise NotFinite
        news = torch.tensor([[self.seconds, wants_to_stop]], dtype=torch.float64)
        with self.off_the_clock():
            seconds, stopping = self._transport.agree(news, "max").tolist()
        return seconds, bool(stopping)

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        meter = self._transport.meter
        waited, began, meter.paused = meter.waited.copy(), time.perf_counter(), True
        yield
        meter.waited[:], meter.paused = waited, False
        self._origin += time.perf_counter() - began

    def evaluate(self, seconds: float) -> Metrics:
        """`seconds` is the slowest agent's."""
        meter, held = self._transport.meter, len(self._work.agents)
        waited = float(meter.waited.sum())
        spent = float(meter.clock.sum()) if len(meter.clock) else self.seconds
        simulated = {"simulated_seconds": float(meter.clock.max())} if len(meter.clock) else {}
        counters = {
            "bytes_sent": [int(meter.sent.sum()) / self._agents, held / self._agents],
            "compute_seconds": [max(spent - waited, 0.0), held],
            "wait_seconds": [waited, held],
        }
        hypergradient = self.algorithm.hypergradient(self.state)
        found = self.evaluator.evaluate(self.point, hypergradient, counters)
        for name, value in found.items():
            if not math.isfinite(value):
                raise RunError(f"{name} is not finite after round {self.done}; {self._advice()}")
        return {
            "round": self.done,
            "seconds": seconds,
            **simulated,
            "bytes_sent": round(found.pop("bytes_sent") * self._agents),
            "exchanges": self._mixer.exchanges,
            "oracle_calls": self._oracle.calls,
            **{name: found.pop(name) for name in _LEADING if name in found},
            **dict(sorted(found.items())),
            **self.algorithm.steps(self.state),
        }

    def snapshot(self) -> Snapshot:
        meter = self._transport.meter
        return {f"state.{name}": value for name, value in vars(self.state).items()} | {
            "round": self.done,
            "horizon": self._horizon,
            "seconds": self.seconds,
            "record": asdict(self.record),
            "draws": self._oracle.draws,
            "oracle_calls": self._oracle.calls,
            "exchanges": self._mixer.exchanges,
            "sent": torch.from_numpy(meter.sent),
            "waited": torch.from_numpy(meter.waited),
            "clock": torch.from_numpy(meter.clock),
            **{f"copies.{channel}": copies for channel, copies in self._copies.items()},
        }

    def _restore(self, saved: Snapshot) -> None:
        for name, value in under("state.", saved).items():
            placed = value.to(self._work.run.device) if isinstance(value, Tensor) else value
            setattr(self.state, name, placed)
        self.done, self.record = saved["round"], Record(**saved["record"])
        self._origin -= saved["seconds"]
        self._oracle.draws, self._oracle.calls = saved["draws"], saved["oracle_calls"]
        self._mixer.exchanges = saved["exchanges"]
        for name in ("sent", "waited", "clock"):
            getattr(self._transport.meter, name)[:] = saved[name].numpy()
        for channel, copies in under("copies.", saved).items():
            self._copies[channel] = copies.to(self._work.run.device)

    @contextmanager
    def _explaining_divergence(self) -> Iterator[None]:
        try:
            with user_code("algorithm"):
                yield
        except NotFinite:
            variables = self.algorithm.variables(self.state) if vars(self.state) else {}
            broken = (
                f"{name} at {agent.name}"
                for name, value in variables.items()
                for agent, own in zip(self._work.agents, value, strict=True)
                if not is_finite(own)
            )
            what = next(broken, "a gradient")
            raise RunError(
                f"{what} is not finite after round {self.done}; {self._advice()}"
            ) from None

    def _advice(self) -> str:
        if self.done <= 1:
            return "so early, the cause is usually a NaN in the data or in the problem's losses"
        return f"lower {self.algorithm.culprit(self.state)}"
