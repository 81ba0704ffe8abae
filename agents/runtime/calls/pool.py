"""Worker processes for one module. Each computes one call at a time, and runs any number that wait.

Calls queue here, and go to a worker that is idle or that has asked for more. So none waits behind a long computation
while a core is free. Agents in one process share a module's pool, as they would share the module.
"""

import asyncio
import math
import time
from collections import deque
from functools import partial
from typing import Any, ClassVar

lazy import psutil

from hushmatch.agents.errors import ConfigError
from hushmatch.agents.runtime.calls.call import CANCELLED, Call, Conversions, Failed, Routine
from hushmatch.agents.runtime.calls.reaper import Reaper
from hushmatch.agents.runtime.calls.worker import Order, WorkerProcess
from hushmatch.agents.runtime.calls.workers import CORES, Workers, settle
from hushmatch.agents.runtime.payloads import NOTHING, Payload

QUICK_S, BATCH_CALLS, BATCH_BYTES = 0.002, 64, 2**20  # An idle worker gets several calls of a quick function at once.
WARM_WORKERS, GROW_AFTER_S = 4, 0.03
GROW_AGAIN_S = 10.0  # This follows a worker that could not start, or a want of memory.
STOP_S = 0.5  # A worker whose call outlasts its cancellation by this long gets no more, and is killed once it can be.
MOST_RETIRED, SERVE_ON_S = 4, 30.0
EXIT_S = 2.0


