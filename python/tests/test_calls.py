"""How functions, arguments, values and failures travel."""

import functools
import io
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import CancelledError, wait

import numpy
import pytest
from support import SLOTS, run_script, start_script, wait_until

import meshd

LARGE = 3_000_000


class Odd(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def lose(future):
    for blob in future._call.blobs():
        blob.pieces = [{**it, "chunk": {**it["chunk"], "id": os.urandom(32).hex()}} for it in blob.pieces]


def test_map_keeps_its_order_and_its_workers(pool):
    offset = 7
    answers = list(pool.map(lambda left, right: (left * right + offset, os.getpid()), range(3000), range(3000)))
    assert [value for value, _ in answers] == [number * number + offset for number in range(3000)]
    workers = {process for _, process in answers} | {pool.submit(os.getpid).result() for _ in range(20)}
    assert len(workers) <= pool.slots == SLOTS


def test_values_of_any_size_come_back_as_they_went(pool):
    draw = random.Random(1)
    sizes = [edge + step for edge in (1, 256, 4 << 10, 16 << 10, 64 << 10, 1 << 20, 4 << 20) for step in (-1, 0, 1)]
    values = [draw.randbytes(size) for size in sizes]
    assert list(pool.map(lambda value: value, values)) == values
    arrays = [numpy.frombuffer(value, "uint8") for value in values]
    assert [array.tobytes() for array, _ in pool.map(lambda *both: both, arrays, arrays)] == values
    table = numpy.arange(1e6).reshape(1000, 1000)
    for array in table.T, table[::2, 1::3], table.astype("datetime64[s]"):
        assert numpy.array_equal(pool.submit(lambda same: same, array).result(), array)


def test_a_call_gets_its_arguments_and_globals_as_they_were_when_it_was_submitted(pool):
    items, array, scale, submitted = [], numpy.zeros(LARGE // 8), 0, []
    for scale in range(6):
        items.append(scale)
        array[scale * 1000] = 1
        submitted.append(pool.submit(lambda items, array: (len(items), array.sum(), scale), items, array))
    assert [future.result() for future in submitted] == [(number + 1, number + 1, number) for number in range(6)]


def test_a_change_to_a_large_array_that_is_undone_at_once_still_counts(pool):
    array = numpy.zeros(LARGE // 8)
    submitted = [pool.submit(numpy.sum, array) for _ in range(6)]
    for index in range(6):
        array[index] += 1
        submitted.append(pool.submit(numpy.sum, array))
        array[index] -= 1
    assert [future.result() for future in submitted] == [0] * 6 + [1] * 6


def test_no_call_sees_what_an_earlier_one_left_in_its_worker(pool):
    class Settings:
        scale = 0

    def scaled(scale):
        return lambda number, scale=scale: number * scale

    growing, first = functools.partial(lambda items: items.append(0) or len(items), []), scaled(1)
    assert [pool.submit(growing).result() for _ in range(5)] == [1] * 5
    for Settings.scale in [1, 2] * 4:
        second = scaled(Settings.scale)
        assert pool.submit(lambda: Settings.scale).result() == Settings.scale
        assert pool.submit(lambda: (first(1), second(1))).result() == (1, Settings.scale)


def test_an_instance_that_comes_back_leaves_its_class_as_it_is(pool):
    class Model:
        rate = 1

    future = pool.submit(Model)
    Model.rate = 2
    assert type(future.result()) is Model and Model.rate == 2


def test_random_numbers_differ_however_their_function_was_imported(pool):
    draw, normal = random.random, numpy.random.normal
    draws = list(pool.map(functools.partial(lambda _: (draw(), normal())), range(50)))
    assert [len(set(column)) for column in zip(*draws)] == [50, 50]


def test_writes_that_would_be_lost_are_refused_or_named(tmp_path, capsys):
    with meshd.Executor() as pool:
        shared = numpy.memmap(tmp_path / "shared", mode="w+", shape=4)
        pytest.raises(TypeError, pool.submit(len, shared[1:]).result).match("memmap")
        pool.submit(lambda: open("out.csv", "w").close())
    assert "wrote out.csv" in capsys.readouterr().err


def test_a_print_that_this_program_cannot_encode_is_escaped(pool, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    pool.submit(print, "é").result()
    assert sys.stdout.buffer.getvalue() == b"\\xe9\n"


def test_a_large_argument_is_sent_once_and_no_call_sees_anothers_writes(pool, traffic):
    def spoil(array):
        array += 1
        return array.sum()

    array = numpy.random.default_rng(1).integers(9, size=LARGE // 8)
    submitted = [pool.submit(spoil, array) for _ in range(40)] + [pool.submit(spoil, array.copy())]
    assert {future.result() for future in submitted} == {array.sum() + len(array)}
    assert LARGE <= sum(traffic["sent"]) < 1.2 * LARGE


def test_a_future_as_an_argument_does_not_pass_through_this_program(pool, traffic):
    parts = [pool.submit(os.urandom, LARGE) for _ in range(3)]
    small = pool.submit(abs, -2)
    total = pool.submit(lambda named, times: sum(map(len, named["parts"])) * times, {"parts": parts}, times=small)
    assert total.result() == 6 * LARGE
    assert sum(traffic["sent"] + traffic["fetched"]) < LARGE / 10


def test_a_failure_or_a_cancel_reaches_the_calls_after_it(pool, gate):
    after_failure = pool.submit(abs, pool.submit(abs, pool.submit(divmod, 1, 0)))
    pytest.raises(ZeroDivisionError, after_failure.result)
    second = pool.submit(len, pool.submit(gate.hold, "first"))
    third = pool.submit(abs, second)
    assert second.cancel()
    pytest.raises(CancelledError, third.result)


def test_a_lost_value_is_made_again_from_what_made_it(pool):
    first = pool.submit(os.urandom, 50_000)
    second = pool.submit(lambda data: data * 2, first)
    wait([second])
    lose(first)
    lose(second)
    assert pool.submit(len, second).result() == 100_000
    lose(second)
    assert second.result() == first.result() * 2


def test_a_value_can_be_fetched_after_the_executors_end():
    with meshd.Executor() as pool:
        future = pool.submit(bytes, LARGE)
    assert list(meshd.Mesh().job(pool.job).wait().keys()) == ["values"]
    assert future.result() == bytes(LARGE)


def test_a_worn_job_gives_way_to_a_new_one_and_keeps_only_what_is_still_wanted(monkeypatch):
    with meshd.Executor() as pool:
        first, kept = pool.job, pool.submit(os.urandom, 100_000)
        kept = pool.submit(lambda data: data[:100_000], pool.submit(lambda _: os.urandom(LARGE), kept))
        kept.exception()
        monkeypatch.setattr(meshd._job, "WORN_TASKS", 8)
        assert list(pool.map(lambda number, data: number + len(data), range(5000), [kept] * 5000))[-1] == 104_999
        assert pool.job != first and kept._call.losses == 0
    assert 100_000 <= len(meshd.Mesh().job(first).wait().read("values")) < 200_000


def test_exceptions_come_back_and_a_crash_costs_one_call():
    def odd():
        raise Odd(1, 2)

    with meshd.Executor(retries=0) as pool:
        raising, strange, leaving = pool.submit(lambda: 1 / 0), pool.submit(odd), pool.submit(sys.exit, 3)
        unpicklable, locked = pool.submit(lambda: threading.Lock()), pool.submit(lambda: {}[threading.Lock()])
        many = [pool.submit(lambda number: os._exit(9) if number == 700 else number, it) for it in range(1000)]
    trace = str(raising.exception().__cause__)
    assert any(node["id"] in trace for node in meshd.Mesh().nodes()) and "lambda: 1 / 0" in trace
    pytest.raises(ZeroDivisionError, raising.result)
    pytest.raises(Odd, strange.result).match("^1 and 2$")
    pytest.raises(KeyError, locked.result).match("lock")
    pytest.raises(SystemExit, leaving.result)
    pytest.raises(TypeError, unpicklable.result)
    pytest.raises(meshd.CallFailed, many.pop(700).result).match("status 9")
    assert [future.result() for future in many] == [*range(700), *range(701, 1000)]


def test_a_call_that_cannot_be_pickled_fails_alone(pool):
    pytest.raises(TypeError, pool.submit(id, threading.Lock()).result).match("pickle")
    assert pool.submit(abs, -1).result() == 1


def test_a_time_limit_is_each_calls_own():
    with meshd.Executor(timeout="1s", retries=0) as pool:
        slow, others = pool.submit(time.sleep, 1000), pool.map(abs, range(10))
    pytest.raises(meshd.CallFailed, slow.result).match("time")
    assert list(others) == list(range(10))


def test_what_a_call_prints_comes_while_it_runs(pool, gate, capsys):
    future, said = pool.submit(lambda: (print("é"), os.system("echo child >&2"), gate.hold(0), print(end="end"))), []
    wait_until(lambda: said.append(capsys.readouterr()) or any(it.err for it in said))
    gate.open()
    future.result()
    said.append(capsys.readouterr())
    assert ["".join(texts) for texts in zip(*said)] == ["é\nend", "child\n"]


def test_the_modules_beside_a_script_travel_and_so_does_a_reloaded_one(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/__init__.py").write_text("")
    (tmp_path / "lab/word.txt").write_text("data")
    (tmp_path / "lab/reader.py").write_text("WORD = open(__file__.replace('reader.py', 'word.txt')).read()")
    (tmp_path / "late.py").write_text("WORD = 'late'")
    (tmp_path / "helper.py").write_text("from lab import reader\ndef word(): return reader.WORD")
    script = """
        import helper, importlib, meshd, os

        def late():
            import late
            return late.WORD, late.__file__.startswith(here)

        here = os.getcwd()
        with meshd.Executor() as pool:
            print(pool.submit(helper.word).result(), *pool.submit(late).result())
            open("helper.py", "w").write("def word(): return 'edited'")
            importlib.reload(helper)
            print(*set(pool.map(lambda _: helper.word(), range(20))))
    """
    assert run_script(tmp_path, script) == ("data late False\nedited\n", "")


def test_files_travel_and_the_initializer_sets_the_scripts_globals(tmp_path):
    (tmp_path / "word.txt").write_text("ab")
    script = """
        import functools, meshd

        model, notes = None, {}

        def load(times):
            global model
            model, notes["times"] = open("word.txt").read() * times, times

        @functools.cache
        def use(depth):
            return use(depth - 1) if depth else (model, notes)

        with meshd.Executor(files=["word.txt"], initializer=load, initargs=[2]) as pool:
            print(pool.submit(lambda: model).result(), *pool.submit(lambda inner: inner(3), use).result())
    """
    assert run_script(tmp_path, script)[0] == "abab abab {'times': 2}\n"


def test_a_node_that_lacks_a_module_is_barred_and_named(caplog):
    lacking = meshd.Mesh().nodes()[0]["id"]

    def call(number):
        __import__("no_such_module" if os.environ["MESH_NODE"] == lacking else "math")
        time.sleep(0.05)
        return number

    with meshd.Executor(retries=0) as pool:
        assert list(pool.map(call, range(60))) == list(range(60))
    assert lacking in caplog.text and "barred" in caplog.text and "no_such_module" in caplog.text
    with meshd.Executor() as pool:
        pytest.raises(ModuleNotFoundError, pool.submit(__import__, "no_such").result).match("no_such")


def test_another_version_of_python_is_never_used(tmp_path):
    other = tmp_path / "python"
    other.write_text(f'#!/bin/sh\nexec {sys.executable} -c "import sys; sys.version_info = (3, 7)\n$2" "$3" "$4"\n')
    other.chmod(0o755)
    with pytest.raises(meshd.ExecutorBroken, match=r"has no Python 3\.\d+; .*it is 3\.7"):
        meshd.Executor(python=str(other)).submit(int).result()


def test_a_program_that_slept_past_its_lease_goes_on_in_a_new_job(tmp_path):
    script = """
        import meshd, os, signal
        with meshd.Executor(lease=5) as pool:
            future = pool.submit(bytes, 100_000)
            future.exception()
            print(pool.job)
            os.kill(os.getpid(), signal.SIGSTOP)
            print(pool.submit(len, future).result())
    """
    with start_script(tmp_path, script) as process:
        job = meshd.Mesh().job(process.stdout.readline().strip())
        try:
            wait_until(lambda: job.status()["state"] not in ("waiting", "running"))
        finally:
            process.send_signal(signal.SIGCONT)
        stdout, stderr = process.communicate()
    assert stdout == "100000\n" and "a new job takes its calls" in stderr
