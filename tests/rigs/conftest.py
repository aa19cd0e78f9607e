import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.builders import (
    ROOT,
)

RIG = Path(os.environ.get("DSBO_RIG", "unset"))
IMAGE = "localhost/dsbo"
ADDRESSES = {"h1": "10.91.0.1", "h2": "10.91.0.2", "h3": "10.91.0.3"}
# These choose a library's kernels, and so the last bits of a result. Containers and SSH logins
# start from a clean environment, so the rigs hand them on.
KERNEL_CHOICES = [
    f"{name}={value}"
    for name, value in os.environ.items()
    if name.startswith(("OPENBLAS_CORETYPE", "ATEN_CPU_", "NPY_", "MKL_", "ONEDNN_", "DNNL_"))
]
# A run that waits in each round lasts until a test has acted, and leaves the cores to the others.
PACED = {"devices": {"step": "40ms"}}
PODMAN_SETTINGS = (
    '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\n'
    f"env = {json.dumps(KERNEL_CHOICES)}\n"
    '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n'
    '[network]\nnetwork_backend = "netavark"\n'
)


def sh(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("rig") and not RIG.is_dir():
            item.add_marker(pytest.mark.skip(reason="run these with `make rigs`"))


@pytest.fixture
def daemon(tmp_path):
    started = []

    def daemon(*command):
        with (tmp_path / f"daemon-{len(started)}.log").open("w") as log:
            started.append(subprocess.Popen([*map(str, command)], stdout=log, stderr=log))

    yield daemon
    for process in reversed(started):
        process.kill()
        process.wait()


@pytest.fixture
def bridge():
    sh("ip", "link", "add", "rig", "type", "bridge")
    sh("ip", "addr", "add", "10.91.0.254/24", "dev", "rig")
    sh("ip", "link", "set", "rig", "up")
    yield
    sh("ip", "link", "del", "rig")


@pytest.fixture
def namespaces(bridge):
    """A network namespace for each of ADDRESSES, on one bridge."""
    for host, address in ADDRESSES.items():
        sh("ip", "netns", "add", host)
        sh("ip", "link", "add", host, "type", "veth", "peer", "name", "eth0", "netns", host)
        sh("ip", "link", "set", host, "master", "rig", "up")
        for command in (
            ["addr", "add", f"{address}/24", "dev", "eth0"],
            ["link", "set", "eth0", "up"],
            ["link", "set", "lo", "up"],
        ):
            sh("ip", "-n", host, *command)
    yield
    for host in ADDRESSES:
        sh("ip", "link", "del", host)
        sh("ip", "netns", "del", host)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """Built from the Dockerfile, offline, in a store of the rig's own."""
    folder = tmp_path_factory.mktemp("podman")
    (folder / "containers.conf").write_text(f'{PODMAN_SETTINGS}network_config_dir = "{folder}"\n')
    (folder / "storage.conf").write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{RIG}/store"\nrunroot = "/run/store"\n'
    )
    os.environ["CONTAINERS_CONF"] = str(folder / "containers.conf")
    os.environ["CONTAINERS_STORAGE_CONF"] = str(folder / "storage.conf")
    sh("podman", "pod", "rm", "--all", "--force")
    sh("podman", "rm", "--all", "--force")
    if not sh("podman", "images", "-q", "localhost/base"):
        sh(
            "podman",
            "import",
            "--change",
            "ENV PATH=/usr/bin:/bin",
            RIG / "base.tar",
            "localhost/base",
        )
    offline = "--no-index --find-links /wheels"
    arguments = ["BASE=localhost/base", f"TORCH_OPTIONS={offline}", f"PIP_OPTIONS={offline}"]
    arguments.append("EXTRAS=privacy")
    options = [
        "--pull-never",
        "--layers=false",  # each would be one more copy of torch
        "--network=host",
        "--format=docker",
        f"--volume={RIG}/wheels:/wheels:ro",
    ]
    sh("podman", "build", *options, *(f"--build-arg={a}" for a in arguments), "-t", IMAGE, ROOT)
    sh("podman", "image", "prune", "--force", "--filter=until=24h")  # earlier builds
    return IMAGE
