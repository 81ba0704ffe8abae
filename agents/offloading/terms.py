"""The manager's terms, as a device or a supplier has agreed to them."""

from hushmatch.agents.errors import ConfigError
from hushmatch.agents.runtime.ledger import Ledger
from hushmatch.protocol.errors import Violation
from hushmatch.protocol.messages import KindTerms, Terms


class AgreedTerms:
    """`current` is None until the first session."""

    def __init__(self, config_file: object, policy: str, ledger: Ledger) -> None:
        self.current: Terms | None = None
        self._config_file, self._policy, self._ledger = config_file, policy, ledger

    @property
    def bidding(self) -> bool:
        return bool(self.current and self.current.bidding)

    def of(self, kind: str) -> KindTerms:
        assert self.current
        return self.current.of(kind)

    def joined(self, terms: Terms | None, now: float) -> None:
        """A bidding policy has no finite ε, so the manager's word is not enough to start one."""
        if terms is None:
            raise Violation("malformed", "the manager sent no terms")
        if terms.bidding and terms.bidding != self._policy:
            raise ConfigError(
                f"{self._config_file}: policy: the manager runs {terms.bidding!a}, whose privacy cost has no limit; "
                "set the same policy here to agree to that"
            )
        if terms.bidding:
            self._ledger.unbounded()
        self.current = terms
