import asyncio

import pytest
from rig import now, virtual

from hushmatch.broker.delivery_check import DeliveryCheck


@pytest.mark.parametrize("deaf_at_s", [1, 60, 700, 3600])
@pytest.mark.parametrize(("is_busy", "within_s"), [(True, 130), (False, 915)])
@virtual
async def test_a_deaf_link_is_found_in_time_and_a_busy_one_sends_no_checks(site, deaf_at_s, is_busy, within_s):
    check, deaf_at, sent_at = DeliveryCheck("own"), now() + deaf_at_s, []

    async def send(topic, payload):
        sent_at.append(now())
        check.delivered = now() < deaf_at

    checking = asyncio.create_task(check.until_deaf(send))
    while is_busy and now() < deaf_at:
        check.delivered = True
        await asyncio.sleep(1)
    await checking
    assert 0 < now() - deaf_at < within_s and sum(at < deaf_at for at in sent_at) <= (0 if is_busy else 9)
