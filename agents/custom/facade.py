"""`Agent`, which users subclass."""

import inspect
import re
from collections.abc import MutableMapping
from functools import lru_cache, partial
from typing import Any, cast

from hushmatch.agents import errors
from hushmatch.agents.config.file import NAME_RULE, ConfigSource, load_config
from hushmatch.agents.custom.config import CustomConfig
from hushmatch.agents.custom.handlers import handlers_of, is_marked, timers_of
from hushmatch.agents.custom.message import Message, decode, encode, message_class
from hushmatch.agents.custom.parts import CustomParts
from hushmatch.agents.custom.state import StateFromOutside
from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.driver import Driver
from hushmatch.agents.runtime.facade import Facade, both_forms, runner_of
from hushmatch.agents.runtime.failures import printable
from hushmatch.agents.runtime.host import Host
from hushmatch.mechanisms.noise import to_milli
from hushmatch.protocol import limits
from hushmatch.protocol.asks.questions import Answer
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.values import NAME_PATTERN, Secret

DEADLINE_S = 30.0
MAX_IN_FLIGHT = 100_000
FIRST_VALUES = "give a key its first value in a handler, with state.get or state.setdefault"


class Agent(Facade[CustomParts]):
    """An agent of your own. Mark its methods with `on` and `every`, or use it as it is to ask others."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if inspect.getattr_static(cls, "state") is not vars(Agent)["state"]:
            raise TypeError(f"{cls.__name__}.state would hide the durable state; {FIRST_VALUES}")
        if hidden := [name for name, member in vars(cls).items() if is_marked(member) and hasattr(Agent, name)]:
            raise TypeError(f"{cls.__name__}.{hidden[0]} would hide Agent.{hidden[0]}; give the method another name")

    def __init__(self, config: ConfigSource, *, host: Host | None = None) -> None:
        checked = cast(CustomConfig, load_config(config, "agent"))
        super().__init__(checked, host, partial(CustomParts, checked, handlers_of(self), timers_of(self)))

    @property
    def state(self) -> MutableMapping[str, Any]:
        """A durable mapping. A handler's changes are stored with its reply, or discarded if it raises."""
        if not (driver := runner_of(self).driver):
            raise errors.Stopped(f"{self.name} has not been started, so its state is not open; {FIRST_VALUES}")
        portal = runner_of(self).portal
        return StateFromOutside(driver.parts.state, portal) if portal and not portal.is_here else driver.parts.state

    @state.setter
    def state(self, value: object) -> None:
        raise AttributeError(f"an agent's state cannot be replaced; {FIRST_VALUES}")

    @property
    def epsilon_spent(self) -> float:
        """What `release` has cost over the agent's whole life."""
        return runner_of(self).started().services.ledger.totals.epsilon

    @both_forms
    async def ask[M: Message](self, to: str, message: Message, reply: type[M], *, deadline_s: float = DEADLINE_S) -> M:
        """Have the agent named `to` handle a message once, and return its reply, or raise by the deadline."""
        message_class(reply, "the class of the reply")
        answer = await _exchange(runner_of(self).running(), to, message, deadline_s)
        try:
            if answer.type != reply.__name__:
                raise errors.InvalidMessage(f"it is {printable(answer.type) or 'None'}, not {reply.__name__}")
            return decode(reply, answer.data)
        except errors.InvalidMessage as error:
            raise errors.InvalidMessage(
                f"{to} handled {type(message).__name__}, but its reply is wrong: {error}"
            ) from None

    @both_forms
    async def send(self, to: str, message: Message, *, deadline_s: float = DEADLINE_S) -> None:
        """As `ask`, but any reply is ignored. It returns once the message has been handled."""
        await _exchange(runner_of(self).running(), to, message, deadline_s)

    @both_forms
    def release(self, value: float, *, low: float, high: float, epsilon: float) -> float:
        """Return the value, clipped to the range, plus Laplace noise of scale (high − low) / ε, and charge ε."""
        driver = runner_of(self).running()
        driver.services.turns.check_caller()
        secret = Secret(arguments.number(value, "the value"))
        low, high = arguments.number(low, "low", -1e100, 1e100), arguments.number(high, "high", -1e100, 1e100)
        if low >= high:
            raise ValueError("low must be less than high")
        epsilon = arguments.number(epsilon, "epsilon", 0.001, limits.MAX_EPSILON_MILLI / 1000)
        return driver.parts.releases.release(secret, low, high, to_milli(epsilon))


async def _exchange(driver: Driver[CustomParts], to: str, message: Message, deadline_s: float) -> Answer:
    asker, turns, me = driver.parts.asker, driver.services.turns, driver.services.codec.me.name
    if not isinstance(to, str):
        raise TypeError(f"the recipient must be an agent's name, not {type(to).__name__}")
    to, (kind, data) = _recipient(to), encode(message, "the message")
    deadline_s = arguments.duration_s(deadline_s, "deadline_s")
    if to == me and driver.parts.stored.working_copy():
        raise errors.AskError(f"{me} runs one handler or timer at a time, so this one would wait for itself")
    if asker.waiting >= MAX_IN_FLIGHT:
        raise errors.Busy(f"{me} already has {MAX_IN_FLIGHT:,} messages in flight")
    now, future = turns.loop.time(), turns.loop.create_future()
    question = asker.ask(to, kind, data, now + deadline_s, future, now)
    turns.soon()
    try:
        answer: Answer = await future
    except BaseException:
        asker.give_up(question, turns.loop.time())
        turns.soon()
        raise
    if answer.outcome != "handled":
        raise _error(driver, to, kind, answer)
    return answer


@lru_cache(4096)
def _recipient(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise errors.UnknownRecipient(f"no agent can be named {name[:60]!a}: {NAME_RULE}")
    return name.encode().decode()


def _error(driver: Driver[CustomParts], to: str, kind: str, answer: Answer) -> HushmatchError:
    services, reason = driver.services, printable(answer.data[:2000].decode(errors="replace"))
    match answer.outcome:
        case "unhandled":
            return errors.UnhandledMessage(f"{to} has no handler for {kind}; it handles {reason or 'nothing'}")
        case "invalid":
            return errors.InvalidMessage(f"{to} cannot read this {kind}: {reason}")
        case "failed":
            return errors.HandlerError(f"{kind} failed at {to}: {reason}")
    if outage := services.turns.storage_problem or services.connection.outage():
        return outage
    match answer.outcome:
        case "unknown":
            zone = services.codec.me.zone
            return errors.UnknownRecipient(
                f"nobody in zone {zone} answers to the name {to}; check that it is enrolled as an agent, and running"
            )
        case "busy":
            return errors.Busy(f"{to} had no room for this {kind} until the deadline")
        case "silent":
            return errors.DeadlineExceeded(f"{to} has stopped answering; it may or may not have handled this {kind}")
    return errors.DeadlineExceeded(
        f"{to} had not answered this {kind} at the deadline; it may or may not have handled it"
    )
