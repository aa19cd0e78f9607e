"""`dsbo deploy compose`: one project for one machine, or one for each host."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from dsbo_node.config.addresses import join_address, split_address
from dsbo_node.config.run import Tls
from dsbo_node.errors import InputError, some
from dsbo_node.folders import require_unused
from dsbo_node.plan import Plan
from dsbo_node.private_files import restrict_to_owner
from dsbo_node.storage import PRIVATE, make_private_folder, write_atomically
from launcher.deploy import container
from launcher.deploy.container import PORT, Contents, label
from launcher.provisioning.certificates import ensure_tls, keys_of
from launcher.provisioning.placement import host_of


def write_compose(plan: Plan, image: str, out: Path) -> None:
    require_unused(out)
    nodes = plan.run.topology.nodes
    hosts = {name: host_of(node) for name, node in nodes.items()}
    spread_out = any(hosts.values())
    if spread_out and not all(hosts.values()):
        homeless = some(name for name, host in hosts.items() if not host)
        raise InputError(
            f"{plan.source}: {homeless}: no host; give every node a host or an address, or none"
        )
    addresses = {
        name: (node.address or join_address(host.rpartition("@")[2], PORT + index))
        if (host := hosts[name])
        else f"{label(name)}:{PORT}"
        for index, (name, node) in enumerate(nodes.items())
    }
    tls = ensure_tls(plan, out)
    places = {
        name: {"address": addresses[name], "listen": f"0.0.0.0:{PORT}"} if node.inbound else {}
        for name, node in nodes.items()
    }
    contents = container.contents(plan, tls, places)
    container.print_extras(plan, image)
    if not spread_out:
        Project(plan, image, out, tls, contents).write(list(nodes), {})
        compose = f"docker compose -f {shlex.quote(str(out / 'compose.yaml'))}"
        print(f"Start:   {compose} up")
        print(f"Results: dsbo gather {shlex.quote(str(out))} --out DIR")
        print(f"Remove:  {compose} down")
        return
    for host in dict.fromkeys(filter(None, hosts.values())):
        own = [name for name in nodes if hosts[name] == host]
        ports = {name: split_address(addresses[name])[1] for name in own if nodes[name].inbound}
        folder = out / label(host)
        Project(plan, image, folder, tls, contents).write(own, ports)
        print(f"{host}: copy {folder} there; open TCP {some(ports.values(), 99) or 'nothing'}")
    print('In each folder: DSBO_USER="$(id -u):$(id -g)" docker compose up')


class Project:
    """A folder that holds all that its services need, except their data."""

    def __init__(
        self, plan: Plan, image: str, folder: Path, tls: Tls | None, contents: Contents
    ) -> None:
        self._plan, self._image, self._folder = plan, image, folder
        self._tls, self._contents = tls, contents
        # A mounted key keeps its owner and mode, so the container runs as that owner, never root.
        self._owner = (os.getuid(), os.getgid()) if os.getuid() else (container.USER,) * 2

    def write(self, names: list[str], ports: Mapping[str, int]) -> None:
        self._fill("config", self._contents.config)
        experiment = container.experiment_name(self._plan, self._image)
        # Older podman-compose ignores the project's name, and would start an earlier container.
        services = {
            label(name): self._node(name, ports.get(name))
            | {"container_name": f"{experiment}-{label(name)}"}
            for name in names
        }
        if not ports and self._tls and len(names) == len(self._plan.graph):
            operator = self._service(self._tls.operator, [])
            services[label(self._tls.operator)] = operator | {"profiles": ["operator"]}
        project = {
            "name": experiment,
            "x-podman": {"in_pod": False},  # in a pod, containers cannot keep the user's id
            "services": _literal(services, self._owner),
        }
        text = yaml.safe_dump(project, sort_keys=False)
        write_atomically(self._folder / "compose.yaml", text.encode())

    def _node(self, name: str, port: int | None) -> dict[str, Any]:
        self._fill(f"out/{name}", {})
        data = [_mount(source, place) for place, source in self._contents.data[name].items()]
        run, restarts = self._plan.run, self._plan.run.max_restarts
        gpus = {"devices": [{"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}]}
        passed_on = list(container.MLFLOW_VARIABLES) if "mlflow" in (run.log_to or ()) else []
        return self._service(
            name, [_mount(f"./out/{name}", container.OUT, writable=True), *data]
        ) | {
            "command": container.node_arguments(name),
            "restart": f"on-failure:{restarts}"
            if restarts
            else "no",  # `always` reruns a finished node
            **({"ports": [f"{port}:{PORT}"]} if port else {}),
            **({"deploy": {"resources": {"reservations": gpus}}} if run.device != "cpu" else {}),
            **({"environment": passed_on} if passed_on else {}),
        }

    def _service(self, identity: str, mounts: list[dict[str, Any]]) -> dict[str, Any]:
        if self._tls:
            make_private_folder(self._folder / PRIVATE)
            keys = f"{PRIVATE}/keys/{identity}"
            self._fill(keys, keys_of(self._tls, [identity]))
            restrict_to_owner(self._folder / PRIVATE)
            mounts = [_mount(f"./{keys}", container.CERTS), *mounts]
        return {
            "image": self._image,
            "init": True,
            "cap_drop": ["ALL"],
            "volumes": [_mount("./config", container.CONFIG), *mounts],
        }

    def _fill(self, name: str, files: Mapping[str, bytes]) -> None:
        (folder := self._folder / name).mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            write_atomically(folder / file, content, 0o600 if file.endswith(".key") else 0o644)
        for path in (folder, *folder.iterdir()):
            os.chown(path, *self._owner)


def _mount(source: str, target: str, writable: bool = False) -> dict[str, Any]:
    mount = {"type": "bind", "source": source, "target": target, "read_only": not writable}
    return mount | {"bind": {"selinux": "z"}}  # or SELinux, where it is on, forbids access


def _literal(services: dict[str, Any], owner: tuple[int, ...]) -> dict[str, Any]:
    """Compose expands $NAME everywhere, and only the user is meant to."""

    def escaped(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: escaped(item) for key, item in value.items()}
        if isinstance(value, list):
            return [escaped(item) for item in value]
        return value.replace("$", "$$") if isinstance(value, str) else value

    user = f"${{DSBO_USER:-{owner[0]}:{owner[1]}}}"
    return {name: escaped(service) | {"user": user} for name, service in services.items()}
