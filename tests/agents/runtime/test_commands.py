"""Handlers, collectors and scorers that are ordinary programs."""

import hashlib
import os

import psutil
import pytest
from rig import take, wait_until

from hushmatch.agents import HandlerError, Task


async def test_a_command_gets_the_task_and_no_shell(hushmatch_site):
    handlers = {"sum": ["sha256sum"], "cat": ["cat"], "literal": ["printf", "%s", "$HOME; `id`"]}
    await hushmatch_site.supplier(handlers)
    device, task = await hushmatch_site.device(), os.urandom(3_000_000)
    assert (await device.offload("sum", task)).data[:64].decode() == hashlib.sha256(task).hexdigest()
    assert (await device.offload("cat", task)).data == task
    assert (await device.offload("literal", task)).data == b"$HOME; `id`"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (["false"], "exited with status 1"),
        ({"command": ["sh", "-c", "sleep 4321 & sleep 4321"], "timeout_s": 0.2}, "more than 0.2 s"),
        ({"command": ["yes"], "max_output_bytes": 1000}, "more than 1,000 bytes"),
    ],
)
async def test_limits_end_a_command_and_its_children(hushmatch_site, code, message):
    await hushmatch_site.supplier({"work": code})
    with pytest.raises(HandlerError, match=message):
        await (await hushmatch_site.device()).offload("work", b"")
    wait_until(lambda: all(p.info["cmdline"] != ["sleep", "4321"] for p in psutil.process_iter(["cmdline"])), 5)


async def test_a_collector_is_given_its_task_as_json(hushmatch_site):
    await hushmatch_site.seller({"echo": ["cat"]})
    [delivery] = await take((await hushmatch_site.buyer("city")).buy(Task("echo", {"a": "; rm"})), 1)
    assert delivery.data == b'{"name": "echo", "params": {"a": "; rm"}, "price": 0.0, "buyer": "city"}\n'
