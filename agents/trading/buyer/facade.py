"""`Buyer`, as programs use it."""

import re
from collections.abc import AsyncGenerator, Callable, Sequence
from functools import partial
from typing import Any, cast

from hushmatch.agents.config.file import NAME_RULE, ConfigSource, load_config
from hushmatch.agents.runtime.facade import Facade, both_forms, runner_of
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.user_code import UserFunction, policy_class
from hushmatch.agents.trading.buyer.agreement import Agreement
from hushmatch.agents.trading.buyer.config import BuyerConfig
from hushmatch.agents.trading.buyer.delivery import Delivery
from hushmatch.agents.trading.buyer.exclusions import Blocks
from hushmatch.agents.trading.buyer.orders import check_order
from hushmatch.agents.trading.buyer.parts import BuyerParts
from hushmatch.agents.trading.buyer.purchases import MatchId
from hushmatch.agents.trading.buyer.ratings import Rating
from hushmatch.agents.trading.buyer.scorers import ScorerLoader
from hushmatch.agents.trading.task import Task
from hushmatch.mechanisms.noise import quantise
from hushmatch.mechanisms.policies import TRADE_POLICIES
from hushmatch.mechanisms.trade_policy import TradePolicy
from hushmatch.protocol import limits
from hushmatch.protocol.values import NAME_PATTERN


class Buyer(Facade[BuyerParts]):
    """Buys data from sellers, and learns from its own noised scores which of them are good.

    With `processes`, scorers run in worker processes, as under `hushmatch run`.
    """

    def __init__(self, config: ConfigSource, *, processes: bool = False, host: Host | None = None) -> None:
        checked = cast(BuyerConfig, load_config(config, "buyer"))
        policy = policy_class(checked, checked.policy, TRADE_POLICIES, TradePolicy)
        self._scorers = ScorerLoader(checked, processes)
        self._check_order = partial(check_order, config=checked, policy=policy)
        super().__init__(checked, host, partial(BuyerParts, checked, policy, self._rate))

    @both_forms
    def buy(self, *tasks: Task | str, score: UserFunction | Agreement | None = None) -> AsyncGenerator[Delivery]:
        """Trade for as long as this is iterated, or until every task has reached its `max_spend`.

        `score` rates each delivery's data, from 0 to 1, or is an `Agreement`. Without it, call `rate` at any time.
        """
        checked, scorer = [_as_task(task) for task in tasks], None if score is None else self._scorers.passed(score)
        scorers = {task.listing.id: scorer for task in checked} if scorer else {}
        self._check_order(checked, scorers)
        return runner_of(self).running().parts.handover.deliveries(checked, scorers)

    @both_forms
    async def rate(self, delivery_id: str, score: float) -> None:
        """Say how good a delivery was, from 0 to 1, in this run or a later one. Only its first rating counts."""
        if not isinstance(delivery_id, str):
            raise TypeError(f"delivery_id must be a delivery's id, which is text, not {type(delivery_id).__name__}")
        await self._rate(runner_of(self).running().parts.inbox.find(delivery_id), score)

    @both_forms
    def ratings(self, task: Task | str | None = None) -> list[Rating]:
        """What released scores say of each seller, best first: at every task, at one, or at all that have a name."""
        if task is not None:
            _as_task(task)
        parts = runner_of(self).started().parts
        return parts.ratings.listed(parts.stops.pairs, parts.blocks.sellers, task)

    @both_forms
    def block(self, *sellers: str) -> None:
        """Buy nothing more from these sellers until `unblock`, even after a restart."""
        self._change_blocks(Blocks.add, sellers)

    @both_forms
    def unblock(self, *sellers: str) -> None:
        self._change_blocks(Blocks.remove, sellers)

    @both_forms
    def blocked(self) -> list[str]:
        """The sellers that `block` or the config has named."""
        return sorted(runner_of(self).started().parts.blocks.sellers)

    @both_forms
    def unsold(self) -> list[Task]:
        """The tasks being bought that no seller of the zone accepts, as the platform last said."""
        purchases = runner_of(self).started().parts.purchases.bought.values()
        return [purchase.task for purchase in purchases if purchase.unsold and purchase.task]

    @both_forms
    def spent(self, task: Task | str) -> float:
        """What a task has cost over its life, counting deliveries that are still awaited."""
        purchase = runner_of(self).started().parts.purchases.by_id.get(_as_task(task).listing.id)
        return purchase.spent / limits.PRICE_SCALE if purchase else 0.0

    @both_forms
    def interrupted(self) -> list[Delivery]:
        """Deliveries that the program had in hand when it last failed. Deal with them before the next `buy`."""
        return runner_of(self).running().parts.handover.interrupted()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        runner = runner_of(self)
        if error is None and (driver := runner.driver) and driver.life.running and not driver.life.leaving:
            driver.parts.handover.done_with_all()
        await runner.exit(error)

    @both_forms
    async def _rate(self, match: MatchId, score: Any) -> None:
        try:
            float(score)
        except OverflowError:
            score = score > 0
        except TypeError, ValueError:
            raise TypeError(f"a score must be a number from 0 to 1, not {type(score).__name__}") from None
        driver = runner_of(self).running()
        driver.parts.handover.rate(match, quantise(score))
        await driver.services.turns.stored()

    def _change_blocks(self, change: Callable[[Blocks, list[str]], None], sellers: Sequence[object]) -> None:
        names, driver = [_as_seller(seller) for seller in sellers], runner_of(self).running()
        driver.services.turns.check_caller()
        change(driver.parts.blocks, names)
        driver.parts.purchases.changed = True  # The platform then hears in the next turn, and not at the next tick.
        driver.services.turns.flush()
        driver.services.turns.soon()


def _as_seller(seller: object) -> str:
    if not isinstance(seller, str):
        raise TypeError(f"a seller is given by its name, not as {type(seller).__name__}; pass a list as *sellers")
    if not re.fullmatch(NAME_PATTERN, seller):
        raise ValueError(f"{seller[:60]!a} cannot be a seller: {NAME_RULE}")
    return str(seller)


def _as_task(task: object) -> Task:
    if not isinstance(task, Task | str):
        raise TypeError(f"a task is a Task or a name, not {type(task).__name__}; pass a list of them as *tasks")
    return Task(task) if isinstance(task, str) else task
