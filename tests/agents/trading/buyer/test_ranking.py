import numpy as np
import pytest
from rig import FAULTS, ledger, maybe, take, virtual

from hushmatch.mechanisms.trade_policy import TradePolicy


class Fragile(TradePolicy):
    def grow(self, tasks, sellers):
        maybe("grow", None)
        super().grow(tasks, sellers)

    def block_size(self, task, seller):
        return maybe("block_size", 4)

    def learn(self, task, seller, count, total):
        maybe("learn", None)
        super().learn(task, seller, count, total)

    def indices(self):
        counts, totals = self.memory
        return maybe("indices", (totals + 4) / (counts + 4))


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        *((step, KeyError("oops")) for step in ("grow", "block_size", "learn", "indices")),
        ("block_size", None),
        ("indices", np.zeros(7)),
    ],
)
@virtual
async def test_a_policy_that_starts_failing_leaves_its_last_rankings_in_use(site, caplog, step, fault):
    FAULTS.clear()
    await site.seller({"noise": lambda task: b"0"}, "a-bad")
    await site.seller({"noise": lambda task: b"1"}, "good")
    buyer = await site.buyer(policy=f"{__name__}:Fragile", epsilon=50.0)
    await take(buyer.buy("noise", score=float), 40)
    FAULTS[step], releases = fault, ledger(buyer).totals.releases
    await site.seller({"other": bytes}, "newcomer")
    assert {delivery.seller for delivery in await take(buyer.buy("noise", score=float), 40)} == {"good"}
    assert "goes on with its last rankings:\nTraceback" in caplog.text
    assert ledger(buyer).totals.releases == releases + 10
