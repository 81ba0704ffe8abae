"""The features of a context, as the configs of a site, a device and a manager state them."""

import math
from typing import Annotated, Self

from pydantic import Field, model_validator

from hushmatch.agents.config.base import (
    Finite,
    require_distinct,
)
from hushmatch.broker.settings import Settings
from hushmatch.mechanisms.grid import DEFAULT_SIDES, Axis, Grid
from hushmatch.protocol import limits
from hushmatch.protocol.values import Kind


class Feature(Settings):
    name: Kind
    low: Finite = 0
    high: Finite = 1
    cells: Annotated[int, Field(ge=1)] | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be less than high")
        return self


class Featured(Settings):
    features: Annotated[list[Feature], Field(min_length=1, max_length=limits.MAX_FEATURES)] = Field(
        default_factory=lambda: [Feature(name="x1"), Feature(name="x2")]
    )

    def grid(self) -> Grid:
        side = DEFAULT_SIDES[len(self.features)]
        return Grid(Axis(f.name, f.low, f.high, f.cells or side) for f in self.features)

    @model_validator(mode="after")
    def _small_enough(self) -> Self:
        if (cells := math.prod(self.grid().shape)) > limits.MAX_CELLS:
            raise ValueError(
                f"features: the grid has {cells} cells, and the limit is {limits.MAX_CELLS}; lower `cells`"
            )
        require_distinct("features", [feature.name for feature in self.features])
        return self
