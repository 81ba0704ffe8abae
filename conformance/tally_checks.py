"""What a device or a buyer is put through about its totals. Their names are its own affair, so the kit reads none."""

from collections.abc import Awaitable, Callable

from hushmatch.conformance.leader import Leader
from hushmatch.conformance.stage import Heard, require
from hushmatch.protocol.messages import Tally

BEYOND_ANY_CAP = 2**44


class TallyKeeper:
    """`totals` has the highest of each that the subject has stated."""

    def __init__(self, leader: Leader) -> None:
        self.totals: dict[str, int] = {}
        self._leader, self._stage, self._confirming = leader, leader.stage, True
        self._stage.on_heard.append(self._hear)

    def _hear(self, heard: Heard) -> None:
        if isinstance(tally := heard.message, Tally):
            self.totals |= {name: max(total, self.totals.get(name, 0)) for name, total in tally.totals.items()}
            if self._confirming:
                self._leader.boss.send(tally)

    async def lose_them(self) -> None:
        """Welcome it with lower totals, as a coordinator that was restored from a backup would."""
        stage, leader = self._stage, self._leader
        with stage.checking("TAL-1"):
            await stage.expect(0, Tally, "a Tally of what it has spent", lambda sent: any(sent.totals.values()))
            await leader.dismiss()
            stated, self._confirming = {name: total for name, total in self.totals.items() if total}, False
            await leader.admit(tally=dict.fromkeys(stated, 0))

            def restates(sent: Tally) -> bool:
                return all(sent.totals.get(name, 0) >= total for name, total in stated.items())

            await stage.expect(leader.joined_at, Tally, "its totals, after a Welcome with lower ones", restates)
            await stage.expect(stage.mark(), Tally, "its totals again, since none was sent back", restates)
        self._confirming = True

    async def raise_them(self, would_spend: Callable[[], Awaitable[bool]]) -> None:
        """Welcome it with higher totals, as if it had been restored from a backup itself."""
        with self._stage.checking("TAL-2"):
            require(await would_spend(), "it has stopped spending, though its cap is not reached")
            await self._leader.dismiss()
            await self._leader.admit(tally=dict.fromkeys(self.totals, BEYOND_ANY_CAP))
            require(not await would_spend(), "it goes on spending, though the Welcome's totals are past its cap")
