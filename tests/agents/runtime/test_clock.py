import contextlib

import pytest
from rig import HERE, echo, virtual

from hushmatch.agents.runtime.clock import CLOCK, Clock
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.store import Store

DAY_S = 86400


@pytest.mark.parametrize("shares_its_boot", [False, True], ids=["another machine", "a clone"])
@virtual
async def test_moving_a_store_between_machines_refills_no_budget(site, shares_its_boot):
    await site.supplier({"echo": echo})
    machine, spent = site.machine("pi"), []
    if shares_its_boot:
        machine.boot_id = lambda: "the same"
    for days in (10, 30, 10, 30, 10):
        machine.reboot(uptime_s=days * DAY_S)
        machine.wall_offset_s += 0 if shares_its_boot else 100 * DAY_S
        await (device := await site.device("pi")).offload("echo", b"", HERE)
        spent.append(device.epsilon_spent)
        await site.stop("pi")
    machine.skip(DAY_S / 3)
    await (device := await site.device("pi")).offload("echo", b"", HERE)
    assert [*spent, device.epsilon_spent] == [3, 3, 3, 3, 3, 6]


def test_a_reading_of_the_first_format_keeps_its_total_and_earns_nothing(tmp_path):
    with contextlib.closing(Store.open(tmp_path / "agent.db")) as store:
        store.save(CLOCK, (500.0, 0.0))
        store.commit()
        assert Clock(store, Host()).now_s() == pytest.approx(500, abs=1)
    assert Host().boot_id() == Host().boot_id() != ""
