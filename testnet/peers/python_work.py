"""Times one kind of work: `WORK SIZE SIDE [PID]`, where SIDE is meshd, dask or loky.

It prints the seconds of a warm run, and this process's peak MiB. With a PID, it kills that process halfway through
another run. A wrong answer ends it.
"""

import concurrent.futures
import contextlib
import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

Run = Callable[[], bool]


def same(number: int) -> int:
    return number


def row_sum(table: Any, row: int) -> float:
    return float(table[row].sum())


def serial(pool: Any, count: int) -> Run:
    return lambda: all(submit(pool, same, number).result() == number for number in range(count))


def trivial(pool: Any, count: int) -> Run:
    def run() -> bool:
        futures = [submit(pool, same, number) for number in range(count)]
        if is_ours(pool):
            return sorted(future.result() for future in concurrent.futures.as_completed(futures)) == [*range(count)]
        from distributed import as_completed

        return sorted(value for _, value in as_completed(futures, with_results=True)) == [*range(count)]

    return run


def mapped(pool: Any, count: int) -> Run:
    if is_ours(pool):
        return lambda: list(pool.map(same, range(count))) == [*range(count)]
    return lambda: bool(pool.gather(pool.map(same, range(count), pure=False)) == [*range(count)])


def graph(pool: Any, side: int) -> Run:
    """With a side of 17 blocks, Dask runs about 1,000 tasks after fusing."""
    import dask.array

    table = dask.array.random.default_rng(1).random((250 * side, 250 * side), chunks=250)
    total = ((table + table.T) - table.mean(axis=0)).std()
    expected = total.compute(scheduler="sync")
    return lambda: bool(total.compute(scheduler=pool) == expected)


def array(pool: Any, megabytes: int) -> Run:
    import numpy

    table, random = numpy.empty((200, megabytes * 625)), numpy.random.default_rng(1)

    def run() -> bool:
        # So that no side has it already.
        random.random(out=table)
        shared = table if is_ours(pool) else pool.scatter(table, broadcast=True, hash=False)
        futures = [submit(pool, row_sum, shared, row) for row in range(200)]
        return bool(numpy.allclose([future.result() for future in futures], table.sum(axis=1), rtol=1e-12))

    return run


def search(pool: Any, samples: int) -> Run:
    """300 fits."""
    import joblib
    import numpy
    from sklearn.datasets import make_classification
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    data = make_classification(samples, random_state=1)
    grid = {"C": numpy.logspace(-1, 2, 10), "gamma": numpy.logspace(-3, -1, 6)}

    def scores(backend: str) -> Any:
        with joblib.parallel_config(backend=backend):
            return GridSearchCV(SVC(), grid, n_jobs=-1).fit(*data).cv_results_["mean_test_score"]

    expected = scores("threading")
    return lambda: bool(numpy.array_equal(scores("meshd" if pool else "loky"), expected))


def is_ours(pool: Any) -> bool:
    return isinstance(pool, concurrent.futures.Executor)


def submit(pool: Any, *call: object) -> Any:
    return pool.submit(*call) if is_ours(pool) else pool.submit(*call, pure=False)


@contextlib.contextmanager
def opened(side: str) -> Iterator[Any]:
    if side == "meshd":
        import meshd

        with meshd.Executor() as pool:
            yield pool
    elif side == "dask":
        from distributed import Client, LocalCluster

        cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
        with cluster, Client(cluster) as client:
            yield client
    else:
        yield None


def timed(run: Run) -> float:
    began = time.monotonic()
    if not run():
        sys.exit("an answer is wrong")
    return time.monotonic() - began


def main() -> None:
    name, size, side, *victim = sys.argv[1:]
    work = {it.__name__: it for it in (serial, trivial, mapped, graph, array, search)}[name]
    with opened(side) as pool:
        timed(work(pool, max(int(size) // 10, 2)))
        run = work(pool, int(size))
        seconds = timed(run)
        print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
        if victim:
            killer = threading.Timer(seconds / 2, os.kill, (int(victim[0]), signal.SIGKILL))
            killer.start()
            while killer.is_alive():
                timed(run)


if __name__ == "__main__":
    main()
