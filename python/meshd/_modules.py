"""Finds the user's own modules that calls need, so that those travel. Installed packages do not."""

import ast
import dis
import functools
import importlib.util
import os
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from importlib.machinery import all_suffixes
from pathlib import Path
from types import CodeType, ModuleType

from meshd._ctl import MeshError

SHIPPED_ANYWAY = {"__main__", "__mp_main__", "cloudpickle", "meshd"}
MAX_DATA_FILE_BYTES = 16 << 20
MAX_BYTES = 256 << 20
STANDARD = Path(sysconfig.get_path("stdlib")).resolve()


@functools.lru_cache(maxsize=4096)
def imported_by(code: CodeType) -> frozenset[str]:
    """With the functions inside it. If it imports by name, any of its texts may be one."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"}
    if {"__import__", "import_module"}.intersection(code.co_names):
        names.update(text for text in code.co_consts if isinstance(text, str))
    return frozenset(names.union(*(imported_by(inner) for inner in code.co_consts if isinstance(inner, CodeType))))


def _imports_of(source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def _is_installed(place: Path) -> bool:
    return (
        place.resolve().is_relative_to(STANDARD)
        or not {"site-packages", "dist-packages"}.isdisjoint(place.parts)
        or any(place.parent.glob("*.dist-info"))
    )


def _files(name: str, place: Path) -> Iterator[tuple[str, Path]]:
    """A package brings its small data files. A plain folder may hold anything, so it brings only code."""
    if not place.is_dir():
        yield place.name, place
    brings_data = (place / "__init__.py").exists()
    for folder, folders, files in os.walk(place):
        folders[:] = sorted(inner for inner in folders if not inner.startswith((".", "__pycache__")))
        for path in (Path(folder, file) for file in sorted(files) if not file.startswith(".")):
            is_code = path.name.endswith(tuple(all_suffixes()))
            if path.is_file() and (is_code or (brings_data and path.stat().st_size <= MAX_DATA_FILE_BYTES)):
                yield str(name / path.relative_to(place)), path


def _stamps(paths: Iterable[Path]) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in paths if path.exists()}


class Modules:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._seen = set(SHIPPED_ANYWAY)
        # For each of the user's top modules, its files by their paths.
        self._own: dict[str, dict[str, bytes]] = {}
        self._versions: dict[str, str] = {}
        self._loaded: tuple[int, list[tuple[ModuleType, object]]] = (0, [])
        self._stamps: dict[str, dict[Path, int]] = {}
        self._is_changed = False

    def note(self, module: str) -> None:
        name = module.partition(".")[0]
        with self._lock:
            if name not in self._seen and name.isidentifier():
                self._seen.add(name)
                try:
                    self._add(name)
                except BaseException:
                    self._seen.remove(name)
                    raise

    def _add(self, name: str) -> None:
        module = sys.modules.get(name)
        spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(name)
        places = spec and (spec.submodule_search_locations or ([spec.origin] if spec.has_location else []))
        own = [place for place in map(Path, places or []) if place.exists() and not _is_installed(place)]
        if not own:
            if name not in sys.stdlib_module_names and isinstance(version := getattr(module, "__version__", 0), str):
                self._versions[name], self._is_changed = version, True
            return
        paths = dict(file for place in own for file in _files(name, place))
        if sum(path.stat().st_size for path in paths.values()) > MAX_BYTES:
            raise MeshError(f"the package {name} has over 256 MiB: move its data out of {own[0]}, and use `files`")
        self._stamps[name] = _stamps(path for path in paths.values() if path.suffix == ".py")
        files = self._own[name] = {inner: path.read_bytes() for inner, path in paths.items()}
        self._loaded, self._is_changed = (0, self._loaded[1]), True
        for source in (source for inner, source in files.items() if inner.endswith(".py")):
            for imported in _imports_of(source):
                self.note(imported)

    def changes(self) -> tuple[dict[str, dict[str, bytes]], dict[str, str]] | None:
        """The modules and the packages' versions, if they differ from the last time.

        A file that is only edited is not sent again, as this program does not run the new code either.
        """
        with self._lock:
            count, loaded = self._loaded
            reloaded = {module.__name__.partition(".")[0] for module, spec in loaded if module.__spec__ is not spec}
            if "IPython.extensions.autoreload" in sys.modules:
                # It patches a module without reloading it.
                reloaded.update(name for name, stamps in self._stamps.items() if _stamps(stamps) != stamps)
            for name in reloaded:
                self._add(name)
            if reloaded or count != len(sys.modules):
                own = [module for name, module in sys.modules.copy().items() if name.partition(".")[0] in self._own]
                self._loaded = (len(sys.modules), [(it, it.__spec__) for it in own if isinstance(it, ModuleType)])
            is_changed, self._is_changed = self._is_changed, False
            return (dict(self._own), dict(self._versions)) if is_changed else None
