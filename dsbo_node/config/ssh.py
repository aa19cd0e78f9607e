"""The `ssh` section."""

from typing import Literal

from pydantic import Field

from dsbo_node.config.section import FilePath, Section


class SshSettings(Section):
    hostfile: FilePath | None = None
    config: FilePath | None = None  # in place of ~/.ssh/config
    python: str = "python3"
    image: str | None = None
    engine: Literal["docker", "podman"] = "docker"
    workdir: str = "dsbo-runs"
    ship: list[FilePath] = Field(default_factory=list)  # modules that the problem file imports
