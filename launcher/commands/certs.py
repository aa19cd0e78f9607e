"""`dsbo certs` issues certificates, or makes a site's request for one."""

from collections.abc import Sequence
from pathlib import Path

from dsbo_node.common.errors import InputError, join_limited, suggest_choice
from dsbo_node.config.document import SettingsDocument
from dsbo_node.config.run import TlsSettings
from dsbo_node.config.topology import Topology, check_node_name
from dsbo_node.graph.reading import read_run, read_topology
from launcher.provisioning.certificates import (
    CertificateAuthority,
    read_signing_request,
    write_signing_request,
)


def request_certificate(name: str, out: Path | None) -> None:
    """Make a site's key, which never leaves it, and the request that the operator signs."""
    folder = out or Path("certs")
    try:
        write_signing_request(folder, check_node_name(name))
    except ValueError as error:
        raise InputError(f"--request: {error}") from None
    print(f"Send {folder / name}.csr to the operator. {folder / name}.key stays here.")
    print(f"Put the {name}.pem and ca.pem that come back beside it.")


def issue_certificates(file: Path, out: Path | None, requests: Sequence[Path], days: int) -> None:
    """Sign the sites' requests, or without any, issue a key and a certificate for every node.

    The operator gets both in either case. A key is made only for a name that has no certificate.
    """
    topology, tls = _read_topology_and_tls(file)
    nodes = list(topology.nodes_and_hubs)
    folder = out or tls.path
    requested_keys = dict(read_signing_request(path) for path in requests)
    for name in sorted(requested_keys):
        if name not in (*nodes, tls.operator):
            raise InputError(f"--sign: {file} has no node '{name}'; {suggest_choice(name, nodes)}")
    candidates = [tls.operator] if requests else [*nodes, tls.operator]
    needing_keys = [
        name
        for name in candidates
        if name not in requested_keys and not (folder / f"{name}.pem").exists()
    ]

    def find_host_name(name: str) -> str | None:
        host_name = topology.find_own_host_name(name)
        # A certificate may stand for any name in it, so no node's gets that of the operator.
        return None if host_name == tls.operator.lower() else host_name

    authority = CertificateAuthority(folder)
    for name in needing_keys:
        authority.issue(name, days, find_host_name(name))
    for name, key in requested_keys.items():
        authority.sign(name, key, days, find_host_name(name))
    issued = join_limited([*requested_keys, *needing_keys], 20) or "nothing; all are there"
    print(f"Issued in {folder}: {issued}.")
    own = "NAME.pem" if requests else "NAME.pem and NAME.key"
    print(
        f"Give each site ca.pem and its own {own}. Keep ca.key and {tls.operator}.key to yourself."
    )


def _read_topology_and_tls(file: Path) -> tuple[Topology, TlsSettings]:
    """Read a run file, which need not mention TLS yet, or a topology file."""
    document = SettingsDocument.read(file)
    default_tls = TlsSettings(path=file.parent / "certs")
    if "topology" not in document.content:
        return read_topology(document)[0], default_tls
    run = read_run(file, {})[0]
    return run.topology, run.tls or default_tls
