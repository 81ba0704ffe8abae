"""`Seller`, as programs use it."""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from inspect import iscoroutinefunction
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError

from hushmatch.agents.config.file import ConfigSource, load_config
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.facade import Facade, both_forms, runner_of
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.user_code import UserFunction, resolve
from hushmatch.agents.trading.seller.collectors import Collectors, wanted
from hushmatch.agents.trading.seller.config import SellerConfig, Where
from hushmatch.agents.trading.seller.parts import SellerParts
from hushmatch.agents.trading.seller.preferences import Rank, Wishes
from hushmatch.protocol import limits
from hushmatch.protocol.trading.messages import Wanted
from hushmatch.protocol.values import to_millionths


class Seller(Facade[SellerParts]):
    """Collects data for buyers. `collectors` maps task names, best first, to functions of a `Task`.

    `rank` gives a `Task` a number, higher for better, or None to refuse it. With `processes`, collectors run in
    worker processes, as under `hushmatch run`.
    """

    def __init__(
        self,
        config: ConfigSource,
        collectors: Mapping[str, UserFunction] | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        rank: Rank | None = None,
        processes: bool = False,
        host: Host | None = None,
    ) -> None:
        checked = cast(SellerConfig, load_config(config, "seller"))
        self._collectors = Collectors(checked, collectors, processes)
        if where is not None:
            checked = checked.model_copy(update={"where": _checked_where(where)})
        if rank is None and checked.rank:
            rank = _configured_rank(checked, checked.rank)
        super().__init__(checked, host, partial(SellerParts, checked, self._collectors, _plain_function(rank)))

    @both_forms
    def prefer(
        self,
        tasks: Iterable[str] | None = None,
        *,
        min_price: float | None = None,
        capacity: int | None = None,
        where: Mapping[str, Any] | None = None,
        rank: Rank | None = None,
    ) -> None:
        """Change what this seller accepts, from the next round on. `tasks` holds names or "BUYER/NAME", best first.

        What is not given stays as it is, and `rank` is run again at once.
        """
        driver = runner_of(self).running()
        old, turns = driver.parts.preferring.wishes, driver.services.turns
        wishes = Wishes(
            old.tasks if tasks is None else self._wanted(tasks),
            old.where if where is None else _checked_where(where),
            old.min_price if min_price is None else to_millionths(arguments.number(min_price, "min_price", 0, 1e9)),
            old.capacity if capacity is None else arguments.whole_number(capacity, "capacity", 0, limits.MAX_TASKS),
            _plain_function(rank) or old.rank,
        )
        driver.parts.preferring.prefer(wishes, turns.loop.time())
        turns.soon()

    def _wanted(self, tasks: Iterable[str]) -> list[Wanted]:
        entries = list(tasks)
        if isinstance(tasks, str) or not all(isinstance(entry, str) for entry in entries):
            raise TypeError("tasks must be a list of names")
        if len(entries) > limits.MAX_WANTED:
            raise ValueError(f"a seller lists at most {limits.MAX_WANTED} tasks")
        listed = list(map(wanted, entries))
        for entry, place in zip(entries, listed, strict=True):
            if self._collectors.find(place.buyer, place.task) is None:
                raise ValueError(f"{self.name} has no collector for {entry!r}")
        return listed


def _plain_function(rank: object) -> Rank | None:
    if rank is not None and (not callable(rank) or iscoroutinefunction(rank)):
        raise TypeError("rank must be a plain function of a Task, and not async")
    return rank


def _configured_rank(config: SellerConfig, name: str) -> Rank | None:
    try:
        return _plain_function(resolve(config, "rank", name))
    except TypeError as error:
        raise ConfigError(f"{config.source}: {error}; {name} is not") from None


def _checked_where(where: object) -> dict[str, list[str]]:
    try:
        return _where_adapter().validate_python(where)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]["msg"].removeprefix("Value error, ")
        raise ValueError(f"where must map parameters' names to their values: {problem}") from None


@cache
def _where_adapter() -> TypeAdapter[dict[str, list[str]]]:
    return TypeAdapter(Where)
