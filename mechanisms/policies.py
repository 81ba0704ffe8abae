"""Policies by name. This file imports none of them, so naming one costs nothing."""

from pkgutil import resolve_name

from hushmatch.protocol.errors import HushmatchError

OFFLOAD_POLICIES = {
    "default": "hushmatch.mechanisms.published_channel:PublishedChannel",
    "epco": "hushmatch.mechanisms.epco:Epco",
    "moc-mab": "hushmatch.mechanisms.epco:MocMab",
    "p-ucb1": "hushmatch.mechanisms.epco:ParetoUcb1",
    "s-ucb1": "hushmatch.mechanisms.epco:ScalarisedUcb1",
    "random": "hushmatch.mechanisms.epco:RandomServer",
}

TRADE_POLICIES = {
    "default": "hushmatch.mechanisms.noised_blocks:NoisedBlocks",
    "dps-cb": "hushmatch.mechanisms.dps_cb:DpsCb",
    "dps-first": "hushmatch.mechanisms.dps_cb:DpsFirst",
    "dps-first-0.2": "hushmatch.mechanisms.dps_cb:DpsFirstFifth",
    "ucb": "hushmatch.mechanisms.dps_cb:Ucb",
    "random": "hushmatch.mechanisms.dps_cb:RandomSellers",
}


class PolicyError(HushmatchError, ValueError):
    """A policy cannot be found, or is of the wrong sort."""


def find_policy[T](name: str, known: dict[str, str], interface: type[T]) -> type[T]:
    """The class for a built-in name or for `module:Class`."""
    target = known.get(name.lower(), name)
    if ":" not in target:
        raise PolicyError(f"there is no policy {name!r} for this market; use {', '.join(known)} or module:Class")
    try:
        policy = resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise PolicyError(f"cannot import the policy {name!r}: {error}") from error
    if not (isinstance(policy, type) and issubclass(policy, interface)):
        raise PolicyError(f"the policy {name!r} must be a subclass of {interface.__module__}.{interface.__name__}")
    return policy
