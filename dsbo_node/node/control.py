"""The Control and health services."""

from collections.abc import Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from dsbo_node.net.gen.control_pb2 import StatusReply
from dsbo_node.net.refusals import log_refusal
from dsbo_node.net.security import CONTROL_SERVICE, TOKEN_KEY, Guard


def add_control(
    server: grpc.aio.Server,
    guard: Guard,
    operator: str,
    status: Callable[[], StatusReply],
    stop: Callable[[], None],
) -> None:
    def method(action: Callable[[], None]) -> "grpc.RpcMethodHandler[Any, Any]":
        async def handle(_request: bytes, context: Any) -> bytes:
            token = dict(context.invocation_metadata()).get(TOKEN_KEY, "")
            if doubt := guard.doubt(context, operator, token):
                log_refusal(context.peer(), doubt)
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, doubt)
            action()
            return status().SerializeToString()

        return grpc.unary_unary_rpc_method_handler(handle)

    methods = {"Status": method(lambda: None), "Stop": method(stop)}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(CONTROL_SERVICE, methods)]
    )
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
