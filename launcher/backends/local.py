"""The `local` backend runs all nodes on this machine."""

import sys
from collections.abc import Sequence

from dsbo_node.lifecycle.launcher_messages import PrepareRun
from dsbo_node.planning.real_node_requirements import require_tls
from launcher.backends.base import Backend
from launcher.backends.host import HOST_ARGUMENTS
from launcher.backends.local_hub import LocalHub


class LocalBackend(Backend):
    """This class runs every node under one host process, with the launcher's own Python."""

    _hubs: Sequence[LocalHub] = ()

    def start_hosts(self) -> None:
        require_tls(self.plan)
        command = [sys.executable, *HOST_ARGUMENTS]
        host = self._start_host("this machine", command, self.plan.graph.names)
        host.send(PrepareRun(self.plan.to_json(), out=str(self.folder.path.absolute())))
        self._hubs = [
            LocalHub(self.plan, name, self.folder) for name in self.plan.run.topology.hubs
        ]
        for hub in self._hubs:
            hub.wait_until_listening()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        for hub in self._hubs:
            hub.close()
