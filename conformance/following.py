"""The kit as a coordinator's members: the sessions that they open, and the term and the records that they follow."""

import asyncio
import os

from hushmatch.conformance.stage import Puppet, Stage, require
from hushmatch.protocol import limits
from hushmatch.protocol.hashing import NOTHING
from hushmatch.protocol.messages import Commit, Hello, Welcome
from hushmatch.protocol.rounds.witness import Witness
from hushmatch.protocol.succession.term import read_term


class Following:
    """`round` and `head` are those of the last commit."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.witness = stage, Witness()
        self.round, self.head = 0, NOTHING

    @property
    def term(self) -> bytes:
        return self.witness.term

    def hello(self, term: bytes = b"", last_commit: bytes = b"") -> Hello:
        return Hello(nonce=os.urandom(16), versions=[limits.VERSION, 999], term=term, last_commit=last_commit)

    async def join(self, puppet: Puppet, term: bytes = b"", last_commit: bytes = b"") -> Welcome:
        stage, hello = self.stage, self.hello(term, last_commit)

        def answers(sent: Welcome) -> bool:
            return sent.nonce == hello.nonce

        with stage.checking("TRM-8" if term else "SES-7", vital=True):
            mark, until = stage.mark(), stage.loop.time() + stage.patience_s
            while not stage.since(mark, Welcome, answers) and stage.loop.time() < until and not stage.gone:
                puppet.send(hello)  # The subject may still be starting, or be between terms.
                await asyncio.sleep(0.1)
            welcome = await stage.expect(mark, Welcome, "a Welcome", answers, to=puppet.name, within_s=0.5)
        with stage.checking("SES-7", vital=True):
            require(
                welcome.version == limits.VERSION and welcome.session,
                f"it must choose version {limits.VERSION} and a session above 0",
            )
            require(
                (welcome.terms is None) == (stage.role == "platform"), "a manager sends terms, and a platform does not"
            )
        with stage.checking("TRM-7", vital=True):
            self.witness.term = read_term(welcome.term, stage.subject_as_peer(puppet.codec).sign_key)
        puppet.session = welcome.session
        return welcome

    def see(self, commit: Commit) -> None:
        self.round = commit.header.round
        self.head = self.witness.see(commit.header, self.stage.envelope_of(commit).raw)
