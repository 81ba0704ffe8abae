"""An agent's durable `state`. A handler works on a copy, which becomes the state only if the handler returns."""

from collections.abc import Iterator, MutableMapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

import msgpack

from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.portal import Portal
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.runtime.turns import Turns
from hushmatch.protocol.records import DELETED, Shelf

STATE = Shelf("state", str, bytes)


@dataclass(slots=True)
class WorkingCopy:
    """The keys that one handler has read or written. Reading counts, since it may change the value in place."""

    of: StoredValues
    values: dict[str, Any] = field(default_factory=dict)
    as_read: dict[str, bytes] = field(default_factory=dict)
    kept: bool = False


_copy_of_this_task: ContextVar[WorkingCopy | None] = ContextVar("hushmatch state", default=None)


class StoredValues:
    """The state as it has been kept, and the working copy of the handler or timer that is running."""

    def __init__(self, store: Store) -> None:
        self.encoded = dict(store.items(STATE))
        self._store = store
        self._open: WorkingCopy | None = None

    def working_copy(self) -> WorkingCopy | None:
        """Tasks that a handler starts share its copy, until the handler ends."""
        return copy if (copy := _copy_of_this_task.get()) is self._open else None

    def begin(self) -> None:
        self._open = WorkingCopy(self)
        _copy_of_this_task.set(self._open)

    def keep(self) -> None:
        assert self._open
        self.apply(self._open)

    def end(self) -> None:
        self._open = None

    def apply(self, copy: WorkingCopy) -> None:
        """Add all of a copy's changes to the next commit. If any cannot be stored, raise, and add none."""
        values = {key: None if value is DELETED else _encode(key, value) for key, value in copy.values.items()}
        changes = {key: data for key, data in values.items() if data != copy.as_read.get(key, self.encoded.get(key))}
        for key, data in changes.items():
            if data is not None:
                _check_readable(key, data)
        for key, data in changes.items():
            if data is None:
                del self.encoded[key]
                self._store.delete(STATE, key)
            else:
                self.encoded[key] = data
                self._store.put(STATE, key, data)
        copy.kept = True


class State(MutableMapping[str, Any]):
    """A mapping from text to plain values: None, booleans, numbers, text, bytes, and lists and dicts of those."""

    def __init__(self, stored: StoredValues, turns: Turns) -> None:
        self._stored, self._turns = stored, turns

    def __getitem__(self, key: str) -> Any:
        if (copy := self._stored.working_copy()) is None:
            return _decode(self._stored.encoded[key], list_hook=_ReadOnlyList, object_hook=_ReadOnlyDict)
        if key not in copy.values:
            copy.as_read[key] = self._stored.encoded[key]
            copy.values[key] = _decode(copy.as_read[key])
        if (value := copy.values[key]) is DELETED:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"the keys of state must be text, not {type(key).__name__}")
        if copy := self._stored.working_copy():
            copy.values[key] = value
            copy.as_read.pop(key, None)
            return
        if (ended := _copy_of_this_task.get()) and not ended.kept and ended.of is self._stored:
            raise RuntimeError("the handler that started this task has failed, so the task may not change state")
        self._turns.check_caller()
        self._stored.apply(WorkingCopy(self._stored, {key: value}))
        self._turns.commit_or_fail()

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self[key] = DELETED

    def __contains__(self, key: Any) -> bool:
        changed = self._changed()
        return changed[key] is not DELETED if key in changed else key in self._stored.encoded

    def __iter__(self) -> Iterator[str]:
        return iter([key for key, value in (self._stored.encoded | self._changed()).items() if value is not DELETED])

    def __len__(self) -> int:
        encoded = self._stored.encoded
        return len(encoded) + sum((value is not DELETED) - (key in encoded) for key, value in self._changed().items())

    def __repr__(self) -> str:
        return repr(dict(self))

    def clear(self) -> None:
        for key in self:
            del self[key]

    def _changed(self) -> dict[str, Any]:
        return copy.values if (copy := self._stored.working_copy()) else {}


class StateFromOutside(MutableMapping[str, Any]):
    """The state of an agent in its blocking form, for the program's own thread."""

    def __init__(self, state: State, portal: Portal) -> None:
        self._state, self._portal = state, portal

    def __getitem__(self, key: str) -> Any:
        return self._state[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._portal.call(self._state.__setitem__, key, value)

    def __delitem__(self, key: str) -> None:
        self._portal.call(self._state.__delitem__, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._state)

    def __len__(self) -> int:
        return len(self._state)

    def __repr__(self) -> str:
        return repr(self._state)


def _encode(key: str, value: object) -> bytes:
    try:
        key.encode()
        return arguments.payload(msgpack.packb(value), f"state[{key!r}]")
    except (TypeError, OverflowError, UnicodeError) as error:
        cause = "its text is not valid Unicode" if isinstance(error, UnicodeError) else error
        raise TypeError(
            f'state[{key!a}] must hold plain values, such as a model_dump(mode="json") gives: {cause}'
        ) from None


def _check_readable(key: str, data: bytes) -> None:
    try:
        _decode(data)
    except TypeError:
        raise TypeError(f"state[{key!a}] holds a dict with a tuple for a key; use text or a number") from None


def _decode(data: bytes, **hooks: object) -> Any:
    return msgpack.unpackb(data, strict_map_key=False, **hooks)


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("outside a handler or timer, a change in place would not be stored; assign to state[key] instead")


class _ReadOnlyList(list[Any]):
    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _ReadOnlyDict(dict[Any, Any]):
    pop = popitem = clear = update = setdefault = __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
