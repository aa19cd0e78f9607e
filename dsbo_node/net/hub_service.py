"""This is the Hub service of `proto/hub.proto`, which joins the sites' calls into tunnels."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import grpc
import structlog

from dsbo_node.net.gen.hub_pb2 import Departure
from dsbo_node.net.link import STREAM_ERRORS
from dsbo_node.net.refusal_log import log_refusal
from dsbo_node.net.security import Authenticator
from dsbo_node.net.tokens import Tokens
from dsbo_node.net.tunnels import CALLEE_KEY, CALLER_KEY, HUB_SERVICE
from dsbo_node.planning.plan import Plan

PAIRING_WAIT = 2.0  # A call waits so many seconds for its callee to come.
MOST_WAITING_CALLS = 64  # This holds for each site.
# A departure says for so many seconds that the run is over. A site may also leave it early.
DEPARTURE_MEMORY = 30.0

log = structlog.get_logger()


@dataclass(eq=False)
class _WaitingCall:
    """This is a site's call of Accept. Either side sets `has_ended`."""

    context: Any
    has_ended: asyncio.Event = field(default_factory=asyncio.Event)


class HubService:
    """This admits the hub's own sites and the operator, and passes their segments on unread.

    Attributes:
        has_failed: Whether any site has left because the run has failed.
    """

    def __init__(self, plan: Plan, name: str, authenticator: Authenticator) -> None:
        self.has_failed = False
        self._name = name
        self._authenticator = authenticator
        self._sites = {site for site in plan.graph.names if name in plan.hubs.list_hubs_of(site)}
        self._operator = plan.run.tls.operator if plan.run.tls else ""
        self._waiting: dict[str, list[_WaitingCall]] = defaultdict(list)
        self._has_new_call = asyncio.Condition()
        self._departures: dict[str, float] = {}

    @property
    def connected_sites(self) -> set[str]:
        return {site for site, calls in self._waiting.items() if calls}

    @property
    def have_all_left(self) -> bool:
        """Whether the run has just ended for a site, and no other is still here."""
        since = time.monotonic() - DEPARTURE_MEMORY
        gone = {site for site, moment in self._departures.items() if moment > since}
        return bool(gone) and self.connected_sites <= gone

    def rpc_handler(self) -> grpc.GenericRpcHandler:
        methods: dict[str, Any] = {
            "Accept": grpc.stream_stream_rpc_method_handler(self._accept),
            "Connect": grpc.stream_stream_rpc_method_handler(self._connect),
            "Leave": grpc.unary_unary_rpc_method_handler(self._leave),
        }
        return grpc.method_handlers_generic_handler(HUB_SERVICE, methods)

    async def _identify(self, context: Any, admits_operator: bool = False) -> str:
        """Return the caller's name, or end the call if it may not be here."""
        metadata = context.invocation_metadata()
        caller = str(dict(metadata).get(CALLER_KEY, ""))[:64]
        rejection: str | None = f"{caller!r} is not a site that dials {self._name}"
        if caller in self._sites or (admits_operator and caller == self._operator):
            tokens = Tokens.from_metadata(metadata)
            rejection = self._authenticator.check_caller(context, caller, tokens)
        if rejection:
            log_refusal(context.peer(), rejection)
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, rejection)
        return caller

    async def _accept(self, _requests: Any, context: Any) -> None:
        site = await self._identify(context)
        calls, call = self._waiting[site], _WaitingCall(context)
        if len(calls) >= MOST_WAITING_CALLS:
            await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{site} has too many calls")
        await context.send_initial_metadata(())
        try:
            async with self._has_new_call:
                calls.append(call)
                self._has_new_call.notify_all()
            await call.has_ended.wait()
        finally:
            call.has_ended.set()
            with suppress(ValueError):
                calls.remove(call)

    async def _connect(self, _requests: Any, context: Any) -> None:
        caller = await self._identify(context, admits_operator=True)
        callee = str(dict(context.invocation_metadata()).get(CALLEE_KEY, ""))[:64]
        if not (waiting := await self._take_waiting_call(callee)):
            cause = f"{callee} has not connected to {self._name}"
            await context.abort(grpc.StatusCode.NOT_FOUND, cause)
            return
        if caller in self._sites:
            log.info("tunnel", caller=caller, callee=callee)
        tasks = [
            asyncio.create_task(_pass_on(context, waiting.context)),
            asyncio.create_task(_pass_on(waiting.context, context)),
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.has_ended.set()
            for task in tasks:
                task.cancel()

    async def _take_waiting_call(self, site: str) -> _WaitingCall | None:
        """Return the site's newest call, since an older one may be of a process that has died."""
        if site in self._sites:
            with suppress(TimeoutError):
                async with asyncio.timeout(PAIRING_WAIT), self._has_new_call:
                    await self._has_new_call.wait_for(lambda: self._waiting[site])
                    return self._waiting[site].pop()
        return None

    async def _leave(self, request: bytes, context: Any) -> bytes:
        site = await self._identify(context)
        self._departures[site] = time.monotonic()
        self.has_failed |= Departure.FromString(request).has_failed
        log.info("left", site=site)
        return b""


async def _pass_on(source: Any, sink: Any) -> None:
    with suppress(*STREAM_ERRORS):
        await sink.write(b"")
        while isinstance(segment := await source.read(), bytes):
            await sink.write(segment)
