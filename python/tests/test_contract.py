"""What `concurrent.futures` promises of any executor."""

import gc
import itertools
import os
import signal
import threading
import time
import weakref
from concurrent import futures

import pytest
from support import PATIENCE_SECONDS, SLOTS, run_script, start_script, wait_until

import meshd


class Thing:
    def method(self):
        return 1


def state(job):
    return meshd.Mesh().job(job).status()["state"]


def test_any_keyword_reaches_the_function(pool):
    future = pool.submit(lambda *words, **named: (words, named), 1, [2], self=3, fn=[4])
    assert future.result() == ((1, [2]), {"self": 3, "fn": [4]})
    pytest.raises(TypeError, pool.submit, fn=abs)


def test_each_future_ends_by_itself(pool, gate):
    slow, quick, failing = pool.submit(gate.hold, "slow"), pool.submit(abs, -1), pool.submit(divmod, 1, 0)
    assert futures.wait([slow, quick], return_when=futures.FIRST_COMPLETED) == ({quick}, {slow})
    assert futures.wait([slow, failing], return_when=futures.FIRST_EXCEPTION) == ({failing}, {slow})
    pytest.raises(futures.TimeoutError, slow.result, 0.01)
    with pytest.raises(futures.TimeoutError):
        list(futures.as_completed([slow, quick], timeout=0.01))
    assert slow.running() and not slow.cancel()
    gate.open()
    assert slow.result() == "slow"


def test_a_slow_call_does_not_hold_up_the_rest_of_its_batch(pool, gate):
    def call(number):
        return gate.hold(number) if number == 2500 else number

    all = [pool.submit(call, number) for number in range(5000)]
    assert not futures.wait(all[:2500] + all[2501:], PATIENCE_SECONDS).not_done
    gate.open()
    assert [future.result() for future in all] == list(range(5000))


def test_a_waiting_call_is_cancelled_and_never_made(pool, gate):
    fillers = gate.fill(pool)
    waiting, told = pool.submit(lambda: gate.hold("cancelled")), []
    waiting.add_done_callback(told.append)
    assert waiting.cancel() and waiting.cancel() and told == [waiting]
    assert futures.wait([waiting], 0).done == {waiting}
    pytest.raises(futures.CancelledError, waiting.result)
    gate.open()
    futures.wait([*fillers, pool.submit(int)])
    assert "cancelled" not in gate.begun()


def test_a_callback_may_submit_fetch_and_fail(pool):
    seen = futures.Future()
    first = pool.submit(bytes, 100_000)
    first.add_done_callback(lambda _: 1 / 0)
    first.add_done_callback(lambda done: seen.set_result(pool.submit(len, done.result())))
    assert seen.result().result() == 100_000


def test_map_gives_what_came_before_an_exception_and_does_not_wait_for_the_rest(pool, gate):
    def call(number):
        # This is longer than a batch may take.
        return (gate.hold(number), time.sleep(0.2)) if number > 1 else 6 // (1 - number)

    results = pool.map(call, range(50))
    assert next(results) == 6
    pytest.raises(ZeroDivisionError, next, results)
    gate.open()
    pool.submit(int).result()
    assert len(gate.begun()) <= 2 * SLOTS


def test_map_takes_uneven_and_endless_iterables(pool):
    assert list(pool.map(pow, range(10), range(7), chunksize=3)) == list(map(pow, range(7), range(7)))
    assert list(pool.map(abs, [])) == []
    assert list(itertools.islice(pool.map(str, itertools.count()), 3)) == ["0", "1", "2"]
    numbers = iter(range(10))
    assert next(pool.map(abs, numbers, buffersize=2)) == 0
    assert next(numbers) <= 3
    pytest.raises(ValueError, pool.map, abs, [1], chunksize=0)


def test_a_map_that_is_partly_read_can_be_finished_after_the_end():
    with meshd.Executor() as pool:
        results = pool.map(abs, (time.sleep(0.01) or number for number in range(40)))
        assert next(results) == 0
    assert list(results) == list(range(1, 40))


def test_a_ctrl_c_that_is_caught_frees_the_slots(gate):
    def interrupt():
        wait_until(lambda: len(gate.begun()) == SLOTS)
        os.kill(os.getpid(), signal.SIGINT)

    with meshd.Executor() as pool:
        kept = pool.submit(bytes, 100_000)
        kept.exception()
        threading.Thread(target=interrupt).start()
        pytest.raises(KeyboardInterrupt, list, pool.map(gate.hold, range(9)))
        assert pool.submit(len, kept).result() == 100_000


