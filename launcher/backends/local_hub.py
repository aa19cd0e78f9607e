"""The `local` backend runs each hub as a process of its own: `python -m` this module."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from dsbo_node.common.errors import DsboError, InputError
from dsbo_node.files.durable_storage import read_json
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder
from launcher.provisioning.node_environment import node_environment

POLL_SECONDS = 0.02


class LocalHub:
    """This starts a hub, and starts it again if it dies. The hub exits when its input is closed."""

    def __init__(self, plan: Plan, name: str, folder: RunFolder) -> None:
        self._plan = plan
        self._name = name
        self._folder = folder
        self._lock = threading.Lock()
        self._is_closed = False
        self._process = self._start()

    def _start(self) -> "subprocess.Popen[str]":
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, self._name, self._folder.path.absolute()],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | node_environment(self._plan.run),
            text=True,
            start_new_session=True,  # Ctrl-C must not take away the links that a stop needs.
        )
        assert process.stdin
        with suppress(BrokenPipeError):
            print(json.dumps(self._plan.to_json()), file=process.stdin, flush=True)
        return process

    def wait_until_listening(self) -> None:
        """Raise the hub's error if it cannot start. From then on, a death is taken for a crash."""
        card = self._folder.node(self._name).card
        while (read_json(card) or {}).get("pid") != self._process.pid:
            if self._process.poll() is not None:
                raise InputError(self._process.communicate()[1].strip())
            time.sleep(POLL_SECONDS)
        threading.Thread(target=self._keep_running, daemon=True).start()

    def _keep_running(self) -> None:
        for _ in range(self._plan.run.max_restarts):
            self._process.wait()
            with self._lock:
                if self._is_closed:
                    return
                self._process.communicate()
                self._process = self._start()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._process.stdin and not self._process.stdin.closed:
                self._process.kill()
                self._process.communicate()


if __name__ == "__main__":
    from dsbo_node.node.hub import run_hub

    try:
        given = Plan.from_json(json.loads(sys.stdin.readline()))
        run_hub(given, sys.argv[1], RunFolder(Path(sys.argv[2])), has_launcher=True)
    except DsboError as error:
        sys.exit(str(error))
