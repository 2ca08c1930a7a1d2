"""Some calls as one task, and what comes back of them. `workloads/python` has the other end of both formats."""

import base64
import codecs
import contextlib
import io
import json
import linecache
import pickle
import re
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from meshd._future import STORED, Call, CallFailed, Packed
from meshd._job import Json, OpenJob
from meshd._runner import ANSWER, PLAIN, RAISED, loads
from meshd._store import Blob, Store, pieces_of

# Coordinators keep in memory what is not stored in chunks.
INLINE_BYTES = 8 << 10
MAX_PREFETCHED = 16
IMPORT_ERRORS = {"ImportError": ImportError, "ModuleNotFoundError": ModuleNotFoundError}
IMPORT_ADVICE = "No node that was tried has it. Install it there, or give the executor requirements= or conda=."
FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d+), in .+\n(?!    )', re.MULTILINE)


class RemoteTraceback(Exception):
    """The cause of an exception that was raised on a node."""


class Answer(NamedTuple):
    call: Call
    values: Sequence[Packed] | None
    result: object
    error: BaseException | None


class Outcome(NamedTuple):
    answers: list[Answer]
    # The calls that the task will not make.
    returned: list[Call]
    lost: list[Blob]


class Batch:
    def __init__(self, calls: list[Call]) -> None:
        self.calls, self.cost, self.sent_at = calls, calls[-1].cost, time.monotonic()
        # Taken now, since a value may be found lost at any moment.
        self._entries = [(call.request, [_packed(it.call)[it.position] for it in call.inputs]) for call in calls]
        self._pickled: str | int = ""
        self.blobs: list[Blob] = []
        self._answered = 0
        self._printed = {name: (0, codecs.getincrementaldecoder("utf-8")("replace")) for name in ("stdout", "stderr")}

    def pickle(self, setup: object) -> None:
        def reduce(blob: Blob) -> tuple[type, tuple[int]]:
            self.blobs.append(blob)
            return int, (len(self.blobs) - 1,)

        file = io.BytesIO()
        pickler = pickle.Pickler(file, protocol=5)
        pickler.dispatch_table = {Blob: reduce}
        pickler.dump((setup, self._entries))
        self._entries = []
        if file.tell() <= INLINE_BYTES:
            self._pickled = base64.b64encode(file.getvalue()).decode()
        else:
            self._pickled = len(self.blobs)
            self.blobs.append(Blob(file.getvalue()))

    def task(self, store: Store) -> Json:
        """Call once its blobs are sent."""
        inputs = [{"pieces": blob.pieces, "may_be_lost": blob.job is not store.job} for blob in self.blobs]
        own = {it["chunk"]["id"]: it["chunk"] for blob in self.blobs if blob.job is store.job for it in blob.pieces}
        payload: Json = {"calls": {"pickled": self._pickled, "count": len(self.calls), "inputs": inputs}}
        if sum(len(blob.pieces) for blob in self.blobs) > 2 * MAX_PREFETCHED:
            payload = store.job.stored(payload)
        return {"payload": payload, "inputs": list(own.values())[:MAX_PREFETCHED], "records": len(self.calls)}

    def read(self, job: OpenJob, output: Json) -> Outcome:
        """Prints what the calls have printed. A later output of the task includes this one."""
        outcome = json.loads(job.read_output(output))
        for name, (start, decoder) in self._printed.items():
            if text := job.read_stream(outcome[name], start):
                self._printed[name] = (start + len(text), decoder)
                _show(decoder.decode(text), getattr(sys, name))
        chunks = outcome["values"].get("chunks", ())
        job.chunk_bytes += 0 if output["draft"] else sum(chunk["size"] for chunk in chunks)
        answers = list(self._answers(job.read_stream(outcome["answers"]), chunks))
        if outcome["failure"] and self._answered == outcome["answered"] < len(self.calls):
            answers.append(Answer(self.calls[self._answered], None, None, _failure(outcome["failure"])))
            self._answered += 1
        held = max(outcome["answered"] + 1, self._answered) if output["draft"] else self._answered
        self.calls, returned = self.calls[:held], self.calls[held:]
        return Outcome(answers, returned, [self.blobs[position] for position in outcome["lost"]])

    def unanswered(self) -> list[Call]:
        return self.calls[self._answered:]

    def _answers(self, data: bytes, chunks: Sequence[Json]) -> Iterator[Answer]:
        end = 0
        for position, call in enumerate(self.calls):
            if end == len(data):
                break
            size, kind, seconds = ANSWER.unpack_from(data, end)
            body, end = data[end + ANSWER.size:end + 4 + size], end + 4 + size
            if position < self._answered:
                continue
            self._answered += 1
            cost = call.cost
            cost.seconds = seconds if cost.seconds > 8 * seconds + 0.01 else cost.seconds * 0.75 + seconds * 0.25
            try:
                loaded = loads(body)
            except Exception as error:
                yield Answer(call, None, None, error)
                continue
            if kind == PLAIN:
                yield Answer(call, [((body,), ())], loaded, None)
            elif kind == RAISED:
                yield Answer(call, None, None, _exception(*loaded))
            else:
                yield Answer(call, [(_parts(it[0], chunks), _parts(it[1], chunks)) for it in loaded], STORED, None)


def _show(text: str, file: Any) -> None:
    """A file that is closed, or has a narrow encoding, is no reason to give up the calls."""
    with contextlib.suppress(OSError, ValueError):
        encoding = getattr(file, "encoding", None) or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", file=file, flush=True)


def _packed(call: Call) -> Sequence[Packed]:
    assert call.values is not None
    return call.values


def _parts(places: Sequence[Any], chunks: Sequence[Json]) -> list[bytes | Blob]:
    return [place if isinstance(place, bytes) else Blob(None, pieces_of(chunks, *place)) for place in places]


def _cause(trace: str) -> RemoteTraceback:
    def with_source(frame: re.Match[str]) -> str:
        """The node does not have the script."""
        source = linecache.getline(frame[1], int(frame[2])).strip()
        return f"{frame[0]}    {source}\n" if source else frame[0]

    return RemoteTraceback("\n" + FRAME_WITHOUT_SOURCE.sub(with_source, trace).rstrip())


def _failure(cause: str) -> Exception:
    trace, _, last = cause.rpartition("\n")
    name, _, message = last.partition(": ")
    if name not in IMPORT_ERRORS or not trace.startswith("On node"):
        return CallFailed(cause)
    error = IMPORT_ERRORS[name](message)
    error.__cause__ = _cause(f"{trace}\n{IMPORT_ADVICE}")
    return error


def _exception(pickles: Sequence[bytes], trace: str) -> BaseException:
    error: BaseException = RuntimeError(trace.splitlines()[-1])
    for pickled in pickles:
        with contextlib.suppress(Exception):
            form = loads(pickled)
            if isinstance(form, tuple):
                kind, arguments, attributes = form
                form = kind.__new__(kind)
                form.args, form.__dict__ = arguments, attributes
            error = form
            break
    error.__cause__ = _cause(trace)
    return error
