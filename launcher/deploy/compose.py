"""`dsbo deploy compose` writes one project for one machine, or one for each host."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from dsbo_node.common.errors import InputError, join_limited
from dsbo_node.common.local_rank import LOCAL_RANK
from dsbo_node.config.addresses import join_address, split_address
from dsbo_node.config.run import TlsSettings
from dsbo_node.files.durable_storage import PRIVATE, make_private_folder, write_atomically
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import require_unused
from dsbo_node.run_directory.owner_only_permissions import restrict_to_owner
from launcher.deploy import container
from launcher.deploy.container import PORT, ContainerFiles
from launcher.deploy.resource_names import name_experiment, to_dns_label
from launcher.provisioning.certificates import ensure_tls, read_key_files
from launcher.provisioning.placement import find_local_rank, find_stated_host, remove_user

Service = dict[str, Any]
Mount = dict[str, Any]


def write_compose(plan: Plan, image: str, out: Path) -> None:
    """Write the projects into the new folder `out`, and print how to use them."""
    require_unused(out)
    nodes = plan.run.topology.nodes
    hosts = _find_hosts(plan)
    addresses = _assign_addresses(plan, hosts)
    tls = ensure_tls(plan, out)
    endpoints = {
        name: {"address": addresses[name], "listen": f"0.0.0.0:{PORT}"} if node.inbound else {}
        for name, node in nodes.items()
    }
    files = container.build_container_files(plan, tls, endpoints)
    container.print_build_command(plan, image)
    if not hosts:
        ComposeProject(plan, image, out, tls, files).write(list(nodes), published_ports={})
        compose = f"docker compose -f {shlex.quote(str(out / 'compose.yaml'))}"
        print(f"Start:   {compose} up      (and again after a reboot, to resume)")
        print(f"Results: dsbo gather {shlex.quote(str(out))} --out DIR")
        print(f"Remove:  {compose} down")
        return
    for host in dict.fromkeys(hosts.values()):
        names = [name for name in nodes if hosts[name] == host]
        ports = {name: split_address(addresses[name])[1] for name in names if nodes[name].inbound}
        folder = out / to_dns_label(host)
        ComposeProject(plan, image, folder, tls, files).write(names, published_ports=ports)
        print(
            f"{host}: copy {folder} there; open TCP {join_limited(ports.values(), 99) or 'nothing'}"
        )
    print('In each folder: DSBO_USER="$(id -u):$(id -g)" docker compose up')


def _find_hosts(plan: Plan) -> dict[str, str]:
    """Return the host of every node, or nothing if no node has one and all share a machine."""
    hosts = {}
    for name, node in plan.run.topology.nodes.items():
        if host := find_stated_host(node):
            hosts[name] = host
    unplaced = [name for name in plan.run.topology.nodes if name not in hosts]
    if hosts and unplaced:
        raise InputError(
            f"{plan.source}: {join_limited(unplaced)}: no host; give every node a host or an "
            "address, or none"
        )
    return hosts


def _assign_addresses(plan: Plan, hosts: Mapping[str, str]) -> dict[str, str]:
    addresses = {}
    for index, (name, node) in enumerate(plan.run.topology.nodes.items()):
        if not hosts:  # Within one project, a service's name resolves.
            addresses[name] = f"{to_dns_label(name)}:{PORT}"
        elif node.address:
            addresses[name] = node.address
        else:
            addresses[name] = join_address(remove_user(hosts[name]), PORT + index)
    return addresses


class ComposeProject:
    """A project is a folder with compose.yaml and all that its services need, except their data."""

    def __init__(
        self, plan: Plan, image: str, folder: Path, tls: TlsSettings | None, files: ContainerFiles
    ) -> None:
        self._plan = plan
        self._image = image
        self._folder = folder
        self._tls = tls
        self._files = files
        # A mounted key keeps its owner and mode, so the container runs as that owner, never root.
        is_root = os.getuid() == 0
        self._user_id = container.USER_ID if is_root else os.getuid()
        self._group_id = container.USER_ID if is_root else os.getgid()

    def write(self, names: Sequence[str], published_ports: Mapping[str, int]) -> None:
        """Write the project with a service for each of these nodes."""
        self._write_folder("config", self._files.config)
        experiment = name_experiment(self._plan, self._image)
        services = {}
        for name in names:
            service = self._prepare_node_service(name, published_ports.get(name))
            # Older podman-compose ignores the project's name, and would start an earlier container.
            service["container_name"] = f"{experiment}-{to_dns_label(name)}"
            services[to_dns_label(name)] = service
        if self._tls and not published_ports and len(names) == len(self._plan.graph):
            # No port is published, so `dsbo status` and `dsbo stop` must run inside the project.
            service = self._prepare_service(self._tls.operator, mounts=[])
            service["profiles"] = ["operator"]
            services[to_dns_label(self._tls.operator)] = service
        services = _escape_variables(services)
        for service in services.values():
            service["user"] = f"${{DSBO_USER:-{self._user_id}:{self._group_id}}}"
        project = {
            "name": experiment,
            "x-podman": {"in_pod": False},  # In a pod, containers cannot keep the user's id.
            "services": services,
        }
        text = yaml.safe_dump(project, sort_keys=False)
        write_atomically(self._folder / "compose.yaml", text.encode())

    def _prepare_node_service(self, name: str, published_port: int | None) -> Service:
        """Make the node's output folder, and return its service."""
        run = self._plan.run
        self._write_folder(f"out/{name}", {})
        mounts = [_bind_mount(f"./out/{name}", container.OUT_DIR, writable=True)]
        for target, source in self._files.data_mounts[name].items():
            mounts.append(_bind_mount(source, target))
        service = self._prepare_service(name, mounts)
        service["command"] = container.build_node_arguments(name)
        # Only `always` and `unless-stopped` outlast a reboot, but they rerun a finished node.
        service["restart"] = f"on-failure:{run.max_restarts}" if run.max_restarts else "no"
        if published_port:
            service["ports"] = [f"{published_port}:{PORT}"]
        variables = container.list_forwarded_variables(self._plan)
        variables += [f"{key}={value}" for key, value in container.CACHE_VARIABLES.items()]
        if run.device != "cpu":
            variables.append(f"{LOCAL_RANK}={find_local_rank(run.topology, name)}")
            gpus = {"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}
            service["deploy"] = {"resources": {"reservations": {"devices": [gpus]}}}
        service["environment"] = variables
        return service

    def _prepare_service(self, identity: str, mounts: Sequence[Mount]) -> Service:
        """Write the keys of a node or of the operator, and return a service that has only those."""
        volumes = [_bind_mount("./config", container.CONFIG_DIR)]
        if self._tls:
            make_private_folder(self._folder / PRIVATE)
            keys = f"{PRIVATE}/keys/{identity}"
            self._write_folder(keys, read_key_files(self._tls, [identity]))
            restrict_to_owner(self._folder / PRIVATE)
            volumes.append(_bind_mount(f"./{keys}", container.CERTS_DIR))
        volumes.extend(mounts)
        return {"image": self._image, "init": True, "cap_drop": ["ALL"], "volumes": volumes}

    def _write_folder(self, relative_path: str, files: Mapping[str, bytes]) -> None:
        """Write a folder of the project, and give it to the user that the containers run as."""
        folder = self._folder / relative_path
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            write_atomically(folder / name, content, mode=0o600 if name.endswith(".key") else 0o644)
        for path in (folder, *folder.iterdir()):
            os.chown(path, self._user_id, self._group_id)


def _bind_mount(source: str, target: str, writable: bool = False) -> Mount:
    return {
        "type": "bind",
        "source": source,
        "target": target,
        "read_only": not writable,
        "bind": {"selinux": "z"},  # Without this label, SELinux forbids access where it is on.
    }


def _escape_variables(value: Any) -> Any:
    """Return a copy with every `$` doubled, because Compose expands $NAME in all texts."""
    if isinstance(value, dict):
        return {key: _escape_variables(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape_variables(item) for item in value]
    if isinstance(value, str):
        return value.replace("$", "$$")
    return value
