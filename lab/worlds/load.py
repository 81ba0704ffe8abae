"""Opens a world: JSON, a CSV log or the Google cluster trace."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter, ValidationError

from hushmatch.lab.worlds.generate import grid_places
from hushmatch.lab.worlds.google_trace import read_google_trace
from hushmatch.lab.worlds.logs import read_log, with_preferences
from hushmatch.lab.worlds.tables import read_text
from hushmatch.lab.worlds.world import MarketWorld, OffloadWorld, World, WorldError

Mean = Annotated[float, Field(ge=0, le=1)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Means = Annotated[list[Annotated[list[Mean], Field(min_length=1)]], Field(min_length=1)]
Label = Annotated[str, BeforeValidator(lambda name: str(name) if isinstance(name, int) else name)]


class MarketFile(BaseModel, extra="ignore"):
    kind: Literal["market"]
    version: Literal[1] = 1
    quality: Means
    seller_preferences: list[list[Annotated[int, Field(ge=0)]]]

    def world(self, path: Path) -> MarketWorld:
        tasks, sellers = len(self.quality), len(self.quality[0])
        if any(len(row) != sellers for row in self.quality):
            raise WorldError(f"{path}: every row of quality must have {sellers} sellers, as the first has")
        if len(self.seller_preferences) != sellers:
            raise WorldError(f"{path}: seller_preferences needs one list for each of the {sellers} sellers")
        for seller, ranking in enumerate(self.seller_preferences):
            if len(set(ranking)) != len(ranking) or max(ranking, default=0) >= tasks:
                raise WorldError(
                    f"{path}: seller_preferences[{seller}] must list tasks 0 to {tasks - 1}, each at most once"
                )
        names = [str(n) for n in range(max(tasks, sellers))]
        return MarketWorld(path.name, names[:tasks], names[:sellers], np.array(self.quality), self.seller_preferences)


class ServerEntry(BaseModel):
    name: Label
    supplier: Label
    price: Means
    reliability: Means
    position: tuple[Finite, Finite] | None = None


class OffloadFile(BaseModel, extra="ignore"):
    kind: Literal["offload"]
    version: Literal[1] = 1
    servers: Annotated[list[ServerEntry], Field(min_length=1, max_length=256)]
    density: list[list[Annotated[float, Field(ge=0, allow_inf_nan=False)]]] | None = None
    noise: Annotated[Finite, Field(ge=0)] | None = None

    def world(self, path: Path) -> OffloadWorld:
        grids = [grid for server in self.servers for grid in (server.price, server.reliability)]
        every = [*grids, self.density or [[1.0]]]
        if any(len(row) != len(grid) for grid in every for row in grid):
            raise WorldError(f"{path}: every price, reliability and density grid must be square")
        side = int(np.lcm.reduce([len(grid) for grid in every]))
        if side > 512:
            raise WorldError(f"{path}: the grids need {side} cells a side in common, and the limit is 512")
        *rewards, density = (np.kron(grid, np.ones((side // len(grid),) * 2)).ravel() for grid in every)
        if not density.sum():
            raise WorldError(f"{path}: density must have a weight above 0 somewhere")
        names, suppliers = [s.name for s in self.servers], [s.supplier for s in self.servers]
        if len(set(names)) != len(names):
            names = [f"{server.supplier}/{server.name}" for server in self.servers]
        if len(set(names)) != len(names):
            raise WorldError(f"{path}: a supplier has two servers with one name; rename one")
        means = np.array(rewards).reshape(len(names), 2, -1).transpose(2, 0, 1)
        positions = {name: s.position for name, s in zip(names, self.servers, strict=True) if s.position}
        places, density = grid_places(side), density / density.sum()
        return OffloadWorld(
            path.name, names, suppliers, places, density, means, 1 / side, noise=self.noise, positions=positions
        )


def load_world(path: Path, preferences: Path | None = None) -> World:
    world = _read(path)
    if preferences is None:
        return world
    if not isinstance(world, MarketWorld):
        raise WorldError(f"{path}: sellers' preferences apply to markets, and this is an offloading world")
    return with_preferences(world, preferences)


def _read(path: Path) -> World:
    if path.is_dir():
        return read_google_trace(path)
    text = read_text(path)
    if not text.lstrip().startswith(("{", "[")) and ".json" not in path.name.lower():
        return read_log(path, text)
    try:
        files = TypeAdapter[MarketFile | OffloadFile](Annotated[MarketFile | OffloadFile, Field(discriminator="kind")])
        return files.validate_json(text).world(path)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"][1:]).lstrip(".")
        if first["type"].startswith("union_tag"):
            raise WorldError(f'{path}: kind: must be "market" or "offload"') from None
        raise WorldError(f"{path}: {place + ': ' if place else ''}{first['msg']}") from None
