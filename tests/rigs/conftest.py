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
# These choose a library's kernels, and so the last bits of a result. Containers and SSH logins
# start from a clean environment, so the rigs hand them on.
KERNEL_CHOICES = [
    f"{name}={value}"
    for name, value in os.environ.items()
    if name.startswith(("OPENBLAS_CORETYPE", "ATEN_CPU_", "NPY_", "MKL_", "ONEDNN_", "DNNL_"))
]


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


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """Built from the Dockerfile, offline, in a store of the rig's own."""
    folder = tmp_path_factory.mktemp("podman")
    (folder / "containers.conf").write_text(
        '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\n'
        f"env = {json.dumps(KERNEL_CHOICES)}\n"
        '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n'
        f'[network]\nnetwork_backend = "netavark"\nnetwork_config_dir = "{folder}"\n'
    )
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
    options = [
        "--pull-never",
        "--network=host",
        "--format=docker",
        f"--volume={RIG}/wheels:/wheels:ro",
    ]
    sh("podman", "build", *options, *(f"--build-arg={a}" for a in arguments), "-t", IMAGE, ROOT)
    sh("podman", "image", "prune", "--force", "--filter=until=24h")  # earlier builds' layers
    return IMAGE
