"""Lets Python scripts and `run:` blocks work on a node that has Python but no Snakemake."""

import dis
import importlib.util
import inspect
import io
import pkgutil
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from snakemake.shell import shell

from ._paths import Paths
from ._stage import is_within

ARCHIVE = "snakemake.zip"
# With the interface packages, these are all that the `snakemake` object, `shell` and `expand` import.
PACKAGES = ["snakemake", "cloudpickle", "tenacity"]
# The Snakefile's names for the workflow's state, which stays in this process.
STATE = {"workflow", "rules", "checkpoints", "storage", "scatter", "gather"}


def write_archive(path: Path) -> None:
    """Packs this machine's copies, which are pure Python, so nothing is downloaded and the versions match."""
    interfaces = {module.name for module in pkgutil.iter_modules() if module.name.startswith("snakemake_interface_")}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.write(Path(__file__).with_name("_node.py"), "__main__.py")
        for spec in map(importlib.util.find_spec, [*PACKAGES, *sorted(interfaces)]):
            if spec and spec.origin:
                package = Path(spec.origin).parent
                for file in sorted(package.rglob("*.py")):
                    archive.write(file, file.relative_to(package.parent))


def is_installed(folder: str) -> bool:
    """A virtual environment may lie in the workflow's folder, and is no part of the workflow."""
    return any(is_within(folder, prefix) for prefix in (sys.prefix, sys.base_prefix))


def on_node(preamble: str, script: str) -> str:
    """Puts the node's paths in place of this machine's, and keeps the number of lines for tracebacks."""
    search = (
        f"import os as _os; sys.path.insert(1, _os.path.join(_os.environ['MESHD_TASK'], {ARCHIVE!r}));"
        f"_script = _os.path.abspath({script!r}); sys.path.append(_os.path.dirname(_script));"
    )
    preamble = re.sub(r"sys\.path\.extend\(\[.*?\]\);", lambda _: search, preamble, count=1)
    head, found, tail = preamble.rpartition("__real_file__ = __file__;")
    return head + found + "__file__ = _script" + tail[tail.index("\n"):] if found else preamble


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _survey(function: FunctionType) -> tuple[set[str], str]:
    """The globals and the words of a function, and of the Snakefile's functions that it calls.

    `shell("{NAME}")` looks a global up as it runs, so cloudpickle cannot know that it is needed.
    """
    names: set[str] = set()
    strings = []
    waiting = [function]
    while waiting:
        code = waiting.pop().__code__
        steps = list(_instructions(code))
        own = [step.argval for step in steps if step.opname == "LOAD_CONST" and isinstance(step.argval, str)]
        strings += [*(f"'{text}'" for text in own), *code.co_names]
        new = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        new = (new | set(re.findall(r"\{(\w+)", " ".join(own))) - set(code.co_varnames)) - names
        names |= new
        values = map(function.__globals__.get, new)
        waiting += [it for it in values if isinstance(it, FunctionType) and it.__globals__ is function.__globals__]
    return names & function.__globals__.keys(), "\n".join(strings)


def pickle_call(function: FunctionType, values: dict[str, Any], paths: Paths) -> tuple[bytes, str]:
    """What `_node.py` loads, and the block's words."""
    import cloudpickle

    names, source = _survey(function)
    scope = function.__globals__
    state = {id(scope[name]): name for name in STATE & scope.keys() if type(scope[name]).__module__ != "builtins"}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if id(value) in state:
                raise ValueError(f"it uses `{state[id(value)]}`, whose values could go in `params:`")
            if isinstance(value, (FunctionType, type)) and value.__module__ in (None, scope["__name__"]):
                # The Snakefile's definitions seem to belong to Snakemake, but a node cannot import them from there.
                value.__module__ = "__main__"
            return super().reducer_override(value)

    parameters = inspect.signature(function).parameters.values()
    arguments = {it.name: values.get(it.name) for it in parameters if it.default is it.empty}
    variables = {name: paths.relative(scope[name]) for name in names}
    source += "".join(f"\n{value!r}" for value in variables.values() if isinstance(value, (str, dict)))
    call = io.BytesIO()
    Pickler(call).dump((function, arguments, variables, shell._process_prefix, shell._process_suffix))
    return call.getvalue(), source
