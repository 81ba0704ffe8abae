"""Gale and Shapley's deferred acceptance."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from functools import partial

from hushmatch.protocol.trading.catalog import Listed
from hushmatch.protocol.trading.interest import Interest
from hushmatch.protocol.trading.taste import turn


def defer[P: Hashable, R: Hashable](
    choices: Mapping[P, Iterable[R]],
    rank_of: Mapping[R, Callable[[P], int | None]],
    quotas: Mapping[P, int],
    capacities: Mapping[R, int],
) -> dict[P, list[R]]:
    """The stable matching that is best for every proposer. Quotas and capacities that are not given are 1.

    `rank_of[receiver](proposer)` is lower for better, and None if the receiver would rather have nobody.
    """
    untried = {proposer: iter(ranking) for proposer, ranking in choices.items()}
    held: defaultdict[R, dict[int, P]] = defaultdict(dict)
    cutoffs: dict[R, int] = {receiver: -1 for receiver, places in capacities.items() if not places}
    for first in choices:
        for _ in range(quotas.get(first, 1)):
            proposer, displaced = first, True
            while displaced:
                displaced = False
                for receiver in untried[proposer]:
                    rank = rank_of[receiver](proposer)
                    if rank is None or rank > (cutoff := cutoffs.get(receiver, rank)):
                        continue
                    holding = held[receiver]
                    holding[rank] = proposer
                    if rank < cutoff:
                        proposer, displaced = holding.pop(cutoff), True
                    if len(holding) == capacities.get(receiver, 1):
                        cutoffs[receiver] = max(holding)
                    break
    matches: dict[P, list[R]] = {proposer: [] for proposer in choices}
    for receiver, holding in held.items():
        for proposer in holding.values():
            matches[proposer].append(receiver)
    return matches


def match_market(
    round: int,
    tasks: Sequence[Listed],
    rankings: Sequence[Iterable[str]],
    wants: Sequence[int],
    interest: Interest,
    present: Container[str],
) -> list[list[str]]:
    """A trading round's outcome: each task's sellers, in order of name. Tasks propose."""
    levels = [interest.takers[task.key] for task in tasks]
    turns = [turn(round, task.buyer, task.listing.id) if count else 0 for task, count in zip(tasks, wants, strict=True)]
    rank_of: dict[str, Callable[[int], int | None]] = {}

    def rank(seller: str, task: int) -> int:
        return levels[task][seller] + turns[task]

    def willing(task: int) -> Iterable[str]:
        for seller in filter(present.__contains__, filter(levels[task].__contains__, rankings[task])):
            if seller not in rank_of:
                rank_of[seller] = partial(rank, seller)
            yield seller

    choices = {task: willing(task) for task in range(len(tasks))}
    quotas = {task: min(count, len(levels[task])) for task, count in enumerate(wants)}
    return [sorted(matched) for matched in defer(choices, rank_of, quotas, interest.capacities).values()]


def stable_match[P: Hashable, R: Hashable](
    proposers: Mapping[P, Sequence[R]], receivers: Mapping[R, Sequence[P]], capacities: Mapping[R, int] | None = None
) -> dict[P, R | None]:
    """Match each proposer to a receiver or to None, stably and as well for the proposers as stability allows.

    Both sides map a name to a list of the other side's names, best first. A pair can match only if each lists the
    other. A receiver takes one proposer unless `capacities` says otherwise.
    """
    for name, places in (capacities or {}).items():
        if name not in receivers:
            raise ValueError(f"capacities names {name!r}, which is not a receiver")
        if places < 0 or places != int(places):
            raise ValueError(f"the capacity of {name!r} must be a whole number of at least 0, not {places!r}")
    known_proposers, known_receivers = set(proposers), set(receivers)
    places_in_list = list(range(max(map(len, receivers.values()), default=0)))
    rank_of: dict[R, Callable[[P], int | None]] = {}
    for receiver, wanted in receivers.items():
        ranks = dict(zip(wanted, places_in_list, strict=False))
        if len(ranks) != len(wanted) or not known_proposers.issuperset(wanted):
            raise _bad_list(receiver, wanted, proposers, "proposer")
        rank_of[receiver] = ranks.get
    for proposer, ranking in proposers.items():
        if len(known_receivers) - len(known_receivers.difference(ranking)) != len(ranking):
            raise _bad_list(proposer, ranking, receivers, "receiver")
    matches = defer(proposers, rank_of, {}, capacities or {})
    return {proposer: matched[0] if matched else None for proposer, matched in matches.items()}


def _bad_list[P: Hashable](owner: object, ranking: Sequence[P], known: Mapping[P, object], side: str) -> ValueError:
    seen = set()
    for name in ranking:
        if name not in known:
            return ValueError(f"{owner!r} lists {name!r}, which is not a {side}")
        if name in seen:
            break
        seen.add(name)
    return ValueError(f"{owner!r} lists {name!r} twice")
