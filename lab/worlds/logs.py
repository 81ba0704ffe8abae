"""Turns users' CSV logs into worlds."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
lazy from scipy.spatial import KDTree

from hushmatch.lab.worlds.tables import Table, folded, numbered, read_table, read_text
from hushmatch.lab.worlds.world import Indexes, LoggedRows, MarketWorld, OffloadWorld, World, WorldError, scaled_to_fit
from hushmatch.mechanisms.channel_design import Array
from hushmatch.protocol.limits import MAX_FEATURES

MAX_PAIRS = 20_000_000  # This limits contexts times servers, or tasks times sellers.
MAX_SERVERS = 256
REWARDS = ("price", "reliability")


def read_log(path: Path, text: str) -> World:
    def is_header(cells: set[str]) -> bool:
        return {"task", "seller"} <= cells or {"x1", "server"} <= cells

    expected = "task,seller,quality for a market, or x1,x2,supplier,server and price or reliability for offloading"
    table = read_table(path, _without_torn_rows(text), is_header, expected)
    return _market(table) if "seller" in table.header else _offloading(table)


def _without_torn_rows(text: str) -> str:
    """A power cut leaves a device's own log with half a row or a run of NULs, at its end or before a later row."""
    if not (header := re.match(r"((?:x\d,)+)supplier,server,price,reliability\n", text)):
        return text
    whole = re.compile(rf"(?:[01]\.\d{{4}},){{{header[1].count(',')}}}(?:[\w-]+,){{2}}[01]\.\d{{4}},[01]\.\d{{4}}$")
    lines = text.split("\n")
    if not ("\0\0" in text or any(map(whole.match, lines[1:4]))):
        return text
    for number, line in enumerate(lines):
        if number and not whole.match(line):
            after = whole.search(line)
            is_joined = after and re.match(r"[01]\.", line[: after.start()])
            if is_joined or "\0\0" in line or (number == len(lines) - 1 and re.match(r"[01](\.|$)", line)):
                lines[number] = after[0] if after else ""
    return "\n".join(lines)


def _market(table: Table) -> MarketWorld:
    if "quality" not in table.header:
        raise WorldError(f"{table.path}: a market log needs a quality column")
    (tasks, task_of), (sellers, seller_of) = numbered(table.names("task")), numbered(table.names("seller"))
    rows, means = group(table.path, task_of, seller_of, table.numbers("quality", 0, 1)[:, None])
    preferences = [np.flatnonzero(logged).tolist() for logged in rows.counts.T]  # A pair with no rows cannot trade.
    return MarketWorld(table.path.name, tasks, sellers, means[:, :, 0], preferences, rows)


def _offloading(table: Table) -> OffloadWorld:
    features = sorted((name for name in table.header if re.fullmatch(r"x\d+", name)), key=lambda name: int(name[1:]))
    if features != [f"x{n + 1}" for n in range(min(len(features), MAX_FEATURES))]:
        raise WorldError(f"{table.path}: the context columns must be x1, x2... with no gap, and at most {MAX_FEATURES}")
    present = [name for name in REWARDS if name in table.header]
    if not present:
        raise WorldError(f"{table.path}: an offload log needs a price column, a reliability column or both")
    values = np.stack([table.numbers(name if name in present else present[0], 0, 1) for name in REWARDS], axis=1)
    servers = table.names("server")
    suppliers = table.names("supplier") if "supplier" in table.header else servers
    contexts = np.stack([table.numbers(name) for name in features], axis=1)
    world = offload_log(table.path, contexts, list(zip(suppliers, servers, strict=True)), values)
    return world if len(present) == 2 else replace(world, psi=float(present == ["price"]))


def offload_log(path: Path, contexts: Array, servers: list[tuple[str, str]], values: Array) -> OffloadWorld:
    """A world from rows of a context, a (supplier, server) and two rewards."""

    numbers: dict[tuple[str, str], int] = {}
    server_of = np.array([numbers.setdefault(server, len(numbers)) for server in servers])
    if len(numbers) > MAX_SERVERS:
        raise WorldError(f"{path}: {len(numbers)} servers are more than the limit of {MAX_SERVERS}")
    distinct_contexts, place_of = np.unique(contexts, axis=0, return_inverse=True)
    places = scaled_to_fit(distinct_contexts)
    rows, means = group(path, place_of.ravel(), server_of, values)
    for server in range(len(numbers)):
        logged, missing = np.flatnonzero(rows.counts[:, server]), np.flatnonzero(rows.counts[:, server] == 0)
        nearest = logged[KDTree(places[logged]).query(places[missing])[1]]
        for by_place in (rows.starts, rows.counts, means):
            by_place[missing, server] = by_place[nearest, server]
    distinct = len({server for _, server in numbers}) == len(numbers)
    names = [server if distinct else f"{supplier}/{server}" for supplier, server in numbers]
    density = np.bincount(place_of.ravel()) / len(contexts)
    return OffloadWorld(
        path.name,
        names,
        [supplier for supplier, _ in numbers],
        places,
        density,
        means,
        0,
        rows,
        None,
        distinct_contexts,
    )


def group(path: Path, first: Indexes, second: Indexes, values: Array) -> tuple[LoggedRows, Array]:
    """Rows by pair, and each pair's means."""
    shape = (int(first.max()) + 1, int(second.max()) + 1)
    if (size := shape[0] * shape[1]) > MAX_PAIRS:
        raise WorldError(f"{path}: {shape[0]} x {shape[1]} pairs are more than {MAX_PAIRS:,}; round or sample the log")
    pair = first * shape[1] + second
    counts = np.bincount(pair, minlength=size)
    means = np.stack([np.bincount(pair, column, size) for column in values.T], axis=1) / np.maximum(counts, 1)[:, None]
    rows = LoggedRows(
        values[np.argsort(pair, kind="stable")], (counts.cumsum() - counts).reshape(shape), counts.reshape(shape)
    )
    return rows, means.reshape(*shape, -1)


def with_preferences(world: MarketWorld, path: Path) -> MarketWorld:
    """Apply a `seller,task` file, in which each seller's rows go from best to worst unless a `rank` column orders
    them.
    """
    table = read_table(path, read_text(path), {"seller", "task"}.issubset, "seller,task and optionally rank")
    order = np.argsort(table.numbers("rank"), kind="stable") if "rank" in table.header else range(len(table.rows))
    sellers, tasks = _look_up(table, "seller", world.sellers), _look_up(table, "task", world.tasks)
    listed: dict[int, list[int]] = {}
    for row in order:
        if tasks[row] in (ranking := listed.setdefault(sellers[row], [])):
            raise table.error(row, "this seller has already ranked this task")
        ranking.append(tasks[row])
    preferences = [
        [task for task in listed.get(seller, before) if not world.rows or world.rows.counts[task, seller]]
        for seller, before in enumerate(world.preferences)
    ]
    return replace(world, preferences=preferences)


def _look_up(table: Table, column: str, known: list[str]) -> list[int]:
    numbers = {folded(name): number for number, name in enumerate(known)}
    names = table.names(column)
    for row, name in enumerate(names):
        if folded(name) not in numbers:
            raise table.error(row, f"the world has no {column} {name!r}")
    return [numbers[folded(name)] for name in names]
