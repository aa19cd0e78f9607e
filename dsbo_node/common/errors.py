"""This module defines the errors that are explained to the user, and helps to word them.

Code never decides anything by the text of a message. Within a process it goes by an error's class,
and between processes by its `ErrorKind`, which travels in a `lifecycle.failure.Failure`.
"""

import difflib
import traceback
from collections.abc import Iterable
from enum import StrEnum, auto
from itertools import islice

INTERRUPTED_EXIT_CODE = 130  # This is the exit code that shells give after Ctrl-C.


class ErrorKind(StrEnum):
    """An error kind is a difference between errors that another process acts on."""

    RUN = auto()  # The run started and could not finish.
    DIVERGENCE = auto()  # A variable or a loss is no longer finite.
    INPUT = auto()  # A file, setting or argument is wrong.
    FIXABLE_TABLE = auto()  # A table cannot be read, and the error proposes settings that help.

    @property
    def is_input_error(self) -> bool:
        return self in (ErrorKind.INPUT, ErrorKind.FIXABLE_TABLE)

    @property
    def exit_code(self) -> int:
        return 2 if self.is_input_error else 1


class DsboError(Exception):
    """This is the base class of every error that dsbo explains to its user.

    A message may quote a cell, so it stays at its site, and other sites and shared files get
    `public_message`. Give `public=True` only if the message is made of settings, and of what the
    sites tell each other anyway.

    Attributes:
        redacted_message: What others are told in place of the message, or None if it is public.
        names_its_node: Whether the message already says at which node the error arose.
    """

    kind = ErrorKind.RUN
    names_its_node = False
    public_summary = "it has failed"

    def __init__(self, *args: object, public: bool = False) -> None:
        super().__init__(*args)
        self.redacted_message: str | None = None
        if not public:
            self.redacted_message = f"{self.public_summary}; its own log has the cause"

    @property
    def is_public(self) -> bool:
        return self.redacted_message is None

    @property
    def public_message(self) -> str:
        """The text that other sites and shared files may get."""
        return self.redacted_message or str(self)

    @property
    def exit_code(self) -> int:
        return self.kind.exit_code


class InputError(DsboError):
    """A file, setting or argument is wrong."""

    kind = ErrorKind.INPUT
    public_summary = "it has refused a file or a setting"


class RunError(DsboError):
    """The run started and could not finish."""


class DivergenceError(RunError):
    """A variable or a loss is no longer finite."""

    kind = ErrorKind.DIVERGENCE

    @classmethod
    def of(cls, what: str, done: int, advice: str, node: str | None = None) -> "DivergenceError":
        """Build the error for the quantity `what`, which broke at `node` after `done` rounds."""
        subject = f"{what} at {node}" if node else what
        error = cls(f"{subject} is not finite after round {done}; {advice}", public=True)
        error.names_its_node = node is not None
        return error


class SettingError(InputError):
    """A setting turned out to be wrong after the run file was read.

    The code that raises this does not know the run file's name. `as_user_error` adds it.
    """

    def __init__(self, key: str, message: str, *, public: bool = False) -> None:
        self.public_summary = f"it has refused the setting {key}"
        super().__init__(f"{key}: {message}", public=public)


class DataError(InputError):
    """A site's data is wrong."""

    public_summary = "it could not read its data"


class UserCodeError(RunError):
    """The user's code raised an exception. `whose` says if it was the problem or the algorithm."""

    def __init__(self, *args: object, whose: str = "user") -> None:
        super().__init__(*args)
        self.redacted_message = (
            f"the {whose}'s code raised an exception; its own log has the traceback"
        )


class UnexpectedError(RunError):
    """dsbo has no explanation for an exception. The message holds its traceback."""

    public_summary = "it met an unexpected error"


def as_user_error(error: BaseException, run_file: str) -> DsboError:
    """Convert any exception into an error that is ready to be shown to the user."""
    if isinstance(error, SettingError):
        located = InputError(f"{run_file}: {error}")
        located.redacted_message = error.public_message  # The file's path stays at its site.
        return located
    if isinstance(error, DsboError):
        return error
    trace = "".join(traceback.format_exception(error)).rstrip()
    return UnexpectedError(f"unexpected error\n{trace}")


def find_close_match(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice of which `word` is probably a misspelling, if there is one."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggest_choice(word: str, choices: Iterable[str]) -> str:
    """Word the fix for a `word` that is not among the choices: the closest one, or else a list."""
    known = list(choices)
    match = find_close_match(word, known)
    if match is not None:
        return f"did you mean '{match}'?"
    return f"choose from {join_limited(dict.fromkeys(known), 20)}"


def join_limited(names: Iterable[object], limit: int = 6) -> str:
    """Join the first `limit` names with commas, and say how many more there are."""
    rest = iter(names)
    listed = ", ".join(map(str, islice(rest, limit)))
    more = sum(1 for _ in rest)
    return f"{listed} and {more:,} more" if more else listed
