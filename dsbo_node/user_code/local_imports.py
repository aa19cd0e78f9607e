"""This module finds and loads the modules that a user's file imports from its own folder.

They count as part of its source, and each run imports them afresh. So two projects in one
process may both have a `helper.py`, and an edit is never missed.
"""

import ast
import hashlib
import inspect
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_NEVER_LOCAL = {*sys.stdlib_module_names, "__main__", "dsbo", "dsbo_node", "launcher"}
USER_MODULE_PREFIX = "dsbo_user_"  # A file that a run file names becomes a module of such a name.


def digest_source_file(file: Path) -> str:
    """Return a short digest of a file's text, whatever its line ends are."""
    # A checkout on another system may have changed the line ends.
    return hashlib.sha256(b"\n".join(file.read_bytes().splitlines())).hexdigest()[:16]


def digest_methods(kind: type) -> str:
    """Summarise a class that has no file, as a notebook's has not, by the source of its methods.

    Methods that were typed at Python's plain prompt have no source, and are left out.
    """
    sources = []
    for owner in kind.__mro__:
        if owner.__module__.partition(".")[0] in _NEVER_LOCAL - {"__main__"}:
            continue
        for name, member in vars(owner).items():
            function = getattr(member, "__func__", member)  # This unwraps a class or static method.
            if inspect.isfunction(function):
                with suppress(OSError):
                    sources.append(f"{name} {inspect.getsource(function)}")
    return hashlib.sha256("".join(sorted(sources)).encode()).hexdigest()[:16]


def find_imported_files(file: Path, source: bytes | None = None) -> list[Path]:
    """List the local files that `file` imports, also indirectly.

    If `source` is given, it stands in for the content of `file`.
    """
    folder = file.parent
    found = [file]
    for importer in found:  # The list grows meanwhile, so the imports of imports are followed too.
        text = source if importer == file and source is not None else importer.read_bytes()
        for name in _list_imported_names(text, importer.relative_to(folder)):
            if _is_local(name.partition(".")[0], folder):
                found += [path for path in _list_module_files(name, folder) if path not in found]
    return sorted(found[1:])


def digest_imports(file: Path, source: bytes | None = None) -> str:
    """Return the names and a digest of the local files that `file` imports, or "" without any."""
    helpers = find_imported_files(file, source)
    if not helpers:
        return ""
    names = ", ".join(path.relative_to(file.parent).as_posix() for path in helpers)
    content = "".join(map(digest_source_file, helpers)).encode()
    return f"{names[:120]} ({hashlib.sha256(content).hexdigest()[:16]})"


def _list_imported_names(source: bytes, relative_path: Path) -> Iterator[str]:
    """Yield the absolute name of everything that the file at `relative_path` may import."""
    with suppress(SyntaxError, ValueError):  # Importing the file will report it, with its line.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                package = relative_path.parts[: -node.level] if node.level else ()
                for alias in node.names:  # Each of these may be a submodule.
                    yield ".".join(filter(None, [*package, node.module, alias.name]))


def _list_module_files(name: str, folder: Path) -> Iterator[Path]:
    """Yield the files in `folder` that run when the dotted `name` is imported."""
    for part in name.split("."):
        folder = folder / part
        yield from filter(Path.is_file, [folder / "__init__.py", folder.with_name(f"{part}.py")])


def _is_local(name: str, folder: Path) -> bool:
    """Return whether a top-level module comes from `folder`. Installed ones come first."""
    module = folder / f"{name}.py"
    package = folder / name
    installed = [*site.getsitepackages(), site.getusersitepackages()]
    if name in _NEVER_LOCAL or not (module.is_file() or package.is_dir()):
        return False
    if PathFinder.find_spec(name, installed):
        return False
    return module.is_file() or any(package.rglob("*.py"))


class _UncachedLoader(SourceFileLoader):
    """This loader compiles a module from its source every time."""

    def get_code(self, fullname: str) -> CodeType:
        # Python's bytecode cache misses an edit of equal length within the same second.
        return self.source_to_code(self.get_data(self.path), self.path)


class _LocalFinder(MetaPathFinder):
    """This finder looks for modules in the folders of the user's files."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders

    def find_folder(self, name: str) -> Path | None:
        """Return the folder that a module comes from, or None if it is not local."""
        top = name.partition(".")[0]
        return next((folder for folder in self._folders if _is_local(top, folder)), None)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        folder = self.find_folder(name)
        if folder is None:
            return None
        spec = PathFinder.find_spec(name, path or [str(folder)])
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _UncachedLoader(name, spec.origin)
        return spec


@contextmanager
def local_imports(folders: Sequence[Path]) -> Iterator[None]:
    """Import local modules afresh from `folders` within the block.

    Any of the same names that the caller had imported are hidden meanwhile, and then put back.
    """
    if not folders:
        yield
        return
    finder = _LocalFinder(folders)

    def unload_local_modules() -> dict[str, ModuleType]:
        tops = {name.partition(".")[0] for name in list(sys.modules)}
        local = {top for top in tops if finder.find_folder(top)}
        names = [name for name in list(sys.modules) if name.partition(".")[0] in local]
        return {name: sys.modules.pop(name) for name in names}

    callers_modules = unload_local_modules()
    added = [str(folder) for folder in folders if str(folder) not in sys.path]
    sys.meta_path.insert(0, finder)
    sys.path.extend(added)  # Compiled modules are found through the path.
    PathFinder.invalidate_caches()
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        sys.path[:] = [entry for entry in sys.path if entry not in added]
        unload_local_modules()
        sys.modules.update(callers_modules)
