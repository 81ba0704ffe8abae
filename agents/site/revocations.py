"""Signs a site's list of revoked keys, so that it holds all that any earlier list did."""

import base64
import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from hushmatch.agents.errors import StorageError
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.site.broker import SiteBroker
from hushmatch.agents.site.register import Enrolled
from hushmatch.agents.site.stores import coordinator_paths, store_if_known
from hushmatch.broker import certificates
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.hashing import digest_of
from hushmatch.protocol.identity import Revocations
from hushmatch.protocol.revocations import REVOCATIONS

PER_KEY = 2**32
STEPS = 2**22


def restored_mark(site: Path) -> Path:
    """It stands from a restore until the next backup, while members may hold a list that the site has lost."""
    return site / "authority" / "restored"


def known_lists(site: Path, agents: Sequence[Enrolled], site_key: bytes) -> list[Revocations]:
    """The site's own list, and those that its coordinators on this machine hold."""
    lists = []
    for signed in _signed_lists(site, agents):
        with contextlib.suppress(Violation):
            lists.append(Revocations.read(signed, site_key))
    return lists


def mark_revoked(agents: Sequence[Enrolled], lists: Sequence[Revocations]) -> None:
    keys = {base64.b64encode(key).decode() for known in lists for key in known.keys}
    for agent in agents:
        agent.revoked |= agent.sign_key in keys


def next_list(
    agents: Sequence[Enrolled], lists: Sequence[Revocations], broker: SiteBroker, is_restored: bool
) -> Revocations:
    """All that the register and these lists revoke. If the latest list says as much, it stays.

    A version is the number of keys times `PER_KEY`, plus a step drawn from the list's hash, so two lists of one length
    do not tie. A restored site takes only the step. Its list then ranks below any longer one that it signed after the
    backup, and members keep that one until the site has merged it. A higher version would wipe out the only copies.
    """
    revoked = [agent for agent in agents if agent.revoked]
    keys = {base64.b64decode(agent.sign_key) for agent in revoked}.union(*(known.keys for known in lists))
    serials = {int(serial, 16) for agent in revoked for serial in agent.serials}.union(*map(_serials, lists))
    latest = max(lists, key=lambda known: known.version, default=Revocations(version=0, keys=[]))
    if (keys, serials) == (set(latest.keys), _serials(latest)):
        return latest
    step = 1 + int.from_bytes(digest_of("version", sorted(keys), sorted(map(str, serials)))) % STEPS
    version = max(latest.version, 0 if is_restored else PER_KEY * len(keys)) + step
    return Revocations(version=version, keys=sorted(keys), crl=broker.revocation_list(sorted(serials)))


def _serials(revocations: Revocations) -> set[int]:
    return certificates.revoked_serials(revocations.crl) if revocations.crl else set()


def _signed_lists(site: Path, agents: Sequence[Enrolled]) -> Iterator[bytes]:
    with contextlib.suppress(FileNotFoundError):
        yield (site / "revocations").read_bytes()
    for path in filter(None, map(store_if_known, coordinator_paths(site, agents))):
        # A store that is lost must not keep anyone from being revoked.
        with contextlib.suppress(StorageError, OSError), contextlib.closing(Store.inspect(path, check=False)) as store:
            yield store.load(REVOCATIONS) or b""
