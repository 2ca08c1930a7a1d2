"""Makes an executor's calls on a node. `workloads/python` starts it, and it travels with the job."""

import contextlib
import functools
import importlib
import io
import json
import mmap
import os
import pickle
import shutil
import socket
import struct
import sys
import time
import traceback
import weakref
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

# The length of what follows it; then the answer's kind and the call's seconds; then a pickle.
ANSWER = struct.Struct("<IBf")
# Of the value; of where the values lie; or of the exception's pickles and its traceback.
PLAIN, PACKED, RAISED = range(3)
INLINE_BYTES = 4 << 10
MAPPED_BYTES = 1 << 20
SCALARS = frozenset([int, float, bool, type(None)])
TRACE_CHARS = 8000
MAX_FUNCTIONS = 64

# A number stands for the batch's input of that position.
Packed = tuple[Sequence[bytes | int], Sequence[bytes | int]]

_spool = _folder = Path()
# The standard error that the node reads.
_errors = 2
# The values of the futures in the pickle that is being loaded.
_inputs: Sequence[Packed] = ()
# The script's globals that the initializer has set.
_initialized: dict[str, Any] = {}
# How many classes that came by value have been defined, or defined anew.
_definitions = 0
# In the user's program: the classes that it has sent.
own_classes: "weakref.WeakSet[type]" = weakref.WeakSet()


class Several(list[Any]):
    """As a call's value: each item is stored by itself, so that a later call fetches only what it needs."""


def load_input(position: int) -> Any:
    return next(_load(_inputs[position], _inputs))


def load_code(make: Callable[..., CodeType], arguments: Sequence[object], file: str) -> CodeType:
    """cloudpickle leaves out the name of its file, which tracebacks need."""
    return make(*arguments).replace(co_filename=file)


