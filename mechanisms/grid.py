"""The grid that turns a context into a cell."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hushmatch.protocol.errors import ContextError
from hushmatch.protocol.values import Secret

Context = Iterable[float] | Mapping[str, float]

DEFAULT_SIDES = {1: 32, 2: 16, 3: 6, 4: 4}
"""Cells along each feature, by the number of features: the finest even grids within 256 cells."""


@dataclass(frozen=True)
class Axis:
    name: str
    low: float
    high: float
    cells: int


class Grid:
    """Cells are numbered with the last feature changing fastest."""

    def __init__(self, axes: Iterable[Axis]) -> None:
        self.axes = tuple(axes)
        self.shape = [axis.cells for axis in self.axes]
        self._scales = [(a.name, a.low, a.high, a.cells / (a.high - a.low), a.cells) for a in self.axes]

    def cell(self, context: Context) -> Secret[int]:
        values = context if type(context) is tuple else self.in_order(context)
        if len(values) != len(self.axes):
            raise ContextError(f"a context has {len(self.axes)} numbers ({self._names()}), not {len(values)}")
        cell = 0
        for value, (name, low, high, scale, cells) in zip(values, self._scales, strict=True):
            try:
                index = int((value - low) * scale) if low <= value <= high else None
            except TypeError, ValueError:
                index = None
            if index is None:
                raise ContextError(
                    f"the context's {name} is out of range: it must be a number from {low:g} to {high:g}"
                )
            cell = cell * cells + (index if index < cells else cells - 1)
        return Secret(cell)

    def centre(self, cell: Secret[int]) -> Secret[list[float]]:
        """The middle of a cell, with every feature scaled to [0, 1]."""
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        return Secret([(cell.reveal() // s % n + 0.5) / n for s, n in zip(strides, self.shape, strict=True)])

    def scaled(self, context: Context) -> list[float]:
        """With every feature scaled to [0, 1]."""
        return [(x - a.low) / (a.high - a.low) for x, a in zip(self.in_order(context), self.axes, strict=True)]

    def in_order(self, context: Context) -> tuple[float, ...]:
        if isinstance(context, Mapping):
            if set(context) != {axis.name for axis in self.axes}:
                raise ContextError(f"a context must name exactly these features: {self._names()}")
            return tuple(context[axis.name] for axis in self.axes)
        if not isinstance(context, Iterable):
            raise ContextError(f"a context is a sequence or a dict of numbers for {self._names()}")
        return tuple(context)

    def _names(self) -> str:
        return ", ".join(axis.name for axis in self.axes)
