"""This module defines the part of a release policy that takes part in the round loop."""

from collections.abc import Sequence
from typing import Protocol

from dsbo_node.common.run_warnings import Warn
from dsbo_node.engine.data_release.policy import ReleasePolicy
from dsbo_node.engine.hooks.base import Hook
from dsbo_node.run_directory.layout import RunFolder


class ReleasePolicyWithHooks(ReleasePolicy, Protocol):
    """This is the whole release policy, as the `Engine` needs it. Both implementations are one.

    Hooks act on a runner, which itself uses the policy. So the layers below the hooks know only the
    narrower `ReleasePolicy`.
    """

    def build_hooks(self, folder: RunFolder, warn: Warn) -> Sequence[Hook]:
        """Return the hooks that keep a run within what its sites may release, for one start."""