def load_global(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def load_cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


class _Unpickler(pickle.Unpickler):
    """Steps in where cloudpickle fills in a function or a class."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name not in ("_function_setstate", "_class_setstate") or "cloudpickle" not in module:
            return found

        def fill(made: Any, state: object) -> None:
            global _definitions
            # A class that comes back would replace its own attributes and methods with older copies.
            if made not in own_classes:
                found(made, state)
                _definitions += isinstance(made, type)
                _namespace(made).update(_initialized)

        return fill


def loads(stream: bytes | bytearray, buffers: Sequence[bytearray] = ()) -> Any:
    if b"_class_setstate" not in stream:
        return pickle.loads(stream, buffers=buffers)
    return _Unpickler(io.BytesIO(stream), buffers=buffers).load()


def _read(part: bytes | int) -> Any:
    """A call may write to what it gets, and no other call sees that."""
    if isinstance(part, bytes):
        return bytearray(part)
    with open(_spool / str(part), "rb") as file:
        is_large = os.fstat(file.fileno()).st_size >= MAPPED_BYTES
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if is_large else bytearray(file.read())


def _load(packed: Packed, inputs: Sequence[Packed] = ()) -> Iterator[Any]:
    global _inputs
    stream = io.BytesIO(b"".join(part if isinstance(part, bytes) else _read(part) for part in packed[0]))
    unpickler = _Unpickler(stream, buffers=map(_read, packed[1]))
    while True:
        _inputs = inputs
        yield unpickler.load()


def _node() -> str:
    return f"node {os.environ['MESH_NODE']} ({socket.gethostname()})"


def _trace(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return f"On {_node()}:\n" + "".join(traceback.format_exception(type(error), error, frames))


def _namespace(function: object) -> dict[str, Any]:
    """Its own copy of the script's globals, if it came by value."""
    namespace = getattr(getattr(function, "func", function), "__globals__", {})
    return namespace if namespace.get("__name__") == "__main__" else {}


def _parts(value: Any) -> list[object]:
    """It and what it holds directly, to tell whether it has been replaced or changed."""
    held: Any = getattr(value, "__dict__", ())
    inner: Any = value if isinstance(value, (dict, list, set, ModuleType)) else held
    return [value, *(() if isinstance(inner, ModuleType) else inner.values() if isinstance(inner, dict) else inner)]


class Runner:
    def __init__(self) -> None:
        self._answers, self._values = (_append_to(name) for name in ("answers", "values"))
        self._setup: bytes | None = None
        self._modules: dict[str, dict[str, bytes]] = {}
        self._versions: dict[str, str | None] = {}
        self._is_initialized = False
        # One that has defined a class is stale once the count of definitions has moved on from this.
        self._functions: dict[bytes, tuple[Callable[..., Any], int | None]] = {}
        self._shipped = set(os.listdir(_folder))
        self._offset = self._max_output_bytes = 0

    def run(self, request: dict[str, Any]) -> dict[str, str] | None:
        """Returns why the next call has no answer, if that is the node's fault."""
        pickled = request["pickled"]
        setup, calls = pickle.loads(b64decode(pickled) if isinstance(pickled, str) else _read(pickled))
        try:
            self._set_up(*setup)
        except BaseException as error:
            return {"unfit": f"the initializer failed: {error!r}. {_trace(error)[-TRACE_CHARS:]}"}
        self._offset, self._max_output_bytes = request["offset"], request["max_output_bytes"]
        deadline, answers = request["deadline"], self._answers
        for call, inputs in calls[slice(*request["calls"])]:
            began = time.monotonic()
            try:
                kind, answer = self._keep(self._call(call, inputs))
            except ImportError as error:
                name = "ModuleNotFoundError" if isinstance(error, ModuleNotFoundError) else "ImportError"
                return {"import": f"{_trace(error)[-TRACE_CHARS:]}{name}: {' '.join(str(error).split())[:TRACE_CHARS]}"}
            except BaseException as error:
                kind, answer = RAISED, pickle.dumps((_pickled(error), _trace(error)))
            _write(answers, ANSWER.pack(ANSWER.size - 4 + len(answer), kind, time.monotonic() - began) + answer)
            if time.monotonic() >= deadline:
                break
        self._compare_versions()
        self._report_files()
        return None

    def _set_up(self, key: bytes, needs: bytes | int, initializer: Packed) -> None:
        if key == self._setup:
            return
        modules, versions = pickle.loads(_read(needs))
        self._versions = versions | self._versions
        if any(self._modules.get(name, files) != files for name, files in modules.items()):
            self._functions, self._is_initialized = {}, False
            for name in [name for name in sys.modules if name.partition(".")[0] in self._modules]:
                del sys.modules[name]
        for name, files in modules.items():
            if self._modules.get(name) != files:
                shutil.rmtree(_spool / "modules" / name, ignore_errors=True)
                for inner, content in files.items():
                    path = _spool / "modules" / inner
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.unlink(missing_ok=True)
                    path.write_bytes(content)
        importlib.invalidate_caches()
        self._setup, self._modules = key, self._modules | modules
        if not self._is_initialized:
            _initialized.clear()
            start = next(_load(initializer))
            before = {name: _parts(value) for name, value in _namespace(start).items()}
            start()
            for name, value in _namespace(start).items():
                if [*map(id, before.get(name, ()))] != [*map(id, _parts(value))]:
                    _initialized[name] = value
            self._is_initialized = True

    def _report_files(self) -> None:
        if self._shipped and (made := set(os.listdir(_folder)) - self._shipped):
            self._shipped, remedy = set(), "return what you want to keep, or write it to a shared disk"
            print(f"meshd: a call wrote {min(made)} on {_node()}, where it is discarded: {remedy}", file=sys.stderr)

    def _compare_versions(self) -> None:
        for name, wanted in self._versions.items():
            if wanted and name in sys.modules:
                self._versions[name], own = None, getattr(sys.modules[name], "__version__", wanted)
                if own != wanted:
                    remedy = "to have one version everywhere, give the executor requirements="
                    print(f"meshd: {_node()} has {name} {own}, and not {wanted}: {remedy}", file=sys.stderr)

    def _call(self, call: tuple[Any, ...], inputs: Sequence[Packed]) -> object:
        (key, packed, own_inputs), arguments, keywords, others = call
        # No count is negative.
        function, definitions = self._functions.get(key, (tuple, -1))
        if definitions not in (None, _definitions):
            before, function = _definitions, next(_load(packed, inputs))
            definitions = _definitions if _definitions > before else None
            if len(self._functions) >= MAX_FUNCTIONS:
                del self._functions[next(iter(self._functions))]
        if others:
            for name, value in zip(others[0], _load(others[1], inputs[own_inputs:])):
                (arguments if isinstance(name, int) else keywords)[name] = value
        if key:
            self._functions[key] = (function, definitions and _definitions)
        return function(*arguments, **keywords)

    def _keep(self, value: object) -> tuple[int, bytes]:
        if type(value) in SCALARS:
            return PLAIN, pickle.dumps(value)
        is_several = type(value) is Several
        pickles = [_dump(item) for item in (value if isinstance(value, Several) else [value])]
        if not is_several and not pickles[0][1] and len(pickles[0][0]) <= INLINE_BYTES:
            return PLAIN, pickles[0][0]
        size = sum(len(stream) + sum(map(len, buffers)) for stream, buffers in pickles)
        if size > self._max_output_bytes:
            raise MemoryError(f"the value has {size} bytes, over {self._max_output_bytes}: raise max_output")
        places = [([self._place(stream)], [*map(self._place, buffers)]) for stream, buffers in pickles]
        return PACKED, pickle.dumps(places)

    def _place(self, part: bytes | memoryview) -> bytes | tuple[int, int]:
        if len(part) <= INLINE_BYTES:
            return bytes(part)
        _write(self._values, part)
        self._offset += len(part)
        return self._offset - len(part), len(part)


def _dump(value: object) -> tuple[bytes, list[memoryview]]:
    buffers: list[memoryview] = []

    def divert(buffer: pickle.PickleBuffer) -> bool:
        buffers.extend([buffer.raw()] if len(buffer.raw()) > INLINE_BYTES else [])
        return len(buffer.raw()) <= INLINE_BYTES

    return cloudpickle.dumps(value, protocol=5, buffer_callback=divert), buffers


def _pickled(error: BaseException) -> list[bytes]:
    """The exception, and then ever less of it, as many cannot be pickled or made again from their `args`."""
    pickles = []
    with contextlib.suppress(Exception):
        for form in error, (type(error), error.args, vars(error)), (type(error), (str(error),), {}):
            with contextlib.suppress(Exception):
                pickles.append(cloudpickle.dumps(form))
    return pickles


def _append_to(name: str) -> int:
    return os.open(_spool / name, os.O_WRONLY | os.O_APPEND)


def _write(file: int, data: bytes | memoryview) -> None:
    """A full disk ends the interpreter, as the places of later values would be wrong."""
    try:
        while (written := os.write(file, data)) < len(data):
            data = memoryview(data)[written:]
    except OSError as error:
        os.write(_errors, f"cannot write a call's value: {error}\n".encode())
        os._exit(1)


def main(spool: str) -> None:
    global _spool, _folder, _errors
    _spool, _folder, _errors = Path(spool), Path.cwd(), os.dup(2)
    requests, reply = os.fdopen(os.dup(0), "rb"), functools.partial(os.write, os.dup(1))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in (1, "stdout"), (2, "stderr"):
        os.dup2(_append_to(name), number)
        setattr(sys, name, open(number, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False))
    # Bytecode is judged by its source's time in whole seconds, so it could outlive a reloaded module.
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(_spool / "modules"))
    runner, streams = Runner(), (sys.stdout, sys.stderr)
    reply(b"ready\n")
    for line in requests:
        fault = runner.run(json.loads(line))
        for stream in streams:
            if not stream.closed:
                stream.flush()
        reply(json.dumps(fault).encode() + b"\n")
