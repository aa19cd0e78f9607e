"""A folder of certificates: ca.pem and ca.key, and NAME.pem and NAME.key for each identity."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from dsbo_node.config.document import read_limited
from dsbo_node.config.run import Tls
from dsbo_node.errors import InputError
from dsbo_node.folders import RunFolder
from dsbo_node.migrations.run_directory import move_certificates
from dsbo_node.plan import Plan
from dsbo_node.private_files import restrict_to_owner
from dsbo_node.storage import make_private_folder, write_atomically

PEM = serialization.Encoding.PEM
AUTHORITY_DAYS = 3650
MAX_BYTES = 2**20


class Authority:
    """Reads the folder's authority, or makes one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        if (folder / "ca.pem").exists():
            self._read()
            return
        self._key, subject = _new_key(folder / "ca.key"), _subject("dsbo authority")
        self._certificate = (
            _draft(subject, subject, self._key.public_key(), AUTHORITY_DAYS)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .sign(self._key, hashes.SHA256())
        )
        write_atomically(folder / "ca.pem", self._certificate.public_bytes(PEM))

    def _read(self) -> None:
        try:
            key = serialization.load_pem_private_key((self._folder / "ca.key").read_bytes(), None)
            self._certificate = x509.load_pem_x509_certificate(
                (self._folder / "ca.pem").read_bytes()
            )
            if not isinstance(key, ec.EllipticCurvePrivateKey):
                raise ValueError("dsbo did not make this key")
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"cannot sign with {self._folder / 'ca.key'}: {error}; "
                "have the authority's owner sign a request from `dsbo certs --request`"
            ) from None
        self._key = key

    def issue(self, name: str, days: int) -> None:
        self.sign(name, _new_key(self._folder / f"{name}.key").public_key(), days)

    def sign(self, name: str, key: CertificatePublicKeyTypes, days: int) -> None:
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        certificate = (
            _draft(_subject(name), self._certificate.subject, key, days)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .sign(self._key, hashes.SHA256())
        )
        write_atomically(self._folder / f"{name}.pem", certificate.public_bytes(PEM))


def write_request(folder: Path, name: str) -> None:
    request = (
        x509.CertificateSigningRequestBuilder(_subject(name))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(_new_key(folder / f"{name}.key"), hashes.SHA256())
    )
    write_atomically(folder / f"{name}.csr", request.public_bytes(PEM))


def read_request(path: Path) -> tuple[str, CertificatePublicKeyTypes]:
    """Only the name and the key: whatever else a request asks for is not granted."""
    try:
        request = x509.load_pem_x509_csr(read_limited(path, MAX_BYTES))
        (name,) = request.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        if not request.is_signature_valid:
            raise ValueError
    except ValueError:
        raise InputError(
            f"{path} is not a valid request; make one with `dsbo certs --request`"
        ) from None
    return str(name.value), request.public_key()


def _new_key(path: Path) -> ec.EllipticCurvePrivateKey:
    if path.exists():
        raise InputError(f"{path} exists and is never overwritten; move it away first")
    key = ec.generate_private_key(ec.SECP256R1())
    text = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    write_atomically(path, text, mode=0o600)
    return key


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(
    subject: x509.Name, issuer: x509.Name, key: CertificatePublicKeyTypes, days: int
) -> x509.CertificateBuilder:
    start = datetime.now(UTC) - timedelta(days=1)  # a site's clock may be behind
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + timedelta(days=days + 1))
    )


def ensure_tls(plan: Plan, out: Path) -> Tls | None:
    """Return the run's own certificates, or else make some in `private/certs` of `out`."""
    if plan.run.tls or plan.run.insecure:
        return plan.run.tls
    folder = RunFolder(out).certificates
    make_private_folder(folder.parent)
    move_certificates(out, folder)
    operator = "operator"
    while operator in map(str.lower, plan.graph.names):
        operator += "-1"
    authority = Authority(folder)
    for name in (*plan.graph.names, operator):
        if not (folder / f"{name}.pem").exists():
            authority.issue(name, days=365)
    restrict_to_owner(folder)
    return Tls(path=folder, operator=operator)


def keys_of(tls: Tls, names: Sequence[str]) -> dict[str, bytes]:
    """Those that are here. A site that made its own key keeps it."""
    files = ["ca.pem", *(f"{name}.{part}" for name in names for part in ("pem", "key"))]
    return {file: (tls.path / file).read_bytes() for file in files if (tls.path / file).is_file()}
