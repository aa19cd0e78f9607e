"""Loads the user's code, and reports their exceptions without dsbo's own frames."""

import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from dsbo_node.config.class_references import CLASSES_IN_PROCESS, IN_PROCESS, split_class
from dsbo_node.errors import DsboError, SettingError, UserCodeError, suggest

T = TypeVar("T")
_OURS = (str(Path(__file__).parents[1]), "<frozen ")


class _UserCode:
    """Not a generator, whose `with` is slow for something that every gradient passes through."""

    def __init__(self, whose: str) -> None:
        self._whose = whose

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if (
            error is None
            or not isinstance(error, Exception | SystemExit)
            or isinstance(error, DsboError)
        ):
            return
        report = traceback.TracebackException.from_exception(error)
        theirs = [
            frame
            for frame in report.stack
            if not frame.filename.startswith(_OURS) and Path(frame.filename).name != "contextlib.py"
        ]
        report.stack = traceback.StackSummary.from_list(theirs or report.stack)
        text = "".join(report.format()).rstrip()
        message = f"the {self._whose}'s code raised an exception\n{text}"
        raise UserCodeError(message, whose=self._whose) from None


def user_code(whose: str = "problem") -> _UserCode:
    """For a `with` block that may run the user's code."""
    return _UserCode(whose)


def import_class(reference: str, base: type[T], key: str) -> type[T]:
    if reference.startswith(IN_PROCESS):
        kind = CLASSES_IN_PROCESS.get(reference, object)
        if not issubclass(kind, base):
            raise SettingError(
                key, f"{reference} is no dsbo.{base.__name__} of this process; put it in a file"
            )
        return kind
    path, name = split_class(reference, key)
    classes = {
        found: value
        for found, value in _execute(path, base.__name__.lower()).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if name not in classes:
        fix = suggest(name, classes) if classes else "define one"
        raise SettingError(key, f"{path} has no subclass of dsbo.{base.__name__} '{name}'; {fix}")
    return classes[name]


def import_function(reference: str, key: str) -> Callable[..., object]:
    path, name = split_class(reference, key)
    functions = {
        found: value for found, value in _execute(path, "model").items() if callable(value)
    }
    if name not in functions:
        fix = suggest(name, functions) if functions else "define one"
        raise SettingError(key, f"{path} has no function '{name}'; {fix}")
    return functions[name]


def _execute(path: Path, whose: str) -> dict[str, object]:
    spec = importlib.util.spec_from_file_location(f"dsbo_user_{path.stem}", path)
    assert spec and spec.loader  # the suffix is .py
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with user_code(whose):
        # Not the loader: its bytecode cache can miss an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return vars(module)
