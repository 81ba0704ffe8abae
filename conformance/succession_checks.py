"""What a coordinator is put through when its members know more than it does, as after a restore from a backup."""

import os

from hushmatch.conformance.following import Following
from hushmatch.conformance.stage import Puppet, require
from hushmatch.protocol.hashing import NOTHING
from hushmatch.protocol.identity import Revocations
from hushmatch.protocol.messages import Commit, Header, RevocationList, Tally, Welcome
from hushmatch.protocol.succession.term import ID_BYTES, NUMBER_BYTES, number_of

TERMS_AHEAD, ROUNDS_AHEAD = 5, 10


async def check_tallies(following: Following, member: Puppet) -> None:
    stage = following.stage
    with stage.checking("TAL-3"):
        for totals in ({"one": 7, "other": 2}, {"one": 3, "other": 4}):
            mark = stage.mark()
            member.send(Tally(totals=totals))
            sent = await stage.expect(mark, Tally, "a Tally back", to=member.name)
            require(all(sent.totals.get(name, 0) >= totals[name] for name in totals), "it sends back lower totals")
        kept = (await following.join(member)).tally
        require(kept == {"one": 7, "other": 4}, f"its Welcome has {kept}, and not the highest of each total")


async def check_revocations(following: Following, member: Puppet) -> None:
    stage = following.stage
    outcast = stage.puppet(member.topics.role, "kit-outcast")
    with stage.checking("SES-17"):
        version = (await following.join(member)).revocations + 2
        for revocations in (
            Revocations(version=version, keys=[outcast.codec.me.sign_key]),
            Revocations(version=version - 1, keys=[]),
        ):
            member.send(RevocationList(signed=revocations.issue(stage.site.signer)))
        kept = (await following.join(member)).revocations
        require(kept == version, f"its Welcome names version {kept} of the revocations, and not {version}")
        mark, hello = stage.mark(), following.hello()
        outcast.send(hello)
        await stage.forbid(mark, Welcome, "to a revoked agent", lambda sent: sent.nonce == hello.nonce)


async def show_a_later_term(following: Following, voter: Puppet) -> Header:
    """Returns the last record of that term. `voter` took part in the subject's last round, and now seems to lack it."""
    stage, own, missed = following.stage, following.stage.subject.identity.codec(), following.witness.last_commit
    later = (number_of(following.term) + TERMS_AHEAD).to_bytes(NUMBER_BYTES) + os.urandom(ID_BYTES)
    with stage.checking("TRM-8"):
        before = following.term
        await following.join(voter, term=voter.codec.signer.attach("term", later))
        require(following.term == before, "it left its term for one that a member signed")
    round, hashes = following.round + ROUNDS_AHEAD, dict.fromkeys(["previous", "roster", "body", "outcome"], NOTHING)
    header = Header(term=later, since=round, round=round, attempt=1, **hashes)
    with stage.checking("TRM-8", vital=True):
        await following.join(voter, term=own.signer.attach("term", later), last_commit=own.sign(Commit(header=header)))
        require(
            number_of(following.term) > number_of(later),
            f"it leads term {number_of(following.term)}, though a member has been in term {number_of(later)}",
        )
    with stage.checking("TRM-10"):
        mark = stage.mark()
        welcome = await following.join(voter)
        sent = [heard for heard in stage.heard[mark:] if heard.to == voter.name]
        ahead = sent[: [heard.message for heard in sent].index(welcome)]
        require(any(heard.envelope.raw == missed for heard in ahead), "the voter's last commit did not come first")
    return header
