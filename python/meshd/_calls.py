"""A batch of calls as one `exec --worker` job. Each call is a record, so one that crashes costs no other."""

import logging
import pickle
import struct
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import cloudpickle

from meshd import _meshd_runner as runner
from meshd._ctl import MeshError
from meshd._mesh import Job, Mesh, Result

# Runs the first of its arguments that the node has.
LAUNCH = (
    'for python; do command -v "$python" >/dev/null && exec "$python" _meshd_runner.py; done; '
    'echo "this node has no $*" >&2; exit 127'
)
IMPORT_ERRORS = {"ImportError": ImportError, "ModuleNotFoundError": ModuleNotFoundError}
TYPES = [b"org.apache.hadoop.io.Text", b"org.apache.hadoop.io.BytesWritable"]
# Version 6, with no compression or metadata, and a sync marker that is never repeated.
SEQUENCE_FILE = b"SEQ\x06" + b"".join(bytes([len(name)]) + name for name in TYPES) + bytes(6) + b"meshd's calls..."


class CallFailed(MeshError):
    """The call gave neither a value nor an exception: it crashed its worker, say, or passed a limit."""


class RemoteTraceback(Exception):
    """The cause of an exception that was raised on a node."""


@dataclass(slots=True)
class Call:
    future: "Future[Any]"
    name: str
    function: bytes
    arguments: bytes


@dataclass(frozen=True)
class Setup:
    mesh: Mesh
    pythons: Sequence[str]
    initializer: bytes
    files: Sequence[object]
    options: Mapping[str, object]


def _write_records(file: IO[bytes], values: Iterator[bytes]) -> None:
    file.write(SEQUENCE_FILE)
    for number, value in enumerate(values):
        file.write(struct.pack(">iiB8si", 13 + len(value), 9, 8, b"%08d" % number, len(value)))
        file.write(value)


def submit(setup: Setup, calls: Sequence[Call]) -> Job:
    functions = {function: index for index, function in enumerate(dict.fromkeys(call.function for call in calls))}
    with tempfile.TemporaryDirectory(prefix="meshd-") as name:
        records, shared = Path(name, "calls.seq"), Path(name, runner.SHARED_FILE)
        shared.write_bytes(pickle.dumps((sys.version_info[:2], setup.initializer, list(functions)), protocol=4))
        with records.open("wb") as file:
            _write_records(file, (runner.CALL.pack(functions[call.function]) + call.arguments for call in calls))
        files = [runner.__file__, Path(cloudpickle.__file__).parent, shared, *setup.files]
        options: dict[str, Any] = {"timeout": "365d", "title": f"Python: {calls[0].name}", **setup.options}
        options.update(worker=True, keep_going=True, file=files)
        return setup.mesh.submit("exec", records, command=["sh", "-c", LAUNCH, "sh", *setup.pythons], **options)


def settle(calls: Sequence[Call], result: Result) -> None:
    for line in result.status["log"]:
        if "is barred" in line:
            logging.getLogger("meshd").warning("%s", line)
    with result.open("stdout") as answers:
        while header := answers.read(runner.ANSWER.size):
            number, has_raised, size = runner.ANSWER.unpack(header)
            future, answer = calls[number].future, answers.read(size)
            try:
                if has_raised:
                    future.set_exception(_exception(*pickle.loads(answer)))
                else:
                    future.set_result(pickle.loads(answer))
            except Exception as error:
                future.set_exception(error)
    for failure in result.errors():
        calls[int(failure["key"])].future.set_exception(_failure(failure["error"]))


def _failure(cause: str) -> Exception:
    trace, _, last = cause.rpartition("\n")
    name, _, message = last.partition(": ")
    if name not in IMPORT_ERRORS:
        return CallFailed(cause)
    error = IMPORT_ERRORS[name](message)
    error.__cause__ = RemoteTraceback("\n" + trace)
    return error


def _exception(pickled: bytes, trace: str) -> BaseException:
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:
        error = RuntimeError(trace.strip().splitlines()[-1])
    error.__cause__ = RemoteTraceback("\n" + trace)
    return error
