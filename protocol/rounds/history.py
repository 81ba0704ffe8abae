"""The terms and commits that a member has seen from its coordinator. Two histories of one term stop the member."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hushmatch.protocol.envelope import Codec, Peer, read_commit
from hushmatch.protocol.errors import ForkDetected, Violation
from hushmatch.protocol.messages import Header, Proposal
from hushmatch.protocol.output import Output
from hushmatch.protocol.records import Record, Shelf, Urgency
from hushmatch.protocol.rounds.witness import Witness
from hushmatch.protocol.succession.term import number_of, read_term

ROUNDS_PER_NUMBERING = 2**48
REMEMBERED_TERMS = 64


class Followed(NamedTuple):
    """`signed_commit` is empty until this coordinator's first. Version 1 had no terms."""

    credential: bytes
    signed_commit: bytes
    signed_term: bytes = b""


class LeftTerm(NamedTuple):
    term: bytes
    numbering: int
    last_round: int


FOLLOWED = Record("agent", "last_commit", Followed)
NUMBERING = Record("agent", "history", int)
LEFT_TERMS = Record("agent", "left terms", list[LeftTerm])
FORKS: Shelf[bytes, tuple[bytes, bytes]] = Shelf("forks", bytes, tuple[bytes, bytes])
"""For a coordinator's signing key, the two commits that it should not both have signed."""


def split_round(unique_round: int) -> tuple[int, int]:
    """Undo `History.unique_round`: the numbering, and the round."""
    return divmod(unique_round, ROUNDS_PER_NUMBERING)


class History:
    """Round numbers can repeat under a new key, or in a term that overlaps another. Each starts a new numbering."""

    def __init__(
        self,
        codec: Codec,
        out: Output,
        numbering: int,
        followed: Followed | None,
        left: Sequence[LeftTerm],
        forks: Mapping[bytes, tuple[bytes, bytes]],
        proof_file: str,
    ) -> None:
        self.witness, self.signed_term = Witness(), b""
        self._codec, self._out, self._writes, self._forks, self._proof_file = codec, out, out.writes, forks, proof_file
        self._numbering, self._left = numbering, list(left)
        self._numbered_up_to = max((each.last_round for each in left if each.numbering == numbering), default=0)
        self._coordinator: Peer | None = None
        if followed:
            self._coordinator, self.signed_term = codec.peer(followed.credential), followed.signed_term
            if self.signed_term:
                self.witness.term = read_term(self.signed_term, self._coordinator.sign_key)
            if followed.signed_commit:
                self.verified(followed.signed_commit)

    @property
    def term(self) -> bytes:
        return self.witness.term

    @property
    def trusted(self) -> Peer | None:
        """The coordinator last followed, unless it has forked or is revoked. Its commits count while it is away."""
        coordinator = self._coordinator
        if coordinator and coordinator.sign_key not in self._forks and not self._codec.is_revoked(coordinator):
            return coordinator
        return None

    def unique_round(self, header: Header) -> int | None:
        """A number that no other round shares, or None for a round that this member cannot have acted on."""
        if header.term == self.term:
            return self._numbering * ROUNDS_PER_NUMBERING + header.round
        for term, numbering, last_round in self._left:
            if term == header.term and header.round <= last_round:
                return numbering * ROUNDS_PER_NUMBERING + header.round
        return None

    def follow(self, coordinator: Peer, signed_term: bytes) -> bool:
        """Vote in this term from now on. Say whether that is so, since a member never goes back to an earlier one."""
        if proof := self._forks.get(coordinator.sign_key):
            raise self._fork(coordinator, "this coordinator has signed two histories", proof)
        term, witness = read_term(signed_term, coordinator.sign_key), self.witness
        if not self._coordinator or coordinator.sign_key != self._coordinator.sign_key:
            if self._coordinator:
                self._renumber()
            self.witness, self._left = Witness(), []
        elif term <= witness.term:
            return term == witness.term
        elif witness.round:
            self._left = [*self._left[1 - REMEMBERED_TERMS :], LeftTerm(witness.term, self._numbering, witness.round)]
            self._numbered_up_to = max(self._numbered_up_to, witness.round)
        self._coordinator, self.witness.term, self.signed_term = coordinator, term, signed_term
        self._writes.save(LEFT_TERMS, self._left)
        self._save(coordinator)
        return True

    def check(self, proposal: Proposal) -> None:
        """Confirm that a proposal extends the term that is followed."""
        self.witness.check(proposal)
        if (since := proposal.header.since) <= self._numbered_up_to:
            text = "finds an overlap, which is no fork: term %d begins at round %d, and an earlier one reached %d"
            self._out.warn("overlap", text, number_of(self.term), since, self._numbered_up_to)
            self._renumber()
            self._out.counters["overlaps"] += 1

    def verified(self, signed_commit: bytes, header: Header | None = None) -> tuple[Header, bytes]:
        """The header and hash in a commit. Pass `header` only if the commit's signature has just been checked."""
        if known := self.witness.headers.get(signed_commit):
            return known
        if not (coordinator := self._coordinator):
            raise Violation("early", "a commit came before any session")
        header = header or read_commit(signed_commit, coordinator.sign_key)
        try:
            record = self.witness.see(header, signed_commit)
        except ForkDetected as fork:
            self._writes.put(FORKS, coordinator.sign_key, fork.proof)
            raise self._fork(coordinator, str(fork), fork.proof) from None
        self._save(coordinator)
        return header, record

    def _save(self, coordinator: Peer) -> None:
        followed = Followed(coordinator.credential, self.witness.last_commit, self.signed_term)
        self._writes.save(FOLLOWED, followed, Urgency.LAZY)

    def _renumber(self) -> None:
        self._numbering, self._numbered_up_to = self._numbering + 1, 0
        self._writes.save(NUMBERING, self._numbering)

    def _fork(self, coordinator: Peer, message: str, proof: tuple[bytes, bytes]) -> ForkDetected:
        return ForkDetected(f"{coordinator.role}: {message}; the proof is in {self._proof_file}", proof)