class Pool:
    """`size` is the most workers, or None for one on each core. If a module's functions differ, the least holds."""

    _shared: ClassVar[dict[object, Pool]] = {}

    def __init__(self, source: str | bytes, size: int | None) -> None:
        self._source, self._size = source, size
        self._loop, self._reaper = asyncio.get_running_loop(), Reaper()
        self._users: set[Workers] = set()
        self._workers: list[WorkerProcess] = []
        self._queue: deque[Order] = deque()
        self._alone: deque[Order] = deque()
        self._quick: set[str] = set()
        self._stuck_since, self._grow_at = math.inf, -math.inf
        self._due = self._looking = self._closed = False

    @classmethod
    def of(cls, source: str | bytes, size: int | None, user: Workers) -> Pool:
        key = user.loop, source
        pool = cls._shared.get(key) or cls._shared.setdefault(key, cls(source, size))
        pool._size = min(size, pool._size or size) if size else pool._size
        if user not in pool._users:
            pool._users.add(user)
            user.at_close.callback(pool._leave, user, key)
        return pool

    def submit(self, order: Order) -> None:
        order.call.wake = partial(self._withdraw, order)
        self._queue_for(order).append(order)
        if any(worker.orders for worker in self._workers):
            self._soon()
        else:  # A lone call need not wait to be batched.
            self._hand_out()

    def warm_up(self, count: int) -> None:
        self._grow(min(count, self._size or CORES))

    def _queue_for(self, order: Order) -> deque[Order]:
        return self._alone if order.call.alone else self._queue

    def _withdraw(self, order: Order) -> None:
        if order.call.cancelled and not self._closed:
            self._queue_for(order).remove(order)
            self._loop.call_soon(order.call.end, CANCELLED)

    def _requeue(self, order: Order) -> None:
        if order.call.cancelled:
            return order.call.end(CANCELLED)
        order.call.wake = partial(self._withdraw, order)
        self._queue_for(order).appendleft(order)
        self._soon()

    def _soon(self) -> None:
        if not self._due:
            self._due = True
            self._loop.call_soon(self._hand_out)

    def _hand_out(self) -> None:
        self._due, queue = False, self._queue
        if self._closed:
            return
        takers = sorted((worker for worker in self._workers if worker.is_open), key=lambda worker: len(worker.orders))
        for worker in takers:
            if not worker.orders:
                if self._alone:
                    self._give(worker, self._alone.popleft())
                    continue
                is_quick = queue and queue[0].name in self._quick
                worker.room = min(BATCH_CALLS, math.ceil(len(queue) / len(takers))) if is_quick else 1
            size = 0
            while queue and worker.room > 0 and size < BATCH_BYTES:
                size += len(queue[0].call.argument.data)
                self._give(worker, queue.popleft())
        for worker in takers:
            worker.channel.flush()
        if not (queue or self._alone):
            self._stuck_since = math.inf
        elif not self._looking:
            self._looking, self._stuck_since = True, min(self._stuck_since, self._loop.time())
            self._loop.call_later(GROW_AFTER_S if takers else 0, self._look)

    def _give(self, worker: WorkerProcess, order: Order) -> None:
        order.call.wake = partial(self._changed, worker, worker.give(order), order.call)

    def _changed(self, worker: WorkerProcess, place: int, call: Call) -> None:
        if call.cancelled:
            worker.channel.send(["cancel", place])
            self._loop.call_later(STOP_S, self._insist, worker, place, call)
        else:
            worker.channel.send(["allow", place, call.most_parts, call.most_bytes])

    def _insist(self, worker: WorkerProcess, place: int, call: Call) -> None:
        """A worker with a call that will not stop is replaced. If that would pass a limit, it serves on for a while."""
        if self._closed or not (order := worker.orders.get(place)) or order.call is not call:
            return
        retired = sum(other.retired for other in self._workers)
        if call in worker.hung or (not self._size and retired < MOST_RETIRED and _copies_that_fit(worker.pid)):
            worker.retired = True
        else:
            self._loop.call_later(SERVE_ON_S, self._insist, worker, place, call)
        worker.hung.add(call)
        self._end_if_done(worker)
        self._grow(1)

    def _end_if_done(self, worker: WorkerProcess) -> None:
        """Its other calls are left to finish first."""
        if (worker.retired or worker.hung) and all(order.call.cancelled for order in worker.orders.values()):
            worker.kill()

    def _look(self) -> None:
        """Calls that have been queued for a while get more workers: up to twice as many, and one to spare if some
        must run alone."""
        self._looking, serving = False, [worker for worker in self._workers if not worker.retired]
        if self._closed or not (self._queue or self._alone):
            return
        is_stuck = self._loop.time() - self._stuck_since >= GROW_AFTER_S - 1e-3
        if not serving or (is_stuck and all(worker.ready for worker in serving)):
            most = self._size or CORES + bool(self._alone)
            self._grow(min(most, max(1, len(serving) + min(len(serving), len(self._queue) + len(self._alone)))))
        self._looking = True
        self._loop.call_later(GROW_AFTER_S, self._look)

    def _grow(self, count: int) -> None:
        serving = [worker for worker in self._workers if not worker.retired]
        most = self._size or CORES + 1 + MOST_RETIRED
        if (count := min(count, len(serving) + most - len(self._workers))) <= len(serving):
            return
        if serving:
            if self._loop.time() < self._grow_at:
                return
            if (count := min(count, len(serving) + _copies_that_fit(serving[0].pid))) <= len(serving):
                self._grow_at = self._loop.time() + GROW_AGAIN_S
        try:
            for _ in range(count - len(serving)):
                self._workers.append(WorkerProcess(self._source, self._reaper, self._on_message, self._on_end))
        except OSError as error:
            self._could_not_start(Failed.saying(f"no worker process could be started: {error.strerror}"))

    def _on_message(self, worker: WorkerProcess, fields: list[Any], body: bytes) -> None:
        match fields:
            case ["result", place, packed, took_s]:
                order = worker.take_back(place)
                (self._quick.add if took_s < QUICK_S * (1 + len(worker.orders)) else self._quick.discard)(order.name)
                worker.room += order.name not in self._quick
                order.call.end(Payload(body, packed))
            case ["failed", place, failure]:
                worker.room += 1
                worker.take_back(place).call.end(Failed(*failure))
            case ["part", place, packed]:
                on_part = worker.orders[place].call.on_part
                return on_part(Payload(body, packed)) if on_part else None
            case ["room", room, received]:
                worker.room = room - (worker.sent - received)
            case ["returned", place]:
                worker.room, order = 0, worker.take_back(place)
                self._quick.discard(order.name)
                self._requeue(order)
            case ["ready"]:
                worker.ready = True
            case ["unloadable", failure]:
                worker.kill()
                self._could_not_start(Failed(*failure))
        self._end_if_done(worker)
        if self._queue or self._alone:
            self._soon()

    def _on_end(self, worker: WorkerProcess) -> None:
        """One that dies with no call is replaced only when a call needs it, in case the next dies too."""
        self._workers.remove(worker)
        death, fates = worker.post_mortem()
        if not (worker.ready or worker.killed):
            self._could_not_start(death._replace(summary=f"{death.summary} while it loaded the code"))
        elif not (worker.killed or any(fates.values())):
            self._report(death)
        for place, fate in reversed(fates.items()):
            if fate:
                worker.orders[place].call.end(fate)
            else:
                self._requeue(worker.orders[place])
        worker.orders.clear()
        if worker.ready and (worker.killed or any(fates.values())) and not self._closed:
            self._grow(1 + sum(not other.retired for other in self._workers) * (not worker.killed))

    def _could_not_start(self, failure: Failed) -> None:
        self._grow_at = self._loop.time() + GROW_AGAIN_S
        if not (self._queue or self._alone) or not all(worker.retired for worker in self._workers):
            return self._report(failure._replace(summary=f"it could not start ({failure.summary}); see `workers`"))
        for queue in (self._queue, self._alone):
            while queue:
                queue.popleft().call.end(failure)

    def _report(self, failure: Failed) -> None:
        for user in self._users:
            user.on_trouble(f"a worker{f' for {self._source}' if isinstance(self._source, str) else ''}", failure)

    def _leave(self, user: Workers, key: object) -> None:
        self._users.remove(user)
        if not self._users:
            self._closed, until = True, time.monotonic() + EXIT_S
            del self._shared[key]
            for worker in self._workers:
                worker.dismiss()
            for worker in self._workers:
                worker.wait_or_kill(max(0.0, until - time.monotonic()))
            self._reaper.close()


def _copies_that_fit(pid: int) -> int:
    """A model may be large, so new workers take no more than half of the memory that is free."""

    try:
        return int(psutil.virtual_memory().available / 2 / max(1, psutil.Process(pid).memory_info().rss))
    except psutil.Error:
        return 0


class Isolated(Routine):
    """A function in worker processes. `where` names it in errors."""

    def __init__(self, source: str | bytes, name: str, conversions: Conversions, size: int | None, where: str) -> None:
        self._source, self._name, self._conversions = source, name, conversions
        self._size, self._where = size, where

    async def open(self, workers: Workers) -> None:
        pool, checked = Pool.of(self._source, self._size, workers), asyncio.Future[Payload | Failed]()
        pool.submit(Order(Call(NOTHING, partial(settle, checked)), self._name, None))
        if isinstance(outcome := await checked, Failed):
            raise ConfigError(f"{self._where}: cannot load {self._name}: {outcome.summary}")

    def warm_up(self, workers: Workers) -> None:
        Pool.of(self._source, self._size, workers).warm_up(WARM_WORKERS)

    def start(self, call: Call, workers: Workers) -> None:
        if not workers.closed:
            Pool.of(self._source, self._size, workers).submit(Order(call, self._name, self._conversions))
