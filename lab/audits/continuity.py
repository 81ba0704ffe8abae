"""Checks that a log's rounds follow each other within each term, and names what lies between terms."""

from hushmatch.protocol.errors import ForkDetected, Violation
from hushmatch.protocol.messages import Header
from hushmatch.protocol.rounds.witness import Witness
from hushmatch.protocol.succession.term import number_of


class Continuity:
    """`round` and `record` are the last that passed."""

    def __init__(self, round: int, record: bytes) -> None:
        self.round, self._record = round, record
        self.gaps: list[str] = []
        self._last: Header | None = None
        self._witnessed: dict[int, list[tuple[str, Header, bytes]]] = {}

    def witness(self, name: str, header: Header, signed: bytes) -> None:
        """Note a commit that this member kept."""
        self._witnessed.setdefault(header.round, []).append((name, header, signed))

    def reach(self, header: Header) -> None:
        """Go to just before this header, or refuse it."""
        last, term = self._last, number_of(header.term)
        if header.term and header.since == header.round and (not last or header.term > last.term):
            if header.round > self.round + 1:
                self.gaps.append(f"a gap before term {term}: {_rounds(self.round + 1, header.round - 1)}")
            elif header.previous != self._record:
                self.gaps.append(f"an overlap: term {term} follows another round {self.round} than this log's")
            self.round = header.round - 1
        elif header.round > self.round + 1:
            raise Violation("missing", "the round is not in the log")
        elif header.previous != self._record or (last and (header.term, header.since) != (last.term, last.since)):
            raise Violation("chain", "it does not follow the round before")

    def take(self, header: Header) -> None:
        record, others = header.hash(), {}
        for name, other, _ in self._witnessed.get(header.round, ()):
            if other.term != header.term:
                others[number_of(other.term)] = name
            elif other.hash() != record:
                raise Violation("fork", f"{name} holds another commit for this round")
        for term, name in others.items():
            self.gaps.append(f"an overlap: {name} holds a round {header.round} of term {term}, which is not this log's")
        self.round, self._record, self._last = header.round, record, header

    def end(self, led: bytes) -> None:
        """`led` is the last term that the log's coordinator led. Only a later start excuses missing rounds of it."""
        witness, witnessed = Witness(), [kept for alike in self._witnessed.values() for kept in alike]
        for name, header, signed in witnessed:
            try:
                witness.see(header, signed)
            except ForkDetected:
                raise Violation("fork", f"{name} holds a second history of round {header.round}") from None
        ahead = [(name, header) for name, header, _ in witnessed if header.round > self.round]
        if name := next((name for name, header in ahead if header.term == led), ""):
            raise Violation("missing", f"the log ends, but {name} holds a later commit")
        if ahead and (self.round or led):  # A standby that has never led is not expected to hold any.
            self.gaps.append(f"a gap at the end: {_rounds(self.round + 1, max(header.round for _, header in ahead))}")


def _rounds(first: int, last: int) -> str:
    return f"rounds {first} to {last} are not in this log" if last > first else f"round {first} is not in this log"
