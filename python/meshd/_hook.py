"""Sets up joblib and Dask whenever they are imported. They have no entry points for this, and are slow to import."""

import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

SHUFFLE = "dataframe.shuffle.method"


def _backend(**options: Any) -> object:
    from meshd._joblib import Backend

    return Backend(**options)


def _register(joblib: ModuleType) -> None:
    joblib.register_parallel_backend("meshd", _backend)


def _shuffle_by_tasks(dask: ModuleType) -> None:
    """Its own choice goes through one machine's disk, and may be made before the graph has a scheduler."""
    if not dask.config.get(SHUFFLE, None):
        dask.config.set({SHUFFLE: "tasks"})


SET_UP = {"joblib": _register, "dask": _shuffle_by_tasks}


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in SET_UP or self not in sys.meta_path:
            return None
        position = sys.meta_path.index(self)
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        # The caller may only be looking.
        sys.meta_path.insert(position, self)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_set_up(module: ModuleType) -> None:
                execute(module)
                SET_UP[name](module)

            setattr(spec.loader, "exec_module", execute_and_set_up)
        return spec


def set_up_tools() -> None:
    for name in SET_UP.keys() & sys.modules.keys():
        SET_UP[name](sys.modules[name])
    sys.meta_path.insert(0, _Finder())
