"""This module makes and reads the certificates for mutual TLS.

A folder of certificates holds the authority's ca.pem and ca.key, and NAME.pem and NAME.key for each
node and for the operator.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from dsbo_node.common.errors import InputError
from dsbo_node.config.document import read_limited
from dsbo_node.config.run import TlsSettings
from dsbo_node.files.durable_storage import make_private_folder, write_atomically
from dsbo_node.migrations.run_directory import move_certificates
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from dsbo_node.run_directory.owner_only_permissions import restrict_to_owner

PEM = serialization.Encoding.PEM
AUTHORITY_DAYS = 3650
MAX_REQUEST_BYTES = 2**20


class CertificateAuthority:
    """This signs certificates with the authority in a folder, and makes one if there is none."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        if (folder / "ca.pem").exists():
            self._key, self._certificate = _load_authority(folder)
        else:
            self._key, self._certificate = _create_authority(folder)

    def issue(self, name: str, days: int, host_name: str | None = None) -> None:
        """Write a new key and its certificate, as NAME.key and NAME.pem."""
        key = _create_key(self._folder / f"{name}.key")
        self.sign(name, key.public_key(), days, host_name)

    def sign(
        self, name: str, key: CertificatePublicKeyTypes, days: int, host_name: str | None = None
    ) -> None:
        """Write NAME.pem, which lets the holder of `key` both serve and dial under that name.

        With a `host_name`, it can also be reached through an ingress that knows only that.
        """
        names = [x509.DNSName(each) for each in (name, host_name) if each]
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        certificate = (
            _begin_certificate(_as_subject(name), self._certificate.subject, key, days)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .sign(self._key, hashes.SHA256())
        )
        write_atomically(self._folder / f"{name}.pem", certificate.public_bytes(PEM))


def ensure_tls(plan: Plan, out: Path) -> TlsSettings | None:
    """Return the run's `tls` setting, or else make certificates in `private/certs` of `out`.

    A run that says `insecure` gets none.
    """
    if plan.run.tls or plan.run.insecure:
        return plan.run.tls
    folder = RunFolder(out).certificates
    make_private_folder(folder.parent)
    move_certificates(out, folder)
    operator = "operator"
    node_names = {name.lower() for name in plan.graph.names}
    while operator in node_names:
        operator += "-1"
    authority = CertificateAuthority(folder)
    for name in (*plan.graph.names, operator):
        if not (folder / f"{name}.pem").exists():
            authority.issue(name, days=365)
    restrict_to_owner(folder)
    return TlsSettings(path=folder, operator=operator)


def read_key_files(tls: TlsSettings, names: Sequence[str]) -> dict[str, bytes]:
    """Return ca.pem and the certificates and keys of `names`, by file name.

    Files that are not here are left out, since a site that made its own key keeps it.
    """
    paths = [tls.path / "ca.pem"]
    for name in names:
        paths += [tls.path / f"{name}.pem", tls.path / f"{name}.key"]
    return {path.name: path.read_bytes() for path in paths if path.is_file()}


def write_signing_request(folder: Path, name: str) -> None:
    """Write a new key as NAME.key, and the request to sign it as NAME.csr."""
    request = (
        x509.CertificateSigningRequestBuilder(_as_subject(name))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(_create_key(folder / f"{name}.key"), hashes.SHA256())
    )
    write_atomically(folder / f"{name}.csr", request.public_bytes(PEM))


def read_signing_request(path: Path) -> tuple[str, CertificatePublicKeyTypes]:
    """Return a request's name and public key. Whatever else it asks for is not granted."""
    try:
        request = x509.load_pem_x509_csr(read_limited(path, MAX_REQUEST_BYTES))
        (name,) = request.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        if not request.is_signature_valid:
            raise ValueError
    except ValueError:
        raise InputError(
            f"{path} is not a valid request; make one with `dsbo certs --request`"
        ) from None
    return str(name.value), request.public_key()


def _load_authority(folder: Path) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    try:
        key = serialization.load_pem_private_key((folder / "ca.key").read_bytes(), password=None)
        certificate = x509.load_pem_x509_certificate((folder / "ca.pem").read_bytes())
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("dsbo did not make this key")
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"cannot sign with {folder / 'ca.key'}: {error}; "
            "have the authority's owner sign a request from `dsbo certs --request`"
        ) from None
    return key, certificate


def _create_authority(folder: Path) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    key = _create_key(folder / "ca.key")
    subject = _as_subject("dsbo authority")
    certificate = (
        _begin_certificate(subject, issuer=subject, key=key.public_key(), days=AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(key, hashes.SHA256())
    )
    write_atomically(folder / "ca.pem", certificate.public_bytes(PEM))
    return key, certificate


def _create_key(path: Path) -> ec.EllipticCurvePrivateKey:
    if path.exists():
        raise InputError(f"{path} exists and is never overwritten; move it away first")
    key = ec.generate_private_key(ec.SECP256R1())
    text = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_atomically(path, text, mode=0o600)
    return key


def _as_subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _begin_certificate(
    subject: x509.Name, issuer: x509.Name, key: CertificatePublicKeyTypes, days: int
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - timedelta(days=1)  # A site's clock may be behind ours.
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + timedelta(days=days + 1))
    )
