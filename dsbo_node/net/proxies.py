"""This module finds the HTTP proxy through which a site dials out."""

import os
from urllib.parse import urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from dsbo_node.common.errors import InputError

# The first of these that is set counts, in either letter case.
PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "all_proxy", "http_proxy")


def read_environment_proxy() -> tuple[str, str] | None:
    """Return the variable that names this machine's proxy, and the proxy's URL."""
    for name in PROXY_VARIABLES:
        for variable in (name, name.upper()):
            if url := os.environ.get(variable):
                return variable, url if "://" in url else f"http://{url}"
    return None


def resolve_proxy(setting: str | None, address: str) -> str | None:
    """Return the URL of the proxy for an address, by a node's `proxy`, or None to dial directly."""
    if setting != "environment":
        return setting
    if not (found := read_environment_proxy()):
        raise InputError(
            "proxy: environment, but neither https_proxy nor HTTPS_PROXY is set; set one, or "
            "remove `proxy` to dial directly"
        )
    variable, url = found
    if (scheme := urlsplit(url).scheme) != "http":
        raise InputError(
            f"proxy: environment, but {variable} names a proxy of {scheme}://, which gRPC cannot "
            "use; give its http:// address, through which the run's own TLS still holds"
        )
    return None if proxy_bypass_environment(address) else url
