"""Computes a Dask graph with an executor.

Storing a value costs more than most tasks do. So each call computes a group of tasks, taken in Dask's order, and keeps
only the values that are needed outside it. Groups are cut as slots come free, by the times and sizes seen so far.
"""

import heapq
import queue
import time
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from dask._task_spec import DataNode, convert_legacy_graph, cull
from dask.core import flatten
from dask.local import nested_get
from dask.order import order
from dask.sizeof import sizeof
from dask.utils import key_split

from meshd._future import Future, Value
from meshd._runner import Several

if TYPE_CHECKING:
    from meshd._executor import Executor

CALL_SECONDS = 0.005
GROUP_SECONDS = 0.1
# To store a value and fetch it again.
SECONDS_A_BYTE = 1e-8
# A group is to compute for this many times as long as its values take to store.
COMPUTE_SHARE = 8
MAX_GROUP = 2048
MAX_HELD_BYTES = 1 << 30


def evaluate(tasks: list[tuple[Hashable, Any]], values: dict[Hashable, Any], kept: list[Hashable]) -> Several:
    """Runs on a node. The first item has the mean seconds and bytes of each kind of task."""
    users = Counter([*kept, *(key for _, task in tasks for key in task.dependencies)])
    measured: dict[str, list[tuple[float, int]]] = {}
    for key, task in tasks:
        began = time.monotonic()
        values[key] = task({needed: values[needed] for needed in task.dependencies})
        measured.setdefault(key_split(key), []).append((time.monotonic() - began, sizeof(values[key])))
        for needed in task.dependencies:
            users[needed] -= 1
            if not users[needed]:
                del values[needed]
    means = {kind: [sum(column) / len(rows) for column in zip(*rows)] for kind, rows in measured.items()}
    return Several([means, *(values[key] for key in kept)])


class _Plan:
    def __init__(self, tasks: dict[Hashable, Any], wanted: set[Hashable]) -> None:
        self.tasks, self.wanted, self.ranks = tasks, wanted, order(tasks)
        self.values = {key: task.value for key, task in tasks.items() if isinstance(task, DataNode)}
        # For each key, the tasks that need it and are in no group yet.
        self.users: dict[Hashable, set[Hashable]] = {key: set() for key in tasks}
        for key, task in tasks.items():
            for needed in task.dependencies:
                self.users[needed].add(key)
        self.missing = {key: len(task.dependencies - self.values.keys()) for key, task in tasks.items()}
        self.ready = [self._entry(key) for key, count in self.missing.items() if not count and key not in self.values]
        heapq.heapify(self.ready)
        self.measured: dict[str, list[float]] = {}
        # A value is kept for as long as its future is.
        self.futures: dict[Hashable, Future[Several]] = {}

    def _entry(self, key: Hashable) -> tuple[int, int, Hashable]:
        return self.ranks[key], id(key), key

    def _measure(self, key: Hashable) -> list[float]:
        return self.measured.get(key_split(key), [GROUP_SECONDS, 0])

    def take_group(self, slots: int) -> list[Hashable]:
        group: list[Hashable] = []
        # The sizes of the group's values that others need, and how many of each task's inputs the group makes.
        held: dict[Hashable, float] = {}
        inside: Counter[Hashable] = Counter()
        # Tasks that can run only within the group. One that is the last to need a value of it costs nobody a turn.
        near: list[tuple[int, int, Hashable]] = []
        seconds, held_bytes, branches = 0.0, 0.0, 0
        while (near or self.ready) and len(group) < MAX_GROUP:
            is_near = near and (not self.ready or near[0] < self.ready[0] or self._ends(near[0][2], held))
            source = near if is_near else self.ready
            key = source[0][2]
            seconds += self._measure(key)[0]
            if group and not self._ends(key, held):
                storing, branches = held_bytes * SECONDS_A_BYTE, branches + 1
                is_fair = branches < (len(self.ready) + len(near) + branches) // (2 * slots)
                most = GROUP_SECONDS + COMPUTE_SHARE * storing if is_fair else CALL_SECONDS + storing
                if seconds > most or held_bytes > MAX_HELD_BYTES:
                    break
            group.append(heapq.heappop(source)[2])
            for needed in self.tasks[key].dependencies:
                self.users[needed].remove(key)
                held_bytes -= held.pop(needed, 0) if not self.users[needed] else 0
            if self.users[key]:
                held[key] = self._measure(key)[1]
                held_bytes += held[key]
            for user in self.users[key]:
                inside[user] += 1
                if inside[user] == self.missing[user]:
                    heapq.heappush(near, self._entry(user))
        return group

    def _ends(self, key: Hashable, held: Mapping[Hashable, float]) -> bool:
        return any(needed in held and len(self.users[needed]) == 1 for needed in self.tasks[key].dependencies)

    def _is_needed(self, key: Hashable) -> bool:
        return bool(self.users[key]) or key in self.wanted

    def start(self, executor: "Executor", group: list[Hashable]) -> tuple[Future[Several], list[Hashable]]:
        needed = {key for member in group for key in self.tasks[member].dependencies}.difference(group)
        inputs = {key: self.values[key] for key in needed}
        for key in needed:
            if not self._is_needed(key):
                del self.values[key]
                self.futures.pop(key, None)
        kept = [key for key in group if self._is_needed(key)]
        return executor._submit(evaluate, ([(key, self.tasks[key]) for key in group], inputs, kept), {}, True), kept

    def finish(self, future: Future[Several], kept: list[Hashable]) -> None:
        self.measured.update(future.result())
        for position, key in enumerate(kept, 1):
            self.values[key], self.futures[key] = future._value(position), future
            for user in self.users[key]:
                self.missing[user] -= 1
                if not self.missing[user]:
                    heapq.heappush(self.ready, self._entry(user))


def compute(executor: "Executor", graph: Any, keys: Any) -> Any:
    wanted = set(flatten(keys)) if isinstance(keys, list) else {keys}
    tasks = convert_legacy_graph(graph if isinstance(graph, Mapping) else graph.__dask_graph__())
    if absent := wanted - tasks.keys():
        raise KeyError(f"{absent.pop()!r} is not a key in the graph")
    plan = _Plan(cull(tasks, wanted), wanted)
    running: dict[Future[Several], list[Hashable]] = {}
    ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
    executor._dispatcher.store.forget_buffers(0)
    try:
        while plan.ready or running:
            while plan.ready and len(running) < executor.slots + (executor.slots + 1) // 2:
                future, kept = plan.start(executor, plan.take_group(executor.slots))
                running[future] = kept
                future.add_done_callback(ended.put)
            future = ended.get()
            plan.finish(future, running.pop(future))
    except BaseException as error:
        for future in running:
            future._drop()
        if isinstance(error, KeyboardInterrupt):
            executor._dispatcher.end_dropped()
        raise
    values = {key: plan.values[key] for key in wanted}
    return nested_get(keys, {key: it.fetch() if isinstance(it, Value) else it for key, it in values.items()})
