import json
import os
import shutil
import sqlite3
import tracemalloc
import zipfile
from contextlib import closing
from datetime import UTC, datetime

import pytest

from hushmatch.agents import ConfigError, StorageError
from hushmatch.agents.config.file import load_config
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.site import Site, backup_file
from hushmatch.agents.site.backup import back_up
from hushmatch.agents.site.broker import PORTAL_LOGIN
from hushmatch.agents.site.restore import restore
from hushmatch.broker import certificates
from hushmatch.protocol.identity import Revocations
from hushmatch.protocol.records import Record
from hushmatch.protocol.revocations import REVOCATIONS

NOTE = Record("test", "note", str)


@pytest.fixture
def site(tmp_path):
    site = Site.create(tmp_path / "site", {"urls": ["mqtts://127.0.0.1:1"]})
    site.enroll("device", ["pi", "a", "b", "c", "d"])
    for name in ("manager", "platform", "pi"):
        write(site.path(name), NOTE, "early")
    return site


@pytest.fixture
def backup(site, tmp_path):
    back_up(site, tmp_path / "backup")
    return tmp_path / "backup"


def write(config, record, value):
    with closing(Store.open(load_config(config).store)) as store:
        store.save(record, value)
        store.commit()


def note(store):
    with closing(Store.open(store)) as opened:
        return opened.load(NOTE)


def contents(folder):
    """Without the journals that reading a store leaves."""
    paths = (path for path in folder.rglob("*") if not path.name.endswith(("-wal", "-shm")))
    return {path: path.is_file() and path.read_bytes() for path in paths}


def signed(site):
    return Revocations.read((site.folder / "revocations").read_bytes(), site.signer.public)


def revoked(site):
    return {agent.file for agent in site.register() if agent.revoked}


def set_store(config, store):
    config.write_text(f'store = "{store}"\n' + config.read_text())


def test_a_backup_holds_the_site_and_nothing_of_its_members_or_its_running(site, tmp_path):
    for name in ("broker.pid", "broker/live.json", "agents/pi.errors", "agents/pi.csv"):
        (site.folder / name).write_text("x")
    before = os.umask(0)
    try:
        back_up(site, file := tmp_path / "backup")
        restore(file, other := tmp_path / "new" / "site")
    finally:
        os.umask(before)
    assert {name for name in zipfile.ZipFile(file).namelist() if not name.endswith(".toml")} == {
        *("hushmatch-backup.json", ".gitignore", "register.json", "revocations"),
        *("authority/site.key", "authority/ca.key", "authority/ca.crt", "stores/manager.db", "stores/platform.db"),
        *(f"broker/{name}" for name in ("acl", "mosquitto.conf", "ca.crt", "broker.crt", "broker.key", "revoked.crl")),
    }
    assert not [path for path in (file, other, *other.rglob("*")) if path.stat().st_mode & 0o077]
    assert note(other / "agents/platform.db") == "early" and not (other / "agents/pi.db").exists()
    assert Site(other).register() == site.register()
    with closing(Store.inspect(other / "agents/platform.db")) as store:
        assert list(store.query("PRAGMA journal_mode")) == [("wal",)]


@pytest.mark.parametrize("trouble", ["gone", "a page", "a value"])
def test_a_backup_that_fails_leaves_the_earlier_one(site, backup, trouble):
    store, good = site.folder / "agents/platform.db", backup.read_bytes()
    data = store.read_bytes()
    store.unlink()
    if trouble != "gone":
        without_a_page = data[:4096] + b"\xff" * 4096 + data[8192:]
        store.write_bytes(data.replace(b"early", b"burly") if trouble == "a value" else without_a_page)
    with pytest.raises(StorageError, match="gone" if trouble == "gone" else "damaged"):
        back_up(site, backup)
    assert backup.read_bytes() == good and sorted(os.listdir(backup.parent)) == ["backup", "site"]


