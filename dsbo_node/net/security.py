"""This module checks who is at the other end of a connection: by certificate, or else by tokens."""

import hmac
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import grpc
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from dsbo_node.common.errors import SettingError
from dsbo_node.config.run import TlsSettings
from dsbo_node.net.tokens import Tokens, UserSecret


@dataclass(frozen=True)
class TlsCredentials:
    """These are the authority's certificate, a private key and its certificate chain, in PEM."""

    authority: bytes
    key: bytes
    chain: bytes

    @classmethod
    def read(cls, tls: TlsSettings, name: str) -> "TlsCredentials":
        """Read and check the credentials of a node, or of the operator."""
        chain_path = tls.path / f"{name}.pem"
        try:
            credentials = cls(
                authority=(tls.path / "ca.pem").read_bytes(),
                key=(tls.path / f"{name}.key").read_bytes(),
                chain=chain_path.read_bytes(),
            )
            credentials._validate(name)
        except OSError as error:
            raise SettingError(
                "tls.path", f"cannot read {error.filename}: {error.strerror}; see `dsbo certs`"
            ) from None
        except (ValueError, TypeError) as error:
            raise SettingError("tls.path", f"{chain_path}: {error}; issue it again") from None
        return credentials

    def for_server(self) -> grpc.ServerCredentials:
        pairs = [(self.key, self.chain)]
        return grpc.ssl_server_credentials(pairs, self.authority, require_client_auth=True)

    def for_client(self) -> grpc.ChannelCredentials:
        return grpc.ssl_channel_credentials(self.authority, self.key, self.chain)

    def digest_authority(self) -> bytes:
        """Return the SHA-256 fingerprint of the authority's certificate, as OpenSSL gives it."""
        return x509.load_pem_x509_certificates(self.authority)[0].fingerprint(SHA256())

    def _validate(self, name: str) -> None:
        """Raise ValueError if a peer would reject our certificate.

        The peer would only close the socket, so this is the one place that can give the reason.
        """
        own = self._check_chain(name, self.chain)
        if self._private_key.public_key() != own.public_key():
            raise ValueError(f"it does not belong to {name}.key")

    @cached_property
    def _private_key(self) -> Any:
        return load_pem_private_key(self.key, None)

    def sign(self, message: bytes) -> bytes:
        signature: bytes = self._private_key.sign(message, *_choose_scheme(self._private_key))
        return signature

    def verify(self, name: str, chain: bytes, message: bytes, signature: bytes) -> None:
        """Raise ValueError unless `name` has signed the message, by a certificate that we trust."""
        try:
            key: Any = self._check_chain(name, chain).public_key()
            key.verify(signature, message, *_choose_scheme(key))
        except ValueError as error:
            raise ValueError(f"the certificate that stands for {name} is wrong: {error}") from None
        except InvalidSignature:
            raise ValueError(f"{name} has not signed the one that bears its name") from None

    def _check_chain(self, name: str, text: bytes) -> x509.Certificate:
        """Return a chain's first certificate, if our authority vouches that it is `name`'s."""
        chain = x509.load_pem_x509_certificates(text)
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
        authorities = x509.load_pem_x509_certificates(self.authority)
        intermediates = [each for each in chain[1:] if _may_issue(each)]
        certificate: x509.Certificate | None = own
        for _ in chain:
            if not certificate:
                break
            if _find_issuer(certificate, authorities):
                return own
            certificate = _find_issuer(certificate, intermediates)
        raise ValueError("it was not signed by ca.pem")


def _may_issue(certificate: x509.Certificate) -> bool:
    return any(
        isinstance(extension.value, x509.BasicConstraints) and extension.value.ca
        for extension in certificate.extensions
    )


def _find_issuer(
    certificate: x509.Certificate, candidates: Iterable[x509.Certificate]
) -> x509.Certificate | None:
    for candidate in candidates:
        with suppress(ValueError, TypeError, InvalidSignature):
            certificate.verify_directly_issued_by(candidate)
            return candidate
    return None


def _choose_scheme(key: Any) -> tuple[Any, ...]:
    """Return the further arguments that a key of this kind takes to sign or to verify."""
    if isinstance(key, ec.EllipticCurvePrivateKey | ec.EllipticCurvePublicKey):
        return (ec.ECDSA(SHA256()),)
    if isinstance(key, rsa.RSAPrivateKey | rsa.RSAPublicKey):
        return padding.PSS(padding.MGF1(SHA256()), padding.PSS.DIGEST_LENGTH), SHA256()
    return ()


@dataclass(frozen=True)
class Authenticator:
    """This class decides whether the other end of a connection is who it says.

    Each check returns the reason for rejecting the other end, or None if it passes.

    Attributes:
        credentials: This node's own, if the run uses TLS.
        run_token: The token in this node's folder, or an empty text if it asks for none.
        user_secret: The user's secret, if the node asks for a token that is signed with it.
    """

    credentials: TlsCredentials | None
    run_token: str = ""
    user_secret: UserSecret | None = None

    def check_caller(self, context: Any, name: str, tokens: Tokens) -> str | None:
        """Check that the client of a gRPC call may be taken for `name`."""
        if self.credentials:
            proven = [raw.decode(errors="replace") for raw in context.peer_identities() or ()]
            if name.lower() not in map(str.lower, proven):
                return f"its certificate names {proven}, not {name!r}"
        return self.check_tokens(tokens)

    def check_tokens(self, tokens: Tokens) -> str | None:
        if self.run_token and not hmac.compare_digest(self.run_token.encode(), tokens.run.encode()):
            return "it lacks this run's token; start all nodes as one user with one --out"
        if self.user_secret and not self.user_secret.accepts(tokens.user):
            return "it lacks this user's secret; start all nodes as one user, or use tls"
        return None
