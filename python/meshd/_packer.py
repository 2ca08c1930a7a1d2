"""Pickles a call as it is at the moment that it is submitted."""

import functools
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from meshd import _runner
from meshd._future import Call, Cost, Future, Packed, Value
from meshd._modules import Modules, imported_by
from meshd._store import LARGE_BYTES, Part, Store

INLINE_BYTES = 16 << 10
SHORT_TEXT = 256
# As a batch's size counts them.
PLAIN_BYTES = 16
MAX_REMEMBERED = 1024
NUMBERS = frozenset([int, float, bool, type(None)])
CACHED = type(functools.cache(int))
# Their modules' functions are methods of these. A copy's numbers would be the same in every call.
GENERATORS = {"Random": ("random", "_inst"), "RandomState": ("numpy.random.mtrand", "_rand")}


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> tuple[str, ...]:
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant))
    return (*code.co_names, *inner)


def _is_simple(value: Any, state: list[object], seen: set[object]) -> bool:
    """Whether its pickle can change only if one of the objects that this adds to `state` is replaced."""
    kind = type(value)
    if kind is FunctionType and (value.__module__ == "__main__" or "<" in value.__qualname__):
        state.append(value if value in seen else value.__code__)
        if value in seen:
            return True
        seen.add(value)
        if value.__dict__ or value.__kwdefaults__ or not _is_simple(value.__defaults__, state, seen):
            return False
        try:
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
        except ValueError:
            return False
        namespace = value.__globals__
        return all(_is_simple(item, state, seen) for item in (*cells, *map(namespace.get, _names(value.__code__))))
    state.append(value)
    if kind is tuple:
        return len(value) < SHORT_TEXT and all(_is_simple(item, state, seen) for item in value)
    if kind is BuiltinFunctionType:
        return isinstance(value.__self__, ModuleType)
    is_named = (kind is FunctionType or kind is type) and value.__module__ != "__main__"
    return _is_plain(value) or kind in (complex, ModuleType) or (is_named and "<" not in value.__qualname__)


class _Stream:
    """Cuts a pickle into parts, so that a large one that many calls have is the same in each."""

    def __init__(self, take: Callable[[bytes | memoryview], Part]) -> None:
        self._take, self._pending = take, bytearray()
        self.parts: list[Part] = []

    def write(self, data: bytes | pickle.PickleBuffer) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data)
        if len(view) < LARGE_BYTES:
            self._pending += view
        else:
            self.cut()
            self.parts.append(self._take(view))

    def cut(self) -> None:
        if self._pending:
            self.parts.append(self._take(memoryview(self._pending)))
            self._pending = bytearray()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: _Stream, divert: Callable[[pickle.PickleBuffer], bool], modules: Modules) -> None:
        super().__init__(stream, protocol=5, buffer_callback=divert)
        self.modules = modules
        self.inputs: list[Value] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, (Future, Value)):
            self.inputs.append(value if isinstance(value, Value) else value._value())
            return _runner.load_input, (len(self.inputs) - 1,)
        kind = type(value).__name__
        if (place := GENERATORS.get(kind)) and value is getattr(sys.modules.get(place[0]), place[1], None):
            return _runner.load_global, place
        if kind == "memmap" and getattr(value, "mode", None) in ("r+", "w+"):
            raise TypeError("a call's writes would not reach this numpy.memmap: open it with mode='r', and return them")
        if isinstance(value, CACHED) and value.__module__ == "__main__":
            return _runner.load_cached, (value.__wrapped__, getattr(value, "cache_parameters")())
        if isinstance(value, type):
            _runner.own_classes.add(value)
        if isinstance(value, ModuleType):
            self.modules.note(value.__name__)
        elif isinstance(value, CodeType):
            for name in imported_by(value):
                self.modules.note(name)
            return _runner.load_code, (*self.dispatch_table[CodeType](value), value.co_filename)
        elif callable(value) and isinstance(module := getattr(value, "__module__", None), str):
            self.modules.note(module)
        return super().reducer_override(value)


class Packer:
    def __init__(self, store: Store, modules: Modules) -> None:
        self.store, self._modules = store, modules
        self._functions: dict[tuple[int, ...], tuple[Call, list[object]]] = {}
        self._costs: dict[object, Cost] = {}

    def pack(self, values: Iterable[object], is_fixed: bool = False) -> tuple[Packed, int, list[Value]]:
        """One pickle after another, which share their objects. With their size in a batch, and the futures in them."""
        take = functools.partial(self.store.part, inline_bytes=INLINE_BYTES, is_fixed=is_fixed)
        stream, buffers = _Stream(take), []

        def divert(buffer: pickle.PickleBuffer) -> bool:
            is_small = len(buffer.raw()) <= INLINE_BYTES
            if not is_small:
                buffers.append(take(buffer.raw()))
            return is_small

        pickler = _Pickler(stream, divert, self._modules)
        for value in values:
            pickler.dump(value)
            stream.cut()
        parts = [*stream.parts, *buffers]
        size = sum(len(part if isinstance(part, bytes) else part.data or b"") for part in parts)
        return (stream.parts, buffers), size, pickler.inputs

    def function(self, function: Callable[..., Any], is_fixed: bool = False) -> Call:
        """As a call with no arguments yet. Pickling a function takes far longer than all else of a small call."""
        state: list[object] = []
        is_simple = _is_simple(function, state, set()) and not cloudpickle.list_registry_pickle_by_value()
        if is_simple and (known := self._functions.get(tuple(map(id, state)))):
            return known[0]
        if max(len(self._functions), len(self._costs)) >= MAX_REMEMBERED:
            self._functions, self._costs = {}, {}
        inner = getattr(function, "func", function)
        name = getattr(inner, "__code__", None) or str(getattr(inner, "__qualname__", type(inner)))
        packed, size, inputs = self.pack([function], is_fixed)
        # A worker keeps a function under its key, globals and all. Other callables hold data that is each call's own.
        places = [part if isinstance(part, bytes) else part.digest for parts in packed for part in parts]
        is_kept = is_simple or (type(function) is FunctionType and not inputs)
        key = hashlib.sha256(pickle.dumps(places)).digest()[:16] if is_kept else None
        call = Call(self._costs.setdefault(name, Cost()), (key, packed, len(inputs)), size, inputs)
        if is_simple:
            self._functions[tuple(map(id, state))] = (call, state)
        return call

    def call(self, function: Call, arguments: Sequence[object], keywords: dict[str, Any], is_fixed: bool) -> Call:
        size = function.size >> 4
        for value in (*arguments, *keywords.values()) if keywords else arguments:
            if not _is_plain(value):
                break
            size += PLAIN_BYTES if type(value) in NUMBERS else sys.getsizeof(value)
        else:
            return Call(function.cost, (function.request, arguments, keywords, None), size, function.inputs)
        named: dict[Any, object] = {**dict(enumerate(arguments)), **keywords}
        others = {name: value for name, value in named.items() if not _is_plain(value)}
        packed, size, inputs = self.pack(others.values(), is_fixed)
        arguments = [None if name in others else value for name, value in enumerate(arguments)]
        keywords = {**keywords, **dict.fromkeys(keywords.keys() & others)}
        request = (function.request, arguments, keywords, ([*others], packed))
        return Call(function.cost, request, size + (function.size >> 4), [*function.inputs, *inputs])


def _is_plain(value: Any) -> bool:
    """It cannot change, so it can wait to be pickled with its batch."""
    kind = type(value)
    return kind in NUMBERS or ((kind is str or kind is bytes) and len(value) <= SHORT_TEXT)