@pytest.mark.parametrize("name", ["site.toml", "agents", "absent/backup"])
def test_a_backup_overwrites_nothing_of_the_site(site, name):
    with pytest.raises(ConfigError):
        back_up(site, site.folder / name)


def test_a_backup_replaces_only_an_earlier_one_of_its_site(site, backup, tmp_path):
    other = Site.create(tmp_path / "other", {"urls": ["mqtts://127.0.0.1:1"]})
    (notes := tmp_path / "notes.txt").write_text("mine")
    before = backup.read_bytes()
    for file, words in (backup, "a backup of another site"), (notes, "is no backup"):
        with pytest.raises(ConfigError, match=words):
            back_up(other, file)
    assert (backup.read_bytes(), notes.read_text()) == (before, "mine")
    back_up(site, backup)
    assert backup.read_bytes() != before


def test_a_restore_raises_no_members_limit_but_mends_a_broken_config(site, backup):
    site.path("pi").write_text(site.path("pi").read_text().replace("daily_budget = 9.0", "daily_budget = 3.0"))
    site.path("a").write_text(site.path("a").read_text().replace("daily_budget", "budgie"))
    restore(backup, site.folder)
    assert [load_config(site.path(name)).daily_budget for name in ("pi", "a")] == [3, 9]


def test_memory_does_not_grow_with_the_stores(site, tmp_path):
    with closing(sqlite3.connect(site.folder / "agents/platform.db")) as database, database:
        database.executemany("INSERT INTO rounds VALUES (?, x'', zeroblob(1000000), x'')", [(n,) for n in range(40)])
    tracemalloc.start()
    try:
        back_up(site, tmp_path / "backup")
        restore(tmp_path / "backup", tmp_path / "new")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8e6 < 40e6 < (tmp_path / "new/agents/platform.db").stat().st_size


def test_any_damage_is_refused_and_changes_nothing(site, backup, tmp_path):
    good, before = backup.read_bytes(), contents(site.folder)
    places = [*range(0, len(good), len(good) // 60), len(good) - 70, len(good) - 1]
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in places]
    for data in (*flipped, *(good[:at] for at in places), good + b"\n"):
        backup.write_bytes(data)
        for folder in (site.folder, tmp_path / "new"):
            with pytest.raises(StorageError, match=r"damaged or cut short|not a hushmatch backup"):
                restore(backup, folder)
    assert contents(site.folder) == before and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("extra", "format", "words"),
    [
        ("../escaped", 1, "no part of a site"),
        ("agents/../../escaped.toml", 1, "no part of a site"),
        ("/tmp/escaped", 1, "no part of a site"),
        ("agents/pi.db", 1, "no part of a site"),
        ("stores/pi.db", 1, "no coordinator"),
        ("anything", 2, "newer"),
    ],
)
def test_a_backup_with_strange_contents_is_refused(site, backup, tmp_path, extra, format, words):
    manifest = backup_file.Manifest.model_construct(format=format, made=datetime.now(UTC), folder="/")
    with backup_file.writing(strange := tmp_path / "strange", manifest) as writer:
        zipfile.ZipFile(backup).extractall(unpacked := tmp_path / "unpacked")
        for name in zipfile.ZipFile(backup).namelist()[1:]:
            writer.add(name, unpacked / name)
        writer.add(extra, unpacked / "stores/manager.db")
    before = contents(tmp_path)
    for folder in (site.folder, tmp_path / "new"):
        with pytest.raises(StorageError, match=words):
            restore(strange, folder)
    assert contents(tmp_path) == before


