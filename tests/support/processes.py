"""Real processes and ports."""

import errno
import os
import secrets
import socket
import subprocess
import sys
import time
from itertools import cycle, islice

import psutil

DSBO = [sys.executable, "-m", "launcher"]


def cli(*arguments, **options):
    return subprocess.run([*DSBO, *map(str, arguments)], capture_output=True, text=True, **options)


def wait_until(condition, seconds=60, interval=0.01):
    """Look every `interval` until the condition gives a true value, and return that value."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(interval)
    return found


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _unused_ports():
    """Ports of this test worker alone, below those that the kernel hands out for port 0.

    A node needs seconds to start listening, and until then nobody else may be given its port.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    own = range(20000 + worker, 32768, workers)
    # Starting at random keeps two runs of the tests on one machine apart.
    for port in islice(cycle(own), secrets.randbelow(len(own)), None):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                continue
            raise
        yield port


_PORTS = _unused_ports()


def free_ports(count):
    return list(islice(_PORTS, count))
