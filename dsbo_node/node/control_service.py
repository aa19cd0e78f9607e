"""This is the node's end of the Control service, which `dsbo status` and `dsbo stop` call."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from dsbo_node.lifecycle.engine_events import Event, ModelEvaluated, RoundReached, RunStarted
from dsbo_node.lifecycle.inputs import StopRequested
from dsbo_node.lifecycle.state_machine import Phase
from dsbo_node.net.control_reply_encoding import (
    CONTROL_SERVICE,
    encode_evaluation,
    encode_saved_progress,
)
from dsbo_node.net.gen.control_pb2 import StatusReply, StopRequest
from dsbo_node.net.refusal_log import log_refusal
from dsbo_node.net.security import Authenticator
from dsbo_node.net.tokens import Tokens
from dsbo_node.node.lifecycle_driver import LifecycleDriver
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.metrics_file import Metrics

LAST_REPLY_WAIT = 0.2  # gRPC gets this many seconds to send a reply before the process exits.

_FINAL_PHASES = {
    "finished": StatusReply.FINISHED,
    "stopped": StatusReply.STOPPED,
    "failed": StatusReply.FAILED,
}


class ControlService:
    """This answers the operator and the node's site, from the lifecycle and the engine's events."""

    def __init__(self, plan: Plan, authenticator: Authenticator, driver: LifecycleDriver) -> None:
        self._run = plan.run
        self._authenticator = authenticator
        self._driver = driver
        self._rounds_done = 0
        self._latest_metrics: Metrics = {}
        self._has_waiting_caller = False

    def record_event(self, event: Event) -> None:
        match event:
            case RunStarted(round=done) | RoundReached(round=done):
                self._rounds_done = done
            case ModelEvaluated(metrics=metrics):
                self._latest_metrics = metrics
                self._rounds_done = metrics["round"]

    def rpc_handler(self) -> grpc.GenericRpcHandler:
        """Return the service, for the node's server."""
        operator = self._run.tls.operator if self._run.tls else ""
        methods = {
            "Status": self._restrict(self._handle_status, callers=[operator, self._driver.name]),
            "Stop": self._restrict(self._handle_stop, callers=[operator]),
        }
        return grpc.method_handlers_generic_handler(CONTROL_SERVICE, methods)

    async def flush(self) -> None:
        """Let the reply to a Stop go out, if a caller has waited for the end of the run."""
        if self._has_waiting_caller:
            await asyncio.sleep(LAST_REPLY_WAIT)

    def _restrict(
        self, method: Callable[[bytes], Awaitable[StatusReply]], callers: list[str]
    ) -> "grpc.RpcMethodHandler[Any, Any]":
        """Wrap a method so that only a client that proves to be one of the `callers` gets in."""

        async def handle(request: bytes, context: Any) -> bytes:
            tokens = Tokens.from_metadata(context.invocation_metadata())
            checks = [self._authenticator.check_caller(context, name, tokens) for name in callers]
            if all(checks) and (rejection := checks[0]):
                log_refusal(context.peer(), rejection)
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, rejection)
            reply = await method(request)
            return reply.SerializeToString()

        return grpc.unary_unary_rpc_method_handler(handle)

    async def _handle_status(self, _request: bytes) -> StatusReply:
        return self._describe_status()

    async def _handle_stop(self, request: bytes) -> StatusReply:
        self._driver.notify(StopRequested())
        if not StopRequest.FromString(request).wait:
            return self._describe_status()
        self._has_waiting_caller = True
        ending = await asyncio.shield(self._driver.ending)
        reply = self._describe_status()
        reply.phase = _FINAL_PHASES[ending.status]
        reply.saved.CopyFrom(encode_saved_progress(ending.saved))
        return reply

    def _describe_status(self) -> StatusReply:
        lifecycle = self._driver.lifecycle
        # The engine's thread may change these at any moment, so each is read only once.
        view, wait = lifecycle.view, lifecycle.wait
        awaited = self._driver.activity.awaited
        metrics = self._latest_metrics

        phase = self._current_phase()
        waiting_for = lifecycle.missing_neighbours
        if not waiting_for and awaited and phase not in (StatusReply.WAITING, StatusReply.AWAY):
            waiting_for = [awaited]
        absent = []
        if view and not wait:
            absent = [name for name in self._run.topology.nodes if name not in view.members]
        return StatusReply(
            name=self._driver.name,
            phase=phase,
            round=self._rounds_done,
            rounds=self._run.algorithm.rounds,
            waiting_for=waiting_for,
            absent=absent,
            wait_reason=wait.reason if wait else "",
            latest_evaluation=encode_evaluation(metrics) if metrics else None,
        )

    def _current_phase(self) -> StatusReply.Phase:
        lifecycle = self._driver.lifecycle
        if lifecycle.is_stopping or lifecycle.phase == Phase.ENDED:
            return StatusReply.STOPPING
        if lifecycle.wait:
            return StatusReply.WAITING
        if lifecycle.is_absent:
            return StatusReply.AWAY
        if lifecycle.phase == Phase.RUNNING:
            return StatusReply.RUNNING
        if lifecycle.phase == Phase.CONNECTING and lifecycle.missing_neighbours:
            return StatusReply.CONNECTING
        return StatusReply.LOADING
