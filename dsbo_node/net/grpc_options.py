"""This module lists every gRPC option that dsbo sets, with its reason.

gRPC ignores options whose names it does not know, so tests check the effects of the vital ones.
`silence` is the time in seconds after which a peer that does not answer counts as lost.
"""

from dsbo_node.net.frames import MAX_FRAME_BYTES

WINDOW_BYTES = 16 * 2**20  # This fills 1 Gbit/s at a round trip of 130 ms.

GrpcOptions = list[tuple[str, int | str]]


def _common_options(silence: float) -> GrpcOptions:
    ping_interval_ms = int(silence * 1000 / 3)
    ping_timeout_ms = int(silence * 2000 / 3)
    return [
        ("grpc.max_receive_message_length", MAX_FRAME_BYTES),
        # Pings find a frozen or unreachable peer. gRPC's own threads answer them, so a slow peer is
        # not taken for dead. It pings only when nothing arrives; see `Link.send_heartbeat`.
        ("grpc.keepalive_time_ms", ping_interval_ms),
        ("grpc.keepalive_timeout_ms", ping_timeout_ms),
        # This is the timeout that really decides, and its default is 60 s.
        ("grpc.http2.ping_timeout_ms", ping_timeout_ms),
        # No data flows during a long step, and the pings must go on.
        ("grpc.http2.max_pings_without_data", 0),
        # gRPC would size its window by pings of its own. On a slow link those queue behind data,
        # and their timeout drops the connection. So the window is fixed.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", WINDOW_BYTES),
        # By default, HTTP/2 would split each frame into pieces of 16 KiB.
        ("grpc.http2.max_frame_size", MAX_FRAME_BYTES),
        # Nothing reads channelz's statistics.
        ("grpc.enable_channelz", 0),
    ]


def server_options(silence: float) -> GrpcOptions:
    return [
        *_common_options(silence),
        # Otherwise a port that is taken would be shared without any error.
        ("grpc.so_reuseport", 0),
        # A neighbour may have a shorter `silence` than ours, and so ping more often.
        ("grpc.http2.max_ping_strikes", 0),
    ]


def channel_options(silence: float, proxy_url: str | None) -> GrpcOptions:
    options: GrpcOptions = [
        *_common_options(silence),
        # Left on, this would let `http_proxy` divert even connections to loopback.
        ("grpc.enable_http_proxy", int(bool(proxy_url))),
        # A new channel must not inherit an earlier one's backoff.
        ("grpc.use_local_subchannel_pool", 1),
        # Retries would keep a copy of every message of the stream.
        ("grpc.enable_retries", 0),
    ]
    if proxy_url:
        options.append(("grpc.http_proxy", proxy_url))
    return options
