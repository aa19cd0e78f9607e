"""These functions load the user's code, and report its exceptions without dsbo's own frames."""

import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from dsbo_node.common.errors import DsboError, SettingError, UserCodeError, suggest_choice
from dsbo_node.config.class_references import CLASSES_IN_PROCESS, IN_PROCESS, split_class
from dsbo_node.user_code.local_imports import USER_MODULE_PREFIX

T = TypeVar("T")
_OWN_FRAME_PREFIXES = (str(Path(__file__).parents[1]), "<frozen ")


class _UserErrorReporter:
    """This context manager turns an exception from the user's code into a `UserCodeError`.

    Every gradient passes through it, so it is a class. A `contextmanager` generator is slower.
    """

    def __init__(self, whose: str) -> None:
        self._whose = whose

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is None:
            return
        if isinstance(error, DsboError) or not isinstance(error, Exception | SystemExit):
            return
        report = traceback.TracebackException.from_exception(error)
        user_frames = [frame for frame in report.stack if not _is_own_frame(frame)]
        report.stack = traceback.StackSummary.from_list(user_frames or report.stack)
        text = "".join(report.format()).rstrip()
        message = f"the {self._whose}'s code raised an exception\n{text}"
        raise UserCodeError(message, whose=self._whose) from None


def _is_own_frame(frame: traceback.FrameSummary) -> bool:
    """Return whether a frame belongs to dsbo, or to the parts of Python that dsbo calls through."""
    filename = frame.filename
    return filename.startswith(_OWN_FRAME_PREFIXES) or Path(filename).name == "contextlib.py"


def user_code(whose: str = "problem") -> _UserErrorReporter:
    """Return the context for a `with` block that may run the user's problem, model or algorithm."""
    return _UserErrorReporter(whose)


def import_class(reference: str, base: type[T], key: str) -> type[T]:
    """Return the subclass of `base` that "file.py:Name" refers to. `key` is named in errors."""
    if reference.startswith(IN_PROCESS):
        registered = CLASSES_IN_PROCESS.get(reference, object)
        if not issubclass(registered, base):
            raise SettingError(
                key, f"{reference} is no dsbo.{base.__name__} of this process; put it in a file"
            )
        return registered
    path, name = split_class(reference, key)
    classes = {
        found: value
        for found, value in _execute_file(path, base.__name__.lower()).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if name not in classes:
        fix = suggest_choice(name, classes) if classes else "define one"
        raise SettingError(key, f"{path} has no subclass of dsbo.{base.__name__} '{name}'; {fix}")
    return classes[name]


def import_function(reference: str, key: str) -> Callable[..., object]:
    """Return the function that "file.py:name" refers to. `key` is named in errors."""
    path, name = split_class(reference, key)
    functions = {
        found: value for found, value in _execute_file(path, "model").items() if callable(value)
    }
    if name not in functions:
        fix = suggest_choice(name, functions) if functions else "define one"
        raise SettingError(key, f"{path} has no function '{name}'; {fix}")
    return functions[name]


def _execute_file(path: Path, whose: str) -> dict[str, object]:
    """Run a Python file as a new module, and return its globals."""
    spec = importlib.util.spec_from_file_location(USER_MODULE_PREFIX + path.stem, path)
    assert spec and spec.loader  # The suffix is .py, so there is a loader.
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    with user_code(whose):
        # The loader is not used, since its bytecode cache can miss an edit within the same second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return vars(module)