def test_a_callback_that_is_interrupted_or_shuts_down_leaves_no_future_pending(gate):
    pool = meshd.Executor()
    parent = pool.submit(abs, pool.submit(gate.hold, 1))
    children = [pool.submit(abs, parent) for _ in range(9)]
    children[3].add_done_callback(lambda _: (pool.shutdown(), signal.raise_signal(signal.SIGINT)))
    pytest.raises(KeyboardInterrupt, parent.cancel)
    wait_until(lambda: all(child.cancelled() for child in children))


def test_map_times_out(pool, gate):
    pytest.raises(futures.TimeoutError, list, pool.map(gate.hold, ["late"], timeout=0.05))


def test_nothing_holds_a_function_or_a_value_that_is_done_with(pool):
    thing = Thing()
    reference, future = weakref.ref(thing), pool.submit(thing.method)
    del thing
    assert reference() is None and future.result() == 1
    for thing in pool.map(lambda _: Thing(), range(10)):
        reference = weakref.ref(thing)
        del thing
        wait_until(lambda: reference() is None)


def test_shutdown_waits_for_every_call_and_takes_no_more(tmp_path):
    pool = meshd.Executor()
    pool.map(os.mkdir, (tmp_path / str(number) for number in range(20)))
    last = pool.submit(time.sleep, 0.1)
    pool.shutdown()
    pool.shutdown()
    assert last.done() and len(os.listdir(tmp_path)) == 20
    pytest.raises(RuntimeError, pool.submit, int)
    pytest.raises(RuntimeError, pool.map, int, [])
    meshd.Mesh().job(pool.job).wait()


def test_shutdown_cancels_the_calls_that_wait_and_lets_the_others_end(gate):
    pool = meshd.Executor()
    running, waiting = gate.fill(pool), [pool.submit(gate.hold, number) for number in range(50)]
    pool.shutdown(wait=False, cancel_futures=True)
    assert all(future.cancelled() for future in waiting)
    gate.open()
    assert [future.result() for future in running] == ["filler 0", "filler 1"]


def test_an_executor_that_is_dropped_finishes_its_calls_and_leaves_no_thread():
    before, pool = set(threading.enumerate()), meshd.Executor()
    job, future = pool.job, pool.submit(abs, -2)
    del pool
    gc.collect()
    assert future.result() == 2
    wait_until(lambda: set(threading.enumerate()) <= before and state(job) == "done")


def test_a_program_that_ends_waits_for_its_calls(tmp_path):
    stdout, stderr = run_script(tmp_path, "import meshd; pool = meshd.Executor(); pool.submit(print, 'last words')")
    assert (stdout, stderr) == ("last words\n", "")


def test_an_initializer_that_fails_breaks_the_executor():
    pool = meshd.Executor(initializer=divmod, initargs=(1, 0))
    with pytest.raises(futures.BrokenExecutor, match="ZeroDivisionError"):
        pool.submit(int).result()
    pytest.raises(futures.BrokenExecutor, pool.submit, int)


def test_an_exception_in_the_block_ends_the_calls(gate):
    with pytest.raises(KeyboardInterrupt), meshd.Executor() as pool:
        running = gate.fill(pool)
        raise KeyboardInterrupt
    pytest.raises(meshd.JobFailed, running[0].result)
    wait_until(lambda: state(pool.job) == "cancelled")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_calls_end_with_their_program(tmp_path, ending):
    script = """
        import meshd, os, sys, time
        pool = meshd.Executor(lease=float(sys.argv[1]))
        pool.submit(lambda: (print(os.getpid()), time.sleep(1000))).result()
    """
    with start_script(tmp_path, script, 1000 if ending == signal.SIGINT else 5) as process:
        worker = int(process.stdout.readline())
        process.send_signal(ending)
        assert process.wait(PATIENCE_SECONDS) == -ending
    wait_until(lambda: not os.path.exists(f"/proc/{worker}"))


def test_a_job_that_someone_cancels_breaks_the_executor(gate):
    pool = meshd.Executor()
    running = gate.fill(pool)
    meshd.Mesh().job(pool.job).cancel()
    with pytest.raises(futures.BrokenExecutor, match=f"{pool.job} was cancelled"):
        running[0].result()
