"""A `concurrent.futures` executor. Calls that are made together become one job."""

import concurrent.futures
import contextlib
import functools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, ParamSpec, TypeVar

import cloudpickle

from meshd import _calls
from meshd._calls import Call, CallFailed, Setup
from meshd._ctl import MeshError
from meshd._mesh import Job, Mesh, Path

P = ParamSpec("P")
T = TypeVar("T")

# A job is made once no call has come for this long, or after the longer time.
QUIET_SECONDS = 0.02
GATHER_SECONDS = 2.0
MAX_CALLS_IN_JOB = 50_000
MAX_JOB_BYTES = 256 << 20
# A SequenceFile's lengths have 31 bits.
MAX_ARGUMENT_BYTES = 1 << 30
MAX_JOBS = 32


def _name(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


class _Pickled:
    """Spares `map` from pickling its function for each call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.__name__ = _name(function)
        self.pickled: bytes = cloudpickle.dumps(function)

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def _pickle(function: object) -> bytes:
    return function.pickled if isinstance(function, _Pickled) else bytes(cloudpickle.dumps(function))


class Executor(concurrent.futures.Executor):
    """Runs functions on the mesh, at least once each.

    `initializer` runs once in each worker. `files` are modules, packages or data that the functions find in their
    folder. `python` is the nodes' interpreter. The other options are flags of `exec`, such as `gpus=1`.
    """

    def __init__(
        self,
        mesh: Mesh | None = None,
        *,
        initializer: Callable[..., object] = tuple,
        initargs: Sequence[object] = (),
        files: Path | Sequence[Path] = (),
        python: str | None = None,
        **options: object,
    ) -> None:
        if "max_workers" in options:
            raise TypeError("there is no `max_workers`: each slot of the mesh has a worker")
        files = [files] if isinstance(files, (str, os.PathLike)) else files
        pythons = [python] if python else [sys.executable, "python%d.%d" % sys.version_info[:2], "python3"]
        start = cloudpickle.dumps(functools.partial(initializer, *initargs))
        self._setup = Setup(mesh or Mesh(), pythons, start, files, options)
        self._lock = threading.Condition()
        self._waiting: deque[Call] = deque()
        self._jobs: set[Job] = set()
        self._threads = 0
        self._is_gathering = self._is_shut = self._is_abandoned = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> "Future[T]":
        call = Call(Future(), _name(fn), _pickle(fn), cloudpickle.dumps((args, kwargs)))
        if len(call.arguments) > MAX_ARGUMENT_BYTES:
            raise ValueError("a call's arguments are over 1 GiB: pass the data as a file, through `files`")
        with self._lock:
            if self._is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._waiting.append(call)
            self._start_thread()
        return call.future

    def map(self, fn: Callable[..., T], *iterables: Iterable[Any], **options: Any) -> Iterator[T]:
        return super().map(_Pickled(fn), *iterables, **options)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut = True
            unstarted = list(self._waiting) if cancel_futures else []
        for call in unstarted:
            call.future.cancel()
        with self._lock:
            self._lock.wait_for(lambda: not wait or self._threads == 0)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        """An exception, Ctrl-C included, cancels the jobs."""
        try:
            if kind is None:
                self.shutdown()
        finally:
            with self._lock:
                self._is_abandoned, jobs = True, list(self._jobs)
            self.shutdown(wait=False, cancel_futures=True)
            for job in jobs:
                _cancel(job)

    def _start_thread(self) -> None:
        if self._waiting and not self._is_gathering and self._threads < MAX_JOBS:
            self._is_gathering, self._threads = True, self._threads + 1
            threading.Thread(target=self._run_job, name="meshd job").start()

    def _gather(self) -> list[Call]:
        began, count = time.monotonic(), 0
        while count < len(self._waiting) < MAX_CALLS_IN_JOB and time.monotonic() - began < GATHER_SECONDS:
            count = len(self._waiting)
            time.sleep(QUIET_SECONDS)
        calls: list[Call] = []
        with self._lock:
            size = 0
            functions: set[bytes] = set()
            while self._waiting and len(calls) < MAX_CALLS_IN_JOB and size < MAX_JOB_BYTES:
                calls.append(self._waiting.popleft())
                if calls[-1].function not in functions:
                    functions.add(calls[-1].function)
                    size += len(calls[-1].function)
                size += len(calls[-1].arguments)
            self._is_gathering = False
            self._start_thread()
        return [call for call in calls if call.future.set_running_or_notify_cancel()]

    def _run_job(self) -> None:
        calls, job = self._gather(), None
        failure: Exception = CallFailed("the job's result has no answer for this call")
        try:
            if calls:
                job = _calls.submit(self._setup, calls)
                with self._lock:
                    self._jobs.add(job)
                if self._is_abandoned:
                    _cancel(job)
                _calls.settle(calls, job.wait())
        except Exception as error:
            failure = error
            if job and type(error) is MeshError:
                failure = MeshError(f"{error}; job {job.id} goes on, and `meshctl cancel` ends it")
        for call in calls:
            if not call.future.done():
                call.future.set_exception(failure)
        with self._lock:
            self._jobs -= {job}
            self._threads -= 1
            self._start_thread()
            self._lock.notify_all()


def _cancel(job: Job) -> None:
    # It may have ended meanwhile.
    with contextlib.suppress(MeshError):
        job.cancel()
