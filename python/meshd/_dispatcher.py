"""An executor's threads: one appends batches to the job, one reads their outputs, and one watches the job."""

import contextlib
import hashlib
import logging
import pickle
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from typing import Any

from meshd._api import NotFound, Refused
from meshd._batch import Batch, Outcome
from meshd._ctl import MeshError
from meshd._future import STORED, Call, Cost, ExecutorBroken, Future, Packed
from meshd._graph import Graph
from meshd._job import Json, Opener, OpenJob
from meshd._modules import Modules
from meshd._packer import Packer
from meshd._store import Store

LOG = logging.getLogger("meshd")
# These keep a request under the API's limit.
BATCHES_AT_ONCE = 48
INLINE_SETUP_BYTES = 256
WATCH_SECONDS = 1.0
WAIT_SECONDS = 5.0
NODES_SECONDS = 60.0


class Dispatcher:
    def __init__(self, opener: Opener, initializer: Callable[[], object], max_batch_calls: int | None) -> None:
        self._opener, self._initializer = opener, initializer
        self._lock = threading.RLock()
        # Held while `packer` is used, so that its job does not end meanwhile.
        self.packing = threading.RLock()
        self._has_work, self._has_settled = threading.Condition(self._lock), threading.Condition(self._lock)
        self._graph, self._modules = Graph(max_batch_calls), Modules()
        self._needs: object = ({}, {})
        self._setup: object = None
        self._sent: dict[int, Batch] = {}
        self._stored: weakref.WeakSet[Future[Any]] = weakref.WeakSet()
        self._settling: list[threading.Thread] = []
        self._notes: set[str] = set()
        self._is_shut = False
        self._broken: ExecutorBroken | None = None
        # The job that has ended under it, and what it said.
        self._ended: tuple[OpenJob, str] | None = None
        self._unwanted: OpenJob | None = None
        self.is_closed = threading.Event()
        self._open()
        self._threads = [self._start(work) for work in (self._read, self._send, self._watch)]

    @property
    def slots(self) -> int:
        return self._graph.slots

    def submit(self, call: Call) -> Future[Any]:
        if any(value.dispatcher is not self for value in call.inputs):
            raise TypeError("an argument is a future of another executor: pass its result")
        future: Future[Any] = Future(self, call)
        call.future = future
        with self._lock:
            self.check_open()
            self._graph.add(call)
            if len(self._sent) < self._graph.most_sent():
                self._has_work.notify()
        if call.inputs:
            self._settle()
        return future

    def submit_failed(self, error: Exception) -> Future[Any]:
        call = Call(Cost(), (), 0, ())
        future: Future[Any] = Future(self, call)
        call.error = error
        future.set_exception(error)
        return future

    def is_open(self) -> bool:
        return not (self._broken or self._is_shut)

    def check_open(self) -> None:
        if self._broken:
            raise ExecutorBroken(*self._broken.args)
        if self._is_shut:
            raise RuntimeError("cannot schedule new futures after shutdown")

    def fail(self, calls: Iterable[Call], error: BaseException) -> None:
        with self._lock:
            self._graph.fail(calls, error)
        self._settle()

    def shut(self, cancels: bool) -> None:
        with self._lock:
            self._is_shut = True
            futures = [call.future for call in self._graph.unfinished if call.future] if cancels else []
            self._has_work.notify()
        for future in reversed(futures):
            future._drop()

    def join(self, seconds: float | None = None) -> None:
        """A callback cannot wait for the end, as that waits for it."""
        if threading.current_thread() not in (*self._threads, *self._settling):
            self.is_closed.wait(seconds)

    def abort(self, cause: str) -> None:
        """Ends the calls that are running too."""
        self.shut(cancels=True)
        with self._lock:
            if self._broken or self.is_closed.is_set():
                return
            is_busy = bool(self._graph.unfinished)
            self._broken = ExecutorBroken(cause) if is_busy else None
        if self._broken:
            self.fail(list(self._graph.unfinished), self._broken)
        # The sender tells the mesh. If no node answers, the lease ends the job.
        self.join(WATCH_SECONDS)

    def end_dropped(self) -> None:
        """Frees the slots, if nobody wants the calls that are running. Those end only with their job."""
        with self._lock:
            calls = list(self._graph.unfinished)
            if calls and all(call.future and call.future._is_dropped for call in calls):
                self._graph.fail(calls, CancelledError())
                self._unwanted = self.store.job
        self._settle()

    def make_again(self, call: Call, lost: Sequence[Packed]) -> None:
        with self._lock:
            if self.is_closed.is_set() or self._broken or (self._is_shut and not self._graph.unfinished):
                raise MeshError("the value is no longer in the mesh, and its executor is shut down: call it again")
            self._graph.make_again(call, lost)
            self._has_work.notify()

    def await_values(self, call: Call) -> Sequence[Packed]:
        while True:
            with self._lock:
                if call.error is not None:
                    raise call.error
                if call.values is not None:
                    return call.values
                if threading.current_thread() is not self._threads[0]:
                    self._has_settled.wait()
                    continue
            # A callback is asking, on the thread that the answer must come through.
            self._read_once()

    def _open(self, has_initializer: bool = False) -> None:
        store = Store(self._opener.open())
        try:
            packer = Packer(store, self._modules)
            if not has_initializer:
                self._packed_initializer = packer.pack([self._initializer])[0]
            self._take_status(store.job.status())
        except BaseException:
            store.job.cancel()
            raise
        with self.packing, self._lock:
            self.store, self.packer, self._setup = store, packer, None
            for batch in self._sent.values():
                self._graph.give_back(batch.unanswered())
            self._sent = {}
            self._has_settled.notify_all()

    def _start(self, work: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except BaseException as error:
                self._break(f"{error}; job {self.store.job.id} ends when its lease lapses", error)

        thread = threading.Thread(target=run, name=f"meshd{work.__name__}", daemon=True)
        thread.start()
        return thread

    def _break(self, cause: str, error: BaseException | None = None) -> None:
        with self._lock:
            self._broken = self._broken or ExecutorBroken(cause)
            self._broken.__cause__ = None if isinstance(error, MeshError) else error
            self._graph.fail(list(self._graph.unfinished), self._broken)
        try:
            self._settle()
        finally:
            self._close()

    def _close(self) -> None:
        with self._lock:
            self.is_closed.set()
            self._has_work.notify()
            self._has_settled.notify_all()

    def _settle(self) -> None:
        """If it is interrupted, the sender settles the rest."""
        settlements, thread = self._graph.settlements, threading.current_thread()
        with self._lock:
            self._settling.append(thread)
        try:
            while settlements:
                with self._lock:
                    if not settlements:
                        break
                    future, result, error = settlements.popleft()
                    if result is STORED:
                        self._stored.add(future)
                future._settle(result, error)
        finally:
            with self._lock:
                self._settling.remove(thread)
                self._has_settled.notify_all()
                if self._is_shut or settlements or self._unwanted:
                    self._has_work.notify()

    def _is_over(self) -> bool:
        return self._is_shut and not (self._graph.unfinished or self._graph.settlements or self._settling)

    def _has_duty(self) -> bool:
        is_due = self._is_over() or self._broken or self._ended or self._unwanted
        is_unsettled = self._graph.settlements and not self._settling
        return bool(is_due or is_unsettled) or self._can_send() or (not self._sent and self.store.job.is_worn())

    def _can_send(self) -> bool:
        """A worn job is left to run dry, unless that would keep slots idle behind a long call."""
        sent = self._sent.values()
        return self._graph.can_send(sent) and not (self.store.job.is_worn() and self._graph.are_young(sent))

    def _send(self) -> None:
        while not self.is_closed.is_set():
            with self._lock:
                self._has_work.wait_for(self._has_duty)
                ended, self._ended, job, is_over = self._ended, None, self.store.job, self._is_over()
                is_unwanted, self._unwanted = self._unwanted is job, None
            try:
                if self._broken or (is_over and is_unwanted):
                    with contextlib.suppress(Refused):
                        job.cancel()
                    self._close()
                elif is_over:
                    with contextlib.suppress(Refused):
                        self._take_status(job.status())
                        self._seal(job, is_last=True)
                    self._close()
                elif is_unwanted:
                    job.cancel()
                    self._open()
                elif ended and ended[0] is job:
                    self._outlive(*ended)
                elif not self._sent and job.is_worn():
                    worn = self.store
                    self._open(has_initializer=True)
                    worn.forget_all()
                    self._seal(job, is_last=False)
                else:
                    self._send_batches(job)
            except Refused as refusal:
                self._ended = (job, str(refusal))

    def _send_batches(self, job: OpenJob) -> None:
        batches: list[Batch] = []
        with self._lock:
            while len(batches) < BATCHES_AT_ONCE and self._can_send():
                if calls := self._graph.take():
                    batches.append(Batch(calls))
                    self._sent[job.task_count + len(batches) - 1] = batches[-1]
        if (needs := self._modules.changes()) or not self._setup:
            self._needs = needs or self._needs
            pickled = pickle.dumps(self._needs)
            key = hashlib.sha256(pickled).digest()[:16]
            self._setup = (key, self.store.part(pickled, INLINE_SETUP_BYTES), self._packed_initializer)
        for batch in batches:
            batch.pickle(self._setup)
        if batches:
            self.store.send(blob for batch in batches for blob in batch.blobs)
            job.append([batch.task(self.store) for batch in batches])
        if self._graph.settlements:
            self._settle()

    def _seal(self, job: OpenJob, is_last: bool) -> None:
        """Keeps what may still be asked for. A value that is only an ancestor of that can be made again."""
        with self._lock:
            calls = [future._call for future in self._stored if future._result is STORED or not is_last]
            calls += (value.call for call in self._graph.unfinished for value in call.inputs)
        pieces = (piece for call in calls for blob in call.blobs() for piece in blob.pieces)
        chunks = {piece["chunk"]["id"]: piece["chunk"] for piece in pieces}
        job.seal((chunks if is_last else chunks | dict(job.live_chunks)).values())

    def _outlive(self, job: OpenJob, cause: str) -> None:
        has_lapsed, status = job.has_lapsed(), job.status(wait_ms=6000)
        if has_lapsed and status["state"] != "cancelled":
            LOG.warning("this program was silent for so long that job %s ended, and a new job takes its calls", job.id)
            return self._open()
        self._take_status(status)
        ending = "was cancelled" if status["state"] == "cancelled" else f"failed: {status['error'] or cause}"
        self._break(f"job {job.id} {ending}")

    def _report_end(self, job: OpenJob, cause: str) -> None:
        with self._lock:
            self._ended = (job, cause)
            self._has_work.notify()
            self._has_settled.wait_for(lambda: self.store.job is not job or self.is_closed.is_set())

    def _read(self) -> None:
        while not self.is_closed.is_set():
            self._read_once()

    def _read_once(self) -> None:
        with self._lock:
            job, sent = self.store.job, self._sent
        outputs = job.next_outputs()
        if outputs is None:
            return self._report_end(job, "it has ended")
        for output in outputs:
            if not (batch := sent.get(output["task"])):
                continue
            try:
                outcome = batch.read(job, output)
            except NotFound:
                outcome = Outcome([], [] if output["draft"] else batch.unanswered(), [])
            with self._lock:
                if not output["draft"]:
                    del sent[output["task"]]
                if sent is not self._sent:
                    # The new job has been given these.
                    outcome = outcome._replace(returned=[])
                self._graph.apply(outcome)
                if self._can_send() or job.is_worn():
                    self._has_work.notify()
        if outputs:
            self._settle()

    def _watch(self) -> None:
        moved_at = found_at = time.monotonic()
        while not self.is_closed.wait(WATCH_SECONDS):
            store, now = self.store, time.monotonic()
            store.forget_buffers()
            try:
                store.job.renew()
                status = store.job.status()
            except Refused as refusal:
                self._report_end(store.job, str(refusal))
                continue
            self._take_status(status)
            if not (self._sent and status["state"] == "waiting" and status["waiting_for"]):
                moved_at = now
            elif now - moved_at > WAIT_SECONDS:
                LOG.warning("job %s is waiting: %s", store.job.id, status["waiting_for"])
                moved_at = now + NODES_SECONDS
            if now - found_at > NODES_SECONDS:
                found_at = now
                store.job.api.look_again()

    def _take_status(self, status: Json) -> None:
        with self._lock:
            notes = [note for note in status["log"] if "is barred" in note and note not in self._notes]
            self._notes.update(notes)
            self._graph.slots, self._graph.may_grow = max(status["slots"], 1), status["may_grow"]
            self._has_work.notify()
        for note in notes:
            LOG.warning("%s", note)
