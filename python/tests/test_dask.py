"""The executor as Dask's scheduler."""

import operator
import os
import random

import dask
import dask.array
import dask.bag
import numpy
import pytest
from dask.utils_test import GetFunctionTestMixin
from support import SLOTS, wait_until


class TestDasksOwn(GetFunctionTestMixin):
    @pytest.fixture(autouse=True)
    def use(self, pool):
        self.get = pool


def test_collections_give_what_one_thread_does(pool):
    table = dask.array.random.default_rng(1).random((600, 600), chunks=100)
    words = dask.bag.from_sequence("a b c a b a".split() * 50, npartitions=7).frequencies(sort=True)
    work = [(table @ table.T - table.mean(axis=0)).std(axis=1), table.rechunk((600, 30)).cumsum(axis=1), words]
    ours, theirs = dask.compute(*work, scheduler=pool), dask.compute(*work, scheduler="sync")
    # BLAS rounds by its count of threads.
    assert numpy.allclose(ours[0], theirs[0], rtol=1e-12, atol=0)
    assert numpy.array_equal(ours[1], theirs[1]) and ours[2] == theirs[2]
    with dask.config.set(scheduler=pool):
        assert numpy.array_equal(table.persist()[:5].compute(), table[:5].compute(scheduler="sync"))


def test_a_shuffle_needs_no_shared_disk(pool):
    groups = dask.bag.from_sequence(range(40), npartitions=4).groupby(lambda number: number % 3)
    assert {key: len(items) for key, items in groups.compute(scheduler=pool)} == {0: 14, 1: 13, 2: 13}


@pytest.mark.parametrize("seed", range(10))
def test_any_graph_gives_what_one_thread_does(pool, seed):
    def mix(*numbers):
        return hash(numbers)

    draw, graph = random.Random(seed), {"k0": 1}
    for number in range(1, 300):
        graph[f"k{number}"] = (mix, number, *draw.choices(list(graph)[-draw.randint(1, 100):], k=draw.randrange(4)))
    keys = draw.sample(list(graph), 20)
    assert pool(graph, keys) == dask.get(graph, keys)


def test_values_between_tasks_stay_on_the_nodes(pool, traffic):
    parts = [dask.delayed(os.urandom)(2_000_000) for _ in range(6)]
    assert dask.delayed(len)(dask.delayed(b"".join)(parts)).compute(scheduler=pool) == 12_000_000
    assert sum(traffic["sent"] + traffic["fetched"]) < 200_000


def test_it_uses_every_slot_whatever_the_cores_here(pool, gate):
    def meet(name):
        (gate.folder / f"{name}.began").touch()
        wait_until(lambda: len(gate.begun()) == SLOTS)
        return os.environ["MESH_NODE"]

    with dask.config.set(num_workers=1):
        assert len(set(dask.compute(*map(dask.delayed(meet), range(SLOTS)), scheduler=pool))) == SLOTS


def test_a_tasks_exception_is_raised_and_the_executor_goes_on(pool):
    pytest.raises(ZeroDivisionError, dask.delayed(abs)(dask.delayed(operator.truediv)(1, 0)).compute, scheduler=pool)
    assert dask.delayed(abs)(-1).compute(scheduler=pool) == 1
