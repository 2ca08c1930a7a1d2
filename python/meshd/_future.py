"""Futures, and the calls behind them."""

import concurrent.futures
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, _base
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from meshd._api import NotFound
from meshd._ctl import MeshError
from meshd._mesh import JobFailed
from meshd._runner import loads
from meshd._store import Blob, Part

if TYPE_CHECKING:
    from meshd._dispatcher import Dispatcher

T = TypeVar("T")

# The parts of a pickle, and its buffers.
Packed = tuple[Sequence[Part], Sequence[Part]]
# As a future's result, it says that the value is still on the nodes.
STORED = object()


class CallFailed(MeshError):
    """The call gave neither a value nor an exception: it crashed its worker, say, or passed a limit."""


class ExecutorBroken(JobFailed, BrokenExecutor):
    """The executor's job has failed or was cancelled, or no node answers. It takes no more calls."""


class Cost:
    """About how long the calls of one function take."""

    __slots__ = ("seconds",)

    def __init__(self) -> None:
        self.seconds = float("inf")


class Call:
    """It outlives its future while another call may need its value, so that a lost one can be made again."""

    __slots__ = ("future", "cost", "request", "size", "inputs", "missing", "dependents", "values", "error", "losses")

    def __init__(self, cost: Cost, request: tuple[Any, ...], size: int, inputs: "Sequence[Value]") -> None:
        self.future: Future[Any] | None = None
        self.cost, self.request, self.size, self.inputs = cost, request, size, inputs
        # How many of its inputs it waits for, and the calls that wait for it.
        self.missing = 0
        self.dependents: list[Call] | None = None
        self.values: Sequence[Packed] | None = None
        self.error: BaseException | None = None
        self.losses = 0

    def blobs(self) -> Iterator[Blob]:
        return (part for packed in self.values or () for parts in packed for part in parts if isinstance(part, Blob))


class Value(NamedTuple):
    """One of the values that a call returns. As an argument, it is replaced by that."""

    dispatcher: "Dispatcher"
    call: Call
    position: int

    def fetch(self) -> Any:
        while True:
            values = self.dispatcher.await_values(self.call)
            try:
                stream, buffers = ([self.dispatcher.store.read(it) for it in parts] for parts in values[self.position])
            except NotFound:
                self.dispatcher.make_again(self.call, values)
            else:
                return loads(stream[0], buffers)


class Future(concurrent.futures.Future[T]):
    """It can be an argument of another call. A large value stays on the nodes until `result` asks for it."""

    # These are the base class's.
    _condition: threading.Condition
    _result: Any
    _state: str
    _is_dropped = False

    def __init__(self, dispatcher: "Dispatcher", call: Call) -> None:
        super().__init__()
        self._dispatcher, self._call = dispatcher, call

    def cancel(self) -> bool:
        is_cancelled = super().cancel()
        if is_cancelled:
            self._dispatcher.fail([self._call], CancelledError())
        return is_cancelled

    def _drop(self) -> None:
        """Cancels it now, or else if its batch does not reach it."""
        self._is_dropped = True
        self.cancel()

    def result(self, timeout: float | None = None) -> T:
        try:
            result = super().result(timeout)
            if result is STORED:
                fetched = self._value().fetch()
                with self._condition:
                    self._result = fetched if self._result is STORED else self._result
                    result = self._result
            return result
        finally:
            # An exception's traceback must not hold the future that holds it.
            del self

    def _value(self, position: int = 0) -> Value:
        return Value(self._dispatcher, self._call, position)

    def _move(self, is_running: bool) -> bool:
        """The base class has no way back to pending, which a call takes if its batch did not reach it."""
        with self._condition:
            if self._state not in (_base.PENDING, _base.RUNNING):
                return False
            self._state = _base.RUNNING if is_running else _base.PENDING
            return True

    def _settle(self, result: Any, error: BaseException | None) -> None:
        if isinstance(error, CancelledError):
            super().cancel()
        if self._state != _base.RUNNING and not self.set_running_or_notify_cancel():
            return
        if error is None:
            self.set_result(result)
        else:
            self.set_exception(error)
