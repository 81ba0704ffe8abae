"""A seller's collectors, and the names under which it lists them."""

import json
import re
from collections.abc import Mapping
from typing import Any

from hushmatch.agents.errors import ConfigError
from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.calls.call import Conversions, Routine
from hushmatch.agents.runtime.calls.workers import Workers
from hushmatch.agents.runtime.user_code import Loader, UserFunction
from hushmatch.agents.trading.seller.config import SellerConfig
from hushmatch.agents.trading.task import from_plain
from hushmatch.protocol import limits
from hushmatch.protocol.trading.messages import Wanted
from hushmatch.protocol.trading.taste import entry_for
from hushmatch.protocol.values import NAME_PATTERN

ANY_BUYER = "*"


def wanted(entry: str) -> Wanted:
    """Read `NAME` or `BUYER/NAME`. Whatever could be a buyer's name is one, so a task `air/pm25` is `*/air/pm25`."""
    buyer, _, task = entry.partition("/")
    if task and (buyer == ANY_BUYER or re.fullmatch(NAME_PATTERN, buyer)):
        return Wanted(buyer=None if buyer == ANY_BUYER else buyer, task=arguments.task_name(task, "a task's name"))
    return Wanted(buyer=None, task=arguments.task_name(entry, "a task's name"))


class Collectors:
    """`listed` is in the order given, which is the seller's first list."""

    def __init__(self, config: SellerConfig, given: Mapping[str, UserFunction] | None, processes: bool) -> None:
        loader = Loader(config, processes, Conversions(argument="hushmatch.agents.trading.task:from_plain"), _as_json)
        named = loader.gather("collectors", config.collectors, given)
        if not 0 < len(named) <= limits.MAX_WANTED:
            raise ConfigError(
                f"{config.source}: collectors: a seller needs 1 to {limits.MAX_WANTED}; "
                'add a line such as  load = ["cat", "/proc/loadavg"]  under [collectors]'
            )
        self.listed = [wanted(entry) for entry in named]
        self._functions = {(w.buyer, w.task): f for w, f in zip(self.listed, named.values(), strict=True)}

    async def open(self, workers: Workers) -> None:
        for collector in self._functions.values():
            await collector.open(workers)

    def find(self, buyer: str | None, task: str) -> Routine | None:
        return entry_for(self._functions, buyer, task)


def _as_json(plain: list[Any]) -> bytes:
    task = from_plain(plain)
    fields = {"name": task.name, "params": task.params, "price": task.price, "buyer": task.buyer}
    return json.dumps(fields).encode() + b"\n"
