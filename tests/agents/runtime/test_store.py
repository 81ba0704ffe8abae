import asyncio
import fcntl
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from rig import HERE, INF, driver, echo, virtual

from hushmatch.agents import Device, IdentityInUse, StorageError
from hushmatch.agents.runtime.host import Host
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.site import Site
from hushmatch.broker.memory import MemoryBroker
from hushmatch.protocol.offloading.messages import Requests
from hushmatch.protocol.records import Shelf, Urgency

SHELF = Shelf("shelf", int, str)


@pytest.fixture
def path(tmp_path):
    with closing(Store.open(path := tmp_path / "agent.db")) as store:
        for number in range(500):
            store.put(SHELF, number, f"value {number}" * 9)
        store.commit()
    return path


def run_sql(path, sql):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(sql)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(b"not a database" * 500), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:40_000]), "damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:50_000] + b"\xff" * 9000 + path.read_bytes()[59_000:]),
            "damaged",
        ),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"value 77", b"value 78")), "checksum"),
        (lambda path: run_sql(path, "UPDATE state SET key = x'c0' WHERE rowid = 1"), "not of its type"),
        (lambda path: run_sql(path, "PRAGMA user_version = 99"), "newer"),
    ],
    ids=["emptied", "overwritten", "cut short", "a page lost", "a value changed", "a key changed", "newer"],
)
def test_a_damaged_or_newer_store_is_an_error_and_is_left_alone(path, damage, message):
    damage(path)
    before = path.read_bytes()
    with pytest.raises(StorageError, match=message), closing(Store.open(path)) as store:
        store.items(SHELF)
    assert path.read_bytes() == before


def test_a_store_that_has_vanished_is_not_silently_made_again(path):
    path.unlink()
    with pytest.raises(StorageError, match="gone"):
        Store.open(path)


def test_a_failed_commit_writes_nothing_and_can_be_tried_again(path):
    with closing(Store.open(path)) as store, closing(Store.inspect(path)) as reader:
        list(store.query("PRAGMA max_page_count = 1"))
        store.put(SHELF, 0, "changed")
        store.put(SHELF, 1000, "large" * 10**6)
        with pytest.raises(StorageError, match="full"):
            store.commit()
        assert reader.get(SHELF, 0) != "changed"
        list(store.query("PRAGMA max_page_count = 100000"))
        store.commit()
        assert reader.get(SHELF, 0) == "changed"


async def test_one_identity_cannot_run_twice_or_use_anothers_store(tmp_path):
    class InMemory(Host):
        broker = MemoryBroker()

        def link(self, settings, topics):
            return self.broker.link()

    one, other = Site.create(tmp_path / "site", {"urls": ["mqtt://127.0.0.1:1"]}).enroll("device", ["one", "other"])
    async with Device(one, host=InMemory()) as first:
        with pytest.raises(IdentityInUse, match="already running"):
            await first.__aenter__()
        with pytest.raises(IdentityInUse, match="elsewhere"):
            async with Device(shutil.copy(one, tmp_path), host=InMemory()) as copy, asyncio.timeout(5):
                await copy.stopped()
        assert driver(first).life.running
    shutil.copy(one.with_suffix(".db"), other.with_suffix(".db"))
    with pytest.raises(StorageError, match="belongs to the device one"):
        await Device(other, host=InMemory()).__aenter__()


@virtual
async def test_with_a_full_disk_nothing_is_released_and_then_work_resumes(site):
    await site.supplier({"echo": echo})
    device = await site.device("pi", daily_budget=INF)
    await device.offload("echo", b"", HERE)
    site.wiretap.record(lambda sender, recipient: sender == "pi")
    machine = site.machines["pi"]
    machine.disk_full = True
    with pytest.raises(StorageError, match="full"):
        await device.offload("echo", b"", HERE, deadline_s=3)
    assert not list(site.wiretap.messages(Requests))
    machine.disk_full = False
    assert (await device.offload("echo", b"again", HERE)).data == b"again"


def test_the_store_asks_for_the_syncs_that_macos_needs(path):
    with closing(Store.open(path)) as store:
        assert [*store.query("PRAGMA fullfsync"), *store.query("PRAGMA checkpoint_fullfsync")] == [(1,), (1,)]


def test_the_lock_is_the_one_that_earlier_releases_take(path):
    with path.with_name("agent.db.lock").open() as theirs:
        with closing(Store.open(path)), pytest.raises(BlockingIOError):
            fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(IdentityInUse):
            Store.open(path)


def leave_a_journal(path):
    """As a kill leaves it, after the store has moved on by several journals' worth."""
    with closing(Store.open(path)) as store:
        for number in range(1500):
            store.put(SHELF, number, f"later {number}" * 90, Urgency.WRITTEN)
            store.commit()
        files = {file: file.read_bytes() for file in sorted(path.parent.glob("agent.db*"))}
    for file, data in files.items():
        file.write_bytes(data)


@pytest.mark.parametrize("copied", [False, True])
def test_a_journal_is_replayed_into_its_own_store_and_not_into_an_older_copy(path, copied):
    older = shutil.copy2(path, path.with_name("older"))
    leave_a_journal(path)
    shutil.copy2(older, path) if copied else path.touch()
    with closing(Store.open(path)) as store:
        assert len(store.items(SHELF)) == (500 if copied else 1500)


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_bytes(b"not a database" * 500)])
def test_the_command_in_the_error_starts_an_empty_store(path, lose):
    leave_a_journal(path)
    lose(path)
    with pytest.raises(StorageError, match="hushmatch restore") as error:
        Store.open(path)
    subprocess.run(str(error.value).rpartition("run: ")[2], shell=True, check=True)
    with closing(Store.open(path)) as store:
        assert store.items(SHELF) == []


def test_nothing_but_the_agent_can_write_to_its_store(path):
    with closing(Store.inspect(path)) as reader, pytest.raises(StorageError, match="readonly"):
        reader.put(SHELF, 0, "changed")
        reader.commit()
