"""Errors whose message is written for the user, each with its exit code."""

import difflib
import traceback
from collections.abc import Iterable
from itertools import islice

INTERRUPTED = 130  # the exit code after Ctrl-C, as shells give it


class DsboError(Exception):
    """Base of every error that dsbo explains."""

    exit_code = 1

    @property
    def for_neighbours(self) -> str:
        """What other sites may be told."""
        return str(self)


class InputError(DsboError):
    """A file, setting or argument is wrong."""

    exit_code = 2


class RunError(DsboError):
    """The run started and could not finish."""


class Divergence(RunError):
    """A variable or a loss is no longer a number."""

    _VERDICT = " is not finite after round "

    @classmethod
    def of(cls, what: str, done: int, advice: str) -> "Divergence":
        return cls(f"{what}{cls._VERDICT}{done}; {advice}")

    @classmethod
    def is_cause_of(cls, error: DsboError) -> bool:
        """By the message, since only that travels from a node to its launcher."""
        return cls._VERDICT in str(error)


class SettingError(InputError):
    """A setting turned out wrong after the run file was read; the catcher names the file."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(f"{key}: {message}")


class DataError(InputError):
    """A site's data is wrong. The message may quote a cell, so it stays at the site."""

    @property
    def for_neighbours(self) -> str:
        return "it could not read its data; its own log has the cause"


class UserCodeError(RunError):
    """The user's code raised. The traceback may quote data, so it stays at the site."""

    @property
    def for_neighbours(self) -> str:
        return f"{str(self).splitlines()[0]}; its own log has the traceback"


class _Fault(RunError):
    @property
    def for_neighbours(self) -> str:
        return "it met an unexpected error; its own log has the traceback"


def explained(error: BaseException, run_file: str) -> DsboError:
    """Any exception as one that is ready to show."""
    if isinstance(error, SettingError):
        return InputError(f"{run_file}: {error}")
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
