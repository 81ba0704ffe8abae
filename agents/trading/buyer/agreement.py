"""`Agreement`, as programs state it."""

import math
from dataclasses import KW_ONLY, dataclass

from hushmatch.agents.runtime import arguments
from hushmatch.agents.runtime.user_code import UserFunction


@dataclass(frozen=True)
class Agreement:
    """Scores a round's readings by how well they agree with their weighted consensus, when nobody knows the truth.

    `parse` turns a delivery's data into a reading. With a `tolerance`, readings are numbers, which agree when they
    are no further apart than that. Without one they are labels, which agree when they are equal.
    """

    parse: UserFunction | None = None
    _: KW_ONLY
    tolerance: float | None = None

    def __post_init__(self) -> None:
        if self.parse is not None:
            arguments.function(self.parse, "Agreement's first argument, which parses the data,")
        if self.tolerance is not None:
            if not 0 <= (tolerance := arguments.number(self.tolerance, "tolerance")) < math.inf:
                raise ValueError("tolerance must be a finite number, and at least 0")
            object.__setattr__(self, "tolerance", tolerance)
        elif self.parse is float:
            raise ValueError("numbers need a tolerance, as in Agreement(float, tolerance=3)")
