"""`dsbo certs`."""

from pathlib import Path

from dsbo_node.config.document import Document
from dsbo_node.config.run import Tls
from dsbo_node.config.topology import check_node_name
from dsbo_node.errors import InputError, some, suggest
from dsbo_node.graph.reading import read_run, read_topology
from launcher.provisioning.certificates import Authority, read_request, write_request


def request(name: str, out: Path | None) -> None:
    folder = out or Path("certs")
    try:
        write_request(folder, check_node_name(name))
    except ValueError as error:
        raise InputError(f"--request: {error}") from None
    print(f"Send {folder / name}.csr to the operator. {folder / name}.key stays here.")
    print(f"Put the {name}.pem and ca.pem that come back beside it.")


def issue(file: Path, out: Path | None, requests: list[Path], days: int) -> None:
    """Whatever the folder lacks: for the sites that sent requests, or else for all."""
    nodes, tls = _identities(file)
    folder = out or tls.path
    signed = dict(map(read_request, requests))
    if unknown := sorted(signed.keys() - {*nodes, tls.operator}):
        name = unknown[0]
        raise InputError(f"--sign: {file} has no node '{name}'; {suggest(name, nodes)}")
    wanted = [tls.operator] if requests else [*nodes, tls.operator]
    made = [name for name in wanted if name not in signed and not (folder / f"{name}.pem").exists()]
    authority = Authority(folder)
    for name in made:
        authority.issue(name, days)
    for name, key in signed.items():
        authority.sign(name, key, days)
    print(f"Issued in {folder}: {some([*signed, *made], 20) or 'nothing; all are there'}.")
    own = "NAME.pem" if requests else "NAME.pem and NAME.key"
    print(
        f"Give each site ca.pem and its own {own}. Keep ca.key and {tls.operator}.key to yourself."
    )


def _identities(file: Path) -> tuple[list[str], Tls]:
    """`file` is a run file, which need not mention TLS yet, or a topology file."""
    document, usual = Document.read(file), Tls(path=file.parent / "certs")
    if "topology" not in document.content:
        return list(read_topology(document)[0].nodes), usual
    run = read_run(file, {})[0]
    return list(run.topology.nodes), run.tls or usual
