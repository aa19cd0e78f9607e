"""A topology gives network addresses as host:port, and the hosts of ssh as [user@]name."""

import ipaddress
import re
from typing import Annotated

from pydantic import AfterValidator

HOST = r"([\w.-]+@)?[\w:][\w.:-]*"  # This matches a host as ssh takes it, and never an option.


def split_address(address: str) -> tuple[str, int]:
    """Return the host, without the brackets of an IPv6 address, and the port."""
    found = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):(\d{1,5})", address, re.ASCII)
    if not found or not 0 < int(found[2]) < 2**16:
        raise ValueError(f"{address!r} is not host:port; write site.example:7400 or '[::1]:7400'")
    return found[1].strip("[]"), int(found[2])


def join_address(host: str, port: int) -> str:
    """Return host:port, with brackets round an IPv6 address."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(address: str) -> bool:
    """Say whether only this machine can reach the address. No name is looked up."""
    host, _ = split_address(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_host_name(host: str) -> bool:
    """Say whether a host is a name that other machines may look up, and so no IP address."""
    return bool(re.search(r"[a-z]", host, re.I)) and ":" not in host and host.lower() != "localhost"


def _check_address(address: str) -> str:
    split_address(address)
    return address


def _check_ssh_host(host: str) -> str:
    if not re.fullmatch(HOST, host, re.ASCII) or host.startswith("-"):
        raise ValueError(f"{host!r} is no host; write a name, an IP address or user@name")
    return host


def _check_proxy(text: str) -> str:
    # Every site gets the run's settings, so they are no place for a password.
    if not re.fullmatch(r"environment|http://[^\s/@]+:\d{1,5}/?", text):
        raise ValueError("expected http://HOST:PORT, or for one with a password: environment")
    return text


Address = Annotated[str, AfterValidator(_check_address)]
SshHost = Annotated[str, AfterValidator(_check_ssh_host)]
Proxy = Annotated[str, AfterValidator(_check_proxy)]
