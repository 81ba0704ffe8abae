"""A device's offloads that have not ended, by where each one stands."""

from collections import defaultdict
from itertools import islice

from hushmatch.agents.errors import Stopped
from hushmatch.agents.offloading.device.offloads import Grant, Offload
from hushmatch.agents.runtime.turns import Turns
from hushmatch.protocol import limits
from hushmatch.protocol.envelope import Peer
from hushmatch.protocol.offloading.messages import Done
from hushmatch.protocol.output import Output
from hushmatch.protocol.transfer import Downloads


class InFlight:
    """An offload is `unsent` until the manager is asked, `waiting` until a round grants it, and then in `grants`."""

    def __init__(self, name: str, first_id: int, out: Output, turns: Turns) -> None:
        self.offloads: dict[int, Offload] = {}
        self.unsent: dict[int, Offload] = {}
        self.waiting: dict[int, Offload] = {}
        self.grants: dict[tuple[Peer, int, str], Grant] = {}
        self.downloads = Downloads[Peer](out.send)
        self.last_id = first_id
        self._name, self._out, self._turns = name, out, turns
        self._over: defaultdict[Peer, list[int]] = defaultdict(list)

    def add(self, offload: Offload) -> None:
        self.last_id = offload.id
        self.offloads[offload.id] = self.unsent[offload.id] = offload

    def heard_of(self, supplier: Peer, id: int) -> tuple[Offload, Grant] | None:
        """An offload that was sent to this supplier, which is thereby heard from."""
        if offload := self.offloads.get(id):
            for grant in offload.grants:
                if grant.supplier is supplier:
                    grant.silent_polls, grant.probed_at = 0, None
                    return offload, grant
        return None

    def ask_again(self, offload: Offload, avoid: str | None) -> None:
        if avoid:
            offload.avoid = (*offload.avoid[-63:], avoid)
            self._out.counters["failovers"] += 1
        if offload.id not in self.waiting:
            self.unsent[offload.id] = offload

    def fail(self, offload: Offload, error: BaseException) -> None:
        self.forget(offload)
        if not offload.future.done():
            offload.future.set_exception(error)

    def forget(self, offload: Offload) -> None:
        id = offload.id
        del self.offloads[id]
        if self.unsent.pop(id, None) is None:
            self.waiting.pop(id, None)
        for grant in offload.grants:
            self.withdraw(offload, grant)
            self._over[grant.supplier].append(id)

    def withdraw(self, offload: Offload, grant: Grant) -> None:
        offload.grants = () if len(offload.grants) == 1 else tuple(g for g in offload.grants if g is not grant)
        grant.ids.remove(offload.id)
        if not grant.ids:
            del self.grants[grant.supplier, grant.round, grant.server]
        if offload.announced:
            self.downloads.cancel(grant.supplier, offload.id, self._turns.now)

    def confirm(self, supplier: Peer) -> None:
        """Tell a supplier which of its tasks are over."""
        over = iter(self._over.pop(supplier, ()))
        while ids := list(islice(over, limits.MAX_WAITING)):
            self._out.send(supplier, Done(ids=ids))

    def tick(self, now: float) -> None:
        self.downloads.retry(now)
        for supplier in list(self._over):
            self.confirm(supplier)

    def leave(self, now: float) -> None:
        self.abort(Stopped(f"{self._name} was stopped"))
        self.tick(now)

    def abort(self, cause: BaseException) -> bool:
        unfinished = list(self.offloads.values())
        for offload in unfinished:
            self.fail(offload, cause)
        return bool(unfinished)
