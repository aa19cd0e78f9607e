"""Errors whose message is written for the user, each with its exit code."""

import difflib
import traceback
from collections.abc import Iterable
from itertools import islice

INTERRUPTED = 130  # the exit code after Ctrl-C, as shells give it


class DsboError(Exception):
    """Base of every error that dsbo explains.

    A message may quote a cell, so it stays at its site, and other sites and shared files get
    `public_message`. Give `public=True` only if the message is made of settings, and of what the
    sites tell each other anyway.
    """

    exit_code = 1
    public_outline = "it has failed"

    def __init__(self, *args: object, public: bool = False) -> None:
        super().__init__(*args)
        self.public_message = (
            str(self) if public else f"{self.public_outline}; its own log has the cause"
        )


class InputError(DsboError):
    """A file, setting or argument is wrong."""

    exit_code = 2
    public_outline = "it has refused a file or a setting"


class RunError(DsboError):
    """The run started and could not finish."""


class Divergence(RunError):
    """A variable or a loss is no longer a number."""

    _VERDICT = " is not finite after round "

    @classmethod
    def of(cls, what: str, done: int, advice: str) -> "Divergence":
        return cls(f"{what}{cls._VERDICT}{done}; {advice}", public=True)

    @classmethod
    def is_cause_of(cls, error: DsboError) -> bool:
        """By the message, since only that travels from a node to its launcher."""
        return cls._VERDICT in str(error)


class SettingError(InputError):
    """A setting turned out wrong after the run file was read; the catcher names the file."""

    def __init__(self, key: str, message: str, *, public: bool = False) -> None:
        self.public_outline = f"it has refused the setting {key}"
        super().__init__(f"{key}: {message}", public=public)


class DataError(InputError):
    """A site's data is wrong."""

    public_outline = "it could not read its data"


class UserCodeError(RunError):
    """The user's code raised an exception."""

    def __init__(self, *args: object, whose: str = "user") -> None:
        super().__init__(*args)
        self.public_message = (
            f"the {whose}'s code raised an exception; its own log has the traceback"
        )


class _Fault(RunError):
    public_outline = "it met an unexpected error"


def explained(error: BaseException, run_file: str) -> DsboError:
    """Any exception as one that is ready to show."""
    if isinstance(error, SettingError):
        located = InputError(f"{run_file}: {error}")
        located.public_message = error.public_message
        return located
    if isinstance(error, DsboError):
        return error
    return _Fault(f"unexpected error\n{''.join(traceback.format_exception(error)).rstrip()}")


def suggest(word: str, choices: Iterable[str]) -> str:
    """The fix for a misspelt `word`."""
    known = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return (
        f"did you mean '{known[close[0]]}'?" if close else f"choose from {some(known.values(), 20)}"
    )


def some(names: Iterable[object], limit: int = 6) -> str:
    """A list that stays short however many names there are."""
    rest = iter(names)
    shown = ", ".join(map(str, islice(rest, limit)))
    hidden = sum(1 for _ in rest)
    return f"{shown} and {hidden:,} more" if hidden else shown
