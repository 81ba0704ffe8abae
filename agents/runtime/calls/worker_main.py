"""A worker process. It loads one module's code once, and runs the calls that its pool sends it."""

import asyncio
import contextlib
import ctypes
import faulthandler
import math
import mmap
import os
import pickle
import pkgutil
import socket
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from importlib import import_module
from typing import Any, NoReturn

from hushmatch.agents.runtime.calls.call import Call, Conversions, Failed, JobFacts
from hushmatch.agents.runtime.calls.functions import Function
from hushmatch.agents.runtime.calls.threads import Threads
from hushmatch.agents.runtime.calls.workers import Workers
from hushmatch.agents.runtime.channel import Channel
from hushmatch.agents.runtime.failures import failed, import_fix
from hushmatch.agents.runtime.payloads import NOTHING, Payload
from hushmatch.broker.descriptors import keep_from_forks

HAND_BACK_S = 0.05  # A call that has waited this long behind a computation may start sooner in another worker.


class Interrupted(BaseException):
    """Raised in a thread whose call was cancelled."""


class Worker(Workers):
    """`marks` is shared with the pool. After a crash it shows which calls had begun, and on which threads."""

    def __init__(
        self, connected: socket.socket, marks: memoryview, code: Callable[[str], Any], on_end: Callable[[], None]
    ) -> None:
        super().__init__(self._spawn, Threads(1, 1, self._offer_room))
        self._channel, self._marks, self._code = Channel(connected, self._on_message, on_end), marks, code
        self._functions: dict[tuple[str, ...], Function] = {}
        self._calls: dict[int, Call] = {}
        self._places: dict[Call, int] = {}
        self._not_begun: dict[Call, float] = {}
        self._thread_of: dict[Call, int] = {}
        self._last_offer: list[object] = []
        self.modules: list[object] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._lock, self._received = threading.Lock(), 0
        self._channel.send_now(["ready"])

    def report(self, function: Callable[..., object], *arguments: Any) -> None:
        function(*arguments)

    def guard[T](self, call: Call, function: Callable[[], T]) -> T:
        with self._lock:
            if call.cancelled:  # So is one that has been handed back.
                raise Interrupted
            self._not_begun.pop(call, None)
            self._marks[self._places[call]] = me = threading.get_ident()
        if threading.current_thread() is threading.main_thread():
            return function()
        try:
            self._thread_of[call] = me
            if call.cancelled:
                raise Interrupted
            return function()
        finally:
            with self._lock:
                if not self._thread_of.pop(call, None):
                    _raise_in(me, None)  # An interruption that has not yet arrived would hit the next call.

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        self.threads.watch()
        return task

    def _on_message(self, fields: list[Any], body: bytes) -> None:
        match fields:
            case ["call", place, name, conversions, packed, job, limits]:
                self._received, now = self._received + 1, time.monotonic()
                call: Call = Call(
                    Payload(body, packed), lambda end: self._ended(call, now, end), job and JobFacts(*job)
                )
                if limits:
                    call.on_part = lambda part: self._channel.send_now(["part", place, part.packed], part.data)
                    call.allow(*limits)
                self._calls[place], self._places[call], self._not_begun[call] = call, place, now
                try:
                    self._function(name, Conversions(*conversions)).start(call, self)
                except Exception as error:
                    call.end(failed(error))
            case ["check", place, name]:
                self._received += 1
                try:
                    self._function(name, Conversions())
                    self._answer(place, NOTHING, math.inf)
                except Exception as error:
                    self._answer(place, _unloadable(error))
            case ["allow", place, parts, size] if known := self._calls.get(place):
                known.allow(parts, size)
                self.threads.watch()
            case ["cancel", place] if known := self._calls.get(place):
                known.cancel()
                with self._lock:
                    if thread := self._thread_of.pop(known, None):
                        _raise_in(thread, Interrupted)

    def _function(self, name: str, conversions: Conversions) -> Function:
        if (key := (name, *conversions)) not in self._functions:
            if not callable(function := self._code(name)):
                raise TypeError(f"{name} is not a function")
            self._functions[key] = Function(function, conversions)
        return self._functions[key]

    def _ended(self, call: Call, came_at: float, outcome: Payload | Failed) -> None:
        with self._lock:
            self._not_begun.pop(call, None)
            place = self._places.pop(call, None)
        if place is not None:  # Otherwise it has been handed back.
            del self._calls[place]
            self._answer(place, outcome, time.monotonic() - came_at)

    def _answer(self, place: int, outcome: Payload | Failed, took_s: float = 0.0) -> None:
        if isinstance(outcome, Failed):
            self._channel.send_now(["failed", place, outcome])
        else:
            self._channel.send_now(["result", place, outcome.packed, took_s], outcome.data)

    def _offer_room(self) -> None:
        """Ask for more calls while those here only wait, and hand back those that are stuck behind a computation."""
        now = time.monotonic()
        with self._lock:
            stuck = {call: self._places.pop(call) for call, at in self._not_begun.items() if now - at > HAND_BACK_S}
            for call in stuck:
                del self._not_begun[call]
                call.cancelled = True
        for call, place in stuck.items():
            del self._calls[place]
            call.wake()
            self._channel.send_now(["returned", place])
        if self._not_begun:
            self.threads.watch()
        elif self._calls and not (stuck or self.threads.computing):
            offer = ["room", max(room := self.threads.room, len(self._tasks)), self._received]
            if room > 0 and offer != self._last_offer:
                self._last_offer = offer
                self._channel.send_now(offer)


