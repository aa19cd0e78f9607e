"""The `ssh` section says how the launcher starts nodes on other machines."""

from typing import Literal

from pydantic import Field

from dsbo_node.config.paths import FilePath
from dsbo_node.config.section import Section


class SshSettings(Section):
    """These settings name the hosts, and the Python or the container image to run on them."""

    hostfile: FilePath | None = None
    config: FilePath | None = None  # This file is used in place of ~/.ssh/config.
    python: str = "python3"
    image: str | None = None
    engine: Literal["docker", "podman"] = "docker"
    workdir: str = "dsbo-runs"
    ship: list[FilePath] = Field(default_factory=list)  # The problem's file imports these.
