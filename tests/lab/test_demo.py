import asyncio

import pytest
from rig import virtual

from hushmatch.lab.demo import running_demo


@pytest.mark.slow
@virtual
async def test_both_markets_learn_within_the_demos_time(site):
    site.broker.fate = lambda *_: [0.008]
    async with running_demo(site.site, site.machine) as demo:
        await asyncio.sleep(15)
        summary = demo.summary()
    assert all(summary[what]["learned"] < 0.8 * summary[what]["random"] for what in ("trip_ms", "reading_error_c"))