def test_only_the_stopped_site_or_a_new_folder_is_restored_into(site, backup, tmp_path):
    other = Site.create(tmp_path / "other", {"urls": ["mqtt://127.0.0.1:1"]})
    shutil.copytree(other.folder, keyless := tmp_path / "keyless", ignore=shutil.ignore_patterns("authority"))
    (tmp_path / "home").mkdir()
    (tmp_path / "home/letter").write_text("")
    write(site.enroll_standbys("manager", ["spare"])[0], NOTE, "later")
    before = contents(tmp_path)
    for folder, words in ((other.folder, "another site"), (keyless, "another site"), (tmp_path / "home", "not empty")):
        with pytest.raises(ConfigError, match=words):
            restore(backup, folder)
    for name in ("platform", "spare"):
        with closing(Store.open(site.folder / f"agents/{name}.db")), pytest.raises(ConfigError, match="is running"):
            restore(backup, site.folder)
    assert contents(tmp_path) == before


def test_restoring_over_a_site_loses_nothing(site, backup):
    site.revoke(["a", "b"])
    site.enroll("device", ["b", "late"])
    site.add_zone("east")
    site.renew(["c"])
    new_b, serials = site.path("b").read_text(), {agent.sign_key: agent.serials for agent in site.register()}
    for name in ("pi", "platform"):
        write(site.path(name), NOTE, "later")
    site.path("d").write_text("a slip of the hand")
    earlier = signed(site)
    restore(backup, site.folder)
    assert signed(site) == earlier and site.path("b").read_text() == new_b and load_config(site.path("d"))
    assert {agent.sign_key: agent.serials for agent in site.register()} == serials
    rules = (site.broker.folder / "acl").read_text()
    assert all((f"user {agent.user}\n" in rules) != agent.revoked for agent in site.register())
    [replaced] = (site.folder / "replaced").iterdir()
    assert (replaced / "agents/d.toml").read_text() == "a slip of the hand"
    stores = site.folder / "agents/pi.db", site.folder / "agents/platform.db", replaced / "stores/platform.db"
    assert list(map(note, stores)) == ["later", "early", "later"]


def test_a_folder_that_has_lost_its_register_and_key_keeps_its_later_agents_and_revocations(site, backup):
    site.enroll("device", ["late", "gone"])
    site.revoke(["a", "gone"])
    shutil.rmtree(site.folder / "authority")
    (site.folder / "register.json").write_text("{")
    restore(backup, site.folder)
    files = {agent.file for agent in site.register()}
    assert "late" in files and "gone" not in files and revoked(site) == {"a"} and len(signed(site).keys) == 2


def test_a_coordinator_that_was_enrolled_again_keeps_its_new_key_and_store(site, backup):
    site.revoke(["platform"])
    write(*site.enroll("platform", ["platform"]), NOTE, "new key")
    config = site.path("platform").read_text()
    restore(backup, site.folder)
    assert site.path("platform").read_text() == config and note(site.folder / "agents/platform.db") == "new key"


def test_a_store_elsewhere_goes_back_there_only_if_the_folder_says_so(site, tmp_path):
    set_store(site.path("platform"), elsewhere := tmp_path / "elsewhere.db")
    write(site.path("platform"), NOTE, "elsewhere")
    back_up(site, backup := tmp_path / "backup")
    write(site.path("platform"), NOTE, "later")
    _, notes = restore(backup, tmp_path / "new")
    store = load_config(tmp_path / "new/agents/platform.toml").store
    assert (store, note(store), note(elsewhere)) == (tmp_path / "new/agents/platform.db", "elsewhere", "later")
    assert str(elsewhere) in notes[0]
    restore(backup, site.folder)
    assert load_config(site.path("platform")).store == elsewhere and note(elsewhere) == "elsewhere"


def test_a_store_behind_a_link_is_guarded_and_restored_there(site, backup, tmp_path):
    (link := site.folder / "agents/platform.db").symlink_to(real := link.rename(tmp_path / "real.db"))
    write(site.path("platform"), NOTE, "later")
    with closing(Store.open(link)), pytest.raises(ConfigError, match="is running"):
        restore(backup, site.folder)
    restore(backup, site.folder)
    assert link.readlink() == real and note(link) == "early"


