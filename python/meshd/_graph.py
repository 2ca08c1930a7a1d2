"""Which calls are ready, which wait for others' values, and how the ready ones are cut into batches.

It does no I/O, and its owner holds a lock. Futures are settled outside that lock, as their callbacks may do anything.
"""

import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import CancelledError
from typing import Any

from meshd._batch import Answer, Batch, Outcome
from meshd._future import STORED, Call, CallFailed, Future, Packed
from meshd._store import Blob

# A task costs about a millisecond, which this makes a small part.
BATCH_SECONDS = 0.02
MAX_BATCH_CALLS = 1024
MAX_BATCH_BYTES = 8 << 20
# Each slot is to have this many batches to come, so that all end together.
BATCHES_A_SLOT = 4
# A call that is sent cannot be cancelled. So only shorter ones than this go before a slot is free for them.
SHORT_SECONDS = 1.0
MAX_LOSSES = 5

Settlement = tuple[Future[Any], object, BaseException | None]


class Graph:
    def __init__(self, max_batch_calls: int | None) -> None:
        self._max_batch_calls = min(max_batch_calls or MAX_BATCH_CALLS, MAX_BATCH_CALLS)
        self.slots, self.may_grow = 1, False
        self._ready: deque[Call] = deque()
        self.unfinished: dict[Call, None] = {}
        self.settlements: deque[Settlement] = deque()

    def add(self, call: Call, is_urgent: bool = False) -> None:
        self.unfinished[call] = None
        if call.inputs:
            needed = dict.fromkeys(value.call for value in call.inputs if value.call.values is None)
            if error := next((other.error for other in needed if other.error is not None), None):
                return self.fail([call], error)
            call.missing = len(needed)
            for other in needed:
                other.dependents = other.dependents or []
                other.dependents.append(call)
        if not call.missing:
            (self._ready.appendleft if is_urgent else self._ready.append)(call)

    def most_sent(self) -> int:
        """A mesh that can grow has to see calls wait."""
        return 4 * self.slots + 16 if self.may_grow else 2 * self.slots

    def can_send(self, sent: Collection[Batch]) -> bool:
        if not self._ready or len(sent) >= self.most_sent():
            return False
        if len(sent) < self.slots or self.may_grow:
            return True
        if self._ready[0].cost.seconds >= SHORT_SECONDS:
            return False
        lately = time.monotonic() - SHORT_SECONDS
        return any(batch.sent_at > lately and batch.cost.seconds < SHORT_SECONDS for batch in sent)

    def are_young(self, sent: Collection[Batch]) -> bool:
        lately = time.monotonic() - SHORT_SECONDS
        return all(batch.sent_at > lately for batch in sent)

    def take(self) -> list[Call]:
        """The next batch, which may be empty."""
        calls: list[Call] = []
        ready, seconds, size = self._ready, 0.0, 0
        for _ in range(min(len(ready) // (BATCHES_A_SLOT * self.slots) + 1, self._max_batch_calls, len(ready))):
            if not ready or (calls and (seconds + ready[0].cost.seconds > BATCH_SECONDS or size > MAX_BATCH_BYTES)):
                break
            call = ready.popleft()
            if call.error is not None:
                continue
            if call.inputs and any(value.call.values is None for value in call.inputs):
                self.add(call)
            elif call.future is None or call.future._move(is_running=True):
                calls.append(call)
                seconds, size = seconds + call.cost.seconds, size + call.size
        return calls

    def apply(self, outcome: Outcome) -> None:
        for answer in outcome.answers:
            self._finish(answer)
        lost = set(outcome.lost)
        for value in (value for call in outcome.returned for value in call.inputs if lost):
            if not lost.isdisjoint(value.call.blobs()):
                self.make_again(value.call, value.call.values)
        self.give_back(outcome.returned)
        # No call can make these again.
        if arguments := {blob for blob in lost if blob.job}:
            users = [call for call in outcome.returned if not arguments.isdisjoint(_blobs_in(call.request))]
            self.fail(users, CallFailed("an argument is lost: submit it again"))

    def give_back(self, calls: Sequence[Call]) -> None:
        for call in reversed(calls):
            if call in self.unfinished:
                if call.future:
                    call.future._move(is_running=False)
                if call.future and call.future._is_dropped:
                    self.fail([call], CancelledError())
                else:
                    self.add(call, is_urgent=True)

    def make_again(self, call: Call, lost: Sequence[Packed] | None) -> None:
        if lost is None or call.values is not lost:
            return
        call.values, call.losses = None, call.losses + 1
        self.add(call, is_urgent=True)
        if call.losses > MAX_LOSSES:
            self.fail([call], CallFailed(f"its value was lost {call.losses} times: `meshctl doctor` checks the disks"))

    def fail(self, calls: Iterable[Call], error: BaseException) -> None:
        for call in calls:
            self._finish(Answer(call, None, None, error))

    def _finish(self, answer: Answer) -> None:
        """A failure is that of every call after it too."""
        ended = [answer]
        while ended:
            call, values, result, error = ended.pop()
            if self.unfinished.pop(call, True):
                continue
            call.values, call.error = values, error
            if result is not STORED:
                # Its value cannot be lost.
                call.request, call.inputs = (), ()
            if call.future:
                self.settlements.append((call.future, result, error))
            dependents, call.future, call.dependents = call.dependents, None, None
            for dependent in reversed(dependents or ()):
                dependent.missing -= 1
                if error is not None:
                    ended.append(Answer(dependent, None, None, error))
                elif not dependent.missing:
                    self._ready.appendleft(dependent)


def _blobs_in(value: object) -> list[Blob]:
    if isinstance(value, (tuple, list)):
        return [blob for item in value for blob in _blobs_in(item)]
    return [value] if isinstance(value, Blob) else []
