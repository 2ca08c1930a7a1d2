"""Runs against the node that MESH_DIR names, with meshctl on PATH. The mesh's own tests start one."""

import os
import sys
import tempfile
import threading
import time
import unittest
from concurrent.futures import as_completed
from pathlib import Path

import cloudpickle
import meshd

cloudpickle.register_pickle_by_value(sys.modules[__name__])


class Odd(Exception):
    def __init__(self, first: int, second: int) -> None:
        super().__init__(f"{first} and {second}")


class Jobs(unittest.TestCase):
    def setUp(self) -> None:
        self.mesh, self.folder = meshd.Mesh(), Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_a_pack_is_read_back_whatever_its_keys(self) -> None:
        files = {"-a [1],": b"one\ntwo", "b\n]": b"", "c.txt": bytes(range(256))}
        for key, content in files.items():
            (self.folder / key).write_bytes(content)
        pack = self.mesh.put(self.folder, name="odd keys")
        self.assertEqual(dict(self.mesh.pack("odd keys").records()), files)
        self.assertEqual(list(pack.lines("-a [1],")), ["one", "two"])
        with self.assertRaisesRegex(meshd.MeshError, "no record"):
            list(pack.lines("absent"))

    def test_a_result_has_its_lines_and_its_errors(self) -> None:
        script = "test {} != 2 && echo $WORD {}"
        result = self.mesh.submit("exec", range="1..3", env={"WORD": "a b"}, retries=0, command=script).wait()
        self.assertEqual(list(result.lines("stdout")), ["a b 1", "a b 3"])
        self.assertEqual([error["key"] for error in result.errors()], ["2"])

    def test_refusals_time_limits_and_cancelling_are_told_apart(self) -> None:
        with self.assertRaisesRegex(meshd.MeshError, "not provided:\\s+--grammar"):
            self.mesh.submit("parse", "sentences.txt")
        with self.assertRaisesRegex(meshd.MeshError, "--no-such"):
            self.mesh.submit("faces", self.folder, no_such=1)
        job = self.mesh.submit("exec", range="1..1", label="nowhere=1", command=["true"])
        self.assertRaises(TimeoutError, job.wait, 0.1)
        job.cancel()
        self.assertRaises(meshd.JobFailed, job.wait)


class Calls(unittest.TestCase):
    def test_map_keeps_its_order_and_its_workers(self) -> None:
        offset = 7
        with meshd.Executor() as pool:
            answers = list(pool.map(lambda left, right: (left * right + offset, os.getpid()), range(3000), range(3000)))
        self.assertEqual([value for value, _ in answers], [number * number + offset for number in range(3000)])
        self.assertLessEqual(len({process for _, process in answers}), 4)

    def test_exceptions_come_back_and_a_crash_costs_one_call(self) -> None:
        def odd() -> None:
            raise Odd(1, 2)

        with meshd.Executor(retries=0) as pool:
            raising, crashing, strange = pool.submit(divmod, 1, 0), pool.submit(os._exit, 9), pool.submit(odd)
            unpicklable, printing = pool.submit(lambda: threading.Lock()), pool.submit(print, "words", end="")
            self.assertEqual(len(list(as_completed([raising, crashing, strange, unpicklable, printing]))), 5)
        error = raising.exception()
        self.assertIsInstance(error, ZeroDivisionError)
        self.assertIn("Traceback", str(error and error.__cause__))
        self.assertRaises(meshd.CallFailed, crashing.result)
        self.assertRaisesRegex(RuntimeError, "Odd: 1 and 2", strange.result)
        self.assertRaises(TypeError, unpicklable.result)
        self.assertIsNone(printing.result())

    def test_a_module_travels_and_the_initializer_runs(self) -> None:
        module = Path(self.enterContext(tempfile.TemporaryDirectory()), "shipped.py")
        module.write_text("import os\nWORD = os.environ['WORD'] * 2\n")
        pool = meshd.Executor(files=[module], initializer=lambda word: os.environ.update(WORD=word), initargs=["ab"])
        with pool:
            self.assertEqual(pool.submit(lambda: __import__("shipped").WORD).result(), "abab")

    def test_a_node_that_lacks_a_module_is_barred_and_named(self) -> None:
        lacking = meshd.Mesh().nodes()[0]["id"]

        def call(number: int) -> int:
            __import__("no_such_module" if os.environ["MESH_NODE"] == lacking else "math")
            time.sleep(0.05)
            return number

        with self.assertLogs("meshd") as log, meshd.Executor(retries=0) as pool:
            self.assertEqual(list(pool.map(call, range(60))), list(range(60)))
        self.assertRegex(log.output[0], f"{lacking}.*barred.*no_such_module")
        with meshd.Executor() as pool:
            self.assertRaisesRegex(ModuleNotFoundError, "no_such", pool.submit(__import__, "no_such").result)

    def test_an_exception_in_the_block_cancels_its_jobs(self) -> None:
        with self.assertRaises(KeyboardInterrupt), meshd.Executor() as pool:
            future = pool.submit(time.sleep, 1000)
            while not future.running():
                time.sleep(0.01)
            raise KeyboardInterrupt
        self.assertRaises(meshd.JobFailed, future.result)
