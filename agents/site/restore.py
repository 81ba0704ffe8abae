"""Brings a site back from a backup: into a new folder, or over what is left of the site.

The backup is unpacked and made ready in a scratch folder. Only then do its files move in, and any that they replace
are kept. A restore that is interrupted can be run again.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from hushmatch.agents.config.file import load_config, read_toml
from hushmatch.agents.errors import ConfigError, StorageError
from hushmatch.agents.runtime import store_files
from hushmatch.agents.runtime.pruning import order_file
from hushmatch.agents.runtime.store import Store
from hushmatch.agents.site import backup_file, restore_target, revocations
from hushmatch.agents.site.invitations import INVITATIONS
from hushmatch.agents.site.key_request import encode
from hushmatch.agents.site.readmission import credential_in
from hushmatch.agents.site.register import Enrolled, merged, read_register, write_register
from hushmatch.agents.site.site import Site
from hushmatch.agents.site.stores import coordinator_paths, store_if_known, store_of, without_setting
from hushmatch.broker import locks
from hushmatch.broker.files import (
    flush_folder,
    give_to_owner,
    make_private_folder,
    move_in,
    scratch_folder,
    write_private,
)
from hushmatch.protocol.identity import Signer
from hushmatch.protocol.topics import COORDINATOR


def restore(file: Path, folder: Path) -> tuple[datetime, list[str]]:
    """Returns when the backup was made, and what the operator should know."""
    with file.open("rb") as opened, contextlib.ExitStack() as stack:
        backup = backup_file.Reader(file, opened)
        if len(seed := backup.read("authority/site.key")) != 32:
            raise StorageError(f"{file}: the site's key in it is damaged; use another backup")
        restore_target.require_same_site(folder, Signer(seed).public, file)
        restore_target.hold_broker(stack, folder)
        if not folder.exists():
            folder.mkdir(0o700, parents=True)
            stack.callback(_remove_if_empty, folder)
        with contextlib.ExitStack() as changing:
            with contextlib.suppress(FileNotFoundError):  # This is the lock that `enroll` and `revoke` take.
                locks.lock(changing.enter_context((folder / "authority/site.key").open("rb")).fileno(), wait=True)
            backup.unpack(scratch := changing.enter_context(scratch_folder(folder / ".restoring")))
            restoring = _Restoring(Site(scratch), folder.resolve(), stack)
            restoring.move_in(backup.names)
        return backup.manifest.made, restoring.finish(backup.manifest.folder)


class _Restoring:
    """Making one changes nothing outside the scratch folder."""

    def __init__(self, unpacked: Site, folder: Path, stack: contextlib.ExitStack) -> None:
        self._scratch, self._folder, self._site_key = unpacked.folder, folder, unpacked.signer.public
        self._replaced: Path | None = None
        self._notes: list[str] = []
        self._undone: list[str] = []
        try:
            present = read_register(folder)
        except ConfigError, FileNotFoundError:
            present = []
        self._had_register, backed_up = bool(present), unpacked.register()
        coordinators = {config.stem for config in coordinator_paths(self._scratch, backed_up)}
        if strays := {copy.stem for copy in self._scratch.glob("stores/*.db")} - coordinators:
            raise StorageError(f"the backup holds a store for {min(strays)}, which is no coordinator; use another")
        self._agents = merged(backed_up, present)
        everyone = [*backed_up, *present]
        self._lists = revocations.known_lists(folder, everyone, self._site_key)
        self._lists += revocations.known_lists(self._scratch, [], self._site_key)
        revocations.mark_revoked(self._agents, self._lists)
        self._keep_later_keys()
        self._stores = {copy: self._home_of(copy) for copy in sorted(self._scratch.glob("stores/*.db"))}
        in_use = {store_if_known(config): config.stem for config in coordinator_paths(folder, everyone)}
        in_use |= {home: copy.stem for copy, home in self._stores.items()}
        for store, name in {s.parent.resolve() / s.name: name for s, name in in_use.items() if s}.items():
            restore_target.hold_store(stack, store, name)

    def move_in(self, names: list[str]) -> None:
        """The register and the revocations go first, so that no later step can lose what they have gathered."""
        if not self._had_register and (invitations := self._folder / INVITATIONS).exists():
            invitations.replace(self._aside(INVITATIONS))
            self._notes.append("Every invitation is withdrawn, since the lost register counted their uses.")
        write_register(self._scratch, self._agents)
        if latest := max(self._lists, key=lambda known: known.version, default=None):
            write_private(self._scratch / "revocations", latest.issue(Site(self._scratch).signer))
        for name in sorted(names, key=lambda name: name not in ("authority/site.key", "register.json", "revocations")):
            source, target = self._scratch / name, self._folder / name
            if source.exists() and not backup_file.STORES.fullmatch(name):
                if target.exists():
                    if target.read_bytes() == source.read_bytes():
                        continue
                    write_private(self._aside(name), target.read_bytes())
                    self._undone += [target.name] * name.endswith(".toml")
                move_in(source, target)
        write_private(revocations.restored_mark(self._folder), "")
        for copy, home in self._stores.items():
            for old, suffix in ((home.resolve(), ""), (store_files.journal(home), "-wal")):
                if old.exists():
                    shutil.move(old, self._aside(f"stores/{copy.name}{suffix}"))
            store_files.forget_journal(home)
            order_file(home).unlink(missing_ok=True)
            move_in(copy, home.resolve())
            if not store_files.marker(home).exists():
                write_private(store_files.marker(home), store_files.HAS_A_STORE)
        for folder in {self._folder, self._folder / "authority", *(home.parent for home in self._stores.values())}:
            flush_folder(folder)

    def finish(self, old_folder: str) -> list[str]:
        site = Site(self._folder)
        for node in site.broker.cluster_folder.glob("node1/rabbitmq.conf"):
            if f"= {Path(old_folder, 'rabbitmq', 'node1')}/" in node.read_text("utf-8"):
                site.broker.plan_cluster(None)
        site.refresh(self._lists)
        self._readmit_strays(site)
        agents = site.register()
        for store in filter(None, map(store_if_known, coordinator_paths(self._folder, agents))):
            # If the backup has none either, a restore is the operator's word to go on without.
            if not store.exists() and store.parent.resolve().is_relative_to(self._folder):
                store_files.marker(store).unlink(missing_ok=True)
        self._notes += _guard_budgets(site, agents)
        self._notes += _missing_files(site)
        if self._undone:
            self._notes.append(f"Changes since the backup have been undone in: {_some(self._undone)}.")
        if self._replaced:
            self._notes.append(f"What was replaced is in {self._replaced}.")
        if not self._had_register:
            self._notes.append(
                "Revoke again whoever was revoked since the backup. Otherwise they are let in until a member that "
                "knows of it rejoins. A device or buyer whose store is lost too forgets what it has spent since."
            )
            self._notes.append(
                f"For agents enrolled since the backup, run `hushmatch readmit {self._folder} CONFIG...`. Until then "
                "the site cannot revoke them, and its broker's access rules leave them out."
            )
        return self._notes

    def _keep_later_keys(self) -> None:
        """A name that has been enrolled again keeps the folder's config and store, which go with its new key.

        A member keeps a config that works, too, since its limits may have been lowered since.
        """
        revoked = {agent.sign_key for agent in self._agents if agent.revoked}
        for config in self._scratch.glob("*/*.toml"):
            present = self._folder / config.relative_to(self._scratch)
            if present.exists() and present.read_bytes() != config.read_bytes():
                with contextlib.suppress(ConfigError):
                    key, later = (encode(credential_in(c, self._site_key).sign_key) for c in (config, present))
                    if later == key and load_config(present).role in (*COORDINATOR, "agent"):
                        config.unlink()
                    elif later != key and later not in revoked:
                        for unwanted in (
                            config,
                            config.with_suffix(".key"),
                            self._scratch / f"stores/{config.stem}.db",
                        ):
                            unwanted.unlink(missing_ok=True)
                        for agent in self._agents:  # A name is enrolled again only after it has been revoked.
                            agent.revoked |= agent.sign_key == key

    def _home_of(self, copy: Path) -> Path:
        """A backup alone cannot have a file written elsewhere: only the config in the folder can name such a place."""
        config = self._folder / "agents" / f"{copy.stem}.toml"
        unpacked = self._scratch / "agents" / config.name
        named, present = read_toml(unpacked).get("store"), store_if_known(config)
        is_unchanged = present and config.read_bytes() == unpacked.read_bytes()
        if present and present.parent.is_dir() and (is_unchanged or present == config.parent / str(named)):
            return present
        if named is None:
            return config.with_suffix(".db")
        write_private(unpacked, without_setting(unpacked, "store"))
        self._notes.append(f"The store of {copy.stem} was at {named}. It is now beside its config, which says so.")
        return config.with_suffix(".db")

    def _readmit_strays(self, site: Site) -> None:
        known = {name for agent in site.register() if not agent.revoked for name in (agent.file, *agent.standbys)}
        revoked = {agent.sign_key for agent in site.register() if agent.revoked}
        for config in (*self._folder.glob("agents/*.toml"), *self._folder.glob("operators/*.toml")):
            with contextlib.suppress(ConfigError):
                if config.stem not in known and encode(credential_in(config, self._site_key).sign_key) not in revoked:
                    site.readmit([config])

    def _aside(self, name: str) -> Path:
        if not self._replaced:
            make_private_folder(self._folder / "replaced")
            prefix = f"{datetime.now(UTC):%Y-%m-%d-%H%M%S}-"
            give_to_owner(replaced := Path(tempfile.mkdtemp(prefix=prefix, dir=self._folder / "replaced")))
            self._replaced = replaced
        make_private_folder((self._replaced / name).parent)
        return self._replaced / name


def _guard_budgets(site: Site, agents: list[Enrolled]) -> Iterator[str]:
    """Users' own agents have no coordinator to tell them what they have spent, so none may start on a new store."""
    guarded = []
    for config in (site.path(agent.name) for agent in agents if agent.role == "agent" and not agent.revoked):
        if (store := store_if_known(config)) and not Store.has_existed(store):
            if "store" in read_toml(config):
                write_private(config, without_setting(config, "store"))
            write_private(store_files.marker(store_of(config)), store_files.HAS_A_STORE, sync=False)
            guarded.append(config.stem)
    if guarded:
        yield f"These refuse to start here without their stores, as their budgets would refill: {_some(guarded)}."


def _missing_files(site: Site) -> Iterator[str]:
    broker = site.config.broker
    for path in (broker.password_file, broker.ca_file, broker.certificate_file, broker.key_file):
        if path and not os.path.exists(path):
            yield f"Copy {path} to this machine: site.toml names it, and it is no part of a backup."


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
