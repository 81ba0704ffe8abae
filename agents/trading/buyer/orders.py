"""Checks what a buyer is asked to buy, before any of it is listed."""

from collections.abc import Mapping, Sequence

from hushmatch.agents.trading.buyer.config import BuyerConfig
from hushmatch.agents.trading.buyer.scorers import Scorer
from hushmatch.agents.trading.task import Task
from hushmatch.mechanisms.noise import to_milli
from hushmatch.mechanisms.trade_policy import TradePolicy
from hushmatch.protocol import limits
from hushmatch.protocol.values import pack


def check_order(
    tasks: Sequence[Task], scorers: Mapping[str, Scorer], config: BuyerConfig, policy: type[TradePolicy]
) -> None:
    if not tasks or len({task.listing.id for task in tasks}) != len(tasks):
        raise ValueError("buy needs at least one task, and no two with the same name and params")
    if sum(len(pack(task.listing)) for task in tasks) > limits.MAX_LISTED_BYTES:
        raise ValueError(f"tasks and their params may fill {limits.MAX_LISTED_BYTES:,} bytes in all")
    pools: dict[str, float] = {}
    for task in tasks:
        compares = (scorer := scorers.get(task.listing.id)) is not None and scorer.compares
        pooled = not task.params or (task.buys_once if task.pooled is None else task.pooled)
        if task.min_quality and policy.sees_scores:
            problem = f"min_quality needs released scores, and the policy {config.policy} releases none; use default"
        elif compares and task.sellers < 2:
            problem = "Agreement compares the readings of several sellers; set sellers to 3 or more"
        elif compares and to_milli(config.epsilon) < task.sellers:
            problem = f"Agreement shares epsilon among its sellers, so that must be at least {task.sellers / 1000:g}"
        elif pooled and pools.setdefault(task.name, task.min_quality) != task.min_quality:
            problem = "pooled tasks of one name share their ratings, so they need the same min_quality"
        else:
            continue
        raise ValueError(f"task {task.name!r}: {problem}")
