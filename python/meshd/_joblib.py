"""joblib's backend "meshd"."""

import threading
from collections.abc import Callable
from typing import Any

from joblib._parallel_backends import AutoBatchingMixin, ParallelBackendBase

from meshd._executor import Executor
from meshd._future import Future

_lock = threading.Lock()
# The last executor stays open with its options, so that the next `Parallel` finds its workers warm.
_idle: list[tuple[dict[str, Any], Executor]] = []


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """It takes an `executor`, or the options for one."""

    supports_retrieve_callback = True
    default_n_jobs = -1

    def __init__(
        self,
        nesting_level: int | None = None,
        inner_max_num_threads: int | None = None,
        executor: Executor | None = None,
        **options: Any,
    ) -> None:
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self._options, self._given = options, executor
        self._futures: set[Any] = set()

    def _executor(self) -> Executor:
        if self._given:
            return self._given
        with _lock:
            if not _idle or _idle[0][0] != self._options or not _idle[0][1]._dispatcher.is_open():
                _idle[:] = [(self._options, Executor(**self._options))]
            return _idle[0][1]

    def configure(self, n_jobs: int = 1, parallel: object = None, **options: Any) -> int:
        """The other options are for pools on one machine."""
        self._options = self._options | {name: options[name] for name in ("initializer", "initargs") if name in options}
        self.parallel = parallel
        return self.effective_n_jobs(n_jobs)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        # With one, joblib would make the calls here.
        return n_jobs if n_jobs and n_jobs > 0 else max(self._executor().slots + 1 + (n_jobs or -1), 2)

    def start_call(self) -> None:
        # Within one call an array is taken to stay as it is, as under loky.
        self._executor()._dispatcher.store.forget_buffers(0)

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], object]) -> Future[Any]:
        future = self._executor()._submit(func, (), {}, is_fixed=True)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        futures = list(self._futures)
        for future in futures:
            future._drop()
        if futures:
            futures[0]._dispatcher.end_dropped()

    def terminate(self) -> None:
        self.reset_batch_stats()
