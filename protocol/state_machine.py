"""Runs a table of steps. The specification's tables and diagrams are drawn from the same rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from hushmatch.protocol.errors import LocalProtocolError


class Step(NamedTuple):
    """When `who` is in `state` and `event` happens, it takes the `actions` in order, and is then in `next`."""

    who: str
    state: str
    event: str
    actions: Sequence[str]
    next: str


class Stateful(Protocol):
    state: str


class StateMachine:
    """One party's rows of a table, with the code for each action that they name."""

    def __init__(self, table: Sequence[Step], who: str, actions: Mapping[str, Callable[..., object]]) -> None:
        self.steps = {(step.state, step.event): step for step in table if step.who == who}
        self._actions = actions
        if unpaired := {name for step in self.steps.values() for name in step.actions} ^ actions.keys():
            raise LocalProtocolError(f"the {who}'s table and its code disagree on {sorted(unpaired)}")

    def fire(self, subject: Stateful, event: str, *details: object) -> None:
        """Take the step for this event. Each of its actions is given the details."""
        if (step := self.steps.get((subject.state, event))) is None:
            raise LocalProtocolError(f"{event!r} is not allowed while {subject.state}")
        subject.state = step.next
        for name in step.actions:
            self._actions[name](*details)