def test_an_agent_of_ones_own_does_not_start_with_a_refilled_budget(site, tmp_path):
    monitor, remote = site.enroll("agent", ["monitor", "remote"])
    set_store(remote, tmp_path / "lost.db")
    write(monitor, NOTE, "spent")
    back_up(site, backup := tmp_path / "backup")
    restore(backup, site.folder)
    assert note(load_config(monitor).store) == "spent"
    assert "monitor, remote" in " ".join(restore(backup, tmp_path / "new")[1])
    for name in ("monitor", "remote"):
        with pytest.raises(StorageError, match="refills its privacy budget"):
            note(load_config(tmp_path / f"new/agents/{name}.toml").store)
    assert note(tmp_path / "new/agents/pi.db") is None


def test_a_restored_site_never_outranks_the_revocations_that_it_has_lost_and_then_merges_them(site, tmp_path):
    site.revoke(["pi"])
    back_up(site, backup := tmp_path / "backup")
    at_backup = signed(site)
    site.revoke([path.stem for path in site.enroll("device", ["late"])] + ["a"])
    lost = signed(site)
    restore(backup, tmp_path / "new")
    new = Site(tmp_path / "new")
    for name in ("b", "c", "d"):
        earlier = signed(new)
        new.revoke([name])
        assert at_backup.version <= earlier.version < signed(new).version < lost.version
    own = signed(new)
    write(new.path("platform"), REVOCATIONS, lost.issue(site.signer))
    new.revoke(["a"])
    assert signed(new).version > lost.version and set(signed(new).keys) == {*own.keys, *lost.keys}
    serials = certificates.revoked_serials((new.broker.folder / "revoked.crl").read_text())
    assert serials == certificates.revoked_serials(own.crl) | certificates.revoked_serials(lost.crl)
    with pytest.raises(ConfigError, match="revoked"):
        new.readmit([site.path("late")])
    back_up(new, backup)
    assert not new.is_restored


def test_two_copies_of_a_site_do_not_give_different_lists_one_version(site, tmp_path):
    copy = Site(shutil.copytree(site.folder, tmp_path / "copy"))
    site.revoke(["a"])
    copy.revoke(["b"])
    assert signed(site).version != signed(copy).version
    earlier = signed(site)
    site.enroll("device", ["late"])
    assert signed(site) == earlier
    (site.folder / "revocations").unlink()
    site.revoke(["c"])
    assert signed(site).version > earlier.version


def test_readmitting_gives_the_register_what_it_had(site, backup, tmp_path):
    site.add_zone("east")
    configs = [site.path(name, "east") for name in ("manager", "platform", "operator")]
    configs += site.enroll("supplier", ["quay"], {"edge": "mqtts://127.0.0.1:2"}, zone="east")
    configs += site.enroll_standbys("manager", ["spare"], "east")
    assert "readmit" in restore(backup, tmp_path / "new")[1][-1]
    (new := Site(tmp_path / "new")).readmit([*configs, *configs])
    assert new.register() == site.register() and len(new.coordinator_paths("manager", "east")) == 2
    assert (new.broker.folder / "acl").read_text() == (site.broker.folder / "acl").read_text()
    with pytest.raises(ConfigError, match="no credential from this site"):
        new.readmit([Site.create(tmp_path / "other", {"urls": ["mqtt://127.0.0.1:1"]}).path("manager")])


def test_rabbitmq_files_follow_the_site_to_its_new_path(site, tmp_path):
    site.broker.plan_cluster(None)
    site.enroll_standbys("manager", ["spare"])
    back_up(site, tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "new")
    node = tmp_path / "new/rabbitmq/node1"
    assert f"{node}/ca.crt" in (node / "rabbitmq.conf").read_text()
    users = [user["name"] for user in json.loads((node / "definitions.json").read_text())["users"]]
    assert users == [*(agent.user for agent in site.register()), PORTAL_LOGIN]
