"""Tells the platform what each capped task has paid, so that an old copy of the store cannot spend it again."""

from hushmatch.agents.trading.buyer.matches import Matches
from hushmatch.agents.trading.buyer.purchases import Purchases
from hushmatch.protocol import limits
from hushmatch.protocol.output import Output
from hushmatch.protocol.sessions.tallies import OwnTally, Totals


class Paid:
    def __init__(self, purchases: Purchases, matches: Matches, tally: OwnTally, out: Output) -> None:
        self._purchases, self._matches, self._tally, self._out = purchases, matches, tally, out
        capped = [(p.capped_at_s, id, p.paid) for id, p in purchases.by_id.items() if p.capped_at_s is not None]
        for _, id, paid in sorted(capped)[-limits.MAX_TOTALS :]:  # The platform may have been restored meanwhile.
            tally.state(id, paid)

    def note(self, id: str) -> None:
        """A task has been opened, or has had a delivery."""
        purchase = self._purchases.by_id[id]
        if purchase.paid and purchase.capped_at_s is not None:
            self._tally.state_once_synced(id, purchase.paid)

    def catch_up(self, totals: Totals, now: float) -> None:
        for id, paid in totals.items():
            if (missing := paid - self._purchases.by_id[id].paid) <= 0:
                continue
            for match, awaited in list(self._matches.awaited.items()):
                if match.task == id and awaited.is_from_the_store:  # It ended long ago.
                    self._purchases.refund(match, self._matches.close(match).price)
            self._purchases.add_forgotten(id, missing)
            self.note(id)
            text = "has a store that is out of date; it counts the %g that its platform says task %s has also paid"
            self._out.warn(f"tally {id}", text, missing / limits.PRICE_SCALE, id)
