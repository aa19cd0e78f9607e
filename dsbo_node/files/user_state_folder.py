"""This module finds the folder for what belongs to one user of a machine, and not to a run."""

import os
import stat
from pathlib import Path

from dsbo_node.common.errors import InputError

_FIX = "set XDG_STATE_HOME to a folder of your own"


def user_state_folder() -> Path:
    """Return `$XDG_STATE_HOME/dsbo`, or `~/.local/state/dsbo`, which only its owner may enter.

    The folder is created if it is missing. One that belongs to another user is refused, because
    that user could read or plant what it holds.
    """
    base = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not base.is_absolute():  # The XDG specification says to ignore a relative path.
        base = Path("~/.local/state")
    try:
        folder = base.expanduser() / "dsbo"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid != os.geteuid():
            raise InputError(f"{folder} belongs to another user; {_FIX}")
        if stat.S_IMODE(status.st_mode) != 0o700:
            folder.chmod(0o700)
    except (OSError, RuntimeError) as error:  # A RuntimeError says that there is no home folder.
        raise InputError(f"cannot keep this user's state in {base}: {error}; {_FIX}") from None
    return folder
