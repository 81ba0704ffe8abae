"""What the audit needs of protocol version 1, whose rounds stay in the logs."""

from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.trading.messages import Preferences
from hushmatch.protocol.values import unpack, validate


class Version1Preferences(Preferences):
    """An entry was text. It stood both for a task of that whole name and, if it held a slash, for `BUYER/NAME`."""

    tasks: list[str]  # type: ignore[assignment]

    def commitment(self) -> bytes:
        return digest_of("preferences", self.salt, self.tasks, self.min_price, self.capacity)

    def places(self) -> dict[tuple[str | None, str], int]:
        places: dict[tuple[str | None, str], int] = {}
        for place, entry in reversed(list(enumerate(self.tasks))):
            buyer, _, task = entry.partition("/")
            places[None, entry] = places[buyer, task] = place
        return places


def logged_preferences(data: bytes) -> Preferences:
    """Of either version. Their commitments differ, so neither can pass for the other."""
    match fields := unpack(data):
        case {"tasks": [str(), *_]}:
            return validate(Version1Preferences, fields)
    return validate(Preferences, fields)
