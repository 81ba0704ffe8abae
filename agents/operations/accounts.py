"""Reads an agent's ledger and receipts, whether or not it is running."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from hushmatch.agents.config.base import AgentConfig
from hushmatch.agents.config.roles import a_role
from hushmatch.agents.custom.config import CustomConfig
from hushmatch.agents.errors import ConfigError
from hushmatch.agents.offloading.device.config import DeviceConfig
from hushmatch.agents.offloading.device.labeller import budget_of
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.ledger import SHOWN_RELEASES, Ledger, Totals
from hushmatch.agents.runtime.store import Store
from hushmatch.mechanisms.budget import DAY_S
from hushmatch.protocol.errors import HushmatchError
from hushmatch.protocol.limits import PRICE_SCALE
from hushmatch.protocol.rounds.history import split_round
from hushmatch.protocol.values import unpack

SECRETS = {"device": "context", "supplier": "outcome", "buyer": "score", "agent": "value"}
"""What each role that keeps a ledger hides with its noise."""
RECEIPT_COLUMNS = ["time", "round", "payer", "payee", "task", "item", "count", "price", "amount"]
TOTAL_COLUMNS = ["since", "until", "payer", "payee", "count", "amount"]


@dataclass(frozen=True)
class Spending:
    agent: str
    role: str
    releases: int
    epsilon_today: float  # This sums the last 24 hours of the machine's uptime.
    epsilon_lifetime: float
    epsilon_per_secret: float  # This is the most that one secret has cost.
    unbounded: bool
    daily_budget: float | None
    lifetime_budget: float | None
    next_release_s: float | None
    meaning: str
    recent: list[dict[str, Any]]


def spending(config: AgentConfig, recent: int = SHOWN_RELEASES) -> Spending:
    if config.role not in SECRETS:
        raise ConfigError(
            f"{config.source}: {a_role(config.role)} releases nothing; "
            "only devices, suppliers, buyers and your own agents keep a ledger"
        )
    totals, today_milli, rows, clock_s = Totals(), 0.0, [], 0.0
    with _store_of(config) as store:
        if store:
            ledger = Ledger(store, Host())
            totals, clock_s = ledger.totals, ledger.clock.now_s()
            today_milli, rows = ledger.spent_milli_since(clock_s - DAY_S), list(islice(ledger.releases(), recent))
        device = config if isinstance(config, DeviceConfig) else None
        wait_s = budget_of(device, store).wait_s(clock_s) if device else None
    lifetime = totals.epsilon_milli / 1000
    daily_budget, lifetime_budget = _caps(config)
    # A device or a user's agent may release one secret again and again, and those are the roles with budgets.
    each = math.inf if math.isinf(totals.each) else totals.each if daily_budget is None else lifetime
    return Spending(
        agent=config.topics().name,
        role=config.role,
        releases=totals.releases,
        epsilon_today=today_milli / 1000,
        epsilon_lifetime=totals.epsilon,
        epsilon_per_secret=each,
        unbounded=totals.unbounded,
        daily_budget=daily_budget,
        lifetime_budget=lifetime_budget,
        next_release_s=wait_s,
        meaning=_meaning(config.role, totals, each),
        recent=[
            {
                "time": _iso(time),
                "what": what,
                "count": count,
                "epsilon": milli / 1000,
                "released": _plain(unpack(detail)),
            }
            for _, time, what, count, milli, detail in rows
        ],
    )


def moment(text: str) -> datetime:
    """A date or a time in ISO 8601. With no offset it is in UTC, as receipts are, wherever the machine stands."""
    try:
        read = datetime.fromisoformat(text.strip())
        return (read if read.tzinfo else read.replace(tzinfo=UTC)).astimezone(UTC)
    except ValueError, OverflowError:
        raise ValueError(
            f"{text!r} is not a date such as 2027-01-31, or a time such as 2027-01-31T09:00+01:00"
        ) from None


def receipts(
    config: AgentConfig, since: datetime | None = None, until: datetime | None = None
) -> Iterator[list[object]]:
    """A row of `RECEIPT_COLUMNS` for each batch of tasks run or data delivered, from `since` and before `until`.

    Those that have been folded come first, with a date for their time, and no round.
    """
    sides, period = _sides(config), _period(since, until)
    with _ledger_for(config, period) as ledger:
        for time, _, party, item, name, count, price in ledger.folded(*period) if ledger else ():
            day = datetime.fromtimestamp(time // DAY_S * DAY_S, UTC).date().isoformat()
            yield [day, None, *sides(party), name, item, count, _money(price), _money(count * price)]
        for time, round, party, item, name, count, price in ledger.receipts(*period) if ledger else ():
            money = _money(price), _money(count * price)
            yield [_iso(time), split_round(round)[1], *sides(party), name, item, count, *money]


def owed(config: AgentConfig, since: datetime | None = None, until: datetime | None = None) -> Iterator[list[object]]:
    """A row of `TOTAL_COLUMNS` for each party in those receipts."""
    sides, bounds = _sides(config), [bound and bound.isoformat() for bound in (since, until)]
    with _ledger_for(config, period := _period(since, until)) as ledger:
        totals = ledger.owed(*period) if ledger else {}
    for party, (count, amount) in sorted(totals.items()):
        yield [*bounds, *sides(party), count, _money(amount)]


def _sides(config: AgentConfig) -> Callable[[str], tuple[str, str]]:
    """From the other party to the payer and the payee."""
    if config.role not in ("device", "supplier", "buyer", "seller"):
        raise ConfigError(
            f"{config.source}: {a_role(config.role)} keeps no receipts; devices, suppliers, buyers and sellers do"
        )
    me, pays = config.topics().name, config.role in ("device", "buyer")
    return lambda party: (me, party) if pays else (party, me)


def _period(since: datetime | None, until: datetime | None) -> tuple[float, float]:
    return since.timestamp() if since else -math.inf, until.timestamp() if until else math.inf


@contextlib.contextmanager
def _store_of(config: AgentConfig) -> Iterator[Store | None]:
    if not Store.has_existed(config.store):
        yield None
        return
    with contextlib.closing(Store.inspect(config.store)) as store:
        yield store


@contextlib.contextmanager
def _ledger_for(config: AgentConfig, period: tuple[float, float]) -> Iterator[Ledger | None]:
    """One that can answer exactly for this period. It is read at one instant, since the agent may be folding."""
    with _store_of(config) as store:
        if not store:
            yield None
            return
        list(store.query("BEGIN"))
        ledger = Ledger(store, Host())
        for bound in period:
            if any(ledger.folded(bound, bound)):
                day = datetime.fromtimestamp(bound, UTC).date()
                raise HushmatchError(
                    f"{_iso(bound)} falls among receipts that have been folded into totals for the day {day}, in UTC; "
                    f"use {day} or {day + timedelta(days=1)} in its place"
                )
        yield ledger


def _caps(config: AgentConfig) -> tuple[float | None, float | None]:
    if isinstance(config, DeviceConfig):
        return config.daily_budget, config.lifetime_cap
    return (config.daily_budget, config.lifetime_budget) if isinstance(config, CustomConfig) else (None, None)


def _meaning(role: str, totals: Totals, each: float) -> str:
    if math.isinf(each):
        return (
            "A policy with no finite ε has been used. An observer who watches for long enough can learn what it hides."
        )
    if not totals.releases and not totals.unbounded:
        return "Nothing has been released, so an observer has learned nothing from this agent's noised values."

    def guess(epsilon: float) -> str:
        chance = 100 / (1 + math.exp(-epsilon))
        return "almost always" if chance > 99.9 else f"at most {chance:.1f}% of the time"

    secret = SECRETS[role]
    if role in ("device", "agent"):
        together = f" If it had the same {secret} at all {totals.releases:,} of its releases, then {guess(each)}."
        return (
            f"Take any two {secret}s that were equally likely. From one release, an observer can tell "
            f"which this {role} had {guess(totals.each)}.{together if totals.releases > 1 else ''}"
        )
    reuse = (
        f"This policy reuses every {secret}, so the figure grows without limit as it runs."
        if totals.unbounded
        else f"Each {secret} enters one release, so this does not grow with their number."
    )
    if role == "buyer":
        reuse += " Under Agreement, the figure covers all the scores that one reading moves."
    return (
        f"An observer who knew all the other {secret}s could tell the best value of one from the worst {guess(each)}. "
        f"{reuse} Which {'server' if role == 'supplier' else 'seller'} is better on average is not hidden."
    )


def _iso(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")


def _money(millionths: int) -> str:
    whole, part = divmod(millionths, PRICE_SCALE)
    return f"{whole}.{part:06}".rstrip("0").rstrip(".")


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return (
        [_plain(item) for item in value]
        if isinstance(value, list)
        else value.hex()
        if isinstance(value, bytes)
        else value
    )
