"""With these tokens a caller proves, without TLS, that it belongs to the user of a node.

Nodes that share a run directory read each other's tokens from `private/`. Nodes that are started
by hand on loopback addresses may each have a folder of their own, so they use a secret of the user.
"""

import hmac
import math
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from dsbo_node.common.errors import InputError
from dsbo_node.config.addresses import split_address
from dsbo_node.files.durable_storage import lock_folder, write_atomically
from dsbo_node.files.user_state_folder import user_state_folder
from dsbo_node.planning.plan import Plan
from dsbo_node.run_directory.layout import RunFolder

SECRET_FILE = "loopback-secret"
_RUN_TOKEN_KEY = "dsbo-token"
_USER_TOKEN_KEY = "dsbo-user-token"


def uses_user_secret(plan: Plan) -> bool:
    """Return whether nodes of this run ask for the user's secret when they are started by hand."""
    return plan.run.topology.has_addresses and not (plan.run.tls or plan.run.insecure)


@dataclass(frozen=True)
class Tokens:
    """A caller shows a node these tokens: that of its folder, and one from the user's secret.

    A caller cannot know whether a launcher or a person has started that node, so it shows both.
    """

    run: str = ""
    user: str = ""

    @classmethod
    def for_recipient(cls, plan: Plan, folder: RunFolder, name: str) -> "Tokens":
        """Collect the tokens that this process can show to the node `name`."""
        if plan.run.tls:
            return cls()
        user_token = ""
        if uses_user_secret(plan):
            # If the user has no folder for the secret, then none of their nodes asks for it.
            with suppress(InputError):
                user_token = UserSecret(plan, name).new_token()
        return cls(run=folder.node(name).read_token(), user=user_token)

    @classmethod
    def from_metadata(cls, metadata: Iterable[tuple[str, str]]) -> "Tokens":
        values = dict(metadata)
        return cls(run=values.get(_RUN_TOKEN_KEY, ""), user=values.get(_USER_TOKEN_KEY, ""))

    def to_metadata(self) -> list[tuple[str, str]]:
        """Return the tokens as the metadata of a gRPC call."""
        return [(_RUN_TOKEN_KEY, self.run), (_USER_TOKEN_KEY, self.user)]


class UserSecret:
    """This class makes and checks the tokens for one node. The secret itself is never sent.

    A token is the time, signed together with the node's name and port. Another user who listens on
    that port before the node does is sent such tokens, so the node accepts only later ones.
    """

    def __init__(self, plan: Plan, name: str) -> None:
        address = plan.run.topology.get_node(name).address
        self._recipient = f"{name} {split_address(address)[1] if address else ''}"
        self._secret = _read_or_create_secret()
        self._valid_from = math.inf

    def accept_from_now_on(self) -> None:
        """Accept the tokens that are made after this moment. Call it once the port is bound."""
        self._valid_from = time.time()

    def new_token(self) -> str:
        return self._sign(repr(time.time()))

    def accepts(self, token: str) -> bool:
        moment = token.partition("/")[0]
        is_genuine = hmac.compare_digest(self._sign(moment).encode(), token.encode())
        return is_genuine and float(moment) >= self._valid_from

    def _sign(self, moment: str) -> str:
        signature = hmac.digest(self._secret, f"{self._recipient} {moment}".encode(), "sha256")
        return f"{moment}/{signature.hex()}"


def _read_or_create_secret() -> bytes:
    path = user_state_folder() / SECRET_FILE
    if not path.exists():
        with lock_folder(
            path.parent
        ):  # Nodes that start together must end up with the same secret.
            if not path.exists():
                write_atomically(path, secrets.token_hex(32).encode(), mode=0o600)
    return path.read_bytes()
