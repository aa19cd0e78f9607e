"""Who is at the other end: by certificate, else by a token that only our user can read."""

import hmac
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import grpc

from dsbo_node.config.run import Tls
from dsbo_node.errors import SettingError
from dsbo_node.net.gen import control_pb2
from dsbo_node.net.options import channel_options
from dsbo_node.net.tokens import UserSecret

CONTROL_SERVICE = control_pb2.DESCRIPTOR.services_by_name["Control"].full_name
TOKEN_KEY = "dsbo-token"


@dataclass(frozen=True)
class Credentials:
    """PEM texts."""

    authority: bytes
    key: bytes
    chain: bytes

    @classmethod
    def read(cls, tls: Tls, name: str) -> "Credentials":
        paths = [tls.path / file for file in ("ca.pem", f"{name}.key", f"{name}.pem")]
        try:
            credentials = cls(*(path.read_bytes() for path in paths))
            credentials._check(name)
        except OSError as error:
            raise SettingError(
                "tls.path", f"cannot read {error.filename}: {error.strerror}; see `dsbo certs`"
            ) from None
        except (ValueError, TypeError) as error:
            raise SettingError("tls.path", f"{paths[2]}: {error}; issue it again") from None
        return credentials

    def _check(self, name: str) -> None:
        """Peers would only say "socket closed", so find our own certificate's faults here."""
        from cryptography import x509
        from cryptography.exceptions import InvalidSignature
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        chain = x509.load_pem_x509_certificates(self.chain)
        own = chain[0]
        names = [
            found.lower()
            for extension in own.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for found in extension.value.get_values_for_type(x509.DNSName)
        ]
        if name.lower() not in names:
            raise ValueError(f"its subject alternative names lack DNS:{name}")
        first, last = own.not_valid_before_utc, own.not_valid_after_utc
        if not first <= datetime.now(UTC) <= last:
            raise ValueError(f"it is valid only from {first:%F} to {last:%F}")
        if load_pem_private_key(self.key, None).public_key() != own.public_key():
            raise ValueError(f"it does not belong to {name}.key")
        for authority in x509.load_pem_x509_certificates(self.authority):
            try:
                return chain[-1].verify_directly_issued_by(authority)
            except (ValueError, InvalidSignature):
                continue
        raise ValueError("it was not signed by ca.pem")

    def for_server(self) -> grpc.ServerCredentials:
        pairs = [(self.key, self.chain)]
        return grpc.ssl_server_credentials(pairs, self.authority, require_client_auth=True)


def open_channel(
    address: str,
    name: str,
    credentials: Credentials | None,
    silence: float,
    proxy: str | None = None,
) -> grpc.aio.Channel:
    """Under TLS the server must prove that it is `name`, whatever its address."""
    options = channel_options(silence, proxy)
    target = f"dns:///{address}"  # or a host called "unix" would be taken for a scheme
    if credentials is None:
        return grpc.aio.insecure_channel(target, options)
    secure = grpc.ssl_channel_credentials(credentials.authority, credentials.key, credentials.chain)
    return grpc.aio.secure_channel(
        target, secure, [*options, ("grpc.ssl_target_name_override", name)]
    )


@dataclass(frozen=True)
class Authenticator:
    """Decides whether the other end of a connection is who it says."""

    credentials: Credentials | None
    token: str = ""  # the one in this node's folder; empty where none is asked for
    user_secret: UserSecret | None = None

    def rejection(self, context: Any, name: str, token: str) -> str | None:
        """Why the caller cannot be taken for `name`, if it cannot."""
        if self.credentials:
            proven = [raw.decode(errors="replace") for raw in context.peer_identities() or ()]
            if name.lower() not in map(str.lower, proven):
                return f"its certificate names {proven}, not {name!r}"
        return self.token_rejection(token)

    def token_rejection(self, tokens: str) -> str | None:
        shown = tokens.split(" ", 1)
        if self.token and not hmac.compare_digest(self.token.encode(), shown[0].encode()):
            return "it lacks this run's token; start all nodes as one user with one --out"
        if self.user_secret and not self.user_secret.accepts(shown[-1]):
            return "it lacks this user's secret; start all nodes as one user, or use tls"
        return None
