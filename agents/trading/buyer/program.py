"""What a buyer does under `hushmatch run`: it buys its config's `[[tasks]]`, and saves each delivery in a file."""

from pathlib import Path

from hushmatch.agents.errors import ConfigError, StorageError
from hushmatch.agents.runtime.facade import Program, runner_of
from hushmatch.agents.runtime.payloads import as_text
from hushmatch.agents.runtime.user_code import policy_class
from hushmatch.agents.trading.buyer.config import BuyerConfig
from hushmatch.agents.trading.buyer.delivery import Delivery
from hushmatch.agents.trading.buyer.facade import Buyer
from hushmatch.agents.trading.buyer.orders import check_order
from hushmatch.agents.trading.buyer.purchases import in_words
from hushmatch.agents.trading.buyer.scorers import Scorer, ScorerLoader
from hushmatch.agents.trading.task import Task
from hushmatch.broker.files import write_private
from hushmatch.mechanisms.policies import TRADE_POLICIES
from hushmatch.mechanisms.trade_policy import TradePolicy


def programs(config: BuyerConfig, processes: bool) -> list[Program]:
    if not config.tasks:
        raise ConfigError(f"{config.source}: tasks: `run` needs at least one [[tasks]] table to know what to buy")
    tasks, loader = [entry.task() for entry in config.tasks], ScorerLoader(config, processes)
    scorers: dict[str, Scorer] = {}
    for number, (entry, task) in enumerate(zip(config.tasks, tasks, strict=True), 1):
        if (id := task.listing.id) in scorers:
            raise ConfigError(f"{config.source}: tasks[{number}]: an earlier task has the same name and params")
        if entry.scorer:
            scorers[id] = loader.named(f"tasks[{number}].scorer", entry.scorer)
        elif agreement := entry.agreement:
            key = f"tasks[{number}].agreement.parse"
            scorers[id] = loader.named_agreement(key, agreement.parse, agreement.tolerance)
    policy = policy_class(config, config.policy, TRADE_POLICIES, TradePolicy)
    try:
        check_order(tasks, scorers, config, policy)
    except ValueError as error:
        raise ConfigError(f"{config.source}: tasks: {error}") from None
    output = config.output or Path(f"{config.store.with_suffix('')}-deliveries")

    def save(delivery: Delivery) -> None:
        folder = _folder(delivery.task)
        write_private(output / folder / delivery.id, as_text(delivery.data))
        if delivery.consensus is not None:
            write_private(output / f"{folder}-consensus" / delivery.id, as_text(delivery.consensus))

    async def program(buyer: Buyer) -> None:
        driver = runner_of(buyer).running()
        for scorer in scorers.values():
            if scorer.routine:
                await scorer.routine.open(driver.services.workers)
        for task in tasks:
            driver.services.out.note("saves %s in %s", in_words(task), output / _folder(task))
        try:
            output.mkdir(0o700, parents=True, exist_ok=True)
            for delivery in buyer.interrupted():
                save(delivery)
            async for delivery in driver.parts.handover.deliveries(tasks, scorers):
                await driver.services.workers.call(save, delivery)
        except OSError as error:
            raise StorageError(f"{config.source}: output: cannot save deliveries in {output}: {error}") from None
        driver.services.out.note("has reached the max_spend of every task")
        driver.services.turns.soon()

    return [program]


def _folder(task: Task) -> str:
    return "".join(c if c.isalnum() else "_" for c in task.name[:40]) + f"-{task.listing.id[:8]}"
