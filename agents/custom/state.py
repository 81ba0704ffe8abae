"""An agent's durable `state`. A handler works on a draft, which becomes the state only if the handler returns."""

from collections.abc import Callable, Iterator, MutableMapping
from contextvars import ContextVar
from typing import Any, NoReturn

import msgpack

from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.store import Store
from hushmatch.protocol.records import DELETED, Shelf

STATE = Shelf("state", str, bytes)

Draft = dict[str, Any]
"""The keys that a handler has read or written. Reading counts, since the handler may change the value in place."""

_draft_of_this_task: ContextVar[Draft | None] = ContextVar("hushmatch state", default=None)


class State(MutableMapping[str, Any]):
    """A dict from text to plain values: None, booleans, numbers, text, bytes, and lists and dicts of those."""

    def __init__(self, store: Store, store_now: Callable[[Callable[[], None]], None]) -> None:
        self._store, self._store_now = store, store_now
        self._encoded = dict(store.items(STATE))
        self._open: Draft | None = None
        self._as_read: dict[str, bytes] = {}

    def __getitem__(self, key: str) -> Any:
        if (draft := self._draft()) is None:
            return _decode(self._encoded[key], list_hook=_ReadOnlyList, object_hook=_ReadOnlyDict)
        if key not in draft:
            self._as_read[key] = self._encoded[key]
            draft[key] = _decode(self._as_read[key])
        if (value := draft[key]) is DELETED:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"the keys of state must be text, not {type(key).__name__}")
        if (draft := self._draft()) is None:
            self._store_now(lambda: self._apply({key: value}, {}))
        else:
            draft[key] = value
            self._as_read.pop(key, None)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self[key] = DELETED

    def __contains__(self, key: Any) -> bool:
        draft = self._draft()
        return draft[key] is not DELETED if draft and key in draft else key in self._encoded

    def __iter__(self) -> Iterator[str]:
        return iter([key for key, value in (self._encoded | (self._draft() or {})).items() if value is not DELETED])

    def __len__(self) -> int:
        changes = ((value is not DELETED) - (key in self._encoded) for key, value in (self._draft() or {}).items())
        return len(self._encoded) + sum(changes)

    def __repr__(self) -> str:
        return repr(dict(self))

    def clear(self) -> None:
        for key in self:
            del self[key]

    def _draft(self) -> Draft | None:
        """Tasks that a handler starts share its draft, until the handler ends."""
        return draft if (draft := _draft_of_this_task.get()) is self._open else None

    def _apply(self, draft: Draft, as_read: dict[str, bytes]) -> None:
        """Add all of a draft to the next commit. If any of it cannot be stored, raise, and add none."""
        changes = {key: None if value is DELETED else _encode(key, value) for key, value in draft.items()}
        changes = {key: data for key, data in changes.items() if data != as_read.get(key, self._encoded.get(key))}
        for key, data in changes.items():
            if data is not None:
                _check_readable(key, data)
        for key, data in changes.items():
            if data is None:
                del self._encoded[key]
                self._store.delete(STATE, key)
            else:
                self._encoded[key] = data
                self._store.put(STATE, key, data)


class Drafts:
    """The dispatcher's hold on a state, kept apart so that `state` shows only a mapping's methods."""

    def __init__(self, state: State) -> None:
        self._state = state

    @property
    def in_a_handler(self) -> bool:
        return self._state._draft() is not None

    def begin(self) -> None:
        self._state._open, self._state._as_read = {}, {}
        _draft_of_this_task.set(self._state._open)

    def keep(self) -> None:
        if draft := self._state._open:
            self._state._apply(draft, self._state._as_read)

    def end(self) -> None:
        self._state._open = None


def _encode(key: str, value: object) -> bytes:
    try:
        key.encode()
        return arguments.payload(msgpack.packb(value), f"state[{key!r}]")
    except (TypeError, OverflowError, UnicodeError) as error:
        cause = "its text is not valid Unicode" if isinstance(error, UnicodeError) else error
        raise TypeError(f"state[{key!a}] must hold plain values, such as a message's model_dump(): {cause}") from None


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