def _raise_in(thread: int, error: type[BaseException] | None) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error and ctypes.py_object(error))


def _unloadable(error: BaseException) -> Failed:
    fix = f"; {import_fix(error)}" if isinstance(error, ImportError | AttributeError) else ""
    failure = failed(error)
    return failure._replace(summary=f"{failure.summary}: {str(error)[:1000]}{fix}".encode(errors="replace").decode())


def _leave_last_words(descriptor: int) -> None:
    """A crash or an `os._exit` writes which thread it came from, so that the pool can tell which call to blame."""
    process, exit = os.getpid(), os._exit

    def exit_loudly(status: int) -> NoReturn:
        if os.getpid() == process:
            os.write(descriptor, f"os._exit\n\nCurrent thread {threading.get_ident():#x}\n".encode())
            faulthandler.dump_traceback(descriptor, all_threads=False)
        exit(status)

    faulthandler.enable(descriptor)
    os.register_at_fork(after_in_child=faulthandler.disable)
    os._exit = exit_loudly


def _load(source: str) -> Callable[[str], Any] | Failed:
    try:
        if not source.isdecimal():
            import_module(source)
            return pkgutil.resolve_name
        with open(int(source), "rb") as file:
            functions: dict[str, Any] = pickle.loads(os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0))
        return functions.__getitem__
    except BaseException as error:
        return _unloadable(error)


async def _serve(connected: socket.socket, marks: memoryview, code: Callable[[str], Any] | Failed) -> None:
    closed = asyncio.Event()
    if isinstance(code, Failed):
        Channel(connected, lambda *_: None, closed.set).send_now(["unloadable", code])
        await closed.wait()
        return
    worker = Worker(connected, marks, code, closed.set)
    await closed.wait()
    # Threads keep functions' globals alive, and at exit Python clears those only of modules that are alive too.
    worker.modules = list(sys.modules.values())


def main() -> None:
    """The arguments are the channel, the marks, a file for the last words, and a module's name or a pickle's file.

    When the channel closes it exits as any program does, so that the module's files are flushed.
    """
    descriptors, source = list(map(int, sys.argv[1:4])), sys.argv[4]
    del sys.argv[1:]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    keep_from_forks(descriptors[0])
    connected, marks = socket.socket(fileno=descriptors[0]), memoryview(mmap.mmap(descriptors[1], 0)).cast("Q")
    _leave_last_words(descriptors[2])
    code, loop = _load(source), asyncio.new_event_loop()
    serving = loop.create_task(_serve(connected, marks, code))
    while not serving.done():
        with contextlib.suppress(SystemExit, KeyboardInterrupt):  # A task that a handler started has raised it.
            loop.run_until_complete(serving)
    loop.set_exception_handler(lambda *_: None)  # Calls that are still running have been cancelled.
