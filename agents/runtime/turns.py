"""An agent works in turns. A turn lets the role act, commits the store, and only then sends.

So nothing is ever sent that a crash could make the agent forget, and one write serves a whole batch.
"""

import asyncio
import math
import threading
from collections.abc import Callable

from hushmatch.agents.errors import StorageError
from hushmatch.agents.runtime.agent_log import AgentLog
from hushmatch.agents.runtime.life import Life
from hushmatch.agents.runtime.post import Sender
from hushmatch.agents.runtime.store import Store
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Urgency

RETRY_S = 0.25


class Turns:
    """`now` is when the latest turn began, on the loop's clock. `act` is the role's part of a turn."""

    def __init__(
        self, act: Callable[[float], None], life: Life, store: Store, out: Output, sender: Sender, log: AgentLog
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.now = self.loop.time()
        self.tick_due = False
        self.storage_problem: StorageError | None = None
        self._act, self._life, self._store, self._out, self._sender, self._log = act, life, store, out, sender, log
        self._after: list[Callable[[], None]] = []
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._scheduled = False
        self._thread = threading.get_ident()

    def soon(self) -> None:
        """Have a turn soon. Code that adds to the output between turns calls this."""
        if not self._scheduled:
            self._scheduled = True
            self.loop.call_soon(self.run)

    def check_caller(self) -> None:
        """For a plain method that uses the store: the agent must be running, and the call on its own thread."""
        self._life.check()
        if threading.get_ident() != self._thread:
            raise RuntimeError("call this from the agent's event loop, not from another thread")

    def once_stored(self, callback: Callable[[], None]) -> None:
        self._after.append(callback)

    async def stored(self) -> None:
        """Commit now, and wait for as long as the store cannot be written."""
        self._life.check()
        if self._store.urgency is Urgency.SYNCED:
            self.flush()
        while self.storage_problem:
            await asyncio.sleep(RETRY_S)
            self._life.check()

    def commit_or_fail(self) -> None:
        """Commit and send now, for a step that can neither wait nor be undone. A restart resumes from before it."""
        try:
            self._store.commit()
        except StorageError as error:
            self._life.fail(error)
        self._life.check()
        self._sender.send_all(self.loop.time())
        self.soon()

    def run(self) -> None:
        self._scheduled = False
        if self._life.running:
            self.now = self.loop.time()
            try:
                self._act(self.now)
                self.flush()
            except Exception as error:
                self._life.fail(error)

    def flush(self) -> None:
        """Carry out the output: commit, then send, then set the timer."""
        while self._life.running and self._commit():
            self._sender.send_all(self.loop.time())
            if not self._after:
                break
            callbacks, self._after = self._after, []
            for callback in callbacks:
                callback()
        self.write_log()
        if self._life.running and self._out.tick_at < self._timer_at:
            self.cancel_timer()
            self._timer_at = self._out.tick_at
            self._timer = self.loop.call_at(self._timer_at, self._on_timer)
        self._out.tick_at = math.inf

    def write_log(self) -> None:
        if lines := self._out.log_lines:
            self._out.log_lines = []
            for line in lines:
                self._log.write(line, self.now)

    def cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _commit(self) -> bool:
        if self._store.urgency:
            try:
                self._store.commit()
            except StorageError as error:
                self.storage_problem = error
                self._out.warn("store", "sends nothing until it can write again: %s", error)
                self._out.wake_at(self.loop.time() + RETRY_S)
                return False
        if self.storage_problem:
            self.storage_problem = None
            self._out.wake_at(self.now)
        return True

    def _on_timer(self) -> None:
        self._timer_at, self.tick_due = math.inf, True
        self.soon()
