"""How a caller proves, without TLS, that it belongs to the user who started a node.

Nodes that share a run directory read each other's tokens from `private/`. Nodes that are started
by hand on loopback addresses may each have a folder of their own, so they use a secret of the user.
"""

import hmac
import math
import secrets
import time
from contextlib import suppress

from dsbo_node.config.topology import split_address
from dsbo_node.errors import InputError
from dsbo_node.folders import RunFolder
from dsbo_node.plan import Plan
from dsbo_node.storage import lock, write_atomically
from dsbo_node.user_state import user_state_folder

SECRET = "loopback-secret"


def uses_user_secret(plan: Plan) -> bool:
    """Whether nodes of this run ask for the user's secret when they are started by hand."""
    has_addresses = any(node.address for node in plan.run.topology.nodes.values())
    return has_addresses and not (plan.run.tls or plan.run.insecure)


def tokens_for(plan: Plan, folder: RunFolder, name: str) -> str:
    """Return what to show to the node `name`, with a space between two tokens.

    A caller cannot know whether a launcher or a person has started that node, so it shows both.
    """
    if plan.run.tls:
        return ""
    tokens = [folder.node(name).read_token()]
    if uses_user_secret(plan):
        with suppress(InputError):  # without a folder for it, no node of this user asks for it
            tokens.append(UserSecret(plan, name).new_token())
    return " ".join(filter(None, tokens))


class UserSecret:
    """Makes and checks the tokens for one node. The secret itself is never sent.

    A token is the time, signed together with the node's name and port. Another user who listens on
    that port before the node does is sent such tokens, so the node accepts only later ones.
    """

    def __init__(self, plan: Plan, name: str) -> None:
        address = plan.run.topology.nodes[name].address
        self._recipient = f"{name} {split_address(address)[1] if address else ''}"
        self._secret = _read_or_create_secret()
        self._valid_from = math.inf

    def accept_from_now_on(self) -> None:
        """Call this once the node holds its port."""
        self._valid_from = time.time()

    def new_token(self) -> str:
        return self._signed(repr(time.time()))

    def accepts(self, token: str) -> bool:
        moment = token.partition("/")[0]
        is_genuine = hmac.compare_digest(self._signed(moment).encode(), token.encode())
        return is_genuine and float(moment) >= self._valid_from

    def _signed(self, moment: str) -> str:
        signature = hmac.digest(self._secret, f"{self._recipient} {moment}".encode(), "sha256")
        return f"{moment}/{signature.hex()}"


def _read_or_create_secret() -> bytes:
    path = user_state_folder() / SECRET
    if not path.exists():
        with lock(path.parent):  # nodes that start together must end up with the same one
            if not path.exists():
                write_atomically(path, secrets.token_hex(32).encode(), mode=0o600)
    return path.read_bytes()
