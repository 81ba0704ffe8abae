"""One worker process, as its pool sees it."""

import contextlib
import json
import mmap
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from hushmatch.agents.runtime.calls.call import CANCELLED, Again, Call, Conversions, Failed
from hushmatch.agents.runtime.calls.reaper import Reaper
from hushmatch.agents.runtime.channel import Channel

PLACES = 8192
MOST_ALONE = 16  # If more calls may have caused a crash, trying each by itself would make them all late.
START = "import json, sys; sys.path[:] = json.loads(sys.argv.pop()); from {} import main; main()"
MAIN = f"{__package__}.worker_main"


class Order(NamedTuple):
    """A call of the function `name`. With no `conversions`, it only checks that there is one."""

    call: Call
    name: str
    conversions: Conversions | None


class WorkerProcess:
    """`source` is a module's name, or functions that have been pickled. It leads a process group of its own."""

    def __init__(
        self,
        source: str | bytes,
        reaper: Reaper,
        on_message: Callable[[WorkerProcess, list[Any], bytes], None],
        on_end: Callable[[WorkerProcess], None],
    ) -> None:
        self.orders: dict[int, Order] = {}
        self.ready = self.retired = self.killed = self.alone = False
        self.room = self.sent = 0
        self.hung: set[Call] = set()
        self._reaper, self._next_place = reaper, 0
        with contextlib.ExitStack() as passed, contextlib.ExitStack() as kept:
            ours, theirs = socket.socketpair()
            kept.enter_context(ours)
            marks, self._last_words = passed.enter_context(tempfile.TemporaryFile()), tempfile.TemporaryFile()  # noqa: SIM115
            kept.enter_context(self._last_words)
            marks.write(bytes(8 * PLACES))
            marks.flush()
            self._marks = memoryview(mmap.mmap(marks.fileno(), 0)).cast("Q")
            descriptors = [passed.enter_context(theirs).fileno(), marks.fileno(), self._last_words.fileno()]
            if isinstance(source, bytes):
                (pickled := passed.enter_context(tempfile.TemporaryFile())).write(source)
                pickled.flush()
                descriptors.append(pickled.fileno())
            arguments = [*map(str, descriptors), *([source] if isinstance(source, str) else [])]
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-u",
                    "-c",
                    START.format(MAIN),
                    *arguments,
                    json.dumps(list(map(str, sys.path))),
                ],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
            kept.pop_all()
        self.pid = self._process.pid
        reaper.watch(self.pid)
        self.channel = Channel(ours, lambda fields, body: on_message(self, fields, body), lambda: on_end(self))

    @property
    def is_open(self) -> bool:
        return self.ready and not (self.retired or self.alone) and len(self.orders) < PLACES // 2

    def give(self, order: Order) -> int:
        """Queue a call on the channel, and return its place."""
        while (place := self._next_place % PLACES) in self.orders:
            self._next_place += 1
        call, self._next_place, self._marks[place] = order.call, place + 1, 0
        self.orders[place], self.alone, self.room, self.sent = order, call.alone, self.room - 1, self.sent + 1
        if order.conversions is None:
            self.channel.queue(["check", place, order.name])
        else:
            limits = call.on_part and (call.most_parts, call.most_bytes)
            fields = ["call", place, order.name, order.conversions, call.argument.packed, call.job, limits]
            self.channel.queue(fields, call.argument.data)
        return place

    def take_back(self, place: int) -> Order:
        self.alone = False
        self.hung.discard(self.orders[place].call)
        return self.orders.pop(place)

    def kill(self) -> None:
        """Its children end with it. The channel then closes."""
        self.killed = self.retired = True
        self._reaper.kill(self.pid)

    def dismiss(self) -> None:
        self.channel.close()
        self._last_words.close()

    def wait_or_kill(self, seconds: float) -> None:
        """After `dismiss`. What it has left running ends too."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds if self.ready else 0)
        self.kill()
        threading.Thread(target=self._process.wait, daemon=True).start()

    def post_mortem(self) -> tuple[Failed, dict[int, Failed | None]]:
        """Once it has gone: how it ended, and what that means for each call. It is None for one that never began."""
        self._reaper.kill(self.pid)
        status = self._process.wait()
        with self._last_words as file:
            file.seek(0)
            dump = file.read(2**16).decode(errors="replace")
        how = f"exited with status {status}" if status >= 0 else f"was ended by {_signal_name(-status)}"
        how += ", perhaps for want of memory" * (status == -signal.SIGKILL)
        begun = {place for place in self.orders if self._marks[place]}
        crashed = re.search(r"Current thread (0x[0-9a-f]+)", dump)
        suspects = {place for place in begun if crashed and self._marks[place] == int(crashed[1], 16)} or begun
        text = f"its worker process {how}"
        fates: dict[int, Failed | None] = dict.fromkeys(self.orders)
        for place in begun:
            if place not in suspects:
                fates[place] = Failed(
                    f"{text}, because of another call", f"{text}, because of another task", "", "anywhere"
                )
            else:
                again: Again = "elsewhere" if len(suspects) == 1 else "anywhere"
                fates[place] = Failed(text, text, dump, again, alone=len(suspects) <= MOST_ALONE)
        if self.killed:
            hung = Failed("it did not stop when it was cancelled, so its worker process was killed", "it hung")
            fates |= {
                place: hung if place in begun else CANCELLED
                for place, order in self.orders.items()
                if order.call.cancelled
            }
        return Failed(text, text, dump), fates


def _signal_name(number: int) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")
