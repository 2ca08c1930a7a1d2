"""Registers the joblib backend whenever joblib is imported. It has no entry points, and is slow to import."""

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _backend(**options: Any) -> object:
    from meshd._joblib import Backend

    return Backend(**options)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "joblib" or self not in sys.meta_path:
            return None
        position = sys.meta_path.index(self)
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        # The caller may only be looking.
        sys.meta_path.insert(position, self)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                module.register_parallel_backend("meshd", _backend)

            setattr(spec.loader, "exec_module", execute_and_register)
        return spec


def offer_to_joblib() -> None:
    if joblib := sys.modules.get("joblib"):
        joblib.register_parallel_backend("meshd", _backend)
    else:
        sys.meta_path.insert(0, _Finder())
