"""`on` and `every`, and the table of handlers and timers that they give an agent."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from hushmatch.agents.custom.message import Message, message_class
from hushmatch.agents.runtime import arguments

HANDLES, PERIOD = "_hushmatch_handles", "_hushmatch_period"


def on[F: Callable[..., Any]](kind: type[Message]) -> Callable[[F], F]:
    """Have a method handle one class of message. It is given the message and its sender, and may return a reply."""
    message_class(kind, "the argument of @on")

    def mark(method: F) -> F:
        setattr(method, HANDLES, [*getattr(method, HANDLES, ()), kind])
        return method

    return mark


def every[F: Callable[..., Any]](seconds: float, *, at_start: bool = False) -> Callable[[F], F]:
    """Have a method called at this interval. The first call comes after one interval, or else `at_start`."""
    period_s = arguments.number(seconds, "the interval of @every, in seconds,", 0.001, 1e9)

    def mark(method: F) -> F:
        setattr(method, PERIOD, (period_s, bool(at_start)))
        return method

    return mark


class Handler(NamedTuple):
    kind: type[Message]
    call: Callable[[Any, str], Any]


class Timer(NamedTuple):
    name: str
    call: Callable[[], Any]
    period_s: float
    at_start: bool


def is_marked(member: object) -> bool:
    return bool(_mark(member, HANDLES) or _mark(member, PERIOD))


def handlers_of(agent: object) -> dict[str, Handler]:
    """By the name of the message's class. A subclass's handler replaces that of its base."""
    handlers: dict[str, Handler] = {}
    owners: dict[tuple[type, str], str] = {}
    for name, (owner, member) in _marked(agent).items():
        for kind in _mark(member, HANDLES) or ():
            if (other := owners.setdefault((owner, kind.__name__), name)) != name:
                raise TypeError(f"{owner.__name__}.{other} and {name} both handle a message named {kind.__name__}")
            handlers[kind.__name__] = Handler(kind, _with_sender(getattr(agent, name), f"{owner.__name__}.{name}"))
    return handlers


def timers_of(agent: object) -> list[Timer]:
    timers = []
    for name, (owner, member) in _marked(agent).items():
        if period := _mark(member, PERIOD):
            if not _takes(method := getattr(agent, name), 0):
                raise TypeError(f"{owner.__name__}.{name} is a timer, so it must take only self")
            timers.append(Timer(name, method, *period))
    return timers


def _marked(agent: object) -> dict[str, tuple[type, object]]:
    """Each marked method and its class, those of bases first. A method that is marked again loses its base's marks."""
    marked: dict[str, tuple[type, object]] = {}
    for owner in reversed(type(agent).__mro__):
        for name, member in vars(owner).items():
            if is_marked(member):
                if inspect.isgeneratorfunction(member) or inspect.isasyncgenfunction(member):
                    raise TypeError(f"{owner.__name__}.{name} yields, but a handler or timer must return")
                marked.pop(name, None)
                marked[name] = owner, member
    return marked


def _mark(member: object, name: str) -> Any:
    return inspect.getattr_static(getattr(member, "__func__", member), name, None)


def _with_sender(method: Callable[..., Any], name: str) -> Callable[[Any, str], Any]:
    if _takes(method, 2):
        return method
    if _takes(method, 1):
        return lambda message, sender: method(message)
    raise TypeError(f"{name} is a handler, so it must take self, the message and the sender's name")


def _takes(method: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(method).bind(*[None] * count)
    except TypeError:
        return False
    return True
