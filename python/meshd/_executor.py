"""A `concurrent.futures` executor whose calls run on the mesh."""

import concurrent.futures
import functools
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, ParamSpec, TypeVar

from meshd._dispatcher import Dispatcher
from meshd._future import Call, Future
from meshd._job import Opener
from meshd._mesh import Mesh, Path

P = ParamSpec("P")
T = TypeVar("T")

# How far `map` reads ahead in an iterator.
READ_AHEAD = 16384

_open: "weakref.WeakKeyDictionary[Dispatcher, weakref.ref[Executor]]" = weakref.WeakKeyDictionary()


def _finish_at_exit() -> None:
    """As the standard executors do, unless the program is ending with an exception."""
    for dispatcher, reference in list(_open.items()):
        executor = reference()
        try:
            if not hasattr(sys, "last_value") or hasattr(sys, "ps1"):
                executor.shutdown() if executor else dispatcher.join()
        finally:
            dispatcher.abort("the program has ended")


# Hooks of `atexit` run too late to start a thread.
getattr(threading, "_register_atexit")(_finish_at_exit)
os.register_at_fork(after_in_child=_open.clear)


class Executor(concurrent.futures.Executor):
    """Runs functions on the mesh, at least once each. It is also a scheduler for Dask.

    `initializer` runs once in each worker. `files` are data or modules that the functions find in their folder.
    `python` is the nodes' interpreter. The work ends `lease` seconds after this program is last heard from. The other
    options are flags of `exec`, such as `gpus=1` or `requirements="requirements.txt"`.
    """

    def __init__(
        self,
        mesh: Mesh | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Sequence[object] = (),
        files: Path | Sequence[Path] = (),
        python: str | None = None,
        lease: float = 60,
        batch: int | None = None,
        **options: object,
    ) -> None:
        if "max_workers" in options or not isinstance(mesh, Mesh | None):
            raise TypeError("there is no `max_workers`: each slot of the mesh has a worker")
        files = [files] if isinstance(files, (str, os.PathLike)) else files
        opener = Opener(mesh or Mesh(), python, lease, {**options, "file": files})
        start: Callable[[], object] = functools.partial(initializer or (lambda *_: None), *initargs)
        # A task is cached whole.
        self._dispatcher = Dispatcher(opener, start, 1 if options.get("cache") else batch)
        # With how many calls each is to have waiting, if the executor is shut down before it has read its iterator.
        self._open_maps: dict[_Map, int | None] = {}
        _open[self._dispatcher] = weakref.ref(self)
        weakref.finalize(self, self._dispatcher.shut, False).atexit = False

    @property
    def slots(self) -> int:
        """How many calls the mesh can run at once."""
        return self._dispatcher.slots

    @property
    def job(self) -> str:
        """The id of its job."""
        return self._dispatcher.store.job.id

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._submit(fn, args, kwargs)

    def _submit(
        self, function: Callable[..., T] | Call, args: Sequence[object], kwargs: dict[str, Any], is_fixed: bool = False
    ) -> Future[T]:
        """If the arguments are fixed, an array that an earlier call had is not looked at again."""
        dispatcher = self._dispatcher
        dispatcher.check_open()
        try:
            with dispatcher.packing:
                packed = function if isinstance(function, Call) else dispatcher.packer.function(function, is_fixed)
                call = dispatcher.packer.call(packed, args, kwargs, is_fixed)
        except Exception as error:
            # As under a pool of processes, it is the future that fails.
            return dispatcher.submit_failed(error)
        return dispatcher.submit(call)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Calls are batched by how long they take, so `chunksize` changes nothing."""
        if buffersize is not None and not isinstance(buffersize, int):
            raise TypeError("buffersize must be an integer or None")
        if chunksize < 1 or (buffersize is not None and buffersize < 1):
            raise ValueError("chunksize and buffersize must be at least 1")
        self._dispatcher.check_open()
        deadline = None if timeout is None else time.monotonic() + timeout
        with self._dispatcher.packing:
            function = self._dispatcher.packer.function(fn)
        mapping = _Map(self, function, zip(*iterables), buffersize)
        if buffersize or any(isinstance(iterable, Sized) for iterable in iterables):
            mapping.fill(buffersize)
        elif mapping.fill_while_waiting():
            self._open_maps[mapping] = None
        return mapping.results(deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        try:
            while self._open_maps and not cancel_futures:
                _Map.fill(*self._open_maps.popitem())
            self._dispatcher.shut(cancel_futures)
            if wait:
                self._dispatcher.join()
        except BaseException:
            self._dispatcher.abort("the wait for the executor's calls was interrupted")
            raise

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        """An exception, Ctrl-C included, ends the calls."""
        if kind is None:
            self.shutdown()
        else:
            self._dispatcher.abort("the executor's job was cancelled, as its block ended with an exception")

    def __call__(self, graph: Any, keys: Any, **_options: object) -> Any:
        """Computes a Dask graph."""
        from meshd._dask import compute

        return compute(self, graph, keys)


class _Map:
    """An iterator may be slow or endless, so it is read only while there is no result to give."""

    def __init__(self, executor: Executor, function: Call, arguments: Iterator[Any], buffersize: int | None) -> None:
        self._executor, self._function, self._buffersize = executor, function, buffersize
        self._arguments: Iterator[Any] | None = arguments
        self._futures: deque[Future[Any]] = deque()

    def _submit_next(self) -> bool:
        arguments = next(self._arguments, None) if self._arguments else None
        if arguments is None:
            self._arguments = None
        else:
            self._futures.append(self._executor._submit(self._function, arguments, {}))
        return arguments is not None

    def fill(self, most: int | None) -> None:
        while (most is None or len(self._futures) < most) and self._submit_next():
            pass

    def fill_while_waiting(self) -> bool:
        """Returns whether there may be more."""
        futures = self._futures
        while len(futures) < READ_AHEAD and not (futures and futures[0].done()) and self._submit_next():
            pass
        return self._arguments is not None

    def results(self, deadline: float | None) -> Iterator[Any]:
        futures, open_maps = self._futures, self._executor._open_maps
        if self in open_maps:
            open_maps[self] = READ_AHEAD
        try:
            while True:
                if self._arguments and not (futures and self._executor._dispatcher.is_closed.is_set()):
                    self.fill(self._buffersize) if self._buffersize else self.fill_while_waiting()
                if not futures:
                    return
                futures[0].exception(None if deadline is None else deadline - time.monotonic())
                # No name holds the value while the caller has it.
                yield futures.popleft().result()
        finally:
            open_maps.pop(self, None)
            while futures:
                futures.pop()._drop()
            if sys.exc_info()[0] is KeyboardInterrupt:
                self._executor._dispatcher.end_dropped()
